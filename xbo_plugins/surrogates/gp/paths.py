"""Joint samples of GPs by pathwise conditioning (Wilson et al. 2020).

A sample is a prior sample from random Fourier features, corrected by its residuals at the training
points. It is linear in the features and in the correlations with the trials, so GPs with the same
kernel share both, and all their samples are one matrix product. Each deviation from the mean is
used twice, with opposite signs (antithetic sampling).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.encoding import label_unique_rows
from xbo_plugins.surrogates.gp.kernel import InputLayout, Kernel
from xbo_plugins.surrogates.gp.posterior import GaussianProcess
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS


@dataclass(frozen=True)
class PathSettings:
    """Constants of pathwise sampling.

    Attributes:
        feature_count: Random features of a prior sample. Checked on the claims benchmark.
        pool_size: Frequencies from which those are selected.
        max_stratum_ratio: How much more densely the highest frequencies are selected than the
            lowest. Both were chosen against exact variances on the development families.
        max_rounding_error: Single precision is used while its estimated error on the latent scale
            is below this (numerical).
        batch_size: Vectors per matrix product, to stay in the CPU cache (measured).
        max_cached_seeds: Sets of functions that are kept for later calls (memory bound).
    """

    feature_count: int = 256
    pool_size: int = 4096
    max_stratum_ratio: float = 60.0
    max_rounding_error: float = 1e-3
    batch_size: int = 256
    max_cached_seeds: int = 4


PATH_SETTINGS = PathSettings()


class FourierFeatures:
    """Random cosine features whose inner products estimate a kernel's correlations.

    Args:
        layout: The kernel's c columns.
        kernel: The kernel.
        rng: Source of the frequencies and phases.

    Attributes:
        amplitudes: The factor that `evaluate` omits from each feature, shape (n_features,).
    """

    def __init__(self, layout: InputLayout, kernel: Kernel, rng: np.random.Generator) -> None:
        is_included, frequencies, probabilities = _sample_frequencies(kernel, rng)
        self.amplitudes = np.sqrt(2 * probabilities)
        self._frequencies = (frequencies * ~kernel.is_unordered[:, None]).astype(np.float32)
        self._phases = rng.uniform(0, 2 * np.pi, len(probabilities)).astype(np.float32)
        # Per unordered column: the positions of its levels, and a phase shift for each level.
        self._shifts = {}
        for column, axis in enumerate(layout.axes.values()):
            if kernel.is_unordered[column] and kernel.weights[column]:
                levels = np.append(
                    GP_SETTINGS.inactive_position, axis.to_unit_interval(axis.build_grid(0))
                )
                shifts = rng.uniform(0, 2 * np.pi, (len(levels), len(probabilities)))
                edges = (levels[1:] + levels[:-1]) / 2
                self._shifts[column] = edges, (is_included[column] * shifts).astype(np.float32)

    def evaluate(self, positions: np.ndarray) -> np.ndarray:
        """Return the float32 cosines at `positions` (c, n), shape (n, n_features)."""
        phases = positions.T.astype(np.float32) @ self._frequencies
        phases += self._phases
        for column, (edges, shifts) in self._shifts.items():
            phases += shifts[edges.searchsorted(positions[column])]
        return np.cos(phases, out=phases)


def _sample_frequencies(kernel: Kernel, rng: np.random.Generator) -> tuple[Bools, Floats, Floats]:
    """Sample the spectrum of `kernel`, stratified by norm with narrow strata in the tail.

    The trials explain the low frequencies, so the posterior's variance lies in the tail, which a
    plain sample of this size would mostly miss.

    Returns:
        The columns that each feature depends on, and its frequencies, both of shape
        (c, n_features); and the probability of each feature's stratum, shape (n_features,).
    """
    settings = PATH_SETTINGS
    is_included = rng.random((len(kernel.weights), settings.pool_size)) < kernel.weights[:, None]
    # A Matérn-5/2 kernel's spectral density is Student's t with five degrees of freedom.
    frequencies = np.zeros(is_included.shape)
    frequencies[is_included] = rng.standard_t(5, np.count_nonzero(is_included)) / 5**0.5
    cycles = np.abs(frequencies) * (5**0.5 / kernel.length_scales[:, None])
    norms = np.where(kernel.is_unordered[:, None], 3.0 * is_included, cycles).sum(axis=0)
    edges = np.cumsum(np.geomspace(settings.max_stratum_ratio, 1, settings.feature_count))
    edges *= settings.pool_size / edges[-1]
    widths = np.diff(edges, prepend=0.0)
    selected = np.argsort(norms)[(edges - widths / 2).astype(int)]
    return is_included[:, selected], frequencies[:, selected], widths / settings.pool_size


class PathSampler:
    """Functions drawn from several GPs. Calls with equal random states share the functions.

    Args:
        gps: GPs with the same training vectors and layout.
    """

    def __init__(self, gps: Sequence[GaussianProcess]) -> None:
        self._gps = gps
        self._cached_paths: dict[tuple[int, int], list[_KernelPaths]] = {}

    def sample_scores(self, vectors: Floats, n_draws: int, rng: np.random.Generator) -> Floats:
        """Sample noise-free scores jointly.

        Args:
            vectors: Deactivated vectors, shape (n, d).
            n_draws: Samples per GP.
            rng: Source of the seed that selects the functions.

        Returns:
            Scores, grouped by GP, shape (n_gps * n_draws, n). Each vector's draws are contiguous
            in memory.
        """
        key = int(rng.integers(2**63)), n_draws
        if (groups := self._cached_paths.get(key)) is None:
            groups = self._draw_paths(n_draws, np.random.default_rng(key[0]))
            recent = list(self._cached_paths.items())[-PATH_SETTINGS.max_cached_seeds + 1 :]
            self._cached_paths = dict([*recent, (key, groups)])
        points = self._gps[0].layout.to_points(vectors)
        scores = np.empty((len(vectors), len(self._gps), n_draws))
        for group in groups:
            group.fill_scores(points, scores)
        return scores.reshape(len(vectors), len(self._gps) * n_draws).T

    def _draw_paths(self, n_draws: int, rng: np.random.Generator) -> "list[_KernelPaths]":
        members: dict[bytes, dict[int, GaussianProcess]] = {}
        for index, gp in enumerate(self._gps):
            parameters = gp.kernel.weights, gp.kernel.length_scales, gp.kernel.input_warp_rates
            members.setdefault(np.array(parameters).tobytes(), {})[index] = gp
        return [_KernelPaths(gps, (n_draws + 1) // 2, rng) for gps in members.values()]


class _KernelPaths:
    """The mean, and `pair_count` deviations from it, of each of `gps`, which have one kernel."""

    def __init__(
        self, gps: dict[int, GaussianProcess], pair_count: int, rng: np.random.Generator
    ) -> None:
        first = next(iter(gps.values()))
        self._gps, self._kernel = gps, first.kernel
        self._features = features = FourierFeatures(first.layout, first.kernel, rng)
        observed = features.evaluate(first.positions)
        weights = [_sample_weights(gp, features, observed, pair_count, rng) for gp in gps.values()]
        self._feature_weights, kernel_weights, constants = (
            np.hstack(parts) for parts in zip(*weights, strict=True)
        )
        error = np.finfo(np.float32).eps * np.linalg.norm(kernel_weights, axis=0).max()
        dtype: Any = np.float32 if error < PATH_SETTINGS.max_rounding_error else np.float64
        self._centers, self._kernel_weights, self._constants = (
            array.astype(dtype) for array in (first.positions, kernel_weights, constants)
        )

    def fill_scores(self, points: Floats, scores: Floats) -> None:
        """Write these GPs' part of `scores`, shape (n, n_gps, n_draws), at `points` (c, n)."""
        kernel, (count, _, n_draws) = self._kernel, scores.shape
        rows = sources = np.arange(count)
        if not kernel.weights.all():
            # Vectors that differ only in columns of weight 0 have exactly the same scores.
            rows, labels = label_unique_rows(points[kernel.weights > 0].T)
            sources = rows[labels]
        positions = kernel.to_positions(points[:, rows])
        for start in range(0, len(rows), PATH_SETTINGS.batch_size):
            part = slice(start, start + PATH_SETTINGS.batch_size)
            batch = positions[:, part].astype(self._centers.dtype, order="C")
            latent = kernel.compute_correlations(batch, self._centers) @ self._kernel_weights
            latent += self._constants
            terms = latent.astype(np.float32, copy=False)
            terms += self._features.evaluate(batch) @ self._feature_weights
            terms = terms.reshape(len(terms), len(self._gps), -1).swapaxes(0, 1)
            means, deviations = terms[:, :, :1], terms[:, :, 1:]
            paths = np.concatenate([means + deviations, means - deviations], axis=2)
            for (index, gp), path in zip(self._gps.items(), paths, strict=True):
                scores[rows[part], index] = gp.to_scores(path[:, :n_draws])
        copies = np.flatnonzero(sources != np.arange(count))
        for index in self._gps:
            scores[copies, index] = scores[sources[copies], index]


