"""The UpSet plot, the interaction graph (HyperSHAP, appendix C), and faithfulness by order."""

import math
import re
from statistics import fmean

from xbo_plugins._utils.formatting import format_percentage
from xbo_plugins.report import wording
from xbo_plugins.report.charts import style
from xbo_plugins.report.charts.style import BLUE, GRAY, Spec
from xbo_plugins.report.selection import Effects
from xbo_plugins.report.settings import CHART_SETTINGS

_AFTER_SEPARATOR = re.compile(r"(?<=[ _:/.-])")


def build_upset_chart(effects: Effects, axis_title: str) -> Spec:
    """Build a bar for each of `effects` above its membership matrix; `axis_title` labels y."""
    names, columns = _list_members(effects), list(range(len(effects)))
    cell_width, cell_height = CHART_SETTINGS.upset_cell_size
    matrix_height = cell_height * len(names)
    height = matrix_height + CHART_SETTINGS.upset_bars_height
    bars = {
        "type": "bar",
        "x": columns,
        "y": list(effects.values()),
        "width": min(0.55, 0.08 * len(effects)),
        "marker": {"color": list(map(style.get_sign_color, effects.values()))},
        **style.build_tooltips([_format_tooltip(effects, members) for members in effects]),
    }
    common: Spec = {"type": "scatter", "yaxis": "y2", "hoverinfo": "skip"}
    grid = common | {
        "mode": "markers",
        "x": columns * len(names),
        "y": [row for row in range(len(names)) for _ in columns],
        "marker": {"size": 10, "color": style.apply_opacity(GRAY, 0.2)},
    }
    memberships = [
        {
            **common,
            "mode": "lines+markers",
            "x": [column] * len(members),
            "y": [names.index(name) for name in members],
            "marker": {"size": 12},
            "line": {"color": style.get_sign_color(value), "width": 3},
        }
        for column, (members, value) in enumerate(effects.items())
    ]
    return style.build_figure(
        [bars, grid, *memberships],
        height + 16,
        style.estimate_width(names) + cell_width * len(effects),
        margin={"l": 4, "r": 4, "t": 8, "b": 8},
        xaxis=style.build_hidden_axis(-0.6, len(effects) - 0.4),
        yaxis=style.build_axis(
            axis_title, domain=[matrix_height / height + 0.03, 1], zeroline=True, nticks=5
        ),
        yaxis2=style.build_axis(
            domain=[0, matrix_height / height],
            range=[len(names) - 0.5, -0.5],
            tickvals=list(range(len(names))),
            ticktext=list(map(style.escape_text, names)),
            showgrid=False,
        ),
    )


def build_graph_chart(effects: Effects) -> Spec:
    """Build a graph of `effects`: main effects set node sizes, and interactions edge widths."""
    names, max_effect = _list_members(effects), max(map(abs, effects.values()))
    angles = {name: 2 * math.pi * index / len(names) for index, name in enumerate(names)}
    positions = {name: (math.sin(angle), math.cos(angle)) for name, angle in angles.items()}
    edges = [
        _build_edge(effects, members, positions, max_effect)
        for members in effects
        if len(members) > 1
    ]
    main_effects = [effects.get((name,), 0.0) for name in names]
    sizes = [10 + 26 * math.sqrt(abs(value) / max_effect) for value in main_effects]
    nodes = {
        "type": "scatter",
        "mode": "markers",
        "x": [x for x, _ in positions.values()],
        "y": [y for _, y in positions.values()],
        "cliponaxis": False,
        "marker": {
            "size": sizes,
            "color": list(map(style.get_sign_color, main_effects)),
            "opacity": 1,
            "line": {"width": 0},
        },
        **style.build_tooltips([_format_tooltip(effects, (name,)) for name in names]),
    }
    labels = [
        wording.wrap_parts(_AFTER_SEPARATOR.split(name), CHART_SETTINGS.max_node_label_length, "")
        for name in names
    ]
    annotations = [
        style.build_annotation(
            style.escape_text(*lines),
            x,
            y,
            yanchor="bottom" if y > 0.1 else "top",
            yshift=(size / 2 + 2) * (1 if y > 0.1 else -1),
        )
        for lines, (x, y), size in zip(labels, positions.values(), sizes, strict=True)
    ]
    x_margin = style.estimate_width([line for lines in labels for line in lines]) // 2 + 8
    y_margin = CHART_SETTINGS.line_height * max(map(len, labels)) + 12
    return style.build_figure(
        [*edges, nodes],
        2 * y_margin + 40 * max(len(names), 5),
        2 * x_margin + 160,
        margin={"l": x_margin, "r": x_margin, "t": y_margin, "b": y_margin},
        xaxis=style.build_hidden_axis(-1.2, 1.2),
        yaxis=style.build_hidden_axis(-1.2, 1.2),
        annotations=annotations,
    )


def build_faithfulness_chart(by_order: dict[int, float]) -> Spec:
    """Build one bar for each entry of `by_order`, which maps an interaction order to its R²."""
    bars = {
        "type": "bar",
        "x": list(by_order),
        "y": list(by_order.values()),
        "width": 0.5,
        "text": [style.escape_text(format_percentage(value)) for value in by_order.values()],
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "skip",
        "marker": {"color": BLUE},
    }
    return style.build_figure(
        [bars],
        250,
        margin={"l": 4, "r": 12, "t": 24, "b": 44},
        xaxis=style.build_axis("Order of interactions", tickvals=list(by_order), showgrid=False),
        yaxis=style.build_axis("Explained (R²)", range=[0, 1], tickformat=".0%", dtick=0.25),
    )


def _build_edge(
    effects: Effects,
    members: tuple[str, ...],
    positions: dict[str, tuple[float, float]],
    max_effect: float,
) -> Spec:
    """Build a hyperedge as segments from the centroid of `members` to each of them."""
    value = effects[members]
    x, y = map(fmean, zip(*(positions[name] for name in members), strict=True))
    return {
        "type": "scatter",
        "mode": "lines",
        "x": [vertex for name in members for vertex in (x, positions[name][0], None)],
        "y": [vertex for name in members for vertex in (y, positions[name][1], None)],
        "line": {
            "color": style.apply_opacity(style.get_sign_color(value), 0.65),
            "width": 1.5 + 9 * abs(value) / max_effect,
            "dash": "solid" if value > 0 else "8px,4px",
        },
        **style.build_tooltips([_format_tooltip(effects, members)] * 3 * len(members)),
    }


def _list_members(effects: Effects) -> list[str]:
    return list(dict.fromkeys(name for members in effects for name in members))


def _format_tooltip(effects: Effects, members: tuple[str, ...]) -> list[str]:
    max_effect = max(map(abs, effects.values()))
    return [" × ".join(members), wording.format_scaled_gain(effects.get(members, 0.0), max_effect)]
