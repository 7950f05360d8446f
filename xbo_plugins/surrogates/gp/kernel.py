"""The correlation between configurations: a product over columns of 1 − w + w·k.

A column's weight w measures its relevance, and k is a Matérn-5/2 correlation, or equality for
unordered choices. Expanding the product gives every order of interaction, each weaker than the
previous one, so the effect of one column in densely sampled regions extrapolates to distant
coalition configurations.

Arrays here are column-major: *points* are unit-interval values or NaN, of shape (c, n) for c kernel
columns, and *positions* are points after input warping and scaling.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.axis import Axis
from xbo_plugins._utils.runtime import jit_compile
from xbo_plugins.surrogates.data import TrainingData
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS


@dataclass(frozen=True, eq=False)
class InputLayout:
    """The kernel's columns: the varying hyperparameters, then the fidelity if there are several.

    Attributes:
        axes: The varying hyperparameters' axes, by vector column.
        target_fidelity: The fidelity to predict at, or None if fidelity is not a kernel column.
    """

    axes: dict[int, Axis]
    target_fidelity: float | None

    @classmethod
    def from_training_data(cls, training: TrainingData) -> Self:
        """Select the columns that vary in the space or the fidelities of `training`."""
        axes = {column: training.encoding.axes[column] for column in training.encoding.players}
        return cls(axes, None if training.is_at_budget.all() else training.target_fidelity)

    @cached_property
    def is_unordered(self) -> Bools:
        """A mask of the kernel columns that are unordered choices, shape (c,)."""
        flags = [not axis.is_ordered for axis in self.axes.values()]
        return np.array(flags if self.target_fidelity is None else [*flags, False], bool)

    def to_points(self, vectors: Floats, fidelities: Floats | None = None) -> Floats:
        """Map `vectors` (n, d) to points, shape (c, n); `fidelities` (n,) default to the target."""
        points = np.empty((len(self.is_unordered), len(vectors)))
        for index, (column, axis) in enumerate(self.axes.items()):
            points[index] = axis.to_unit_interval(vectors[:, column])
        if self.target_fidelity is not None:
            points[-1] = self.target_fidelity if fidelities is None else fidelities
        return points


@dataclass(frozen=True, eq=False)
class Kernel:
    """The product kernel with fixed parameters, each of shape (c,).

    Attributes:
        is_unordered: A mask of the unordered choices.
        weights: Column weights in [0, 1). A column of weight 0 has no effect.
        length_scales: Matérn length scales on the unit interval.
        input_warp_rates: Positive values expand the upper end of a range, negative the lower.
    """

    is_unordered: Bools
    weights: Floats
    length_scales: Floats
    input_warp_rates: Floats

    def to_positions(self, points: Floats, columns: slice = slice(None)) -> Floats:
        """Warp and scale the `points` of the kernel `columns`; the shape stays (c, n)."""
        rates, scales = self._warp_factors[:, columns, None]
        positions = np.multiply(points, rates, order="C")
        np.expm1(positions, out=positions)
        positions *= scales
        np.copyto(positions, points, where=self.is_unordered[columns, None])
        positions[np.isnan(points)] = GP_SETTINGS.inactive_position
        return positions

    def differentiate_positions(self, points: Floats, positions: Floats) -> Floats:
        """Differentiate the `positions` of active `points`, both (c, n), by the warp rates."""
        rates, scales = self._warp_factors[:, :, None]
        return points * (positions + scales) + positions / np.expm1(-rates)

    @cached_property
    def _warp_factors(self) -> Floats:
        """The r and s, shape (2, c), of position = s·(exp(r·point) − 1)."""
        min_rate, rates = GP_SETTINGS.min_input_warp_rate, self.input_warp_rates
        rates = np.where(self.is_unordered | (np.abs(rates) < min_rate), min_rate, rates)
        return np.array([rates, 5**0.5 / self.length_scales / np.expm1(rates)])

    def compute_correlations(
        self,
        left: np.ndarray,
        right: np.ndarray,
        columns: slice = slice(None),
        mask: Bools | bool = True,
    ) -> Floats:
        """Compute the product of the selected columns' factors.

        Args:
            left: Positions of the kernel `columns`, shape (c, n_left).
            right: Positions of the kernel `columns`, shape (c, n_right).
            columns: The kernel columns that `left` and `right` contain.
            mask: The columns among those to include, shape (c,).

        Returns:
            Correlations, shape (n_left, n_right), in the precision of `left` and `right`.
        """
        weights = (self.weights[columns] * mask).astype(left.dtype, copy=False)
        return _compute_correlations(left, right, weights, self.is_unordered[columns], False)

    def compute_upper_correlations(self, positions: Floats, columns: slice = slice(None)) -> Floats:
        """Correlate the `columns` of `positions` (c, n); only the upper triangle is valid."""
        part = positions[columns]
        return _compute_correlations(
            part, part, self.weights[columns], self.is_unordered[columns], True
        )

    def compute_gradients(self, positions: Floats, multipliers: Floats) -> tuple[Floats, Floats]:
        """Differentiate Σ multipliers · log(correlations).

        Args:
            positions: Training positions, shape (c, n).
            multipliers: Shape (n, n), with zeros below the diagonal.

        Returns:
            The gradients with respect to the weights, shape (c,), and `positions`, shape (c, n).
            Both are 0 for a column of weight 0.
        """
        return _compute_gradients(positions, multipliers, self.weights, self.is_unordered)


# exp(−|a − b|) is the smaller of eᵃ/eᵇ and eᵇ/eᵃ, so the inner loops need no exponential. They
# vectorize only with unsigned indices, and a triangle's rows are extended to whole SIMD iterations.


@jit_compile(fastmath=True)
def _compute_correlations(
    left: Floats, right: Floats, weights: Floats, is_unordered: Bools, is_triangle: bool
) -> Floats:
    """See `Kernel.compute_correlations`."""
    count, one, three = right.shape[1], left.dtype.type(1), left.dtype.type(3)
    correlations = np.empty((left.shape[1], count), left.dtype)
    exponentials, reciprocals = _compute_exponentials(right)
    for i in range(left.shape[1]):
        first = max(i - (i - count) % 16, 0) if is_triangle else 0
        start, stop = np.uint64(first), np.uint64(count)
        for j in range(count):
            correlations[i, j] = one
        for column in range(len(weights)):
            weight, x = weights[column], left[column, i]
            if weight == 0:
                continue
            if is_unordered[column]:
                for j in range(start, stop):
                    correlations[i, j] *= one if x == right[column, j] else one - weight
                continue
            exp_x = exponentials[column, i] if is_triangle else math.exp(x)
            rising, falling = weight * exp_x, weight / exp_x
            for j in range(start, stop):
                r = abs(x - right[column, j])
                decay = min(rising * reciprocals[column, j], falling * exponentials[column, j])
                correlations[i, j] *= one - weight + (one + r * (one + r / three)) * decay
    return correlations


@jit_compile(fastmath=True)
def _compute_gradients(
    positions: Floats, multipliers: Floats, weights: Floats, is_unordered: Bools
) -> tuple[Floats, Floats]:
    """See `Kernel.compute_gradients`."""
    weight_gradient, position_gradient = np.empty(len(weights)), np.empty(positions.shape)
    exponentials, reciprocals = _compute_exponentials(positions)
    count = positions.shape[1]
    for column in range(len(weights)):
        weight, total = weights[column], 0.0
        for i in range(count):
            position_gradient[column, i] = 0.0
        for i in range(count if weight else 0):
            start, stop = np.uint64(max(i - (i - count) % 16, 0)), np.uint64(count)
            x, exp_x, exp_minus_x = (
                positions[column, i],
                exponentials[column, i],
                reciprocals[column, i],
            )
            if is_unordered[column]:
                for j in range(start, stop):
                    total -= 0.0 if x == positions[column, j] else multipliers[i, j] / (1 - weight)
                continue
            row_slope = 0.0
            for j in range(start, stop):
                offset = x - positions[column, j]
                r = abs(offset)
                decay = min(exp_x * reciprocals[column, j], exp_minus_x * exponentials[column, j])
                matern_minus_one = (1.0 + r * (1.0 + r / 3.0)) * decay - 1.0
                ratio = multipliers[i, j] / (1.0 + weight * matern_minus_one)
                total += ratio * matern_minus_one
                slope = ratio * offset * (1.0 + r) * decay * (weight / 3.0)
                position_gradient[column, j] += slope
                row_slope += slope
            position_gradient[column, i] -= row_slope
        weight_gradient[column] = total
    return weight_gradient, position_gradient


@jit_compile()
def _compute_exponentials(positions: Floats) -> tuple[Floats, Floats]:
    """Compute exp(positions) and its reciprocal, each of shape (c, n)."""
    exponentials = np.empty(positions.shape, positions.dtype)
    reciprocals = np.empty(positions.shape, positions.dtype)
    for column in range(positions.shape[0]):
        for i in range(positions.shape[1]):
            exponentials[column, i] = math.exp(positions[column, i])
            reciprocals[column, i] = 1.0 / exponentials[column, i]
    return exponentials, reciprocals
