"""A GP with fixed parameters, conditioned on the trials."""

from functools import cached_property
from itertools import compress

import numpy as np
from scipy.linalg import blas, lapack

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.errors import SourceError
from xbo_adapters.protocols import Prediction
from xbo_plugins.surrogates.base import UNBOUNDED, Ascent, ScoreBounds
from xbo_plugins.surrogates.data import TrainingData
from xbo_plugins.surrogates.gp.ascent import KernelAscent
from xbo_plugins.surrogates.gp.kernel import InputLayout, Kernel
from xbo_plugins.surrogates.gp.prior import LogScalars
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS
from xbo_plugins.surrogates.warp import Warp


class FactorizationError(SourceError, np.linalg.LinAlgError):
    """The training covariance is not positive definite, even with the largest jitter."""


def warp_scores(
    training: TrainingData, scalars: LogScalars | Floats
) -> tuple[Warp, Floats, Floats, Floats]:
    """Map the n scores of `training` to the latent scale that `scalars` define.

    `scalars` of shape (5, k, 1) are k sets, and add a leading dimension of k to the results.

    Returns:
        The warp; the latent targets and their noise variances without jitter, each of shape (n,);
        and the warp's log Jacobian determinant.
    """
    _, latent_noise, score_noise, upper_margin, lower_margin = np.exp(scalars)
    allowance = GP_SETTINGS.noise_margin_sigmas * score_noise
    margins = upper_margin + allowance, lower_margin + allowance
    warp = Warp.from_scores(training.scores, *margins, training.tail_scale)
    slopes = warp.compute_derivative(training.scores)
    variances = (latent_noise**2 + (score_noise * slopes) ** 2) / np.maximum(
        training.repeat_counts, 1
    )
    if training.score_stds.any():
        # The slope at the lowest estimates diverges with the lower asymptote, and would erase them.
        raised = np.minimum(training.scores + training.score_stds, warp.max_score)
        derivatives = map(warp.compute_inverse_derivative, (training.scores, raised))
        variances += (training.score_stds / np.maximum(*derivatives)) ** 2
    return warp, warp.to_latent(training.scores), variances, np.log(slopes).sum(axis=-1)


def factorize_covariance(signal: Floats, noise_variances: Floats) -> tuple[Floats, float]:
    """Compute the Cholesky factor of the training covariance, with increasing jitter on failure.

    Args:
        signal: Signal covariance without the constant mean's variance, shape (n, n). Only its
            upper triangle is read.
        noise_variances: Noise variances, shape (n,).

    Returns:
        The lower triangular factor, shape (n, n), and the jitter that was added to the diagonal.

    Raises:
        FactorizationError: If the factorization fails with every jitter.
    """
    for jitter in GP_SETTINGS.jitters:
        covariance = signal + GP_SETTINGS.mean_variance
        covariance.flat[:: len(signal) + 1] += noise_variances + jitter
        factor, status = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        # Some LAPACK builds report success for a matrix that contains NaN.
        if status == 0 and np.isfinite(factor.diagonal()).all():
            return factor, jitter
    raise FactorizationError(
        f"The Gaussian process cannot be fitted: the Cholesky factorization of the covariance of "
        f"{len(signal)} observations failed with jitter up to {jitter:g}. Check the trials for "
        "extreme objective or hyperparameter values, and remove those trials."
    )


