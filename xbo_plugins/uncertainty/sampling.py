"""Corrections and summaries of a game's posterior samples."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from xbo_adapters.arrays import Floats
from xbo_plugins.hypershap.samples import PosteriorSamples, sample_scores
from xbo_plugins.search.problem import Problem
from xbo_plugins.shapley.design import CoalitionValues
from xbo_plugins.surrogates.base import Posterior


@dataclass(frozen=True)
class SamplingSettings:
    """Constants of the model discrepancy and the consensus game.

    The discrepancy coefficients were chosen on the development families, so that 90% intervals
    cover about 90% of the true values. Those of the total cover 95% there, since its coverage
    falls most on other families.

    Attributes:
        std_coefficient: Discrepancy variance per squared mean posterior standard deviation.
        cross_coefficient: The same per product of that deviation and the mean Shapley value.
        value_coefficient: The same per squared Shapley value of the player itself.
        proportional_fraction: The part of those variances that is divided among the players in
            proportion to their posterior standard deviations. The rest is divided equally.
        conditional_upside: Multiplies upward errors in a conditional space, where a search leaves
            a poor branch before finding its optimum.
        non_monotone_inflation: Multiplies the errors of a game whose samples select no optima.
        total_inflation: Multiplies the total's spread towards zero, and away from it.
        total_std_fraction: The total's further standard deviation, as a fraction of its value.
        conditional_total_upside: Like `conditional_upside`, for the total of a monotone game.
        score_inflation: Multiplies the spread of a single configuration's sampled scores.
        max_relative_weight: Cap on a sample's weight in the consensus, relative to a sample of
            mean gain. Heuristic.
        quantile_range: The lowest and highest quantile that the consensus may use. Heuristic.
        ridge: Regularizes the exponential tilting. Numerical tolerance.
    """

    std_coefficient: float = 0.25
    cross_coefficient: float = 0.25
    value_coefficient: float = 0.001
    proportional_fraction: float = 0.8
    conditional_upside: float = 2.5
    non_monotone_inflation: float = 1.5
    total_inflation: tuple[float, float] = (1.8, 3.0)
    total_std_fraction: float = 0.06
    conditional_total_upside: float = 1.5
    score_inflation: float = 1.7
    max_relative_weight: float = 3.0
    quantile_range: tuple[float, float] = (0.5, 0.95)
    ridge: float = 1e-5


SETTINGS = SamplingSettings()


def add_model_discrepancy(
    samples: PosteriorSamples,
    problem: Problem,
    monotonicity: int = 0,
    proportional_fraction: float = SETTINGS.proportional_fraction,
) -> PosteriorSamples:
    """Add the error of the Gaussian process as a model, which its own samples cannot show.

    Real objectives have discontinuities and narrow optima. The added error vanishes as the samples
    converge.

    Args:
        samples: A game's posterior samples.
        problem: Gives the random stream and the conditions.
        monotonicity: The sign that every Shapley value of a monotone game has; 0 for other games.
        proportional_fraction: See `SamplingSettings`.
    """
    shapley = samples.shapley_values
    if not shapley.size:
        return samples
    low, median, high = np.quantile(shapley, [0.16, 0.5, 0.84], axis=0)
    stds = (high - low) / 2
    std = stds.mean()
    shared_variance = std * (
        SETTINGS.std_coefficient * std + SETTINGS.cross_coefficient * np.abs(median).mean()
    )
    player_variances = np.minimum(SETTINGS.value_coefficient * median**2, shared_variance)
    errors = problem.create_rng("discrepancy").standard_normal(shapley.shape)
    weights = 1 + proportional_fraction * (stds / (std or 1.0) - 1)
    errors *= np.sqrt(weights * shared_variance + player_variances)
    if monotonicity:
        if problem.encoding.parent_columns:
            errors[errors > 0] *= SETTINGS.conditional_upside
        errors = monotonicity * np.maximum(errors, -monotonicity * shapley)
    else:
        # A player that an ablation leaves unchanged is exactly 0.
        errors *= SETTINGS.non_monotone_inflation * shapley.any(axis=0)
    total_errors = _sample_total_errors(samples.values[:, -1], problem, monotonicity)
    return replace(samples, offsets=errors, total_offsets=total_errors)


def _sample_total_errors(totals: Floats, problem: Problem, monotonicity: int) -> Floats:
    """Sample the discrepancy of a game's `totals`; both have shape (n_draws,)."""
    median = np.median(totals)
    deviations = np.sign(median) * (totals - median)
    deviations *= np.where(deviations > 0, *SETTINGS.total_inflation[::-1])
    noise = problem.create_rng("total discrepancy").standard_normal(len(totals))
    deviations += SETTINGS.total_std_fraction * abs(median) * noise
    if monotonicity and problem.encoding.parent_columns:
        deviations[deviations > 0] *= SETTINGS.conditional_total_upside
    return median + np.sign(median) * deviations - totals


