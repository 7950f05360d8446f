"""The sections on evidence: convergence, held-out predictions and verification trials."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from xbo_adapters.trial import Status
from xbo_plugins._utils.formatting import format_numbers, format_value
from xbo_plugins.report import selection, wording
from xbo_plugins.report.blocks import (
    Block,
    Bullets,
    Details,
    Figure,
    Section,
    Table,
)
from xbo_plugins.report.charts import evidence
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.results.explanation import Explanation

_SURROGATE_DESCRIPTIONS = {
    "auto": "Explained through an ensemble of Gaussian processes",
    "gp": "Explained through a Gaussian process",
    "forest": "Explained through a random forest",
    "optimizer": "Explained through the optimizer's own model",
    "function": "The function itself was evaluated",
    "model": "Explained through the model that you gave",
}


def build_history_section(explanation: Explanation) -> Section | None:
    """Build the convergence section of `explanation`; None if its history is too short."""
    snapshots = selection.select_snapshots(explanation)
    if not snapshots:
        return None
    best_values = format_numbers(*(snapshot.best for snapshot in snapshots))
    rows = [
        (f"{snapshot.trials:,}", best, snapshot.trust, next(iter(snapshot.shapley_values)))
        for snapshot, best in zip(snapshots, best_values, strict=True)
    ]
    axis_title = wording.describe_quantity("tunability", explanation.objective)
    figure = Figure(
        partial(evidence.build_history_chart, snapshots, axis_title),
        "Bands are 90% intervals. Flat lines in narrow bands mean that the values have converged.",
        Table(("Trials", "Best", "Trust", "Most important"), rows, numeric_columns=(0, 1)),
    )
    introduction = "The Tunability values as the number of trials grew."
    return Section("Convergence", [introduction, figure], is_printed=False)


def build_evidence_section(explanation: Explanation) -> Section:
    """Build the section on the trials, surrogate and verification trials of `explanation`."""
    blocks: list[Block] = []
    if selection.has_held_out(explanation):
        caption = (
            "Each configuration, predicted from the others. The closer to the diagonal, the "
            "better the model."
        )
        if evidence.get_clipped_mask(explanation).any():
            caption += " Crosses lie outside the axis range."
        blocks.append(Figure(partial(evidence.build_held_out_chart, explanation), caption))
    method = _SURROGATE_DESCRIPTIONS.get(explanation.surrogate)
    method = method or f"Explained through your {explanation.surrogate}"
    method += f", with seed {explanation.seed}."
    blocks.append(Bullets([*_describe_trials_used(explanation), *explanation.notes, method]))
    configs = {"Baseline": explanation.baseline.config, "Best": explanation.best.config}
    if explanation.recommendation and explanation.trust.level != "none":
        configs["Recommended"] = explanation.recommendation.config
    table = _build_config_table(list(configs.values()), list(configs))
    blocks.append(Details("The configurations", [table]))
    if suggestions := explanation.suggestions:
        introduction = (
            "Evaluating these would reduce the uncertainty most. verify() runs them, and "
            "xbo suggest saves them at full precision."
        )
        title = wording.format_count(len(suggestions), "suggested verification trial")
        blocks.append(Details(title, [introduction, build_suggestion_table(suggestions)]))
    return Section("Evidence", blocks)


def build_suggestion_table(configs: Sequence[Mapping[str, Any]]) -> Table:
    """Tabulate numbered `configs`: one per row, or one per column if that is narrower."""
    table = _build_config_table(configs, [f"#{index + 1}" for index in range(len(configs))])
    if len(table.rows) > len(configs):
        return table
    header, *rows = zip(["", *table.header[1:]], *table.rows, strict=True)
    return Table(header, rows, numeric_columns=range(1, len(header)))


def _describe_trials_used(explanation: Explanation) -> list[str]:
    """Count the completed trials; `explanation.notes` accounts for the others."""
    if not (trial_count := sum(explanation.counts.values())):
        return []
    complete_count = explanation.counts.get(Status.COMPLETE, 0)
    total = wording.format_count(trial_count, "trial")
    if complete_count == trial_count:
        return [f"Used {'all ' * (trial_count > 1)}{total}."]
    return [f"Used the scores of {complete_count:,} of {total}."]


def _build_config_table(configs: Sequence[Mapping[str, Any]], titles: Sequence[str]) -> Table:
    """Tabulate `configs` with one column each. Inactive values are blank."""
    digits = REPORT_SETTINGS.config_digits
    rows = [
        [
            name,
            *(format_value(config[name], digits) if name in config else "" for config in configs),
        ]
        for name in dict.fromkeys(name for config in configs for name in config)
    ]
    return Table(["Hyperparameter", *titles], rows, numeric_columns=range(1, len(titles) + 1))
