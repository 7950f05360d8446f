"""Local optimizers that improve many filled vectors at once, so that predictions are batched."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.space.constraints import include_ancestors
from xbo_plugins.search.evaluator import ScoreEvaluator, build_cartesian_product, iter_batches
from xbo_plugins.search.settings import LOCAL_SEARCH_SETTINGS


@dataclass(frozen=True, eq=False)
class CandidateBatch:
    """Candidates under local search. They are updated in place, and their scores only rise.

    Attributes:
        points: Filled vectors, shape (n_candidates, n_columns).
        scores: Their signed scores, shape (n_candidates,).
        free_mask: The columns that each may change, shape (n_candidates, n_columns).
    """

    points: Floats
    scores: Floats
    free_mask: Bools

    def __getitem__(self, rows: Ints) -> Self:
        return type(self)(self.points[rows], self.scores[rows], self.free_mask[rows])

    def accept_improvements(
        self, rows: Ints, points: Floats, scores: Floats, min_gain: float = 0.0
    ) -> Ints:
        """Replace each candidate with its best proposal, if that gains more than `min_gain`.

        Args:
            rows: The candidate that each proposal is for, with repeats, shape (n,).
            points: The proposals, shape (n, n_columns).
            scores: Their scores, shape (n,).
            min_gain: Threshold in score units.

        Returns:
            The indices of the replaced candidates.
        """
        better = np.flatnonzero(scores > self.scores[rows] + min_gain)
        better = better[np.argsort(-scores[better], kind="stable")]
        replaced, first = np.unique(rows[better], return_index=True)
        self.points[replaced], self.scores[replaced] = points[better[first]], scores[better[first]]
        return replaced


def run_coordinate_ascent(
    evaluator: ScoreEvaluator, candidates: CandidateBatch, stale_mask: Bools, sweep_count: int
) -> None:
    """Maximize along one column's whole grid at a time.

    Args:
        evaluator: Scores the points.
        candidates: Updated in place.
        stale_mask: The lines to search, shape (n_candidates, n_columns). Updated in place: a gain
            above the evaluator's tolerance marks the candidate's other lines.
        sweep_count: Passes over the columns.
    """
    for _ in range(sweep_count):
        for column in np.flatnonzero(stale_mask.any(axis=0) & ~evaluator.ascent_mask).tolist():
            stale_rows, grid = np.flatnonzero(stale_mask[:, column]), evaluator.grids[column]
            if evaluator.encoding.parents[column]:
                active_mask = evaluator.get_active_mask(candidates.points[stale_rows])
                stale_rows = stale_rows[active_mask[:, column]]
            for batch in iter_batches(len(stale_rows), len(grid)):
                rows = stale_rows[batch]
                lines = evaluator.predict_along_axis(candidates.points[rows], column, grid)
                best = lines.argmax(axis=1)
                scores = lines[np.arange(len(rows)), best]
                gains = scores - candidates.scores[rows]
                is_better = gains > evaluator.rounding_error
                candidates.points[rows[is_better], column] = grid[best[is_better]]
                candidates.scores[rows[is_better]] = scores[is_better]
                improved = rows[gains > evaluator.tolerance]
                stale_mask[improved] = candidates.free_mask[improved]
            stale_mask[:, column] = False
        if len(rows := np.flatnonzero((stale_mask & evaluator.ascent_mask).any(axis=1))):
            free_mask, previous_scores = candidates.free_mask[rows], candidates.scores[rows]
            points = evaluator.ascend(candidates.points[rows], free_mask & evaluator.ascent_mask)
            scores = evaluator.compute_scores(points)
            candidates.accept_improvements(rows, points, scores, evaluator.rounding_error)
            stale_mask[rows] |= (
                free_mask & (scores > previous_scores + evaluator.tolerance)[:, None]
            )
            stale_mask &= ~evaluator.ascent_mask


def switch_branches(
    evaluator: ScoreEvaluator, candidates: CandidateBatch, rows: Ints, inactive_fill_values: Floats
) -> None:
    """Try each parent's other values, with its descendants optimized.

    Args:
        evaluator: Scores the points.
        candidates: Updated in place.
        rows: The candidates to move, shape (n,).
        inactive_fill_values: Starting coordinates of newly active columns, shape (n_columns,).
    """
    encoding, free_mask = evaluator.encoding, candidates.free_mask
    ancestors = [include_ancestors(encoding, {column}) for column in range(len(encoding.axes))]
    for parent in sorted(encoding.parent_columns, reverse=True):
        descendants = np.array([parent in columns for columns in ancestors])
        descendants[parent] = False
        eligible = rows[free_mask[rows, parent] & (free_mask[rows] & descendants).any(axis=1)]
        active = evaluator.get_active_mask(candidates.points[eligible])
        eligible, active = eligible[active[:, parent]], active[active[:, parent]]
        if not len(eligible):
            continue
        grid, points = evaluator.grids[parent], candidates.points[eligible]
        points = np.where(free_mask[eligible] & ~active, inactive_fill_values, points)
        lines = evaluator.predict_along_axis(points, parent, grid)
        lines[grid == points[:, [parent]]] = -np.inf
        ranked = np.argsort(-lines, axis=1, kind="stable")[:, : LOCAL_SEARCH_SETTINGS.max_branches]
        origins, ranks = np.nonzero(np.isfinite(np.take_along_axis(lines, ranked, axis=1)))
        levels, targets = ranked[origins, ranks], eligible[origins]
        stale_mask = free_mask[targets] & descendants
        moved = CandidateBatch(points[origins], lines[origins, levels], stale_mask.copy())
        moved.points[:, parent] = grid[levels]
        run_coordinate_ascent(evaluator, moved, stale_mask, sweep_count=1)
        candidates.accept_improvements(
            targets, moved.points, moved.scores, evaluator.rounding_error
        )


def move_forbidden_groups(
    evaluator: ScoreEvaluator, candidates: CandidateBatch, rows: Ints, rng: np.random.Generator
) -> None:
    """Move the columns that forbidden clauses couple jointly, first globally and then locally.

    Args:
        evaluator: Scores the points.
        candidates: Updated in place.
        rows: The candidates to move, shape (n,).
        rng: Source of the moves.
    """
    move_count, column_count = LOCAL_SEARCH_SETTINGS.joint_move_count, len(evaluator.baseline)
    for group in evaluator.forbidden_groups:
        eligible = rows[candidates.free_mask[np.ix_(rows, group)].sum(axis=1) > 1]
        grids = [evaluator.grids[column] for column in group]
        if math.prod(map(len, grids)) <= move_count:
            joint_moves = build_cartesian_product(grids)
        else:
            joint_moves = np.column_stack([rng.choice(grid, move_count) for grid in grids])
        for batch in iter_batches(len(eligible), move_count * column_count):
            targets = np.repeat(eligible[batch], len(joint_moves))
            points, is_free = (
                candidates.points[targets],
                candidates.free_mask[np.ix_(targets, group)],
            )
            proposed = np.tile(joint_moves, (len(eligible[batch]), 1))
            points[:, group] = np.where(is_free, proposed, points[:, group])
            scores = evaluator.compute_scores(points)
            candidates.accept_improvements(targets, points, scores, evaluator.rounding_error)
        column_mask = np.isin(np.arange(column_count), group)
        perturb_candidates(evaluator, candidates, eligible, column_mask, rng)


def perturb_candidates(
    evaluator: ScoreEvaluator,
    candidates: CandidateBatch,
    rows: Ints,
    column_mask: Bools,
    rng: np.random.Generator,
) -> None:
    """Try Gaussian joint moves of decreasing radius.

    Args:
        evaluator: Scores the points.
        candidates: Updated in place.
        rows: The candidates to move, shape (n,).
        column_mask: The columns to move, if they are free and refinable, shape (n_columns,).
        rng: Source of the moves.
    """
    settings = LOCAL_SEARCH_SETTINGS
    movable = candidates.free_mask & column_mask & evaluator.refinable_mask
    rows = rows[movable[rows].any(axis=1)]
    for batch in iter_batches(len(rows), settings.joint_move_count * len(column_mask)):
        targets = np.repeat(rows[batch], settings.joint_move_count)
        widths = movable[targets] * evaluator.grid_spacing
        for radius in settings.perturbation_radii:
            moves = rng.normal(0, radius * widths)
            points = evaluator.apply_moves(candidates.points[targets], moves)
            scores = evaluator.compute_scores(points)
            candidates.accept_improvements(targets, points, scores, evaluator.rounding_error)


def refine_candidates(
    evaluator: ScoreEvaluator, candidates: CandidateBatch, tolerances: Floats
) -> None:
    """Find optima between grid points, by conjugate gradients on shrinking finite differences.

    The probes are proposals too, so this acts as a pattern search where the surface is rough.

    Args:
        evaluator: Scores the points.
        candidates: Updated in place.
        tolerances: Per candidate, the gain in score below which it stops, shape (n_candidates,).
    """
    if not (evaluator.refinable_mask & ~evaluator.ascent_mask).any():
        return
    max_movable = int((candidates.free_mask & evaluator.refinable_mask).sum(axis=1).max())
    for batch in iter_batches(len(tolerances), 2 * max_movable * len(evaluator.baseline)):
        rows = np.arange(len(tolerances))[batch]
        refined = candidates[rows]
        _run_conjugate_gradients(evaluator, refined, tolerances[rows])
        candidates.accept_improvements(rows, refined.points, refined.scores)


def _run_conjugate_gradients(
    evaluator: ScoreEvaluator, candidates: CandidateBatch, tolerances: Floats
) -> None:
    """Refine one batch in place; `tolerances` has shape (n_candidates,)."""
    settings = LOCAL_SEARCH_SETTINGS
    movable = candidates.free_mask & evaluator.refinable_mask
    movable &= evaluator.get_active_mask(candidates.points)
    rows = np.flatnonzero(movable.any(axis=1))
    direction, previous_slope, previous_step = np.zeros((3, *candidates.points.shape))
    for iteration in range(settings.gradient_iterations):
        if not len(rows):
            return
        start = candidates[rows]
        width = max(settings.initial_probe / settings.probe_decay**iteration, settings.min_probe)
        slope, step = _fit_parabolas(evaluator, candidates, rows, movable[rows], width)
        # The Polak-Ribière formula, with the Newton steps as the preconditioned gradient.
        denominator = (previous_slope[rows] * previous_step[rows]).sum(axis=1)
        numerator = (step * (slope - previous_slope[rows])).sum(axis=1)
        beta = np.divide(numerator, denominator, out=np.zeros(len(rows)), where=denominator > 0)
        direction[rows] = step + beta.clip(0, settings.max_momentum)[:, None] * direction[rows]
        previous_slope[rows], previous_step[rows] = slope, step

        moves = np.multiply.outer(settings.step_multipliers, direction[rows])
        points = np.concatenate(evaluator.apply_moves(start.points, moves))
        scores = evaluator.compute_scores(points)
        candidates.accept_improvements(np.tile(rows, len(moves)), points, scores)
        has_gained = candidates.scores[rows] - start.scores > tolerances[rows]
        # Wide probes may overshoot an optimum, so early on a predicted gain suffices to continue.
        is_promising = (slope * step).sum(axis=1) > tolerances[rows]
        rows = rows[has_gained | is_promising & (iteration < settings.exploratory_iterations)]


def _fit_parabolas(
    evaluator: ScoreEvaluator, candidates: CandidateBatch, rows: Ints, movable: Bools, width: float
) -> tuple[Floats, Floats]:
    """Fit a parabola through two probes in each movable column.

    Args:
        evaluator: Scores the probes.
        candidates: Updated in place where a probe is better.
        rows: The candidates to probe, shape (n,).
        movable: Their columns to probe, shape (n, n_columns).
        width: Distance of the probes, in grid spacings.

    Returns:
        The slopes, and the steps to the parabolas' maxima, each of shape (n, n_columns).
    """
    row, column = np.nonzero(movable)
    centers, center_scores = candidates.points[rows[row], column], candidates.scores[rows[row]]
    probes = _choose_probes(evaluator, candidates.points[rows], width)[:, row, column]
    points = np.tile(candidates.points[rows[row]], (2, 1))
    points[np.arange(len(points)), np.tile(column, 2)] = probes.ravel()
    scores = evaluator.compute_scores(points)
    candidates.accept_improvements(np.tile(rows[row], 2), points, scores)

    differences, offsets = scores.reshape(2, -1) - center_scores, probes - centers
    differences[np.abs(differences) <= evaluator.rounding_error] = 0.0
    max_step = LOCAL_SEARCH_SETTINGS.max_step * evaluator.grid_spacing[column]
    with np.errstate(all="ignore"):  # A forbidden or repeated probe defines no parabola.
        secants = differences / offsets
        curvature = (secants[1] - secants[0]) / (offsets[1] - offsets[0])
        slope = secants[0] - curvature * offsets[0]
        step = np.where(curvature < 0, -slope / (2 * curvature), np.sign(slope) * max_step)
    step = np.clip(centers + step.clip(-max_step, max_step), *evaluator.bounds[:, column]) - centers
    is_valid = np.isfinite(slope) & (np.abs(step) > 0)
    result = np.zeros((2, *movable.shape))
    result[:, row[is_valid], column[is_valid]] = slope[is_valid], step[is_valid]
    return result[0], result[1]


def _choose_probes(evaluator: ScoreEvaluator, points: Floats, width: float) -> Floats:
    """Return coordinates on both sides of `points`, shape (2, n, n_columns).

    They are `width` grid spacings away. At a bound, both lie on the same side.
    """
    offsets = np.full(points.shape, width * evaluator.grid_spacing)
    for column, axis in evaluator.stepped_axes.items():
        centers = points[:, column]
        one_step = axis.to_coordinates(axis.to_numbers(centers) + (axis.step or 0.0)) - centers
        offsets[:, column] = np.maximum(offsets[:, column], one_step)
    probes = evaluator.apply_moves(points, np.array([-offsets, offsets]))
    midpoints = evaluator.apply_moves(points, (probes[0] + probes[1]) / 2 - points)
    return np.where(probes == points, midpoints, probes)
