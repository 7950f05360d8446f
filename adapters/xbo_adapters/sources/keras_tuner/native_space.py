"""Converts restricted axes and configurations to Keras Tuner entries and their exact values."""

import math
from collections.abc import Mapping
from typing import Any

import keras_tuner
from keras_tuner.engine.hyperparameters import Boolean, Choice, Fixed, Float, Int

from xbo_adapters.sources.keras_tuner.reader import SETTINGS, sort_parents_first
from xbo_adapters.space.axis import Axis


def restrict_hyperparameters(declared: Any, axes: Mapping[str, Axis]) -> Any:
    """Restrict a Keras Tuner space.

    Each entry keeps its name and declared conditions. Otherwise Keras Tuner would add the model's
    entry as a second one.

    Args:
        declared: The oracle's `HyperParameters`.
        axes: Restricted axes by name. Entries without an axis are unchanged.

    Returns:
        New `HyperParameters`.
    """
    restricted = keras_tuner.HyperParameters()
    restricted.merge(
        [_restrict_entry(entry, axes.get(entry.name)) for entry in list_entries(declared)]
    )
    return restricted


def list_entries(space: Any) -> list[Any]:
    """Return the entries of the `HyperParameters` `space`, parents first."""
    parents: dict[str, list[str]] = {entry.name: [] for entry in space.space}
    for entry in space.space:
        parents[entry.name] += [condition.name for condition in entry.conditions]
    indices = {name: index for index, name in enumerate(sort_parents_first(parents))}
    return sorted(space.space, key=lambda entry: indices[entry.name])


def snap_values(space: Any, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values nearest to `config` that an oracle could have drawn from `space`.

    Every entry in scope gets one, which Keras Tuner requires even for unbuilt layers.
    """
    values: dict[str, Any] = {}
    for entry in list_entries(space):
        if all(condition.is_active(values) for condition in entry.conditions):
            values[entry.name] = _snap_value(entry, config.get(entry.name, entry.default))
    return values


def is_same_value(first: Any, second: Any) -> bool:
    """Return whether two hyperparameter values are equal up to floating-point rounding."""
    if isinstance(first, float) and isinstance(second, float):
        tolerance = SETTINGS.bound_tolerance
        return math.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance**2)
    return first == second


def _snap_value(entry: Any, value: Any) -> Any:
    """Match to the last digit, because oracles look up a stepped value in a list."""
    if isinstance(entry, Fixed):
        return entry.value
    if isinstance(entry, Boolean):
        return bool(value)
    if isinstance(entry, Choice):
        if isinstance(value, str) or isinstance(entry.default, str):
            return value if value in entry.values else entry.default
        return min(entry.values, key=lambda choice: abs(choice - value))
    value = min(max(value, entry.min_value), entry.max_value)
    if entry.step is None:
        return round(value) if isinstance(entry, Int) else float(value)
    if entry.sampling == "linear":  # The grid may be too large to enumerate.
        last_index = int((entry.max_value - entry.min_value) // entry.step)
        index = min(round((value - entry.min_value) / entry.step), last_index)
        return entry.min_value + index * entry.step
    grid = map(int, entry.values) if isinstance(entry, Int) else entry.values
    return min(grid, key=lambda point: abs(point - value))


def _restrict_entry(entry: Any, axis: Axis | None) -> Any:
    if axis is None or not axis.is_restricted:
        return entry
    is_integer = isinstance(entry, Int)
    # Keras Tuner's stepped floats can omit their upper bound, and its logarithmic steps multiply.
    if not isinstance(entry, Int | Float) or (
        entry.step is not None and not (is_integer and entry.sampling == "linear")
    ):
        return _build_choice(entry, list(filter(axis.is_value_allowed, entry.values)), axis)
    low, high = (min(max(limit, entry.min_value), entry.max_value) for limit in axis.allowed_limits)
    if low == high:
        return _build_choice(entry, [low], axis)
    if is_integer and entry.sampling != "linear":
        if high - low < SETTINGS.max_enumerated_integers:
            return _build_choice(entry, list(range(int(low), int(high) + 1)), axis)
        high -= 1  # At probability 1, which Bayesian search often picks, the entry gives high + 1.
    default = entry.default if low <= entry.default <= high else None
    options = {"step": entry.step, "sampling": entry.sampling, "conditions": entry.conditions}
    return type(entry)(entry.name, low, high, default=default, **options)


def _build_choice(entry: Any, values: list[Any], axis: Axis) -> Any:
    if not values:  # An entry of the same name in another scope.
        return entry
    if len(values) == 1:
        return Fixed(entry.name, values[0], conditions=entry.conditions)
    default = entry.default if entry.default in values else None
    return Choice(
        entry.name, values, ordered=axis.is_ordered, default=default, conditions=entry.conditions
    )
