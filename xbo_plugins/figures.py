"""The report's figures, each as a Plotly figure to show, restyle or save.

A figure with nothing to show, or of an explanation with trust level "none", contains a message.
"""

from typing import TYPE_CHECKING

from xbo_adapters.errors import OptionError
from xbo_plugins._utils.validation import check_integer
from xbo_plugins.report import selection, wording
from xbo_plugins.report.charts import bars, comparison, evidence, interactions, pareto, style
from xbo_plugins.report.charts.effects import build_effect_chart
from xbo_plugins.report.charts.rules import build_landscape_chart, build_range_chart
from xbo_plugins.report.charts.style import Spec
from xbo_plugins.report.sections.games import get_ablation_title
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.report.wording import GAME_WORDING
from xbo_plugins.results.comparison import RunComparison
from xbo_plugins.results.explanation import Explanation
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.pareto import ParetoExplanation

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

__all__ = [
    "ablation",
    "effect",
    "faithfulness",
    "front",
    "held_out",
    "history",
    "importance_changes",
    "interaction_graph",
    "landscape",
    "range_change",
    "ranges",
    "shapley",
    "tunability",
    "upset",
    "weighted_tunability",
]

_NO_EFFECT = "No hyperparameter has an effect."
_NO_INTERACTION = "No interaction exceeds the noise."


def tunability(explanation: Explanation, *, top: int = REPORT_SETTINGS.max_rows) -> "Figure":
    """Plot the Tunability values with 90% intervals, in objective units.

    Args:
        explanation: The explanation to plot. Conditional hyperparameters follow their parents.
        top: Number of hyperparameters listed before the rest are summed.
    """
    game = _check_explanation(explanation).tunability
    rows = selection.select_nested_attributions(game, explanation.hyperparameters, _check_top(top))
    axis_title = wording.describe_quantity(game.game, explanation.objective)
    spec = bars.build_shapley_chart(rows, axis_title) if rows else None
    return _build_if_trusted(explanation, GAME_WORDING[game.game].title, spec, _NO_EFFECT)


def shapley(
    game: GameResult, *, objective: str = "value", top: int = REPORT_SETTINGS.max_rows
) -> "Figure":
    """Plot the Shapley values of any game, with 90% intervals.

    Args:
        game: A game result of one search or several.
        objective: Name of the objective, for the axis title.
        top: Number of hyperparameters listed before the rest are summed.
    """
    rows = selection.select_attributions(_check_game(game), _check_top(top))
    axis_title = wording.describe_quantity(game.game, objective)
    spec = bars.build_shapley_chart(rows, axis_title) if rows else None
    return _build_figure(GAME_WORDING[game.game].title, spec, _NO_EFFECT)


def ablation(explanation: Explanation, *, top: int = REPORT_SETTINGS.max_rows) -> "Figure":
    """Plot a waterfall from the baseline to the best configuration, in objective units.

    Args:
        explanation: The explanation to plot.
        top: Number of changes listed before the rest are summed.
    """
    rows = selection.select_attributions(_check_explanation(explanation).ablation, _check_top(top))
    spec = bars.build_waterfall_chart(explanation, rows) if rows else None
    title = get_ablation_title(explanation)
    return _build_if_trusted(explanation, title, spec, "No change has an effect.")


def ranges(
    explanation: Explanation, *, rule: int = 0, top: int = REPORT_SETTINGS.max_rows
) -> "Figure":
    """Plot a rule's ranges over the trials, as tune / no-tune bars.

    Args:
        explanation: The explanation to plot.
        rule: Index into `explanation.rules`.
        top: Maximum number of hyperparameters.
    """
    rules, top = selection.reconcile_advice(_check_explanation(explanation)).rules, _check_top(top)
    if check_integer(rule, "rule", min_value=0) >= len(rules) > 0:
        raise OptionError(f"rule must be from 0 to {len(rules) - 1}, got {rule}.")
    spec = build_range_chart(explanation, rules[rule], top) if rules else None
    return _build_if_trusted(explanation, "Where to search next", spec, "There are no rules.")


