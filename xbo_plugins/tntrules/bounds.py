"""Bound notes: the declared bounds beyond which the score would probably still improve."""

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_plugins.results.rule import Bound, ChoiceRange, Range
from xbo_plugins.tntrules.profiles import Profile
from xbo_plugins.tntrules.settings import BOUND_SETTINGS

_DIRECTIONS: dict[Bound, int] = {"lower": -1, "upper": 1}


def find_binding_bound(term: Range, profile: Profile, scale: float) -> Bound | None:
    """Find the movable bound in `term` towards which the score still improves.

    Args:
        term: The rule's range for a hyperparameter.
        profile: The scores along that hyperparameter.
        scale: The score gap that thresholds are fractions of.
    """
    if len(profile.grid) < 3 or (isinstance(term, ChoiceRange) and not term.ordered):
        return None
    for bound, direction in _DIRECTIONS.items():
        if term.contains(term.get_bound(bound)) and not is_hard_limit(term, bound):
            grid, means = profile.grid[::direction], profile.means[::direction]
            if _is_rising_at_end(grid, means / scale, profile.draws[:, ::direction]):
                return bound
    return None


def is_hard_limit(term: Range, bound: Bound) -> bool:
    """Return whether the declared values of `term` suggest that `bound` cannot usefully move.

    A space does not declare its true limits, but a user who reaches one stops there: a magnitude
    at zero, a count at its minimum, and a fraction at one.
    """
    settings, low, high = BOUND_SETTINGS, term.get_bound("lower"), term.get_bound("upper")
    if not (isinstance(low, int | float) and isinstance(high, int | float)):
        return False
    value, is_log = term.get_bound(bound), not isinstance(term, ChoiceRange) and term.log
    low, high = sorted((low, high))  # Ordinal choices may descend.
    if low < 0:
        return False
    if isinstance(low, int) and isinstance(high, int):
        return value == low <= settings.max_min_count
    if value == low:
        if is_log:
            return low <= settings.min_log_value and low <= settings.min_log_ratio * high
        return (not isinstance(term, ChoiceRange) and low <= settings.min_room * high) or low == 0
    is_fraction = high <= 1 and (not is_log or low >= settings.min_log_fraction)
    return is_fraction and 1 - high <= settings.min_room * (high - low)


def _is_rising_at_end(grid: Floats, means: Floats, draws: Floats) -> bool:
    """Return whether a profile peaks at its last point, and probably still rises there.

    Args:
        grid: Coordinates, shape (n,).
        means: Predicted scores as fractions of the scale, shape (n,).
        draws: Posterior samples of the scores, shape (n_draws, n).
    """
    settings = BOUND_SETTINGS
    distances = np.abs(grid[:-1] - grid[-1]) / np.ptp(grid)
    inner = np.abs(distances - settings.window).argmin()
    if not np.isfinite(means[inner:]).all() or means[-1] < means.max():
        return False
    return bool(
        means[-1] - means[inner] > settings.min_window_gain
        and means[-1] - means[-2] > settings.min_slope * distances[-1]
        and np.mean(draws[:, -1] > draws[:, -2]) >= settings.min_probability
    )
