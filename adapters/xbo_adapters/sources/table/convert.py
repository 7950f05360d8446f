"""Conversion of a DataFrame to a `Run`, with what a fitted scikit-learn search declares."""

import re
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from xbo_adapters.arrays import Bools, Ints
from xbo_adapters.errors import OptionError, SourceError, check_size, join_names
from xbo_adapters.inference.columns import EMPTY, Column
from xbo_adapters.inference.observed import attach_configs, infer_domain, infer_space, match_choices
from xbo_adapters.inference.scale import SCALE_SETTINGS
from xbo_adapters.inference.space import (
    ENQUEUED_ORIGIN,
    GIVEN_SPACE_ORIGIN,
    check_space_covers_trials,
    get_declared_defaults,
)
from xbo_adapters.request import ReadOptions
from xbo_adapters.run import Run
from xbo_adapters.sources.table.layouts import expand_groups
from xbo_adapters.sources.table.parsing import parse_columns, to_cell_value
from xbo_adapters.sources.table.roles import Role, matches_words, parse_status
from xbo_adapters.sources.table.schema import TableSchema
from xbo_adapters.space.domains import Domain, NumberDomain, merge_domains
from xbo_adapters.trial import VERIFICATION_TAG, Status, Trial

_FLOAT = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf|nan)")


def convert_frame(
    frame: pd.DataFrame,
    notes: Sequence[str],
    options: ReadOptions,
    *,
    name: str = "",
    search: Any = None,
) -> Run:
    """Convert a table of trials to a run.

    Args:
        frame: One row per trial, shape (n_trials, n_columns). It is not modified.
        notes: Notes from reading the file, added to the run's notes.
        options: Read options.
        name: Name of the run.
        search: The fitted scikit-learn search that `frame` belongs to, if any.

    Returns:
        The run, with the requested objective selected.
    """
    check_size(trial_count=len(frame))
    frame = _flatten_frame(frame)
    schema = TableSchema(expand_groups(parse_columns(frame)), options)
    rows, order_name = _select_trial_rows(schema)
    if not np.array_equal(rows, np.arange(len(frame))):
        schema = TableSchema([column.select_rows(rows) for column in schema.roles], options)
    if skipped_count := len(frame) - len(rows):
        notes = [
            *notes,
            f"Finished runs that did not log the objective: {skipped_count}, left out.",
        ]
    columns = schema.resolve_parameters()
    index = frame.index if frame.index.is_unique else pd.RangeIndex(len(frame))
    outcomes, outcome_notes = _read_outcomes(schema, index[rows], order_name)
    if options.space is None:
        space, trials, space_notes = infer_space(
            columns,
            outcomes,
            _read_declared_domains(search, columns),
            is_search_space=schema.layout.is_search_space,
            is_chronological=bool(order_name) or _may_be_chronological(schema),
        )
        defaults, origin = _read_enqueued_defaults(schema, trials[0]), ENQUEUED_ORIGIN
    else:
        space, space_notes = options.space, []
        columns = {key: match_choices(column, space[key]) for key, column in columns.items()}
        trials = attach_configs(outcomes, columns)
        check_space_covers_trials(space, trials)
        defaults, origin = get_declared_defaults(space), GIVEN_SPACE_ORIGIN
    run = Run(
        space=space,
        records=trials,
        objectives=tuple(schema.objectives),
        framework="table",
        name=name,
        defaults=defaults,
        defaults_origin=origin,
        is_chronological=bool(order_name),
        notes=(*space_notes, *schema.describe_columns(), *notes, *outcome_notes),
    )
    return run if search is None else _apply_estimator_settings(run, search)


