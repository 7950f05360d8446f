"""Shapley value bars and the ablation waterfall. Names are above their bars to avoid clipping."""

from collections.abc import Sequence
from itertools import accumulate

from xbo_adapters.objective import Objective
from xbo_plugins.report import selection, wording
from xbo_plugins.report.charts import style
from xbo_plugins.report.charts.style import BLUE, GRAY, Spec
from xbo_plugins.report.selection import Attribution
from xbo_plugins.report.settings import CHART_SETTINGS
from xbo_plugins.results.explanation import Explanation


def build_shapley_chart(attributions: Sequence[Attribution], axis_title: str) -> Spec:
    """Build one bar with interval whiskers for each of `attributions`, over `axis_title`."""
    layout = _RowLayout([[row.indented_name] for row in attributions])
    intervals = [row.interval or (row.value, row.value) for row in attributions]
    bars = _build_bars(attributions, layout.centers, [row.value for row in attributions])
    whiskers = {
        "type": "scatter",
        "mode": "markers",
        "marker": {"color": style.TRANSPARENT},
        "hoverinfo": "skip",
        "x": [low if low < high else None for low, high in intervals],
        "y": layout.centers,
        "error_x": {
            "array": [high - low for low, high in intervals],
            "arrayminus": [0] * len(intervals),
            "color": style.TEXT_COLOR,
            "thickness": 1.2,
            "width": 4,
        },
    }
    lows, highs = zip(*intervals, strict=True)
    limits = min(0, *lows), max(0, *highs)
    return layout.build_figure(
        [bars, whiskers], _format_gains(attributions), axis_title, limits, limits[0] == 0
    )


def build_waterfall_chart(explanation: Explanation, attributions: Sequence[Attribution]) -> Spec:
    """Build the waterfall from the baseline's value to the best configuration's.

    Args:
        explanation: Provides the two configurations and their values.
        attributions: The steps, selected from `explanation.ablation`.
    """
    steps = selection.order_waterfall_steps(attributions)
    objective = Objective(explanation.objective, explanation.direction)
    changes = [objective.to_value(step.value) for step in steps]
    levels = list(accumulate(changes, initial=explanation.baseline.value))
    end_value = selection.compute_ablation_end(explanation)
    start_label = "Baseline" if explanation.baseline.measured else "Baseline (predicted)"
    end_label = "Best" if selection.is_ablation_end_best(explanation) else "With all the changes"
    step_labels = [_format_step_label(explanation, step) for step in steps]
    layout = _RowLayout([[start_label], *step_labels, [end_label]])
    bars: Spec = _build_bars(steps, layout.centers[1:-1], changes) | {"base": levels[:-1]}
    bars["marker"]["opacity"] = [0.4 if step.has_uncertain_sign else 1 for step in steps]
    connectors = {
        "type": "scatter",
        "mode": "lines",
        "line": {"color": style.apply_opacity(GRAY, 0.6), "width": 1, "dash": "dot"},
        "hoverinfo": "skip",
        "x": [x for level in levels for x in (level, level, None)],
        "y": [y for row in range(len(levels)) for y in (*layout.centers[row : row + 2], None)],
    }
    start_text, end_text = wording.format_scores(levels[0], end_value)
    endpoints = {
        "type": "scatter",
        "mode": "markers",
        "marker": {
            "symbol": ["circle", "diamond"],
            "size": 13,
            "color": [GRAY, BLUE],
            "opacity": 1,
        },
        "x": [levels[0], end_value],
        "y": [layout.centers[0], layout.centers[-1]],
        **style.build_tooltips([[start_label, start_text], [end_label, end_text]]),
    }
    return layout.build_figure(
        [connectors, bars, endpoints],
        [start_text, *_format_gains(steps), end_text],
        wording.format_objective_label(explanation),
        (min(*levels, end_value), max(*levels, end_value)),
    )


