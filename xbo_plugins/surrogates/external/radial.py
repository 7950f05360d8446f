"""The compiled posterior mean of a GP with an RBF or Matérn kernel."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.protocols import ModelInput, Prediction
from xbo_plugins._utils.runtime import jit_compile
from xbo_plugins.surrogates.base import (
    ScoreTransform,
    build_inactive_input_error,
    build_prediction,
    compute_features,
    compute_grid_features,
)

# By smoothness, the a and b of the Matérn kernel (1 + a·r + b·r²)·exp(-r). Infinity is RBF.
MATERN_COEFFICIENTS = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3), math.inf: (0.0, 0.0)}

# Compile-time constants of `_approximate_decay`. Beyond _MAX_EXPONENT, exp(-x) is negligible.
_MAX_EXPONENT, _SQUARING_COUNT = 40.0, 8


class RadialKernelModel:
    """`offset` + Σ weight × kernel(distance to a point), with a kernel that is 1 at distance 0.

    Args:
        points: Kernel centers in feature units, shape (m, k) for k inputs.
        weights: Kernel weights, shape (m,).
        length_scales: A scalar or shape (k,), in feature units.
        smoothness: The Matérn ν, a key of `MATERN_COEFFICIENTS`.
        inputs: The definition of each feature.
        to_score: The map from outputs to scores.
        predict_std: Maps features, shape (n, k), to the outputs' standard deviations, shape (n,).
        offset: A constant added to every output.
    """

    def __init__(
        self,
        points: Floats,
        weights: Floats,
        length_scales: ArrayLike,
        smoothness: float,
        inputs: Sequence[ModelInput],
        to_score: ScoreTransform,
        *,
        predict_std: Callable[[Floats], Floats],
        offset: float = 0.0,
    ) -> None:
        self._inputs, self._to_score, self._predict_std = tuple(inputs), to_score, predict_std
        self._is_rbf, self._offset = math.isinf(smoothness), offset
        factor = math.sqrt(0.5 if self._is_rbf else 2 * smoothness)
        self._scale = np.broadcast_to(factor / np.asarray(length_scales, float), len(inputs))
        self._points = np.ascontiguousarray((points * self._scale).T)
        weights = np.ascontiguousarray(weights, float)
        self._kernel_arguments = weights, self._is_rbf, *MATERN_COEFFICIENTS[smoothness]

    def predict_mean(self, vectors: Floats) -> Floats:
        """See `Surrogate.predict_mean`."""
        features = compute_features(self._inputs, vectors)
        return self._to_score(self._compute_outputs(features, {})[:, 0])

    def predict(self, vectors: Floats) -> Prediction:
        """See `Surrogate.predict`."""
        features = compute_features(self._inputs, vectors)
        outputs = self._compute_outputs(features, {})[:, 0]
        return build_prediction(outputs, self._predict_std(features), self._to_score)

    def predict_along_axis(self, vectors: Floats, column: int, grid: Floats) -> Floats:
        """See `SupportsAxisSweep.predict_along_axis`."""
        grid_features = compute_grid_features(self._inputs, column, grid)
        outputs = self._compute_outputs(compute_features(self._inputs, vectors), grid_features)
        scores = self._to_score(outputs.ravel()).reshape(outputs.shape)
        return scores if grid_features else np.repeat(scores, len(grid), axis=1)

    def get_kernel_centers(self, column: int, grid: Floats) -> Floats:
        """See `HasKernelCenters.get_kernel_centers`."""
        grid_features = compute_grid_features(self._inputs, column, grid)
        return grid[self._compute_squared_distances(grid_features).argmin(axis=0)]

    def _compute_squared_distances(self, grid_features: dict[int, Floats]) -> Floats:
        """Compute squared distances in the swept inputs only, shape (g, m); (1, m) if none is."""
        distances = np.zeros((1, self._points.shape[1]))
        for index, values in grid_features.items():
            offsets = values[:, None] * self._scale[index] - self._points[index]
            distances = distances + offsets**2
        return distances

    def _compute_outputs(self, features: Floats, grid_features: dict[int, Floats]) -> Floats:
        """Compute outputs, shape (n, g), for `features` (n, k) with some inputs swept over a grid.

        Squared distances are additive over inputs, so the grid's are computed once for all rows.
        """
        is_fixed = np.ones(len(self._inputs), bool)
        is_fixed[list(grid_features)] = False
        if np.isnan(features).any(where=is_fixed):
            raise build_inactive_input_error("A Gaussian process")
        distances = self._compute_squared_distances(grid_features)
        return self._offset + _sum_kernels(
            features * self._scale,
            np.flatnonzero(is_fixed),
            self._points,
            np.exp(-distances) if self._is_rbf else distances,
            *self._kernel_arguments,
        )


@jit_compile(fastmath=True)
def _sum_kernels(
    features: Floats,
    fixed_inputs: Ints,
    points: Floats,
    grid_terms: Floats,
    weights: Floats,
    is_rbf: bool,
    linear: float,
    quadratic: float,
) -> Floats:
    """Compute weighted kernel sums.

    Args:
        features: Scaled features, shape (n, k).
        fixed_inputs: Indices of the inputs that are not swept.
        points: Scaled kernel centers, shape (k, m).
        grid_terms: The grid's squared distances to the centers, shape (g, m). For an RBF kernel,
            which is a product over inputs, its factors instead.
        weights: Kernel weights, shape (m,).
        is_rbf: Whether the kernel is RBF rather than Matérn.
        linear: The Matérn polynomial's linear coefficient.
        quadratic: Its quadratic coefficient.

    Returns:
        Sums, shape (n, g).
    """
    sums = np.empty((len(features), len(grid_terms)))
    fixed_terms, distances = np.empty(len(weights)), np.empty(len(weights))
    for row in range(len(features)):
        fixed_terms[:] = 0.0
        for index in fixed_inputs:
            value, centers = features[row, index], points[index]
            for j in range(len(weights)):
                fixed_terms[j] += (value - centers[j]) ** 2
        if is_rbf:
            for j in range(len(weights)):
                fixed_terms[j] = weights[j] * _approximate_decay(min(fixed_terms[j], _MAX_EXPONENT))
        for step in range(len(grid_terms)):
            swept_terms, total = grid_terms[step], 0.0
            if is_rbf:
                for j in range(len(weights)):
                    total += fixed_terms[j] * swept_terms[j]
            else:
                for j in range(len(weights)):
                    distances[j] = min(math.sqrt(fixed_terms[j] + swept_terms[j]), _MAX_EXPONENT)
                for j in range(len(weights)):
                    r = distances[j]
                    total += weights[j] * (1 + r * (linear + r * quadratic)) * _approximate_decay(r)
            sums[row, step] = total
    return sums


@jit_compile(fastmath=True, inline="always")
def _approximate_decay(x: float) -> float:
    """Compute exp(-x) to 1e-15 by scaling and squaring, which vectorizes, unlike `math.exp`."""
    y = -x / 2**_SQUARING_COUNT
    expm1 = y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y / 720)))))
    for _ in range(_SQUARING_COUNT):
        expm1 *= 2 + expm1
    return 1 + expm1
