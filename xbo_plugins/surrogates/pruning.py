"""Estimates the final scores of pruned trials from their partial learning curves."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.stats import median_abs_deviation, theilslopes

from xbo_adapters.arrays import Floats
from xbo_adapters.run import Run
from xbo_adapters.trial import Status


@dataclass(frozen=True)
class PruningSettings:
    """Constants of the regression from intermediate to final scores.

    Attributes:
        max_reference_count: Completed curves that each regression uses (time bound).
        min_regression_count: Fewest completed curves for which a slope is estimated. Heuristic.
        slope_prior_std: Prior standard deviation of the slope around 1, at which a trial keeps
            its distance to the others. Heuristic.
        flatness_exponent: How sharply a flat slope, relative to the expected one, raises the
            probability that a trial never catches up. Chosen on the development families.
        extrapolation_error: Standard deviation of an estimate per unit of its distance from the
            typical completed trial. Chosen on the development families.
    """

    max_reference_count: int = 100
    min_regression_count: int = 3
    slope_prior_std: float = 0.5
    flatness_exponent: float = 6.0
    extrapolation_error: float = 0.4


PRUNING_SETTINGS = PruningSettings()


def extrapolate_pruned_scores(run: Run) -> tuple[Floats, Floats]:
    """Estimate what each pruned configuration would have scored.

    At each step where trials were pruned, the completed trials give a robust regression of the
    final score on the intermediate one. A pruned trial is censored: it never exceeds the best
    completed trial.

    Returns:
        The estimates and their standard deviations in objective units, each of shape
        (n_aggregated_trials,). Both are NaN unless the configuration was pruned at a step that a
        completed trial also reported.
    """
    trials, to_score = run.evidence, run.selected_objective.to_score
    estimates, stds = np.full((2, len(trials.scores)), np.nan)
    if len(run.objectives) > 1:  # A curve does not say which objective it belongs to.
        return estimates, stds
    records = [run.records[index] for index in trials.trial_indices]
    pruned_by_step = defaultdict(list)
    for row in np.flatnonzero(trials.statuses == Status.PRUNED):
        if records[row].intermediate_values:
            step, value = records[row].intermediate_values[-1]
            if np.isfinite(value):
                pruned_by_step[step].append((row, to_score(value)))
    completed = [
        row for row in np.flatnonzero(trials.has_valid_score) if records[row].intermediate_values
    ]
    # Verification trials and the earliest trials were never pruned, so they span the widest range.
    completed.sort(key=lambda row: not records[row].verification)
    completed = completed[: PRUNING_SETTINGS.max_reference_count * bool(pruned_by_step)]
    curves = [dict(records[row].intermediate_values) for row in completed]
    for step, pruned in pruned_by_step.items():
        intermediate = to_score(np.array([curve.get(step, np.nan) for curve in curves], float))
        if (is_known := np.isfinite(intermediate)).any():
            rows, last_scores = map(np.array, zip(*pruned, strict=True))
            estimates[rows], stds[rows] = _regress_final_scores(
                intermediate[is_known], trials.scores[completed][is_known], last_scores
            )
    return np.minimum(estimates, np.nanmax(trials.scores)), stds


def _regress_final_scores(
    intermediate: Floats, final: Floats, queries: Floats
) -> tuple[Floats, Floats]:
    """Predict final scores by a Theil–Sen regression whose slope is shrunk towards 1.

    Args:
        intermediate: The completed trials' scores at one step, shape (n,).
        final: Their final scores, shape (n,).
        queries: The pruned trials' scores at that step, shape (m,).

    Returns:
        Predictions and their standard deviations, each of shape (m,).
    """
    settings = PRUNING_SETTINGS
    slope, slope_variance = 1.0, settings.slope_prior_std**2
    if len(final) >= settings.min_regression_count and np.ptp(intermediate):
        with np.errstate(invalid="ignore"):
            estimate, _, low, high = theilslopes(final, intermediate, alpha=0.68)
        variance = np.nan_to_num(((high - low) / 2) ** 2, nan=slope_variance)
        gain = slope_variance / (slope_variance + variance)
        slope, slope_variance = slope + gain * (estimate - slope), gain * variance
    residuals = final - slope * intermediate
    predictions = np.median(residuals) + slope * queries
    # Survivors often converge to one score, which flattens the slope. A trial behind them may never
    # catch up, and keep its distance, or its ratio where the scores shrink as a loss does.
    early, late = np.median(intermediate), np.median(final)
    min_slope = late / early if 0 < late * early < early**2 else 1.0
    shifts = max(min_slope - slope, 0.0) * np.maximum(early - queries, 0.0)
    predictions -= min(1 - slope / min_slope, 1.0) ** settings.flatness_exponent * shifts
    variances = (
        median_abs_deviation(residuals, scale="normal") ** 2
        + (shifts / 2) ** 2
        + slope_variance * (queries - early) ** 2
        + (settings.extrapolation_error * (predictions - late)) ** 2
    )
    return predictions, np.sqrt(variances)
