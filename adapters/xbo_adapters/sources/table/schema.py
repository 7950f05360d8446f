"""The schema of a table: the options first, then its layout, then the evidence in its values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from xbo_adapters.errors import OptionError, SourceError, join_names
from xbo_adapters.inference.columns import Column, is_number
from xbo_adapters.inference.observed import NAME_SEPARATOR
from xbo_adapters.objective import Direction, Objective, parse_direction
from xbo_adapters.request import ReadOptions
from xbo_adapters.sources.table.evidence import resolve_candidates
from xbo_adapters.sources.table.layouts import OPTUNA, SKLEARN, find_layout, match_header
from xbo_adapters.sources.table.roles import (
    QUANTITY_NAME,
    Role,
    has_levels,
    infer_role,
    matches_words,
    parse_status,
)

_ROLE_BY_OPTION = {
    "budget_column": Role.BUDGET,
    "repeat_column": Role.REPEAT,
    "instance_column": Role.INSTANCE,
    "status_column": Role.STATUS,
}


class TableSchema:
    """Assigns a role to each column, independently of the column order.

    Args:
        columns: All columns of the table.
        options: Read options.

    Attributes:
        layout: The export that the table is, or `PLAIN`.
        roles: The role of each column, in order of name.
        objectives: The values of each objective, as a numeric column.
    """

    def __init__(self, columns: Sequence[Column], options: ReadOptions) -> None:
        name_counts = Counter(column.name for column in columns if column.name)
        if duplicates := [repr(name) for name, count in name_counts.items() if count > 1]:
            raise SourceError(
                f"Several columns are named {join_names(duplicates)}. Give each a unique name or, "
                "if these are several tables, stack them with one row per trial."
            )
        self.layout = find_layout(columns)
        columns = sorted(columns, key=lambda column: (_normalize_name(column.name), column.name))
        self.roles = {column: infer_role(column, self.layout) for column in columns}
        self._declared = self._apply_options(options)
        self.objectives = self._resolve_objectives(options)

    def select_columns(self, *roles: Role) -> list[Column]:
        """Return the columns that have one of `roles`."""
        return [column for column, role in self.roles.items() if role in roles]

    def find_by_header(self, pattern: str) -> list[Column]:
        """Return the columns that match `pattern`, unless they are explained or ignored."""
        excluded = self.select_columns(Role.HYPERPARAMETER, Role.OBJECTIVE, Role.IGNORED)
        return [c for c in self.roles if c not in excluded and match_header(pattern, c)]

    def resolve_parameters(self) -> dict[str, Column]:
        """Assign the remaining roles, and return the column of each hyperparameter by name.

        Raises:
            OptionError: If the table does not show whether a column is a hyperparameter.
            SourceError: If no column is one.
        """
        if self._declared is not None:
            unlisted = set(self.select_columns(Role.CANDIDATE, Role.HYPERPARAMETER))
            self.roles |= dict.fromkeys(unlisted - set(self._declared.values()), Role.OTHER)
            return self._declared
        self.roles = resolve_candidates(self.roles, next(iter(self.objectives.values())))
        for budget in self.select_columns(Role.BUDGET):
            # A halving search uses a parameter as its resource; Ray Tune counts the epochs.
            self.roles |= {
                budget if match_header("training_iteration", budget) else column: Role.OTHER
                for column in self.select_columns(Role.HYPERPARAMETER)
                if np.array_equal(column.numbers, budget.numbers)
            }
        parameters = {
            self.layout.get_short_name(c): c for c in self.select_columns(Role.HYPERPARAMETER)
        }
        if ambiguous := [repr(column.name) for column in self.select_columns(Role.AMBIGUOUS)]:
            varying = [name for name, column in parameters.items() if len(column.values) > 1]
            remedy = f"Pass hyperparameters={varying!r}, and add to it any of them that you tuned."
            raise OptionError(
                f"The table does not show whether {join_names(ambiguous)} can be tuned, or "
                "records a measurement, a label or a data set. "
                f"{remedy if varying else 'List the tuned columns in hyperparameters=.'} "
                "Name a column of data sets with instance_column=. Split a column that holds the "
                "values of several hyperparameters."
            )
        if not parameters:
            raise SourceError(
                "No column of the table looks like a hyperparameter. Name them with "
                f"hyperparameters=. {' '.join(self.describe_columns())}"
            )
        return parameters

    def describe_columns(self) -> list[str]:
        """Return notes on every column that is not a hyperparameter or the objective."""
        special_roles = (Role.BUDGET, Role.INSTANCE)
        parts = [
            # scikit-learn has one column per split and scorer; list the splits as one.
            f"{', '.join(dict.fromkeys(re.sub(r'^split[0-9]+_', 'split*_', n) for n in names))} "
            f"({role})"
            for role in Role
            if role not in (Role.OBJECTIVE, Role.HYPERPARAMETER, *special_roles)
            and (
                names := [
                    c.name or "unnamed" for c in self.select_columns(role) if c.name or c.values
                ]
            )
        ]
        return [f"Columns left out: {'; '.join(parts)}."] * bool(parts) + [
            f"{column.name} is the {self.roles[column]}, so it is not a hyperparameter."
            for column in self.select_columns(*special_roles)
        ]

    def _apply_options(self, options: ReadOptions) -> dict[str, Column] | None:
        """Assign the roles that `options` state, and return the hyperparameters if they do."""
        given = {
            self._require_column(name, "ignore_columns"): Role.IGNORED
            for name in options.ignore_columns or ()
        }
        for option, role in _ROLE_BY_OPTION.items():
            if (name := getattr(options, option)) is not None:
                replaced = self.select_columns(role) if role is not Role.REPEAT else []
                self.roles |= dict.fromkeys(replaced, Role.OTHER)
                given[self._require_column(name, option)] = role
        declared = None
        if options.space is not None:
            declared = {name: c for name in options.space if (c := self._find_column(name))}
        elif options.hyperparameters is not None:
            columns = [
                self._require_column(part, "hyperparameters")
                for name in options.hyperparameters
                for part in ([name] if self._find_column(name) else name.split(NAME_SEPARATOR))
            ]
            declared = {self.layout.get_short_name(column): column for column in columns}
        for column in (declared or {}).values():
            if given.setdefault(column, Role.HYPERPARAMETER) is not Role.HYPERPARAMETER:
                raise OptionError(f"The options give {column.name!r} two roles. Omit one of them.")
        self.roles |= given
        return declared

    def _find_column(self, name: str, role: Role = Role.HYPERPARAMETER) -> Column | None:
        """Return the column called `name`, or else the only one that differs in case or spacing.

        A header may have the layout's prefix. Among several matches, one with `role` is preferred.
        """
        for normalize in (str, _normalize_name):
            key = normalize(name)
            exact = [column for column in self.roles if normalize(column.name) == key]
            short = [c for c in self.roles if normalize(self.layout.get_short_name(c)) == key]
            for matches in ([c for c in short if self.roles[c] is role], exact, short):
                if len(matches) == 1:
                    return matches[0]
        return None

    def _require_column(self, name: str, option: str) -> Column:
        if (column := self._find_column(name)) is None:
            names = [column.name for column in self.roles if column.name]
            raise OptionError(f"There is no column {name!r} for {option}=. Use one of {names!r}.")
        return column

    def _resolve_objectives(self, options: ReadOptions) -> dict[Objective, Column]:
        requested = options.objective
        columns = [
            c for c in self.roles if match_header(self.layout.objective_prefix, c, ".*")
        ] or [
            column
            for column, role in self.roles.items()
            if role is Role.RESULT
            or (
                role is Role.CANDIDATE
                and column.is_numeric
                and (
                    self._declared is not None
                    or (matches_words(QUANTITY_NAME, column) and not has_levels(column))
                )
            )
        ]
        if requested is not None or not columns or not all(map(self._infer_direction, columns)):
            columns = [self._choose_objective(requested, columns)]
        if self._declared and (shared := set(columns) & set(self._declared.values())):
            raise OptionError(
                f"{shared.pop().name!r} is the objective. Omit it from hyperparameters=."
            )
        self.roles |= dict.fromkeys(columns, Role.OBJECTIVE)
        objectives = {}
        for column in columns:
            # Optuna names an objective without its column's prefix.
            name = self.layout.get_short_name(column) if self.layout is OPTUNA else column.name
            name = next(
                n for n in (str(requested or 0), name, column.name, "value") if not n.isdigit()
            )
            direction = self._infer_direction(column) or self._read_direction() or options.direction
            if direction is None:
                raise OptionError(
                    f"The table does not say whether a higher or a lower {name!r} is better. "
                    "Pass direction='maximize' or direction='minimize'."
                )
            objectives[Objective(name, direction)] = _convert_to_numbers(column)
        return objectives

    def _choose_objective(self, requested: str | int | None, candidates: list[Column]) -> Column:
        if requested is None and len(candidates) == 1:
            return candidates[0]
        cause = "The table does not say which column is the objective."
        if requested is not None:
            # The column order is arbitrary, so an index is valid only if the Run would have it.
            is_indexable = len(candidates) == 1 or all(map(self._infer_direction, candidates))
            by_index = {str(i): column for i, column in enumerate(candidates) if is_indexable}
            key = str(requested)
            named = self._find_column(key, Role.RESULT) or self._find_column(f"user_attrs_{key}")
            if match := named or by_index.get(key):
                return match
            cause, candidates = f"There is no column {requested!r}.", []
        numeric = [c for c, role in self.roles.items() if c.is_numeric and role is not Role.INDEX]
        names = [repr(column.name) for column in candidates or numeric or self.roles]
        raise OptionError(
            f"{cause} Pass objective= with one of its results: {join_names(names, 'or')}."
        )

    def _infer_direction(self, column: Column) -> Direction | None:
        """Return the direction implied by scikit-learn's rank column for a mean test score."""
        is_score = match_header(SKLEARN.objective_prefix, column, ".+")
        if not is_score or not (ranks := self._find_column(f"rank{column.name[len('mean') :]}")):
            return None
        is_finite = np.isfinite(column.numbers) & np.isfinite(ranks.numbers)
        scores = column.numbers[is_finite][np.argsort(ranks.numbers[is_finite])]
        return "minimize" if len(scores) and scores[0] < scores[-1] else "maximize"

    def _read_direction(self) -> Direction | None:
        """Return the direction stated by a constant `direction` column, if there is one."""
        for column in self.find_by_header("direction"):
            if (words := {str(v).lower() for v in column.values}) in ({"minimize"}, {"maximize"}):
                self.roles[column] = Role.METADATA
                return parse_direction(words.pop())
        return None


def _convert_to_numbers(column: Column) -> Column:
    """Convert an objective's booleans to 0 and 1, and its durations to seconds."""
    if all(isinstance(value, bool) for value in column.values):
        return column.replace_values(list(map(float, column.values)))
    non_numbers = [value for value in column.values if not is_number(value)]
    typos = [v for v in non_numbers if re.search(r"\d", str(v)) and str(v)[0] != "#"]
    durations = pd.to_timedelta(list(map(str, typos)), errors="coerce")
    if typos and not len(column.finite_numbers) and durations.notna().all():
        seconds = dict(zip(typos, durations.total_seconds().tolist(), strict=True))
        return column.replace_values([seconds.get(value, value) for value in column.values])
    # Text such as "failed: error 137" is a failed trial.
    typos = [value for value in typos if not parse_status(value)]
    if typos or len(non_numbers) == len(column.values):
        raise SourceError(
            f"The objective {column.name!r} contains {(typos or non_numbers)[0]!r}, which is not a "
            "number. Correct the cell, or choose another column with objective=."
        )
    return column


def _normalize_name(name: str) -> str:
    """Return `name` case-folded, with each run of separators replaced by one underscore."""
    return re.sub(r"[\s_/-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())
