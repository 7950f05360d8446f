"""A joint search for the best configuration of every coalition.

Each coalition ascends from its best blends of the initial candidates with the baseline. Coalitions
that differ by one player then exchange their optima, and those that gain ascend again. All of them
move in lockstep, so the surrogate receives few, large batches.
"""

import math
from dataclasses import replace

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_plugins._utils.runtime import track_progress
from xbo_plugins.search.candidates import InitialCandidates
from xbo_plugins.search.evaluator import build_cartesian_product
from xbo_plugins.search.local import (
    CandidateBatch,
    move_forbidden_groups,
    perturb_candidates,
    refine_candidates,
    run_coordinate_ascent,
    switch_branches,
)
from xbo_plugins.search.settings import COALITION_SEARCH_SETTINGS
from xbo_plugins.shapley.coalitions import ExactCoalitions, count_members
from xbo_plugins.shapley.design import NO_GROUP, CoalitionDesign


def find_coalition_optima(candidates: InitialCandidates, design: CoalitionDesign) -> CandidateBatch:
    """Find one optimum per coalition of `design`, starting from `candidates`.

    A player that the surrogate provably ignores is left out of the search, which halves it.
    """
    indices, coalitions = design.group_indices, design.coalitions
    is_relevant = (indices != NO_GROUP) & ~candidates.evaluator.ignored_mask
    groups = np.unique(indices[is_relevant])
    if not isinstance(coalitions, ExactCoalitions) or len(groups) == coalitions.player_count:
        return CoalitionSearch(candidates, design).find_optima()
    reduced = replace(
        design,
        coalitions=ExactCoalitions(len(groups)),
        group_indices=np.where(is_relevant, np.searchsorted(groups, indices), NO_GROUP),
    )
    optima = CoalitionSearch(candidates, reduced).find_optima()
    return optima[coalitions.membership[:, groups] @ (1 << np.arange(len(groups)))]


