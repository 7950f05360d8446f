"""Charts of rules over the observed trials.

The range chart shows one rule's tune / no-tune bars (TNTRules, figure 1). The landscape chart shows
the surrogate over two hyperparameters, with the rules' boxes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from xbo_plugins._utils.formatting import format_number, format_numbers, format_value, format_values
from xbo_plugins.report import selection, wording
from xbo_plugins.report.charts import style
from xbo_plugins.report.charts.scales import Scale, compute_inlier_range
from xbo_plugins.report.charts.style import BLUE, GRAY, ORANGE, Spec
from xbo_plugins.report.settings import CHART_SETTINGS, REPORT_SETTINGS
from xbo_plugins.results.explanation import Explanation, SurrogateSlice
from xbo_plugins.results.rule import Advice, ChoiceRange, Range, Rule

_DEFAULT_MARKER = {"size": 4, "color": style.apply_opacity(style.GRAY, 0.6)}
_TOP_MARKER = {"size": 6, "color": style.TEXT_COLOR, "line": {"color": "white", "width": 0.8}}

_VERDICT_COLORS = {"tune": ORANGE, "already good": BLUE}

# One dash style for each rule that is drawn.
_RULE_DASHES = ("solid", "dash", "dot")


@dataclass(frozen=True)
class TrialGroup:
    """Trials that share a marker style.

    Attributes:
        objective: Name of the objective, for tooltips.
        configs: Each trial's values of the plotted hyperparameters.
        values: Each trial's objective value.
        marker: The Plotly marker attributes.
    """

    objective: str
    configs: list[dict[str, Any]]
    values: list[float]
    marker: Spec

    def get_column(self, name: str) -> list[Any]:
        """Return each trial's value of the hyperparameter `name`."""
        return [config[name] for config in self.configs]

    def build_trace(self, x: list[float], y: list[float]) -> Spec:
        """Build a scatter trace at the axis positions `x` and `y`, shape (n_trials,)."""
        tooltips = [
            [
                f"{self.objective}: {format_number(score, REPORT_SETTINGS.score_digits)}",
                *(f"{name}: {format_value(value)}" for name, value in config.items()),
            ]
            for config, score in zip(self.configs, self.values, strict=True)
        ]
        trace = {"type": "scatter", "mode": "markers", "marker": self.marker, "x": x, "y": y}
        return trace | {"showlegend": False} | style.build_tooltips(tooltips)


def group_trials(explanation: Explanation, names: Sequence[str]) -> list[TrialGroup]:
    """Group the trials of `explanation` in which all `names` are active: the rest, then the top."""
    ranked = sorted(
        zip(explanation.observations.configs, explanation.observations.values, strict=True),
        key=lambda trial: trial[1],
        reverse=explanation.direction == "maximize",
    )
    top_count = math.ceil(CHART_SETTINGS.top_trial_fraction * len(ranked))
    groups = []
    for trials, marker in (
        (ranked[top_count:], _DEFAULT_MARKER),
        (ranked[:top_count], _TOP_MARKER),
    ):
        active = [trial for trial in trials if all(name in trial[0] for name in names)]
        configs = [{name: config[name] for name in names} for config, _ in active]
        values = [value for _, value in active]
        groups.append(TrialGroup(explanation.objective, configs, values, marker))
    return groups


