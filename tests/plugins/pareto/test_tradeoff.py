"""A trade-off with known roles: size buys accuracy with time, and quality helps both."""

import json
from dataclasses import FrozenInstanceError
from functools import cache

import numpy as np
import pandas as pd
import pytest

import xbo_plugins as xbo
from xbo_adapters.errors import OptionError, SourceError
from xbo_plugins.cli import main
from xbo_plugins.pareto.front import RankedTrials

OPTIONS = {"objectives": ["accuracy", "seconds"], "directions": ["maximize", "minimize"]}
NOISE_STD = 0.005


def compute_objectives(frame):
    accuracy = 0.6 + 0.2 * np.sqrt(frame["size"]) + 0.08 * frame["quality"]
    accuracy -= 0.3 * (frame["rate"] - 0.5) ** 2
    return {"accuracy": accuracy, "seconds": np.exp(4 * frame["size"] - 1.5 * frame["quality"])}


@cache
def build_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((80, 4)), columns=["size", "quality", "rate", "inert"])
    table = table.assign(**compute_objectives(table))
    return table.assign(accuracy=table.accuracy + rng.normal(0, NOISE_STD, len(table)))


@pytest.fixture(scope="module")
def result():
    return xbo.explain_pareto(build_table(), **OPTIONS)


def test_front_equals_pairwise_dominance(result):
    scores = build_table()[["accuracy", "seconds"]].to_numpy() * [1, -1]
    is_dominated = (scores[:, None] < scores).all(axis=2).any(axis=1)
    expected = build_table()[~is_dominated].sort_values("accuracy", ascending=False)
    pd.testing.assert_frame_equal(result.front.set_axis(expected.index), expected, check_like=True)
    assert result.knee in result.front_trials[1:-1]


@pytest.mark.parametrize(
    ("regrets", "expected_row", "expected_hypervolume"),
    [
        ([(0, 1), (0.05, 0.3), (0.3, 0.25), (1, 0)], 1, 0.7),
        ([(0, 1), (0.3, 0.95), (0.7, 0.7), (1, 0)], 2, 0.11),
    ],
    ids=["convex", "concave"],
)
def test_knee_and_hypervolume_of_known_fronts(regrets, expected_row, expected_hypervolume):
    trials = RankedTrials(np.zeros((4, 1)), -np.array(regrets) * [1, 1000], 4)
    assert trials.find_knee() == expected_row
    assert trials.compute_hypervolume() == pytest.approx(expected_hypervolume)


def test_effects_recover_each_role(result):
    kinds = {name: effect.kind for name, effect in result.effects.items()}
    assert kinds == {"size": "conflict", "quality": "synergy", "rate": "single"}
    conflict = result.conflicts["size"]
    assert conflict.start < conflict.end
    assert (conflict.improved, conflict.worsened) == (("accuracy",), ("seconds",))


def test_rules_contain_the_front_and_the_true_outcomes(result):
    rng, hits = np.random.default_rng(0), []
    for trial in result.front_trials:
        assert any(rule.contains(trial.config) for rule in result.rules)
        assert result.region.contains(trial.config)
    for rule in result.rules:
        samples = pd.DataFrame({name: rng.uniform(*x, 300) for name, x in rule.ranges.items()})
        values = compute_objectives(samples)
        hits += [values[name].between(*outcome).mean() for name, outcome in rule.outcomes.items()]
    assert 0.85 < np.mean(hits) < 0.99
    assert (
        result.rules[0].typical_values["seconds"] > 3 * result.rules[-1].typical_values["seconds"]
    )


def test_tunability_follows_the_weights(result):
    options = {"objective": "accuracy", "direction": "maximize", "ignore_columns": ["seconds"]}
    alone = xbo.Explainer(build_table(), **options).tunability()
    first = result.compute_tunability({"accuracy": 2})
    assert first.value("size") * result.objectives[0].scale == pytest.approx(alone.value("size"))
    # Accuracy and time pull size in opposite directions, so between them it is worth less.
    sizes = [result.compute_tunability(x).shapley_values["size"] for x in ([1, 0], [7, 3], [0, 1])]
    assert sizes[1] < min(sizes[0], sizes[2])


def test_selected_config_meets_its_bound_beyond_the_noise(result):
    table = build_table()
    for bound in (0.72, 0.76, 0.8):
        trial = result.select_config("seconds", bounds={"accuracy": (bound, None)})
        assert compute_objectives(trial.config)["accuracy"] > bound + NOISE_STD / 2
        assert trial.values["seconds"] <= table.seconds[table.accuracy > bound + 0.02].min()
        assert trial.probability >= 0.9
    assert result.select_config("accuracy", {"seconds": (None, 2)}).values["seconds"] <= 2


