"""Coordinate ascent on a sum of product kernels, such as a GP's latent mean.

The ascent keeps every trial's product of factors. Changing one column divides its factor out and
multiplies another in, so a line search or a Newton step costs as little as one column of one
prediction. It works in single precision, which locates an optimum far more accurately than it
values one: the caller scores the result.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_plugins._utils.runtime import jit_compile
from xbo_plugins.surrogates.gp.kernel import InputLayout, Kernel

Singles = NDArray[np.float32]


@dataclass(frozen=True)
class AscentSettings:
    """Constants of the ascent. Checked against a dense search on the speed benchmark's tasks.

    Attributes:
        max_sweeps: Maximum number of passes over the columns.
        negligible_gain: A pass that gains less, per unit of prior variance on the latent scale,
            ends the ascent.
        line_search_gain: After a pass that gains more, the next one searches whole lines again.
        max_step: Maximum Newton step, in kernel positions (√5 per length scale).
        simd_width: The trials are padded to a multiple of this, so that loops have no remainder.
    """

    max_sweeps: int = 12
    negligible_gain: float = 1e-4
    line_search_gain: float = 0.05
    max_step: float = 0.3
    simd_width: int = 32


ASCENT_SETTINGS = AscentSettings()


class KernelAscent:
    """An `Ascent` that maximizes Σ terms · correlations.

    Args:
        layout: The kernel's c columns.
        kernel: The correlation function.
        centers: The positions of the m trials, shape (c, m).
        terms: Their coefficients, shape (m,).
        grids: See `SupportsAscent.create_ascent`.
        lattices: See `SupportsAscent.create_ascent`.
    """

    def __init__(
        self,
        layout: InputLayout,
        kernel: Kernel,
        centers: Floats,
        terms: Floats,
        grids: dict[int, Floats],
        lattices: dict[int, Floats],
    ) -> None:
        self._layout, self._kernel = layout, kernel
        padding = -len(terms) % ASCENT_SETTINGS.simd_width
        centers = np.pad(centers, ((0, 0), (0, padding))).astype(np.float32)
        self._centers = np.array([centers, np.exp(centers), np.exp(-centers)])
        self._terms = np.pad(terms, (0, padding)).astype(np.float32)
        # All columns' coordinates in one array: first the grids, then the lattices.
        columns = [*layout.axes, *[-1] * (len(centers) - len(layout.axes))]
        lines = [line.get(column, np.empty(0)) for line in (grids, lattices) for column in columns]
        self._coordinates = np.concatenate(lines)
        self._offsets = np.cumsum([0, *map(len, lines)])
        positions = []
        tables: list[np.ndarray] = []
        for index, line in enumerate(lines):
            if not len(line):
                continue
            part = slice(index % len(columns), index % len(columns) + 1)
            points = layout.axes[columns[part.start]].to_unit_interval(line)
            positions.append(kernel.to_positions(points[None], part).astype(np.float32))
            if index < len(columns):
                tables.append(kernel.compute_correlations(positions[-1], centers[part], part))
        self._positions, self._tables = np.hstack(positions)[0], np.vstack(tables)

    def __call__(self, vectors: Floats, free_mask: Bools) -> Floats:
        """See `Ascent`."""
        settings, kernel, columns = ASCENT_SETTINGS, self._kernel, list(self._layout.axes)
        starts = kernel.to_positions(self._layout.to_points(vectors)).T.astype(np.float32, "C")
        is_free = np.zeros(starts.shape, bool)
        is_free[:, : len(columns)] = free_mask[:, columns]
        indices = _ascend(
            starts,
            is_free & (kernel.weights > 0),
            self._centers,
            self._terms,
            kernel.weights.astype(np.float32),
            kernel.is_unordered,
            self._positions,
            self._offsets,
            self._tables,
            (settings.negligible_gain, settings.line_search_gain, settings.max_step),
            settings.max_sweeps,
        )[:, : len(columns)]
        optima = vectors.copy()
        optima[:, columns] = np.where(indices < 0, vectors[:, columns], self._coordinates[indices])
        return optima


@jit_compile(fastmath=True)
def _ascend(
    starts: Singles,
    is_free: Bools,
    centers: Singles,
    terms: Singles,
    weights: Singles,
    is_unordered: Bools,
    positions: Singles,
    offsets: Ints,
    tables: Singles,
    limits: tuple[float, float, float],
    max_sweeps: int,
) -> Ints:
    """Ascend from each start in turn.

    Args:
        starts: Positions, shape (n, c).
        is_free: The columns that each start may change, shape (n, c).
        centers: The trials' positions p, exp(p) and exp(−p), shape (3, c, m).
        terms: The trials' coefficients, shape (m,).
        weights: The kernel's weights, shape (c,).
        is_unordered: The kernel's unordered columns, shape (c,).
        positions: The c grids, then the c lattices, concatenated.
        offsets: Where each of those begins in `positions`, and the end, shape (2c + 1,).
        tables: The factors at the grid points, shape (offsets[c], m).
        limits: `negligible_gain`, `line_search_gain` and `max_step` of `AscentSettings`.
        max_sweeps: See `AscentSettings`.

    Returns:
        The optima as indices into `positions`, shape (n, c); -1 for an unchanged column.
    """
    negligible_gain, line_search_gain, max_step = limits
    column_count, trial_count, zero = len(weights), len(terms), np.float32(0)
    indices = np.empty(starts.shape, np.int64)
    # Per column: its factors, and their first and second derivatives.
    factors = np.empty((3, column_count, trial_count), np.float32)
    products, current = np.empty(trial_count, np.float32), np.empty(column_count, np.float32)
    for column in range(column_count):
        current[column] = -1e30
    for row in range(len(starts)):
        for j in range(trial_count):
            products[j] = terms[j]
        for column in range(column_count):
            indices[row, column], x = -1, starts[row, column]
            if weights[column] > 0:
                if x != current[column]:
                    current[column] = x
                    _fill_factors(factors, centers, column, x, weights, is_unordered)
                for j in range(trial_count):
                    products[j] *= factors[0, column, j]
        searches_lines = True
        for _ in range(max_sweeps):
            sweep_gain = 0.0
            for column in range(column_count):
                first, last = offsets[column_count + column], offsets[column_count + column + 1] - 1
                if not is_free[row, column]:
                    continue
                value, slope, curvature, index = zero, zero, zero, -1
                for j in range(trial_count):
                    value += products[j]
                    products[j] /= factors[0, column, j]
                    slope += products[j] * factors[1, column, j]
                    curvature += products[j] * factors[2, column, j]
                gain, x = 0.0, current[column]
                if first <= last:
                    is_near = abs(slope) < -curvature * max_step
                    step = -slope / curvature if is_near else math.copysign(max_step, slope)
                    index = _find_nearest(positions, first, last, x + step)
                    step = positions[index] - x
                    gain = float(step * (slope + min(curvature, zero) * step / 2))
                if searches_lines or first > last:
                    for point in range(offsets[column], offsets[column + 1]):
                        total = zero
                        for j in range(trial_count):
                            total += products[j] * tables[point, j]
                        if total - value > gain and positions[point] != x:
                            gain, index = float(total - value), point
                if gain > 0:
                    indices[row, column], x = index, positions[index]
                    current[column] = x
                    sweep_gain += gain
                    _fill_factors(factors, centers, column, x, weights, is_unordered)
                for j in range(trial_count):
                    products[j] *= factors[0, column, j]
            if sweep_gain < negligible_gain:
                break
            searches_lines = sweep_gain > line_search_gain
    return indices


@jit_compile(fastmath=True)
def _fill_factors(
    factors: Singles, centers: Singles, column: int, x: float, weights: Singles, is_unordered: Bools
) -> None:
    """Write `column`'s factors at the position `x`, with their derivatives; see `_ascend`."""
    weight, one, three = weights[column], np.float32(1), np.float32(3)
    if is_unordered[column]:
        for j in range(centers.shape[2]):
            factors[0, column, j] = one if x == centers[0, column, j] else one - weight
            factors[1, column, j] = factors[2, column, j] = 0
        return
    rising, falling = weight * math.exp(x) / three, weight * math.exp(-x) / three
    for j in range(centers.shape[2]):
        offset = centers[0, column, j] - x
        r, decay = abs(offset), min(rising * centers[2, column, j], falling * centers[1, column, j])
        factors[0, column, j] = one - weight + (three + r * (three + r)) * decay
        factors[1, column, j] = offset * (one + r) * decay
        factors[2, column, j] = (r * (r - one) - one) * decay


@jit_compile()
def _find_nearest(positions: Singles, first: int, last: int, target: float) -> int:
    """Find the index, from `first` to `last`, of the increasing `positions` nearest to `target`."""
    while last - first > 1:
        middle = (first + last) // 2
        first, last = (middle, last) if positions[middle] < target else (first, middle)
    return first if target - positions[first] < positions[last] - target else last
