"""Predicates on one parent that separate the trials with a child from those without it.

Each clause has a description length in bits. A clause that could fit many presence patterns, such
as a threshold on a float, is long, so it needs more supporting trials.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
from ConfigSpace import EqualsCondition, GreaterThanCondition, InCondition, LessThanCondition
from ConfigSpace.conditions import Condition
from ConfigSpace.hyperparameters import Hyperparameter

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.space.axis import Axis, ChoiceAxis, NumberAxis


@dataclass(frozen=True)
class InferenceSettings:
    """Description lengths, in bits, and sample sizes. All are heuristics, not tuned.

    Attributes:
        max_discrete_values: A numeric parent with at most this many values is discrete.
        continuous_parent_bits: Penalty for a threshold on a non-discrete parent. Objectives branch
            on choices and small counts far more often than on other numbers.
        numeric_subset_bits: Penalty for an arbitrary subset of a numeric parent's values.
        related_name_bits: Cost of naming a parent whose name is related to the child's.
        second_clause_bits: Penalty for a second clause.
        objective_edit_bits: Penalty for assuming that a hyperparameter was added to or removed
            from the objective during the search.
        unexplained_bits: Penalty for enumerating the trials that lack the child.
        screening_trials: Parents are screened on this many trials with the child and as many
            without it, and then verified on all. Bounds the running time.
        min_unfinished_trials: Number of unfinished trials needed to support a condition that no
            finished trial supports.
        max_order_samples: Number of trials from which the suggestion order is estimated. Bounds
            the running time.
    """

    max_discrete_values: int = 32
    continuous_parent_bits: float = 12.0
    numeric_subset_bits: float = 3.0
    related_name_bits: float = -2.0
    second_clause_bits: float = 4.0
    objective_edit_bits: float = 4.0
    unexplained_bits: float = 2.0
    screening_trials: int = 300
    min_unfinished_trials: int = 3
    max_order_samples: int = 200


INFERENCE_SETTINGS = InferenceSettings()


def compute_subset_bits(item_count: int, subset_size: int) -> float:
    """Return the bits that identify `subset_size` of `item_count` items, including that size."""
    log_binomial = (
        math.lgamma(item_count + 1)
        - math.lgamma(subset_size + 1)
        - math.lgamma(item_count - subset_size + 1)
    )
    return log_binomial / math.log(2) + math.log2(max(item_count - 1, 1))


@dataclass(frozen=True, eq=False)
class Parent:
    """A hyperparameter that conditions may depend on.

    Attributes:
        axis: Its axis.
        coordinates: Its coordinate in each trial, shape (n_trials,); NaN where it is absent.
    """

    axis: Axis
    coordinates: Floats

    @cached_property
    def is_discrete(self) -> bool:
        """Whether the parent is a choice, or a number with few values."""
        is_small = self.axis.size <= INFERENCE_SETTINGS.max_discrete_values
        return is_small or isinstance(self.axis, ChoiceAxis)

    @cached_property
    def levels(self) -> Floats:
        """The sorted unique coordinates in the trials, shape (n_levels,)."""
        return np.unique(self.coordinates[~np.isnan(self.coordinates)])

    @cached_property
    def numeric_choices(self) -> Floats | None:
        """The choices, shape (n_choices,), if they are three or more numbers."""
        choices = self.axis.choices if isinstance(self.axis, ChoiceAxis) else ()
        is_numeric = len(choices) > 2 and all(isinstance(choice, Real) for choice in choices)
        return np.array(choices, float) if is_numeric else None

    @property
    def threshold_bits(self) -> float:
        """Description length of a threshold on this parent, including its direction."""
        if self.is_discrete:
            return 1 + math.log2(self.axis.size - 1)
        return 1 + math.log2(len(self.levels) - 1) + INFERENCE_SETTINGS.continuous_parent_bits

    def get_observed_coordinates(self, rows: Ints) -> Floats:
        """Return the non-NaN coordinates in the trials `rows`, shape (n,)."""
        coordinates = self.coordinates[rows]
        return coordinates[~np.isnan(coordinates)]

    def get_level_mask(self, rows: Ints) -> Bools:
        """Return which levels occur in the trials `rows`, as a mask of shape (n_levels,)."""
        return np.bincount(self._level_indices[rows], minlength=len(self.levels) + 1)[:-1] > 0

    @cached_property
    def _level_indices(self) -> Ints:
        return np.searchsorted(self.levels, self.coordinates)  # NaN sorts after the last level.


@dataclass(frozen=True, eq=False)
class MembershipClause:
    """True if the parent has one of several values.

    Attributes:
        parent: The tested hyperparameter.
        coordinates: The coordinates of those values, shape (n_values,).
        bits: Description length.
    """

    parent: Parent
    coordinates: Floats
    bits: float

    def is_satisfied(self, rows: Ints) -> Bools:
        """Evaluate the clause on the trials `rows`, shape (n,)."""
        return np.isin(self.parent.coordinates[rows], self.coordinates)

    def to_condition(self, child: Hyperparameter, parent: Hyperparameter) -> Condition:
        """Build the equivalent ConfigSpace condition of `child` on `parent`."""
        values = self.parent.axis.decode(self.coordinates)
        if len(values) == 1:
            return EqualsCondition(child, parent, values[0])
        return InCondition(child, parent, values)


@dataclass(frozen=True, eq=False)
class ThresholdClause:
    """True if the parent is on one side of the gap between two observed coordinates.

    Attributes:
        parent: The tested hyperparameter.
        inside: The end of the gap that satisfies the clause.
        outside: The end of the gap that does not.
    """

    parent: Parent
    inside: float
    outside: float

    @property
    def bits(self) -> float:
        """Description length."""
        return self.parent.threshold_bits

    def is_satisfied(self, rows: Ints) -> Bools:
        """Evaluate the clause on the trials `rows`, shape (n,)."""
        compare = np.greater_equal if self.inside > self.outside else np.less_equal
        return compare(self.parent.coordinates[rows], self.inside)

    def to_condition(self, child: Hyperparameter, parent: Hyperparameter) -> Condition:
        """Build the condition of `child` on `parent`, with the roundest threshold in the gap."""
        cls = GreaterThanCondition if self.inside > self.outside else LessThanCondition
        coordinates = np.array([self.inside, (self.inside + self.outside) / 2, self.outside])
        inside, midpoint, outside = self.parent.axis.decode(coordinates)
        # Unobserved counts satisfy the condition, so that "active only if" remains true.
        precisions = () if self.parent.is_discrete else range(1, 13)
        rounded = (type(midpoint)(float(f"{midpoint:.{digits}g}")) for digits in precisions)
        in_gap = (bound for bound in rounded if min(inside, outside) < bound < max(inside, outside))
        return cls(child, parent, next(in_gap, outside))


Clause = MembershipClause | ThresholdClause


def iter_necessary_clauses(parent: Parent, positives: Ints, negatives: Ints) -> Iterator[Clause]:
    """Yield the tightest clauses that are true in every positive trial and false in some negative.

    Args:
        parent: The hyperparameter to test.
        positives: Indices of the trials with the child, shape (n_positive,).
        negatives: Indices of the trials without the child, shape (n_negative,).
    """
    observed = parent.get_observed_coordinates(positives)
    if len(observed) < len(positives):
        return
    if parent.is_discrete:
        included = parent.get_level_mask(positives)
        yield from _iter_memberships(parent, included, parent.get_level_mask(negatives) & ~included)
    if isinstance(parent.axis, NumberAxis):
        gaps = _iter_gaps(observed, parent.get_observed_coordinates(negatives))
        yield from (ThresholdClause(parent, edge, neighbor) for edge, neighbor in gaps)


def iter_sufficient_clauses(parent: Parent, positives: Ints, negatives: Ints) -> Iterator[Clause]:
    """Yield the widest clauses that are false in every negative trial and true in some positive.

    See `iter_necessary_clauses` for the parameters.
    """
    if parent.is_discrete:
        excluded = parent.get_level_mask(negatives)
        yield from _iter_memberships(parent, parent.get_level_mask(positives) & ~excluded, excluded)
    if isinstance(parent.axis, NumberAxis):
        gaps = _iter_gaps(*map(parent.get_observed_coordinates, (negatives, positives)))
        yield from (ThresholdClause(parent, neighbor, edge) for edge, neighbor in gaps)


def _iter_gaps(group: Floats, others: Floats) -> Iterator[tuple[float, float]]:
    """Yield each end of `group`, shape (n,), with the nearest of `others`, shape (m,), past it."""
    if len(group):
        low, high = group.min(), group.max()
        if len(below := others[others < low]):
            yield low, below.max()
        if len(above := others[others > high]):
            yield high, above.min()


def _iter_memberships(parent: Parent, included: Bools, excluded: Bools) -> Iterator[Clause]:
    """Yield the clause that separates two masks of shape (n_levels,), unless one is empty."""
    inside, outside = parent.levels[included], parent.levels[excluded]
    if not (len(inside) and len(outside)):
        return
    bits = compute_subset_bits(len(parent.levels), len(inside))
    if isinstance(parent.axis, NumberAxis):
        bits += INFERENCE_SETTINGS.numeric_subset_bits
    elif (numbers := parent.numeric_choices) is not None:
        # For a count declared as choices, a threshold also determines the unobserved choices.
        for signed in (numbers, -numbers):
            bound = signed[outside.astype(int)].max()
            if signed[inside.astype(int)].min() > bound:
                inside, bits = np.flatnonzero(signed > bound).astype(float), parent.threshold_bits
    yield MembershipClause(parent, inside, bits)