def effect(explanation: Explanation, name: str | None = None) -> "Figure":
    """Plot the prediction along one hyperparameter, with its 90% band and the trials.

    The curve passes through the recommendation. Values without a completed trial are shaded.

    Args:
        explanation: The explanation to plot.
        name: The hyperparameter; by default the most important one.
    """
    names = [item.name for item in _check_explanation(explanation).hyperparameters]
    if name is not None and name not in names:
        raise OptionError(f"There is no hyperparameter {name!r}. Use {names!r}.")
    curve = next((item for item in explanation.effects if name in (None, item.name)), None)
    spec = build_effect_chart(explanation, curve) if curve else None
    title = f"Effect on {wording.describe_objective(explanation.objective)}"
    message = "No curve is stored. Use Explainer.compute_effect."
    return _build_if_trusted(explanation, title, spec, message)


def landscape(explanation: Explanation) -> "Figure":
    """Plot the surrogate over the two most relevant hyperparameters, with rules and trials.

    Args:
        explanation: The explanation to plot.
    """
    surface = _check_explanation(explanation).landscape
    spec = build_landscape_chart(explanation, surface) if surface else None
    message = "No rule spans two hyperparameters."
    return _build_if_trusted(explanation, "Good regions", spec, message)


def upset(game: GameResult, *, order: int | None = None, objective: str = "value") -> "Figure":
    """Plot the interactions that exceed the noise as an UpSet plot.

    Args:
        game: A game result of one search or several.
        order: Maximum interaction order; by default the lowest faithful one.
        objective: Name of the objective, for the title.
    """
    effects = selection.select_effects(_check_game(game), order)
    axis_title = GAME_WORDING[game.game].quantity
    spec = interactions.build_upset_chart(effects, axis_title) if effects else None
    title = f"Interactions in {wording.describe_objective(objective)}"
    return _build_figure(title, spec, _NO_INTERACTION)


def interaction_graph(game: GameResult, *, order: int | None = None) -> "Figure":
    """Plot the same interactions as `upset`, as edges between the hyperparameters.

    Args:
        game: A game result of one search or several.
        order: Maximum interaction order; by default the lowest faithful one.
    """
    effects = selection.select_effects(_check_game(game), order)
    spec = interactions.build_graph_chart(effects) if effects else None
    return _build_figure("Interactions", spec, _NO_INTERACTION)


def faithfulness(game: GameResult) -> "Figure":
    """Plot the fraction of a game (R²) that the interactions up to each order explain.

    Args:
        game: A game result of one search or several.
    """
    by_order = selection.compute_faithfulness_by_order(_check_game(game))
    spec = interactions.build_faithfulness_chart(by_order) if by_order else None
    return _build_figure("Faithfulness", spec, _NO_EFFECT)


def history(explanation: Explanation) -> "Figure":
    """Plot the largest Tunability values against the number of trials.

    Args:
        explanation: An explanation whose `history` has at least two snapshots.
    """
    snapshots = selection.select_snapshots(_check_explanation(explanation))
    axis_title = wording.describe_quantity("tunability", explanation.objective)
    spec = evidence.build_history_chart(snapshots, axis_title) if snapshots else None
    return _build_if_trusted(explanation, "Convergence", spec, "There is no history yet.")


def held_out(explanation: Explanation) -> "Figure":
    """Plot each trial's objective value against its prediction from the other trials.

    Args:
        explanation: The explanation to plot, at any trust level.
    """
    has_points = selection.has_held_out(_check_explanation(explanation))
    spec = evidence.build_held_out_chart(explanation) if has_points else None
    title = _add_trust_level("Held-out predictions", explanation)
    return _build_figure(title, spec, "There are too few trials to hold any out.")


