"""The configuration to use, its de-noised value, the remaining gain and the stopping decision."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.space.encoding import fill_inactive, is_among_rows
from xbo_plugins.hypershap.samples import PosteriorSamples, compute_central_intervals, sample_scores
from xbo_plugins.results.decisions import Recommendation
from xbo_plugins.results.history import TrustLevel
from xbo_plugins.search.problem import Problem, complete_vector
from xbo_plugins.surrogates.fitting import SurrogateFit
from xbo_plugins.surrogates.gp.ensemble import GPEnsemble
from xbo_plugins.uncertainty.estimates import GameEstimator
from xbo_plugins.uncertainty.sampling import sample_inflated_scores


@dataclass(frozen=True)
class RecommendationSettings:
    """Constants of the recommendation. Those without an origin come from the development families.

    Attributes:
        candidate_count: Best trials that compete for the recommendation. Run-time bound.
        risk_aversion: Posterior standard deviations that are subtracted from each one's score.
        max_selection_bias_sigmas: Largest amount, in noise standard deviations, by which the
            expected score trails the measured one.
        disagreement_factor: The expected value's interval reaches at least this many times the
            difference between its two estimates to each side. The normal 95% quantile.
        remaining_factors: Multiply samples of the remaining gain, in a flat and in a conditional
            space. Real optima are narrower than the GP's, above all in a rarely visited branch.
        low_factor: Multiplies the lower end of the remaining gain. Sampled functions are rough, so
            nearly each has a better point, even where the objective has none.
        max_remaining_fraction: The fraction of the total gain that "stop" may leave. A definition.
        stop_probability: Posterior probability of leaving less, from which the answer is "stop".
        continue_probability: The same probability up to which it is "continue".
    """

    candidate_count: int = 24
    risk_aversion: float = 1.0
    max_selection_bias_sigmas: float = 2.5
    disagreement_factor: float = 1.645
    remaining_factors: tuple[float, float] = (2.0, 3.0)
    low_factor: float = 0.15
    max_remaining_fraction: float = 0.1
    stop_probability: float = 0.875
    continue_probability: float = 0.25


SETTINGS = RecommendationSettings()


class _Estimate(NamedTuple):
    """An expected score, and the least half-width of its interval."""

    score: float
    min_half_width: float = 0.0


def recommend_config(estimator: GameEstimator, trust: TrustLevel) -> Recommendation:
    """Recommend the evaluated configuration with the best de-noised score.

    Without a trial in the space, it is the surrogate's optimum.

    Args:
        estimator: Provides the problem, the posterior and Tunability's samples.
        trust: The trust level, which the result carries.
    """
    problem, fit, samples = estimator.problem, estimator.fit, estimator.posterior_samples
    candidates = _select_candidates(estimator)
    if fit is None or samples is None:
        score = float(problem.compute_scores(candidates[:1])[0])
        return _build_result(problem, candidates[0], _Estimate(score), np.array([score]), trust)
    trial_scores = sample_inflated_scores(candidates, problem, fit.posterior)
    medians = np.median(trial_scores, axis=0)
    index = int(np.argmax(medians - SETTINGS.risk_aversion * trial_scores.std(axis=0)))
    score = _anchor_score(estimator, candidates[index], float(medians[index]))
    vector = problem.encoding.deactivate(candidates[[index]])
    estimate = _average_estimates(estimator, vector, score)
    result = _build_result(problem, candidates[index], estimate, trial_scores[:, index], trust)
    if estimator.missing_evidence:
        result = replace(result, remaining_gain=(0.0, math.inf), should_stop=None)
    else:
        remaining, totals = _sample_gains(problem, fit, samples, candidates, index)
        result = replace(
            result,
            remaining_gain=_compute_remaining_interval(problem, remaining, estimate.score),
            should_stop=_decide_stopping(remaining, totals),
        )
    return _attach_trial(result, fit, vector)


def _sample_gains(
    problem: Problem, fit: SurrogateFit, samples: PosteriorSamples, candidates: Floats, index: int
) -> tuple[Floats, Floats]:
    """Sample the optimum's gain over `candidates[index]` and over the baseline.

    Args:
        problem: Provides the baseline and the random stream.
        fit: Provides the posterior.
        samples: Tunability's samples, whose optima compete with `candidates`.
        candidates: Filled vectors, shape (n, n_columns).
        index: The recommended row of `candidates`.

    Returns:
        The remaining gains and the total gains, each of shape (n_draws,).
    """
    assert samples.optimum_indices is not None
    optima = samples.vectors[np.unique(samples.optimum_indices[:, -1])]
    points = np.vstack([candidates, fill_inactive(optima, problem.baseline), problem.baseline])
    _, scores, columns = sample_scores(points, problem, fit.posterior)
    remaining, totals = scores.max(axis=1) - scores[:, columns[[index, -1]]].T
    return SETTINGS.remaining_factors[bool(problem.encoding.parent_columns)] * remaining, totals


def _anchor_score(estimator: GameEstimator, filled: Floats, predicted: float) -> float:
    """Keep the `predicted` score of `filled`, shape (n_columns,), consistent with measurements."""
    problem, (measured, is_measured) = estimator.problem, estimator.get_score(filled)
    if not is_measured or estimator.missing_evidence:
        return predicted
    lowest = measured - SETTINGS.max_selection_bias_sigmas * problem.noise_std
    return float(np.clip(predicted, lowest, problem.observed_scores.max()))


def _average_estimates(estimator: GameEstimator, vector: Floats, score: float) -> _Estimate:
    """Average the surrogate's `score` with that of the linear-scale model.

    Args:
        estimator: Provides the problem and the posterior.
        vector: The recommended configuration, deactivated, shape (1, n_columns).
        score: The surrogate's estimate for `vector`.
    """
    problem, other = estimator.problem, None
    if isinstance(problem.posterior, GPEnsemble) and not estimator.missing_evidence:
        other = problem.posterior.denoised
    if other is None or not len(scores := other.scores[is_among_rows(other.vectors, vector)]):
        return _Estimate(score)
    difference = float(min(scores[0], problem.observed_scores.max())) - score
    return _Estimate(score + difference / 2, SETTINGS.disagreement_factor * abs(difference))


def _compute_remaining_interval(
    problem: Problem, remaining: Floats, score: float
) -> tuple[float, float]:
    """Return the 90% interval of the gain beyond `score`, from its samples, shape (n_draws,)."""
    interval = compute_central_intervals(remaining[:, None])[0]
    max_gain = max(problem.score_bounds[1] - score, 0.0)
    low, high = np.minimum(interval * (SETTINGS.low_factor, 1.0), max_gain).tolist()
    return low, high


def _decide_stopping(remaining: Floats, totals: Floats) -> bool | None:
    """Decide from joint samples of the `remaining` and the total gain, each of shape (n_draws,)."""
    probability = np.mean(remaining <= SETTINGS.max_remaining_fraction * totals)
    if probability >= SETTINGS.stop_probability:
        return True
    return False if probability <= SETTINGS.continue_probability else None


def _select_candidates(estimator: GameEstimator) -> Floats:
    """Return the best trials in the space, else its optimum, as filled vectors (n, n_columns)."""
    problem = estimator.problem
    rows: Ints = np.flatnonzero(problem.encoding.contains(problem.observed))
    if estimator.fit is None or not len(rows):
        assert estimator.tunability_values.configs is not None
        return estimator.tunability_values.configs[-1:]
    rows = rows[np.argsort(-problem.observed_scores[rows], kind="stable")]
    vectors = problem.observed[rows[: SETTINGS.candidate_count]]
    return np.array([complete_vector(problem.encoding, row, problem.baseline) for row in vectors])


def _build_result(
    problem: Problem, filled: Floats, estimate: _Estimate, samples: Floats, trust: TrustLevel
) -> Recommendation:
    """Recommend `filled` as the optimum, with `samples` of its score, shape (n_draws,)."""
    encoding, objective, score = problem.encoding, problem.objective, estimate.score
    low, high = compute_central_intervals(samples[:, None])[0]
    shift = score - float(np.median(samples))
    low = min(low, low + shift, score - estimate.min_half_width)
    high = max(high, high + shift, score + estimate.min_half_width)
    ends = np.clip([low, high], *problem.score_bounds)
    return Recommendation(
        objective=objective.name,
        direction=objective.direction,
        config=encoding.decode(encoding.deactivate(filled[None]))[0],
        expected_value=objective.to_value(score),
        interval=objective.to_range(min(ends[0], score), max(ends[1], score)),
        noise_std=problem.noise_std,
        remaining_gain=(0.0, 0.0),
        should_stop=True,
        trust=trust,
    )


def _attach_trial(result: Recommendation, fit: SurrogateFit, vector: Floats) -> Recommendation:
    """Add the trial that ran the deactivated `vector`, shape (1, n_columns), if there is one."""
    trials, result = fit.run.evidence, replace(result, budget=fit.budget)
    rows = np.flatnonzero(trials.has_valid_score & fit.observations.is_at_budget)
    rows = rows[is_among_rows(trials.vectors[rows], vector)]
    if not len(rows):
        return result
    trial = fit.run.records[trials.trial_indices[rows[0]]]
    # Decoding rounds floats.
    exact = {
        name: float(trial.config[name]) for name, x in result.config.items() if type(x) is float
    }
    value = fit.run.selected_objective.to_value(float(trials.scores[rows[0]]))
    return replace(result, config=result.config | exact, trial=trial.id, measured_value=value)
