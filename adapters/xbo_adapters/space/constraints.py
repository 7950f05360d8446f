"""Queries on the conditions and forbidden clauses of a space, and their descriptions."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from ConfigSpace import (
    AndConjunction,
    EqualsCondition,
    GreaterThanCondition,
    InCondition,
    LessThanCondition,
    NotEqualsCondition,
)
from ConfigSpace.conditions import ConditionLike, Conjunction

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.errors import join_names
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.space.forbidden import evaluate_clause
from xbo_adapters.space.values import to_builtin

_OPERATOR_SYMBOLS: dict[type, str] = {
    EqualsCondition: "=",
    NotEqualsCondition: "≠",
    GreaterThanCondition: ">",
    LessThanCondition: "<",
}


def get_compared_coordinates(comparison: Any) -> list[float]:
    """Return the constant operands of `comparison`, a leaf condition or clause, as coordinates."""
    if hasattr(comparison, "vector_values"):
        return list(comparison.vector_values)
    return [comparison.vector_value]


def get_clause_coordinates(encoding: Encoding, clause: Any) -> dict[int, list[float]]:
    """Traverse a forbidden clause.

    Args:
        encoding: Encoding of the clause's space.
        clause: A ConfigSpace forbidden clause, relation or conjunction.

    Returns:
        For each column that the clause depends on, the coordinates that it is compared with. A
        relation between two hyperparameters contributes no coordinates.
    """
    coordinates: dict[int, list[float]] = {}
    for leaf in getattr(clause, "dlcs", [clause]):
        is_relation = hasattr(leaf, "left")
        for operand in (leaf.left, leaf.right) if is_relation else (leaf.hyperparameter,):
            constants = [] if is_relation else get_compared_coordinates(leaf)
            coordinates.setdefault(encoding.get_column(operand.name), []).extend(constants)
    return coordinates


def find_forbidden_groups(encoding: Encoding) -> list[Ints]:
    """Group the columns of `encoding` that forbidden clauses connect, and that must move jointly.

    Returns:
        Disjoint arrays of sorted column indices.
    """
    groups: list[set[int]] = []
    for clause in encoding.space.forbidden_clauses:
        columns = set(get_clause_coordinates(encoding, clause))
        merged = columns.union(*(group for group in groups if group & columns))
        groups = [group for group in groups if not group & columns] + [merged]
    return [np.array(sorted(group)) for group in groups]


def get_forbidden_columns(encoding: Encoding) -> set[int]:
    """Return the columns of `encoding` that any forbidden clause depends on."""
    clauses = encoding.space.forbidden_clauses
    return {column for clause in clauses for column in get_clause_coordinates(encoding, clause)}


def include_ancestors(encoding: Encoding, columns: set[int]) -> set[int]:
    """Return `columns` and all their ancestors in the condition graph of `encoding`."""
    parents = {parent for column in columns for parent in encoding.parents[column]}
    return columns | include_ancestors(encoding, parents) if parents else columns


def repair_forbidden(encoding: Encoding, filled: Floats, baseline: Floats) -> Floats:
    """Revert only those changes from the baseline that violate a forbidden clause.

    Args:
        encoding: Encoding of the space.
        filled: Filled vectors, shape (n, d). Not modified.
        baseline: Allowed filled vectors, shape (d,) or (n, d).

    Returns:
        Allowed filled vectors, shape (n, d).
    """
    if not encoding.has_forbidden:
        return filled
    filled, baseline = filled.copy(), np.broadcast_to(baseline, filled.shape)
    rows = np.arange(len(filled))
    while len(rows := rows[~encoding.is_allowed(encoding.deactivate(filled[rows]))]):
        forbidden = filled[rows]
        by_column = encoding.deactivate(forbidden).T
        is_changed, revert_mask = forbidden != baseline[rows], np.zeros(forbidden.shape, bool)
        for clause in encoding.space.forbidden_clauses:
            violating = np.flatnonzero(evaluate_clause(clause, by_column))
            columns = set(get_clause_coordinates(encoding, clause))
            cells = np.ix_(violating, np.array(list(columns)))
            revert_mask[cells] = True
            # If the clause's columns are unchanged, an ancestor has activated them.
            activated = violating[~is_changed[cells].any(axis=1)]
            ancestors = np.array(list(include_ancestors(encoding, columns)))
            revert_mask[np.ix_(activated, ancestors)] = True
        filled[rows] = np.where(revert_mask, baseline[rows], forbidden)
        rows = rows[(revert_mask & is_changed).any(axis=1)]
    return filled


def describe_condition(condition: ConditionLike) -> str:
    """Describe `condition` without its child, as in "kernel = rbf or poly" or "n_layers > 2"."""
    if isinstance(condition, Conjunction):
        return (" and " if isinstance(condition, AndConjunction) else " or ").join(
            f"({describe_condition(part)})" if _is_compound(part) else describe_condition(part)
            for part in condition.components
        )
    name = condition.parent.name
    if isinstance(condition, InCondition):
        return f"{name} = {join_names(list(map(_format_operand, condition.values)), 'or')}"
    return f"{name} {_OPERATOR_SYMBOLS[type(condition)]} {_format_operand(condition.value)}"


def describe_conditions(conditions: Iterable[ConditionLike]) -> list[str]:
    """Describe each distinct one of `conditions`: "C and gamma are active only if clf = svm"."""
    children = defaultdict(list)
    for condition in conditions:
        children[describe_condition(condition)].append(condition.child.name)
    return [
        f"{join_names(names)} {'are' if len(names) > 1 else 'is'} active only if {description}"
        for description, names in children.items()
    ]


def _is_compound(condition: ConditionLike) -> bool:
    return isinstance(condition, Conjunction) or (
        isinstance(condition, InCondition) and len(condition.values) > 1
    )


def _format_operand(value: Any) -> str:
    value = to_builtin(value)
    return f"{value:.12g}" if isinstance(value, float) else str(value)
