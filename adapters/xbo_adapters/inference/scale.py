"""Inference of a number's range, scale and step from the values that a search tried."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError, join_names
from xbo_adapters.space.domains import MAX_EXACT_INTEGER, NumberDomain, find_common_step, is_on_grid


@dataclass(frozen=True)
class ScaleSettings:
    """Thresholds of scale inference. Heuristics, unless an origin is given.

    Attributes:
        max_uniformity_statistic: The 99% quantile of χ² with two degrees of freedom.
        startup_count: Trials that are random in an adaptive search; Optuna's default.
        decisive_log_ratio: Log-likelihood ratio from which those trials overrule all values. It
            favors the wrong scale with a probability below exp(-5).
        min_log_ratio: Minimum ratio of the upper to the lower bound on a log scale.
        max_log_gap_ratio: A scale is logarithmic if the mean gap on it is below this fraction of
            the mean gap on a linear scale.
        max_grid_points_per_value: A grid with fewer points per observed value is dense.
        min_step_values: This many distinct integers do not have a common divisor by chance.
        max_log_quartile: A lower quartile below this fraction of the upper bound shows a log scale.
            It is half of the narrowest kernel of Optuna's TPE.
        max_adaptive_p_value: Significance level at which all columns together are not uniform.
        max_rank_decline: Decline of the mean percentile rank from the first trials to the last
            beyond which rows are not in execution order; two standard deviations of chance.
    """

    max_uniformity_statistic: float = 9.21
    startup_count: int = 10
    decisive_log_ratio: float = 5
    min_log_ratio: float = 8
    max_log_gap_ratio: float = 0.8
    max_grid_points_per_value: int = 2
    min_step_values: int = 8
    max_log_quartile: float = 0.005
    max_adaptive_p_value: float = 0.05
    max_rank_decline: float = 0.25


SCALE_SETTINGS = ScaleSettings()


def infer_number_domain(tried: Floats, *, is_chronological: bool) -> NumberDomain:
    """Infer the smallest domain that contains the values, on the scale that they were drawn from.

    Args:
        tried: One finite value per trial, shape (n,).
        is_chronological: Whether `tried` is in execution order.
    """
    values = np.unique(tried)
    is_integer = bool((values % 1 == 0).all() and np.abs(values).max() < MAX_EXACT_INTEGER)
    low, high = (int(bound) if is_integer else float(bound) for bound in values[[0, -1]])
    if low == high:
        return NumberDomain(low, high, integer=is_integer)
    step = find_common_step(values.tolist())
    max_grid_size = SCALE_SETTINGS.max_grid_points_per_value * len(values)
    is_dense_grid = (high - low) / step < max_grid_size and is_on_grid(values.tolist(), step)
    if not is_dense_grid and _is_log_scale(values, tried if is_chronological else None):
        return NumberDomain(low, high, log=True, integer=is_integer)
    if is_dense_grid or (is_integer and len(values) >= SCALE_SETTINGS.min_step_values):
        return NumberDomain(low, high, integer=is_integer, step=int(step) if is_integer else step)
    return NumberDomain(low, high, integer=is_integer)


def check_scales_are_identifiable(tried: Mapping[str, Floats]) -> None:
    """Reject an adaptive search without trial order, whose crowding resembles the other scale.

    Args:
        tried: The finite values of each numeric hyperparameter, shape (n,).

    Raises:
        OptionError: If a range is wide enough for either scale.
    """
    settings = SCALE_SETTINGS
    sampled = {
        name: values
        for name, numbers in tried.items()
        if len(values := np.unique(numbers)) > 2 * settings.startup_count
        # A grid of typed values has two significant digits, and need not be uniform.
        and 2 * sum(float(f"{x:.1e}") != x for x in values) > len(values)
    }
    ranges = [
        f"{name!r} ({values[0]:.3g} to {values[-1]:.3g})"
        for name, values in sampled.items()
        if 0 < settings.min_log_ratio * values[0] <= values[-1]
        and np.quantile(values, 0.25) > settings.max_log_quartile * values[-1]
    ]
    statistic = sum(min(_compute_scale_statistics(values)) for values in sampled.values())
    if ranges and chdtrc(2 * len(sampled), statistic) < settings.max_adaptive_p_value:
        raise OptionError(
            f"The table does not show whether the scale of {join_names(ranges)} is linear or "
            "logarithmic: the search was adaptive, and the rows are not in execution order. Add a "
            "column 'trial' with the trial numbers, or declare the ranges with space=."
        )


def find_sampling_scale(values: Floats) -> Literal["linear", "log"] | None:
    """Return the scale on which the sorted `values`, shape (n,), are uniform, if any."""
    linear, log = _compute_scale_statistics(values)
    if min(linear, log) > SCALE_SETTINGS.max_uniformity_statistic:
        return None
    return "log" if log < linear else "linear"


def _compute_scale_statistics(values: Floats) -> tuple[float, float]:
    """Return the uniformity statistics of the sorted `values` on a linear and on a log scale."""
    log = _compute_uniformity_statistic(np.log(values)) if values[0] > 0 else np.inf
    return _compute_uniformity_statistic(values), log


def _compute_uniformity_statistic(values: Floats) -> float:
    """Return Neyman's smooth statistic of order 2 for the sorted `values`, shape (n,)."""
    if len(values) < 3 or not 0 < (span := float(values[-1]) - float(values[0])) < np.inf:
        return 0.0
    inner = 2 * ((values[1:-1] - values[0]) / span) - 1
    return float(len(inner) * (3 * inner.mean() ** 2 + 5 * (1.5 * np.mean(inner**2) - 0.5) ** 2))


def _is_log_scale(values: Floats, history: Floats | None) -> bool:
    """Return whether the sorted distinct `values`, shape (n,), were drawn on a log scale.

    An adaptive search crowds one region, which says nothing about the scale. Its first trials in
    `history`, shape (n_trials,), do. Few values, or a grid, are judged by their gaps.
    """
    settings, (low, high) = SCALE_SETTINGS, values[[0, -1]]
    if low <= 0 or high < settings.min_log_ratio * low:
        return False
    if history is not None and len(values) > 2 * settings.startup_count:
        # The bounds are taken from the extreme values, so those are no evidence.
        inner = history[(history > low) & (history < high)]
        startup = pd.unique(inner)[: settings.startup_count]
        # The log-likelihood ratio of a log-uniform to a uniform distribution.
        ratio = np.sum(np.log((high - low) / (np.log(high) - np.log(low))) - np.log(startup))
        # A random search is uniform throughout, and then all of its trials are evidence.
        scale, late_scale = (
            find_sampling_scale(np.sort([low, *part, high]))
            for part in (inner, inner[len(inner) // 2 :])
        )
        is_random = scale and scale == late_scale and abs(ratio) < settings.decisive_log_ratio
        return scale == "log" if is_random else bool(ratio > 0)
    if len(values) > 2 * settings.startup_count and (scale := find_sampling_scale(values)):
        return scale == "log"
    return _compute_mean_gap(np.log(values)) < settings.max_log_gap_ratio * _compute_mean_gap(
        values
    )


def _compute_mean_gap(values: Floats) -> float:
    """Return the mean gap around a uniform point, as a fraction of the range.

    `values` are sorted, shape (n_values,). Clusters among them barely change the result.
    """
    return float(np.sum((np.diff(values) / (values[-1] - values[0])) ** 2))
