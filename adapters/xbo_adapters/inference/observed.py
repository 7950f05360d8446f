"""Inference of a space from recorded values alone: domains, None, and inseparable names."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from ConfigSpace import ConfigurationSpace, OrdinalHyperparameter
from ConfigSpace.hyperparameters import Hyperparameter

from xbo_adapters.arrays import Bools
from xbo_adapters.errors import SourceError, join_names
from xbo_adapters.inference.columns import (
    COLUMN_SETTINGS,
    EMPTY,
    Column,
    count_combinations,
    is_crossed,
    is_number,
    label_combinations,
)
from xbo_adapters.inference.names import are_names_related
from xbo_adapters.inference.scale import check_scales_are_identifiable, infer_number_domain
from xbo_adapters.inference.space import build_space
from xbo_adapters.space.axis import ChoiceAxis, build_axis
from xbo_adapters.space.domains import ChoiceDomain, Domain, NumberDomain
from xbo_adapters.trial import Trial


@dataclass(frozen=True)
class DomainSettings:
    """Thresholds of space inference. All are heuristics, not tuned on a benchmark.

    Attributes:
        min_typo_numbers: Minimum number of numeric cells beside which one text cell is a typo.
        min_rows_per_choice: Minimum mean number of rows per value if empty cells mean None, and
            of configurations per value if columns are inseparable.
        min_none_share: Empty cells mean None only if they are at least this fraction of the mean
            frequency of a value. Fewer are gaps in logging.
        min_ordered_numbers: Numbers beside None from which the choices are ordered.
        max_gap_edges: Empty cells form blocks if rows change between empty and filled at most
            this often.
        min_tied_rows: Rows needed to call columns inseparable.
    """

    min_typo_numbers: int = 5
    min_rows_per_choice: int = 2
    min_none_share: float = 0.3
    min_ordered_numbers: int = 3
    max_gap_edges: int = 4
    min_tied_rows: int = 6


DOMAIN_SETTINGS = DomainSettings()

# Joins the names of hyperparameters that are inseparable.
NAME_SEPARATOR = " + "


class _OrderedDomain(ChoiceDomain):
    """Choices whose order is meaningful."""

    def to_hyperparameter(self, name: str) -> Hyperparameter:
        return OrdinalHyperparameter(name, self.choices)


def attach_configs(outcomes: Sequence[Trial], columns: Mapping[str, Column]) -> tuple[Trial, ...]:
    """Return `outcomes`, one per row, with their configurations from `columns`."""
    cells = zip(outcomes, *(column.to_list() for column in columns.values()), strict=True)
    return tuple(
        replace(trial, config={k: v for k, v in zip(columns, row, strict=True) if v is not EMPTY})
        for trial, *row in cells
    )


def match_choices(column: Column, hyperparameter: Any) -> Column:
    """Map cells to the declared choices: a file stores None, "1" or (64, 32) only as text."""
    axis = build_axis(hyperparameter)
    if not isinstance(axis, ChoiceAxis):
        return column
    choice_by_text = {str(choice).casefold(): choice for choice in axis.choices}
    column = column.replace_values(
        [
            axis.choices[axis.choices.index(value)]
            if value in axis.choices
            else choice_by_text.get(str(value).casefold(), value)
            for value in column.values
        ]
    )
    return column.fill_rows(None, column.codes < 0) if None in axis.choices else column


def infer_space(
    columns: Mapping[str, Column],
    outcomes: Sequence[Trial],
    declared: Mapping[str, Domain],
    *,
    is_search_space: bool,
    is_chronological: bool,
) -> tuple[ConfigurationSpace, tuple[Trial, ...], list[str]]:
    """Infer the space in which the trials of a table lie.

    Args:
        columns: The column of each hyperparameter.
        outcomes: One trial per row, without its configuration.
        declared: The domains that the source declares.
        is_search_space: Whether an empty cell is never a gap in logging.
        is_chronological: Whether the rows may be in execution order.

    Returns:
        The space, the trials, and notes.
    """
    has_value = np.array([bool(trial.values) for trial in outcomes])
    columns = {name: _clear_messages(column, has_value) for name, column in columns.items()}
    separable, notes = _merge_inseparable({k: c for k, c in columns.items() if c.values})
    if not is_chronological:
        check_scales_are_identifiable(
            {name: c.finite_numbers for name, c in separable.items() if name not in declared}
        )
    domains = {
        name: declared.get(name) or infer_domain(column, is_chronological)
        for name, column in separable.items()
    }
    typed = {name: _cast_column(column, domains[name]) for name, column in separable.items()}
    trials = attach_configs(outcomes, typed)
    accepts = None if is_search_space else partial(_is_plausible_condition, separable)
    space, space_notes = build_space(domains, trials, accepts_condition=accepts)
    if restored := {
        name: column.fill_rows(None, (column.codes < 0) & has_value)
        for name, column in columns.items()
        if name not in declared
        and not space.parent_conditions_of.get(name)
        and _has_implicit_none(column, list(columns.values()), has_value, is_search_space)
    }:
        options = {"is_search_space": is_search_space, "is_chronological": is_chronological}
        return infer_space(columns | restored, outcomes, declared, **options)
    summary = "; ".join(f"{name} ({domains[name]})" for name in sorted(domains, key=str.casefold))
    note = f"Hyperparameters inferred from the trials: {summary}."
    return space, trials, [note, *space_notes, *notes]


def infer_domain(column: Column, is_chronological: bool) -> Domain:
    """Infer a hyperparameter's type, bounds, scale and step from its `column`."""
    others = [value for value in column.values if not (is_number(value) and math.isfinite(value))]
    if not others:
        is_sorted = len(np.unique(np.diff(column.finite_numbers) >= 0)) == 1
        is_chronological &= not is_sorted
        return infer_number_domain(column.finite_numbers, is_chronological=is_chronological)
    number_count = len(column.values) - len(others)
    is_none = len(others) == 1 and str(others[0]).lower() in ("none", "null")
    is_range = not is_none and number_count > max(
        COLUMN_SETTINGS.max_levels, column.filled_count / COLUMN_SETTINGS.min_rows_per_level
    )
    # A single cell such as "about 2" or "#REF!" among numbers is an error, not a choice.
    is_typo = (
        len(column.finite_numbers) == column.filled_count - 1 >= DOMAIN_SETTINGS.min_typo_numbers
        and isinstance(others[0], str)
        and re.search(r"[\d#]", others[0])
    )
    if is_range or is_typo:
        raise SourceError(
            f"The column {column.name!r} contains numbers, but also {others[0]!r}. "
            "Correct or empty such cells, or leave the column out with ignore_columns=."
        )
    choices = tuple(sorted(column.values, key=_get_sort_key))
    is_ordered = is_none and number_count >= DOMAIN_SETTINGS.min_ordered_numbers
    return _OrderedDomain(choices) if is_ordered else ChoiceDomain(choices)


