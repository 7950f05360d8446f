"""Snapshots of an explanation, and their convergence (Wever et al., HyperSHAP, section 5.4)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

TrustLevel = Literal["good", "rough", "none"]


@dataclass(frozen=True)
class ConvergenceSettings:
    """Thresholds of the convergence test. Both are heuristic, not tuned.

    Attributes:
        max_drift: Largest drift that counts as converged, as a fraction of the total gain.
        window_start: Fraction of the trials at which the comparison window starts.
    """

    max_drift: float = 0.1
    window_start: float = 0.75


CONVERGENCE_SETTINGS = ConvergenceSettings()


@dataclass(frozen=True)
class Snapshot:
    """The Tunability result at one point of a search.

    Attributes:
        trials: Number of finished trials.
        best: Best objective value so far.
        shapley_values: Shapley value per hyperparameter in objective units, largest first.
        intervals: 90% interval of each Shapley value.
        trust: Trust level at this point.
    """

    trials: int
    best: float
    shapley_values: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    trust: TrustLevel


def find_lowest_trust(levels: Sequence[TrustLevel]) -> TrustLevel:
    """Return the lowest of the non-empty `levels`."""
    return max(levels, key=get_args(TrustLevel).index)


def compute_drift(history: Sequence[Snapshot]) -> float | None:
    """Compute how much the Shapley values changed over the last quarter of the trials.

    Args:
        history: Snapshots in order of increasing trial count.

    Returns:
        The largest L1 distance to the latest values, as a fraction of the total gain. None if
        the history is too short, the total gain is zero or the latest trust level is "none".
    """
    if not history:
        return None
    latest = history[-1]
    window_start = CONVERGENCE_SETTINGS.window_start * latest.trials
    earlier = [index for index, snapshot in enumerate(history) if snapshot.trials <= window_start]
    total = sum(map(abs, latest.shapley_values.values()))
    if not earlier or not total or latest.trust == "none":
        return None
    window = history[earlier[-1] :]
    return max(_compute_distance(s.shapley_values, latest.shapley_values) for s in window) / total


def has_converged(history: Sequence[Snapshot]) -> bool:
    """Return whether the drift of `history` is defined and at most `max_drift`."""
    drift = compute_drift(history)
    return drift is not None and drift <= CONVERGENCE_SETTINGS.max_drift


def _compute_distance(first: dict[str, float], second: dict[str, float]) -> float:
    return sum(abs(first.get(name, 0.0) - second.get(name, 0.0)) for name in first | second)
