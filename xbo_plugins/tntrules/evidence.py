"""The values of each hyperparameter that the trials show to be safe.

A surrogate predicts no effect where it has no data, so it cannot tell an unvisited range from a
flat one. A good trial can: its values did not ruin it.
"""

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.axis import Axis, NumberAxis
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.surrogates.base import is_exact
from xbo_plugins.tntrules.boxes import enclose_coordinates
from xbo_plugins.tntrules.scale import RuleEvaluator, get_ends
from xbo_plugins.tntrules.settings import EVIDENCE_SETTINGS


def find_supported_box(evaluator: RuleEvaluator, anchor: Floats, scale: float) -> Encoding:
    """Restrict each axis to the values that good trials span, with a small margin.

    Args:
        evaluator: Provides the trials.
        anchor: A filled vector, shape (d,). Its branch's trials are also compared among
            themselves, and its unordered choices and parent values always count as supported.
        scale: The score scale.

    Returns:
        The box; the whole space if the surrogate is exact or there are no trials.
    """
    problem, encoding = evaluator.problem, evaluator.encoding
    if is_exact(problem.surrogate) or not len(problem.observed):
        return encoding
    scores, is_active = problem.observed_scores, ~np.isnan(problem.observed)
    is_in_branch = (is_active == evaluator.get_active_mask(anchor)).all(axis=1)
    max_regret = EVIDENCE_SETTINGS.max_regret * evaluator.get_tolerance_scale(anchor, scale)
    is_strong = scores >= scores.max() - max_regret
    is_good = _select_better_trials(scores, is_in_branch)
    is_usable = ~find_disappointing_trials(evaluator, anchor, scale)
    hazards, coordinates = evaluator.hazards, {}
    for column in encoding.players:
        axis, mask = encoding.axes[column], is_active[:, column]
        is_weak = mask & is_usable & ~is_strong & (is_good | _select_better_trials(scores, mask))
        weak = _select_confirmed(
            axis, *(problem.observed[rows, column] for rows in (is_weak, mask & is_usable))
        )
        values = np.append(problem.observed[mask & is_strong, column], weak)
        if not axis.is_ordered or column in encoding.parent_columns or not len(values):
            values = np.append(values, anchor[column])
        if isinstance(axis, NumberAxis):
            values = _add_margins(axis, values, hazards[:, column])
        coordinates[column] = _select_allowed(axis, values, anchor[column])
    return enclose_coordinates(encoding, encoding, coordinates)


def find_disappointing_trials(evaluator: RuleEvaluator, anchor: Floats, scale: float) -> Bools:
    """Mark the trials that scored clearly less than the other trials predict.

    One of their values may be harmful, and a single trial cannot show which.

    Args:
        evaluator: Provides the trials.
        anchor: A filled vector, shape (d,), whose branch sets the tolerance.
        scale: The score scale.

    Returns:
        A mask of the problem's observed vectors, outliers included, shape (n_observed,).
    """
    problem = evaluator.problem
    mask = np.isin(np.arange(len(problem.observed)), problem.outlier_indices)
    if problem.held_out_scores is None:
        return mask
    max_shortfall = EVIDENCE_SETTINGS.max_shortfall * evaluator.get_tolerance_scale(anchor, scale)
    max_shortfall += problem.noise_std
    return mask | (problem.held_out_scores - problem.observed_scores > max_shortfall)


def move_into_box(evaluator: RuleEvaluator, vector: Floats, box: Encoding) -> Floats:
    """Return the point of `box` nearest to `vector`, shape (d,), unless that is infeasible."""
    moved = np.clip(vector, *np.transpose([get_ends(axis) for axis in box.axes]))
    return moved if (moved == vector).all() or evaluator.is_feasible(moved[None])[0] else vector


def intersect_boxes(first: Encoding, second: Encoding, required: Floats) -> Encoding:
    """Shrink `first` to `second`, but keep those `required`, shape (n, d), that it contains."""
    coordinates = {}
    for column, (axis, other) in enumerate(zip(first.axes, second.axes, strict=True)):
        if other.is_restricted:
            points = required[axis.contains(required[:, column]), column]
            values = np.append(other.build_grid(2), points)
            coordinates[column] = _select_allowed(axis, values, required[0, column])
    return enclose_coordinates(first, first, coordinates)


def _select_better_trials(scores: Floats, mask: Bools) -> Bools:
    """Mark the better of the trials in `mask`. All three arrays have shape (n,)."""
    if not mask.any():
        return mask
    ranked = np.sort(scores[mask])
    return mask & (scores >= ranked[int(len(ranked) * (1 - EVIDENCE_SETTINGS.good_fraction))])


def _select_confirmed(axis: Axis, values: Floats, all_values: Floats) -> Floats:
    """Keep those of the coordinates `values` (n,) that several of `all_values` (m,) come near.

    In one mediocre trial, a poor value of another hyperparameter may mask this one's effect.
    """
    settings = EVIDENCE_SETTINGS
    radius = settings.margin if isinstance(axis, NumberAxis) else 0.0
    ranked = np.sort(all_values)
    counts = ranked.searchsorted(values + radius, "right") - ranked.searchsorted(values - radius)
    return values[counts >= settings.min_neighbor_count]


def _add_margins(axis: NumberAxis, values: Floats, hazards: Floats) -> Floats:
    """Return the ends of the coordinates `values`, shape (n,), widened where that is safe.

    No margin is added towards one of `hazards`, shape (m,), which are the coordinates of failures
    and outliers: a lone bad trial beyond all good ones may mark a discontinuity.
    """
    settings, (low, high) = EVIDENCE_SETTINGS, (values.min(), values.max())
    lowest, highest = low - settings.margin, high + settings.margin
    if axis.integer and axis.low > 0:
        # Counts act by ratio: 60 trees say little about 10, even in a range up to 1,000.
        lowest = max(lowest, axis.to_coordinates(axis.to_numbers(low) / settings.max_count_ratio))
    return np.array(
        [low if any(hazards < low) else lowest, high if any(hazards > high) else highest]
    )


def _select_allowed(axis: Axis, values: Floats, fallback: float) -> Floats:
    """Reduce the coordinates `values`, shape (n,), to `axis`; `fallback` if none remains."""
    if isinstance(axis, NumberAxis):
        return np.clip(values, *get_ends(axis))
    values = values[axis.contains(values)]
    return np.unique(values) if len(values) else axis.snap_coordinates(np.array([fallback]))
