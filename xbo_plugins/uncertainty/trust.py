"""The trust level, with its reasons and remedies."""

from dataclasses import dataclass

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.space.encoding import is_among_rows
from xbo_plugins.results.explanation import Trust
from xbo_plugins.uncertainty.estimates import GameEstimator
from xbo_plugins.uncertainty.rule_checks import assess_rules
from xbo_plugins.uncertainty.sampling import add_model_discrepancy, compute_attribution_errors
from xbo_plugins.uncertainty.signal import compute_held_out_correlation


@dataclass(frozen=True)
class TrustSettings:
    """Thresholds of the trust level and the tiers.

    Attributes:
        max_error: Largest risk of trust "good": the expected misattribution error, plus
            `baseline_weight` times the width of a predicted baseline's two-sigma band as a fraction
            of the total gain. Chosen on the development families.
        baseline_weight: See `max_error`. Chosen likewise.
        min_correlation: Lowest held-out rank correlation of trust "good". Chosen likewise.
        max_baseline_width: A wider band is named as a reason. Heuristic.
        max_baseline_residual: Largest held-out residual of a baseline that was measured once, as
            a fraction of the total gain. Beyond it, that one trial may be an outlier. Heuristic.
        min_gain_fraction: Smallest fraction of the gain that is listed in a tier. Heuristic.
        min_order_probability: Posterior probability that separates two tiers. Heuristic.
    """

    max_error: float = 0.22
    baseline_weight: float = 0.5
    min_correlation: float = 0.5
    max_baseline_width: float = 0.3
    max_baseline_residual: float = 0.5
    min_gain_fraction: float = 0.03
    min_order_probability: float = 0.85


SETTINGS = TrustSettings()
_VERIFY = "Run about 32 verification trials, with verify() or the command xbo suggest."
_MORE_TRIALS = "Run more trials, widen the ranges, or average repeats to lower the noise."


def assess_trust(estimator: GameEstimator) -> Trust:
    """Assess how far `estimator`'s Tunability can be trusted."""
    fit, samples, result = estimator.fit, estimator.posterior_samples, estimator.tunability
    values = np.array([result.shapley_values[name] for name in result.players])
    if fit is None or samples is None or estimator.inflated_samples is None:
        reason = "The function or model that you gave was explained as it is, with no fitting."
        return Trust("good", (reason,), tiers=_group_tiers(result.players, values, values[None]))
    correlation = compute_held_out_correlation(fit)
    if estimator.missing_evidence:
        return Trust("none", (estimator.missing_evidence,), (_MORE_TRIALS,), correlation)

    error = min(
        float(np.median(compute_attribution_errors(estimator.inflated_samples, values))), 1.0
    )
    reasons = [
        f"{_describe_fraction(error)} of the gain may be misattributed.",
        f"Held-out trials are predicted with rank correlation {correlation:.2f}.",
    ]
    baseline_width = estimator.relative_baseline_width
    is_accurate = error + SETTINGS.baseline_weight * baseline_width <= SETTINGS.max_error
    if baseline_width > SETTINGS.max_baseline_width:
        reasons.append("No trial is close to the baseline, so its score is uncertain.")
    if is_baseline_suspect := _is_baseline_unexplained(estimator):
        reasons.append("The other trials do not explain the baseline's score, measured only once.")
    rule_reasons, is_rule_confirmed = assess_rules(estimator.problem, estimator.rules)
    reasons += rule_reasons
    remedies = (_VERIFY,) * (is_baseline_suspect or not (is_accurate and is_rule_confirmed))
    remedies += (_MORE_TRIALS,) * (correlation < SETTINGS.min_correlation)
    shapley_samples = add_model_discrepancy(samples, estimator.problem).shapley_values
    tiers = _group_tiers(result.players, values, shapley_samples)
    return Trust(
        "rough" if remedies else "good", tuple(reasons), remedies, correlation, error, tiers
    )


def _describe_fraction(fraction: float) -> str:
    if fraction < 0.01:
        return "Under 1%"
    return "Most" if fraction > 0.65 else f"About {fraction:.0%}"


def _is_baseline_unexplained(estimator: GameEstimator) -> bool:
    """Return whether one measurement, which no other trial supports, makes up most of the gain."""
    fit, problem = estimator.fit, estimator.problem
    assert fit is not None
    validation, baseline = fit.validation, problem.encoding.deactivate(problem.baseline[None])
    rows = is_among_rows(validation.vectors, baseline) & (validation.repeat_counts == 1)
    residuals = (fit.held_out_predictions - validation.scores)[rows & validation.is_at_budget]
    return bool((residuals > SETTINGS.max_baseline_residual * estimator.tunability.total).any())


def _group_tiers(
    names: tuple[str, ...], values: Floats, samples: Floats
) -> tuple[tuple[str, ...], ...]:
    """Split the ranking where nearly all samples rank every earlier player above every later one.

    Args:
        names: The players.
        values: Their Shapley values, shape (n_players,).
        samples: Posterior samples of those, shape (n_draws, n_players).
    """
    order = np.argsort(-values, kind="stable")
    order = order[values[order] > SETTINGS.min_gain_fraction * values.sum()]
    probabilities = (samples[:, order, None] > samples[:, None, order]).mean(axis=0)
    splits = [
        index
        for index in range(1, len(order))
        if probabilities[:index, index:].min() >= SETTINGS.min_order_probability
    ]
    return tuple(
        tuple(names[player] for player in tier) for tier in np.split(order, splits) if len(tier)
    )
