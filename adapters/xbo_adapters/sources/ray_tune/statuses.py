"""Decides which trials are complete. Ray marks complete and pruned trials alike as TERMINATED.

A result has `done` set if a scheduler, a stopper or the trainable ended the trial with it. If a
function returns instead, `done` is set in the state file but not in the log. If a paused trial is
discarded or the experiment's time budget ends, it is set in neither.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xbo_adapters.inference.columns import is_number
from xbo_adapters.objective import Objective
from xbo_adapters.sources.ray_tune.reader import TOTAL_TIME, StoredTrial, flatten_dict
from xbo_adapters.trial import Status


@dataclass(frozen=True)
class StatusSettings:
    """Thresholds of status inference. All are heuristics, not tuned on a benchmark.

    Attributes:
        min_limit_lengths: Distinct iteration counts among the trials that end at one value of a
            counter, from which that is a limit. With fewer, slow pruned trials also explain it.
        max_plateau_change: Largest last change of a converged curve, as a fraction of its range.
        max_report_delay: Without a state file, a trial is running if its last result precedes the
            experiment's last by at most this many of its mean iteration times.
    """

    min_limit_lengths: int = 3
    max_plateau_change: float = 0.05
    max_report_delay: float = 2.0


STATUS_SETTINGS = StatusSettings()


def infer_statuses(
    trials: Sequence[StoredTrial], search_objective: Objective | None, *, has_plateau_stopper: bool
) -> list[Status]:
    """Infer the status of each trial.

    Args:
        trials: The trials of one experiment.
        search_objective: The objective of `trials[i].curve`, if a scheduler may have used it.
        has_plateau_stopper: Whether trials were stopped once their metric converged.
    """
    statuses = _read_statuses(trials)
    statuses = _mark_complete(statuses, _find_trials_at_limit(trials, statuses))
    if search_objective is None or Status.PRUNED not in statuses:
        return statuses
    scores = [{step: search_objective.to_score(v) for step, v in t.curve.items()} for t in trials]
    converged = _find_converged_trials(scores) if has_plateau_stopper else set()
    return _mark_complete(statuses, converged | _find_leading_trials(scores, statuses))


def _mark_complete(statuses: Sequence[Status], indices: set[int]) -> list[Status]:
    """Return `statuses` with COMPLETE instead of PRUNED at `indices`."""
    return [
        Status.COMPLETE if status is Status.PRUNED and index in indices else status
        for index, status in enumerate(statuses)
    ]


def _read_statuses(trials: Sequence[StoredTrial]) -> list[Status]:
    """Return the recorded statuses, with PRUNED for every trial that something ended."""
    has_state_file = any(trial.state for trial in trials)
    end_time = max((trial.last_result.get("timestamp", 0) for trial in trials), default=0)
    max_count = max((trial.iteration_count for trial in trials), default=0)
    statuses = []
    for trial in trials:
        result, recorded = trial.last_result, trial.state.get("status")
        if recorded == "ERROR":
            status = Status.FAILED
        elif result.get("done"):
            status = Status.COMPLETE if _meets_stopping_criterion(trial) else Status.PRUNED
        elif recorded == "TERMINATED":
            has_returned = trial.state.get("last_result", {}).get("done")
            status = Status.COMPLETE if has_returned else Status.PRUNED
        elif trial.has_error_file and recorded is None:
            status = Status.FAILED
        elif has_state_file or not result:
            status = Status.RUNNING
        else:
            delay = STATUS_SETTINGS.max_report_delay * result.get(TOTAL_TIME, 0)
            # Timestamps are rounded down to seconds.
            deadline = result.get("timestamp", 0) + 1 + delay / max(trial.iteration_count, 1)
            is_running = trial.iteration_count < max_count and deadline >= end_time
            status = Status.RUNNING if is_running else Status.COMPLETE
        statuses.append(status)
    return statuses


def _meets_stopping_criterion(trial: StoredTrial) -> bool:
    """Return whether the last result reaches a value of `RunConfig(stop={...})`."""
    return any(
        isinstance(value := trial.last_result.get(key), int | float) and value >= limit
        for key, limit in flatten_dict(trial.state.get("stopping_criterion", {})).items()
    )


def _find_trials_at_limit(trials: Sequence[StoredTrial], statuses: Sequence[Status]) -> set[int]:
    """Return the indices of the trials that used all of their iterations, steps or time."""
    counts = {
        index: trial.iteration_count
        for index, trial in enumerate(trials)
        if trial.iteration_count and statuses[index] is not Status.FAILED
    }
    if not counts:
        return set()
    max_count = max(counts.values())
    longest = {index for index, count in counts.items() if count == max_count}

    def select_if_limit(indices: set[int], min_distinct_counts: int) -> set[int]:
        """Return `indices` if they include the longest trials and differ in length."""
        has_evidence = len({counts[index] for index in indices}) >= min_distinct_counts
        return indices if has_evidence and longest <= indices else set()

    # A scheduler's `time_attr` can be any increasing counter. No trial continues past its limit,
    # which therefore exceeds every value but a trial's last.
    at_limit = set(longest)
    for key in trials[min(longest)].previous_result.keys() - {"timestamp"}:
        previous = {index: trials[index].previous_result.get(key, 0) for index in counts}
        last: dict[int, Any] = {index: trials[index].last_result.get(key) for index in counts}
        if all(is_number(previous[i]) and is_number(last[i]) for i in counts) and all(
            last[index] > previous[index] or counts[index] == 1 for index in counts
        ):
            limit = max(previous.values())
            passed = {index for index in counts if last[index] > limit}
            at_limit |= select_if_limit(passed, STATUS_SETTINGS.min_limit_lengths)

    # A hyperparameter such as the number of epochs gives each trial its own limit.
    configs = {index: flatten_dict(trials[index].config) for index in counts}
    for name in configs[min(longest)]:
        limits = {index: config.get(name) for index, config in configs.items()}
        if all(type(limit) is int and counts[index] <= limit for index, limit in limits.items()):
            at_limit |= select_if_limit({i for i in counts if counts[i] == limits[i]}, 2)
    return at_limit


def _find_leading_trials(
    scores: Sequence[dict[int, float]], statuses: Sequence[Status]
) -> set[int]:
    """Return the indices of the trials that reached a target, which no scheduler would prune.

    Such a trial ends ahead of all that continued, and no worse than the median complete trial.
    `scores` has each trial's scores by iteration.
    """
    best_continued: dict[int, float] = defaultdict(lambda: -np.inf)
    for curve in scores:
        for step, score in list(curve.items())[:-1]:
            best_continued[step] = max(best_continued[step], score)
    ends = {index: next(reversed(curve.items())) for index, curve in enumerate(scores) if curve}
    final = [s for i, (_, s) in ends.items() if statuses[i] is Status.COMPLETE and np.isfinite(s)]
    median = np.median(final) if final else np.inf
    return {i for i, (step, s) in ends.items() if s > best_continued[step] and s >= median}


def _find_converged_trials(scores: Sequence[dict[int, float]]) -> set[int]:
    """Return the indices of the curves in `scores` that end on a plateau."""
    curves = {index: list(curve.values()) for index, curve in enumerate(scores) if len(curve) > 1}
    ranges = {index: max(curve) - min(curve) for index, curve in curves.items()}
    finite = list(filter(np.isfinite, ranges.values()))
    # The range of a curve that never improves is only its noise.
    typical_range = float(np.median(finite)) if finite else 0.0
    return {
        index
        for index, curve in curves.items()
        if abs(curve[-1] - curve[-2])
        <= STATUS_SETTINGS.max_plateau_change * max(ranges[index], typical_range)
    }
