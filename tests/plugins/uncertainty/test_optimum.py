import itertools

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import (
    Categorical,
    ConfigurationSpace,
    EqualsCondition,
    Float,
    ForbiddenLessThanRelation,
)
from scipy.integrate import quad
from scipy.stats import norm

import xbo_plugins as xbo
from xbo_adapters.errors import OptionError
from xbo_plugins.cli import main
from xbo_plugins.uncertainty.optimum import compute_log_expected_improvement

SQUARE = ConfigurationSpace({"x": (0.0, 1.0), "y": (0.0, 1.0)})


def add_losses(configs):
    table = pd.DataFrame(configs)
    return table.assign(loss=(table["x"] - 0.3) ** 2 + (table["y"] - 0.7) ** 2)


def sample_table(row_count=10):
    return add_losses(dict(zip("xy", np.random.default_rng(0).random((2, row_count)), strict=True)))


def suggest_batch(table, count, space=SQUARE, direction="minimize"):
    explainer = xbo.Explainer(table, objective="loss", direction=direction, space=space)
    return pd.DataFrame(explainer.suggest(count, goal="optimum"))


@pytest.mark.parametrize("z", [-30.0, -5.0, -0.5, 0.0, 2.0])
def test_log_expected_improvement_matches_integral(z):
    integral, _ = quad(lambda gain: gain * np.exp(gain * z - gain**2 / 2), 0, 20)
    actual = compute_log_expected_improvement(np.array([1 + 2 * z]), np.array([2.0]), 1.0)
    assert actual[0] == pytest.approx(np.log(2 * integral) + norm.logpdf(z), abs=1e-6)


def test_log_expected_improvement_increases_with_mean_far_below_threshold():
    values = compute_log_expected_improvement(-np.logspace(9, 0, 50), np.ones(50), 0.0)
    assert np.isfinite(values).all() and (np.diff(values) > 0).all()


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_suggest_optimum_converges_on_table(direction, sign):
    table = sample_table()
    for _ in range(4):
        batch = suggest_batch(table.assign(loss=sign * table["loss"]), 3, direction=direction)
        table = pd.concat([table, add_losses(batch)], ignore_index=True)
    assert table["loss"].min() < 5e-4 < table["loss"][:10].min()
    assert not table.duplicated(["x", "y"]).any()


def test_suggest_optimum_respects_conditions_and_forbidden_clauses():
    space = ConfigurationSpace()
    space.add([Float(name, (0, 1)) for name in "xyz"], Categorical("mode", ["a", "b"]))
    space.add(EqualsCondition(space["z"], space["mode"], "b"))
    space.add(ForbiddenLessThanRelation(space["x"], space["y"]))
    space.seed(0)
    batch = suggest_batch(add_losses(map(dict, space.sample_configuration(20))), 10, space)
    assert len(batch) == 10 and (batch["x"] >= batch["y"]).all()
    assert (batch["z"].notna() == (batch["mode"] == "b")).all()


def test_suggest_optimum_returns_only_remaining_configs_of_finite_space():
    grid = add_losses([{"x": x, "y": y} for x, y in itertools.product(range(3), repeat=2)])
    batch = suggest_batch(grid[:7], 5, ConfigurationSpace({"x": (0, 2), "y": (0, 2)}))
    assert sorted(zip(batch["x"], batch["y"], strict=True)) == [(2, 1), (2, 2)]


def test_suggest_optimum_avoids_failure_region():
    table = sample_table(60)
    table.loc[table["y"] > 0.55, "loss"] = np.inf
    assert suggest_batch(table, 6)["y"].max() < 0.62


def test_suggest_rejects_unknown_goal():
    explainer = xbo.Explainer(sample_table(), objective="loss", direction="minimize")
    with pytest.raises(OptionError, match="goal must be 'explanation' or 'optimum', got 'best'"):
        explainer.suggest(goal="best")


def test_suggest_command_passes_goal(tmp_path):
    source, output = tmp_path / "trials.csv", tmp_path / "next.csv"
    sample_table(20).to_csv(source, index=False)
    options = ["--direction", "minimize", "--goal", "optimum", "-n", "2", "-o", str(output)]
    assert main(["suggest", str(source), *options]) == 0
    expected = pd.DataFrame(xbo.Explainer(source, direction="minimize").suggest(2, goal="optimum"))
    pd.testing.assert_frame_equal(pd.read_csv(output), expected)