def build_range_chart(
    explanation: Explanation, rule: Rule, max_rows: int = REPORT_SETTINGS.max_rows
) -> Spec:
    """Build one row, with its own axis, for each of a rule's most important hyperparameters.

    Args:
        explanation: Provides the space, the trials and the importance order.
        rule: The rule whose ranges and advice are drawn.
        max_rows: Maximum number of hyperparameters.
    """
    terms = selection.sort_rule_terms(explanation, rule)[:max_rows]
    headings = [_format_heading(term, rule.advice.get(term.name)) for term in terms]
    all_lines = [line for lines in headings for line in lines]
    bar_height, gap = CHART_SETTINGS.range_bar_height, CHART_SETTINGS.range_bar_gap
    height = len(all_lines) * CHART_SETTINGS.line_height + len(terms) * (bar_height + gap)
    font_size = style.choose_font_size(all_lines)
    heading_style = {"xref": "paper", "yref": "paper", "font": {"size": font_size}, "yshift": 2}
    heading_style |= {"xanchor": "left", "yanchor": "bottom", "align": "left"}
    rng = np.random.default_rng(0)
    traces, annotations, shapes, axes, offset = [], [], [], {}, 4
    for row, (term, lines) in enumerate(zip(terms, headings, strict=True)):
        suffix = str(row + 1) if row else ""
        x, y = f"x{suffix}", f"y{suffix}"
        offset += len(lines) * CHART_SETTINGS.line_height
        top, bottom = 1 - offset / height, 1 - (offset + bar_height) / height
        offset += bar_height + gap
        scale, advice = Scale.from_name(explanation, term.name), rule.advice.get(term.name)
        axes[f"xaxis{suffix}"] = _build_range_axis(scale, advice) | {"anchor": y}
        axes[f"yaxis{suffix}"] = style.build_hidden_axis(-1, 1, domain=[bottom, top], anchor=x)
        markers = [*_build_trial_traces(explanation, scale, rng), *_build_markers(scale, advice)]
        traces += [trace | {"xaxis": x, "yaxis": y} for trace in markers]
        shapes += [shape | {"xref": x, "yref": y} for shape in _build_bars(scale, term, advice)]
        name = style.escape_text(term.name)
        heading = style.escape_text(*lines).replace(name, f"<b>{name}</b>", 1)
        annotations.append(style.build_annotation(heading, 0, top, **heading_style))
    return style.build_figure(
        traces,
        height,
        style.estimate_width(all_lines, CHART_SETTINGS.bold_width_ratio * font_size),
        margin={"l": 16, "r": 16, "t": 0, "b": 0},
        annotations=annotations,
        shapes=shapes,
        **axes,
    )


def _format_heading(term: Range, advice: Advice | None) -> list[str]:
    max_length = CHART_SETTINGS.max_line_length
    name, parts = f"{term.name}:", [term.text]
    if len(term.text) > max_length and isinstance(term, ChoiceRange) and len(term.chosen) > 1:
        parts = [f"{len(term.chosen)} of {len(term.choices)} choices"]
    if advice and advice.verdict == "tune":
        parts.append("(tune: {} → {})".format(*format_values(advice.value, advice.target)))
    elif advice:
        parts.append(f"({advice.verdict})")
    line = " ".join([name, *parts])
    return [line] if len(line) <= max_length else [name, *wording.wrap_parts(parts, max_length)]


def _build_range_axis(scale: Scale, advice: Advice | None) -> Spec:
    axis = scale.build_axis(
        showgrid=False, automargin=False, fixedrange=True, ticks="outside", ticklen=3
    )
    if not scale.has_room_for_labels:  # The rule names the selected choices, and tooltips the rest.
        axis |= scale.build_choice_ticks([advice.value] if advice else [])
    return axis | {"tickcolor": GRAY, "ticklabeloverflow": "allow"}


def _build_bars(scale: Scale, term: Range, advice: Advice | None) -> list[Spec]:
    color = _VERDICT_COLORS.get(advice.verdict, GRAY) if advice else GRAY
    box = {"type": "rect", "y0": -1, "y1": 1, "layer": "below"}
    low, high = scale.limits
    background = {"fillcolor": style.apply_opacity(GRAY, 0.1), "line": {"width": 0}}
    fill = {"fillcolor": style.apply_opacity(color, 0.25), "line": {"color": color, "width": 1.5}}
    return [
        box | background | {"x0": low, "x1": high},
        *(box | fill | {"x0": x0, "x1": x1} for x0, x1 in scale.to_spans(term)),
    ]


def _build_trial_traces(
    explanation: Explanation, scale: Scale, rng: np.random.Generator
) -> list[Spec]:
    return [
        group.build_trace(
            scale.to_jittered_positions(group.get_column(scale.name), rng),
            rng.uniform(-0.6, 0.6, len(group.values)).round(2).tolist(),
        )
        for group in group_trials(explanation, [scale.name])
    ]


def _build_markers(scale: Scale, advice: Advice | None) -> list[Spec]:
    if advice is None:
        return []
    points = [("diamond", "current", advice.value)]
    if advice.verdict == "tune":
        points.append(("star", "suggested", advice.target))
    marker = {
        "symbol": [symbol for symbol, _, _ in points],
        "size": 13,
        "color": ["white", ORANGE][: len(points)],
        "line": {"color": style.TEXT_COLOR, "width": 1.5},
    }
    trace = {
        "type": "scatter",
        "mode": "markers",
        "marker": marker,
        "cliponaxis": False,
        "x": scale.to_positions([value for _, _, value in points]),
        "y": [0] * len(points),
        **style.build_tooltips([[f"{label}: {format_value(value)}"] for _, label, value in points]),
    }
    return [trace]


