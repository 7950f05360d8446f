"""Finds the trials that a cutoff ended early, which SMAC stores as successes.

SMAC passes each trial a `cutoff` and does not record it, so it is recomputed here from the costs
and the trajectory of incumbents. The target function enforces the cutoff, or ignores it.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.sources.smac.rows import WARM_START_TAG, TrialRow
from xbo_adapters.trial import Status


@dataclass(frozen=True)
class CappingSettings:
    """Constants of the test for whether the target function enforces its cutoff.

    Attributes:
        cost_tolerance: Relative difference within which two costs are equal. Floating-point
            tolerance.
        timer_tolerance: Relative difference within which a measured time equals a cost or a
            cutoff, as timers overshoot. Heuristic, not tuned.
        min_stopped_fraction: Fraction of the trials that reached their cutoff that must have
            stopped there. Below 1, because parallel trials may have had an earlier incumbent's
            cutoff. Heuristic, not tuned.
    """

    cost_tolerance: float = 1e-9
    timer_tolerance: float = 0.25
    min_stopped_fraction: float = 2 / 3


CAPPING_SETTINGS = CappingSettings()


@dataclass(frozen=True)
class CappingPolicy:
    """What determined the cutoffs of a search.

    Attributes:
        runtime_cutoff: The scenario's upper limit, in cost units; infinite if it has none.
        slack_factor: A challenger may spend this multiple of the incumbent's cost.
        trajectory: (number of finished trials, id of the new incumbent) for each change.
    """

    runtime_cutoff: float
    slack_factor: float
    trajectory: Sequence[tuple[int, int]]


def find_capped_rows(rows: Sequence[TrialRow], policy: CappingPolicy) -> list[int]:
    """Return the indices of the complete `rows` whose cost is only a lower bound."""
    cutoffs = np.maximum(np.fromiter(_iter_cutoffs(rows, policy), float, len(rows)), 0)
    costs = np.array([row.costs[0] if row.costs else np.nan for row in rows])
    times = np.array([row.time for row in rows])
    reached = np.flatnonzero(costs >= cutoffs * (1 - CAPPING_SETTINGS.cost_tolerance))
    if not len(reached):
        return []
    is_stopped = _is_stopped_at_cutoff(
        costs[reached], cutoffs[reached], times[reached], policy.runtime_cutoff
    )
    return reached.tolist() if is_stopped.mean() >= CAPPING_SETTINGS.min_stopped_fraction else []


def _is_stopped_at_cutoff(
    costs: Floats, cutoffs: Floats, times: Floats, runtime_cutoff: float
) -> Bools:
    """Return which costs follow from their cutoff alone. All arrays have shape (n,)."""
    settings = CAPPING_SETTINGS
    is_timed = np.isclose(costs, times, rtol=settings.timer_tolerance, atol=0)
    tolerances = np.where(is_timed, settings.timer_tolerance, settings.cost_tolerance)
    is_stopped = np.zeros(len(costs), bool)
    for limits in (cutoffs, np.ceil(cutoffs)):  # Timeouts often take whole seconds.
        is_stopped |= np.abs(costs - limits) <= tolerances * limits
    # A penalty shows as the same factor, offset or cost in trials with different cutoffs.
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = costs / cutoffs
    for penalties in (factors, costs - cutoffs):
        median = np.sort(penalties)[len(penalties) // 2]
        is_typical = np.isclose(penalties, median, rtol=settings.cost_tolerance, atol=0)
        is_stopped |= is_typical & (len(set(cutoffs[is_typical])) > 1)
    return is_stopped | ((costs == costs.max()) & (costs >= runtime_cutoff))


def _iter_cutoffs(rows: Sequence[TrialRow], policy: CappingPolicy) -> Iterator[float]:
    """Yield the cutoff of each row, as SMAC's `Intensifier` computes it."""
    change_counts = [count for count, _ in policy.trajectory]
    rows_by_config: dict[int, list[TrialRow]] = defaultdict(list)
    row_count = 0
    for config_id, group in groupby(rows, key=lambda row: row.config_id):
        earlier, remaining = rows_by_config[config_id], list(group)
        while remaining:
            change_index = bisect_right(change_counts, row_count) - 1
            incumbent_id = policy.trajectory[change_index][1] if change_index >= 0 else -1
            # A challenger's trial count doubles with each batch, whose trials share one cutoff.
            batch_size = 2 ** len(earlier).bit_length() - len(earlier)
            batch = remaining[: 1 if config_id == incumbent_id else batch_size]
            if WARM_START_TAG in batch[0].info:
                batch, cutoff = batch[:1], math.inf
            elif batch[0].is_verification:
                batch, cutoff = batch[:1], policy.runtime_cutoff
            elif config_id == incumbent_id:
                cutoff = policy.runtime_cutoff - _sum_costs(earlier)
            else:
                cutoff = _compute_cutoff(batch, earlier, rows_by_config[incumbent_id], policy)
            yield from [cutoff] * len(batch)
            earlier += batch
            row_count += len(batch)
            del remaining[: len(batch)]


def _compute_cutoff(
    batch: Sequence[TrialRow],
    earlier: Sequence[TrialRow],
    incumbent_rows: Sequence[TrialRow],
    policy: CappingPolicy,
) -> float:
    """Return the cutoff of a challenger's `batch`, given its `earlier` rows."""
    keys = {(row.instance, row.seed) for row in (*earlier, *batch)}
    costs_by_instance = defaultdict(list)
    for row in incumbent_rows:
        if (row.instance, row.seed) in keys and row.status is Status.COMPLETE:
            costs_by_instance[row.instance].append(row.costs[0])
    if not costs_by_instance:
        return policy.runtime_cutoff
    allowance = policy.slack_factor * sum(map(fmean, costs_by_instance.values()))
    return min(policy.runtime_cutoff, allowance - _sum_costs(earlier))


def _sum_costs(rows: Sequence[TrialRow]) -> float:
    return sum(row.costs[0] for row in rows if row.costs)
