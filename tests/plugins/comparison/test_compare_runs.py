"""Comparisons of quadratic losses whose optimum, weights or space are changed."""

import numpy as np
import optuna
import pandas as pd
import pytest
from ConfigSpace import ConfigurationSpace

import xbo_plugins as xbo
from xbo_adapters.errors import OptionError
from xbo_plugins.cli import main

OPTIONS = {"objective": "loss", "direction": "minimize"}


def build_table(seed, x_optimum=0.2, x_range=(0, 1), z_weight=0.0, best_kind="a"):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((60, 2)), columns=["y", "z"])
    table = table.assign(x=rng.uniform(*x_range, 60), kind=rng.choice(list("abc"), 60))
    loss = (table.x - x_optimum) ** 2 + (table.y - 0.8) ** 2 + z_weight * (1 - table.z)
    return table.assign(
        loss=0.1 + loss + 0.1 * (table.kind != best_kind) + rng.normal(0, 0.005, 60)
    )


def run_study(seed, optimum, sampler_type, noise_std, sign):
    """Search a loss whose best `rate` lies at the fraction `optimum` of its logarithmic range."""
    rng = np.random.default_rng(seed)

    def objective(trial):
        distance = np.log10(trial.suggest_float("rate", 1e-5, 1e-1, log=True)) / 4 + 1.25 - optimum
        loss = 0.5 - 0.4 * np.exp(-((distance / (0.15 if distance > 0 else 0.3)) ** 2))
        loss += 0.2 * (trial.suggest_float("dropout", 0, 1) - 0.3) ** 2
        return sign * (loss + noise_std * rng.standard_normal())

    direction = "minimize" if sign > 0 else "maximize"
    study = optuna.create_study(direction=direction, sampler=sampler_type(seed=seed))
    study.optimize(objective, 60)
    return study


@pytest.fixture(scope="module")
def moved():
    return xbo.compare_runs(build_table(0), build_table(1, x_optimum=0.8), **OPTIONS)


def test_moved_optimum_is_found_with_the_old_best_loss(moved):
    assert list(moved.changed) == ["x"]
    before, after = moved.changed["x"].good_ranges
    assert before.low < 0.2 < before.high < after.low < 0.8 < after.high

    def compute_loss(config):
        return (config["x"] - 0.8) ** 2 + (config["y"] - 0.8) ** 2 + 0.1 * (config["kind"] != "a")

    expected = compute_loss(moved.before.best.config) - compute_loss(moved.after.best.config)
    assert moved.old_best.loss == pytest.approx(expected, abs=0.03)
    assert moved.old_best.interval[0] > 0


def test_good_range_excludes_values_that_no_trial_visited():
    space = ConfigurationSpace(dict.fromkeys("xyz", (0.0, 1.0)) | {"kind": list("abc")})
    after = build_table(2).assign(z=lambda table: table.z / 2)
    result = xbo.compare_runs(build_table(0), after, space=space, **OPTIONS)
    visited, half_visited = result.hyperparameters["z"].good_ranges
    assert visited.high > 0.9
    assert 0.4 < half_visited.high < 0.6
    assert not result.changed


@pytest.mark.parametrize(
    "sampler_type", [optuna.samplers.TPESampler, optuna.samplers.RandomSampler]
)
@pytest.mark.parametrize(("noise_std", "sign"), [(0.0, 1), (0.02, -1)])
def test_optimum_moved_by_a_quarter_of_its_range_is_found(sampler_type, noise_std, sign):
    before, after = (
        run_study(seed, optimum, sampler_type, noise_std, sign)
        for seed, optimum in enumerate((0.4, 0.65))
    )
    result = xbo.compare_runs(before, after)
    assert result.has_objective_changed
    assert list(result.changed) == ["rate"]
    assert result.changed["rate"].has_range_moved


