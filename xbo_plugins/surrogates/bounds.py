"""The bounds that a metric cannot pass: given, stated by its name, or visible in its scores."""

import re
from dataclasses import dataclass

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.inference.names import split_words
from xbo_adapters.objective import Objective
from xbo_plugins._utils.formatting import format_number
from xbo_plugins.surrogates.base import ScoreBounds


@dataclass(frozen=True)
class SaturationSettings:
    """When scores count as saturating at a bound. Chosen on the development families.

    Attributes:
        candidates: The values at which a metric may saturate.
        quantile: The quantile of the distances to the candidate that is tested, among trials
            spread over the space.
        max_distance_fraction: That distance's largest fraction of the worst trial's distance.
        min_trial_count: Fewest configurations that can show saturation.
    """

    candidates: tuple[float, ...] = (0.0, 1.0, 100.0)
    quantile: float = 0.25
    max_distance_fraction: float = 0.15
    min_trial_count: int = 8


SATURATION_SETTINGS = SaturationSettings()

# Standard metrics by the possible ranges of their values, narrowest first. The first match counts.
_RANGES_BY_NAME = {
    r"nll|likelihood|elbo|diff|delta|gap|change|gain|signed|log(?! ?loss)": (),
    r"(log ?)?loss|[rm]?m[as]p?l?e|err(or)?|brier|(cross ?)?entropy|perplexity|time|duration"
    r"|latency|seconds|size|memory": ((0.0, np.inf),),
    r"acc(uracy)?|(roc)?auc|auroc|f|precision|recall|m?iou|dice": ((0.0, 1.0), (0.0, 100.0)),
    r"rsquared|r|mcc|kappa|correlation": ((-np.inf, 1.0),),
}


def resolve_score_bounds(
    objective: Objective,
    scores: Floats,
    diverse_scores: Floats,
    requested: tuple[float | None, float | None] | None,
) -> tuple[ScoreBounds, str | None]:
    """Determine the bounds of every prediction.

    Args:
        objective: The metric's name and direction.
        scores: All valid scores, shape (n,).
        diverse_scores: Those of trials that are spread over the space, shape (k,).
        requested: The `score_bounds` option, in the user's values. It replaces all inference.

    Returns:
        The (low, high) scores, infinite where unbounded, and a note on any assumption.

    Raises:
        OptionError: If a trial's value lies outside `requested`.
    """
    values, note = objective.to_value(scores), None

    def contains_values(bounds: tuple[float, float]) -> bool:
        tolerance = 1e-9 * np.abs(values).max()  # Averaging repeats may pass a bound by rounding.
        return bool(bounds[0] - tolerance <= values.min() and values.max() <= bounds[1] + tolerance)

    if requested is not None:
        low, high = requested
        bounds = (-np.inf if low is None else low, np.inf if high is None else high)
        if not contains_values(bounds):
            raise OptionError(
                f"score_bounds={tuple(requested)} excludes trials: {objective.name} ranges from "
                f"{values.min():.6g} to {values.max():.6g}. Widen score_bounds, or omit it."
            )
        return objective.to_range(*bounds), None
    if named_bounds := [*filter(contains_values, _list_named_ranges(objective.name))]:
        bounds, reason = named_bounds[0], "as its name states"
    elif (limit := _find_saturation(objective, scores, diverse_scores)) is not None:
        bounds, reason = objective.to_range(-np.inf, limit), "because the scores saturate there"
    else:
        return (-np.inf, np.inf), note
    limits = " and ".join(
        f"{relation} {format_number(bound)}"
        for relation, bound in zip(("at least", "at most"), bounds, strict=True)
        if np.isfinite(bound)
    )
    note = f"{objective.name} is assumed to be {limits}, {reason}; score_bounds= overrides this."
    return objective.to_range(*bounds), note


def _list_named_ranges(name: str) -> tuple[tuple[float, float], ...]:
    """Return the ranges that the metric `name` may have; scikit-learn's "neg_" reflects them."""
    words = split_words(name)
    for pattern, ranges in _RANGES_BY_NAME.items():
        # A single letter names a metric only with its digit: f1, r2.
        matches = [match[0] for match in re.finditer(rf"\b({pattern})\b", " ".join(words))]
        if any(len(match) > 1 or re.search(rf"{match}[12]", name, re.I) for match in matches):
            return tuple((-high, 0.0 - low) for low, high in ranges) if "neg" in words else ranges
    return ()


def _find_saturation(objective: Objective, scores: Floats, diverse_scores: Floats) -> float | None:
    """Return the candidate score, if any, just below which much of the space concentrates.

    `scores` has shape (n,), and `diverse_scores` shape (k,).
    """
    settings = SATURATION_SETTINGS
    candidates = objective.to_score(np.array(settings.candidates))
    # A metric that is minimized towards 1 or 100 has no reason to stop there.
    candidates = candidates[(candidates >= scores.max()) & (candidates >= 0)]
    if len(scores) < settings.min_trial_count or not len(candidates) or not np.ptp(scores):
        return None
    limit = float(candidates.min())
    distances = limit - diverse_scores
    max_distance = settings.max_distance_fraction * distances.max()
    return limit if np.quantile(distances, settings.quantile) <= max_distance else None
