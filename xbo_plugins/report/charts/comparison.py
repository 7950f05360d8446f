"""Charts of two searches: their importances, and the curves of one hyperparameter."""

from collections.abc import Sequence
from dataclasses import replace

from xbo_plugins._utils.formatting import format_number, format_value
from xbo_plugins.report import wording
from xbo_plugins.report.charts import style
from xbo_plugins.report.charts.scales import Scale
from xbo_plugins.report.charts.style import BLUE, GRAY, Spec
from xbo_plugins.results.comparison import HyperparameterChange, RegretCurve, RunComparison

_SERIES = (("Before", GRAY, "circle"), ("After", BLUE, "diamond"))
_ROW_HEIGHT = 52


def build_importance_chart(changes: Sequence[HyperparameterChange]) -> Spec:
    """Plot both importances of each of `changes`, with their 90% intervals."""
    traces = []
    for side, (label, color, symbol) in enumerate(_SERIES):
        values = [change.importances[side] for change in changes]
        intervals = [change.importance_intervals[side] for change in changes]
        pairs = list(zip(values, intervals, strict=True))
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": label,
                "x": values,
                "y": [row + 0.52 + 0.22 * side for row in range(len(changes))],
                "marker": {"color": color, "symbol": symbol, "size": 10},
                "error_x": {
                    "array": [max(high - value, 0) for value, (_, high) in pairs],
                    "arrayminus": [max(value - low, 0) for value, (low, _) in pairs],
                    "color": color,
                    "thickness": 1,
                    "width": 0,
                },
                **style.build_tooltips(
                    [[f"{label}: {x:.0%} ({low:.0%} to {high:.0%})"] for x, (low, high) in pairs]
                ),
            }
        )
    names = [change.name + " (changed)" * change.has_importance_changed for change in changes]
    font = {"size": style.choose_font_size(names)}
    annotations = [
        style.build_annotation(style.escape_text(name), 0, row + 0.2, xref="paper", font=font)
        | {"xanchor": "left"}
        for row, name in enumerate(names)
    ]
    return style.build_figure(
        traces,
        _ROW_HEIGHT * len(changes) + 90,
        style.estimate_width(names, font["size"]),
        xaxis=style.build_axis("Fraction of the gain", tickformat=".0%", nticks=7),
        yaxis=style.build_hidden_axis(len(changes), 0),
        annotations=annotations,
        **style.build_legend(),
    )


def build_curve_chart(result: RunComparison, name: str) -> Spec:
    """Plot the loss along the hyperparameter `name` in both searches of `result`."""
    curves = result.hyperparameters[name].curves
    scale = _merge_scales(Scale.from_name(result.before, name), Scale.from_name(result.after, name))
    traces = [
        trace
        for curve, series in zip(curves, _SERIES, strict=True)
        if curve
        for trace in _build_curve_traces(curve, scale, *series)
    ]
    max_regret = max((max(curve.regrets) for curve in curves if curve), default=0.0) or 1.0
    y_title = f"Loss in {wording.describe_objective(result.after.objective)}"
    return style.build_figure(
        traces,
        300,
        style.estimate_width([scale.title]) + 70,
        xaxis=scale.build_axis(scale.title),
        yaxis=style.build_axis(y_title, range=[-0.1 * max_regret, 1.25 * max_regret]),
        **style.build_legend(),
    )


def _merge_scales(first: Scale, second: Scale) -> Scale:
    """Return a scale with the values of both."""
    if not (first.bounds or second.bounds):
        choices = {repr(choice): choice for choice in (*first.choices, *second.choices)}
        return replace(first, choices=tuple(choices.values()))
    values = [x for scale in (first, second) for x in scale.bounds or scale.choices]
    numbers = [value for value in values if isinstance(value, int | float)]
    is_log = (first.log or second.log) and min(numbers) > 0
    return replace(first, bounds=(min(numbers), max(numbers)), log=is_log, choices=())


def _build_curve_traces(
    curve: RegretCurve, scale: Scale, label: str, color: str, symbol: str
) -> list[Spec]:
    """Build a line with a band on a numerical `scale`, and else markers with whiskers."""
    rows = zip(curve.values, curve.regrets, curve.lows, curve.highs, strict=True)
    drawable = [row for row in rows if not scale.bounds or isinstance(row[0], int | float)]
    values, regrets, lows, highs = ([row[index] for row in drawable] for index in range(4))
    positions = scale.to_positions(values)
    tooltips = [
        [f"{label}, at {format_value(x)}", f"loss {format_number(y)}"] for x, y, *_ in drawable
    ]
    trace = {"type": "scatter", "name": label, "y": regrets, **style.build_tooltips(tooltips)}
    if not scale.bounds:
        whiskers = {
            "array": [high - y for _, y, _, high in drawable],
            "arrayminus": [y - low for _, y, low, _ in drawable],
        }
        offset = 0.1 if label == _SERIES[1][0] else -0.1
        return [
            trace
            | {"mode": "markers", "x": [x + offset for x in positions]}
            | {"marker": {"color": color, "symbol": symbol, "size": 10}}
            | {"error_y": whiskers | {"thickness": 1, "width": 0}}
        ]
    band = {
        "type": "scatter",
        "mode": "none",
        "x": [*positions, *positions[::-1]],
        "y": [*lows, *highs[::-1]],
        "fill": "toself",
        "fillcolor": style.apply_opacity(color, 0.15),
        "showlegend": False,
        "hoverinfo": "skip",
    }
    line = {"color": color, "width": 2, "dash": "solid" if label == _SERIES[1][0] else "dash"}
    return [band, trace | {"mode": "lines", "x": positions, "line": line}]
