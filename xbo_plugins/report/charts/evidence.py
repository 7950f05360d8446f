"""Charts of held-out predictions and of the convergence of the Shapley values."""

import math
from collections.abc import Sequence

import numpy as np

from xbo_adapters.arrays import Bools
from xbo_plugins.report import wording
from xbo_plugins.report.charts import style
from xbo_plugins.report.charts.scales import build_log_ticks, compute_inlier_range
from xbo_plugins.report.charts.style import BLUE, GRAY, ORANGE, Spec
from xbo_plugins.report.settings import CHART_SETTINGS
from xbo_plugins.results.explanation import Explanation
from xbo_plugins.results.history import Snapshot


def build_held_out_chart(explanation: Explanation) -> Spec:
    """Plot each observed value of `explanation` against its prediction from the other trials."""
    points = np.array([explanation.observations.values, explanation.observations.held_out])
    low, high = _compute_axis_limits(explanation)
    measured, predicted = points.clip(low, high).tolist()
    clipped_mask = get_clipped_mask(explanation)
    texts = (wording.format_scores(*point) for point in points.T)
    inlier_color = style.apply_opacity(BLUE, 0.55)
    markers = {
        "type": "scatter",
        "mode": "markers",
        "x": measured,
        "y": predicted,
        "marker": {
            "size": 7,
            "color": np.where(clipped_mask, ORANGE, inlier_color).tolist(),
            "symbol": np.where(clipped_mask, "x", "circle").tolist(),
        },
        **style.build_tooltips([[f"measured: {x}", f"predicted: {y}"] for x, y in texts]),
    }
    diagonal = {
        "type": "scatter",
        "mode": "lines",
        "x": [low, high],
        "y": [low, high],
        "line": {"color": GRAY, "width": 1, "dash": "dash"},
        "hoverinfo": "skip",
    }
    is_log = 0 < low * CHART_SETTINGS.min_log_ratio < high
    ticks = build_log_ticks(low, high) if is_log else {"nticks": 7}
    x_title = f"Measured {explanation.objective}"
    return style.build_figure(
        [diagonal, markers],
        340,
        style.estimate_width([x_title]) + 70,
        xaxis=style.build_axis(x_title, **ticks),
        yaxis=style.build_axis("Predicted without that trial", **ticks),
    )


def get_clipped_mask(explanation: Explanation) -> Bools:
    """Return which observations of `explanation` are outliers, shape (n_observations,).

    The held-out chart clips them to its axis limits, so that they do not compress the rest.
    """
    points = np.array([explanation.observations.values, explanation.observations.held_out])
    return (points.clip(*_compute_axis_limits(explanation)) != points).any(axis=0)


def _compute_axis_limits(explanation: Explanation) -> tuple[float, float]:
    series = (explanation.observations.values, explanation.observations.held_out)
    ranges = [compute_inlier_range(values, explanation.direction) for values in series]
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def build_history_chart(snapshots: Sequence[Snapshot], axis_title: str) -> Spec:
    """Plot the largest Shapley values and their intervals against the trial count.

    Args:
        snapshots: At least one snapshot; the last one selects the hyperparameters.
        axis_title: Title of the y axis.
    """
    names = list(snapshots[-1].shapley_values)[: len(style.LINE_STYLES)]
    bands: list[Spec] = []
    lines: list[Spec] = []
    for name, (color, symbol) in zip(names, style.LINE_STYLES, strict=False):
        series = [snapshot for snapshot in snapshots if name in snapshot.shapley_values]
        trial_counts = [snapshot.trials for snapshot in series]
        lows, highs = zip(*(snapshot.intervals[name] for snapshot in series), strict=True)
        common = {"type": "scatter", "legendgroup": style.escape_text(name)}
        bands.append(
            {
                **common,
                "mode": "none",
                "x": [*trial_counts, *trial_counts[::-1]],
                "y": [*lows, *highs[::-1]],
                "fill": "toself",
                "fillcolor": style.apply_opacity(color, 0.1),
                "showlegend": False,
                "hoverinfo": "skip",
            }
        )
        lines.append(
            {
                **common,
                "mode": "lines+markers",
                "name": style.escape_text(name),
                "x": trial_counts,
                "y": [snapshot.shapley_values[name] for snapshot in series],
                "line": {"color": color, "width": 2},
                "marker": {"symbol": symbol, "size": 7},
                **style.build_tooltips([_format_tooltip(snapshot, name) for snapshot in series]),
            }
        )
    # Early intervals can be wide enough to compress the lines, so the axis may clip them.
    max_value = max(max(line["y"]) for line in lines)
    y_max = min(1.6 * max_value, max(max(band["y"]) for band in bands)) or math.ulp(1)
    return style.build_figure(
        [*bands, *lines],
        300 + 20 * len(names),
        style.estimate_width(names) + 110,
        xaxis=style.build_axis("Trials", tickformat=",d"),
        yaxis=style.build_axis(axis_title, range=[-0.03 * y_max, 1.05 * y_max]),
        **style.build_legend(),
    )


def _format_tooltip(snapshot: Snapshot, name: str) -> list[str]:
    value = snapshot.shapley_values[name]
    status = f"{snapshot.trials} trials, trust {snapshot.trust}"
    return [name, wording.format_scaled_gain(value, value), status]