def _sample_weights(
    gp: GaussianProcess,
    features: FourierFeatures,
    observed: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Floats, Floats]:
    """Express `gp`'s latent mean, and `count` random deviations from it, as linear functions.

    Args:
        gp: A GP on m trials.
        features: Its kernel's features.
        observed: Their cosines at the trials, shape (m, n_features).
        count: The number of deviations.
        rng: Source of randomness.

    Returns:
        The weights of the cosines, shape (n_features, 1 + count), the weights of the correlations
        with the trials, shape (m, 1 + count), and the constant terms, shape (1 + count,).
    """
    feature_weights = rng.standard_normal((observed.shape[1], 1 + count), np.float32)
    feature_weights *= (gp.variance**0.5 * features.amplitudes)[:, None]
    constants = rng.normal(0, GP_SETTINGS.mean_variance**0.5, 1 + count)
    feature_weights[:, 0] = constants[0] = 0.0
    noise = rng.standard_normal((len(observed), 1 + count), np.float32)
    residuals = -(observed @ feature_weights + constants)
    residuals -= np.sqrt(gp.noise_variances)[:, None] * noise
    residuals[:, 0] = gp.targets
    corrections = gp.solve_system(residuals)
    constants += GP_SETTINGS.mean_variance * corrections.sum(axis=0)
    return feature_weights, gp.variance * corrections, constants