def sample_inflated_scores(filled: Floats, problem: Problem, posterior: Posterior) -> Floats:
    """Sample noise-free scores with the model discrepancy, for calibrated intervals of scores.

    Args:
        filled: Allowed, filled vectors, shape (n, n_columns).
        problem: Gives the space, the score bounds and the random stream.
        posterior: The distribution to sample.

    Returns:
        Scores, shape (n_draws, n).
    """
    _, scores, indices = sample_scores(filled, problem, posterior)
    medians = np.median(scores, axis=0)
    inflated = medians + SETTINGS.score_inflation * (scores - medians)
    return inflated.clip(*problem.score_bounds)[:, indices]


def compute_consensus(
    samples: PosteriorSamples, monotonicity: int, min_total: float
) -> CoalitionValues:
    """Compute the monotone game with the lowest expected misattribution error.

    Its Shapley values are the samples' medians, with each sample weighted by the inverse of its
    total gain. The game is a weighted mean of the samples, so it is monotone as they are.

    Args:
        samples: Posterior samples of a monotone game.
        monotonicity: The sign of its Shapley values.
        min_total: Lower bound on the absolute total, in objective units. If the medians sum to
            less, higher quantiles attribute the remainder to the most uncertain players.
    """
    totals = np.abs(samples.shapley_values).sum(axis=1)
    if not totals.any():
        return replace(samples.evaluated, values=samples.values[0])
    weights = 1 / np.maximum(totals, totals.mean() / SETTINGS.max_relative_weight)
    shapley = monotonicity * samples.shapley_values
    quantiles = np.array([_compute_weighted_quantiles(column, weights) for column in shapley.T])
    targets = np.array([np.interp(min_total, quantiles.sum(axis=0), row) for row in quantiles])
    sample_weights = _compute_tilting_weights((shapley - targets) / totals.mean())
    return replace(samples.evaluated, values=sample_weights @ samples.values)


def compute_attribution_errors(samples: PosteriorSamples, estimate: Floats) -> Floats:
    """Compute the fraction of each sample's gain that `estimate` misattributes.

    Args:
        samples: A game's posterior samples.
        estimate: Shapley values in objective units, shape (n_players,).

    Returns:
        Σ|estimate − φ| / Σ|φ| for each sample φ, shape (n_draws,).
    """
    min_total = np.finfo(float).eps * np.abs(estimate).sum() + np.finfo(float).tiny
    totals = np.maximum(np.abs(samples.shapley_values).sum(axis=1), min_total)
    return np.abs(samples.shapley_values - estimate).sum(axis=1) / totals


def _compute_weighted_quantiles(values: Floats, weights: Floats) -> Floats:
    """Return the consensus quantiles of `values` under `weights`, both of shape (n_draws,).

    NumPy's weighted quantiles do not interpolate, so rounding could make a result jump.
    """
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order]) - weights[order] / 2
    levels = np.linspace(*SETTINGS.quantile_range, 46)
    return np.interp(levels * weights.sum(), cumulative_weights, values[order])


def _compute_tilting_weights(residuals: Floats) -> Floats:
    """Return maximum-entropy weights that center `residuals`, shape (n_draws, n_players)."""

    def compute_dual(tilt: Floats) -> tuple[float, Floats]:
        """Return the dual objective and its gradient at `tilt`, shape (n_players,)."""
        ridge, exponents = SETTINGS.ridge * tilt, residuals @ tilt
        weights = np.exp(exponents - exponents.max())
        cost = exponents.max() + np.log(weights.sum()) + ridge @ tilt / 2
        return cost, weights @ residuals / weights.sum() + ridge

    solution = minimize(
        compute_dual, np.zeros(residuals.shape[1]), jac=True, method="L-BFGS-B", tol=1e-10
    )
    return softmax(residuals @ solution.x)
