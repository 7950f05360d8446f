"""Code generation: a search space as Python for a framework.

Names and values are always emitted as literals, so that none can inject code.
"""

import math
from collections.abc import Callable
from typing import Any

from xbo_adapters.errors import OptionError
from xbo_plugins.results.decisions import Predicate, SearchSpace, Selection
from xbo_plugins.results.rule import ChoiceRange, NumberRange, Range, Rule

FRAMEWORK_NAMES = {
    "optuna": "Optuna",
    "keras_tuner": "Keras Tuner",
    "smac": "SMAC",
    "sklearn": "scikit-learn",
    "ray_tune": "Ray Tune",
}
_ALIASES = {"scikit-learn": "sklearn", "scikit_learn": "sklearn", "ray": "ray_tune"}

# The part of a ConfigSpace class name that states each operator.
_CONFIGSPACE_OPERATORS = {
    "and": "And",
    "or": "Or",
    "in": "In",
    "==": "Equals",
    "!=": "NotEquals",
    "<": "LessThan",
    "<=": "LessThanEquals",
    ">": "GreaterThan",
    ">=": "GreaterThanEquals",
}
# SciPy has no log-uniform integers, so scikit-learn samples from a list of this length.
_LOG_INTEGER_COUNT = 1000

_TermFormatter = Callable[[Range], str]


def generate_code(result: Rule | Selection, framework: str) -> str:
    """Generate Python that declares a result's ranges and fixes its other values.

    Args:
        result: A rule, whose anchor gives the fixed values, or a selection.
        framework: A key of `FRAMEWORK_NAMES`.

    Returns:
        Source code that defines `params` for Optuna and Keras Tuner, `space` for SMAC,
        `param_distributions` for scikit-learn, or `param_space` for Ray Tune.

    Raises:
        OptionError: If `framework` is not supported.
    """
    generate = _GENERATORS[check_framework(framework)]
    if isinstance(result, Selection):
        return generate(result.space)
    varying = {term.name for term in result.terms}
    fixed = [
        ChoiceRange.from_value(*item) for item in result.anchor.items() if item[0] not in varying
    ]
    return generate(SearchSpace((*result.terms, *fixed)))


def check_framework(framework: Any) -> str:
    """Return the key of `FRAMEWORK_NAMES` that `framework` names, or raise `OptionError`."""
    if (name := _ALIASES.get(str(framework), str(framework))) not in FRAMEWORK_NAMES:
        raise OptionError(f"framework must be one of {list(FRAMEWORK_NAMES)!r}, got {framework!r}.")
    return name


def _generate_optuna_code(space: SearchSpace) -> str:
    code = _format_define_by_run(space, _format_optuna_term, "optuna", "TrialPruned")
    return f"# In the objective of a new study:\n{code}"


def _generate_keras_tuner_code(space: SearchSpace) -> str:
    code = _format_define_by_run(
        space, _format_keras_tuner_term, "keras_tuner.errors", "FailedTrialError"
    )
    return f"# In build_model(hp), under a new project_name:\n{code}"


def _generate_sklearn_code(space: SearchSpace) -> str:
    values = {term.name: _format_sklearn_term(term) for term in space.terms}
    imports = "".join(
        f"{statement}\n"
        for statement, prefix in (
            ("import numpy as np", "np."),
            ("from scipy import stats", "stats."),
        )
        if any(value.startswith(prefix) for value in values.values())
    )
    code = _format_flat_space(space, "param_distributions", values)
    return f"{imports}\n# RandomizedSearchCV(estimator, param_distributions):\n{code}".lstrip()


def _generate_ray_tune_code(space: SearchSpace) -> str:
    values = _format_values(space, _format_ray_tune_term)
    code = _format_flat_space(space, "param_space", values)
    return f"from ray import tune\n\n# tune.Tuner(trainable, param_space=param_space):\n{code}"


def _generate_smac_code(space: SearchSpace) -> str:
    groups = [
        [_format_configspace_term(term, space.defaults.get(term.name)) for term in space.terms],
        [
            *(_format_configspace_constraint(p, name) for name, p in space.conditions.items()),
            *(_format_configspace_constraint(clause, None) for clause in space.forbidden),
        ],
    ]
    bodies = ["".join(f"    {item},\n" for item in group) for group in groups if group]
    calls = "".join(f"space.add([\n{body}])\n" for body in bodies)
    return f"import ConfigSpace as cs\n\nspace = cs.ConfigurationSpace()\n{calls}"


