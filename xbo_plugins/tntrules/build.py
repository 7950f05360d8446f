"""Conversion of a box to a `Rule`: rounded ranges, outcome, metrics and advice."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.axis import Axis, NumberAxis
from xbo_adapters.space.constraints import get_forbidden_columns
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.results.rule import NumberRange, Range, Rule, TrialsInside
from xbo_plugins.tntrules.advice import compute_advice
from xbo_plugins.tntrules.bounds import find_binding_bound
from xbo_plugins.tntrules.boxes import compute_volume, is_unrestricted
from xbo_plugins.tntrules.clustering import build_explanation_set
from xbo_plugins.tntrules.options import RuleOptions
from xbo_plugins.tntrules.rounding import build_range
from xbo_plugins.tntrules.scale import RuleEvaluator, get_ends
from xbo_plugins.tntrules.settings import BOX_SETTINGS, BUILD_SETTINGS


class Region(NamedTuple):
    """A feasible box that is to become a rule.

    Attributes:
        box: The restricted space.
        anchor: Filled vector that the box was built around, shape (d,).
        limits: A larger box, which rounding may not leave.
        relevance: The rule's relevance.
        outcome: `(low, high)` scores; None to estimate them from the box.
    """

    box: Encoding
    anchor: Floats
    limits: Encoding
    relevance: float = 1.0
    outcome: tuple[float, float] | None = None


def build_rule(
    evaluator: RuleEvaluator,
    region: Region,
    scale: float,
    options: RuleOptions,
) -> Rule:
    """Convert a region to a rule in the user's units.

    Args:
        evaluator: Provides scores and trials.
        region: The box and its anchor.
        scale: The score scale.
        options: Provides the weights of the interestingness.

    Returns:
        The rule, with all metrics measured on its rounded ranges.
    """
    encoding, objective = evaluator.encoding, evaluator.problem.objective
    bounds, anchor = evaluator.problem.score_bounds, region.anchor
    terms = _build_terms(evaluator, region, scale)
    box = encoding.restrict_to({term.name: term.allowed for term in terms})
    is_inside = box.contains(evaluator.trials)
    reference = (
        evaluator.fill_inactive(evaluator.trials[is_inside][0]) if any(is_inside) else anchor
    )

    advice, profiles = compute_advice(evaluator, terms, reference, scale)
    if region.relevance == 1:
        tolerance_scale = evaluator.get_tolerance_scale(anchor, scale)
        terms = tuple(
            replace(term, touches=find_binding_bound(term, profiles[column], tolerance_scale))
            if (column := encoding.get_column(term.name)) in profiles
            else term
            for term in terms
        )
        advice = {
            name: replace(item, within=next(term for term in terms if term.name == name))
            for name, item in advice.items()
        }

    outcome = region.outcome or _estimate_outcome(evaluator, box, anchor, is_inside)
    # No outcome exceeds the score bounds, whatever the surrogate predicts.
    low, high = np.clip(outcome, *bounds).tolist()
    rng = evaluator.problem.create_rng("rules: outcome")
    test_vectors = np.vstack([anchor, box.sample(BUILD_SETTINGS.n_test_samples, rng)])
    test_scores = evaluator.compute_finite_scores(test_vectors).clip(*bounds)
    is_covered = box.contains(encoding.deactivate(evaluator.uniform_samples))
    scores = evaluator.uniform_scores[is_covered & np.isfinite(evaluator.uniform_scores)]
    scores = scores.clip(*bounds) if len(scores) else test_scores
    confidence = _compute_fraction_within(scores, low, high)
    coverage = min(
        1.0, float(compute_volume(box, encoding) / _estimate_allowed_fraction(evaluator))
    )
    metrics = np.array([coverage, coverage * confidence, confidence, region.relevance])
    return Rule(
        terms=terms,
        objective=objective.name,
        outcome=objective.to_range(low, high),
        typical=objective.to_value(float(np.median(test_scores))),
        anchor=encoding.decode(encoding.deactivate(anchor[None]))[0],
        coverage=coverage,
        support=coverage * confidence,
        confidence=confidence,
        relevance=region.relevance,
        interestingness=float(options.compute_interestingness(metrics)),
        fidelity=_compute_fraction_within(test_scores, low, high),
        trials=_summarize_trials(objective.to_value(evaluator.trial_scores[is_inside])),
        advice=advice,
    )


def _build_terms(evaluator: RuleEvaluator, region: Region, scale: float) -> tuple[Range, ...]:
    """Build one rounded range per hyperparameter that is active somewhere in the region."""
    encoding, box, anchor = evaluator.encoding, region.box, region.anchor
    rng = evaluator.problem.create_rng("rules: terms")
    samples = np.vstack([anchor, box.sample(BUILD_SETTINGS.n_mean_samples, rng)])
    active_columns = np.flatnonzero(evaluator.get_active_mask(samples).any(axis=0))
    best_trial = evaluator.trials[box.contains(evaluator.trials)][:1]
    required = np.vstack([anchor, evaluator.fill_inactive(best_trial)])
    # Rounding these outwards could enter another branch or a forbidden combination.
    constrained = encoding.parent_columns | get_forbidden_columns(encoding)
    terms = []
    for column in np.intersect1d(encoding.players, active_columns).tolist():
        axis, full_axis = box.axes[column], encoding.axes[column]
        if is_unrestricted(axis, full_axis):
            terms.append(build_range(full_axis, get_ends(full_axis), full_axis))
            continue
        outer_axis = (
            axis if column in constrained else _add_slack(region.limits.axes[column], full_axis)
        )
        term = build_range(axis, required[:, column], outer_axis)
        if _has_rounding_loss(
            evaluator, samples[: BUILD_SETTINGS.n_face_samples], axis, term, scale
        ):
            term = build_range(axis, required[:, column], axis)
        terms.append(term)
    return tuple(terms)


def _add_slack(axis: Axis, full_axis: Axis) -> Axis:
    """Widen `axis` slightly within `full_axis`, so that an end at a trial can be rounded."""
    if not isinstance(axis, NumberAxis):
        return axis
    slack = BUILD_SETTINGS.rounding_slack
    low, high = np.clip(np.add(axis.span, (-slack, slack)), *get_ends(full_axis)).tolist()
    return replace(axis, span=(low, high))


def _has_rounding_loss(
    evaluator: RuleEvaluator, samples: Floats, axis: Axis, term: Range, scale: float
) -> bool:
    """Return whether rounding `axis` to `term` crosses a steep drop or enters a failing region.

    Ends that move outwards are tested on `samples`: filled vectors in the box, shape (n, d).
    """
    if not isinstance(term, NumberRange):
        return False
    ends = np.array([get_ends(axis), axis.encode(term.allowed)])
    ends = ends[:, (ends[1] - ends[0]) * [-1, 1] > BOX_SETTINGS.coordinate_atol].ravel()
    if not len(ends):
        return False
    faces = np.tile(samples, (len(ends), 1))
    faces[:, evaluator.encoding.get_column(axis.name)] = np.repeat(ends, len(samples))
    before, after = np.split(evaluator.compute_scores(faces), 2)
    return bool((after < before - BUILD_SETTINGS.max_rounding_loss * scale).any())


def _estimate_outcome(
    evaluator: RuleEvaluator, box: Encoding, anchor: Floats, is_inside: Bools
) -> tuple[float, float]:
    """Estimate the scores that enclose nearly all means in a box, and most prediction intervals.

    Args:
        evaluator: Provides scores and trials.
        box: The rule's box.
        anchor: Filled vector inside the box, shape (d,).
        is_inside: Which of `evaluator.trials` are in the box, shape (n_trials,).

    Returns:
        `(low, high)` scores, widened if the box contains few trials.
    """
    settings = BUILD_SETTINGS
    rng = evaluator.problem.create_rng("rules: band")
    samples = np.vstack([anchor, box.sample(settings.n_mean_samples, rng)])
    means = evaluator.compute_finite_scores(samples)
    band = build_explanation_set(evaluator, samples[: settings.n_band_samples]).prediction
    tail = settings.band_quantile
    low = min(means.min(), np.quantile(band.low, tail))
    high = max(means.max(), np.quantile(band.high, 1 - tail))
    if len(scores := evaluator.trial_scores):
        columns = np.flatnonzero(evaluator.get_active_mask(samples).any(axis=0))
        config_count = math.prod(float(box.axes[column].size) for column in columns)
        sufficient_count = min(settings.n_sufficient_trials, config_count)
        untested_fraction = max(1 - int(is_inside.sum()) / sufficient_count, 0)
        rows = evaluator.find_branch_trials(anchor)
        branch_scores = scores[rows] if len(rows) >= 2 * settings.n_top_trials else scores
        low -= settings.lower_widening * untested_fraction * _compute_top_range(branch_scores)
        gain = untested_fraction * _compute_top_range(scores)
        # Gains diminish near the score bound: an error of 0.05 may halve, but will not vanish.
        if gain and (margin := max(evaluator.problem.score_bounds[1] - means.max(), 0)):
            high = max(high, means.max() + gain / (1 + gain / margin))
        high = scores[is_inside].max(initial=high)
    return float(low), float(high)


def _compute_top_range(scores: Floats) -> float:
    """Return the range of the best of the descending trial `scores`, shape (n,).

    A surrogate is unreliable near an optimum that few trials have reached, and its prediction
    intervals do not show that. A wide range among the best trials does.
    """
    return float(scores[0] - scores[min(BUILD_SETTINGS.n_top_trials, len(scores) // 3)])


def _estimate_allowed_fraction(evaluator: RuleEvaluator) -> float:
    """Estimate the fraction of the space that no forbidden clause matches."""
    encoding = evaluator.encoding
    if not encoding.has_forbidden:
        return 1.0
    uniform = evaluator.problem.create_rng("rules: allowed").random(evaluator.uniform_samples.shape)
    is_allowed = encoding.is_allowed(encoding.deactivate(encoding.map_from_unit_cube(uniform)))
    return max(is_allowed.mean(), 1 / len(uniform))


def _compute_fraction_within(scores: Floats, low: float, high: float) -> float:
    """Return the fraction of `scores`, shape (n,), in [low, high], up to floating-point error."""
    atol = 1e-12 * max(abs(low), abs(high))
    return float(np.mean((scores >= low - atol) & (scores <= high + atol)))


def _summarize_trials(values: Floats) -> TrialsInside | None:
    """Summarize objective `values`, shape (n,), which are ordered best first."""
    if not len(values):
        return None
    best, median, worst = float(values[0]), float(np.median(values)), float(values[-1])
    return TrialsInside(count=len(values), best=best, median=median, worst=worst)
