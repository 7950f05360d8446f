"""Converts a space with some fixed hyperparameters to its saved form, for code generation."""

from typing import Any

from xbo_adapters.space.axis import Axis, ChoiceAxis
from xbo_adapters.space.domains import NumberDomain
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.space.subspace import build_subspace
from xbo_adapters.space.values import Config, to_builtin
from xbo_plugins.results.decisions import Operator, Predicate, SearchSpace
from xbo_plugins.results.rule import ChoiceRange, NumberRange, Range

# By the part of a ConfigSpace class name that states its operator. The first match applies.
_OPERATORS: dict[str, Operator] = {
    "AndConjunction": "and",
    "OrConjunction": "or",
    "LessThanEquals": "<=",
    "GreaterThanEquals": ">=",
    "LessThan": "<",
    "GreaterThan": ">",
    "NotEquals": "!=",
    "Equals": "==",
    "In": "in",
}


def build_search_space(encoding: Encoding, fixed: Config) -> SearchSpace:
    """Fix some hyperparameters, and keep the constraints that still apply.

    Args:
        encoding: The whole space.
        fixed: The value of each fixed hyperparameter.
    """
    terms = {
        axis.name: ChoiceRange.from_value(axis.name, fixed[axis.name])
        if axis.name in fixed
        else _build_range(axis)
        for axis in encoding.axes
    }
    if not (encoding.parent_columns or encoding.has_forbidden):
        return SearchSpace(tuple(terms.values()), tuple(fixed))
    space = build_subspace(encoding.restrict_to({name: [fixed[name]] for name in fixed}))
    return SearchSpace(
        tuple(terms[name] for name in space),
        tuple(name for name in space if name in fixed),
        {
            name: _convert_constraint(condition)
            for name in space
            for condition in space.parent_conditions_of[name]
        },
        tuple(map(_convert_constraint, space.forbidden_clauses)),
        {name: to_builtin(space[name].default_value) for name in space if space.forbidden_clauses},
    )


def _build_range(axis: Axis) -> Range:
    domain = axis.allowed_domain
    if not isinstance(domain, NumberDomain):
        assert isinstance(axis, ChoiceAxis)
        return ChoiceRange(
            name=axis.name, chosen=domain.choices, choices=domain.choices, ordered=axis.ordinal
        )
    low, high = float(domain.low), float(domain.high)
    return NumberRange(
        name=axis.name,
        low=low,
        high=high,
        lower=low,
        upper=high,
        log=domain.log,
        integer=domain.integer,
        step=None if domain.step is None else float(domain.step),
    )


def _convert_constraint(constraint: Any) -> Predicate:
    """Convert a ConfigSpace condition or forbidden clause."""
    operator = next(value for key, value in _OPERATORS.items() if key in type(constraint).__name__)
    if hasattr(constraint, "components"):
        return Predicate(operator, parts=tuple(map(_convert_constraint, constraint.components)))
    if hasattr(constraint, "left"):
        return Predicate(operator, (constraint.left.name, constraint.right.name))
    operand = constraint.parent if hasattr(constraint, "parent") else constraint.hyperparameter
    values = constraint.values if operator == "in" else [constraint.value]
    return Predicate(operator, (operand.name,), to_builtin(list(values)))