def _flatten_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with one-level headers, named index levels as columns, and no empty rows."""
    names = [
        "_".join(str(part) for part in name if part != "" and not str(part).startswith("Unnamed:"))
        if isinstance(name, tuple)
        else str(name)
        for name in frame.columns
    ]
    frame = frame.set_axis([" ".join(name.split()) for name in names], axis=1).dropna(how="all")
    if frame.empty:
        raise SourceError("The table has no trials. It needs one row per trial.")
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(levels) if levels else frame


def _select_trial_rows(schema: TableSchema) -> tuple[Ints, str | None]:
    """Return the indices of the trials in execution order, and the column that gives the order."""
    has_value = _has_objective_value(schema)
    statuses = _parse_statuses(schema, len(has_value))
    has_other_runs = schema.layout.is_tracker and has_value.any()
    is_trial = has_value | [
        not has_other_runs or s not in (None, Status.COMPLETE) for s in statuses
    ]
    counters = [
        column
        for column in schema.select_columns(Role.INDEX)
        if not matches_words("(unnamed)?", column)
        and len(np.unique(column.finite_numbers)) == len(has_value)
    ]
    for column in [*schema.find_by_header(schema.layout.order_column), *counters]:
        if column.filled_count == len(has_value):
            order = np.argsort(column.to_list(), kind="stable")
            return order[is_trial[order]], column.name
    return np.flatnonzero(is_trial), None


def _may_be_chronological(schema: TableSchema) -> bool:
    """Return whether the rows are neither sorted by score nor worse at the end."""
    objective, column = next(iter(schema.objectives.items()))
    scores = column.finite_numbers * (1 if objective.direction == "maximize" else -1)
    ranks, count = pd.Series(scores).rank(pct=True).to_numpy(), SCALE_SETTINGS.startup_count
    return not (np.diff(scores) >= 0).all() and bool(
        ranks[:count].mean() - ranks[-count:].mean() < SCALE_SETTINGS.max_rank_decline
    )


def _has_objective_value(schema: TableSchema) -> Bools:
    """Return which rows have a value of some objective, shape (n_rows,)."""
    return np.logical_or.reduce([~np.isnan(c.numbers) for c in schema.objectives.values()])


def _parse_statuses(schema: TableSchema, row_count: int) -> list[Status | None]:
    """Return each row's status from the first column that has a familiar word."""
    for column in schema.select_columns(Role.STATUS):
        if any(statuses := list(map(parse_status, column.values))):
            return list(np.array([*statuses, None], object)[column.codes])
    return [None] * row_count


def _read_outcomes(
    schema: TableSchema, index: pd.Index, order_name: str | None
) -> tuple[list[Trial], list[str]]:
    """Return each row's trial without its configuration, and a note on unfamiliar statuses."""
    row_count, has_value = len(index), _has_objective_value(schema)
    values = np.column_stack([column.numbers for column in schema.objectives.values()]).tolist()
    is_infeasible = np.zeros(row_count, bool)
    for column in schema.find_by_header("system_attrs_constraints.*"):
        # The constraint values are a number, a list or its text.
        is_violated = [
            not all(float(x) <= 0 for x in _FLOAT.findall(str(v))) for v in column.values
        ]
        is_infeasible |= np.array([*is_violated, False])[column.codes]
    measured = np.where(is_infeasible, 1, 2) * has_value
    statuses = [
        (Status.FAILED, Status.INFEASIBLE, Status.COMPLETE)[code]
        if status in (None, Status.COMPLETE)
        else status
        for status, code in zip(_parse_statuses(schema, row_count), measured, strict=True)
    ]
    budgets = _join_cells(schema.select_columns(Role.BUDGET)[:1], row_count)
    if invalid := [b for b in set(budgets) - {None} if not re.fullmatch(r"\d[\d.e+-]*", b or "")]:
        raise OptionError(
            f"The budget {invalid[0]!r} is not a non-negative number. Correct the cell, or choose "
            "another column with budget_column=."
        )
    instances = _join_cells(schema.select_columns(Role.INSTANCE), row_count)
    repeats = _join_cells(schema.select_columns(Role.REPEAT), row_count)
    tags = _join_cells(
        schema.find_by_header(f"user_attrs_{VERIFICATION_TAG}|verification"), row_count
    )
    trials = [
        Trial(
            id=trial_id,
            config={},
            status=statuses[row],
            values=tuple(values[row]) if has_value[row] else (),
            budget=None if (budget := budgets[row]) is None else float(budget),
            instance=instances[row],
            repeat=repeats[row],
            verification=tags[row] not in (None, "False", "0", "0.0"),
        )
        for row, trial_id in enumerate(_read_trial_ids(schema, index, order_name))
    ]
    return trials, [
        f"Trials whose {column.name} is {join_names(words, 'or')} count as complete if they have a "
        "score."
        for column in schema.select_columns(Role.STATUS)
        if (words := sorted(repr(value) for value in column.values if not parse_status(value)))
    ]


