"""Initial points: a sample of the whole space, and each coalition's starting points from it."""

from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.space.axis import NumberAxis
from xbo_adapters.space.encoding import fill_inactive, label_unique_rows
from xbo_plugins.search.evaluator import ScoreEvaluator, iter_batches
from xbo_plugins.search.local import (
    CandidateBatch,
    move_forbidden_groups,
    run_coordinate_ascent,
    switch_branches,
)
from xbo_plugins.search.problem import Problem
from xbo_plugins.search.settings import CANDIDATE_SETTINGS
from xbo_plugins.shapley.coalitions import count_members
from xbo_plugins.shapley.design import CoalitionDesign
from xbo_plugins.surrogates.base import HasKernelCenters


class InitialCandidates:
    """The observed trials and a random sample, as filled vectors by decreasing score.

    Args:
        evaluator: Scores the points. It is calibrated on them.

    Attributes:
        elites: The best points, shape (n_elites, n_columns).
    """

    def __init__(self, evaluator: ScoreEvaluator) -> None:
        self.evaluator, self._rng = evaluator, evaluator.problem.create_rng("initial candidates")
        samples = self.sample_points(CANDIDATE_SETTINGS.sample_size)
        points = np.vstack([evaluator.baseline, _project_observed(evaluator.problem), samples])
        scores = np.concatenate(
            [evaluator.compute_scores(points[batch]) for batch in iter_batches(*points.shape)]
        )
        order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        self._points, self._scores = points[order], scores[order]
        self.elites = self._points[: CANDIDATE_SETTINGS.elite_count]
        evaluator.calibrate(self._scores)

    def sample_points(self, count: int) -> Floats:
        """Sample filled vectors, shape (count, n_columns). Some may be forbidden.

        Many coordinates are at their bounds, where optima often lie and uniform samples never do.
        """
        settings, encoding = CANDIDATE_SETTINGS, self.evaluator.encoding
        uniform = self._rng.random((count, len(encoding.axes)))
        stretched = np.clip(uniform + settings.boundary_stretch * (2 * uniform - 1), 0.0, 1.0)
        if self.evaluator.use_dense_search:
            inset = 0.5 ** self._rng.uniform(*settings.inset_exponents, uniform.shape)
            stretched = np.clip(stretched, inset, 1 - inset)
        is_ordered = [axis.is_ordered for axis in encoding.axes]
        return encoding.map_from_unit_cube(np.where(is_ordered, stretched, uniform))

    @cached_property
    def local_optima(self) -> Floats:
        """Local optima, best first, with one in each of the best branches, shape (n, n_columns)."""
        settings, evaluator, encoding = CANDIDATE_SETTINGS, self.evaluator, self.evaluator.encoding
        branch_rows = label_unique_rows(evaluator.get_active_mask(self._points).astype(float))[0]
        elite_rows = np.arange(len(self.elites))
        rows = np.union1d(elite_rows, branch_rows[: settings.max_branches])
        free_mask = np.zeros((len(rows), len(encoding.axes)), bool)
        free_mask[:, list(encoding.players)] = True
        # Only an elite may leave its branch, or all would converge to the one that starts best.
        free_mask[len(elite_rows) :, list(encoding.parent_columns)] = False
        batch = CandidateBatch(self._points[rows], self._scores[rows], free_mask)
        run_coordinate_ascent(evaluator, batch, free_mask.copy(), settings.sweep_count)
        if not evaluator.is_unconstrained:
            switch_branches(evaluator, batch, elite_rows, self._find_fill_values(batch.points))
            move_forbidden_groups(evaluator, batch, elite_rows, self._rng)
            run_coordinate_ascent(evaluator, batch, free_mask.copy(), settings.sweep_count)
        points = batch.points[np.argsort(-batch.scores, kind="stable")]
        vectors = encoding.deactivate(points)
        return fill_inactive(vectors[label_unique_rows(vectors)[0]], self._find_fill_values(points))

    @cached_property
    def inactive_fill_values(self) -> Floats:
        """Each column's coordinate in the best point where it is active, shape (n_columns,)."""
        return self._find_fill_values(self.local_optima)

    def choose_starts(self, design: CoalitionDesign) -> tuple[Ints, CandidateBatch]:
        """Choose each coalition's starting points: its best blends that lie far apart.

        Shapley values weight every coalition size equally, so every size gets the same effort.

        Args:
            design: The coalitions.

        Returns:
            Each start's coalition index, shape (n_starts,), and the starts.
        """
        settings, evaluator = CANDIDATE_SETTINGS, self.evaluator
        sizes = count_members(design.coalitions.masks)
        size_counts = np.bincount(sizes)
        min_effort, start_counts = settings.min_effort, np.array(settings.start_count)
        if evaluator.use_dense_search:
            min_effort = settings.min_dense_effort
        elif evaluator.is_unconstrained and not evaluator.refinable_mask.any():
            # With exact lines, one ascent solves a singleton, and large coalitions inherit optima.
            min_effort = settings.min_exact_effort
            start_counts = np.select(
                [sizes <= 1, sizes <= settings.max_small_coalition],
                [0.0, settings.start_count],
                settings.exact_start_count,
            )
        effort = max(len(sizes), min_effort) / len(size_counts) / size_counts[sizes] * (sizes > 0)
        seeds, scores = self._score_seeds(design, effort)
        counts = np.clip(np.rint(start_counts * effort), 1, settings.max_starts)
        is_ordered = np.array([axis.is_ordered for axis in evaluator.encoding.axes], bool)
        low, high = evaluator.bounds
        positions = seeds / np.where(is_ordered & (high > low), high - low, 1.0)
        rows, indices = _select_diverse_seeds(scores, counts, positions, design.free_mask)
        points = np.where(design.free_mask[rows], seeds[indices], evaluator.baseline)
        return rows, CandidateBatch(points, scores[rows, indices], design.search_mask[rows])

    def _score_seeds(self, design: CoalitionDesign, effort: Floats) -> tuple[Floats, Floats]:
        """Collect seed vectors, and score their blends with the baseline.

        Args:
            design: The coalitions.
            effort: Relative work per coalition, shape (n_coalitions,).

        Returns:
            The seeds, shape (n_seeds, n_columns), and the scores, shape (n_coalitions, n_seeds),
            which are -inf for a blend that was not tried.
        """
        settings, evaluator = CANDIDATE_SETTINGS, self.evaluator
        if evaluator.has_fast_coalitions(design):
            known = [self.elites] if design.is_exact else [self.local_optima, self.elites]
            has_ascent = evaluator.ascent_mask.any()
            samples = self.sample_points(
                settings.ascent_seed_count if has_ascent else settings.batched_seed_count
            )
            seeds = np.vstack([evaluator.baseline, *known, samples])
            return seeds, evaluator.predict_coalitions(seeds, design).T
        known = [evaluator.baseline[None], self.local_optima, self.elites, self._kernel_centers]
        count = settings.dense_seed_count if evaluator.use_dense_search else settings.seed_count
        if evaluator.ascent_mask.any() and len(effort) > settings.min_effort:
            count = settings.ascent_blend_count
            # The local optima include each branch's best, which no ascent reaches from another.
            optima = self.local_optima[: count if evaluator.is_unconstrained else None]
            known = [evaluator.baseline[None], optima, self.elites[: count // 2]]
        counts = count * np.minimum(effort, settings.max_seed_effort)
        seeds = np.vstack([*known, self.sample_points(int(counts.max()))])
        scores = np.full((len(effort), len(seeds)), -np.inf)
        rows, indices = np.nonzero(np.arange(len(seeds)) < sum(map(len, known)) + counts[:, None])
        scores[rows, indices] = evaluator.predict_blends(design.free_mask, rows, seeds, indices)
        return seeds, scores

    @cached_property
    def _kernel_centers(self) -> Floats:
        """The surrogate's best kernel centers, if it has any, shape (n, n_columns)."""
        settings, problem = CANDIDATE_SETTINGS, self.evaluator.problem
        if not isinstance(model := problem.surrogate, HasKernelCenters):
            return self._points[:0]
        grids = [axis.build_grid(settings.center_grid_size) for axis in problem.encoding.axes]
        centers = np.column_stack([model.get_kernel_centers(*pair) for pair in enumerate(grids)])
        centers = np.where([len(grid) > 1 for grid in grids], centers, problem.baseline)
        scores = self.evaluator.compute_scores(centers)
        # With a wide kernel few centers beat the elites; with a narrow one many do.
        count = np.count_nonzero(scores > self._scores[len(self.elites) - 1])
        return centers[
            np.argsort(-scores, kind="stable")[: min(count, settings.max_kernel_centers)]
        ]

    def _find_fill_values(self, optima: Floats) -> Floats:
        """Take each column's first active value in `optima`, shape (n, n_columns), or a sample."""
        points = np.vstack([optima, self._points[: CANDIDATE_SETTINGS.sample_size]])
        first_active = self.evaluator.get_active_mask(points).argmax(axis=0)
        return points[first_active, np.arange(points.shape[1])]


def _project_observed(problem: Problem) -> Floats:
    """Fill the trials and move them into the allowed ranges; shape (n_observed, n_columns).

    A value between two steps is unchanged, because it was evaluated.
    """
    points = fill_inactive(problem.observed, problem.baseline).copy()
    for column, axis in enumerate(problem.encoding.axes):
        values = points[:, column]
        if axis.size == 1:
            values[:] = problem.baseline[column]
        elif isinstance(axis, NumberAxis):
            is_outside = (values < axis.span[0]) | (values > axis.span[1])
            values[is_outside] = axis.snap_coordinates(values[is_outside])
        else:
            values[:] = axis.snap_coordinates(values)
    return points


def _select_diverse_seeds(
    scores: Floats, counts: Floats, positions: Floats, free_mask: Bools
) -> Ints:
    """Greedily select each coalition's best seed, then the best ones far from those selected.

    Args:
        scores: Blend scores, shape (n_coalitions, n_seeds).
        counts: Maximum number of seeds per coalition, shape (n_coalitions,).
        positions: The seeds, scaled to ranges of width 1, shape (n_seeds, n_columns).
        free_mask: The columns over which distances are measured, shape (n_coalitions, n_columns).

    Returns:
        Coalition indices and seed indices, shape (2, n_selected).
    """
    min_square = CANDIDATE_SETTINGS.min_start_distance**2
    selections = [np.array([np.arange(len(scores)), scores.argmax(axis=1)])]
    for rank in range(1, CANDIDATE_SETTINGS.max_starts):
        needs_more = counts[selections[-1][0]] > rank
        if not needs_more.any():
            break
        (rows, previous_indices), scores = selections[-1][:, needs_more], scores[needs_more]
        mask, previous = free_mask[rows].astype(float), positions[previous_indices]
        squares = mask @ (positions**2).T - 2 * (mask * previous) @ positions.T
        thresholds = min_square * mask.sum(axis=1) - (mask * previous**2).sum(axis=1)
        scores = np.where(squares < thresholds[:, None], -np.inf, scores)
        has_seed = np.isfinite(scores.max(axis=1))
        scores = scores[has_seed]
        selections.append(np.array([rows[has_seed], scores.argmax(axis=1)]))
    return np.hstack(selections)
