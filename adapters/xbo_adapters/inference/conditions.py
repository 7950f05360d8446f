"""Inference of conditions from the presence of hyperparameters in trials.

A condition must be true in every *positive* trial, which has the child, and false in every
*negative* trial, which could have suggested the child and did not. Among those conditions, the one
with the minimum description length is selected, but only if it is shorter than enumerating the
negative trials. That rejects coincidences.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from ConfigSpace import AndConjunction, ConfigurationSpace, OrConjunction
from ConfigSpace.conditions import ConditionLike

from xbo_adapters.arrays import Bools, Ints
from xbo_adapters.inference.clauses import (
    INFERENCE_SETTINGS,
    Clause,
    MembershipClause,
    Parent,
    compute_subset_bits,
    iter_necessary_clauses,
    iter_sufficient_clauses,
)
from xbo_adapters.inference.names import are_names_related
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.trial import Status, Trial


@dataclass(frozen=True)
class _Hypothesis:
    """A candidate condition: one clause, or the conjunction or disjunction of two."""

    clauses: tuple[Clause, ...]
    is_disjunction: bool = False

    @property
    def parent_names(self) -> set[str]:
        return {clause.parent.axis.name for clause in self.clauses}

    def is_satisfied(self, rows: Ints) -> Bools:
        """Evaluate the condition on the trials `rows`, shape (n,)."""
        combine = np.logical_or if self.is_disjunction else np.logical_and
        return combine.reduce([clause.is_satisfied(rows) for clause in self.clauses])

    def compute_bits(self, children: Sequence[str], parent_count: int) -> float:
        """Return the description length, given `parent_count` candidate parents of `children`."""
        settings = INFERENCE_SETTINGS
        name_bits = sum(
            settings.related_name_bits
            if _has_related_name(clause, children)
            else math.log2(parent_count)
            for clause in self.clauses
        )
        clause_bits = sum(clause.bits for clause in self.clauses)
        return name_bits + clause_bits + settings.second_clause_bits * (len(self.clauses) - 1)

    def to_condition(self, space: ConfigurationSpace, child: str) -> ConditionLike:
        """Build the ConfigSpace condition of the hyperparameter `child` in `space`."""
        parts = [
            clause.to_condition(space[child], space[clause.parent.axis.name])
            for clause in self.clauses
        ]
        conjunction = OrConjunction if self.is_disjunction else AndConjunction
        return parts[0] if len(parts) == 1 else conjunction(*parts)


def infer_conditions(
    space: ConfigurationSpace,
    trials: Sequence[Trial],
    *,
    has_suggestion_order: bool = False,
    accepts_condition: Callable[[str, str], bool] | None = None,
) -> tuple[list[ConditionLike], list[str]]:
    """Infer conditions. None of them deactivates a recorded value or creates a cycle.

    Args:
        space: A space without conditions. Not modified.
        trials: The trials, in execution order.
        has_suggestion_order: Whether each configuration lists its names in the order in which the
            objective suggested them.
        accepts_condition: Given the names of a child and a parent, returns whether the child may
            depend on it. By default, any may.

    Returns:
        The conditions, and the names whose absence from finished trials they do not explain.
    """
    if all(len(trial.config) == len(space) for trial in trials):
        return [], []
    encoding = Encoding(space)
    by_column = np.ascontiguousarray(encoding.encode([trial.config for trial in trials]).T)
    is_present = ~np.isnan(by_column.T)
    is_finished = has_finished(trials)
    is_skipped = ~is_present & is_finished[:, None]
    if has_suggestion_order:
        is_skipped |= ~is_present & _has_passed_suggestion(encoding.names, trials, is_present)
    parents = [Parent(encoding.axes[column], by_column[column]) for column in encoding.players]
    accepted: dict[str, _Hypothesis] = {}
    unexplained = []
    for siblings in _group_siblings(is_present):
        children = [encoding.names[column] for column in siblings]
        is_positive, is_negative = is_present[:, siblings[0]], np.all(is_skipped[:, siblings], 1)
        descendants = _include_descendants(children, accepted)
        candidates = [parent for parent in parents if parent.axis.name not in descendants]
        if accepts_condition:
            candidates = [
                parent
                for parent in candidates
                if any(accepts_condition(child, parent.axis.name) for child in children)
            ]
        hypothesis = _select_hypothesis(children, candidates, is_positive, is_negative)
        if hypothesis:
            accepted |= dict.fromkeys(children, hypothesis)
        missing = np.flatnonzero(~is_positive & is_finished)
        if len(missing) and (not hypothesis or hypothesis.is_satisfied(missing).any()):
            unexplained += children
    conditions = [hypothesis.to_condition(space, child) for child, hypothesis in accepted.items()]
    return conditions, unexplained


def has_finished(trials: Sequence[Trial]) -> Bools:
    """Return in which of n `trials` the objective returned, as a mask of shape (n,)."""
    statuses = (Status.COMPLETE, Status.INFEASIBLE)
    return np.array([trial.status in statuses for trial in trials], bool)


def _has_passed_suggestion(
    names: Sequence[str], trials: Sequence[Trial], is_present: Bools
) -> Bools:
    """Return, for each unfinished trial and name, whether the trial suggested a later name.

    `is_present` and the result have shape (len(trials), len(names)).
    """
    columns = {name: column for column, name in enumerate(names)}
    rows_by_last_name = defaultdict(list)
    for row in np.flatnonzero(~has_finished(trials) & is_present.any(axis=1)).tolist():
        rows_by_last_name[list(trials[row].config)[-1]].append(row)
    has_passed = np.zeros(is_present.shape, bool)
    for last_name, rows in rows_by_last_name.items():
        examples = np.flatnonzero(is_present[:, columns[last_name]])
        earlier: set[str] = set()
        later: set[str] = set()
        for example in examples[:: len(examples) // INFERENCE_SETTINGS.max_order_samples + 1]:
            order = list(trials[example].config)
            earlier.update(order[: order.index(last_name)])
            later.update(order[order.index(last_name) :])
        has_passed[np.ix_(rows, [columns[name] for name in earlier - later])] = True
    return has_passed


def _group_siblings(is_present: Bools) -> list[list[int]]:
    """Group the equal, non-constant columns of `is_present`, shape (n, d); most frequent first."""
    groups = defaultdict(list)
    for column, mask in enumerate(is_present.T):
        if mask.any() and not mask.all():
            groups[mask.tobytes()].append(column)
    return sorted(groups.values(), key=lambda group: -is_present[:, group[0]].sum())


def _include_descendants(names: Sequence[str], accepted: dict[str, _Hypothesis]) -> set[str]:
    closure = set(names)
    while children := {
        child
        for child, hypothesis in accepted.items()
        if child not in closure and hypothesis.parent_names & closure
    }:
        closure |= children
    return closure


def _select_hypothesis(
    children: Sequence[str], parents: Sequence[Parent], is_positive: Bools, is_negative: Bools
) -> _Hypothesis | None:
    """Return the shortest condition for two masks of shape (n_trials,), if it beats having none."""
    positives, negatives = np.flatnonzero(is_positive), np.flatnonzero(is_negative)
    if not len(negatives):
        return _select_from_unfinished(children, parents, is_positive)
    # Alternatively, the child was added to or removed from the objective during the search.
    interior = negatives[(negatives > positives[0]) & (negatives < positives[-1])]
    edit_count = int(negatives[0] < positives[0]) + int(negatives[-1] > positives[-1])
    position_bits = math.log2(len(positives) + len(negatives))
    edit_bits = edit_count * (INFERENCE_SETTINGS.objective_edit_bits + position_bits)

    candidates: list[tuple[float, _Hypothesis | None]] = []
    for rows, bits in [(negatives, 0.0)] + ([(interior, edit_bits)] if edit_count else []):
        subset_bits = compute_subset_bits(len(positives) + len(rows), len(rows))
        enumeration_bits = subset_bits + INFERENCE_SETTINGS.unexplained_bits if len(rows) else 0
        candidates.append((bits + enumeration_bits, None))
        if len(rows):
            candidates += [
                (bits + hypothesis.compute_bits(children, len(parents)), hypothesis)
                for hypothesis in _screen_hypotheses(parents, positives, rows)
            ]
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _screen_hypotheses(
    parents: Sequence[Parent], positives: Ints, negatives: Ints
) -> list[_Hypothesis]:
    """See `_find_hypotheses`. In a large search, the parents are first screened on a subsample."""
    limit = INFERENCE_SETTINGS.screening_trials
    if max(len(positives), len(negatives)) > limit:
        subsamples = (rows[:: len(rows) // limit + 1] for rows in (positives, negatives))
        screened = {
            clause.parent
            for hypothesis in _find_hypotheses(parents, *subsamples)
            for clause in hypothesis.clauses
        }
        candidates = [parent for parent in parents if parent in screened]
        if (hypotheses := _find_hypotheses(candidates, positives, negatives)) or not screened:
            return hypotheses
    return _find_hypotheses(parents, positives, negatives)


def _find_hypotheses(
    parents: Sequence[Parent], positives: Ints, negatives: Ints
) -> list[_Hypothesis]:
    """List the consistent single clauses and, unless one of them is short, the consistent pairs.

    `positives` and `negatives` are trial indices, of shapes (n_positive,) and (n_negative,).
    """
    necessary = [
        clause
        for parent in parents
        for clause in iter_necessary_clauses(parent, positives, negatives)
    ]
    false_positives = [clause.is_satisfied(negatives) for clause in necessary]
    exact = [
        clause
        for clause, errors in zip(necessary, false_positives, strict=True)
        if not errors.any()
    ]
    hypotheses = [_Hypothesis((clause,)) for clause in exact]
    if any(clause.bits <= INFERENCE_SETTINGS.second_clause_bits for clause in exact):
        return hypotheses
    sufficient = [
        clause
        for parent in parents
        for clause in iter_sufficient_clauses(parent, positives, negatives)
    ]
    false_negatives = [~clause.is_satisfied(positives) for clause in sufficient]
    return [
        *hypotheses,
        *_pair_clauses(necessary, false_positives, is_disjunction=False),
        *_pair_clauses(sufficient, false_negatives, is_disjunction=True),
    ]


def _pair_clauses(
    clauses: Sequence[Clause], errors: Sequence[Bools], *, is_disjunction: bool
) -> list[_Hypothesis]:
    """Pair the clauses whose `errors`, masks of shape (n,), are non-empty and disjoint."""
    if not clauses:
        return []
    matrix = np.array(errors, np.float32)
    overlaps = matrix @ matrix.T
    has_errors = overlaps.diagonal() > 0
    pairs = np.argwhere(np.triu((overlaps == 0) & has_errors & has_errors[:, None]))
    return [_Hypothesis((clauses[i], clauses[j]), is_disjunction) for i, j in pairs]


def _select_from_unfinished(
    children: Sequence[str], parents: Sequence[Parent], is_positive: Bools
) -> _Hypothesis | None:
    """Accept a branch whose trials all ended early, but only if the names are related.

    `is_positive` has shape (n_trials,).
    """
    positives, negatives = np.flatnonzero(is_positive), np.flatnonzero(~is_positive)
    best, best_support = None, INFERENCE_SETTINGS.min_unfinished_trials - 1
    for parent in (parent for parent in parents if parent.is_discrete):
        for clause in iter_necessary_clauses(parent, positives, negatives):
            has_parent = ~np.isnan(parent.coordinates[negatives])
            support = (~clause.is_satisfied(negatives) & has_parent).sum()
            if support > best_support and _has_related_name(clause, children):
                best, best_support = _Hypothesis((clause,)), support
    return best


def _has_related_name(clause: Clause, children: Sequence[str]) -> bool:
    axis = clause.parent.axis
    choices = axis.decode(clause.coordinates) if isinstance(clause, MembershipClause) else []
    return any(are_names_related(child, axis.name, choices) for child in children)