class CoalitionSearch:
    """The state of one search.

    Args:
        candidates: The initial points, with the evaluator that scores them.
        design: The coalitions to optimize.
    """

    def __init__(self, candidates: InitialCandidates, design: CoalitionDesign) -> None:
        evaluator, count = candidates.evaluator, len(design.free_mask)
        self._evaluator, self._design, self._candidates = evaluator, design, candidates
        self._rng = evaluator.problem.create_rng("search")
        self._sizes = count_members(design.coalitions.masks)
        points = np.tile(evaluator.baseline, (count, 1))
        scores = evaluator.compute_scores(points[:1]).repeat(count)
        self._best = CandidateBatch(points, scores, design.search_mask)
        self._stale_mask = np.zeros(points.shape, bool)
        # The scores at the last propagation to subsets, and after the last joint moves.
        self._propagated_scores, self._joint_move_scores = scores.copy(), np.full(count, -np.inf)

    def find_optima(self) -> CandidateBatch:
        """Return one optimum per coalition. None scores lower than that of a listed subset."""
        evaluator, coalitions, best = self._evaluator, self._design.coalitions, self._best
        axes, limit = evaluator.encoding.axes, COALITION_SEARCH_SETTINGS.max_enumerated_configs
        config_count = math.prod(float(axes[column].size) for column in self._design.player_columns)
        stages = [self._enumerate_configs]
        if config_count > limit or not isinstance(coalitions, ExactCoalitions):
            cycle = [self._improve_optima, self._improve_optima, self._refine_optima]
            second_cycle = [self._perturb_optima, *cycle] if evaluator.use_dense_search else []
            stages = [self._ascend_from_starts, *cycle, *second_cycle, self._propagate_until_stable]
        for stage in track_progress(stages, "Searching"):
            stage()
        # A player that gains only rounding error returns to the baseline.
        subsets = coalitions.find_best_subsets(best.scores - self._sizes * evaluator.rounding_error)
        return CandidateBatch(best.points[subsets], best.scores, best.free_mask)

    def _enumerate_configs(self) -> None:
        evaluator, columns = self._evaluator, self._design.player_columns
        limit = COALITION_SEARCH_SETTINGS.max_enumerated_configs
        is_player = self._design.group_indices != NO_GROUP
        grids = [
            np.union1d(axis.build_grid(limit) if is_free else [], coordinate)
            for axis, coordinate, is_free in zip(
                evaluator.encoding.axes, evaluator.baseline, is_player, strict=True
            )
        ]
        elites = np.where(is_player, self._candidates.elites, evaluator.baseline)
        points = np.vstack([build_cartesian_product(grids), elites])
        is_changed = (points != evaluator.baseline)[:, columns]
        masks = np.bitwise_or.reduce(is_changed * 1 << self._design.group_indices[columns], axis=1)
        self._best.accept_improvements(masks, points, evaluator.compute_scores(points))
        self._propagate_to_supersets()

    def _ascend_from_starts(self) -> None:
        rows, starts = self._candidates.choose_starts(self._design)
        stale_mask = starts.free_mask.copy()
        sweep_count = 2 if self._evaluator.use_dense_search else 1
        run_coordinate_ascent(self._evaluator, starts, stale_mask, sweep_count)
        self._best.accept_improvements(rows, starts.points, starts.scores)
        accepted = np.flatnonzero(starts.scores == self._best.scores[rows])
        self._stale_mask[rows[accepted]] = stale_mask[accepted]

    def _improve_optima(self) -> None:
        evaluator, best, previous_scores = self._evaluator, self._best, self._best.scores.copy()
        self._propagate_to_subsets()
        self._propagate_to_supersets()
        if not evaluator.is_unconstrained:
            rows = np.flatnonzero(best.scores > self._joint_move_scores + evaluator.tolerance)
            if evaluator.encoding.parent_columns:
                switch_branches(evaluator, best, rows, self._candidates.inactive_fill_values)
            move_forbidden_groups(evaluator, best, rows, self._rng)
            self._joint_move_scores = best.scores.copy()
        self._mark_stale(previous_scores)
        run_coordinate_ascent(evaluator, best, self._stale_mask, sweep_count=1)

    def _refine_optima(self) -> None:
        evaluator, previous_scores = self._evaluator, self._best.scores.copy()
        is_precise = self._sizes <= COALITION_SEARCH_SETTINGS.max_precise_size
        tolerances = np.where(is_precise, evaluator.rounding_error, evaluator.tolerance)
        refine_candidates(evaluator, self._best, tolerances)
        self._mark_stale(previous_scores)

    def _perturb_optima(self) -> None:
        evaluator, previous_scores = self._evaluator, self._best.scores.copy()
        rows = np.arange(len(previous_scores))
        perturb_candidates(evaluator, self._best, rows, evaluator.refinable_mask, self._rng)
        self._mark_stale(previous_scores)

    def _propagate_until_stable(self) -> None:
        """Exchange optima until none gains. A null player then contributes exactly 0."""
        for _ in range(self._design.coalitions.player_count + 1):
            self._propagate_to_supersets()
            if not self._propagate_to_subsets():
                return
        self._propagate_to_supersets()

    def _mark_stale(self, previous_scores: Floats) -> None:
        """Mark the lines of coalitions that gained on `previous_scores`, shape (n_coalitions,)."""
        has_gained = self._best.scores > previous_scores + self._evaluator.tolerance
        self._stale_mask[has_gained] = self._best.free_mask[has_gained]

    def _propagate_to_supersets(self) -> None:
        best, subsets = self._best, self._design.coalitions.find_best_subsets(self._best.scores)
        best.points[:], best.scores[:] = best.points[subsets], best.scores[subsets]

    def _propagate_to_subsets(self) -> bool:
        """Propose each new optimum, less one player, to that subset; return whether any gained."""
        evaluator, best, free_mask = self._evaluator, self._best, self._design.free_mask
        smaller, larger = self._design.coalitions.adjacent_pairs
        is_new = (best.scores > self._propagated_scores)[larger]
        is_new &= best.scores[larger] > best.scores[smaller]
        smaller, larger = smaller[is_new], larger[is_new]
        self._propagated_scores = best.scores.copy()
        if evaluator.is_unconstrained and evaluator.ascent_mask.any():
            # The ascent has converged, so only another basin or a tie can improve on its optimum.
            distances = np.abs(best.points[larger] - best.points[smaller]) * free_mask[smaller]
            radii = COALITION_SEARCH_SETTINGS.basin_radius * evaluator.grid_spacing
            is_kept = (distances > radii * evaluator.refinable_mask).any(axis=1)
            is_kept |= best.scores[larger] < best.scores[smaller] + evaluator.tolerance
            smaller, larger = smaller[is_kept], larger[is_kept]
        scores = evaluator.predict_blends(free_mask, smaller, best.points, larger)
        gains = np.flatnonzero(scores > best.scores[smaller])
        points = np.where(free_mask[smaller[gains]], best.points[larger[gains]], evaluator.baseline)
        return len(best.accept_improvements(smaller[gains], points, scores[gains])) > 0