def test_moved_optimum_is_found_in_other_units():
    after = build_table(1, x_optimum=0.5).assign(loss=lambda table: table.loss / 100 + 50)
    changed = xbo.compare_runs(build_table(0), after, **OPTIONS).changed
    assert [name for name, change in changed.items() if change.has_range_moved] == ["x"]


def test_constant_offset_is_the_same_objective():
    after = build_table(2).assign(loss=lambda table: table.loss + 1000)
    result = xbo.compare_runs(build_table(0), after, **OPTIONS)
    assert (result.changed, result.has_objective_changed) == ({}, False)
    assert result.old_best.value == pytest.approx(result.before.best.value + 1000, abs=0.02)


def test_another_seed_in_other_units_changes_nothing():
    after = build_table(2).assign(loss=lambda table: 100 * table.loss + 7)
    result = xbo.compare_runs(build_table(0), after, **OPTIONS)
    assert not result.changed
    assert "no single range or importance moved" in str(result)


def test_another_seed_is_the_same_objective():
    result = xbo.compare_runs(build_table(0), build_table(2), **OPTIONS)
    assert (result.changed, result.has_objective_changed) == ({}, False)
    assert result.old_best.value == pytest.approx(result.before.best.value, abs=0.015)
    assert "Nothing beyond the uncertainty" in str(result)


def test_new_importance_and_new_best_choice_are_found():
    after = build_table(1, z_weight=0.6, best_kind="b")
    changed = xbo.compare_runs(build_table(0), after, **OPTIONS).changed
    assert set(changed) == {"z", "kind"}
    assert changed["z"].has_importance_changed
    assert [term.chosen for term in changed["kind"].good_ranges] == [("a",), ("b",)]


def test_narrowed_space_alone_is_no_change():
    result = xbo.compare_runs(build_table(0), build_table(1, x_range=(0, 0.45)), **OPTIONS)
    assert not result.changed
    assert any("ranges of" in note for note in result.notes)


def test_space_that_excludes_the_old_best_gives_it_no_value(tmp_path):
    after = build_table(1, x_range=(0.6, 1.5)).rename(columns={"z": "w"})
    result = xbo.compare_runs(build_table(0), after, **OPTIONS)
    assert result.old_best is None
    assert list(result.changed) == ["x"]
    assert "Only the later search has w." in result.save(tmp_path / "report.html").read_text()


def test_noise_supports_no_change():
    noise = build_table(1).assign(loss=np.random.default_rng(0).random(60))
    result = xbo.compare_runs(build_table(0), noise, **OPTIONS)
    assert (result.changed, result.old_best, result.trust_level) == ({}, None, "none")
    assert "no change can be told" in str(result)


def test_incomparable_runs_are_rejected():
    run = xbo.load(build_table(0), **OPTIONS)
    with pytest.raises(OptionError, match="common metric"):
        xbo.compare_runs(run, xbo.load(build_table(1), objective="loss", direction="maximize"))
    with pytest.raises(OptionError, match="share no hyperparameter"):
        xbo.compare_runs(run, build_table(1)[["x", "loss"]].rename(columns={"x": "w"}), **OPTIONS)


def test_result_survives_json_and_converts_to_a_frame(moved, tmp_path):
    assert xbo.RunComparison.load(moved.save(tmp_path / "result.json")) == moved
    assert moved.to_frame().query("range_moved").hyperparameter.tolist() == ["x"]
    assert "good range" in moved._repr_html_()


def test_command_compares_two_files(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("before.csv", "after.csv", "saved.json")]
    build_table(0).to_csv(paths[0], index=False)
    build_table(1, x_optimum=0.8).to_csv(paths[1], index=False)
    flags = ["--objective", "loss", "--direction", "minimize"]
    assert main(["compare", *paths[:2], *flags, "-o", paths[2]]) == 0
    assert "good range" in capsys.readouterr().out
    assert list(xbo.RunComparison.load(paths[2]).changed) == ["x"]
    assert main(["compare", paths[0], *flags]) == 1
    assert "takes two searches" in capsys.readouterr().err
