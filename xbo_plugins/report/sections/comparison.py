"""The report of what changed between two searches."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from xbo_adapters.trial import count_finished_trials
from xbo_plugins._utils.formatting import format_number
from xbo_plugins.report import wording
from xbo_plugins.report.blocks import Block, Bullets, Facts, Figure, Score, Section, Table, View
from xbo_plugins.report.charts.comparison import build_curve_chart, build_importance_chart
from xbo_plugins.report.sections.views import build_view
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.results.comparison import HyperparameterChange, RunComparison


def build_comparison_view(result: RunComparison) -> View:
    """Build the report of `result`, without those of its two searches."""
    before, after = result.before, result.after
    counts = [f"{count_finished_trials(search.counts):,}" for search in (before, after)]
    has_names = before.name and after.name and before.name != after.name
    sections = [_build_range_section(result), _build_importance_section(result)]
    if result.notes:
        sections.append(Section("How the searches differ", [Bullets(result.notes)]))
    return View(
        f"What changed from {before.name} to {after.name}" if has_names else "What changed",
        "What changed",
        f"{after.direction.capitalize()} {wording.describe_objective(after.objective)}, "
        f"{counts[0]} trials before and {counts[1]} after",
        _build_scores(result),
        result.trust_level,
        _build_verdict(result),
        list(filter(None, sections)),
    )


def build_search_views(result: RunComparison) -> list[View]:
    """Build the reports of the two searches of `result`, as tabs of its page."""
    return [
        replace(build_view(result.before), objective="Before"),
        replace(build_view(result.after), objective="After"),
    ]


def _build_scores(result: RunComparison) -> list[Score]:
    before, after, old_best = result.before.best, result.after.best, result.old_best
    texts = wording.format_scores(
        before.value, after.value, *([old_best.value] if old_best else [])
    )
    scores = [
        Score("Best before", texts[0], f"trial {before.trial}; measured"),
        Score("Best after", texts[1], f"trial {after.trial}; measured"),
    ]
    if old_best:
        origin = "measured" if old_best.measured else "predicted"
        scores.append(Score("Old best now", texts[2], origin))
    return scores


def _build_verdict(result: RunComparison) -> Facts:
    searches = {"before": result.before.trust, "after": result.after.trust}
    if result.trust_level == "none":
        reasons = [
            f"{label.capitalize()}: {' '.join(trust.reasons)}"
            for label, trust in searches.items()
            if trust.level == "none"
        ]
        return Facts([("Trust", " ".join(["None, so no change can be told.", *reasons]))])
    changed = list(result.changed.values())
    no_change = "Nothing beyond the uncertainty."
    if result.has_objective_changed:
        no_change = (
            "The scores differ, but no single range or importance moved beyond the uncertainty."
        )
    facts = [("Changed", wording.format_names(list(result.changed)) or no_change)]
    facts += [(change.name, change.text) for change in changed[: REPORT_SETTINGS.max_rows]]
    facts.append(("Old best", _describe_old_best(result)))
    levels = ", ".join(f"{trust.level} {label}" for label, trust in searches.items())
    caveat = " A small change can be missed." if result.trust_level == "rough" else ""
    return Facts([*facts, ("Trust", f"{levels.capitalize()}.{caveat}")])


def _describe_old_best(result: RunComparison) -> str:
    if (old_best := result.old_best) is None:
        return "The later search's space excludes it, so its value now is unknown."
    low, high = (format_number(end, 2) for end in old_best.interval)
    objective = wording.describe_objective(result.after.objective)
    loss, interval = format_number(old_best.loss, 2), f"90% interval {low} to {high}"
    if old_best.interval[0] > 0:
        return f"Loses {loss} in {objective} against the new best ({interval})."
    if old_best.interval[1] < 0:
        return f"Is still better than the new best: its loss in {objective} is {loss} ({interval})."
    return f"Loses about {loss} in {objective} against the new best, or nothing ({interval})."


def _build_range_section(result: RunComparison) -> Section | None:
    moved = [change for change in result.hyperparameters.values() if change.has_range_moved]
    figures: list[Block] = [
        Figure(partial(build_curve_chart, result, change.name), f"{change.name}: {change.text}.")
        for change in moved[: REPORT_SETTINGS.max_rows]
    ]
    introduction = (
        "What each value loses against the best one, with the other hyperparameters at that "
        "search's best trial. Bands are 90% intervals."
    )
    return Section("Ranges that moved", [introduction, *figures], False) if moved else None


def _build_importance_section(result: RunComparison) -> Section | None:
    changes = sorted(result.hyperparameters.values(), key=lambda x: x.name not in result.changed)
    if not (listed := changes[: REPORT_SETTINGS.max_rows]):
        return None
    introduction = (
        "Each hyperparameter's fraction of Tunability, and its good range among the values that "
        "the search tried. Two seeds of one problem differ too, so only what is marked as changed "
        "exceeds the uncertainty."
    )
    if len(listed) < len(changes):
        introduction += f" These are {len(listed)} of {len(changes)}."
    caption = "Lines are 90% intervals."
    figure = Figure(partial(build_importance_chart, listed), caption, _build_table(listed))
    return Section("Before and after", [introduction, figure])


def _build_table(changes: Sequence[HyperparameterChange]) -> Table:
    rows = [
        (
            change.name,
            " → ".join(f"{fraction:.0%}" for fraction in change.importances),
            " → ".join(term.text if term else "inactive" for term in change.good_ranges),
            ", ".join(
                ["importance"] * change.has_importance_changed + ["range"] * change.has_range_moved
            ),
        )
        for change in changes
    ]
    return Table(("Hyperparameter", "Importance", "Good range", "Changed"), rows, (1,))
