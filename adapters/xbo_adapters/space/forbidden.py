"""Evaluation of forbidden clauses, and a clause for bounds that depend on other hyperparameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from ConfigSpace import ForbiddenAndConjunction, ForbiddenEqualsRelation
from ConfigSpace.forbidden import ForbiddenConjunction
from ConfigSpace.hyperparameters import Hyperparameter

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.axis import Axis, NumberAxis, build_axis
from xbo_adapters.space.settings import SPACE_SETTINGS


def is_less_equal_clause(clause: Any) -> bool:
    """Return whether `clause` is of the type whose array form ConfigSpace 1.2.2 inverts."""
    # The class is compared by name, because earlier versions lack it.
    return type(clause).__name__ == "ForbiddenLessThanEqualsClause"


def evaluate_clause(clause: Any, by_column: Floats) -> Bools:
    """Evaluate a forbidden clause. Use this instead of its `is_forbidden_vector_array`.

    Args:
        clause: A clause, relation or conjunction that belongs to a space.
        by_column: Transposed deactivated vectors, shape (d, n).

    Returns:
        Which vectors are forbidden, shape (n,).
    """
    if is_less_equal_clause(clause):
        return by_column[clause.vector_id] <= clause.vector_value
    if isinstance(clause, ForbiddenConjunction) and not isinstance(clause, ForbiddenBeyondBound):
        parts = [evaluate_clause(part, by_column) for part in clause.components]
        return (np.all if isinstance(clause, ForbiddenAndConjunction) else np.any)(parts, axis=0)
    return clause.is_forbidden_vector_array(by_column)


def to_features(axis: Axis, coordinates: Floats) -> Floats:
    """Convert `coordinates`, shape (n,), to a bound's inputs: numbers, or indices of choices."""
    if not isinstance(axis, NumberAxis):
        return coordinates
    return np.where(np.isnan(coordinates), np.nan, axis.decode_array(np.nan_to_num(coordinates)))


class BoundFunction(Protocol):
    """A bound of one hyperparameter as a function of others, its parents."""

    def compute_bounds(self, features: Floats) -> Floats:
        """Map `features`, shape (n, n_parents) with NaN if inactive, to bounds, shape (n,)."""

    def describe(self, names: Sequence[str]) -> str:
        """Describe the function in terms of the parents' `names`."""


@dataclass(frozen=True)
class DependentBound:
    """One end of a range that depends on other hyperparameters.

    Attributes:
        axes: The bounded axis, followed by its parents.
        sign: 1 for an upper bound, -1 for a lower bound.
        function: Computes the bound, in the user's units.
    """

    axes: tuple[Axis, ...]
    sign: int
    function: BoundFunction

    def __str__(self) -> str:
        name, *parents = (axis.name for axis in self.axes)
        return f"{name} {'≤' if self.sign > 0 else '≥'} {self.function.describe(parents)}"

    def is_violated(self, coordinates: Sequence[Floats]) -> Bools:
        """Test `coordinates`, one array of shape (n,) per axis; the result has shape (n,)."""
        values, *features = map(to_features, self.axes, coordinates)
        bounds = self.function.compute_bounds(np.column_stack(features))
        tolerance = 10.0 ** (1 - SPACE_SETTINGS.significant_digits) * np.abs(values)
        return self.sign * (values - bounds) > tolerance


class ForbiddenBeyondBound(ForbiddenConjunction):
    """Forbids the values beyond a `DependentBound`.

    ConfigSpace accepts only its own three kinds of clause, and only a conjunction can have any
    number of operands. The components therefore merely declare the operands.

    Args:
        bound: The bound to enforce.
        hyperparameters: One per axis of `bound`. Their domains may be subsets of the axes'.
    """

    def __init__(self, bound: DependentBound, hyperparameters: Sequence[Hyperparameter]) -> None:
        child, *parents = hyperparameters
        super().__init__(*(ForbiddenEqualsRelation(child, parent) for parent in parents))
        self.bound, self._hyperparameters = bound, tuple(hyperparameters)
        self._axes = tuple(map(build_axis, hyperparameters))
        self._columns: list[int] = []

    def __repr__(self) -> str:
        return f"Forbidden: not {self.bound}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ForbiddenBeyondBound) and self.bound == other.bound

    def __copy__(self) -> Self:
        return type(self)(self.bound, self._hyperparameters)

    def to_dict(self) -> dict[str, Any]:
        """Describe the clause. ConfigSpace has no file format for it."""
        return {"type": "DEPENDENT_BOUND", "description": str(self.bound)}

    def rebind(self, hyperparameters: Mapping[str, Hyperparameter]) -> Self | None:
        """Return this clause for restricted `hyperparameters`; None if it needs an absent one."""
        names = [axis.name for axis in self.bound.axes]
        if not set(names) <= set(hyperparameters):
            return None
        return type(self)(self.bound, [hyperparameters[name] for name in names])

    def set_vector_idx(self, hyperparameter_to_idx: Mapping[str, int]) -> None:
        """Record the operands' columns, given by name in `hyperparameter_to_idx`."""
        super().set_vector_idx(hyperparameter_to_idx)
        self._columns = [hyperparameter_to_idx[axis.name] for axis in self._axes]

    def is_forbidden_value(self, values: dict[str, Any]) -> bool:
        """Test `values`, the active hyperparameters' values by name."""
        coordinates = [
            axis.encode([values[axis.name]]) if axis.name in values else np.array([np.nan])
            for axis in self.bound.axes
        ]
        return bool(self.bound.is_violated(coordinates)[0])

    def is_forbidden_vector(self, vector: Floats) -> bool:
        """Test one deactivated `vector`, shape (d,)."""
        return bool(self.is_forbidden_vector_array(vector[:, None])[0])

    def is_forbidden_vector_array(self, arr: Floats) -> Bools:
        """Test `arr`, transposed deactivated vectors of shape (d, n)."""
        coordinates = list(arr[self._columns])
        for points, axis, declared in zip(coordinates, self._axes, self.bound.axes, strict=True):
            if axis != declared:
                is_active = ~np.isnan(points)
                points[is_active] = declared.encode(axis.decode(points[is_active]))
        return self.bound.is_violated(coordinates)
