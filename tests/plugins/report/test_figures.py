import html
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from ConfigSpace import ConfigurationSpace
from plotly.graph_objects import Figure

import xbo_plugins as xbo
from tests.end_to_end.random_searches import make_random_run
from tests.plugins.report import searches
from xbo_plugins import figures

EXPLANATION_FIGURES = [
    "tunability",
    "ablation",
    "effect",
    "ranges",
    "landscape",
    "history",
    "held_out",
]
GAME_FIGURES = ["shapley", "upset", "interaction_graph", "faithfulness"]
GAMES = ["tunability", "ablation", "mistunability", "sensitivity", "optimizer_bias"]


def get_labels(figure):
    """Return the annotation texts of `figure` without markup."""
    return [
        html.unescape(re.sub("<[^>]*>", "", annotation.text))
        for annotation in figure.layout.annotations
    ]


def get_bar_trace(figure):
    return next(trace for trace in figure.data if trace.type == "bar")


def create_explainer(function, names="xy", baseline=0.0):
    space = ConfigurationSpace(dict.fromkeys(names, (0.0, 1.0)))
    baseline_config = dict.fromkeys(names, baseline)
    return xbo.Explainer.from_function(
        function, space, direction="maximize", baseline=baseline_config
    )


def test_figure_lists_cover_public_api():
    other_figures = ["front", "weighted_tunability", "importance_changes", "range_change"]
    assert sorted(EXPLANATION_FIGURES + GAME_FIGURES + other_figures) == figures.__all__


@pytest.mark.parametrize("name", EXPLANATION_FIGURES)
def test_figure_is_unchanged_by_save_and_load(name, tmp_path):
    explanation = searches.explain_complete_search()
    figure = getattr(figures, name)(explanation)
    assert isinstance(figure, Figure) and figure.data and figure.layout.title.text
    loaded = xbo.Explanation.load(explanation.save(tmp_path / "saved.json"))
    assert json.loads(getattr(figures, name)(loaded).to_json()) == json.loads(figure.to_json())


@pytest.mark.parametrize("is_multirun", [False, True], ids=["one search", "several"])
@pytest.mark.parametrize("name", GAMES)
def test_game_figures_support_every_game(name, is_multirun):
    explainer = create_explainer(lambda c: c.x * c.y, baseline=0.3)
    if is_multirun:
        explainer = xbo.across([explainer, create_explainer(lambda c: 2 * c.x * c.y, baseline=0.3)])
    if name == "optimizer_bias":
        game = explainer.optimizer_bias(lambda loss, space, seed: dict.fromkeys(space, 0.3))
    else:
        game = getattr(explainer, name)()
    assert list(get_bar_trace(figures.shapley(game)).x) == list(game.shapley_values.values())
    assert list(get_bar_trace(figures.upset(game)).y) == list(game.effects(2).values())
    assert sorted(get_labels(figures.interaction_graph(game))) == ["x", "y"]
    assert get_bar_trace(figures.faithfulness(game)).y == (
        game.faithfulness(1),
        game.faithfulness(2),
    )


def test_tunability_figure_shows_intervals_and_nests_children():
    explanation = searches.explain_complete_search()
    figure = figures.tunability(explanation)
    names = get_labels(figure)[::2]
    assert names[names.index("model") + 1] == "↳ depth"
    whiskers = figure.data[1]
    interval = whiskers.x[0], whiskers.x[0] + whiskers.error_x.array[0]
    assert interval == pytest.approx(explanation.tunability.intervals[names[0]])
    assert figure.layout.xaxis.title.text == "Gain in loss"


def test_waterfall_spans_baseline_to_best_with_changed_values():
    explanation = searches.explain_complete_search()
    figure = figures.ablation(explanation)
    steps = get_bar_trace(figure)
    assert steps.base[0] == explanation.baseline.value
    assert steps.base[1:] == pytest.approx(np.add(steps.base, steps.x)[:-1])
    assert steps.base[-1] + steps.x[-1] == pytest.approx(explanation.best.value, abs=0.01)
    assert get_labels(figure)[-2] == "Best"
    assert any(label.startswith("rate: 0.0001 → ") for label in get_labels(figure))


def test_waterfall_never_exceeds_best_value():
    explainer = create_explainer(lambda c: 0.5 + 0.5 * c.x - 0.4 * c.y * (1 - c.x))
    game = explainer.ablation({"x": 1, "y": 1})
    assert game.shapley_values == pytest.approx({"x": 0.7, "y": -0.2})
    steps = get_bar_trace(figures.ablation(replace(explainer.explain(), ablation=game)))
    assert max(np.add(steps.base, steps.x)) == pytest.approx(1)


def test_range_figure_shows_rule_ranges_on_log_axes():
    explanation = searches.explain_complete_search()
    for index, rule in enumerate(explanation.rules[:2]):
        figure = figures.ranges(explanation, rule=index)
        row = [label.split(":")[0] for label in get_labels(figure)].index("rate")
        axis = f"x{row + 1 if row else ''}"
        assert figure.layout[axis.replace("x", "xaxis")].type == "log"
        _, box = (shape for shape in figure.layout.shapes if shape.xref == axis)
        assert (box.x0, box.x1) == rule.ranges["rate"]
        markers = [x for trace in figure.data if trace.xaxis == axis for x in trace.x]
        assert {config["rate"] for config in explanation.observations.configs} <= set(markers)