def test_select_config_rejects_a_bound_that_only_noise_passed(result):
    with pytest.raises(OptionError, match="is likeliest"):
        result.select_config("seconds", {"accuracy": (build_table().accuracy.max(), None)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cost",), "no objective 'cost'"),
        (("seconds", {"accuracy": 0.9}), r"must be \(low, high\)"),
        (("seconds", {"accuracy": (0.9, 0.8)}), "low <= high"),
        (("seconds", {"accuracy": (0.99, None)}), "The trials have accuracy from"),
    ],
)
def test_select_config_rejects_invalid_arguments(result, arguments, message):
    with pytest.raises(OptionError, match=message):
        result.select_config(*arguments)


@pytest.mark.parametrize("weights", [[1], [0, 0], [-1, 2], [np.nan, 1], "ab", 0.5])
def test_tunability_rejects_invalid_weights(result, weights):
    with pytest.raises(OptionError, match="weights must be"):
        result.compute_tunability(weights)


def test_loaded_result_answers_all_but_new_weights(result, tmp_path):
    loaded = xbo.ParetoExplanation.load(path := result.save(tmp_path / "result.json"))
    assert loaded == result
    assert str(loaded) == str(result)
    assert loaded.compute_tunability([3, 1]) == result.compute_tunability([3, 1])
    with pytest.raises(OptionError, match="only at the weights"):
        loaded.compute_tunability([7, 3])
    with pytest.raises(SourceError, match=r"xbo\.ParetoExplanation\.load"):
        xbo.Explanation.load(path)
    with pytest.raises(FrozenInstanceError):
        loaded.knee = None


def test_reports_escape_names(tmp_path):
    table = build_table().head(40).rename(columns={"size": "<b>size\x1b", "seconds": "<i>s\x1b"})
    result = xbo.explain_pareto(table, **OPTIONS | {"objectives": ["accuracy", "<i>s\x1b"]})
    page = result.save(tmp_path / "report.html").read_text()
    parts = [result, result.knee, result.rules[0]]
    for text in [page, *(part._repr_html_() for part in parts)]:
        assert "&lt;b&gt;size" in text
        assert "<b>size" not in text
        assert "<i>s" not in text
    assert "\x1b" not in str([*parts, result.conflicts]) + "".join(x.to_csv() for x in parts)


def test_noise_supports_no_claim():
    rng = np.random.default_rng(1)
    table = build_table().head(30).assign(accuracy=rng.random(30), seconds=1.0)
    result = xbo.explain_pareto(table, **OPTIONS)
    assert (result.effects, result.rules, result.region) == ({}, (), None)
    assert "may be due to chance" in str(result)


def test_three_objectives_with_missing_values(tmp_path):
    table = build_table().head(40).assign(memory=lambda x: (1 + x.rate).mask(x.index < 5))
    directions = ["maximize", "minimize", "minimize"]
    result = xbo.explain_pareto(table, objectives=list(table)[-3:], directions=directions)
    assert result.config_count == 35
    assert set(result.conflicts) == {"size", "rate"}
    assert result.save(tmp_path / "report.html").read_text().count('class="xbo-plot"') == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objectives": ["accuracy"] * 2, "directions": ["maximize"] * 2}, "distinct objectives"),
        ({"directions": ["maximize"]}, "one direction for each"),
        ({"directions": {"loss": "minimize"}}, "directions names"),
        ({"directions": {"seconds": "minimize"}}, "directions="),
        ({"objective": "accuracy"}, "list of objectives"),
    ],
)
def test_explain_pareto_rejects_invalid_options(options, message):
    with pytest.raises(OptionError, match=message):
        xbo.explain_pareto(build_table(), **OPTIONS | options)


def test_command_saves_and_answers_from_the_saved_result(result, tmp_path, capsys):
    build_table().to_csv(source := tmp_path / "trials.csv", index=False)
    saved = str(tmp_path / "saved.json")
    flags = ["--objectives", "accuracy,seconds", "--directions", "maximize,minimize"]
    assert main(["pareto", str(source), *flags, "-o", saved]) == 0
    report = capsys.readouterr().out
    assert main(["explain", saved]) == 0
    assert capsys.readouterr().out == report
    assert (
        main(["pareto", saved, "--select", "seconds", "--bound", "accuracy=0.76,", "--json"]) == 0
    )
    expected = result.select_config("seconds", {"accuracy": (0.76, None)})
    assert json.loads(capsys.readouterr().out)["config"] == pytest.approx(expected.config)
    assert main(["pareto", saved, "--weights", "0,1"]) == 0
    assert "quality" in capsys.readouterr().out
    assert main(["pareto", saved, "--bound", "accuracy=0.76,"]) == 1
    assert "need --select" in capsys.readouterr().err