def _get_sort_key(choice: Any) -> tuple[bool, float, str]:
    """Order numbers first, by value, and other choices by their text."""
    return not is_number(choice), choice if is_number(choice) else 0, str(choice)


def _cast_column(column: Column, domain: Domain) -> Column:
    """Convert 3.0 to 3 in an integer domain, and 3 to 3.0 in a float domain."""
    if isinstance(domain, NumberDomain):
        return column.replace_values(list(map(int if domain.integer else float, column.values)))
    return column


def _clear_messages(column: Column, has_value: Bools) -> Column:
    """Empty a text cell of a numeric column that only one failed row has.

    `has_value` tells which rows have an objective value, shape (n_rows,).
    """
    weights = np.bincount(column.codes + 1, 1 + has_value)[1:]
    return column.replace_values(
        [
            EMPTY if weight == 1 and isinstance(value, str) and column.is_numeric else value
            for value, weight in zip(column.values, weights, strict=True)
        ]
    )


def _is_plausible_condition(columns: Mapping[str, Column], child: str, parent: str) -> bool:
    """Reject a number as the cause of blocks of empty cells, where logging began or ended."""
    is_block = np.count_nonzero(np.diff(columns[child].codes < 0)) <= DOMAIN_SETTINGS.max_gap_edges
    return not (is_block and columns[parent].is_numeric) or are_names_related(child, parent, ())


def _has_implicit_none(
    column: Column, columns: Sequence[Column], has_value: Bools, is_search_space: bool
) -> bool:
    """Return whether the empty cells of `column` are the choice None, as pandas writes it.

    `has_value` tells which rows have an objective value, shape (n_rows,).
    """
    settings, level_count = DOMAIN_SETTINGS, len(column.values)
    is_missing = (column.codes < 0) & has_value
    max_choices = min(
        COLUMN_SETTINGS.max_levels, column.filled_count / settings.min_rows_per_choice
    )
    if not is_missing.any() or not 0 < level_count <= max_choices or None in column.values:
        return False
    min_count = max(2, settings.min_none_share * column.filled_count / level_count)
    # Empty cells only at the start or the end mean that the script was edited, unless they are a
    # block of a grid.
    first, last = np.flatnonzero(column.codes >= 0)[[0, -1]]
    is_level = is_missing[first:last].any() or is_crossed(column, columns)
    return is_level and (is_search_space or is_missing.sum() >= min_count)


def _merge_inseparable(columns: Mapping[str, Column]) -> tuple[dict[str, Column], list[str]]:
    """Replace hyperparameters that always change together with one, and return notes on them."""
    config_count = count_combinations(list(columns.values()))
    groups = defaultdict(list)
    for name, column in columns.items():
        level_count, row_count = len(column.values), len(column.codes)
        key: Any = name
        if level_count > 1 and column.filled_count == row_count >= DOMAIN_SETTINGS.min_tied_rows:
            # Values that never recur are trivially paired, so their order must agree as well.
            ranks = np.unique(column.numbers, return_inverse=True)[1]
            if DOMAIN_SETTINGS.min_rows_per_choice * level_count <= config_count or (
                config_count == level_count and column.has_few_levels and level_count <= 3
            ):
                key = label_combinations([column]).tobytes()
            elif column.is_numeric and level_count >= DOMAIN_SETTINGS.min_tied_rows:
                key = min(tuple(ranks), tuple(ranks.max() - ranks))
        groups[key].append(name)
    merged, notes = {}, []
    for names in groups.values():
        name, column = NAME_SEPARATOR.join(names), columns[names[0]]
        if len(names) > 1:
            rows = np.unique(column.codes, return_index=True)[1]
            members = [columns[member].select_rows(rows).to_list() for member in names]
            is_paired = column.has_few_levels and any(cells != members[0] for cells in members)
            column = (
                column.replace_values(list(zip(*members, strict=True))) if is_paired else column
            )
            notes.append(
                f"{join_names(names)} always change together, so their effects are inseparable. "
                f"They count as one hyperparameter, {name}"
                + ("." if is_paired else f", with the values of {names[0]}.")
            )
        merged[name] = column
    return merged, notes