def build_landscape_chart(explanation: Explanation, surface: SurrogateSlice) -> Spec:
    """Build a heatmap of `surface`, overlaid with the trials and top rules of `explanation`."""
    scales = x_scale, y_scale = [Scale.from_name(explanation, name) for name in surface.names]
    rng = np.random.default_rng(0)
    trial_traces = [
        group.build_trace(
            *(scale.to_jittered_positions(group.get_column(scale.name), rng) for scale in scales)
        )
        for group in group_trials(explanation, surface.names)
    ]
    plot_width, height = CHART_SETTINGS.min_heatmap_size
    x_tick_count = min(len(x_scale.choices), CHART_SETTINGS.max_labeled_choices)
    x_ticks_width = CHART_SETTINGS.line_height * x_tick_count + CHART_SETTINGS.heatmap_margin
    y_ticks_width = style.estimate_width(format_values(*y_scale.choices))
    return style.build_figure(
        [
            _build_heatmap(explanation, surface, x_scale, y_scale),
            *trial_traces,
            *_build_rule_boxes(explanation, x_scale, y_scale),
        ],
        max(height, style.estimate_width([y_scale.title]) + 140),
        max(plot_width, x_ticks_width, style.estimate_width([x_scale.title])) + y_ticks_width,
        xaxis=_build_landscape_axis(x_scale, surface) | {"tickangle": None},
        yaxis=_build_landscape_axis(y_scale, surface),
        **style.build_legend(),
    )


def list_rules_without_box(explanation: Explanation, surface: SurrogateSlice) -> list[str]:
    """Return the numbers of the top rules of `explanation` that lack an axis of `surface`."""
    top_rules = enumerate(explanation.rules[: len(_RULE_DASHES)], 1)
    return [str(number) for number, rule in top_rules if set(surface.names) - set(rule.ranges)]


def _build_landscape_axis(scale: Scale, surface: SurrogateSlice) -> Spec:
    """Build an axis. Of many choices only the best is labeled; tooltips name the others."""
    has_many_choices = len(scale.choices) > CHART_SETTINGS.max_labeled_choices
    ticks = scale.build_choice_ticks([surface.at[scale.name]]) if has_many_choices else {}
    return scale.build_axis(scale.title, showgrid=False, **ticks)


def _build_heatmap(
    explanation: Explanation, surface: SurrogateSlice, x_scale: Scale, y_scale: Scale
) -> Spec:
    values = [value for row in surface.values for value in row if value is not None]
    low, high = compute_inlier_range(values or [0.0], explanation.direction)
    # Most of the color range goes to the good end, where the differences matter.
    stops = [(0.0, 0.04), (0.6, 0.25), (0.9, 0.55), (1.0, 0.85)]
    return {
        "type": "heatmap",
        "x": x_scale.to_positions(surface.grids[0]),
        "y": y_scale.to_positions(surface.grids[1]),
        "z": [list(row) for row in surface.values],
        "zmin": low,
        "zmax": high,
        "colorscale": [[stop, style.apply_opacity(BLUE, opacity)] for stop, opacity in stops],
        "reversescale": explanation.direction == "minimize",
        "hoverongaps": False,
        "hovertemplate": "predicted: %{z:.4g}<extra></extra>",
        "colorbar": {
            "title": {
                "text": style.escape_text(
                    f"Predicted {wording.format_objective_label(explanation)}"
                ),
                "side": "right",
                "font": {"size": CHART_SETTINGS.font_size},
            },
            "thickness": 10,
            "outlinewidth": 0,
            "xpad": 4,
            "tickfont": {"size": CHART_SETTINGS.font_size - 1},
            "tickvals": [low, high],
            "ticktext": list(format_numbers(low, high)),
        },
    }


def _build_rule_boxes(explanation: Explanation, x_scale: Scale, y_scale: Scale) -> list[Spec]:
    traces = []
    for index, (rule, dash) in enumerate(zip(explanation.rules, _RULE_DASHES, strict=False)):
        terms = {term.name: term for term in rule.terms}
        if x_scale.name not in terms or y_scale.name not in terms:
            continue
        boxes = list(product(*(scale.to_spans(terms[scale.name]) for scale in (x_scale, y_scale))))
        traces.append(
            {
                "type": "scatter",
                "mode": "lines",
                "name": f"Rule {index + 1}",
                "line": {"color": ORANGE, "width": 2 if index else 3, "dash": dash},
                "hoverinfo": "skip",
                "x": [x for (x0, x1), _ in boxes for x in (x0, x1, x1, x0, x0, None)],
                "y": [y for _, (y0, y1) in boxes for y in (y0, y0, y1, y1, y0, None)],
            }
        )
    return traces
