"""Batch encoding of configurations as vectors.

Columns follow the ConfigurationSpace's order, parents first. A *filled* vector has a coordinate in
every column, so columns of different vectors can be combined. `deactivate` converts it to
ConfigSpace's form, with NaN in the inactive columns. Surrogates take deactivated vectors.

In shapes, n is the number of vectors and d the number of hyperparameters.
"""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from ConfigSpace import ConfigurationSpace

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.errors import OptionError, check_size
from xbo_adapters.space.axis import Axis, NumberAxis, build_axis
from xbo_adapters.space.domains import count_varying
from xbo_adapters.space.forbidden import evaluate_clause
from xbo_adapters.space.settings import SPACE_SETTINGS
from xbo_adapters.space.values import Config


class Encoding:
    """Encodes, samples and validates the configurations of one space, without modifying it.

    Attributes:
        space: The declared space.
        axes: One axis per column.
        names: The hyperparameter name of each column.
        parents: For each column, the columns that its condition depends on.
        parent_columns: The columns that any condition depends on.
    """

    def __init__(self, space: ConfigurationSpace) -> None:
        if not isinstance(space, ConfigurationSpace):
            raise OptionError(
                f"space must be a ConfigSpace.ConfigurationSpace, got {type(space).__name__}."
            )
        check_size(hyperparameter_count=count_varying(space.values()))
        self.space = space
        self.axes: tuple[Axis, ...] = tuple(map(build_axis, space.values()))
        self.names = tuple(axis.name for axis in self.axes)
        self._columns = {name: column for column, name in enumerate(self.names)}
        self.parents = tuple(
            tuple(sorted({self._columns[parent.name] for parent in space.parents_of[name]}))
            for name in self.names
        )
        self.parent_columns = frozenset(parent for parents in self.parents for parent in parents)
        self._conditions = [
            (column, condition)
            for column, name in enumerate(self.names)
            for condition in space.parent_conditions_of[name]
        ]
        self._forbidden_clauses = list(space.forbidden_clauses)

    @property
    def players(self) -> tuple[int, ...]:
        """The columns with more than one allowed value."""
        return tuple(column for column, axis in enumerate(self.axes) if axis.size > 1)

    @property
    def has_forbidden(self) -> bool:
        """Whether the space has forbidden clauses."""
        return bool(self._forbidden_clauses)

    @property
    def center(self) -> Floats:
        """The filled vector of the axes' centers, shape (d,)."""
        return np.array([axis.center for axis in self.axes])

    def get_column(self, name: str) -> int:
        """Return the column of the hyperparameter `name`, or raise OptionError."""
        if name not in self._columns:
            raise OptionError(f"There is no hyperparameter {name!r}. Use {list(self.names)!r}.")
        return self._columns[name]

    def encode(self, configs: Sequence[Config]) -> Floats:
        """Convert n `configs` to vectors of shape (n, d), with NaN for absent names.

        Raises:
            OptionError: If a name or a value is not in the space.
        """
        for name in set().union(*configs):
            self.get_column(name)
        vectors = np.full((len(configs), len(self.axes)), np.nan)
        for column, (name, axis) in enumerate(zip(self.names, self.axes, strict=True)):
            if rows := [row for row, config in enumerate(configs) if name in config]:
                vectors[rows, column] = axis.encode([configs[row][name] for row in rows])
        return vectors

    def decode(self, vectors: Floats) -> list[dict[str, Any]]:
        """Convert `vectors` of shape (n, d) to n configurations, omitting the NaN columns."""
        configs: list[dict[str, Any]] = [{} for _ in vectors]
        for axis, coordinates in zip(self.axes, vectors.T, strict=True):
            rows = np.flatnonzero(~np.isnan(coordinates))
            for row, value in zip(rows, axis.decode(coordinates[rows]), strict=True):
                configs[row][axis.name] = value
        return configs

    def to_frame(self, vectors: Floats) -> pd.DataFrame:
        """Convert `vectors` of shape (n, d) to a table of values, with NaN where inactive."""
        return pd.DataFrame(
            {
                axis.name: _decode_column(axis, coordinates)
                for axis, coordinates in zip(self.axes, vectors.T, strict=True)
            },
            index=pd.RangeIndex(len(vectors)),
        )

    def deactivate(self, filled: Floats) -> Floats:
        """Set the coordinates whose condition is not satisfied to NaN.

        Args:
            filled: Filled vectors, shape (n, d). Not modified.

        Returns:
            Deactivated vectors, shape (n, d); `filled` itself if the space has no conditions.
        """
        if not self._conditions:
            return filled
        by_column = filled.T.copy()
        for column, condition in self._conditions:
            by_column[column, ~condition.satisfied_by_vector_array(by_column)] = np.nan
        return np.ascontiguousarray(by_column.T)

    def is_allowed(self, vectors: Floats) -> Bools:
        """Return which deactivated `vectors`, shape (n, d), violate no forbidden clause."""
        is_allowed = np.ones(len(vectors), bool)
        for clause in self._forbidden_clauses:
            is_allowed &= ~evaluate_clause(clause, vectors.T)
        return is_allowed

    def contains(self, vectors: Floats) -> Bools:
        """Return which deactivated `vectors`, shape (n, d), lie within every active axis."""
        is_inside = np.ones(len(vectors), bool)
        for axis, coordinates in zip(self.axes, vectors.T, strict=True):
            is_inside &= np.isnan(coordinates) | axis.contains(coordinates)
        return is_inside

    def map_from_unit_cube(self, uniform: Floats) -> Floats:
        """Map `uniform` in [0, 1], shape (n, d), to filled vectors. Some may be forbidden."""
        filled = np.empty(uniform.shape)
        for column, axis in enumerate(self.axes):
            filled[:, column] = axis.map_from_unit_interval(uniform[:, column])
        return filled

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Sample allowed vectors uniformly, by rejection.

        Args:
            count: Number of vectors. If too few are accepted, the accepted ones are repeated.
            rng: Source of randomness.

        Returns:
            Filled vectors, shape (count, d).

        Raises:
            OptionError: If every sample is forbidden.
        """
        accepted = np.empty((0, len(self.axes)))
        batch_shape = (max(count, SPACE_SETTINGS.min_sampling_batch), len(self.axes))
        for _ in range(SPACE_SETTINGS.max_sampling_rounds):
            batch = self.map_from_unit_cube(rng.random(batch_shape))
            accepted = np.vstack([accepted, batch[self.is_allowed(self.deactivate(batch))]])
            if len(accepted) >= count:
                return accepted[:count]
        if not len(accepted):
            raise OptionError("The forbidden clauses leave no configuration. Relax them.")
        return accepted[np.arange(count) % len(accepted)]

    def restrict_to(self, ranges: Mapping[str, Collection[Any]]) -> Self:
        """Return a copy with restricted axes and unchanged coordinates.

        Args:
            ranges: Maps names to `(low, high)` or to the allowed choices, in the user's units.
        """
        ranges_by_column = {self.get_column(name): allowed for name, allowed in ranges.items()}
        region = copy.copy(self)
        region.axes = tuple(
            axis.restrict_to(ranges_by_column[column]) if column in ranges_by_column else axis
            for column, axis in enumerate(self.axes)
        )
        return region


def fill_inactive(vectors: Floats, fallback: Floats) -> Floats:
    """Replace NaN in `vectors`, shape (..., d), by `fallback`, which must broadcast to it."""
    return np.where(np.isnan(vectors), fallback, vectors)


def label_unique_rows(vectors: Floats) -> tuple[Ints, Ints]:
    """Number the unique rows in order of first appearance.

    Args:
        vectors: Shape (n, d). NaN equals NaN, and rounding errors are ignored.

    Returns:
        The first row of each label, shape (n_unique,), and the label of each row, shape (n,).
    """
    keys = np.zeros((len(vectors), max(vectors.shape[1], 1)))
    rounded = np.where(np.isnan(vectors), -1.0, vectors).round(SPACE_SETTINGS.significant_digits)
    keys[:, : vectors.shape[1]] += rounded  # The addition turns -0.0 into 0.0.
    labels, _ = pd.factorize(keys.view(f"V{keys.shape[1] * 8}").ravel().astype(object))
    return np.flatnonzero(np.diff(np.maximum.accumulate(labels), prepend=-1)), labels


def _decode_column(axis: Axis, coordinates: Floats) -> np.ndarray | pd.Series:
    """Decode `coordinates` of shape (n,) to a table column, with NaN where inactive."""
    is_active = ~np.isnan(coordinates)
    if isinstance(axis, NumberAxis):
        numbers = axis.decode_array(np.nan_to_num(coordinates))
        return numbers if is_active.all() else np.where(is_active, numbers, np.nan)
    values = np.full(len(coordinates), np.nan, object)
    values[is_active] = np.fromiter(axis.decode(coordinates[is_active]), object)
    series = pd.Series(values, dtype=object)
    # Type inference would convert a choice of None to NaN, and a mix of 1 and 0.5 to floats.
    has_one_type = len(set(map(type, values[is_active]))) == 1 and values[is_active][0] is not None
    return series.infer_objects() if has_one_type else series


def is_among_rows(vectors: Floats, others: Floats) -> Bools:
    """Mark the `vectors`, shape (n, d), that equal a row of `others`, shape (m, d)."""
    if not len(others):
        return np.zeros(len(vectors), bool)
    _, labels = label_unique_rows(np.vstack([others, vectors]))
    return np.isin(labels[len(others) :], labels[: len(others)])
