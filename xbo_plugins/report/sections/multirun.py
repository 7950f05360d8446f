"""The report of several searches."""

from collections import Counter

from xbo_adapters.errors import join_names
from xbo_plugins.report import selection, wording
from xbo_plugins.report.blocks import (
    Facts,
    Section,
    Table,
    View,
)
from xbo_plugins.report.sections import games
from xbo_plugins.report.sections.verdict import NO_TRUST, describe_priorities
from xbo_plugins.results.explanation import MultiRunExplanation, RunSummary


def build_multirun_view(result: MultiRunExplanation) -> View:
    """Build the report of `result`, without its other objectives."""
    unit = "relative terms" if result.normalize else result.objective
    context = (unit, result.hyperparameters)
    sections = [
        games.build_game_section(result.tunability, *context),
        games.build_game_section(result.ablation, *context),
        games.build_interaction_section(result.tunability, *context),
        *(games.build_game_section(game, *context) for game in result.games.values()),
    ]
    header = ("Search", "Trials", "Baseline", "Best", "Trust")
    table = Table(header, list(map(_format_run_row, result.searches)), numeric_columns=(1, 2, 3))
    objective = wording.describe_objective(result.objective)
    normalization = ", each as a fraction of its largest gain" if result.normalize else ""
    return View(
        f"{len(result.searches)} searches",
        result.objective,
        f"The {result.aggregate} of their gains in {objective}{normalization}",
        [],
        result.trust_level,
        _build_multirun_verdict(result),
        [
            *(section for section in sections if section and result.trust_level != "none"),
            Section("The searches", [table]),
        ],
    )


def _build_multirun_verdict(result: MultiRunExplanation) -> Facts:
    if result.trust_level == "none":
        reasons = dict.fromkeys(reason for run in result.searches for reason in run.trust.reasons)
        return Facts([("Trust", " ".join([NO_TRUST, *reasons]))])
    important = selection.select_significant_gains(result.tunability)
    facts = describe_priorities(result.tunability, important, wording.format_names(important))
    level_counts = Counter(run.trust.level for run in result.searches)
    levels = join_names([f"{count} {level}" for level, count in level_counts.items()])
    facts["Trust"] = f"{result.trust_level.capitalize()}. Searches at each level: {levels}."
    if len({run.objective for run in result.searches}) > 1 and not result.normalize:
        facts["Units"] = (
            "The objectives differ. If their scales do too, pass --normalize "
            "(normalize=True in Python)."
        )
    return Facts([(label, text) for label, text in facts.items() if text])


def _format_run_row(run: RunSummary) -> tuple[str, ...]:
    baseline, best = wording.format_scores(run.baseline.value, run.best.value)
    if not run.baseline.measured:
        baseline = "unknown" if run.trust.level == "none" else f"about {baseline}"
    if run.budget and run.best.budget and run.best.budget != run.budget:
        best += f" {wording.describe_budget(run.best.budget)}"
        baseline += f" {wording.describe_budget(run.budget)}"
    return run.name, f"{run.trials:,}", baseline, best, run.trust.level
