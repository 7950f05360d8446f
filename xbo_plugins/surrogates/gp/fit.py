"""Maximum a posteriori estimation of the kernel, noise and warp parameters.

A continuous prior never sets a weight to exactly zero, and a search for optima would attribute gain
to any remaining weight. Each column is therefore also included or excluded, with a probability
estimated from the trials.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas
from scipy.optimize import OptimizeResult, minimize
from scipy.special import expit

from xbo_adapters.arrays import Bools, Floats
from xbo_plugins.surrogates.data import TrainingData
from xbo_plugins.surrogates.gp.kernel import InputLayout, Kernel
from xbo_plugins.surrogates.gp.posterior import (
    FactorizationError,
    GaussianProcess,
    factorize_covariance,
    warp_scores,
)
from xbo_plugins.surrogates.gp.prior import LogScalars, Prior
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS, WarpPrior


@dataclass(frozen=True, eq=False)
class GPParameters:
    """The fitted parameters of a GP with c kernel columns.

    Attributes:
        prior: The prior that `z_scores` refer to.
        z_scores: Fitted with only the probable columns included, shape (p,). The other columns
            keep the values from the fit that included them.
        inclusion_probabilities: Each column's probability of being relevant, shape (c,).
        loss: The negative log posterior, with the scores measured in score ranges.
    """

    prior: Prior
    z_scores: Floats
    inclusion_probabilities: Floats
    loss: float

    def build_kernel(self, inclusion: Bools | Floats | None = None) -> tuple[Kernel, LogScalars]:
        """Build the kernel and scalars; `inclusion`, shape (c,), defaults to probable columns."""
        inclusion = self.inclusion_probabilities >= 0.5 if inclusion is None else inclusion
        return replace(self.prior, inclusion=inclusion).unpack_parameters(self.z_scores)


def fit_parameters(
    training: TrainingData,
    layout: InputLayout,
    warp_prior: WarpPrior = GP_SETTINGS.warp_prior,
    warm_start: GPParameters | None = None,
) -> GPParameters:
    """Fit a GP's parameters and select its relevant columns.

    Args:
        training: Valid observations, ordered by `subsample_rows`. Only a prefix is used.
        layout: The kernel's columns.
        warp_prior: Priors on the output warp.
        warm_start: A fit to similar trials, which saves most of the iterations.
    """
    training = training.select_rows(slice(GP_SETTINGS.max_fit_rows))
    prior = Prior(layout.is_unordered, warp_prior)
    initial = np.zeros(prior.parameter_count)
    if warm_start is not None and warm_start.prior.parameter_count == prior.parameter_count:
        has_same_prior = (warm_start.prior.moments == prior.moments).all(axis=0)
        initial = np.where(has_same_prior, warm_start.z_scores, 0.0)
    warm, cold = GP_SETTINGS.warm_start_iterations, GP_SETTINGS.cold_start_iterations
    z_scores, loss = minimize_loss(
        training, layout, prior, initial, warm if initial.any() else cold
    )
    probabilities = _estimate_inclusion(training, layout, *prior.unpack_parameters(z_scores))
    if (probabilities < 0.5).any():
        sparse_prior = replace(prior, inclusion=probabilities >= 0.5)
        refitted, loss = minimize_loss(training, layout, sparse_prior, z_scores, warm)
        excluded = np.flatnonzero(np.tile(probabilities < 0.5, 3))
        refitted[excluded] = z_scores[excluded]
        z_scores = refitted
    return GPParameters(prior, z_scores, probabilities, loss)


def minimize_loss(
    training: TrainingData, layout: InputLayout, prior: Prior, initial: Floats, max_iterations: int
) -> tuple[Floats, float]:
    """Minimize `compute_loss_and_gradient` with L-BFGS-B.

    Args:
        training: Valid observations.
        layout: The kernel's columns.
        prior: The prior over the parameters.
        initial: Initial z-scores, shape (p,).
        max_iterations: The iteration limit.

    Returns:
        The final z-scores, shape (p,), and their loss.
    """
    losses: list[float] = []

    def stop_if_converged(intermediate_result: OptimizeResult) -> None:
        losses.append(intermediate_result.fun)
        window = GP_SETTINGS.convergence_iterations
        if (
            len(losses) > window
            and losses[-window - 1] - losses[-1] < GP_SETTINGS.min_loss_decrease
        ):
            raise StopIteration

    result = minimize(
        compute_loss_and_gradient,
        initial,
        (training, layout, prior),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-GP_SETTINGS.max_z_score, GP_SETTINGS.max_z_score)] * prior.parameter_count,
        callback=stop_if_converged,
        options={
            "maxcor": max_iterations,
            "maxiter": max_iterations,
            "maxfun": 2 * max_iterations,
            "ftol": GP_SETTINGS.loss_tolerance,
        },
    )
    return result.x, float(result.fun)


def compute_loss_and_gradient(
    z_scores: Floats, training: TrainingData, layout: InputLayout, prior: Prior
) -> tuple[float, Floats]:
    """Compute the negative log posterior of the parameters.

    Args:
        z_scores: The parameters, shape (p,).
        training: Valid observations.
        layout: The kernel's columns.
        prior: The prior over the parameters.

    Returns:
        The loss and its gradient, shape (p,). If the covariance cannot be factorized, a prohibitive
        loss and the prior's gradient, so that the line search backtracks.
    """
    kernel, scalars = prior.unpack_parameters(z_scores)
    if not len(kernel.weights):
        loss, slopes = _compute_constant_model_loss(training, scalars)
        empty = np.empty(0)
        gradient = prior.pack_gradient(kernel, empty, empty, empty, slopes)
        return float(loss + z_scores @ z_scores / 2), gradient + z_scores
    try:
        gp = GaussianProcess(training, layout, kernel, scalars)
    except FactorizationError:
        return GP_SETTINGS.failure_loss, z_scores.copy()
    # The upper triangle of twice the gradient by the covariance, which counts each pair once.
    multipliers = blas.dsyr(-1.0, gp.coefficients, lower=1, a=gp.precision.T, overwrite_a=1).T
    noise_gradient = multipliers.diagonal() / 2
    multipliers *= gp.signal_covariance
    weight_gradient, position_gradient = kernel.compute_gradients(gp.positions, multipliers)
    slopes, is_inactive = (
        kernel.differentiate_positions(gp.points, gp.positions),
        np.isnan(gp.points),
    )
    position_gradient[is_inactive] = slopes[is_inactive] = 0.0
    # The scalars other than the amplitude act only through vectors, so differences are cheap.
    _, targets, noise, log_jacobians = warp_scores(training, _perturb_scalars(scalars))
    changes = targets @ gp.coefficients + noise @ noise_gradient - log_jacobians
    scalar_gradient = (changes[1:] - changes[0]) / GP_SETTINGS.scalar_step
    scalar_gradient[0] = 2 * multipliers.sum() - multipliers.trace()
    gradient = prior.pack_gradient(
        kernel,
        weight_gradient,
        length_gradient=-np.vecdot(position_gradient, gp.positions),
        warp_rate_gradient=np.vecdot(position_gradient, slopes),
        scalar_gradient=scalar_gradient,
    )
    return float(gp.negative_log_likelihood + z_scores @ z_scores / 2), gradient + z_scores


def _perturb_scalars(scalars: LogScalars) -> Floats:
    """Return the s `scalars`, then a copy with a step in each; shape (s, s + 1, 1)."""
    steps = GP_SETTINGS.scalar_step * np.eye(len(scalars), len(scalars) + 1, 1)
    return (np.array(scalars)[:, None] + steps)[:, :, None]


def _compute_constant_model_loss(
    training: TrainingData, scalars: LogScalars
) -> tuple[float, Floats]:
    """Return the negative log likelihood without kernel columns, and its gradient by `scalars`.

    The covariance is then diagonal plus rank one, so the cost is linear in the trials.
    """
    perturbed = _perturb_scalars(scalars)
    _, targets, noise, log_jacobians = warp_scores(training, perturbed)
    precisions = 1 / (noise + GP_SETTINGS.jitters[0])
    prior_variances = np.exp(2 * perturbed[0, :, 0]) + GP_SETTINGS.mean_variance
    factors = 1 + prior_variances * precisions.sum(axis=1)
    means = np.vecdot(precisions, targets) * prior_variances / factors
    squares = np.vecdot(precisions, (targets - means[:, None]) ** 2) + means**2 / prior_variances
    losses = (squares + np.log(factors) - np.log(precisions).sum(axis=1)) / 2 - log_jacobians
    return losses[0], (losses[1:] - losses[0]) / GP_SETTINGS.scalar_step


def _estimate_inclusion(
    training: TrainingData, layout: InputLayout, kernel: Kernel, scalars: LogScalars
) -> Floats:
    """Estimate inclusion probabilities, shape (c,), by backward elimination, weakest first."""
    probabilities = np.ones(len(kernel.weights))
    gp = GaussianProcess(training, layout, kernel, scalars)
    loss, active_counts = gp.negative_log_likelihood, (~np.isnan(gp.points)).sum(axis=1)
    penalties = np.interp(
        active_counts / (active_counts + GP_SETTINGS.inclusion_midpoint_trials),
        (0, 1),
        GP_SETTINGS.inclusion_penalty_range,
    )
    signal, noise_variances = gp.signal_covariance, gp.noise_variances - gp.jitter
    for column in np.argsort(kernel.weights):
        reduced = signal / kernel.compute_upper_correlations(
            gp.positions, slice(column, column + 1)
        )
        reduced_loss = gp.compute_likelihood_loss(factorize_covariance(reduced, noise_variances)[0])
        probabilities[column] = expit(reduced_loss - loss - penalties[column])
        if probabilities[column] < 0.5:
            signal, loss = reduced, reduced_loss
    return probabilities
