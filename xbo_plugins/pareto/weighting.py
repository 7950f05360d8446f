"""Tunability of a weighted sum of objectives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.objective import Objective
from xbo_adapters.protocols import Prediction, SupportsAxisSweep
from xbo_plugins._utils.runtime import limit_blas_threads
from xbo_plugins.pareto.front import RankedTrials
from xbo_plugins.pareto.models import get_fit
from xbo_plugins.pareto.settings import SETTINGS
from xbo_plugins.results.game import GameResult
from xbo_plugins.surrogates.base import IgnoresColumns, PredictsCoalitions, ScoreBounds
from xbo_plugins.uncertainty.estimates import GameEstimator


@dataclass(frozen=True, eq=False)
class _WeightedSurrogate:
    """The sum of `models`' scores, each multiplied by its positive entry of `factors`."""

    models: Sequence[Any]
    factors: Floats

    def predict_mean(self, vectors: Floats) -> Floats:
        """See `Surrogate.predict_mean`."""
        return self._sum_scores([model.predict_mean(vectors) for model in self.models])

    def predict(self, vectors: Floats) -> Prediction:
        """See `Surrogate.predict`. Summing the bands is conservative."""
        return Prediction(*self._sum_scores([model.predict(vectors) for model in self.models]))

    def _sum_scores(self, scores: Sequence[Any]) -> Floats:
        return np.tensordot(self.factors, np.array(scores), axes=1)


class _WeightedKernelSurrogate(_WeightedSurrogate):
    """A weighted sum of models that all have the Gaussian process's fast paths."""

    @property
    def ignored_columns(self) -> frozenset[int]:
        """See `IgnoresColumns.ignored_columns`."""
        return frozenset.intersection(
            *(
                x.ignored_columns if isinstance(x, IgnoresColumns) else frozenset()
                for x in self.models
            )
        )

    def predict_along_axis(self, vectors: Floats, column: int, grid: Floats) -> Floats:
        """See `SupportsAxisSweep.predict_along_axis`."""
        return self._sum_scores([x.predict_along_axis(vectors, column, grid) for x in self.models])

    def predict_coalitions(
        self, vectors: Floats, baseline: Floats, group_indices: Ints, group_count: int
    ) -> Floats:
        """See `PredictsCoalitions.predict_coalitions`."""
        arguments = (vectors, baseline, group_indices, group_count)
        return self._sum_scores([model.predict_coalitions(*arguments) for model in self.models])


class _WeightedPosterior(_WeightedSurrogate):
    """The part of `Posterior` that a game needs, for a sum of independent posteriors."""

    @property
    def score_bounds(self) -> ScoreBounds:
        """See `Posterior.score_bounds`."""
        low, high = self._sum_scores([model.score_bounds for model in self.models])
        return float(low), float(high)

    @property
    def noise_std(self) -> float:
        """See `Posterior.noise_std`."""
        return float(np.linalg.norm(self.factors * [model.noise_std for model in self.models]))

    @property
    def log_bayes_factor(self) -> float:
        """See `Posterior.log_bayes_factor`."""
        return max(model.log_bayes_factor for model in self.models)

    def sample(self, vectors: Floats, n_draws: int, rng: np.random.Generator) -> Floats:
        """See `Posterior.sample`."""
        draws = [model.sample(vectors, n_draws, rng) for model in self.models]
        return self._sum_scores([scores[: min(map(len, draws))] for scores in draws])


@dataclass(frozen=True, eq=False)
class WeightedGames:
    """Computes Tunability at any weighting of k objectives.

    Attributes:
        estimators: One for each objective, on one space and baseline.
        trials: The ranked trials.
    """

    estimators: Sequence[GameEstimator]
    trials: RankedTrials

    @property
    def scales(self) -> Floats:
        """See `ParetoObjective.scale`; shape (k,)."""
        baselines = [item.get_score(item.problem.baseline)[0] for item in self.estimators]
        front = self.trials.front_scores
        scales = front.max(axis=0) - np.minimum(front.min(axis=0), baselines)
        scales = np.where(scales > 0, scales, np.ptp(self.trials.scores, axis=0))
        return np.where(scales > 0, scales, 1.0)

    def list_default_weights(self) -> list[tuple[float, ...]]:
        """List even steps between two objectives, or else each alone and then equal weights."""
        if (count := len(self.estimators)) == 2:
            return [(1 - x, x) for x in np.linspace(0, 1, SETTINGS.weight_steps).tolist()]
        return [*map(tuple, np.eye(count).tolist()), (1 / count,) * count]

    @limit_blas_threads()
    def compute_tunability(self, weights: tuple[float, ...]) -> GameResult:
        """See `ParetoExplanation.compute_tunability`; `weights` are normalized."""
        indices = np.flatnonzero(weights).tolist()
        factors = (np.array(weights) / self.scales)[indices]
        estimators = [self.estimators[index] for index in indices]
        if len(indices) == 1:
            return _rescale_game(estimators[0].tunability, float(factors[0]))
        surrogates = [estimator.problem.surrogate for estimator in estimators]
        has_fast_paths = all(
            isinstance(model, SupportsAxisSweep) and isinstance(model, PredictsCoalitions)
            for model in surrogates
        )
        surrogate_type = _WeightedKernelSurrogate if has_fast_paths else _WeightedSurrogate
        posterior: Any = _WeightedPosterior([get_fit(x).posterior for x in estimators], factors)
        # The sum has evidence if any objective has.
        reference = min(estimators, key=lambda estimator: bool(estimator.missing_evidence))
        problem = replace(
            reference.problem,
            surrogate=surrogate_type(surrogates, factors),
            objective=Objective("weighted sum", "maximize"),
            observed=self.trials.vectors,
            observed_scores=self.trials.scores[:, indices] @ factors,
            noise_std=posterior.noise_std,
            score_bounds=posterior.score_bounds,
            outlier_indices=(),
        )
        return GameEstimator(problem, replace(get_fit(reference), posterior=posterior)).tunability


def _rescale_game(game: GameResult, factor: float) -> GameResult:
    """Multiply every value of `game` by the positive `factor`."""

    def rescale_interval(interval: tuple[float, float]) -> tuple[float, float]:
        return factor * interval[0], factor * interval[1]

    return replace(
        game,
        total=factor * game.total,
        shapley_values={name: factor * value for name, value in game.shapley_values.items()},
        intervals={name: rescale_interval(interval) for name, interval in game.intervals.items()},
        core=replace(game.core, values=tuple(factor * value for value in game.core.values)),
        total_interval=game.total_interval and rescale_interval(game.total_interval),
    )
