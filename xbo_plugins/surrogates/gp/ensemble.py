"""The built-in `Posterior`: GPs that differ in their columns and their warp's upper asymptote."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.protocols import Prediction, Surrogate
from xbo_plugins.surrogates.base import ScoreBounds
from xbo_plugins.surrogates.feasibility import FailurePenalizedSurrogate, FeasibilityModel
from xbo_plugins.surrogates.gp.denoising import DenoisedScores, denoise_scores
from xbo_plugins.surrogates.gp.fit import GPParameters, fit_parameters
from xbo_plugins.surrogates.gp.paths import PathSampler
from xbo_plugins.surrogates.gp.posterior import GaussianProcess
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS


@dataclass(frozen=True, eq=False)
class GPEnsemble:
    """A posterior that covers the scores, the relevance of columns, and the failure regions.

    Attributes:
        gp: The GP of the valid scores, with the probable columns.
        parameters: Its fitted parameters.
        feasibility: The model of the failure regions, or None if there are none.
        seed: Seed of the assignment of columns to members.
    """

    gp: GaussianProcess
    parameters: GPParameters
    feasibility: FeasibilityModel | None
    seed: int

    @property
    def surrogate(self) -> Surrogate:
        """The point estimate: `gp`, penalized in failure regions."""
        return FailurePenalizedSurrogate(self.feasibility) if self.feasibility else self.gp

    @property
    def score_bounds(self) -> ScoreBounds:
        """See `Posterior.score_bounds`."""
        return self.gp.score_bounds

    @cached_property
    def denoised(self) -> DenoisedScores | None:
        """The better trials under the unwarped model, if there are enough of them."""
        return denoise_scores(self.gp)

    @property
    def noise_std(self) -> float:
        """See `Posterior.noise_std`. The variances of `gp` and of `denoised` are averaged."""
        if self.denoised is None:
            return self.gp.noise_std
        return float(np.hypot(self.gp.noise_std, self.denoised.noise_std) / np.sqrt(2))

    @property
    def latent_noise_variance(self) -> float:
        """See `Posterior.latent_noise_variance`."""
        return float(np.median(self.gp.noise_variances))

    @cached_property
    def log_bayes_factor(self) -> float:
        """See `Posterior.log_bayes_factor`. Both models use their fitted parameters."""
        if not np.ptp(self.gp.training.scores[: GP_SETTINGS.max_fit_rows]):
            return 0.0
        null_model = fit_parameters(self.gp.training, replace(self.gp.layout, axes={}))
        return null_model.loss - self.parameters.loss

    def predict(self, vectors: Floats) -> Prediction:
        """See `Posterior.predict`."""
        return self.surrogate.predict(vectors)

    def sample(self, vectors: Floats, n_draws: int, rng: np.random.Generator) -> Floats:
        """See `Posterior.sample`."""
        scores = self._sampler.sample_scores(vectors, n_draws // len(self._members), rng)
        if self.feasibility is None:
            return scores
        safety = self.feasibility.sample_safety(vectors, len(scores), rng)
        return self.feasibility.penalize_scores(scores, safety)

    def covariance(self, a: Floats, b: Floats) -> Floats:
        """See `Posterior.covariance`."""
        return self._inclusion_weighted_gp.compute_covariance(a, b)

    def compute_inverse_warp_derivative(self, scores: Floats) -> Floats:
        """See `Posterior.compute_inverse_warp_derivative`."""
        warp = self._inclusion_weighted_gp.warp
        return warp.compute_inverse_derivative(np.minimum(scores, warp.max_score))

    def build_latent_model(self, ceiling_raise: float) -> GaussianProcess:
        """See `Posterior.build_latent_model`."""
        return self._build_member(self.parameters.inclusion_probabilities, ceiling_raise)

    def add_observations(self, vectors: Floats, scores: Floats, stds: Floats) -> "GPEnsemble":
        """See `Posterior.add_observations`."""
        gp, training = self.gp, self.gp.training.append_rows(vectors, scores, stds)
        return replace(
            self, gp=GaussianProcess(training, gp.layout, gp.kernel, gp.scalars, gp.score_bounds)
        )

    @cached_property
    def _inclusion_weighted_gp(self) -> GaussianProcess:
        """One GP that approximates the ensemble: weights are scaled by inclusion probabilities."""
        ceiling_raise = float(np.median(GP_SETTINGS.ceiling_raises))
        return self._build_member(self.parameters.inclusion_probabilities, ceiling_raise)

    @cached_property
    def _sampler(self) -> PathSampler:
        return PathSampler(self._members)

    @cached_property
    def _members(self) -> list[GaussianProcess]:
        """GPs that include each column in proportion to its probability (stratified sampling)."""
        probabilities, size = (
            self.parameters.inclusion_probabilities,
            len(GP_SETTINGS.ceiling_raises),
        )
        strata = np.tile((np.arange(size) + 0.5) / size, (len(probabilities), 1))
        thresholds = np.random.default_rng(self.seed).permuted(strata, axis=1).T
        return list(map(self._build_member, thresholds < probabilities, GP_SETTINGS.ceiling_raises))

    def _build_member(self, inclusion: Bools | Floats, ceiling_raise: float) -> GaussianProcess:
        """Build a GP with a minimum weight on conditional columns.

        Args:
            inclusion: A factor on each column's weight, shape (c,).
            ceiling_raise: Added to the warp's upper asymptote, in median regrets.
        """
        gp, (kernel, scalars) = self.gp, self.parameters.build_kernel(inclusion)
        min_weights = GP_SETTINGS.inactive_weight * np.isnan(gp.points).mean(axis=1)
        kernel = replace(kernel, weights=np.maximum(kernel.weights, min_weights))
        margin = ceiling_raise * gp.training.median_regret / (gp.warp.score_range or 1.0)
        scalars = scalars._replace(
            upper_margin=np.log(np.exp(scalars.upper_margin) + margin),
            lower_margin=np.log(
                np.exp(scalars.lower_margin) + GP_SETTINGS.floor_ratio * ceiling_raise
            ),
        )
        return GaussianProcess(gp.training, gp.layout, kernel, scalars, gp.score_bounds)