def _join_cells(columns: Sequence[Column], row_count: int) -> list[str | None]:
    """Return the text of each row's cells in `columns`; None where all are empty."""
    cells = zip(range(row_count), *(column.to_list() for column in columns), strict=True)
    return [", ".join(str(cell) for cell in row if cell is not EMPTY) or None for _, *row in cells]


def _read_trial_ids(schema: TableSchema, index: pd.Index, order_name: str | None) -> list[str]:
    """Return the user's name for each trial, or else its number, or else its label in `index`."""
    labels = schema.select_columns(Role.INDEX)
    for column in [
        *(column for name in schema.layout.label_columns for column in schema.find_by_header(name)),
        *(column for column in labels if column.name == order_name),
        *(column for column in labels if not column.is_numeric),
    ]:
        if len(column.values) == len(index):
            return [f"{v:.15g}" if isinstance(v, float) else str(v) for v in column.to_list()]
    return list(map(str, index))


def _read_enqueued_defaults(schema: TableSchema, first_trial: Trial) -> dict[str, Any]:
    """Return the values that Optuna's trial 0 was enqueued with."""
    columns = schema.find_by_header("system_attrs_fixed_params")
    is_baseline = columns and first_trial.id == "0" and not first_trial.verification
    text = str(columns[0].to_list()[0]) if is_baseline else ""
    return {name: value for name, value in first_trial.config.items() if f"{name!r}: " in text}


def _read_declared_domains(search: Any, columns: Mapping[str, Column]) -> dict[str, Domain]:
    """Return the domains that a randomized `search` sampled the `columns` from.

    A grid search tries every declared value, and an unbounded distribution declares no range, so
    those domains are left to inference.
    """
    grids = getattr(search, "param_distributions", [])
    domains = {}
    for name, column in columns.items():
        entries = [g[name] for g in ([grids] if isinstance(grids, Mapping) else grids) if name in g]
        ranges = list(filter(None, map(_convert_distribution, entries)))
        if entries and len(ranges) == len(entries):
            domains[name] = merge_domains(name, ranges, column.values)
        elif entries and all(isinstance(entry, Sized) for entry in entries):
            values = list(
                dict.fromkeys([*column.values, *(to_cell_value(v) for e in entries for v in e)])
            )
            domains[name] = infer_domain(Column(name, values, np.arange(len(values))), False)
    return domains


def _apply_estimator_settings(run: Run, search: Any) -> Run:
    """Return `run` with the estimator's parameters as defaults, and the `refit` metric selected."""
    parameters = search.estimator.get_params() if hasattr(search, "estimator") else {}
    defaults = {
        axis.name: value
        for axis in run.encoding.axes
        if axis.name in parameters
        and axis.is_value_allowed(value := to_cell_value(parameters[axis.name]))
    }
    if not run.defaults:
        run = replace(run, defaults=defaults, defaults_origin="the estimator's parameters")
    refit_name = f"mean_test_{getattr(search, 'refit', None)}"
    has_refit_metric = refit_name in [objective.name for objective in run.objectives]
    return run.select(refit_name) if has_refit_metric else run


def _convert_distribution(distribution: Any) -> NumberDomain | None:
    """Return the support of a frozen SciPy distribution; None if it is not one, or is unbounded."""
    if not hasattr(distribution, "dist"):
        return None
    low, high = to_cell_value(distribution.support())
    is_log = distribution.dist.name in ("loguniform", "reciprocal")
    domain = NumberDomain(low, high, log=is_log, integer=hasattr(distribution.dist, "pmf"))
    return domain if np.isfinite(high - low) else None
