"""Heavy tails, score bounds and pruned trials, on objectives with known answers."""

import numpy as np
import optuna
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xbo_plugins as xbo
from tests.plugins.optuna.studies import create_study
from xbo_adapters.errors import OptionError
from xbo_adapters.objective import Objective
from xbo_plugins.cli import main
from xbo_plugins.optuna import verify
from xbo_plugins.surrogates.bounds import resolve_score_bounds
from xbo_plugins.surrogates.warp import Warp

INF = np.inf


def sample_table(row_count, names, seed=0):
    values = np.random.default_rng(seed).random((row_count, len(names)))
    return pd.DataFrame(values, columns=list(names))


@given(st.lists(st.floats(-1e12, 0), min_size=3, unique=True), st.floats(0.01, 100))
def test_warp_with_a_tail_is_monotone_and_invertible(values, tail_scale):
    scores = np.sort([*values, 1.0])
    warp = Warp.from_scores(scores, 0.1, 0.1, tail_scale)
    assert np.all(np.diff(warp.to_latent(scores)) >= 0)
    assert warp.to_scores(warp.to_latent(scores)) == pytest.approx(scores, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("outlier", [3.0, 1e4])
def test_chance_outliers_leave_the_attribution_unchanged(outlier):
    table = sample_table(70, "abc")
    table["loss"] = 0.2 + 0.1 * (table.a - 1) ** 2 + 0.02 * table.b
    table.loc[[5, 30, 31], "loss"] = outlier
    explainer = xbo.Explainer(table, objective="loss", direction="minimize")
    explanation = explainer.explain(games=["mistunability"])
    expected = {"a": 0.025, "b": 0.01, "c": 0}
    assert explanation.tunability.shapley_values == pytest.approx(expected, abs=0.003)
    assert explanation.games["mistunability"].total == pytest.approx(-0.085, abs=0.02)
    assert explanation.counts == {"complete": 70}
    assert any("3 outliers" in note for note in explanation.notes)


def test_poor_scores_in_one_range_are_modeled_as_a_cliff():
    table = sample_table(80, "abc")
    table["loss"] = 0.2 + 0.1 * table.a + 50 * (table.b > 0.9)
    explainer = xbo.Explainer(table, objective="loss", direction="minimize")
    safe, ruinous = explainer.predict([{"b": 0.5}, {"b": 0.98}])
    assert safe == pytest.approx(0.25, abs=0.05)
    assert ruinous > 2


def test_a_rare_measured_baseline_keeps_its_score_and_its_cause():
    table = sample_table(60, "a").assign(scaling="standard")
    table["loss"] = 0.03 + 1e-5 * table.a
    table.loc[0, ["scaling", "loss"]] = "raw", 0.7
    baseline = {"a": table.a[0], "scaling": "raw"}
    explanation = xbo.explain(table, objective="loss", direction="minimize", baseline=baseline)
    assert (explanation.baseline.value, explanation.baseline.interval) == (0.7, None)
    assert explanation.tunability.shapley_values["scaling"] == pytest.approx(0.67, abs=0.05)


@pytest.mark.parametrize(
    ("name", "direction", "values", "expected"),
    [
        ("throughput", "maximize", np.linspace(30, 99, 20), (-INF, INF)),
        ("val_accuracy", "maximize", np.linspace(0.3, 0.8, 20), (0, 1)),
        ("valAcc", "maximize", np.linspace(30, 80, 20), (0, 100)),
        ("macro_f1", "maximize", np.linspace(0.3, 0.8, 20), (0, 1)),
        ("f", "maximize", np.linspace(0.3, 0.8, 20), (-INF, INF)),
        ("rmse", "minimize", np.linspace(3, 4, 20), (0, INF)),
        ("neg_log_loss", "maximize", np.linspace(-4, -3, 20), (-INF, 0)),
        ("log_rmse", "minimize", np.linspace(3, 4, 20), (-INF, INF)),
        ("nll_loss", "minimize", np.linspace(3, 4, 20), (-INF, INF)),
        ("loss", "minimize", np.linspace(-1, 4, 20), (-INF, INF)),
        ("value", "maximize", 1 - np.geomspace(1e-3, 0.5, 20), (-INF, 1)),
        ("value", "minimize", np.geomspace(1e-3, 5, 20), (0, INF)),
    ],
)
def test_score_bounds_need_a_name_or_saturation(name, direction, values, expected):
    objective = Objective(name, direction)
    scores = objective.to_score(values)
    bounds, note = resolve_score_bounds(objective, scores, scores, None)
    assert objective.to_range(*bounds) == expected
    assert (note is None) == (expected == (-INF, INF))


def test_score_bounds_option_caps_the_gain_in_python_and_on_the_command_line(tmp_path):
    table = sample_table(40, "abcd")
    table["reward"] = table.sum(axis=1)
    options, limit = {"objective": "reward", "direction": "maximize"}, table.reward.max() + 0.1
    unbounded = xbo.explain(table, **options)
    bounded = xbo.explain(table, score_bounds=(None, limit), **options)
    assert unbounded.baseline.value + unbounded.tunability.total > limit + 0.2
    assert bounded.baseline.value + bounded.tunability.total == pytest.approx(limit, abs=0.01)
    table.to_csv(source := tmp_path / "trials.csv", index=False)
    flags = ["--objective=reward", "--direction=maximize", f"--score-bounds=,{limit}"]
    assert main(["explain", str(source), *flags, "-o", str(tmp_path / "out.json")]) == 0
    total = xbo.Explanation.load(tmp_path / "out.json").tunability.total
    assert total == pytest.approx(bounded.tunability.total, abs=0.01)


@pytest.mark.parametrize("bounds", [(0, 1), (2, 1), 5, ("a", None)])
def test_score_bounds_option_rejects_invalid_or_contradicted_values(bounds):
    table = sample_table(12, "a").assign(reward=np.arange(12.0))
    with pytest.raises(OptionError, match="score_bounds"):
        xbo.explain(table, objective="reward", direction="maximize", score_bounds=bounds)


def evaluate_with_pruning(trial):
    loss = 1 + 3 * trial.suggest_float("x", 0, 1) ** 2 + 0.2 * trial.suggest_float("y", 0, 1)
    for step in range(6):
        trial.report(loss * (1 + 2 / (step + 1)), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss


@pytest.mark.parametrize("storage_type", ["memory", "sqlite", "journal"])
def test_pruned_trials_give_the_gain_from_a_baseline_in_the_pruned_region(storage_type, tmp_path):
    path, journal = tmp_path / "study", optuna.storages.journal
    storage = {
        "memory": lambda: None,
        "sqlite": lambda: f"sqlite:///{path}",
        "journal": lambda: journal.JournalStorage(journal.JournalFileBackend(str(path))),
    }[storage_type]()
    pruner = optuna.pruners.ThresholdPruner(upper=4.5)
    study = create_study(evaluate_with_pruning, 40, pruner=pruner, storage=storage)
    explanation = xbo.explain(path if storage else study, baseline={"x": 0.9, "y": 0.5})
    assert explanation.counts["pruned"] > 20
    assert explanation.tunability.shapley_values["x"] == pytest.approx(2.43, rel=0.15)
    assert explanation.best.value == study.best_value
    assert len(explanation.observations.values) == explanation.counts["complete"]


def test_verification_trials_do_not_link_pruning_to_a_hyperparameter():
    rng, is_searching = np.random.default_rng(0), True

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if is_searching and rng.random() < 0.85:
            raise optuna.TrialPruned
        return x + trial.suggest_float("y", 0, 1) + 0.3 * rng.normal()

    study = create_study(objective, 100)
    is_searching = False
    explanation = verify(study, objective, n_trials=24)
    assert any("pruned show no dependence" in note for note in explanation.notes)


def test_a_trial_far_behind_converged_survivors_is_not_extrapolated_to_their_score():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.report(0.5 + 0.4 * x if x > 0.5 else 0.1, step=0)
        if x <= 0.5:
            raise optuna.TrialPruned
        return 0.95 + 0.001 * x

    explainer = xbo.Explainer(create_study(objective, 30, direction="maximize"))
    assert explainer.predict({"x": 0.1})[0] < 0.7
