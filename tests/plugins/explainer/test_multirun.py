from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import xbo_plugins as xbo
from tests.plugins.hypershap.games import create_explainer, make_unit_cube
from xbo_adapters.errors import OptionError
from xbo_plugins.optimizers import Ignoring

RUNS = [
    create_explainer(lambda x: x.x000, make_unit_cube(2)),
    create_explainer(lambda x: 2 * x.x000, make_unit_cube(2)),
    xbo.Explainer.from_function(lambda x: -30 * x.x001, make_unit_cube(2), direction="minimize"),
]


def fit_noisy_explainer(seed):
    rng = np.random.default_rng(seed)
    trials = pd.DataFrame(rng.random((40, 3)), columns=list("abc"))
    table = trials.assign(score=trials.a - trials.b**2 + rng.normal(0, 0.1, 40))
    return xbo.Explainer(table, objective="score", direction="maximize")


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({}, [1, 10, 11]),
        ({"aggregate": "median"}, [1, 0, 2]),
        ({"aggregate": max}, [2, 30, 30]),
        ({"normalize": True}, [2 / 3, 1 / 3, 1]),
    ],
)
def test_across_aggregates_values_per_coalition(options, values):
    runs = xbo.across(RUNS, **options)
    for result in runs.tunability(), runs.ablation():
        assert [result.value("x000"), result.value("x001"), result.total] == pytest.approx(values)


def test_across_supports_every_game():
    runs = xbo.across(RUNS)
    assert runs.mistunability().total == 0
    assert runs.sensitivity().value("x000") == pytest.approx(5 / 36, rel=1e-3)
    assert runs.ablation({"x001": 0.5}).shapley_values == {"x001": 5, "x000": 0}
    bias = xbo.across(RUNS, normalize=True).optimizer_bias(Ignoring("x001"))
    assert bias.shapley_values == pytest.approx({"x001": -1 / 3, "x000": 0}, abs=1e-3)


@pytest.mark.parametrize("size", [3, 30])
def test_across_matches_hyperparameters_by_name(size):
    other = create_explainer(lambda x: 4 * x.x002, make_unit_cube(size))
    result = xbo.across([RUNS[0], other]).tunability()
    expected = dict.fromkeys(result.players, 0) | {"x002": 2, "x000": 0.5}
    assert result.shapley_values == pytest.approx(expected)


def test_across_normalizes_a_constant_run():
    flat = create_explainer(lambda x: np.ones(len(x)), make_unit_cube(2))
    assert xbo.across([RUNS[1], flat], normalize=True).tunability().total == 0.5


@pytest.mark.parametrize("game", ["tunability", "mistunability", "sensitivity", "ablation"])
def test_across_one_run_equals_its_explainer(game):
    explainer = fit_noisy_explainer(0)
    joint, single = getattr(xbo.across([explainer]), game)(), getattr(explainer, game)()
    assert replace(joint, intervals=single.intervals) == single
    for name, interval in single.intervals.items():
        assert joint.intervals[name] == pytest.approx(interval)


def test_across_intervals_narrow_with_more_runs():
    runs = [fit_noisy_explainer(seed) for seed in range(4)]
    widths = [np.ptp(run.tunability().intervals["a"]) for run in runs]
    assert 0 < np.ptp(xbo.across(runs).tunability().intervals["a"]) < 0.8 * np.mean(widths)


def test_across_does_not_deadlock_on_a_shared_single_worker():
    with ThreadPoolExecutor(1) as pool:
        runs = [create_explainer(lambda x: x.x000, make_unit_cube(2), executor=pool)] * 2
        assert xbo.across(runs, executor=pool).tunability() == RUNS[0].tunability()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "one or more explainers"),
        ((["study.db"],), "one or more explainers"),
        ((RUNS, "mode"), "aggregate must be"),
        ((RUNS, np.sort), "one finite number"),
    ],
)
def test_across_rejects_invalid_arguments(arguments, message):
    with pytest.raises(OptionError, match=message):
        xbo.across(*arguments).tunability()


def test_multi_run_explanation_round_trips_through_json(tmp_path):
    explainers = [fit_noisy_explainer(seed) for seed in range(2)]
    explanation = xbo.across(explainers).explain(games=["sensitivity"], names=["first", "second"])
    assert [search.name for search in explanation.searches] == ["first", "second"]
    assert explanation.tunability == xbo.across(explainers).tunability()
    assert xbo.MultiRunExplanation.load(explanation.save(tmp_path / "runs.json")) == explanation
