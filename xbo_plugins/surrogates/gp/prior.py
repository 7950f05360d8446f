"""The prior over the GP's parameters.

Parameters are represented as z-scores, in prior standard deviations from the prior mean, so that
one fit can start from another and the optimization problem is well scaled.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from xbo_adapters.arrays import Bools, Floats
from xbo_plugins.surrogates.gp.kernel import Kernel
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS, WarpPrior


class LogScalars(NamedTuple):
    """Logarithms of the parameters that belong to no column.

    Attributes:
        amplitude: Signal standard deviation on the latent scale.
        latent_noise: Noise standard deviation on the latent scale.
        score_noise: Noise standard deviation on the score scale, in score ranges.
        upper_margin: `Warp.upper_margin`, before the allowance for noise.
        lower_margin: `Warp.lower_margin`, before the allowance for noise.
    """

    amplitude: float
    latent_noise: float
    score_noise: float
    upper_margin: float
    lower_margin: float


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent normal priors on p = 3c + 7 parameters, for c kernel columns.

    In order: c weight logits, c log length scales, c input warp rates, the offsets shared by all
    logits and by all log length scales, and the `LogScalars`.

    Attributes:
        is_unordered: A mask of the unordered choices, shape (c,).
        warp_prior: Priors on the output warp.
        inclusion: A factor in [0, 1] on each column's weight, shape (c,).
    """

    is_unordered: Bools
    warp_prior: WarpPrior
    inclusion: Bools | Floats | bool = True

    @cached_property
    def moments(self) -> Floats:
        """The means and standard deviations, shape (2, p)."""
        settings, column_count = GP_SETTINGS, len(self.is_unordered)
        sparsity = np.log(max(column_count / settings.sparsity_column_count, 1.0))
        logit_prior = settings.weight_logit_prior + sparsity * np.array(settings.sparsity_slopes)
        column_priors = [logit_prior, settings.log_length_scale_prior, settings.input_warp_prior]
        return np.vstack(
            [
                np.repeat(column_priors, column_count, axis=0),
                settings.shared_priors,
                settings.scalar_priors,
                self.warp_prior,
            ]
        ).T

    @property
    def parameter_count(self) -> int:
        """The number of parameters, p."""
        return self.moments.shape[1]

    def unpack_parameters(self, z_scores: Floats) -> tuple[Kernel, LogScalars]:
        """Build the kernel and the scalars from `z_scores`, shape (p,)."""
        values = self.moments[0] + self.moments[1] * z_scores
        shared_start = 3 * len(self.is_unordered)
        logits, log_length_scales, warp_rates = values[:shared_start].reshape(3, -1)
        logit_offset, length_offset, *scalars = values[shared_start:]
        weights = expit(logits + logit_offset) * GP_SETTINGS.max_weight * self.inclusion
        length_scales = np.maximum(
            np.exp(log_length_scales + length_offset), GP_SETTINGS.min_length_scale
        )
        return Kernel(self.is_unordered, weights, length_scales, warp_rates), LogScalars(*scalars)

    def pack_gradient(
        self,
        kernel: Kernel,
        weight_gradient: Floats,
        length_gradient: Floats,
        warp_rate_gradient: Floats,
        scalar_gradient: Floats,
    ) -> Floats:
        """Apply the chain rule through `unpack_parameters`.

        Args:
            kernel: The kernel at which the gradients were computed.
            weight_gradient: Gradient with respect to the weights, shape (c,).
            length_gradient: Gradient with respect to the log length scales, shape (c,).
            warp_rate_gradient: Gradient with respect to the input warp rates, shape (c,).
            scalar_gradient: Gradient with respect to the `LogScalars`, shape (5,).

        Returns:
            The gradient with respect to the z-scores, shape (p,).
        """
        weights = kernel.weights
        logit_gradient = weight_gradient * weights * (1 - weights / GP_SETTINGS.max_weight)
        length_gradient = length_gradient * (kernel.length_scales > GP_SETTINGS.min_length_scale)
        offset_gradient = [logit_gradient.sum(), length_gradient.sum()]
        return self.moments[1] * np.concatenate(
            [logit_gradient, length_gradient, warp_rate_gradient, offset_gradient, scalar_gradient]
        )
