"""Charts of a trade-off: the front with its rules, and Tunability as the weights move."""

import math
from collections.abc import Sequence

from xbo_plugins._utils.formatting import format_number, format_percentage, format_value
from xbo_plugins.report.charts import style
from xbo_plugins.report.charts.scales import build_log_ticks, compute_inlier_range
from xbo_plugins.report.charts.style import BLUE, GRAY, LINE_STYLES, ORANGE, Spec
from xbo_plugins.report.settings import CHART_SETTINGS, REPORT_SETTINGS
from xbo_plugins.results.pareto import ParetoExplanation, ParetoObjective, ParetoTrial


def build_front_chart(result: ParetoExplanation, x_index: int = 1) -> Spec:
    """Plot the trials of `result` in its first objective against the one at `x_index`."""
    pair = (result.objectives[x_index], result.objectives[0])
    dominated = [trial for trial in result.trials if not trial.is_on_front]
    front = _build_markers(result.front_trials, pair, "Front", color=BLUE, size=9)
    if len(result.objectives) == 2:  # The line bounds the dominated area.
        front |= {"mode": "lines+markers", "line": {"color": BLUE, "width": 1.5, "shape": "vh"}}
    traces = [
        _build_markers(dominated, pair, "Dominated", color=style.apply_opacity(GRAY, 0.5), size=6),
        front,
        _build_markers([result.knee], pair, "Knee", color=ORANGE, size=15, symbol="diamond"),
    ]
    limits = [_compute_limits(result, objective) for objective in pair]
    boxes, labels = [], []
    for number, rule in enumerate(result.rules, 1):
        xs, ys = (
            [min(max(end, low), high) for end in rule.outcomes[objective.name]]
            for objective, (low, high) in zip(pair, limits, strict=True)
        )
        boxes.append(
            {"type": "rect", "layer": "below", "x0": xs[0], "x1": xs[1], "y0": ys[0], "y1": ys[1]}
            | {"fillcolor": style.apply_opacity(BLUE, 0.07)}
            | {"line": {"color": style.apply_opacity(BLUE, 0.45), "width": 1}}
        )
        x, y = _to_axis_units(xs[1], pair[0]), _to_axis_units(ys[0], pair[1])
        labels.append(
            style.build_annotation(f"<b>{number}</b>", x, y, xanchor="right", yanchor="bottom")
            | {"xshift": -3}
        )
    return style.build_figure(
        traces,
        400,
        style.estimate_width([_format_title(pair[0])]) + 70,
        xaxis=_build_objective_axis(pair[0], *limits[0]),
        yaxis=_build_objective_axis(pair[1], *limits[1]),
        shapes=boxes,
        annotations=labels,
        **style.build_legend(),
    )


def list_weighted_names(result: ParetoExplanation) -> list[str]:
    """Rank the hyperparameters by their largest fraction of the gain at any stored weighting."""
    fractions = {name: max(compute_fractions(result, name)) for name in _list_players(result)}
    names = sorted(fractions, key=lambda name: -fractions[name])
    return [name for name in names if fractions[name] >= REPORT_SETTINGS.min_visible_fraction]


def compute_fractions(result: ParetoExplanation, name: str) -> list[float]:
    """Return the fraction of the gain due to the hyperparameter `name`, at each weighting."""
    games = [item.game for item in result.tunabilities]
    return [game.shapley_values[name] / game.total if game.total > 0 else 0.0 for game in games]


def format_weights(result: ParetoExplanation, weights: Sequence[float]) -> str:
    """Label `weights`: an objective's name if it has all the weight, else "75:25"."""
    if max(weights) == 1:
        return result.objective_names[weights.index(1)]
    return ":".join(f"{100 * weight:.0f}" for weight in weights)


def build_weights_chart(result: ParetoExplanation) -> Spec:
    """Plot the largest fractions of Tunability at each weighting that `result` stores."""
    names = list_weighted_names(result)[: len(LINE_STYLES)]
    labels = [format_weights(result, item.weights) for item in result.tunabilities]
    is_path, positions = len(result.objectives) == 2, list(range(len(labels)))
    title = "Weights"
    if is_path:  # Names among five ticks would not fit a phone screen.
        labels[0], labels[-1] = "100:0", "0:100"
        title = " : ".join(result.objective_names)
    traces = [
        {
            "type": "scatter",
            "mode": "lines+markers" if is_path else "markers",
            "name": style.escape_text(name),
            "x": positions,
            "y": (fractions := compute_fractions(result, name)),
            "line": {"color": color, "width": 2},
            "marker": {"symbol": symbol, "size": 9, "color": color},
            **style.build_tooltips([[name, format_percentage(x)] for x in fractions]),
        }
        for name, (color, symbol) in zip(names, LINE_STYLES, strict=False)
    ]
    ticks = {"tickvals": positions, "ticktext": list(map(style.escape_text, labels))}
    return style.build_figure(
        traces,
        300 + 20 * len(names),
        max(
            style.estimate_width([*names, title]) + 110, style.estimate_width(labels) * len(labels)
        ),
        xaxis=style.build_axis(title, range=[-0.5, len(labels) - 0.5], **ticks),
        yaxis=style.build_axis("Fraction of the gain", tickformat=".0%", rangemode="tozero"),
        **style.build_legend(),
    )


def _list_players(result: ParetoExplanation) -> tuple[str, ...]:
    return result.tunabilities[0].game.players if result.tunabilities else ()


def _build_markers(
    trials: Sequence[ParetoTrial], pair: Sequence[ParetoObjective], name: str, **marker: object
) -> Spec:
    """Build the trace `name` of `trials` in the (x, y) objectives `pair`."""
    tooltips = [
        [
            f"Trial {trial.trial}",
            *(f"{key}: {format_number(value, 4)}" for key, value in trial.values.items()),
            *(f"{key} = {format_value(x)}" for key, x in trial.config.items()),
        ][: 2 * REPORT_SETTINGS.max_rows]
        for trial in trials
    ]
    x, y = ([trial.values[objective.name] for trial in trials] for objective in pair)
    trace = {"type": "scatter", "mode": "markers", "name": name, "x": x, "y": y, "marker": marker}
    return trace | style.build_tooltips(tooltips)


def _compute_limits(result: ParetoExplanation, objective: ParetoObjective) -> tuple[float, float]:
    """Return the range of `objective` that has the front and all but the outlying other trials."""
    values = [trial.values[objective.name] for trial in result.trials]
    if not objective.log:
        front = values[: len(result.front_trials)]
        values = [*front, *compute_inlier_range(values, objective.direction)]
    return min(values), max(values)


def _to_axis_units(value: float, objective: ParetoObjective) -> float:
    return math.log10(value) if objective.log else value


def _format_title(objective: ParetoObjective) -> str:
    better = "higher" if objective.direction == "maximize" else "lower"
    return f"{objective.name} ({better} is better{', log scale' * objective.log})"


def _build_objective_axis(objective: ParetoObjective, low: float, high: float) -> Spec:
    start, end = _to_axis_units(low, objective), _to_axis_units(high, objective)
    padding = 2 * CHART_SETTINGS.axis_padding * (end - start or abs(end) or 1.0)
    ticks: Spec = build_log_ticks(low, high) if objective.log and low < high else {"nticks": 7}
    ticks["type"] = "log" if objective.log else "linear"
    return style.build_axis(
        _format_title(objective), range=[start - padding, end + padding], **ticks
    )
