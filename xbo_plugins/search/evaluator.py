"""Batched scoring of points, lines and coalitions, by the fastest method a surrogate supports."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.protocols import Prediction, SupportsAxisSweep
from xbo_adapters.space.axis import NumberAxis
from xbo_adapters.space.constraints import find_forbidden_groups
from xbo_plugins.search.problem import Problem
from xbo_plugins.search.settings import EVALUATOR_SETTINGS
from xbo_plugins.shapley.coalitions import ExactCoalitions
from xbo_plugins.shapley.design import CoalitionDesign
from xbo_plugins.surrogates.base import (
    Ascent,
    Feasibility,
    IgnoresColumns,
    PiecewiseConstant,
    PredictsCoalitions,
    SupportsAscent,
)


class Line(NamedTuple):
    """Scores as one column of a vector varies.

    Attributes:
        grid: The column's increasing coordinates, shape (n_points,).
        scores: The scores at `grid`, shape (n_points,).
        start_index: The index of the unchanged vector.
    """

    grid: Floats
    scores: Floats
    start_index: int

    @property
    def losses(self) -> Floats:
        """The unchanged vector's score less each of `scores`; NaN where both are infeasible."""
        with np.errstate(invalid="ignore"):
            return self.scores[self.start_index] - self.scores


class ScoreEvaluator:
    """Scores filled vectors for maximization. An infeasible vector scores -inf.

    Args:
        problem: The surrogate and its space.
        sign: Factor on the scores; -1 turns a maximization into a search for the worst score.
        feasibility: If given, vectors predicted to fail are infeasible, like forbidden ones.

    Attributes:
        forbidden_groups: Groups of columns that forbidden clauses couple.
        is_unconstrained: Whether the space has neither conditions nor forbidden clauses.
        use_dense_search: Whether to use finer grids and more starts. A true function may have far
            narrower features than a fitted model, and with few players there is time to find them.
        rounding_error: Gains up to this size are floating-point error. Set by `calibrate`.
        tolerance: Gains up to this size are negligible. Set by `calibrate`.
    """

    def __init__(
        self, problem: Problem, sign: float = 1.0, *, feasibility: Feasibility | None = None
    ) -> None:
        self.problem, self.sign, self.feasibility = problem, sign, feasibility
        self.encoding, self.baseline = problem.encoding, problem.baseline
        self.forbidden_groups = find_forbidden_groups(self.encoding)
        self._coupled_columns = self.encoding.parent_columns.union(
            *(group.tolist() for group in self.forbidden_groups)
        )
        self.is_unconstrained = not self._coupled_columns
        model = problem.surrogate
        self._sweep_model = model if isinstance(model, SupportsAxisSweep) else None
        self._step_model = model if isinstance(model, PiecewiseConstant) else None
        self._coalition_model = None
        if isinstance(model, PredictsCoalitions) and self.is_unconstrained and not feasibility:
            self._coalition_model = model
        is_small = len(self.encoding.players) <= EVALUATOR_SETTINGS.max_dense_search_players
        self.use_dense_search = is_small and self._sweep_model is None
        self.rounding_error = self.tolerance = 0.0

    def calibrate(self, scores: Floats) -> None:
        """Set the tolerances from decreasing `scores` of a sample of the space, shape (n,)."""
        settings, best, median = EVALUATOR_SETTINGS, scores[0], scores[len(scores) // 2]
        self.rounding_error = max(
            settings.relative_error * max(abs(best), abs(median)),
            settings.cancellation_error * (best - median),
        )
        self.tolerance = max(settings.negligible_gain * (best - median), self.rounding_error)

    @cached_property
    def grids(self) -> list[Floats]:
        """Per column, the increasing coordinates that a line search tries."""
        return [self._build_search_grid(column) for column in range(len(self.baseline))]

    @cached_property
    def refinable_mask(self) -> Bools:
        """The columns that may have better values between their grid points, shape (n_columns,)."""
        return np.array(
            [
                len(self.grids[column]) < axis.size and not self._has_exact_grid(column)
                for column, axis in enumerate(self.encoding.axes)
            ],
            bool,
        )

    @cached_property
    def ascent_mask(self) -> Bools:
        """The columns that the surrogate's own ascent optimizes, shape (n_columns,)."""
        mask = np.zeros(len(self.baseline), bool)
        if isinstance(self.problem.surrogate, SupportsAscent) and not self.feasibility:
            mask[list(set(self.encoding.players) - self._coupled_columns)] = True
        return mask

    @cached_property
    def ignored_mask(self) -> Bools:
        """The columns that provably change neither score nor feasibility, shape (n_columns,)."""
        mask, model = np.zeros(len(self.baseline), bool), self.problem.surrogate
        if isinstance(model, IgnoresColumns) and not self.feasibility:
            mask[list(model.ignored_columns - self._coupled_columns)] = True
        return mask

    def ascend(self, filled: Floats, free_mask: Bools) -> Floats:
        """Propose local optima with the surrogate's own ascent.

        Args:
            filled: Allowed, filled vectors, shape (n, n_columns).
            free_mask: The columns to optimize, within `ascent_mask`, shape (n, n_columns).

        Returns:
            Filled vectors, shape (n, n_columns).
        """
        vectors = self.encoding.deactivate(filled)
        is_free = free_mask & ~np.isnan(vectors)
        return np.where(is_free, self._ascent(vectors, is_free), filled)

    @cached_property
    def _ascent(self) -> Ascent:
        model, size = self.problem.surrogate, EVALUATOR_SETTINGS.lattice_size
        assert isinstance(model, SupportsAscent)
        grids = {column: self.grids[column] for column in np.flatnonzero(self.ascent_mask).tolist()}
        lattices = {
            column: self.encoding.axes[column].build_grid(size)
            for column in grids
            if self.refinable_mask[column]
        }
        return model.create_ascent(grids, lattices, self.sign)

    @cached_property
    def stepped_axes(self) -> dict[int, NumberAxis]:
        """The refinable axes that are not continuous, by column."""
        return {
            column: axis
            for column, axis in enumerate(self.encoding.axes)
            if self.refinable_mask[column] and isinstance(axis, NumberAxis) and axis.step
        }

    @cached_property
    def bounds(self) -> Floats:
        """The lowest and highest coordinates of the grids, shape (2, n_columns)."""
        return np.array([grid[[0, -1]] for grid in self.grids]).T

    @cached_property
    def grid_spacing(self) -> Floats:
        """The spacing of an even grid in each column, shape (n_columns,)."""
        return (self.bounds[1] - self.bounds[0]) / (EVALUATOR_SETTINGS.grid_size - 1)

    def apply_moves(self, filled: Floats, moves: Floats) -> Floats:
        """Return the valid coordinates nearest to `filled + moves`, shape (..., n_columns).

        A coordinate whose move is 0 is unchanged, even if it lies between two steps.
        """
        moved = np.clip(filled + moves, *self.bounds)
        for column, axis in self.stepped_axes.items():
            moved[..., column] = axis.snap_coordinates(moved[..., column])
        return np.where(moves == 0, filled, moved)

    def get_active_mask(self, filled: Floats) -> Bools:
        """Mark the active columns of `filled`, shape (n_columns,) or (n, n_columns).

        Vectors with equal masks are in the same *branch* of the space.
        """
        return ~np.isnan(self.encoding.deactivate(np.atleast_2d(filled))).reshape(filled.shape)

    def is_feasible(self, filled: Floats) -> Bools:
        """Test each row of `filled`, shape (n, n_columns); the result has shape (n,)."""
        vectors = self.encoding.deactivate(filled)
        is_allowed = self.encoding.is_allowed(vectors)
        return is_allowed & ~self.feasibility.is_unsafe(vectors) if self.feasibility else is_allowed

    def compute_scores(self, filled: Floats) -> Floats:
        """Return signed mean scores, shape (n,), of `filled`, shape (n, n_columns)."""
        return self._apply_sign(self.problem.compute_scores(filled, self.feasibility))

    def predict(self, filled: Floats) -> Prediction:
        """Predict scores with their uncertainty. `sign` is not applied.

        Args:
            filled: Filled vectors, shape (n, n_columns).

        Returns:
            Means and bands, each of shape (n,); all are -inf for an infeasible vector.
        """
        bands = np.full((3, len(filled)), -np.inf)
        if (mask := self.is_feasible(filled)).any():
            bands[:, mask] = self.problem.surrogate.predict(self.encoding.deactivate(filled[mask]))
        bands[:, ~np.isfinite(bands).all(axis=0)] = -np.inf
        return Prediction(*bands)

    def predict_along_axis(self, filled: Floats, column: int, grid: Floats) -> Floats:
        """Score many vectors as one column varies.

        Args:
            filled: Allowed, filled vectors in which `column` is active, shape (n, n_columns).
            column: The column to vary.
            grid: Its coordinates, shape (n_points,).

        Returns:
            Signed scores, shape (n, n_points).
        """
        if self._sweep_model and column not in self._coupled_columns and not self.feasibility:
            vectors = self.encoding.deactivate(filled)
            scores = self._sweep_model.predict_along_axis(vectors, column, grid)
            return scores if self.sign > 0 else -scores
        scores = np.empty((len(filled), len(grid)))
        for batch in iter_batches(len(filled), len(grid) * filled.shape[1]):
            points = vary_column(filled[batch], column, grid)
            scores[batch] = self.compute_scores(points).reshape(-1, len(grid))
        return scores

    def compute_lines(
        self, vector: Floats, columns: Iterable[int] | None = None
    ) -> dict[int, Line]:
        """Score one vector as each of several columns varies in turn.

        Args:
            vector: A filled vector, shape (n_columns,).
            columns: The columns to vary; by default, the vector's active players.

        Returns:
            A line of signed scores per column, on a grid that is finer near `vector`.
        """
        encoding = self.encoding
        if columns is None:
            active_columns = np.flatnonzero(self.get_active_mask(vector))
            columns = np.intersect1d(encoding.players, active_columns).tolist()
        grids = {column: self._build_line_grid(column, vector[column]) for column in columns}
        scores, deactivated = {}, encoding.deactivate(vector[None])
        is_stacked = self.ascent_mask.any() and len(grids) <= EVALUATOR_SETTINGS.max_stacked_lines
        for column, grid in grids.items():
            if self._sweep_model and not is_stacked and column not in encoding.parent_columns:
                swept = self._sweep_model.predict_along_axis(deactivated, column, grid)[0]
                scores[column] = self._apply_sign(swept)
                if self.feasibility or encoding.has_forbidden:
                    scores[column][~self.is_feasible(vary_column(vector, column, grid))] = -np.inf
        if remaining := {column: grid for column, grid in grids.items() if column not in scores}:
            points, offsets = _stack_lines(vector, remaining)
            scores |= zip(remaining, np.split(self.compute_scores(points), offsets), strict=True)
        return {
            column: Line(grid, scores[column], int(np.abs(grid - vector[column]).argmin()))
            for column, grid in grids.items()
        }

    def predict_lines(self, vector: Floats, grids: dict[int, Floats]) -> dict[int, Prediction]:
        """Apply `predict` to one vector as each of several columns varies in turn.

        Args:
            vector: A filled vector, shape (n_columns,).
            grids: Per column, its coordinates, shape (n_points,).

        Returns:
            Per column, a prediction of shape (n_points,).
        """
        points, offsets = _stack_lines(vector, grids)
        parts = np.split(np.array(self.predict(points)), offsets, axis=1)
        return {column: Prediction(*part) for column, part in zip(grids, parts, strict=True)}

    def has_fast_coalitions(self, design: CoalitionDesign) -> bool:
        """Return whether scoring all of `design`'s coalitions costs little more than one."""
        return self._coalition_model is not None and isinstance(design.coalitions, ExactCoalitions)

    def predict_blends(
        self, free_mask: Bools, coalition_indices: Ints, sources: Floats, source_indices: Ints
    ) -> Floats:
        """Score blends: the baseline with one coalition's columns taken from one source.

        Args:
            free_mask: Each coalition's columns, shape (n_coalitions, n_columns).
            coalition_indices: Each blend's row of `free_mask`, shape (n,).
            sources: Filled vectors, shape (n_sources, n_columns).
            source_indices: Each blend's row of `sources`, shape (n,).

        Returns:
            Signed scores, shape (n,).
        """
        scores = np.empty(len(coalition_indices))
        for batch in iter_batches(len(scores), len(self.baseline)):
            mask, values = free_mask[coalition_indices[batch]], sources[source_indices[batch]]
            scores[batch] = self.compute_scores(np.where(mask, values, self.baseline))
        return scores

    def predict_coalitions(self, filled: Floats, design: CoalitionDesign) -> Floats:
        """Score the blend of every vector with the baseline for every coalition.

        Args:
            filled: Filled vectors, shape (n, n_columns).
            design: The coalitions.

        Returns:
            Signed scores, shape (n, n_coalitions).
        """
        free_mask, group_indices = design.free_mask, design.group_indices
        if self._coalition_model and self.has_fast_coalitions(design):
            return self.sign * self._coalition_model.predict_coalitions(
                filled, self.baseline, group_indices, design.coalitions.player_count
            )
        rows, coalitions = np.indices((len(filled), len(free_mask))).reshape(2, -1)
        if not (self.encoding.parent_columns and isinstance(design.coalitions, ExactCoalitions)):
            return self.predict_blends(free_mask, coalitions, filled, rows).reshape(len(filled), -1)
        # A coalition scores the same without its inactive members, and most coalitions have some.
        members = free_mask[coalitions]
        members = members & self.get_active_mask(np.where(members, filled[rows], self.baseline))
        reduced = np.bitwise_or.reduce(members << np.maximum(group_indices, 0), axis=1)
        scores, distinct = np.empty(len(rows)), reduced == coalitions
        scores[distinct] = self.predict_blends(free_mask, reduced[distinct], filled, rows[distinct])
        return scores[rows * len(free_mask) + reduced].reshape(len(filled), -1)

    def _apply_sign(self, scores: Floats) -> Floats:
        """Multiply `scores`, shape (n,), by `sign`; non-finite ones become -inf."""
        return np.where(np.isfinite(scores), self.sign * scores, -np.inf)

    def _has_exact_grid(self, column: int) -> bool:
        return self._step_model is not None and column not in self._coupled_columns

    def _build_search_grid(self, column: int) -> Floats:
        settings, axis = EVALUATOR_SETTINGS, self.encoding.axes[column]
        if not isinstance(axis, NumberAxis) or axis.size <= settings.max_enumerated_values:
            return axis.build_grid(settings.max_enumerated_values)
        if self._step_model and self._has_exact_grid(column):
            return self._step_model.get_step_coordinates(column, axis)
        if not self.use_dense_search:
            return axis.build_grid(settings.grid_size)
        offsets = 0.5 ** np.array(settings.boundary_exponents)
        near_bounds = axis.map_from_unit_interval(np.concatenate([offsets, 1 - offsets]))
        return np.union1d(axis.build_grid(2 * settings.grid_size - 1), near_bounds)

    def _build_line_grid(self, column: int, start: float) -> Floats:
        settings, axis = EVALUATOR_SETTINGS, self.encoding.axes[column]
        grid = self._profile_grids[column]
        if isinstance(axis, NumberAxis) and axis.size > len(grid):
            offsets = np.array(settings.profile_offsets) * (grid[-1] - grid[0])
            nearby = axis.snap_coordinates(np.concatenate([start - offsets, start + offsets]))
            grid = np.concatenate([grid, nearby])
        grid = grid[np.abs(grid - start) > settings.duplicate_distance]
        return np.array(sorted({*grid.tolist(), start}))

    @cached_property
    def _profile_grids(self) -> list[Floats]:
        return [axis.build_grid(EVALUATOR_SETTINGS.profile_size) for axis in self.encoding.axes]


def iter_batches(item_count: int, elements_per_item: int) -> Iterator[slice]:
    """Slice `item_count` items of `elements_per_item` numbers each into memory-bounded batches."""
    size = max(EVALUATOR_SETTINGS.max_batch_elements // max(elements_per_item, 1), 1)
    return (slice(start, start + size) for start in range(0, item_count, size))


def vary_column(vector: Floats, column: int, coordinates: Floats) -> Floats:
    """Copy each vector once per coordinate.

    Args:
        vector: One vector, shape (n_columns,), or several, shape (n, n_columns).
        column: The column that takes the coordinates.
        coordinates: Shape (n_points,).

    Returns:
        The copies, grouped by vector, shape (n * n_points, n_columns).
    """
    vectors = np.atleast_2d(vector)
    points = np.repeat(vectors, len(coordinates), axis=0)
    points[:, column] = np.tile(coordinates, len(vectors))
    return points


def build_cartesian_product(grids: Sequence[Floats]) -> Floats:
    """Combine one-dimensional `grids` in row-major order; shape (n_combinations, len(grids))."""
    product = np.tile([float(grid[0]) for grid in grids], (math.prod(map(len, grids)), 1))
    # NumPy limits the number of dimensions, so single-valued grids stay out of the mesh.
    columns = [column for column, grid in enumerate(grids) if len(grid) > 1]
    mesh = np.meshgrid(*(grids[column] for column in columns), indexing="ij")
    product.T[columns] = np.reshape(mesh, (len(columns), len(product)))
    return product


def _stack_lines(vector: Floats, grids: dict[int, Floats]) -> tuple[Floats, Ints]:
    """Return the lines' points through `vector`, shape (n, n_columns), and the split offsets."""
    lengths = [len(grid) for grid in grids.values()]
    points = np.tile(vector, (sum(lengths), 1))
    points[np.arange(len(points)), np.repeat(list(grids), lengths)] = np.hstack([*grids.values()])
    return points, np.cumsum(lengths)[:-1]
