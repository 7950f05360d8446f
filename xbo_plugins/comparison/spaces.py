"""Relates two search spaces by hyperparameter name and in the user's units."""

from collections.abc import Collection
from typing import Any

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.axis import Axis, NumberAxis
from xbo_adapters.space.encoding import Encoding, fill_inactive
from xbo_plugins.comparison.settings import SETTINGS
from xbo_plugins.search.problem import find_nearest_allowed


def transfer_coordinates(coordinates: Floats, source: Axis, target: Axis) -> Floats:
    """Map `coordinates` of `source`, shape (n,), to the nearest allowed ones of `target`.

    The result is NaN where `target` has neither that value nor a numerical range.
    """
    values = source.decode(coordinates)
    if isinstance(target, NumberAxis):
        numbers = np.array([x if isinstance(x, int | float) else np.nan for x in values], float)
        return target.snap_coordinates(target.to_coordinates(numbers.clip(target.low, target.high)))
    return np.array(
        [target.encode([x])[0] if target.is_value_allowed(x) else np.nan for x in values]
    )


def transfer_vectors(vectors: Floats, source: Encoding, target: Encoding) -> Floats:
    """Map `vectors` of `source`, shape (n, d_source), to (n, d_target), with NaN where unknown."""
    transferred = np.full((len(vectors), len(target.axes)), np.nan)
    for axis, coordinates in zip(source.axes, vectors.T, strict=True):
        if axis.name in target.names:
            column, rows = target.get_column(axis.name), ~np.isnan(coordinates)
            transferred[rows, column] = transfer_coordinates(
                coordinates[rows], axis, target.axes[column]
            )
    return transferred


def fill_allowed(encoding: Encoding, vector: Floats, fallback: Floats) -> Floats:
    """Fill `vector` from `fallback`, both of shape (d,), and move it to an allowed point."""
    filled = fill_inactive(vector, fallback)
    for column, axis in enumerate(encoding.axes):
        filled[[column]] = axis.snap_coordinates(filled[[column]])
    if encoding.is_allowed(encoding.deactivate(filled[None]))[0]:
        return filled
    return find_nearest_allowed(encoding, filled, np.ones(len(filled), bool))


def find_shared_values(first: Axis, second: Axis) -> Collection[Any]:
    """Return `(low, high)` or the choices that both axes allow; empty if they are disjoint."""
    if isinstance(first, NumberAxis) and isinstance(second, NumberAxis):
        low, high = max(first.low, second.low), min(first.high, second.high)
        return (low, high) if low <= high else ()
    choices, other = (second, first) if isinstance(first, NumberAxis) else (first, second)
    return [x for x in choices.decode(choices.build_grid(2)) if other.is_value_allowed(x)]


def restrict_to_shared(encoding: Encoding, other: Encoding) -> Encoding:
    """Restrict `encoding` to the values that `other` allows too; itself if that changes nothing."""
    ranges = {
        axis.name: shared
        for axis in encoding.axes
        if axis.name in other.names
        and (shared := find_shared_values(axis, other.axes[other.get_column(axis.name)]))
    }
    region = encoding.restrict_to(ranges)
    return region if any(axis.is_restricted for axis in region.axes) else encoding


def is_nearly_inside(vectors: Floats, source: Encoding, target: Encoding) -> Bools:
    """Mark the `vectors` of `source`, shape (n, d), whose values `target` allows or nearly does.

    Bounds that were inferred from trials fall a little short of the declared ones.
    """
    axes = dict(zip(target.names, target.axes, strict=True))
    return np.array(
        [
            all(_is_nearly_allowed(x, axes[name]) for name, x in config.items() if name in axes)
            for config in source.decode(vectors)
        ],
        bool,
    )


def _is_nearly_allowed(value: Any, axis: Axis) -> bool:
    if not isinstance(axis, NumberAxis) or not isinstance(value, int | float):
        return axis.is_value_allowed(value)
    with np.errstate(all="ignore"):
        return bool(
            abs(axis.to_coordinates(np.array(value, float)) - 0.5) <= 0.5 + SETTINGS.bound_tolerance
        )