class GaussianProcess:
    """A GP on warped scores. It predicts the posterior median, which the inverse warp preserves.

    Args:
        training: The m observations, all with valid scores.
        layout: The kernel's c columns.
        kernel: The correlation function.
        scalars: The amplitude, noise and warp parameters.
        score_bounds: Predictions and samples are clipped to these bounds.

    Attributes:
        warp: The map between scores and the latent scale.
        targets: Latent training values, shape (m,).
        noise_variances: Their noise variances, including `jitter`, shape (m,).
        points: Training points, shape (c, m).
        positions: Training positions, shape (c, m).
        variance: The prior variance of the signal, without the constant mean's.
        signal_covariance: Prior covariance of the training points in the upper triangle of
            shape (m, m).
        coefficients: The inverse training covariance times `targets`, shape (m,).

    Raises:
        FactorizationError: If the training covariance cannot be factorized.
    """

    def __init__(
        self,
        training: TrainingData,
        layout: InputLayout,
        kernel: Kernel,
        scalars: LogScalars,
        score_bounds: ScoreBounds = UNBOUNDED,
    ) -> None:
        self.training, self.layout, self.kernel, self.scalars = training, layout, kernel, scalars
        self.score_bounds, self.variance = score_bounds, float(np.exp(2 * scalars.amplitude))
        self.warp, self.targets, noise_variances, self.log_jacobian = warp_scores(training, scalars)
        self.points = layout.to_points(training.vectors, training.fidelities)
        self.positions = positions = kernel.to_positions(self.points)
        self.signal_covariance = kernel.compute_upper_correlations(positions)
        self.signal_covariance *= self.variance
        self._factor, self.jitter = factorize_covariance(self.signal_covariance, noise_variances)
        self.noise_variances = noise_variances + self.jitter
        self.coefficients = self.solve_system(self.targets)

    @cached_property
    def precision(self) -> Floats:
        """The upper triangle of the training covariance's inverse, shape (m, m); 0 below it."""
        return lapack.dlauum(self._inverse_factor, lower=True)[0].T

    @property
    def negative_log_likelihood(self) -> float:
        """The negative log marginal likelihood, with the scores measured in score ranges."""
        return self.compute_likelihood_loss(self._factor)

    def compute_likelihood_loss(self, factor: Floats) -> float:
        """Compute `negative_log_likelihood` for the covariance with this Cholesky `factor`."""
        whitened = blas.dtrsv(factor, self.targets, lower=1)
        return float(whitened @ whitened / 2 + np.log(factor.diagonal()).sum() - self.log_jacobian)

    @property
    def noise_std(self) -> float:
        """See `Posterior.noise_std`."""
        slope = self.warp.compute_derivative(self.training.scores.max(keepdims=True))[0]
        std = np.hypot(np.exp(self.scalars.latent_noise) / slope, np.exp(self.scalars.score_noise))
        return float(std * self.warp.score_range)

    @property
    def ignored_columns(self) -> frozenset[int]:
        """See `IgnoresColumns.ignored_columns`."""
        return frozenset(compress(self.layout.axes, self.kernel.weights == 0))

    def predict_leave_one_out(self) -> Floats:
        """Predict each training score from all the others, shape (m,)."""
        return self.to_scores(self.targets - self.coefficients / self.precision.diagonal())

    def predict_mean(self, vectors: Floats) -> Floats:
        """See `Surrogate.predict_mean`."""
        sums = [
            self.kernel.compute_correlations(batch, self.positions) @ self.coefficients
            for batch in self._split_positions(vectors)
        ]
        return self._convert_kernel_sums(np.concatenate(sums))

    def predict(self, vectors: Floats, fidelities: Floats | None = None) -> Prediction:
        """See `Surrogate.predict`. `fidelities`, shape (n,), default to the target fidelity."""
        mean, std = self.predict_latent(vectors, fidelities)
        return Prediction(*map(self.to_scores, (mean, mean - 2 * std, mean + 2 * std)))

    def predict_latent(
        self, vectors: Floats, fidelities: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """See `LatentModel.predict_latent`, and `predict` for `fidelities`."""
        means, explained_variances = [], []
        for batch in self._split_positions(vectors, fidelities):
            covariance = self._compute_cross_covariance(batch)
            means.append(covariance @ self.coefficients)
            whitened = blas.dtrmm(1.0, self._inverse_factor, covariance.T, lower=1, overwrite_b=1)
            explained_variances.append(np.einsum("ij,ij->j", whitened, whitened))
        mean, prior_variance = np.concatenate(means), self.variance + GP_SETTINGS.mean_variance
        return mean, np.sqrt(np.maximum(prior_variance - np.hstack(explained_variances), 0))

    def compute_covariance(self, a: Floats, b: Floats) -> Floats:
        """See `Posterior.covariance`."""
        left = self.kernel.to_positions(self.layout.to_points(a))
        projection = self.solve_system(self._compute_cross_covariance(left).T).T
        blocks = [
            self.kernel.compute_correlations(left, right) * self.variance
            - projection @ self._compute_cross_covariance(right).T
            for right in self._split_positions(b)
        ]
        return np.hstack(blocks) + GP_SETTINGS.mean_variance

    def predict_along_axis(self, vectors: Floats, column: int, grid: Floats) -> Floats:
        """See `SupportsAxisSweep.predict_along_axis`."""
        # The kernel is a product, so a sweep is (all other columns' factors) @ (this column's).
        index, kernel = list(self.layout.axes).index(column), self.kernel
        swept, is_fixed = slice(index, index + 1), np.arange(len(kernel.weights)) != index
        line = kernel.to_positions(self.layout.axes[column].to_unit_interval(grid)[None], swept)
        terms = kernel.compute_correlations(line, self.positions[swept], swept) * self.coefficients
        sums = [
            kernel.compute_correlations(batch, self.positions, mask=is_fixed) @ terms.T
            for batch in self._split_positions(vectors)
        ]
        return self._convert_kernel_sums(np.concatenate(sums))

    def predict_coalitions(
        self, vectors: Floats, baseline: Floats, group_indices: Ints, group_count: int
    ) -> Floats:
        """See `PredictsCoalitions.predict_coalitions`."""

        def compute_factors(positions: Floats, group: int) -> Floats:
            """Compute one group's factors, shape (n, m), at `positions` (c, n)."""
            return self.kernel.compute_correlations(positions, self.positions, mask=groups == group)

        groups = np.full(len(self.kernel.weights), -1)
        groups[: len(self.layout.axes)] = group_indices[list(self.layout.axes)]
        (origin,) = self._split_positions(baseline[None])
        absent = [compute_factors(origin, group)[0] for group in range(group_count)]
        fixed_terms = compute_factors(origin, -1)[0] * self.coefficients
        # The kernel is a product, so all coalitions are (products over half of the groups) @
        # (products over the other half).
        halves = range(group_count // 2), range(group_count // 2, group_count)
        sums = []
        for batch in self._split_positions(vectors):
            present = [compute_factors(batch, group) for group in range(group_count)]
            row_count = batch.shape[1]
            step = max(GP_SETTINGS.batch_elements // (len(fixed_terms) << len(halves[1])), 1)
            for start in range(0, row_count, step):
                rows = slice(start, start + step)
                initial = np.ones((min(step, row_count - start), len(fixed_terms)))
                low_bits, high_bits = (
                    _tabulate_products(first, [(absent[i], present[i][rows]) for i in half])
                    for first, half in zip((initial, initial * fixed_terms), halves, strict=True)
                )
                sums.append((high_bits @ low_bits.mT).reshape(len(initial), -1))
        return self._convert_kernel_sums(np.concatenate(sums))

    def create_ascent(
        self, grids: dict[int, Floats], lattices: dict[int, Floats], sign: float
    ) -> Ascent:
        """See `SupportsAscent.create_ascent`."""
        terms = sign * self.coefficients
        return KernelAscent(self.layout, self.kernel, self.positions, terms, grids, lattices)

    @cached_property
    def _inverse_factor(self) -> Floats:
        return _invert_lower_triangle(self._factor)

    def to_scores(self, latent: Floats) -> Floats:
        """Map `latent` values of any shape to scores within the bounds."""
        scores = self.warp.to_scores(latent)
        return scores if self.score_bounds == UNBOUNDED else scores.clip(*self.score_bounds)

    def _convert_kernel_sums(self, sums: Floats) -> Floats:
        """Map `sums` of correlations times coefficients, of any shape, to scores."""
        constant_mean = GP_SETTINGS.mean_variance * self.coefficients.sum()
        return self.to_scores(sums * self.variance + constant_mean)

    def solve_system(self, values: Floats) -> Floats:
        """Multiply `values`, shape (m,) or (m, k), by the inverse training covariance."""
        return lapack.dpotrs(self._factor, values, lower=True)[0]

    def _split_positions(self, vectors: Floats, fidelities: Floats | None = None) -> list[Floats]:
        """Map `vectors`, shape (n, d), to batches of positions that fit in the CPU cache."""
        positions = self.kernel.to_positions(self.layout.to_points(vectors, fidelities))
        batch_size = max(GP_SETTINGS.batch_elements // len(self.targets), 1)
        return [
            np.ascontiguousarray(positions[:, start : start + batch_size])
            for start in range(0, max(len(vectors), 1), batch_size)
        ]

    def _compute_cross_covariance(self, positions: Floats) -> Floats:
        """Compute the prior covariance, shape (n, m), of `positions` (c, n) with the trials."""
        covariance = self.kernel.compute_correlations(positions, self.positions)
        covariance *= self.variance
        covariance += GP_SETTINGS.mean_variance
        return covariance


def _invert_lower_triangle(factor: Floats) -> Floats:
    """Invert `factor`, shape (m, m), by blocks, which is twice as fast as OpenBLAS's routine."""
    if len(factor) <= GP_SETTINGS.inversion_block_size:
        return lapack.dtrtri(factor, lower=True)[0]
    head, tail = slice(len(factor) // 2), slice(len(factor) // 2, None)
    inverse = np.zeros(factor.shape, order="F")
    inverse[head, head] = first = _invert_lower_triangle(factor[head, head])
    inverse[tail, tail] = second = _invert_lower_triangle(factor[tail, tail])
    product = blas.dtrmm(1.0, first, factor[tail, head], side=1, lower=1)
    inverse[tail, head] = blas.dtrmm(-1.0, second, product, lower=1, overwrite_b=1)
    return inverse


def _tabulate_products(initial: Floats, factor_pairs: list[tuple[Floats, Floats]]) -> Floats:
    """Multiply `initial` by one factor of each pair, in every combination.

    Args:
        initial: Shape (n, m).
        factor_pairs: k pairs of factors, of shapes (m,) and (n, m).

    Returns:
        Shape (n, 2**k, m). Combination b uses pair i's second factor if bit i of b is set.
    """
    products = np.empty((2 ** len(factor_pairs), *initial.shape))
    products[0] = initial
    for bit, (first, second) in enumerate(factor_pairs):
        np.multiply(products[: 2**bit], second, out=products[2**bit : 2 ** (bit + 1)])
        products[: 2**bit] *= first
    return products.swapaxes(0, 1)
