"""Tune / no-tune advice: the gain from changing one hyperparameter of a configuration."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import Prediction
from xbo_adapters.space.axis import Axis, NumberAxis
from xbo_plugins.results.rule import Advice, Guidance, Range, RuleSet, Verdict
from xbo_plugins.search.evaluator import Line
from xbo_plugins.search.problem import Problem
from xbo_plugins.tntrules.profiles import Profile, sample_profiles
from xbo_plugins.tntrules.rounding import round_coordinate
from xbo_plugins.tntrules.scale import RuleEvaluator, compute_gain_std, get_ends
from xbo_plugins.tntrules.settings import ADVICE_SETTINGS


def compute_guidance(problem: Problem, rules: RuleSet, vector: Floats) -> Guidance:
    """Select the rule for a configuration, and advise on each of its hyperparameters.

    Args:
        problem: The problem that `rules` were mined from.
        rules: Rules, best first.
        vector: The configuration as a filled vector, shape (d,).

    Returns:
        The first rule that covers `vector`, else the first of its branch, else the best rule;
        with the advice under that rule.

    Raises:
        OptionError: If the configuration is forbidden.
    """
    if not rules:
        return Guidance(rule=None, covered=False, advice={})
    evaluator, encoding = RuleEvaluator(problem), problem.encoding
    deactivated = encoding.deactivate(vector[None])
    config = encoding.decode(deactivated)[0]
    if not encoding.is_allowed(deactivated)[0]:
        raise OptionError(f"config {config!r} is forbidden. Pass one that the space allows.")
    covering_rule = next((rule for rule in rules if rule.contains(config)), None)
    branch_rules = (rule for rule in rules if rule.anchor.keys() == config.keys())
    rule = covering_rule or next(branch_rules, rules[0])
    anchors = evaluator.fill_inactive(encoding.encode([rules[0].anchor, rule.anchor]))
    scale = evaluator.compute_scale(evaluator.compute_scores(anchors[:1])[0])
    # Hyperparameters that a change activates start from the rule's anchor.
    start = np.where(evaluator.get_active_mask(vector), vector, anchors[1])
    advice, _ = compute_advice(evaluator, rule.terms, start, scale)
    return Guidance(rule=rule, covered=covering_rule is not None, advice=advice)


def compute_advice(
    evaluator: RuleEvaluator, terms: Sequence[Range], vector: Floats, scale: float
) -> tuple[dict[str, Advice], dict[int, Profile]]:
    """Advise on each of a rule's hyperparameters that is active in a configuration.

    Args:
        evaluator: Scores the candidate changes.
        terms: The rule's ranges, within which targets are chosen.
        vector: The configuration as a filled vector, shape (d,).
        scale: The score scale.

    Returns:
        Advice by hyperparameter name, largest gain first, and its profiles by column.
    """
    encoding, is_active = evaluator.encoding, evaluator.get_active_mask(vector)
    active_terms = {
        column: term for term in terms if is_active[column := encoding.get_column(term.name)]
    }
    if not active_terms:
        return {}, {}
    axes = {
        column: encoding.axes[column].restrict_to(term.allowed)
        for column, term in active_terms.items()
    }
    lines = evaluator.compute_lines(vector, active_terms)
    grids = {column: _select_candidates(axis, lines[column]) for column, axis in axes.items()}
    predictions = evaluator.predict_lines(vector, grids)
    # Bypasses the evaluator, because a configuration that is predicted to fail needs advice too.
    current = evaluator.problem.surrogate.predict(encoding.deactivate(vector[None]))
    # A change must also beat the observed score, if that exceeds the predicted one.
    residual = max(evaluator.get_observed_score(vector) - current.mean[0], 0.0)
    config = encoding.decode(vector[None])[0]
    profiles, advice = sample_profiles(evaluator, vector, active_terms), []
    for column, term in active_terms.items():
        candidate = predictions[column]
        gains = candidate.mean - current.mean
        margins = gains - residual - compute_gain_std(current, candidate)
        best, value = np.nan_to_num(margins, nan=-np.inf).argmax(), config[term.name]
        if margins[best] > 0 and ADVICE_SETTINGS.min_gain * scale < gains[best] < np.inf:
            target, gain = axes[column].decode(grids[column][[best]])[0], float(gains[best])
            advice.append(
                Advice(verdict="tune", value=value, within=term, target=target, gain=gain)
            )
        else:
            verdict = _select_no_tune_verdict(term, value, lines[column], current, candidate, scale)
            if verdict != "unclear" and _is_flat(axes[column], lines[column], scale):
                verdict = (
                    "does not matter" if _is_surely_flat(profiles[column], scale) else "unclear"
                )
            advice.append(Advice(verdict=verdict, value=value, within=term))
    return {
        item.within.name: item for item in sorted(advice, key=lambda item: -item.gain)
    }, profiles


def _select_candidates(axis: Axis, line: Line) -> Floats:
    """Select the best coordinates of `line` on `axis`, rounded, and a few across the axis."""
    is_inside = axis.contains(line.grid)
    ranked = line.grid[is_inside][np.argsort(-line.scores[is_inside], kind="stable")]
    if not isinstance(axis, NumberAxis):
        return np.union1d(ranked[: ADVICE_SETTINGS.n_candidates], ranked[-1:])
    grid = axis.build_grid(ADVICE_SETTINGS.n_candidates)
    if not len(ranked):
        return grid
    radius = ADVICE_SETTINGS.target_rounding * min(np.ptp(grid), 1.0)
    lowest, highest = np.clip([ranked[0] - radius, ranked[0] + radius], grid[0], grid[-1])
    return np.append(axis.encode([round_coordinate(axis, ranked[0], lowest, highest)]), grid)


def _select_no_tune_verdict(
    term: Range, value: Any, line: Line, current: Prediction, candidate: Prediction, scale: float
) -> Verdict:
    """Classify a hyperparameter for which no change has a significant gain."""
    if (
        not np.isfinite(line.scores[line.start_index])
        or (candidate.high - current.high).max() > ADVICE_SETTINGS.max_band_growth * scale
    ):
        return "unclear"
    has_low_regret = (candidate.mean - current.mean).max() <= ADVICE_SETTINGS.max_regret * scale
    return "already good" if term.contains(value) and has_low_regret else "unclear"


def _is_flat(axis: Axis, line: Line, scale: float) -> bool:
    """Return whether `line` is flat, and a rule's `axis` covers nearly all of it."""
    if np.ptp(line.scores) >= ADVICE_SETTINGS.max_effect * scale:
        return False
    if not isinstance(axis, NumberAxis):
        return axis.size == len(line.grid)
    uncovered = np.abs(get_ends(axis) - line.grid[[0, -1]])
    return bool(uncovered.max() <= ADVICE_SETTINGS.max_uncovered * np.ptp(line.grid))


def _is_surely_flat(profile: Profile, scale: float) -> bool:
    """Return whether the posterior makes both a gain and a loss along `profile` improbable."""
    effect = np.quantile(np.ptp(profile.draws, axis=1), ADVICE_SETTINGS.effect_quantile)
    return bool(effect < ADVICE_SETTINGS.max_plausible_effect * scale)
