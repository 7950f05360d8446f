"""The framework-neutral model of a search, and the aggregation of its repeated trials."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from ConfigSpace import ConfigurationSpace

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.errors import OptionError, SourceError, check_size, join_names
from xbo_adapters.objective import Direction, Objective
from xbo_adapters.space.domains import count_varying
from xbo_adapters.space.encoding import Encoding, label_unique_rows
from xbo_adapters.space.subspace import project_space
from xbo_adapters.space.values import Config
from xbo_adapters.trial import BestTrial, Status, Trial


@dataclass(frozen=True)
class AggregationSettings:
    """Numerical limits of scores and of repeat aggregation.

    Attributes:
        max_abs_score: Floating-point bound. Fourth powers of larger scores would overflow, and no
            functioning metric approaches it.
        instance_ridge: Makes the effects identifiable for instances that share no configuration
            with the others. Numerical regularization.
        min_groups_per_repeat: Configurations that must share a seed or fold for its effect to be
            estimated. With fewer, the estimate is mostly noise. Heuristic.
    """

    max_abs_score: float = 1e75
    instance_ridge: float = 1e-7
    min_groups_per_repeat: int = 3


AGGREGATION_SETTINGS = AggregationSettings()


@dataclass(frozen=True, eq=False)
class AggregatedTrials:
    """One observation per configuration and budget, in order of first appearance.

    Attributes:
        vectors: Deactivated vectors, shape (n, d).
        budgets: Shape (n,); NaN in a search without budgets.
        scores: Mean score of the complete repeats, shape (n,); NaN if there is none.
        repeats: Number of complete repeats, shape (n,).
        statuses: Complete if any repeat is, otherwise the first repeat's status; shape (n,).
        trial_indices: Index in the run of the first repeat with that status, shape (n,).
    """

    vectors: Floats
    budgets: Floats
    scores: Floats
    repeats: Ints
    statuses: np.ndarray
    trial_indices: Ints

    @property
    def has_valid_score(self) -> Bools:
        """Which observations have a complete repeat, shape (n,)."""
        return self.repeats > 0


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A search space, its trials, and the selected objective.

    Attributes:
        space: The search space.
        records: The trials.
        objectives: Every objective that the trials measured.
        framework: Name of the source that read the search.
        name: Name of the study, project or file.
        defaults: The initial values that the source declares, possibly for only some names.
        defaults_origin: Where `defaults` came from, as a phrase for reports.
        is_chronological: Whether `records` is known to be in execution order.
        notes: Sentences on what the reader inferred or omitted.
        objective_index: Index in `objectives` of the selected objective.
    """

    space: ConfigurationSpace
    records: tuple[Trial, ...]
    objectives: tuple[Objective, ...]
    framework: str
    name: str = ""
    defaults: Config = field(default_factory=dict)
    defaults_origin: str = "the declared defaults"
    is_chronological: bool = True
    notes: tuple[str, ...] = ()
    objective_index: int = 0

    def __post_init__(self) -> None:
        check_size(
            trial_count=len(self.records), hyperparameter_count=count_varying(self.space.values())
        )

    def __repr__(self) -> str:
        return (
            f"Run({self.framework}, {len(self.records)} trials, {len(self.space)} "
            f"hyperparameters, {self.direction} {self.objective!r})"
        )

    @property
    def selected_objective(self) -> Objective:
        """The objective that `values`, `statuses` and `best` refer to."""
        return self.objectives[self.objective_index]

    @property
    def objective(self) -> str:
        """Name of the selected objective."""
        return self.selected_objective.name

    @property
    def direction(self) -> Direction:
        """Direction of the selected objective."""
        return self.selected_objective.direction

    def select(self, objective: str | int) -> Self:
        """Return a copy with another objective selected.

        Args:
            objective: A name or an index. A string of digits that is not a name is an index.

        Raises:
            OptionError: If there is no such objective.
        """
        names = [candidate.name for candidate in self.objectives]
        for keys in (names, range(len(names)), [str(index) for index in range(len(names))]):
            if isinstance(objective, str | Integral) and objective in keys:
                return replace(self, objective_index=list(keys).index(objective))
        raise OptionError(f"There is no objective {objective!r}. Use one of {names!r}.")

    def restrict_hyperparameters(self, names: Collection[str]) -> Self:
        """Return a copy whose space and trials have only the hyperparameters `names`.

        Raises:
            OptionError: If a name is unknown, or its condition depends on an omitted one.
        """
        columns = set(map(self.encoding.get_column, names))
        if len(columns) == len(self.space):
            return self
        omitted = [self.encoding.names[c] for c in self.encoding.players if c not in columns]
        note = (
            f"hyperparameters= omits {join_names(omitted)}, whose effect counts as noise. Trials "
            "that differ in nothing else are repeats."
        )
        records = tuple(
            replace(trial, config={k: v for k, v in trial.config.items() if k in names})
            for trial in self.records
        )
        return replace(
            self,
            space=project_space(self.space, names),
            records=records,
            defaults={name: value for name, value in self.defaults.items() if name in names},
            notes=(*self.notes, note) if omitted else self.notes,
        )

    def truncate(self, trial_count: int) -> Self:
        """Return a copy with only the first `trial_count` trials."""
        return replace(self, records=self.records[:trial_count])

    @cached_property
    def encoding(self) -> Encoding:
        """The encoding of `space`."""
        return Encoding(self.space)

    @cached_property
    def vectors(self) -> Floats:
        """Shape (n_trials, d); NaN where a hyperparameter is inactive or was not recorded."""
        configs = [trial.config for trial in self.records]
        return self.encoding.deactivate(self.encoding.encode(configs))

    @cached_property
    def values(self) -> Floats:
        """Values of the selected objective, shape (n_trials,); NaN where none was measured."""
        return np.array(self._list_values(self.objective_index))

    @cached_property
    def statuses(self) -> np.ndarray:
        """Statuses with respect to the selected objective, shape (n_trials,)."""
        statuses = np.array([trial.status for trial in self.records], object)
        statuses[(statuses == Status.COMPLETE) & ~np.isfinite(self.values)] = Status.NON_FINITE
        is_extreme = np.abs(self.values) > AGGREGATION_SETTINGS.max_abs_score
        statuses[(statuses == Status.COMPLETE) & is_extreme] = Status.DIVERGED
        return statuses

    @cached_property
    def counts(self) -> dict[str, int]:
        """Number of trials per status, for the statuses that occur."""
        counts = Counter(self.statuses)
        return {status.value: counts[status] for status in Status if counts[status]}

    @cached_property
    def evidence(self) -> AggregatedTrials:
        """The finished trials with repeats averaged. Raises SourceError without a valid score."""
        if Status.COMPLETE not in self.counts:
            summary = ", ".join(f"{count} {status}" for status, count in self.counts.items())
            remedy = "Run some trials first"
            if len(self.objectives) > 1 and self.records:
                remedy += f", or choose another objective than {self.objective!r}"
            raise SourceError(
                "The search has no completed trial with a finite score "
                f"({summary or 'no trials'}). {remedy}."
            )
        if not len(self.space):
            raise SourceError("The trials have no hyperparameters. Explain a search that has some.")
        budgets = np.array([trial.budget for trial in self.records], float)
        instances, _ = pd.factorize(np.array([trial.instance for trial in self.records], object))
        scores = self.selected_objective.to_score(self.values)
        repeats, _ = pd.factorize(np.array([trial.repeat for trial in self.records], object))
        return aggregate_repeats(self.vectors, budgets, scores, self.statuses, instances, repeats)

    @cached_property
    def best(self) -> BestTrial:
        """The allowed configuration with the best mean value at any single budget."""
        return self.find_best()

    def find_best(self, budget: float | None = None) -> BestTrial:
        """Find the allowed configuration with the best mean value at `budget`; None means any."""
        observed = self.evidence
        rows = np.flatnonzero(observed.has_valid_score & self.encoding.is_allowed(observed.vectors))
        if not len(rows):
            raise SourceError(
                "Every completed trial violates a forbidden clause of the space. Relax the clauses."
            )
        # A trial without a budget counts at every budget.
        is_at_budget = (observed.budgets[rows] == budget) | np.isnan(observed.budgets[rows])
        rows = rows[is_at_budget] if budget is not None and is_at_budget.any() else rows
        row = rows[np.argmax(observed.scores[rows])]
        trial = self.records[observed.trial_indices[row]]
        # Decoding rounds floats, so those are taken from the trial.
        config = {
            name: float(trial.config[name]) if isinstance(value, float) else value
            for name, value in self.encoding.decode(observed.vectors[[row]])[0].items()
        }
        value = self.selected_objective.to_value(float(observed.scores[row]))
        return BestTrial(config, value, trial.id, trial.budget, int(observed.repeats[row]))

    @property
    def trials(self) -> pd.DataFrame:
        """One row per trial: its hyperparameters, objectives, status, budget and instance."""
        table = self.encoding.to_frame(self.vectors)
        columns: list[tuple[str, list[Any]]] = [
            (objective.name, self._list_values(index))
            for index, objective in enumerate(self.objectives)
        ]
        columns.append(("status", [status.value for status in self.statuses]))
        for name in ("budget", "instance", "verification"):
            if any(values := [getattr(trial, name) for trial in self.records]):
                columns.append((name, values))
        for name, values in columns:
            while name in table:  # On a name collision, the hyperparameter is not renamed.
                name = f"trial_{name}"
            table = pd.concat([table, pd.Series(values, name=name)], axis=1)
        return table.set_axis(pd.Index([trial.id for trial in self.records], name="trial"))

    def _list_values(self, objective_index: int) -> list[float]:
        return [trial.values[objective_index] if trial.values else np.nan for trial in self.records]


