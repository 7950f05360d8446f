"""Conversion of a box's axes to ranges whose ends have few significant digits."""

import math

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.space.axis import Axis, ChoiceAxis, NumberAxis
from xbo_plugins._utils.formatting import EXACT_DIGITS
from xbo_plugins.results.rule import ChoiceRange, NumberRange, Range
from xbo_plugins.tntrules.scale import get_ends
from xbo_plugins.tntrules.settings import BUILD_SETTINGS


def build_range(axis: Axis, required: Floats, outer_axis: Axis) -> Range:
    """Convert a restricted axis to a rounded range in the user's units.

    Args:
        axis: An axis of a box.
        required: Coordinates that the range must contain, shape (n,).
        outer_axis: The range stays within this axis.

    Returns:
        The rule's range for the hyperparameter.
    """
    if isinstance(axis, ChoiceAxis):
        chosen = tuple(axis.choices[level] for level in axis.levels)
        return ChoiceRange(
            name=axis.name, chosen=chosen, choices=axis.choices, ordered=axis.ordinal
        )
    assert isinstance(axis, NumberAxis)
    low, high = get_ends(axis)
    inward = (high - low) * BUILD_SETTINGS.inward_rounding
    outward = (high - low) * BUILD_SETTINGS.outward_rounding
    lowest, highest = np.clip([low - outward, high + outward], *get_ends(outer_axis))
    return NumberRange(
        name=axis.name,
        low=round_coordinate(axis, low, lowest, required.min(initial=low + inward)),
        high=round_coordinate(axis, high, required.max(initial=high - inward), highest),
        lower=axis.low,
        upper=_get_max_value(axis),
        log=bool(axis.log),
        integer=axis.integer,
        step=None if axis.step is None else float(axis.step),
    )


def round_coordinate(axis: NumberAxis, coordinate: float, lowest: float, highest: float) -> float:
    """Find the valid number with the fewest significant digits in an interval.

    Args:
        axis: Decodes the coordinates.
        coordinate: Ties go to the number nearest to this coordinate.
        lowest: Coordinate of the interval's lower end.
        highest: Coordinate of its upper end.

    Returns:
        A number in the user's units; a declared bound if the interval reaches one.
    """
    coordinates = np.clip([coordinate, min(lowest, coordinate), max(highest, coordinate)], 0, 1)
    number = float(axis.decode_array(coordinates)[0])
    low, high = np.clip(axis.to_numbers(coordinates[1:]), [-np.inf, number], [number, np.inf])
    for bound, gap in ((axis.low, coordinates[1]), (_get_max_value(axis), 1 - coordinates[2])):
        if gap < 1e-12 or number == bound:
            return bound
    max_power = math.ceil(math.log10(max(abs(low), abs(high), 1e-290)))
    for power in range(max_power, max_power - EXACT_DIGITS, -1):
        floor = math.floor(number / 10.0**power)
        candidates = [float(f"{multiple}e{power}") for multiple in (floor, floor + 1)]
        for candidate in sorted(candidates, key=lambda candidate: abs(candidate - number)):
            if low <= candidate <= high and _is_on_grid(axis, candidate):
                return candidate
    return number


def _get_max_value(axis: NumberAxis) -> float:
    """Return the declared upper bound, or the last step below it."""
    if axis.step is None:
        return axis.high
    return float(axis.decode_array(axis.restrict_to((axis.low, axis.high)).build_grid(2))[-1])


def _is_on_grid(axis: NumberAxis, number: float) -> bool:
    steps = (number - axis.low) / axis.step if axis.step else 0.0
    return abs(steps - round(steps)) < 1e-9
