"""Selects the verification trials that reduce Tunability's posterior variance most."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.encoding import label_unique_rows
from xbo_plugins.hypershap.samples import PosteriorSamples
from xbo_plugins.surrogates.base import Posterior
from xbo_plugins.uncertainty.estimates import GameEstimator
from xbo_plugins.uncertainty.rule_checks import suggest_rule_trials


@dataclass(frozen=True)
class AcquisitionSettings:
    """Constants of the verification design. All are heuristic.

    Attributes:
        candidate_count: How many of the most influential vectors are compared.
        max_sampled_optima: Draws are thinned to about this many optima of coalitions in all.
        residual_variance_fraction: Fraction of a vector's variance that its trial leaves.
        min_baseline_width: The baseline is run if its two-sigma band is wider than this fraction
            of the total gain. Every gain is measured from it.
        probe_period: One in this many trials may move minor hyperparameters from the baseline.
        max_minor_share: A hyperparameter with a smaller fraction of the gain is minor.
        probe_group_count: The most groups that the minor hyperparameters are probed in.
        oversampling: Uniform samples drawn per requested trial, when too few are informative.
    """

    candidate_count: int = 256
    max_sampled_optima: int = 2**16
    residual_variance_fraction: float = 0.02
    min_baseline_width: float = 0.02
    probe_period: int = 6
    max_minor_share: float = 0.03
    probe_group_count: int = 5
    oversampling: int = 50


SETTINGS = AcquisitionSettings()


def suggest_verification_trials(estimator: GameEstimator, count: int) -> Floats:
    """Select allowed, untried configurations: most for Tunability, and some to test rule 1.

    Args:
        estimator: Gives the posterior and Tunability's samples.
        count: The number to select; fewer are returned only if the space has no more.

    Returns:
        Deactivated vectors, shape (count, n_columns).
    """
    problem, fit, samples = estimator.problem, estimator.fit, estimator.posterior_samples
    if fit is None or samples is None:
        return np.empty((0, len(problem.baseline)))
    tried = fit.observations.vectors[fit.observations.is_at_budget]
    baseline = problem.encoding.deactivate(problem.baseline[None])
    is_uncertain = estimator.relative_baseline_width > SETTINGS.min_baseline_width
    baseline = baseline[_is_untried(baseline, tried) & is_uncertain]
    tried, count = np.vstack([tried, baseline]), count - len(baseline)
    return np.vstack([baseline, _select_trials(estimator, tried, count)])


def _select_trials(estimator: GameEstimator, tried: Floats, count: int) -> Floats:
    """Select `count` vectors that are not in `tried`, shape (n_tried, n_columns)."""
    problem, fit, samples = estimator.problem, estimator.fit, estimator.posterior_samples
    assert fit is not None
    assert samples is not None
    selected = suggest_rule_trials(problem, estimator.rules, tried, count)
    # The offset keeps these slots apart from those of the rule trials.
    probe_count = np.sum((len(tried) + np.arange(count)) % SETTINGS.probe_period == 1)
    if probe_count:
        probes = suggest_probes(estimator)
        probes = probes[_is_untried(probes, np.vstack([tried, selected]))]
        selected = np.vstack([selected, probes[:probe_count]])
    if samples.shapley_values.any():
        is_candidate = _is_untried(samples.vectors, np.vstack([tried, selected]))
        informative = _select_informative_vectors(
            samples, fit.posterior, is_candidate, count - len(selected)
        )
        selected = np.vstack([informative, selected])
    if len(selected) == count:
        return selected
    encoding, rng = problem.encoding, problem.create_rng("suggestions")
    uniform = encoding.deactivate(encoding.sample(SETTINGS.oversampling * count, rng))
    uniform = uniform[_is_untried(uniform, np.vstack([tried, selected]))]
    return np.vstack([selected, uniform])[:count]


def suggest_probes(estimator: GameEstimator) -> Floats:
    """Move groups of the baseline's minor hyperparameters to their most distant values.

    A hyperparameter can be masked near the optimum and still gain much from the baseline, as a
    depth limit is by a limit on leaves. The posterior then has no variance that asks for a trial.

    Returns:
        Allowed, untried, deactivated vectors, shape (n, n_columns), the smallest shares first.
    """
    assert estimator.fit is not None
    problem, result, trials = estimator.problem, estimator.tunability, estimator.fit.observations
    encoding, baseline = problem.encoding, problem.baseline
    is_active = ~np.isnan(encoding.deactivate(baseline[None])[0])
    columns = [
        column
        for name, share in sorted(result.shapley_values.items(), key=lambda item: item[1])
        if share < SETTINGS.max_minor_share * result.total
        and is_active[column := encoding.get_column(name)]
    ]
    probes = np.tile(baseline, (min(len(columns), SETTINGS.probe_group_count), 1))
    for rank, column in enumerate(columns):
        grid = encoding.axes[column].build_grid(2)
        probes[rank % len(probes), column] = grid[np.abs(grid - baseline[column]).argmax()]
    probes = encoding.deactivate(probes)
    is_untried = _is_untried(probes, trials.vectors[trials.is_at_budget])
    return probes[encoding.is_allowed(probes) & is_untried]


def _compute_influence(samples: PosteriorSamples, posterior: Posterior) -> sparse.csr_array:
    """Compute the mean derivative of each coalition's optimum by each vector's latent score.

    That is the probability that the vector is the optimum, times the inverse warp's derivative.

    Returns:
        Derivatives in objective units, shape (n_vectors, n_coalitions).
    """
    assert samples.optimum_indices is not None
    draws = slice(None, None, 1 + (samples.optimum_indices.size - 1) // SETTINGS.max_sampled_optima)
    optima = samples.optimum_indices[draws]
    scores = np.take_along_axis(samples.scores[draws], optima, axis=1)
    derivatives = posterior.compute_inverse_warp_derivative(scores).ravel() / len(scores)
    indices = optima.ravel(), np.indices(optima.shape)[1].ravel()
    return sparse.csr_array((derivatives, indices), (len(samples.vectors), optima.shape[1]))


def _select_informative_vectors(
    samples: PosteriorSamples, posterior: Posterior, is_candidate: Bools, count: int
) -> Floats:
    """Greedily select the sampled vectors that explain the most variance of the Shapley values.

    By Stein's lemma, a Shapley value's covariance with a trial is its mean gradient times the
    posterior covariance, which has far lower Monte Carlo error than a sample covariance.

    Args:
        samples: Tunability's posterior samples.
        posterior: The posterior that they were drawn from.
        is_candidate: Which of `samples.vectors` may be selected, shape (n_vectors,).
        count: The most to select.
    """
    influence = _compute_influence(samples, posterior)
    sizes = samples.evaluated.membership.sum(axis=1)
    importance = influence @ (1 / np.bincount(sizes)[sizes])
    influential_rows = np.flatnonzero(importance)
    rows = np.argsort(-importance * is_candidate, kind="stable")[
        : max(SETTINGS.candidate_count, count)
    ]
    rows = rows[is_candidate[rows] & (importance[rows] > 0)]
    if not len(rows):
        return samples.vectors[:0]
    covariance = posterior.covariance(samples.vectors[rows], samples.vectors[influential_rows])
    game_covariance = covariance @ influence[influential_rows]
    cross_covariance = samples.evaluated.compute_shapley_values(
        game_covariance - game_covariance[:, :1]
    )
    covariance = covariance[:, np.searchsorted(influential_rows, rows)]
    noise_variances = SETTINGS.residual_variance_fraction * covariance.diagonal()
    noise_variances += posterior.latent_noise_variance
    selected: list[int] = []
    for _ in range(min(count, len(rows))):
        variances = covariance.diagonal() + noise_variances
        reductions = (cross_covariance**2).sum(axis=1) / variances
        reductions[selected] = -1.0
        selected.append(index := int(np.argmax(reductions)))
        # Condition on the selected vector, so that the next one is not redundant.
        kalman_gain = covariance[:, index] / variances[index]
        cross_covariance = cross_covariance - np.outer(kalman_gain, cross_covariance[index])
        covariance = covariance - np.outer(kalman_gain, covariance[index])
    return samples.vectors[rows[selected]]


def _is_untried(vectors: Floats, tried: Floats) -> Bools:
    """Mark first occurrences in `vectors` absent from `tried`, both of shape (n, n_columns)."""
    first_rows, _ = label_unique_rows(np.vstack([tried, vectors]))
    return np.isin(np.arange(len(vectors)) + len(tried), first_rows)