def aggregate_repeats(
    vectors: Floats,
    budgets: Floats,
    scores: Floats,
    statuses: np.ndarray,
    instances: Ints,
    repeat_labels: Ints | None = None,
) -> AggregatedTrials:
    """Average the finished trials that have the same configuration and budget.

    Args:
        vectors: Deactivated vectors, shape (n_trials, d).
        budgets: Shape (n_trials,); NaN without a budget.
        scores: Shape (n_trials,); used only for complete trials.
        statuses: `Status` objects, shape (n_trials,).
        instances: Integer labels of the problem instances, shape (n_trials,).
        repeat_labels: Integer labels of the seeds or folds, shape (n_trials,).

    Returns:
        One observation per group, with its score corrected for the difficulty of its instances,
        and of the seeds or folds that it shares with other groups.
    """
    finished = np.flatnonzero(statuses != Status.RUNNING)
    first_rows, groups = label_unique_rows(np.column_stack([vectors[finished], budgets[finished]]))
    is_complete = statuses[finished] == Status.COMPLETE
    groups, complete = groups[is_complete], finished[is_complete]
    corrected = _remove_instance_effects(scores[complete], groups, instances[complete])
    if repeat_labels is not None:
        corrected = _remove_repeat_effects(corrected, groups, repeat_labels[complete])

    repeats = np.bincount(groups, minlength=len(first_rows))
    indices = finished[first_rows]
    scored_groups, first_complete = np.unique(groups, return_index=True)
    indices[scored_groups] = complete[first_complete]
    # Averaging offsets from the first repeat keeps identical repeats exactly equal.
    means = np.full(len(indices), np.nan)
    means[scored_groups] = corrected[first_complete]
    means += np.bincount(groups, corrected - means[groups], len(means)) / np.maximum(repeats, 1)
    return AggregatedTrials(
        vectors[indices], budgets[indices], means, repeats, statuses[indices], indices
    )


