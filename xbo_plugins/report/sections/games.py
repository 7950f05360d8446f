"""The sections on games: Shapley values, the ablation waterfall and interactions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from xbo_plugins._utils.formatting import format_number, format_numbers, format_percentage
from xbo_plugins.report import selection, wording
from xbo_plugins.report.blocks import Block, Details, Figure, Section, Table
from xbo_plugins.report.charts import bars, interactions
from xbo_plugins.report.sections.decisions import build_code_block
from xbo_plugins.report.selection import Attribution
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.report.wording import GAME_WORDING
from xbo_plugins.results.explanation import CENTER_ORIGIN, Explanation, Hyperparameter
from xbo_plugins.results.game import GameResult


def build_game_section(
    game: GameResult,
    objective: str = "value",
    space: Sequence[Hyperparameter] = (),
    baseline: str = "the baseline",
    max_rows: int = REPORT_SETTINGS.max_rows,
) -> Section | None:
    """Build the section on a game's Shapley values; None if all are negligible.

    Args:
        game: The result to show.
        objective: Name of the objective, which is the unit of the values.
        space: The hyperparameters, for nesting conditional ones under their parents.
        baseline: What to call the baseline.
        max_rows: Hyperparameters listed before the rest are summed.
    """
    rows = selection.select_nested_attributions(game, space, max_rows)
    if not rows:
        return None
    game_wording = GAME_WORDING[game.game]
    total, interval = wording.format_estimate(game.total, game.total_interval or (0.0, 0.0))
    introduction = game_wording.description.format(
        objective=wording.describe_objective(objective),
        baseline=baseline,
        total=total if interval else format_number(game.total),
        interval=interval and f" ({interval})",
        magnitude=format_number(abs(game.total)),
    )
    introduction += " Contributions by hyperparameter"
    introduction += ":" if game.exact else ", estimated from a sample of the coalitions:"
    caption = "Bars are Shapley values."
    if any(row.interval for row in rows):
        caption += " Whiskers are 90% intervals: where they overlap, do not rely on the order."
    if any(row.depth for row in rows):
        caption += " ↳ marks a hyperparameter that is conditional on its parent above it."
    axis_title = wording.describe_quantity(game.game, objective)
    table = _build_attribution_table(rows, game_wording.quantity)
    figure = Figure(partial(bars.build_shapley_chart, rows, axis_title), caption, table)
    return Section(game_wording.title, [introduction, figure])


def build_tunability_section(explanation: Explanation) -> Section | None:
    """Build the Tunability section of `explanation`, noting if the best trial exceeds its total."""
    game = explanation.tunability
    baseline = "the baseline" if selection.has_real_baseline(explanation) else CENTER_ORIGIN
    section = build_game_section(game, explanation.objective, explanation.hyperparameters, baseline)
    if section is None:
        return None
    blocks = list(section.blocks)
    if game.total < (1 - REPORT_SETTINGS.gain_tolerance) * explanation.gain:
        blocks.append(
            "The best trial gained more than this total, which the surrogate attributes to noise."
        )
    blocks += _describe_redundant_players(explanation)
    if (chosen := explanation.selection) and 0 < len(chosen.tuned) < len(game.players):
        title = f"Code that tunes {len(chosen.tuned)} of them and fixes the rest"
        blocks.append(Details(title, [build_code_block(chosen, explanation.framework)]))
    return replace(section, blocks=blocks)


def _describe_redundant_players(explanation: Explanation) -> list[Block]:
    """Explain why the verdict fixes a hyperparameter with a large Shapley value, if it does."""
    game, fixed = (
        explanation.tunability,
        explanation.selection.fixed if explanation.selection else {},
    )
    threshold = REPORT_SETTINGS.min_plausible_fraction * game.total
    names = [
        name for name, gain in game.shapley_values.items() if name in fixed and gain > threshold
    ]
    if not names:
        return []
    return [
        f"The verdict fixes {wording.format_names(names)} because the tuned hyperparameters reach "
        "most of the same gain another way."
    ]


def get_ablation_title(explanation: Explanation) -> str:
    """Return the heading of the ablation, which credits tuning only over a real baseline."""
    if selection.has_real_baseline(explanation):
        return GAME_WORDING["ablation"].title
    return "From the centre to the best"


def build_ablation_section(explanation: Explanation) -> Section | None:
    """Build the Ablation section of `explanation`; None if no change has an effect."""
    rows = selection.select_attributions(explanation.ablation)
    if not rows:
        return None
    changes = ["" if row.is_sum else wording.describe_change(explanation, row.name) for row in rows]
    start = "the baseline" if selection.has_real_baseline(explanation) else CENTER_ORIGIN
    introduction = f"What each change from {start} to the best configuration contributed."
    if not selection.is_ablation_end_best(explanation):
        end, best = format_numbers(
            selection.compute_ablation_end(explanation), explanation.best.value
        )
        if explanation.budget is not None:
            end += f" {wording.describe_budget(explanation.budget)}"
        introduction += f" They add up to {end}; the best trial measured {best}."
    caption = "Positive numbers are gains, averaged over every order of the changes."
    if any(row.has_uncertain_sign for row in rows):
        caption += " A pale bar's 90% interval includes zero."
    table = _build_attribution_table(rows, GAME_WORDING["ablation"].quantity, changes)
    figure = Figure(partial(bars.build_waterfall_chart, explanation, rows), caption, table)
    return Section(get_ablation_title(explanation), [introduction, figure])


def build_interaction_section(
    game: GameResult, objective: str = "value", space: Sequence[Hyperparameter] = ()
) -> Section | None:
    """Build the section on a game's interactions; None if none exceeds the noise.

    Args:
        game: The result to show.
        objective: Name of the objective, which is the unit of the values.
        space: The hyperparameters, for recognizing interactions between parent and child.
    """
    faithfulness = selection.compute_faithfulness_by_order(game)
    order = max(faithfulness, default=1)
    effects = selection.select_effects(game, order)
    if not effects:
        return None
    scale = max(map(abs, effects.values()))
    rows = [
        (
            " × ".join(names),
            wording.format_scaled_gain(value, scale),
            _interpret_interaction(names, value, space),
        )
        for names, value in effects.items()
        if len(names) > 1
    ]
    groups = "pairs" if order == 2 else f"groups of up to {order}"
    blocks: list[Block] = [
        f"Main effects explain {format_percentage(faithfulness[1])} of how the gain depends on "
        f"what is tuned. With {groups}, that is {format_percentage(faithfulness[order])}.",
        Table(("Interaction", "Extra gain", "Meaning"), rows, numeric_columns=(1,)),
        Figure(
            partial(interactions.build_upset_chart, effects, GAME_WORDING[game.game].quantity),
            f"Each bar is an effect on {wording.describe_objective(objective)}, of the "
            "hyperparameters marked below it.",
        ),
        Figure(
            partial(interactions.build_graph_chart, effects),
            "Larger nodes have larger main effects. Solid edges are positive interactions, and "
            "dashed ones are negative.",
            is_small=True,
        ),
        Figure(
            partial(interactions.build_faithfulness_chart, faithfulness),
            "How much is explained by interactions among up to this many hyperparameters.",
            is_small=True,
        ),
    ]
    return Section("Interactions", blocks)


def _interpret_interaction(
    names: tuple[str, ...], value: float, space: Sequence[Hyperparameter]
) -> str:
    if value < 0:
        return "their gains overlap"
    if any(hp.name in names and set(hp.parents) & set(names) for hp in space):
        return "one's gain depends on its parent's value"
    return "tune them together"


def _build_attribution_table(
    rows: list[Attribution], quantity: str, changes: Sequence[str] = ()
) -> Table:
    scale = selection.get_max_magnitude(rows)
    columns: dict[str, Sequence[str]] = {"Hyperparameter": [row.indented_name for row in rows]}
    if changes:
        columns["Change"] = changes
    text_column_count = len(columns)
    columns[quantity] = [wording.format_scaled_gain(row.value, scale) for row in rows]
    if any(row.interval for row in rows):
        columns["90% interval"] = [wording.format_interval(row.interval, scale) for row in rows]
    return Table(
        tuple(columns),
        list(zip(*columns.values(), strict=True)),
        numeric_columns=range(text_column_count, len(columns)),
        bar_lengths=[row.value / (scale or 1) for row in rows],
    )
