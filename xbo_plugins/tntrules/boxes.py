"""Boxes, and the removal of other branches, forbidden combinations and failures from them.

A box is an `Encoding` with restricted axes.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.axis import Axis, ChoiceAxis, NumberAxis
from xbo_adapters.space.constraints import get_clause_coordinates
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.space.forbidden import evaluate_clause
from xbo_plugins.tntrules.scale import RuleEvaluator, get_ends
from xbo_plugins.tntrules.settings import BOX_SETTINGS, SCALE_SETTINGS


def enclose_coordinates(
    box: Encoding, encoding: Encoding, coordinates: Mapping[int, Floats]
) -> Encoding:
    """Set axes of a box to the smallest ranges that contain given coordinates.

    Args:
        box: The box to modify.
        encoding: The full space.
        coordinates: Column → coordinates to enclose, shape (n,). Ordinal choices between them
            are included too.

    Returns:
        A new box, equal to `box` in all other columns.
    """
    enclosed = dict(coordinates)
    for column, points in coordinates.items():
        if isinstance(axis := encoding.axes[column], ChoiceAxis) and axis.is_ordered:
            grid = axis.build_grid(2)
            between = grid[(grid >= points.min()) & (grid <= points.max())]
            enclosed[column] = np.union1d(points, between)
    return _restrict_box(box, enclosed)


def is_unrestricted(axis: Axis, full_axis: Axis) -> bool:
    """Return whether `axis` permits every value of `full_axis`."""
    return _compute_axis_fraction(axis, full_axis) >= 1 - BOX_SETTINGS.coordinate_atol


def compute_volume(box: Encoding, encoding: Encoding) -> float:
    """Return the fraction of the space `encoding` that is inside `box`."""
    return math.prod(
        _compute_axis_fraction(box.axes[column], encoding.axes[column])
        for column in encoding.players
    )


def exclude_infeasible_regions(evaluator: RuleEvaluator, box: Encoding, anchor: Floats) -> Encoding:
    """Shrink a box until it excludes other branches, forbidden combinations and failures.

    Args:
        evaluator: Provides the trials and the feasibility model.
        box: The box to shrink.
        anchor: Filled vector that stays inside, shape (d,).

    Returns:
        The smaller box, or `box` itself if nothing had to be excluded.
    """
    rng = evaluator.problem.create_rng("rules: safety")
    box = _exclude_other_branches(box, anchor, evaluator.get_active_mask(anchor), rng)
    for clause in box.space.forbidden_clauses:
        box = _exclude_clause(box, anchor, clause, rng)
    if feasibility := evaluator.feasibility:
        uniform = rng.random((SCALE_SETTINGS.n_uniform_samples, len(anchor)))
        samples = box.deactivate(box.map_from_unit_cube(uniform))
        is_unsafe, columns = feasibility.is_unsafe(samples), list(feasibility.relevant_columns)
        limit = BOX_SETTINGS.max_infeasible_fraction
        box = _peel_box(box, anchor, samples, is_unsafe, columns, limit)
    return _exclude_failed_trials(evaluator, box, anchor)


def _restrict_box(box: Encoding, coordinates: Mapping[int, Floats]) -> Encoding:
    """Restrict columns to `coordinates`, shape (n,): to their span, or to just those choices."""
    ranges = {}
    for column, points in coordinates.items():
        axis = box.axes[column]
        ranges[axis.name] = (
            axis.to_numbers(points).tolist()
            if isinstance(axis, NumberAxis)
            else axis.decode(points)
        )
    return box.restrict_to(ranges)


def _compute_axis_fraction(axis: Axis, full_axis: Axis) -> float:
    """Return the probability that `axis` contains a uniform draw from `full_axis`."""
    if isinstance(axis, NumberAxis) and isinstance(full_axis, NumberAxis):
        if axis.step is None:
            return (axis.span[1] - axis.span[0]) / (full_axis.span[1] - full_axis.span[0])
        if axis.log:
            return _compute_log_width(axis) / _compute_log_width(full_axis)
    return axis.size / full_axis.size


def _compute_log_width(axis: NumberAxis) -> float:
    low, high = axis.decode_array(get_ends(axis))
    return math.log((high + 0.5) / (low - 0.5))


def _exclude_failed_trials(evaluator: RuleEvaluator, box: Encoding, anchor: Floats) -> Encoding:
    """Exclude failures that are too few for the feasibility model; `anchor` has shape (d,)."""
    failed = evaluator.problem.failed[box.contains(evaluator.problem.failed)]
    if not len(failed):
        return box
    points = np.vstack([failed, evaluator.trials[box.contains(evaluator.trials)]])
    is_failed = np.arange(len(points)) < len(failed)
    rows = slice(None, None, math.ceil(len(failed) / BOX_SETTINGS.max_failed_trials))
    columns = [column for column in box.players if not np.isnan(points[:, column]).any()]
    limit = BOX_SETTINGS.max_failed_fraction
    return _peel_box(box, anchor, points[rows], is_failed[rows], columns, limit)


def _exclude_other_branches(
    box: Encoding, anchor: Floats, is_active: Bools, rng: np.random.Generator
) -> Encoding:
    """Keep a box in the branch of `anchor`, whose active columns are `is_active`, both shape (d,).

    Under a condition "a or b", either parent alone may take any value, but not both at once.
    """
    columns = sorted({parent for parents in box.parents if len(parents) > 1 for parent in parents})
    if not columns:
        return box
    return _exclude_violations(
        box,
        anchor,
        {column: [] for column in columns},
        lambda vectors: (np.isnan(vectors) == is_active).any(axis=1),
        rng,
    )


def _exclude_clause(
    box: Encoding, anchor: Floats, clause: Any, rng: np.random.Generator
) -> Encoding:
    """Exclude what ConfigSpace's forbidden `clause` matches, keeping `anchor`, shape (d,)."""
    coordinates = get_clause_coordinates(box, clause)
    return _exclude_violations(
        box, anchor, coordinates, lambda vectors: evaluate_clause(clause, vectors.T), rng
    )


