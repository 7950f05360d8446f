"""The chart of one hyperparameter's effect: its curve and band over the trials."""

import numpy as np

from xbo_plugins._utils.formatting import format_number, format_value
from xbo_plugins.report import selection, wording
from xbo_plugins.report.charts import style
from xbo_plugins.report.charts.rules import group_trials
from xbo_plugins.report.charts.scales import Scale, build_log_ticks, compute_inlier_range
from xbo_plugins.report.charts.style import BLUE, ORANGE, Spec
from xbo_plugins.report.settings import CHART_SETTINGS, REPORT_SETTINGS
from xbo_plugins.results.decisions import Effect
from xbo_plugins.results.explanation import Explanation


def build_effect_chart(explanation: Explanation, effect: Effect) -> Spec:
    """Plot `effect`. All charts of `explanation` share one y range, so their slopes compare."""
    scale, limits = Scale.from_name(explanation, effect.name), _compute_limits(explanation)
    positions = scale.to_positions(effect.values)
    traces = [
        *_build_trial_traces(explanation, scale, limits),
        *_build_curve(effect, positions, is_continuous=bool(scale.bounds)),
    ]
    recommendation = explanation.recommendation
    if recommendation and selection.is_through_recommendation(explanation, effect):
        value = recommendation.config[effect.name]
        position = scale.to_positions([value])
        outline = {"color": style.TEXT_COLOR, "width": 1.5}
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "x": position,
                "y": [recommendation.expected_value],
                "marker": {"symbol": "diamond", "size": 11, "color": "white", "line": outline},
                "cliponaxis": False,
                **style.build_tooltips([[f"recommended: {format_value(value)}"]]),
            }
        )
    x_axis = scale.build_axis(scale.title, showgrid=False)
    if not scale.has_room_for_labels:
        x_axis |= scale.build_choice_ticks([effect.config[effect.name]])
    return style.build_figure(
        traces,
        CHART_SETTINGS.effect_height,
        style.estimate_width([scale.title]) + CHART_SETTINGS.heatmap_margin,
        xaxis=x_axis,
        yaxis=_build_value_axis(explanation, limits),
        shapes=[
            _build_unvisited_shape(scale, positions, *span)
            for span in selection.find_unvisited_spans(explanation, effect)
        ],
    )


def _compute_limits(explanation: Explanation) -> tuple[float, float]:
    """Return a range of objective values with every curve and the trials that are no outliers."""
    values = [mean for effect in explanation.effects for mean in effect.means]
    if trials := explanation.observations.values:
        values += compute_inlier_range(trials, explanation.direction)
    return min(values), max(values)


def _build_value_axis(explanation: Explanation, limits: tuple[float, float]) -> Spec:
    # A log axis expands the low end, which is the good one only for a loss.
    min_ratio = CHART_SETTINGS.min_loss_log_ratio
    is_log = explanation.direction == "minimize" and 0 < limits[0] * min_ratio < limits[1]
    low, high = np.log10(limits).tolist() if is_log else limits
    padding = CHART_SETTINGS.effect_padding * (high - low or abs(high) or 1.0)
    ticks = build_log_ticks(*limits) if is_log else {"nticks": CHART_SETTINGS.max_ticks + 1}
    title = explanation.objective
    if style.estimate_width([title]) > CHART_SETTINGS.effect_height / 2:
        title = ""  # The section and the figure's title name it.
    return style.build_axis(title, range=[low - padding, high + padding], **ticks)


def _build_trial_traces(
    explanation: Explanation, scale: Scale, limits: tuple[float, float]
) -> list[Spec]:
    rng, traces = np.random.default_rng(0), []
    for group in group_trials(explanation, [scale.name]):
        clipped = np.clip(group.values, *limits)
        x = scale.to_jittered_positions(group.get_column(scale.name), rng)
        marker = {
            "size": 4,
            "color": style.apply_opacity(style.GRAY, 0.7),
            "symbol": np.where(clipped == group.values, "circle", "x").tolist(),
        }
        traces.append(group.build_trace(x, clipped.tolist()) | {"marker": marker})
    return traces


def _build_curve(effect: Effect, positions: list[float], *, is_continuous: bool) -> list[Spec]:
    """Build a line in a band or, for choices, a marker with whiskers at each."""
    tooltips = [
        [
            f"{effect.name}: {format_value(value)}",
            f"predicted: {format_number(mean, REPORT_SETTINGS.score_digits)}",
            *filter(None, wording.format_estimate(mean, (low, high))[1:]),
        ]
        for value, mean, low, high in zip(
            effect.values, effect.means, effect.lows, effect.highs, strict=True
        )
    ]
    curve = {"type": "scatter", "x": positions, "y": effect.means, **style.build_tooltips(tooltips)}
    if not is_continuous:
        whiskers = {
            "array": np.subtract(effect.highs, effect.means).tolist(),
            "arrayminus": np.subtract(effect.means, effect.lows).tolist(),
            "color": BLUE,
            "thickness": 1.5,
        }
        marker = {"size": 9, "color": BLUE}
        return [curve | {"mode": "markers", "marker": marker, "error_y": whiskers}]
    band = {
        "type": "scatter",
        "mode": "none",
        "x": [*positions, *positions[::-1]],
        "y": [*effect.lows, *effect.highs[::-1]],
        "fill": "toself",
        "fillcolor": style.apply_opacity(BLUE, 0.2),
        "hoverinfo": "skip",
    }
    return [band, curve | {"mode": "lines", "line": {"color": BLUE, "width": 2.5}}]


def _build_unvisited_shape(scale: Scale, positions: list[float], first: int, last: int) -> Spec:
    """Shade the grid points `first` to `last`, up to halfway to their neighbors."""
    points = np.log(positions) if scale.log else np.array(positions, float)
    edges = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
    start, end = (np.exp(edges) if scale.log else edges)[[first, last + 1]].tolist()
    if not scale.bounds:
        start, end = positions[first] - 0.5, positions[last] + 0.5
    box = {"type": "rect", "layer": "below", "yref": "paper", "y0": 0, "y1": 1}
    fill = {"fillcolor": style.apply_opacity(ORANGE, 0.16), "line": {"width": 0}}
    return box | fill | {"x0": start, "x1": end}
