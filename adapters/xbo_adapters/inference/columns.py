"""The values that trials recorded under one name, and how several such columns combine."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.inference.names import split_words


@dataclass(frozen=True)
class ColumnSettings:
    """Thresholds on the levels of a column. All are heuristics, not tuned on a benchmark.

    Attributes:
        max_levels: Maximum number of distinct values in a low-cardinality column.
        min_rows_per_level: Minimum mean number of rows per distinct value in such a column.
        min_crossing_ratio: Factor by which a column multiplies the configurations if they were
            run on several of its levels.
    """

    max_levels: int = 12
    min_rows_per_level: int = 3
    min_crossing_ratio: float = 1.5


COLUMN_SETTINGS = ColumnSettings()

# Sentinel for an empty cell; None is a valid hyperparameter value.
EMPTY = object()


@dataclass(frozen=True, eq=False)
class Column:
    """A dictionary-encoded table column.

    Attributes:
        name: Column header.
        values: Distinct cell values.
        codes: Each row's index into `values`, or -1 for an empty cell, shape (n_rows,).
    """

    name: str
    values: Sequence[Any]
    codes: Ints

    @cached_property
    def words(self) -> tuple[str, ...]:
        """The words of the header, without a unit in brackets."""
        return split_words(re.sub(r"(?<=.)[(\[].*[)\]]", "", self.name))

    @cached_property
    def filled_count(self) -> int:
        """The number of non-empty cells."""
        return int((self.codes >= 0).sum())

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most non-empty cells are finite numbers; a few may be text such as "failed"."""
        return 2 * len(self.finite_numbers) > self.filled_count

    @property
    def has_few_levels(self) -> bool:
        """Whether a few values recur, as is typical of hyperparameters and not of measurements."""
        max_levels = self.filled_count / COLUMN_SETTINGS.min_rows_per_level
        return len(self.values) <= min(COLUMN_SETTINGS.max_levels, max_levels)

    @cached_property
    def numbers(self) -> Floats:
        """Each row's number, or NaN for any other cell, shape (n_rows,)."""
        numbers = [value if is_number(value) else math.nan for value in self.values]
        return np.array([*numbers, math.nan], float)[self.codes]

    @property
    def finite_numbers(self) -> Floats:
        """The finite entries of `numbers`, shape (n_finite,)."""
        return self.numbers[np.isfinite(self.numbers)]

    def to_list(self) -> list[Any]:
        """Return each row's value, with `EMPTY` for an empty cell."""
        values = [*self.values, EMPTY]
        return [values[code] for code in self.codes.tolist()]

    def replace_values(self, values: Sequence[Any]) -> "Column":
        """Return a copy with `values`, which may be equal or `EMPTY`, replacing `self.values`."""
        return build_column(self.name, values, self.codes)

    def select_rows(self, rows: Ints) -> "Column":
        """Return a copy with only the rows at the indices `rows`, shape (n,), in that order."""
        return build_column(self.name, self.values, self.codes[rows])

    def fill_rows(self, value: Any, row_mask: Bools) -> "Column":
        """Return a copy with `value` in the rows selected by `row_mask`, shape (n_rows,)."""
        codes = np.where(row_mask, len(self.values), self.codes)
        return build_column(self.name, [*self.values, value], codes)


def label_combinations(columns: Sequence[Column]) -> Ints:
    """Number the distinct combinations of cells in `columns` from 0, shape (n_rows,)."""
    labels = np.zeros(1, np.intp)
    for column in columns:
        labels = pd.factorize(labels * (len(column.values) + 1) + column.codes)[0]
    return labels


def count_combinations(columns: Sequence[Column]) -> int:
    """Return the number of distinct combinations of cells in `columns`; 1 without columns."""
    return int(label_combinations(columns).max()) + 1


def is_number(value: Any) -> bool:
    """Return whether `value` is an int or a float, and not a bool."""
    return type(value) in (int, float)


def build_column(name: str, values: Sequence[Any], codes: Ints) -> Column:
    """Merge equal `values`, and drop those that `codes`, shape (n_rows,), does not reference."""
    used_mask = np.zeros(len(values) + 1, bool)
    used_mask[codes] = True
    code_by_value: dict[Any, int] = {}
    new_codes = [
        code_by_value.setdefault(value, len(code_by_value))
        if is_used and value is not EMPTY
        else -1
        for value, is_used in zip([*values, EMPTY], used_mask.tolist(), strict=True)
    ]
    return Column(name, list(code_by_value), np.array(new_codes, np.intp)[codes])


def is_crossed(column: Column, columns: Sequence[Column]) -> bool:
    """Return whether the combinations of the other `columns` recur on several of its levels."""
    count = count_combinations([other for other in columns if other is not column])
    return 1 < count <= count_combinations([column, *columns]) / COLUMN_SETTINGS.min_crossing_ratio
