"""The report of one search: its heading and the order of its sections."""

from xbo_adapters.sources import SOURCES
from xbo_plugins.report import selection, wording
from xbo_plugins.report.blocks import (
    Section,
    View,
)
from xbo_plugins.report.sections import decisions, games, rules
from xbo_plugins.report.sections.evidence import build_evidence_section, build_history_section
from xbo_plugins.report.sections.verdict import build_headline, build_scores, build_verdict
from xbo_plugins.results.explanation import Explanation

_GENERIC_TITLES = {"table": "Table of trials", "function": "Function", "model": "Model"}


def build_view(explanation: Explanation) -> View:
    """Build the report of `explanation`, without its other objectives."""
    explanation = selection.reconcile_advice(explanation)
    source = SOURCES.get(explanation.framework)
    framework = source.display_name if source and source.framework_module else None
    default_title = _GENERIC_TITLES.get(explanation.framework, "Search")
    objective = wording.describe_objective(explanation.objective)
    subtitle = [f"{explanation.direction.capitalize()} {objective}"]
    if explanation.name and framework:
        subtitle.append(framework)
    if explanation.counts:
        subtitle.append(wording.format_count(sum(explanation.counts.values()), "trial"))
    subtitle.append(wording.format_count(len(explanation.hyperparameters), "hyperparameter"))
    sections = [] if explanation.trust.level == "none" else _build_result_sections(explanation)
    return View(
        explanation.name or (f"{framework} search" if framework else default_title),
        explanation.objective,
        ", ".join(subtitle),
        build_scores(explanation),
        explanation.trust.level,
        build_verdict(explanation),
        [*filter(None, sections), build_evidence_section(explanation)],
        build_headline(explanation),
    )


def _build_result_sections(explanation: Explanation) -> list[Section | None]:
    context = (explanation.objective, explanation.hyperparameters)
    return [
        games.build_tunability_section(explanation),
        decisions.build_effect_section(explanation),
        games.build_ablation_section(explanation),
        rules.build_best_rule_section(explanation),
        rules.build_other_rules_section(explanation),
        games.build_interaction_section(explanation.tunability, *context),
        *(games.build_game_section(game, *context) for game in explanation.games.values()),
        build_history_section(explanation),
    ]
