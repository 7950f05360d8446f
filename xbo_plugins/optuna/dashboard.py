"""Shows the explanation in optuna-dashboard as a note and figures, replaced at each update."""

import math
import re
from collections.abc import Callable
from typing import Any

from xbo_plugins import figures
from xbo_plugins.explainer.history import list_objective_results
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.results.explanation import Explanation

# Markdown renders neither marker.
_START_MARKER = "[//]: # (xbo-plugins replaces everything from here)"
_END_MARKER = "[//]: # (to here)"
# A match never spans a second start marker: the user may have deleted an end marker and added text.
_GENERATED_SECTION = re.compile(
    r"\n{{0,2}}{0}((?!{0}).)*?{1}".format(re.escape(_START_MARKER), re.escape(_END_MARKER)),
    re.DOTALL,
)
_TABLE_ROW = re.compile(r"^\| .*", re.MULTILINE)

# optuna-dashboard shows each figure in a box of this many pixels, and clips a taller one.
_BOX_HEIGHT = 450


def write_note(study: Any, explanation: Explanation) -> None:
    """Replace the generated section of `study`'s note with `explanation`."""
    from optuna_dashboard import get_note, save_note

    # The dashboard has no padding between table columns.
    text = _TABLE_ROW.sub(lambda row: row[0].replace(" | ", "&emsp; | "), explanation.to_markdown())
    # A note is saved in chunks. With the user's text first, its chunks never change.
    user_text = _GENERATED_SECTION.sub("", get_note(study))
    save_note(study, "\n\n".join(filter(None, [user_text, _START_MARKER, text, _END_MARKER])))


def write_plots(study: Any, explanation: Explanation) -> None:
    """Replace the figures of `study` with those of every objective in `explanation`."""
    from optuna_dashboard import save_plotly_graph_object

    for index, result in enumerate(list_objective_results(explanation)):
        for name, figure in _build_figures(result).items():
            save_plotly_graph_object(study, figure, graph_object_id=f"xbo-{index}-{name}")
    if explanation.pareto:
        for build_figure in (figures.front, figures.weighted_tunability):
            figure = build_figure(explanation.pareto).update_layout(height=_BOX_HEIGHT)
            save_plotly_graph_object(study, figure, graph_object_id=f"xbo-{build_figure.__name__}")


def _build_figures(explanation: Explanation) -> dict[str, Any]:
    effect, history = figures.effect(explanation), figures.history(explanation)
    return {
        "tunability": _fit_rows(figures.tunability, explanation),
        "ablation": _fit_rows(figures.ablation, explanation),
        "ranges": _fit_rows(figures.ranges, explanation),
        "effect": effect.update_layout(height=_BOX_HEIGHT),
        "history": history.update_layout(height=_BOX_HEIGHT),
    }


def _fit_rows(build_figure: Callable[..., Any], explanation: Explanation) -> Any:
    """Build a figure with as many rows as fit the dashboard's box."""
    top = REPORT_SETTINGS.max_rows
    while (height := (figure := build_figure(explanation, top=top)).layout.height) > _BOX_HEIGHT:
        if top == 1:  # The parents of one conditional hyperparameter can fill the box.
            return figure.update_layout(height=_BOX_HEIGHT)
        top = max(min(top - 1, math.ceil(top * _BOX_HEIGHT / height) - 1), 1)
    return figure
