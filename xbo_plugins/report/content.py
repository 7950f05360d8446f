"""Selects the content of any result: complete views, or standalone blocks."""

from collections.abc import Sequence
from typing import Any

from xbo_plugins.report.blocks import Block, View
from xbo_plugins.report.sections import comparison, decisions, games, pareto, rules
from xbo_plugins.report.sections.multirun import build_multirun_view
from xbo_plugins.report.sections.views import build_view
from xbo_plugins.results.comparison import RunComparison
from xbo_plugins.results.decisions import Effect, Recommendation, Selection
from xbo_plugins.results.explanation import Explanation, MultiRunExplanation
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.pareto import ParetoExplanation, ParetoRule, ParetoTrial
from xbo_plugins.results.rule import Rule


def build_content(result: Any) -> tuple[Sequence[View], Sequence[Block]]:
    """Return one view per objective for an explanation, or standalone blocks for a part of one."""
    match result:
        case Explanation():
            views = [pareto.build_pareto_view(result.pareto)] if result.pareto else []
            return [*views, *map(build_view, (result, *result.others))], []
        case ParetoExplanation():
            return [pareto.build_pareto_view(result)], []
        case ParetoTrial():
            return [], [pareto.build_trial_facts(result)]
        case ParetoRule():
            return [], [pareto.build_pareto_rule_card(result, "A rule")]
        case RunComparison():
            return [comparison.build_comparison_view(result)], []
        case MultiRunExplanation():
            return list(map(build_multirun_view, (result, *result.others))), []
        case Recommendation():
            return [decisions.build_recommendation_view(result)], []
        case Selection():
            return [decisions.build_selection_view(result)], []
        case Effect():
            return [], [decisions.build_effect_table(result)]
        case GameResult():
            section = games.build_game_section(result, max_rows=len(result.players))
            return [], section.blocks if section else [
                "No hyperparameter has an effect in this game."
            ]
        case Rule():
            return [], [rules.build_rule_card(result, "A rule")]
    return [], rules.build_rule_cards(result) or ["No rules."]


def build_page_views(result: Any) -> Sequence[View]:
    """Return the tabs of the HTML page of `result`. A comparison adds those of its searches."""
    searches = comparison.build_search_views(result) if isinstance(result, RunComparison) else []
    return [*build_content(result)[0], *searches]