def test_landscape_draws_best_rule_over_most_relevant_pair():
    explanation = searches.explain_complete_search()
    figure = figures.landscape(explanation)
    x_name, y_name = explanation.landscape.names
    assert {x_name, y_name} == {"rate", "width"}
    box = next(trace for trace in figure.data if trace.name == "Rule 1")
    assert box.x[:2] == explanation.rules[0].ranges[x_name]
    assert box.y[1:3] == explanation.rules[0].ranges[y_name]


def test_held_out_figure_clips_diverged_trial():
    explanation = searches.explain_complete_search()
    observations = explanation.observations
    diverged = replace(observations, values=(1e9, *observations.values[1:]))
    markers = figures.held_out(replace(explanation, observations=diverged)).data[1]
    assert max(markers.x) < 2 * max(observations.values)
    assert markers.marker.symbol[0] == "x" and "1e9" in markers.hovertext[0]


def test_upset_shows_third_order_interaction():
    game = create_explainer(lambda c: c.x * c.y * c.z, "xyz").tunability()
    upset = get_bar_trace(figures.upset(game))
    assert upset.y[0] == pytest.approx(1) and upset.hovertext[0].startswith("x × y × z")
    assert get_bar_trace(figures.faithfulness(game)).x == (1, 2, 3)


def test_interaction_figures_are_empty_for_additive_objective():
    game = create_explainer(lambda c: c.x + c.y).tunability()
    for figure in (figures.upset(game), figures.interaction_graph(game)):
        assert not figure.data and get_labels(figure) == ["No interaction exceeds the noise."]


@pytest.mark.parametrize("name", ["tunability", "ablation", "ranges"])
def test_figure_shows_important_long_names_in_full(name):
    text = " ".join(get_labels(getattr(figures, name)(searches.explain_long_names())))
    assert all(long_name in text for long_name in searches.IMPORTANT_NAMES)
    assert sum(long_name in text for long_name in searches.LONG_NAMES) <= 9


def test_figures_abbreviate_fifty_choices():
    space = ConfigurationSpace({"x": (0.0, 1.0), "kind": [f"kind_{n:02}" for n in range(50)]})

    def compute_score(configs):
        return configs.x + (configs.kind >= "kind_40")

    explanation = xbo.Explainer.from_function(compute_score, space, direction="maximize").explain()
    assert any("10 of 50 choices" in label for label in get_labels(figures.ranges(explanation)))
    layout = figures.landscape(explanation).layout
    (tick_label,) = layout.xaxis.ticktext or layout.yaxis.ticktext
    assert tick_label >= "kind_40"


@pytest.mark.parametrize("seed", range(8))
def test_figures_are_finite_for_random_searches(seed):
    explanation = xbo.explain(make_random_run(seed))
    for name in EXPLANATION_FIGURES + GAME_FIGURES:
        figure = getattr(figures, name)(
            explanation.ablation if name in GAME_FIGURES else explanation
        )
        assert figure.data or len(get_labels(figure)) == 1
        assert not re.search(r"\b(nan|inf)\b", figure.to_json())


def test_tunability_figure_sums_values_beyond_top():
    explanation = searches.explain_long_names()
    figure = figures.tunability(explanation, top=2)
    assert get_labels(figure)[::2] == [*searches.IMPORTANT_NAMES[:2], "38 others"]
    assert sum(get_bar_trace(figure).x) == pytest.approx(explanation.tunability.total)


@pytest.mark.parametrize("name", EXPLANATION_FIGURES + GAME_FIGURES)
def test_figure_escapes_user_text(name):
    explanation = searches.explain_special_characters()
    figure = getattr(figures, name)(explanation.tunability if name in GAME_FIGURES else explanation)
    spec = json.dumps(json.loads(figure.to_json()))
    assert figure.data
    assert set(re.findall(r"<(/?\w+)", spec)) <= {"b", "/b", "br", "extra", "/extra"}
    assert "$" not in spec


@pytest.mark.parametrize("name", EXPLANATION_FIGURES[:-1])
def test_figure_is_empty_without_trust(name):
    figure = getattr(figures, name)(searches.explain_noise())
    assert not figure.data and get_labels(figure) == ["Trust is none, so nothing is ranked."]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: figures.tunability(e.tunability), "must be an Explanation"),
        (lambda e: figures.upset(e), "must be a GameResult"),
        (lambda e: figures.tunability(e, top=0), "top must be"),
        (lambda e: figures.ranges(e, rule=99), "rule must be from 0 to"),
        (lambda e: figures.upset(e.tunability, order=0), "order must be"),
    ],
)
def test_figure_errors_name_invalid_argument(call, message):
    with pytest.raises(xbo.XboError, match=message):
        call(searches.explain_complete_search())