def _remove_repeat_effects(scores: Floats, groups: Ints, labels: Ints) -> Floats:
    """Adjust scores to an average seed or fold, so that a missing one favors no group.

    `scores`, the labels `groups` and `labels`, and the result all have shape (n,).
    """
    pairs = np.unique([groups, labels + 1], axis=1)
    is_shared = np.bincount(pairs[1])[labels + 1] >= AGGREGATION_SETTINGS.min_groups_per_repeat
    rows = np.flatnonzero(is_shared & (labels >= 0))
    label_count = len(np.unique(labels[rows]))
    if label_count < 2 or len(rows) == label_count * len(np.unique(groups[rows])):
        return scores
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    effects = scores[rows] - _remove_instance_effects(scores[rows], groups[rows], labels[rows])
    # Labels are comparable only through groups that ran on both; other differences are kept.
    counts = sparse.csr_array((np.ones(len(rows)), (groups[rows], labels[rows])))
    components = connected_components(counts.T @ counts)[1][labels[rows]]
    by_label = pd.DataFrame({"effect": effects, "component": components}).groupby(labels[rows])
    centers = by_label.first().groupby("component")["effect"].mean()
    corrected = scores.copy()
    corrected[rows] -= effects - centers[components].to_numpy()
    return corrected


def _remove_instance_effects(scores: Floats, groups: Ints, instances: Ints) -> Floats:
    """Adjust scores to an average instance, by a least-squares fit of group + instance effects.

    `scores`, the labels `groups` and `instances`, and the result all have shape (n,).
    """
    unique_instances, instances = np.unique(instances, return_inverse=True)
    if len(unique_instances) < 2:
        return scores
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    counts = sparse.csr_array((np.ones(len(scores)), (groups, instances)))
    group_sizes = counts.sum(axis=1) + AGGREGATION_SETTINGS.instance_ridge
    weights = counts.T @ sparse.diags_array(1 / group_sizes)
    centered = scores - scores.mean()
    system = sparse.diags_array(counts.sum(axis=0)) - weights @ counts
    target = np.bincount(instances, centered) - weights @ np.bincount(groups, centered)
    effects = spsolve(system.tocsc(), target)
    return scores - (effects - effects.mean())[instances]