def front(result: ParetoExplanation, *, objective: str | None = None) -> "Figure":
    """Plot the trials with the front, its knee and the outcomes of its rules.

    Args:
        result: The trade-off to plot. Its first objective is on the vertical axis.
        objective: The objective on the horizontal axis; by default the second.
    """
    _check_type(result, ParetoExplanation, "xbo.explain_pareto(source)")
    if objective not in (None, *(names := result.objective_names[1:])):
        raise OptionError(f"objective must be one of {names}, got {objective!r}.")
    spec = pareto.build_front_chart(result, 1 + names.index(objective or names[0]))
    return _build_figure(f"The front (trust: {result.trust_level})", spec, "")


def weighted_tunability(result: ParetoExplanation) -> "Figure":
    """Plot each hyperparameter's fraction of Tunability as the weights of the objectives move.

    Args:
        result: The trade-off to plot.
    """
    _check_type(result, ParetoExplanation, "xbo.explain_pareto(source)")
    spec = pareto.build_weights_chart(result) if pareto.list_weighted_names(result) else None
    title = f"Tunability by weight (trust: {result.trust_level})"
    return _build_figure(title, spec, "Nothing is ranked.")


def importance_changes(result: RunComparison, *, top: int = REPORT_SETTINGS.max_rows) -> "Figure":
    """Plot each hyperparameter's fraction of Tunability in two searches, with 90% intervals.

    Args:
        result: The comparison to plot.
        top: Maximum number of hyperparameters.
    """
    _check_type(result, RunComparison, "xbo.compare_runs(before, after)")
    changes = list(result.hyperparameters.values())[: _check_top(top)]
    spec = comparison.build_importance_chart(changes) if changes else None
    return _build_figure(
        f"Before and after (trust: {result.trust_level})", spec, "Nothing is ranked."
    )


def range_change(result: RunComparison, name: str) -> "Figure":
    """Plot what each value of one hyperparameter loses in two searches, with 90% bands.

    Args:
        result: The comparison to plot.
        name: One of `result.hyperparameters`.
    """
    _check_type(result, RunComparison, "xbo.compare_runs(before, after)")
    if name not in result.hyperparameters:
        raise OptionError(f"name must be one of {list(result.hyperparameters)}, got {name!r}.")
    spec = comparison.build_curve_chart(result, name)
    return _build_figure(f"Before and after (trust: {result.trust_level})", spec, "")


def _check_type(result: object, expected_type: type, call: str) -> None:
    if not isinstance(result, expected_type):
        raise OptionError(
            f"result must be a {expected_type.__name__}, got {type(result).__name__}. Pass {call}."
        )


def _check_top(top: int) -> int:
    return check_integer(top, "top", min_value=1)


def _check_explanation(explanation: Explanation) -> Explanation:
    if not isinstance(explanation, Explanation):
        raise OptionError(
            f"explanation must be an Explanation, got {type(explanation).__name__}. Pass "
            "xbo.explain(source), or plot a single game with figures.shapley."
        )
    return explanation


def _check_game(game: GameResult) -> GameResult:
    if not isinstance(game, GameResult):
        raise OptionError(
            f"game must be a GameResult, got {type(game).__name__}. Pass explanation.tunability."
        )
    return game


def _add_trust_level(title: str, explanation: Explanation) -> str:
    """A figure may be shown without the verdict, as in a dashboard."""
    return f"{title} (trust: {explanation.trust.level})"


def _build_if_trusted(
    explanation: Explanation, title: str, spec: Spec | None, empty_message: str
) -> "Figure":
    title = _add_trust_level(title, explanation)
    if explanation.trust.level == "none":
        return _build_figure(title, None, "Trust is none, so nothing is ranked.")
    return _build_figure(title, spec, empty_message)


def _build_figure(title: str, spec: Spec | None, empty_message: str) -> "Figure":
    from plotly.graph_objects import Figure

    return Figure(style.make_standalone(spec or style.build_placeholder(empty_message), title))
