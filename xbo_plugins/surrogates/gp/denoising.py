"""A second estimate of the noise and the noise-free scores of the better trials, without a warp.

The surrogate's warp expands the scores next to the best one. Where it puts its upper asymptote
just above that score, it attributes almost no noise to the best trial. This model has the same
correlations, but no warp, and it averages over the noise level instead of fitting one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from xbo_adapters.arrays import Floats
from xbo_plugins.surrogates.gp.posterior import GaussianProcess


@dataclass(frozen=True)
class DenoisingSettings:
    """Constants of the model. Those without an origin come from the development families.

    Attributes:
        row_fraction: The fraction of the configurations, best first, that the model uses.
        row_count_range: The fewest rows that can separate noise from signal (heuristic), and the
            most that are used (run-time bound).
        noise_ratio_grid: Arguments of `numpy.geomspace` for the ratio of the noise variance to
            the signal variance. The prior is uniform on that grid.
    """

    row_fraction: float = 0.6
    row_count_range: tuple[int, int] = (12, 300)
    noise_ratio_grid: tuple[float, float, int] = (1e-5, 30.0, 27)


SETTINGS = DenoisingSettings()


class DenoisedScores(NamedTuple):
    """The k better trials without their noise, in objective units.

    Attributes:
        vectors: Their deactivated vectors, shape (k, n_columns).
        scores: Their estimated noise-free scores, shape (k,).
        noise_std: The standard deviation of one measurement.
    """

    vectors: Floats
    scores: Floats
    noise_std: float


def denoise_scores(gp: GaussianProcess) -> DenoisedScores | None:
    """Denoise the better trials of `gp`; None if those are too few or all equal."""
    training, (min_count, max_count) = gp.training, SETTINGS.row_count_range
    is_measured = (training.fidelities == training.target_fidelity) & (training.score_stds == 0)
    rows = np.flatnonzero(is_measured)
    count = min(int(SETTINGS.row_fraction * len(rows)), max_count)
    rows = rows[np.argsort(-training.scores[rows], kind="stable")[:count]]
    scores = training.scores[rows]
    if count < min_count or not (spread := np.ptp(scores)):
        return None
    positions = np.ascontiguousarray(gp.positions[:, rows])
    log_likelihoods, errors, noise_stds = _fit_noise_ratios(
        gp.kernel.compute_correlations(positions, positions),
        (scores - scores[0]) / spread,
        np.maximum(training.repeat_counts[rows], 1) ** 0.5,
    )
    weights = softmax(log_likelihoods)
    return DenoisedScores(
        training.vectors[rows],
        scores - spread * (weights @ errors),
        float(spread * np.exp(weights @ np.log(noise_stds))),
    )


def _fit_noise_ratios(
    correlations: Floats, scores: Floats, precisions: Floats
) -> tuple[Floats, Floats, Floats]:
    """Fit a GP's constant mean and its amplitude for each of the k noise ratios of the grid.

    Args:
        correlations: The signal's correlations, shape (n, n).
        scores: Measured scores, not all equal, shape (n,).
        precisions: The noise standard deviation of one trial over that of each score, shape (n,).

    Returns:
        Restricted log likelihoods, shape (k,); the posterior mean of each score's measurement
        error, shape (k, n); and the noise standard deviations of one trial, shape (k,).
    """
    signal_variance = max(correlations.diagonal().mean() - correlations.mean(), np.finfo(float).eps)
    eigenvalues, basis = np.linalg.eigh(correlations * np.outer(precisions, precisions))
    ratios = np.geomspace(*SETTINGS.noise_ratio_grid)[:, None]
    variances = eigenvalues.clip(0) / signal_variance + ratios
    constant, targets = precisions @ basis, (precisions * scores) @ basis
    mean_precisions = (constant**2 / variances).sum(axis=1)
    means = (constant * targets / variances).sum(axis=1) / mean_precisions
    residuals, degrees = targets - np.outer(means, constant), len(scores) - 1
    amplitudes = (residuals**2 / variances).sum(axis=1) / degrees
    losses = degrees * np.log(amplitudes) + np.log(variances).sum(axis=1) + np.log(mean_precisions)
    errors = (ratios * residuals / variances) @ basis.T / precisions
    return -losses / 2, errors, np.sqrt(amplitudes * ratios[:, 0])