def _exclude_violations(
    box: Encoding,
    anchor: Floats,
    coordinates: dict[int, list[float]],
    is_violation: Callable[[Floats], Bools],
    rng: np.random.Generator,
) -> Encoding:
    """Peel a box until no point of a lattice, which includes its corners, violates a constraint.

    Args:
        box: The box to shrink.
        anchor: Filled vector that stays inside, shape (d,).
        coordinates: The lattice's columns, each with coordinates that it must include.
        is_violation: Maps deactivated vectors, shape (n, d), to a mask, shape (n,).
        rng: Subsamples a lattice that is too large.
    """
    max_points = BOX_SETTINGS.max_lattice_points
    axis_points = max(2, int(max_points ** (1 / len(coordinates))) - 2)
    axis_points = min(BOX_SETTINGS.max_points_per_axis, axis_points)
    while True:
        grids = []
        for column, values in coordinates.items():
            axis, required = box.axes[column], np.array([*values, anchor[column]])
            grids.append(
                np.union1d(axis.build_grid(axis_points), required[axis.contains(required)])
            )
        if math.prod(map(len, grids)) <= max_points:
            lattice = [mesh.ravel() for mesh in np.meshgrid(*grids)]
        else:
            lattice = [rng.choice(grid, max_points) for grid in grids]
        vectors = np.tile(anchor, (len(lattice[0]), 1))
        vectors[:, list(coordinates)] = np.column_stack(lattice)
        vectors = box.deactivate(vectors)
        peeled_box = _peel_box(box, anchor, vectors, is_violation(vectors), list(coordinates), 0.0)
        if peeled_box is box:
            return box
        box = peeled_box


def _peel_box(
    box: Encoding,
    anchor: Floats,
    points: Floats,
    is_bad: Bools,
    columns: list[int],
    max_bad_fraction: float,
) -> Encoding:
    """Greedily cut the face that removes the most bad points for the fewest good ones.

    Args:
        box: The box to shrink.
        anchor: Filled vector that stays inside, shape (d,).
        points: Deactivated vectors inside the box, shape (n, d).
        is_bad: Which points to exclude, shape (n,).
        columns: Columns that may be cut.
        max_bad_fraction: Peeling stops once at most this fraction of the remaining points is bad.
    """
    while len(is_bad) and is_bad.mean() > max_bad_fraction:
        cuts = [
            (merit, column, remaining)
            for column in columns
            for merit, remaining in _list_cuts(
                box.axes[column], anchor[column], points[:, column], is_bad
            )
        ]
        merit, column, remaining = max(cuts, key=lambda cut: cut[0], default=(0.0, 0, anchor))
        if merit == 0:
            break
        box = _restrict_box(box, {column: remaining})
        # An inactive column is never outside its range.
        is_inside = box.axes[column].contains(points[:, column]) | np.isnan(points[:, column])
        points, is_bad = points[is_inside], is_bad[is_inside]
    return box


def _list_cuts(
    axis: Axis, anchor: float, coordinates: Floats, is_bad: Bools
) -> list[tuple[float, Floats]]:
    """List the best cuts along one axis as pairs of merit and remaining coordinates.

    `coordinates` and `is_bad` have shape (n,); the coordinate `anchor` always remains.
    """
    grid = axis.build_grid(2)
    is_active = ~np.isnan(coordinates)
    values, labels = np.unique(coordinates[is_active], return_inverse=True)
    counts = np.bincount(labels, minlength=len(values))
    bad_counts = np.bincount(labels, is_bad[is_active], len(values))
    if not axis.is_ordered:
        merits = bad_counts**3 / counts**2 * (values != anchor)
        return [(merit, grid[grid != value]) for merit, value in zip(merits, values, strict=True)]
    cuts = []
    for side in (-1, 1):
        inwards = np.flatnonzero(side * (values - anchor) > BOX_SETTINGS.coordinate_atol)[::-side]
        if len(inwards):
            merits = np.cumsum(bad_counts[inwards]) ** 3 / np.cumsum(counts[inwards]) ** 2
            end = np.append(values[inwards], anchor)[merits.argmax() + 1]
            cuts.append((merits.max(), np.append(grid[side * (grid - end) < 0], end)))
    return cuts