def _format_values(space: SearchSpace, format_term: _TermFormatter) -> dict[str, str]:
    return {
        term.name: _format_literal(term.chosen[0])
        if isinstance(term, ChoiceRange) and term.name in space.constants
        else format_term(term)
        for term in space.terms
    }


def _format_dict(variable: str, values: dict[str, str], comments: dict[str, str]) -> str:
    lines = "".join(
        f"    {_format_literal(name)}: {value},{comments.get(name, '')}\n"
        for name, value in values.items()
    )
    return f"{variable} = {{\n{lines}}}\n"


def _format_define_by_run(
    space: SearchSpace, format_term: _TermFormatter, error_module: str, error_name: str
) -> str:
    """Draw conditional values under `if`, and raise `error_name` for a forbidden combination."""
    values = _format_values(space, format_term)
    unconditional = {name: text for name, text in values.items() if name not in space.conditions}
    code, previous = _format_dict("params", unconditional, {}), None
    for name in filter(space.conditions.__contains__, values):
        if (condition := space.conditions[name]) != previous:
            code += f"if {_format_predicate(condition, space)}:\n"
        code += f"    params[{_format_literal(name)}] = {values[name]}\n"
        previous = condition
    if not space.forbidden:
        return code
    return (
        f"from {error_module} import {error_name}\n\n{code}if {_format_forbidden(space)}:\n"
        f"    raise {error_name}('The space forbids this combination.')\n"
    )


def _format_flat_space(space: SearchSpace, variable: str, values: dict[str, str]) -> str:
    """Draw every value, for a framework that declares neither conditions nor forbidden clauses."""
    comments = {
        name: f"  # Use only if {_format_predicate(condition, space)}"
        for name, condition in space.conditions.items()
    }
    code = _format_dict(variable, values, comments)
    if not space.forbidden:
        return code
    return (
        f"{code}\n\n# This framework cannot declare forbidden combinations, so skip them:\n"
        f"def is_forbidden(params):\n    return {_format_forbidden(space)}\n"
    )


def _format_forbidden(space: SearchSpace) -> str:
    return _format_predicate(Predicate("or", parts=space.forbidden), space)


def _format_predicate(predicate: Predicate, space: SearchSpace) -> str:
    """Format `predicate` as an expression over `params`, which omits inactive names."""
    operator = predicate.operator
    if predicate.parts:
        texts = [_format_predicate(part, space) for part in predicate.parts]
        return texts[0] if len(texts) == 1 else f" {operator} ".join(f"({text})" for text in texts)
    operands = [f"params[{_format_literal(name)}]" for name in predicate.names]
    if predicate.values:
        constant = list(predicate.values) if operator == "in" else predicate.values[0]
        operands.append(_format_literal(constant))
    # ConfigSpace's "not equal" is satisfied by an inactive parent, and no other comparison is.
    guard = "{} not in params or " if operator == "!=" else "{} in params and "
    guards = [guard.format(_format_literal(n)) for n in predicate.names if n in space.conditions]
    return "".join(guards) + f" {operator} ".join(operands)


def _format_configspace_constraint(predicate: Predicate, child: str | None) -> str:
    """Format the activation condition of `child`, or a forbidden clause if `child` is None."""
    names = predicate.names if child is None or predicate.parts else (child, *predicate.names)
    arguments = [f"space[{_format_literal(name)}]" for name in names]
    arguments += [_format_configspace_constraint(part, child) for part in predicate.parts]
    if predicate.values:
        is_list = predicate.operator == "in"
        arguments.append(
            _format_literal(list(predicate.values) if is_list else predicate.values[0])
        )
    kind = "Condition" if child is not None else "Clause" if predicate.values else "Relation"
    class_name = _CONFIGSPACE_OPERATORS[predicate.operator] + (
        "Conjunction" if predicate.parts else kind
    )
    return f"cs.{'Forbidden' * (child is None)}{class_name}({', '.join(arguments)})"


def _format_sklearn_term(term: Range) -> str:
    if (values := _list_explicit_values(term)) is not None:
        return _format_literal(values)
    assert isinstance(term, NumberRange)
    low, high = term.allowed
    if term.integer and term.log:
        return f"{_format_call('np.geomspace', low, high, _LOG_INTEGER_COUNT)}.round().astype(int)"
    if term.integer:
        return _format_call("stats.randint", low, high + 1)
    if term.log:
        return _format_call("stats.loguniform", low, high)
    width = f"{high!r} {'-' if low > 0 else '+'} {abs(low)!r}" if low else repr(high)
    return f"stats.uniform({low!r}, {width})"


