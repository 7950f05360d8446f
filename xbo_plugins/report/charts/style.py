"""Colors, text handling and layout shared by all charts. Sizes are in pixels.

Marks use mid-tones, which are legible on light and dark backgrounds.
"""

import html
from collections.abc import Sequence
from typing import Any

from xbo_plugins._utils.formatting import escape_unprintable
from xbo_plugins.report.settings import CHART_SETTINGS
from xbo_plugins.report.wording import measure_text_width

Spec = dict[str, Any]

# Blue and orange stay distinct under the common color vision deficiencies.
BLUE, ORANGE, GRAY, TEXT_COLOR = "#2b7fd4", "#e2790f", "#87909d", "#1d2530"
TRANSPARENT = "rgba(0,0,0,0)"
# The color and marker symbol of successive series.
LINE_STYLES = (
    (BLUE, "circle"),
    (ORANGE, "square"),
    ("#14a383", "diamond"),
    ("#c9709f", "triangle-up"),
    (GRAY, "x"),
)

_FONT_FAMILY = "system-ui, -apple-system, 'Segoe UI', Roboto, 'Liberation Sans', sans-serif"


def apply_opacity(color: str, opacity: float) -> str:
    """Return the "#rrggbb" `color` as an rgba() string with `opacity` in [0, 1]."""
    red, green, blue = bytes.fromhex(color[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def get_sign_color(value: float) -> str:
    """Return blue if `value` is a gain or zero, and orange if it is a loss."""
    return BLUE if value >= 0 else ORANGE


def escape_text(*lines: str) -> str:
    """Join `lines` for Plotly, escaping HTML tags and the dollar signs that MathJax interprets."""
    return "<br>".join(
        html.escape(escape_unprintable(line), quote=False).replace("$", "&#36;") for line in lines
    )


def estimate_width(lines: Sequence[str], font_size: float = CHART_SETTINGS.font_size) -> int:
    """Estimate the pixel width of the longest of `lines` at `font_size`."""
    length = max(map(measure_text_width, lines), default=0)
    return round(CHART_SETTINGS.character_width * font_size * length)


def choose_font_size(lines: Sequence[str]) -> int:
    """Return a font size at which `lines` fit across a phone, down to `min_font_size`."""
    length = max([CHART_SETTINGS.max_line_length, *map(measure_text_width, lines)])
    font_size = CHART_SETTINGS.font_size * CHART_SETTINGS.max_line_length // length
    return max(font_size, CHART_SETTINGS.min_font_size)


def build_axis(title: str = "", **attributes: Any) -> Spec:
    """Build an axis with the unescaped `title`; Plotly `attributes` override the defaults."""
    font_size = CHART_SETTINGS.font_size
    return {
        "title": {"text": escape_text(title), "standoff": 8, "font": {"size": font_size}},
        "gridcolor": apply_opacity(GRAY, 0.18),
        "zeroline": False,
        "zerolinecolor": GRAY,
        "tickfont": {"size": font_size - 1},
        "tickangle": 0,
        "exponentformat": "e",
        "minexponent": 6,
        "automargin": True,
        **attributes,
    }


def build_hidden_axis(start: float, end: float, **attributes: Any) -> Spec:
    """Build an invisible axis from `start` to `end`, with additional Plotly `attributes`."""
    return {"visible": False, "fixedrange": True, "range": [start, end], **attributes}


def build_annotation(escaped_text: str, x: float, y: float, **attributes: Any) -> Spec:
    """Build an annotation of `escaped_text` at (`x`, `y`), with additional Plotly `attributes`."""
    return {"text": escaped_text, "x": x, "y": y, "showarrow": False, "borderpad": 0, **attributes}


def build_tooltips(tooltips: Sequence[Sequence[str]]) -> Spec:
    """Build a trace's hover attributes from `tooltips`, the unescaped lines of each point."""
    return {"hoverinfo": "text", "hovertext": [escape_text(*lines) for lines in tooltips]}


def build_legend() -> Spec:
    """Build the layout attributes of a legend above the plot, which grows by rows as needed."""
    position = {"x": 0, "y": 1, "yref": "container", "yanchor": "top", "orientation": "h"}
    return {"showlegend": True, "legend": position | {"tracegroupgap": 0, "bgcolor": TRANSPARENT}}


def build_figure(traces: list[Spec], height: int, min_width: int = 0, **layout: Any) -> Spec:
    """Build a figure specification.

    Args:
        traces: The Plotly traces.
        height: Height in pixels.
        min_width: Pixels that its text needs. A narrower page scrolls instead of clipping it.
        **layout: Plotly layout attributes that override the defaults.
    """
    return {
        "data": traces,
        "layout": {
            "height": height,
            "margin": {"l": 4, "r": 12, "t": 8, "b": 44},
            "font": {"family": _FONT_FAMILY, "size": CHART_SETTINGS.font_size, "color": TEXT_COLOR},
            "plot_bgcolor": TRANSPARENT,
            "showlegend": False,
            "hovermode": "closest",
            "hoverlabel": {"bgcolor": TEXT_COLOR, "font": {"color": "white"}, "align": "left"},
            "meta": {"min_width": min_width},
            **layout,
        },
    }


def make_standalone(spec: Spec, title: str) -> Spec:
    """Return `spec` with the `title`, padding and background that the page otherwise provides."""
    layout = spec["layout"]
    padding, title_height = CHART_SETTINGS.figure_padding, CHART_SETTINGS.title_height
    margin = {side: size + padding for side, size in layout["margin"].items()}
    margin["t"] += title_height
    height = layout["height"] + 2 * padding + title_height
    overrides: Spec = {
        "title": {"text": escape_text(title), "x": 0, "y": 1, "yanchor": "top"}
        | {"pad": {"l": padding, "t": padding}},
        "height": height,
        "margin": margin,
        "paper_bgcolor": "white",
        "template": {},
    }
    if "legend" in layout:
        overrides["legend"] = layout["legend"] | {"y": 1 - (padding + title_height) / height}
    return spec | {"layout": layout | overrides}


def build_placeholder(message: str) -> Spec:
    """Build an empty figure that shows `message`."""
    annotation = build_annotation(escape_text(message), 0.5, 0.5, xref="paper", yref="paper")
    return build_figure(
        [],
        120,
        xaxis=build_hidden_axis(0, 1),
        yaxis=build_hidden_axis(0, 1),
        annotations=[annotation],
    )
