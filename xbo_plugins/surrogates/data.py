"""Training data for surrogates: observations, subsampling and feature encoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Self

import numpy as np

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import ModelInput
from xbo_adapters.run import AggregatedTrials, Run
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.surrogates.base import compute_features
from xbo_plugins.surrogates.pruning import extrapolate_pruned_scores


@dataclass(frozen=True)
class TrainingDataSettings:
    """Constants of budget selection and subsampling. All are heuristics, not tuned.

    Attributes:
        min_rows_per_budget: Valid observations that a budget needs to be selected by default.
        budget_tolerance: Relative tolerance of `budget=`, so that a printed budget matches.
        priority_divisor: At most 1/this of a subsample is reserved for priority rows.
        best_divisor: 1/this of a subsample is reserved for the best rows.
        max_diversity_candidates: Rows that farthest-point sampling considers (time bound).
        max_diverse_rows: Rows that farthest-point sampling selects (time bound).
        representative_count: Rows, far from each other, whose scores represent the space rather
            than the search's sampling density.
        tail_quantile: The quantile of their regrets that is certainly not part of the tail.
        tail_multiple: The tail begins at this multiple of that regret, or of the magnitude of the
            best score if that is larger, so an accuracy has no tail.
    """

    min_rows_per_budget: int = 8
    budget_tolerance: float = 5e-3
    priority_divisor: int = 10
    best_divisor: int = 100
    max_diversity_candidates: int = 3000
    max_diverse_rows: int = 500
    representative_count: int = 24
    tail_quantile: float = 0.25
    tail_multiple: float = 8.0


DATA_SETTINGS = TrainingDataSettings()


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Distinct (configuration, budget) pairs, each with a score.

    Attributes:
        encoding: The encoding of `vectors`.
        vectors: Deactivated vectors, shape (n, d).
        fidelities: Budgets on a log scale in [0, 1], shape (n,). All equal `target_fidelity` if
            the search has at most one budget.
        scores: Mean scores, shape (n,).
        repeat_counts: The number of trials with a valid score behind each mean, shape (n,).
        score_stds: Standard deviations of the scores that were extrapolated from a pruned trial's
            learning curve, shape (n,); 0 for all other rows.
        target_fidelity: The fidelity at which predictions are made.
        tail_scale: See `Warp.tail_scale`.
        typical_regret: The winsorized mean regret over the space, in objective units.
        median_regret: The median regret over the space, at most `typical_regret`.
    """

    encoding: Encoding
    vectors: Floats
    fidelities: Floats
    scores: Floats
    repeat_counts: Ints
    score_stds: Floats
    target_fidelity: float = 0.0
    tail_scale: float = np.inf
    typical_regret: float = 0.0
    median_regret: float = 0.0

    @classmethod
    def from_run(cls, run: Run, budget: float | None) -> Self:
        """Collect every aggregated trial of `run`, with NaN if it has no score or estimate.

        Args:
            run: The search.
            budget: The budget to predict at, or None if the search has no budgets.
        """
        trials = run.evidence
        budgets = np.append(trials.budgets, np.nan if budget is None else budget)
        budgets = np.nan_to_num(budgets, nan=1.0 if budget is None else budget)
        scaled = np.log(budgets) if budgets.min() > 0 else budgets
        fidelities = (scaled - scaled.min()) / (np.ptp(scaled) or 1.0)
        estimates, stds = extrapolate_pruned_scores(run)
        scores = np.where(trials.has_valid_score, trials.scores, estimates)
        return cls(
            run.encoding,
            trials.vectors,
            fidelities[:-1],
            scores,
            trials.repeats,
            np.nan_to_num(stds),
            float(fidelities[-1]),
        )

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def is_at_budget(self) -> Bools:
        """A mask of the rows at the target fidelity, shape (n,)."""
        return self.fidelities == self.target_fidelity

    @property
    def is_measured(self) -> Bools:
        """A mask of the rows whose score is the mean of completed trials, shape (n,)."""
        return self.repeat_counts > 0

    @property
    def tail_score(self) -> float:
        """The score below which the warp compresses regrets."""
        return float(self.scores.max() - self.tail_scale)

    @cached_property
    def representative_rows(self) -> Ints:
        """The indices of a few rows that are spread over the space, shape (k,)."""
        candidates = np.arange(min(len(self), DATA_SETTINGS.max_diversity_candidates))
        return np.unique(
            self._sample_farthest_points(candidates, DATA_SETTINGS.representative_count)
        )

    def estimate_scales(self) -> Self:
        """Return a copy with `tail_scale` and the typical regrets estimated from the scores."""
        best_score = self.scores.max()
        regrets = best_score - self.scores[self.representative_rows]
        bulk = max(np.quantile(regrets, DATA_SETTINGS.tail_quantile), abs(best_score))
        tail_scale = float(DATA_SETTINGS.tail_multiple * bulk) or np.inf
        # The mean is positive even if most of the space is as good as the best trial.
        clipped = np.minimum(regrets, min(np.quantile(regrets, 0.9, method="lower"), tail_scale))
        mean = float(clipped.mean())
        median = min(float(np.median(regrets)), mean)
        return replace(self, tail_scale=tail_scale, typical_regret=mean, median_regret=median)

    def select_rows(self, rows: Ints | Bools | slice) -> Self:
        """Return the subset `rows`: indices of shape (k,), a mask of shape (n,), or a slice."""
        return replace(
            self,
            vectors=self.vectors[rows],
            fidelities=self.fidelities[rows],
            scores=self.scores[rows],
            repeat_counts=self.repeat_counts[rows],
            score_stds=self.score_stds[rows],
        )

    def append_rows(self, vectors: Floats, scores: Floats, stds: Floats) -> Self:
        """Return a copy with k more rows at the target fidelity; `vectors` has shape (k, d)."""
        return replace(
            self,
            vectors=np.vstack([self.vectors, vectors]),
            fidelities=np.append(self.fidelities, np.full(len(scores), self.target_fidelity)),
            scores=np.append(self.scores, scores),
            repeat_counts=np.append(self.repeat_counts, stds == 0),
            score_stds=np.append(self.score_stds, stds),
        )

    def subsample_rows(self, max_rows: int, seed: int, priority_rows: Ints | None = None) -> Self:
        """Select rows, ordered so that every prefix is representative of the whole.

        The priority rows and the best rows come first. Then random rows, which follow the search's
        sampling density, alternate with rows far from all others, which cover the remaining space.

        Args:
            max_rows: The maximum number of rows to return.
            seed: Seed of the random selection.
            priority_rows: Indices of the rows to include first, shape (k,).
        """
        rng = np.random.default_rng(seed)
        priority = rng.permutation(np.empty(0, int) if priority_rows is None else priority_rows)
        ranking = np.lexsort((-self.scores, ~self.is_at_budget))
        shuffled = rng.permutation(len(self))
        shuffled = shuffled[np.argsort(~self.is_at_budget[shuffled], kind="stable")]
        diverse = self._sample_farthest_points(
            rng.permutation(len(self))[: DATA_SETTINGS.max_diversity_candidates],
            DATA_SETTINGS.max_diverse_rows,
        )
        order = np.concatenate(
            [
                priority[: max_rows // DATA_SETTINGS.priority_divisor],
                ranking[: max_rows // DATA_SETTINGS.best_divisor],
                np.column_stack([shuffled[: len(diverse)], diverse]).ravel(),
                shuffled[:max_rows],
            ]
        )
        return self.select_rows(order[np.sort(np.unique(order, return_index=True)[1])][:max_rows])

    def _sample_farthest_points(self, candidates: Ints, count: int) -> Ints:
        """Greedily select `count` mutually distant rows among `candidates`, shape (k,)."""
        unit_columns = [
            axis.to_unit_interval(self.vectors[candidates, column])
            for column, axis in enumerate(self.encoding.axes)
        ]
        # An inactive value lies outside [0, 1], so it differs from every active one.
        points = np.nan_to_num(
            np.column_stack([*unit_columns, self.fidelities[candidates]]), nan=-0.5
        )
        squared_norms = (points**2).sum(axis=1)
        min_distances, selected = np.full(len(candidates), np.inf), [0]
        while len(selected) < min(count, len(candidates)):
            last = selected[-1]
            min_distances = np.minimum(
                min_distances, squared_norms + squared_norms[last] - 2 * points @ points[last]
            )
            selected.append(int(np.argmax(min_distances)))
        return candidates[selected[: len(candidates)]]


def select_budget(trials: AggregatedTrials, requested: float | None) -> float | None:
    """Select the budget to explain at.

    Args:
        trials: The search's aggregated trials.
        requested: The `budget` option. None selects the highest budget with enough valid scores.

    Returns:
        A budget at which trials completed, or None if the search has no budgets.

    Raises:
        OptionError: If no trial completed at `requested`.
    """
    budgets, counts = np.unique(
        trials.budgets[trials.has_valid_score & ~np.isnan(trials.budgets)], return_counts=True
    )
    if not len(budgets):
        if requested is None:
            return None
        raise OptionError(f"This search has no budgets, got budget={requested!r}. Omit budget.")
    if requested is None:
        return float(budgets[counts >= min(DATA_SETTINGS.min_rows_per_budget, counts.max())][-1])
    if isinstance(requested, Real):
        nearest = float(budgets[np.argmin(np.abs(budgets - requested))])
        if np.isclose(nearest, requested, rtol=DATA_SETTINGS.budget_tolerance, atol=0):
            return nearest
    available = ", ".join(f"{budget:.4g}" for budget in budgets[-12:])
    raise OptionError(f"No trial completed at budget {requested!r}. Use one of: {available}.")


def build_feature_inputs(encoding: Encoding, columns: Sequence[int]) -> list[ModelInput]:
    """Define the features of `columns`; see `encode_features`."""
    inputs = []
    for column in columns:
        axis = encoding.axes[column]
        if axis.is_ordered:
            inputs.append(ModelInput(column, partial(_encode_ordered, axis.to_unit_interval)))
        else:
            inputs += [ModelInput(column, partial(np.equal, level)) for level in axis.build_grid(0)]
    return inputs


def encode_features(encoding: Encoding, vectors: Floats, columns: Sequence[int]) -> Floats:
    """Encode configurations as points between which Euclidean distances are meaningful.

    Args:
        encoding: The encoding of `vectors`.
        vectors: Deactivated vectors, shape (n, d).
        columns: The columns to encode.

    Returns:
        Features, shape (n, n_features). An ordered column lies in [0, 1], or is -1 if inactive.
        An unordered column is one-hot.
    """
    return compute_features(build_feature_inputs(encoding, columns), vectors)


def _encode_ordered(to_unit_interval: Callable[[Floats], Floats], coordinates: Floats) -> Floats:
    """Map `coordinates`, shape (n,), to [0, 1], and inactive ones to -1."""
    return np.nan_to_num(to_unit_interval(coordinates), nan=-1.0)