def _format_ray_tune_term(term: Range) -> str:
    if (values := _list_explicit_values(term)) is not None:
        return _format_call("tune.choice", values)
    assert isinstance(term, NumberRange)
    function = f"tune.{'log' * term.log}{'randint' if term.integer else 'uniform'}"
    low, high = term.allowed
    return _format_call(function, low, high + term.integer)  # An integer's upper end is exclusive.


def _list_explicit_values(term: Range) -> list[Any] | None:
    """List the values of choices, of a single number or of a stepped range; else return None."""
    if isinstance(term, ChoiceRange):
        return list(term.chosen)
    if term.low == term.high:
        return [term.allowed[0]]
    return _list_grid_values(term) if _get_explicit_step(term) else None


def _format_optuna_term(term: Range) -> str:
    if isinstance(term, ChoiceRange):
        return _format_call("trial.suggest_categorical", term.name, list(term.chosen))
    function = "trial.suggest_int" if term.integer else "trial.suggest_float"
    step = None if term.log else _get_explicit_step(term)
    return _format_call(function, term.name, *term.allowed, step=step, log=term.log or None)


def _format_keras_tuner_term(term: Range) -> str:
    if isinstance(term, ChoiceRange):
        return _format_keras_tuner_choice(term)
    if term.low == term.high:
        return _format_call("hp.Fixed", term.name, term.allowed[0])
    if term.step and not term.integer:
        # Keras Tuner's stepped floats can miss their upper end.
        return _format_call("hp.Choice", term.name, _list_grid_values(term))
    sampling, step = ("log", None) if term.log else (None, _get_explicit_step(term))
    function = "hp.Int" if term.integer else "hp.Float"
    return _format_call(function, term.name, *term.allowed, step=step, sampling=sampling)


def _format_keras_tuner_choice(term: ChoiceRange) -> str:
    values = list(term.chosen)
    value_types = set(map(type, values))
    if len(value_types) > 1 or not value_types <= {str, int, float, bool}:
        # Keras Tuner accepts only primitive values of one type, so it samples an index instead.
        index = _format_call("hp.Choice", term.name, list(range(len(values))))
        return f"{_format_literal(values)}[{index}]"
    if len(values) == 1:
        return _format_call("hp.Fixed", term.name, values[0])
    if value_types == {bool}:
        return _format_call("hp.Boolean", term.name)
    return _format_call("hp.Choice", term.name, values)


def _format_configspace_term(term: Range, default: Any) -> str:
    if (values := _list_explicit_values(term)) is None:  # ConfigSpace has no steps.
        assert isinstance(term, NumberRange)
        function = "cs.Integer" if term.integer else "cs.Float"
        return _format_call(
            function, term.name, term.allowed, default=default, log=term.log or None
        )
    ordered = isinstance(term, NumberRange) or term.ordered
    if len(values) == 1:
        return _format_call("cs.Constant", term.name, values[0])
    return _format_call(
        "cs.Categorical", term.name, values, default=default, ordered=ordered or None
    )


def _get_explicit_step(term: NumberRange) -> float | None:
    """Return the step of `term`; None if it is continuous or has the default integer step."""
    if term.step is None or not term.integer:
        return term.step
    return None if term.step == 1 else round(term.step)


def _list_grid_values(term: NumberRange) -> list[float]:
    step = _get_explicit_step(term) or 1
    count = round((term.high - term.low) / step) + 1
    return [round(term.allowed[0] + index * step, 12) for index in range(count)]


def _format_call(function: str, *arguments: Any, **options: Any) -> str:
    keywords = [
        f"{name}={_format_literal(value)}" for name, value in options.items() if value is not None
    ]
    return f"{function}({', '.join([*map(_format_literal, arguments), *keywords])})"


def _format_literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_literal, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, dict):
        items = (f"{_format_literal(key)}: {_format_literal(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float):
        return repr(value)
    return repr(str(value))  # An object's repr can be arbitrary text.


_GENERATORS = {
    "optuna": _generate_optuna_code,
    "keras_tuner": _generate_keras_tuner_code,
    "smac": _generate_smac_code,
    "sklearn": _generate_sklearn_code,
    "ray_tune": _generate_ray_tune_code,
}
