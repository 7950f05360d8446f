"""The verdict that opens the report of one search: use this, expect that, stop or not, tune these.

An explanation that was saved without decisions gets the same lines, as far as it supports them.
"""

from collections.abc import Sequence

from xbo_adapters.errors import join_names
from xbo_adapters.objective import Objective
from xbo_plugins._utils.formatting import format_gain, format_value
from xbo_plugins.report import selection, wording
from xbo_plugins.report.blocks import Facts, Score
from xbo_plugins.report.sections import decisions
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.results.decisions import Recommendation
from xbo_plugins.results.explanation import Explanation
from xbo_plugins.results.game import GameResult

NO_TRUST = "None, so nothing is ranked."


def build_headline(explanation: Explanation) -> Facts | None:
    """Build the line with the configuration to use; None if the trials support none."""
    if explanation.recommendation is None or explanation.trust.level == "none":
        return None
    order, width = explanation.tunability.shapley_values, REPORT_SETTINGS.max_config_width
    return Facts([("Use", decisions.describe_config(explanation.recommendation, order, width))])


def build_scores(explanation: Explanation) -> list[Score]:
    """Build the headline scores. Only a real baseline is among them, with the gain over it."""
    baseline, best = explanation.baseline, explanation.best
    is_ranked, recommendation = explanation.trust.level != "none", _get_estimated(explanation)
    best_text = wording.format_scores(baseline.value, best.value)[1]
    scores = [decisions.build_expected_score(recommendation)] if recommendation else []
    scores.append(Score("Best", best_text, _describe_best_origin(explanation)))
    if not selection.has_real_baseline(explanation) or not (is_ranked or baseline.measured):
        return scores
    value, measurement = _describe_baseline_value(explanation)
    scores.append(Score("Baseline", value, f"{baseline.origin}; {measurement}"))
    return [*scores, _build_gain_score(explanation)] if is_ranked else scores


def build_verdict(explanation: Explanation) -> Facts:
    """Build the lines below the scores."""
    trust, facts = explanation.trust, {}
    if is_ranked := trust.level != "none":
        facts["Search"] = _describe_search(explanation)
        facts |= _describe_selection(explanation)
    facts["Constant"] = wording.format_names(
        [f"{name} = {format_value(value)}" for name, value in explanation.fixed.items()]
    )
    level = f"{trust.level.capitalize()}." if is_ranked else NO_TRUST
    facts["Trust"] = " ".join([level, *trust.reasons])
    facts["Next steps"] = " ".join(trust.remedies)
    if is_ranked and not selection.has_real_baseline(explanation):
        value, measurement = _describe_baseline_value(explanation)
        facts["Baseline"] = (
            f"None given, so gains start from the centre of the space, at {value} ({measurement}). "
            "To see what tuning won over your defaults, pass them as baseline= or --baseline."
        )
    if explanation.framework == "table":  # Unabridged, so that a misread column is visible.
        names = [item.name for item in explanation.hyperparameters]
        varied = join_names([name for name in names if name not in explanation.fixed])
        facts = {"Columns": varied and f"Read as hyperparameters: {varied}.", **facts}
    return Facts([(label, text) for label, text in facts.items() if text])


def describe_priorities(
    game: GameResult, important: Sequence[str], important_text: str
) -> dict[str, str]:
    """Sort the players of `game` into lines, for a result without a selection.

    Args:
        game: Tunability.
        important: The players whose gain is established.
        important_text: How to list those.
    """
    unclear, unimportant = selection.split_remaining_players(game, important)
    return {
        "Tune": important_text or decisions.NOTHING_TO_TUNE,
        "Unclear": wording.format_names(unclear),
        "Leave": wording.format_minor_names(unimportant),
    }


def _get_estimated(explanation: Explanation) -> Recommendation | None:
    """Return the recommendation if trials support it. A function's is its best configuration."""
    is_estimated = explanation.counts and explanation.trust.level != "none"
    return explanation.recommendation if is_estimated else None


def _describe_baseline_value(explanation: Explanation) -> tuple[str, str]:
    """Return the baseline's value, and whether it was measured or predicted."""
    baseline, budget = explanation.baseline, explanation.budget
    value, interval = wording.format_scores(baseline.value, explanation.best.value)[0], ""
    if baseline.interval:
        value, interval = wording.format_estimate(baseline.value, baseline.interval)
    measurement = "measured" if baseline.measured else "predicted"
    if budget is not None:
        measurement += f" {wording.describe_budget(budget)}"
    return value, ", ".join(filter(None, [measurement, interval]))


def _build_gain_score(explanation: Explanation) -> Score:
    gain, detail = explanation.gain, f"in {wording.describe_objective(explanation.objective)}"
    if recommendation := _get_estimated(explanation):
        return _build_expected_gain_score(explanation, recommendation)
    if (budget := explanation.budget) is not None and explanation.best.budget != budget:
        detail += f", with both {wording.describe_budget(budget)}"
    return Score("Gain", format_gain(gain), f"{detail}; {wording.describe_direction(explanation)}")


def _build_expected_gain_score(explanation: Explanation, recommendation: Recommendation) -> Score:
    baseline, expected = explanation.baseline, recommendation.expected_value
    objective = Objective(explanation.objective, explanation.direction)
    gain = objective.to_score(expected - baseline.value)
    parts = ["expected, over the baseline", wording.describe_direction(explanation)]
    if baseline.interval:
        low, high = objective.to_range(*(expected - end for end in baseline.interval))
        ends = " to ".join(format_gain(end, 2) for end in (low, high))
        parts = ["expected", f"{ends} over the baseline's interval"]
    return Score("Gain", format_gain(gain, 2 if baseline.interval else 3), "; ".join(parts))


def _describe_best_origin(explanation: Explanation) -> str:
    best = explanation.best
    if best.trial is None:
        return "the best configuration found"
    measurement = f"mean of {best.repeats} repeats" if best.repeats > 1 else "measured"
    if best.budget is not None:
        measurement += f" {wording.describe_budget(best.budget)}"
    return f"trial {best.trial}; {measurement}"


def _describe_search(explanation: Explanation) -> str:
    if not (recommendation := _get_estimated(explanation)):
        return ""
    terms = explanation.rules[0].terms if explanation.rules else ()
    names = wording.format_names([term.name for term in terms if term.touches])
    note = f" A wider range of {names} may gain more." if names else ""
    return decisions.describe_remaining_gain(recommendation) + note


def _describe_selection(explanation: Explanation) -> dict[str, str]:
    chosen, game, tiers = explanation.selection, explanation.tunability, explanation.trust.tiers
    if chosen is None:
        return describe_priorities(game, sum(tiers, ()), _format_tiers(tiers))
    groups = [[name for name in tier if name in chosen.tuned] for tier in tiers]
    groups.append([name for name in chosen.tuned if name not in sum(tiers, ())])
    width = REPORT_SETTINGS.max_minor_names_width
    return {
        "Tune": _format_tiers(groups) or decisions.NOTHING_TO_TUNE,
        "Fix": decisions.describe_fixed_values(chosen, game.shapley_values, width)
        if game.players
        else "",
    }


def _format_tiers(tiers: Sequence[Sequence[str]]) -> str:
    return "; then ".join(
        wording.format_names(tier) + " (order uncertain)" * (len(tier) > 1)
        for tier in tiers
        if tier
    )