class _RowLayout:
    """Rows of label lines above a bar, with `centers` of the bars in pixels from the top."""

    def __init__(self, labels: Sequence[Sequence[str]]) -> None:
        self.labels = labels
        bar_height, gap = CHART_SETTINGS.bar_height, CHART_SETTINGS.bar_gap
        heights = [len(lines) * CHART_SETTINGS.line_height + bar_height + gap for lines in labels]
        self.centers = [bottom - gap - bar_height / 2 + 2 for bottom in accumulate(heights)]
        self.height = sum(heights)

    def build_figure(
        self,
        traces: list[Spec],
        value_texts: Sequence[str],
        axis_title: str,
        limits: tuple[float, float],
        starts_at_zero: bool = False,
    ) -> Spec:
        """Build the figure of `traces` over the x range `limits`, with a value text per row."""
        all_lines = [line for lines in self.labels for line in lines]
        font_size = style.choose_font_size(all_lines)
        anchor = {"xref": "paper", "xanchor": "left"}
        label_style: Spec = {"yanchor": "bottom", "align": "left", "font": {"size": font_size}}
        label_style["yshift"] = CHART_SETTINGS.bar_height / 2 + 1
        annotations = []
        for lines, value_text, y in zip(self.labels, value_texts, self.centers, strict=True):
            annotations += [
                style.build_annotation(style.escape_text(*lines), 0, y, **anchor, **label_style),
                style.build_annotation(f"<b>{value_text}</b>", 1, y, **anchor, xshift=8),
            ]
        low, high = limits
        padding = CHART_SETTINGS.axis_padding * (high - low)
        axis_height = CHART_SETTINGS.axis_height
        return style.build_figure(
            traces,
            self.height + axis_height,
            style.estimate_width(all_lines, font_size),
            margin={"l": 6, "r": style.estimate_width(value_texts) + 24, "t": 0, "b": axis_height},
            xaxis=style.build_axis(
                axis_title, range=[low - padding * (not starts_at_zero), high + padding], nticks=7
            ),
            yaxis=style.build_hidden_axis(self.height, 0),
            annotations=annotations,
            shapes=list(map(_build_row_background, self.centers)),
        )


def _build_row_background(center: float) -> Spec:
    """Build the stripe at height `center` that visually links a name, its bar and its value."""
    half_height = CHART_SETTINGS.bar_height / 2
    box = {"type": "rect", "layer": "below", "xref": "paper", "x0": 0, "x1": 1}
    fill = {"fillcolor": style.apply_opacity(GRAY, 0.09), "line": {"width": 0}}
    return box | fill | {"y0": center - half_height, "y1": center + half_height}


def _build_bars(rows: Sequence[Attribution], centers: list[float], lengths: list[float]) -> Spec:
    """Build a bar trace from `centers` in pixels and `lengths` in axis units, shape (n_rows,)."""
    scale = selection.get_max_magnitude(rows)
    tooltips = [
        [row.name, wording.format_scaled_gain(row.value, scale)]
        + [f"90% interval: {wording.format_interval(row.interval, scale)}"] * bool(row.interval)
        for row in rows
    ]
    colors = [GRAY if row.is_sum else style.get_sign_color(row.value) for row in rows]
    return {
        "type": "bar",
        "orientation": "h",
        "x": lengths,
        "y": centers,
        "width": CHART_SETTINGS.bar_height,
        "marker": {"color": colors},
        **style.build_tooltips(tooltips),
    }


def _format_gains(rows: Sequence[Attribution]) -> list[str]:
    scale = selection.get_max_magnitude(rows)
    return [wording.format_scaled_gain(row.value, scale) for row in rows]


def _format_step_label(explanation: Explanation, step: Attribution) -> list[str]:
    if step.is_sum:
        return [step.name]
    parts = [f"{step.name}:", wording.describe_change(explanation, step.name)]
    return wording.wrap_parts(parts, CHART_SETTINGS.max_line_length)
