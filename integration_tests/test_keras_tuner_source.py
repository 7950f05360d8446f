"""Real Keras Tuner searches, read live and from their directories."""

import math

import keras
import keras_tuner as kt
import numpy as np
import pytest
from ConfigSpace import OrdinalHyperparameter

import xbo_plugins as xbo
from integration_tests.keras_searches import FunctionTuner, run_search
from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.sources import load
from xbo_adapters.trial import VERIFICATION_TAG

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def load_consistent_run(tuner, **options):
    """Load the search, and check that its oracle and its directory give the same run."""
    live = load(tuner, **options)
    for alternative in (load(tuner.oracle, **options), load(tuner.project_dir, **options)):
        assert alternative.records == live.records
        assert alternative.space == live.space
        for field in ("objectives", "defaults", "notes", "name", "is_chronological"):
            assert getattr(alternative, field) == getattr(live, field)
    return live


def get_axis_values(run, name):
    axis = run.encoding.axes[run.encoding.get_column(name)]
    return axis.decode(axis.build_grid(1000))


def test_load_reads_real_keras_search(tmp_path):
    def build(hp):
        model = keras.Sequential([keras.Input((2,))])
        for i in range(hp.Int("num_layers", 1, 2)):
            model.add(keras.layers.Dense(hp.Int(f"units_{i}", 4, 16, step=4), "relu"))
        model.add(keras.layers.Dense(1))
        rate = hp.Float("lr", 1e-4, 0.3, sampling="log")
        model.compile(keras.optimizers.SGD(rate), "mse", metrics=["mae"], run_eagerly=True)
        return model

    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).random((32, 2))
    y = x.sum(axis=1)
    tuner = kt.BayesianOptimization(
        build, "val_mae", 10, num_initial_points=8, seed=1, directory=str(tmp_path)
    )
    tuner.search(x, y, validation_data=(x, y), epochs=3, verbose=0)

    run = load_consistent_run(tuner)
    assert (run.objective, run.direction) == ("val_mae", "minimize")
    assert run.best.value == tuner.oracle.get_best_trials()[0].score
    assert all(len(t.config) == 2 + t.config["num_layers"] for t in run.records)
    loss = load_consistent_run(tuner, objective="val_loss")
    assert list(loss.values) == [
        trial.metrics.get_best_value("val_loss") for trial in tuner.oracle.trials.values()
    ]
    native_values = xbo.Explainer(tuner, surrogate="optimizer").tunability().shapley_values
    assert set(native_values) == {"num_layers", "units_0", "units_1", "lr"}


def test_load_reproduces_values_of_every_range_type(tmp_path):
    def model(hp):
        hp.Int("stepped", 1, 10, step=2)
        hp.Int("doubling", 3, 100, step=2, sampling="log")
        hp.Int("reversed", 2, 64, step=4, sampling="reverse_log")
        hp.Float("tenths", 0, 1, step=0.1)
        hp.Float("decades", 1e-5, 1e-2, step=10, sampling="log")
        hp.Choice("unsorted", [0.1, 0.001, 0.01])
        hp.Choice("unordered", [3, 1, 2], ordered=False)
        hp.Choice("wide", [f"choice {i}" for i in range(50)])
        hp.Boolean("flag")
        hp.Fixed("fixed", "text")
        hp.Float("no_width", 2, 2)
        hp.Int("log", 2, 40, sampling="log")
        hp.Float("tiny", 1e-16, 1e-12, sampling="log")
        hp.Float("reverse_log", 0.5, 0.99, sampling="reverse_log")
        return 1.0

    tuner = run_search(model, tmp_path)
    run = load_consistent_run(tuner)
    for hp in tuner.oracle.get_space().space[:11]:
        assert sorted(get_axis_values(run, hp.name)) == pytest.approx(sorted(hp.values)), hp.name
    assert isinstance(run.space["unsorted"], OrdinalHyperparameter)
    assert not isinstance(run.space["unordered"], OrdinalHyperparameter)
    assert run.space["log"].log
    for config, trial in zip(run.encoding.decode(run.vectors), run.records, strict=True):
        expected = tuner.oracle.trials[trial.id].hyperparameters.values
        for name, value in expected.items():
            assert config[name] == value or math.isclose(config[name], value, rel_tol=1e-9)
        assert {n: type(v) for n, v in config.items()} == {n: type(v) for n, v in expected.items()}


def test_load_retains_only_declared_defaults(tmp_path):
    def model(hp):
        hp.Int("undeclared", 1, 9)
        hp.Float("at_the_bound", 0.1, 1, default=0.1)
        hp.Choice("smallest", [16, 32])
        hp.Float("lr", 1e-4, 1, sampling="log", default=0.01)
        hp.Int("off_the_grid", 32, 512, step=32, default=100)
        hp.Int("outside", 1, 5, default=9)
        hp.Choice("solver", ["adam", "sgd"], default="sgd")
        return 1.0

    run = load_consistent_run(run_search(model, tmp_path, trial_count=5))
    assert run.defaults == {"lr": 0.01, "off_the_grid": 100, "solver": "sgd"}


def test_load_converts_nested_scopes(tmp_path):
    def model(hp):
        hp.Choice("model", ["tree", "mlp", "cnn"])
        with hp.conditional_scope("model", ["mlp", "cnn"]):
            hp.Int("size", 2, 10, step=4)
            hp.Boolean("wide", parent_name="size", parent_values=[2, 10])
        return 1.0

    tuner = run_search(model, tmp_path)
    run = load_consistent_run(tuner)
    assert run.notes == ()
    samples = run.encoding.sample(50, np.random.default_rng(0))
    for config in run.encoding.decode(run.encoding.deactivate(samples)):
        assert ("size" in config) == (config["model"] != "tree")
        assert ("wide" in config) == (config.get("size") in (2, 10))
    expected = [trial.hyperparameters.values for trial in tuner.oracle.trials.values()]
    assert run.encoding.decode(run.vectors) == expected


def test_load_merges_name_declared_in_two_scopes(tmp_path):
    def model(hp):
        hp.Choice("model", ["mlp", "cnn"])
        hp.Int("units", 1, 50, parent_name="model", parent_values="mlp")
        hp.Int("units", 100, 200, parent_name="model", parent_values="cnn")
        return 1.0

    oracle = kt.oracles.RandomSearchOracle(max_trials=8, seed=1, max_consecutive_failed_trials=9)
    run = load_consistent_run(run_search(model, tmp_path, oracle))
    assert (run.space["units"].lower, run.space["units"].upper) == (1, 200)
    assert "Several scopes declare units" in run.notes[0]


def test_load_fixes_untuned_entries(tmp_path):
    space = kt.HyperParameters()
    space.Float("x", 0, 1)
    oracle = kt.oracles.RandomSearchOracle(None, 6, 1, space, tune_new_entries=False)
    run = load_consistent_run(
        run_search(lambda hp: hp.Float("x", 0, 1) + hp.Int("n", 3, 9), tmp_path, oracle)
    )
    assert get_axis_values(run, "n") == [3]
    assert [run.encoding.names[column] for column in run.encoding.players] == ["x"]


def test_load_leaves_new_name_missing_in_earlier_trials(tmp_path):
    run_search(lambda hp: hp.Float("x", 0, 1), tmp_path, trial_count=10)
    run = load_consistent_run(
        run_search(lambda hp: hp.Float("x", 0, 1) + hp.Float("y", 0, 1), tmp_path)
    )
    assert ["y" in trial.config for trial in run.records] == [False] * 10 + [True] * 20
    assert not run.space.conditions
    assert "y joined the space" in run.notes[0]


def test_load_classifies_trials_without_valid_score(tmp_path):
    outcomes = iter([1.0, "crash", math.nan, -math.inf, 2.0, "verify", "interrupt"])

    class Tuner(FunctionTuner):
        def run_trial(self, trial):
            outcome = next(outcomes)
            if outcome == "verify":
                trial.message = VERIFICATION_TAG
                return 3.0
            if isinstance(outcome, str):
                raise ValueError if outcome == "crash" else KeyboardInterrupt
            return outcome

    oracle = kt.oracles.RandomSearchOracle(max_trials=9, seed=1)
    tuner = Tuner(oracle, lambda hp: hp.Float("x", 0, 1), directory=str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        tuner.search()
    run = load_consistent_run(tuner)
    assert run.counts == {"complete": 3, "failed": 2, "running": 1, "non-finite": 1}
    assert run.best.value == 1.0
    assert [trial.id for trial in run.records if trial.verification] == ["5"]


def test_load_reads_custom_oracle_and_score(tmp_path):
    class Counting(kt.Oracle):
        def populate_space(self, trial_id):
            return {"status": "RUNNING", "values": {"x": int(trial_id) / 10}}

        def score_trial(self, trial):
            trial.score = 2 * trial.metrics.get_best_value("f1") + 1

    oracle = Counting(kt.Objective("f1", "max"), max_trials=6)
    tuner = run_search(lambda hp: {"f1": hp.Float("x", 0, 1), "size": 1.0}, tmp_path, oracle)
    assert load(tuner).best.value == load(tmp_path, direction="maximize").best.value == 2.0
    assert load(tmp_path, objective="f1").best.value == 0.5
    with pytest.raises(OptionError, match="direction="):
        load(tmp_path)
    with pytest.raises(OptionError, match="did not optimize 'size'"):
        load(tuner, objective="size")
    with pytest.raises(OptionError, match="'f1', 'size'"):
        load(tuner, objective="f2")


def test_load_rejects_objects_without_trials():
    with pytest.raises(SourceError, match="HyperParameters contains no trials"):
        load(kt.HyperParameters())


def test_explain_ranks_two_objectives_oppositely(tmp_path):
    def model(hp):
        x, y = hp.Float("x", 0, 1), hp.Float("y", 0, 1)
        return {"unrelated": x * y, "quality": x, "latency": y, "multi_objective": y - x}

    objectives = [kt.Objective("quality", "max"), kt.Objective("latency", "min")]
    tuner = run_search(model, tmp_path, kt.oracles.RandomSearchOracle(objectives, 30, seed=1))
    run = load_consistent_run(tuner)
    assert [(objective.name, objective.direction) for objective in run.objectives] == [
        ("quality", "maximize"),
        ("latency", "minimize"),
    ]
    assert load_consistent_run(tuner, objective="multi_objective").direction == "minimize"
    for objective, relevant, irrelevant in (("quality", "x", "y"), ("latency", "y", "x")):
        gains = xbo.explain(tmp_path, objective=objective).tunability.shapley_values
        assert gains == pytest.approx({relevant: 0.5, irrelevant: 0}, abs=0.03)


def test_explain_attributes_nothing_to_hyperband_epochs(tmp_path):
    def model(hp):
        hp.Float("x", 0, 1), hp.Choice("kind", ["a", "b"]), hp.Int("n", 1, 50)
        return float(1 / hp.values.get("tuner/epochs", 1) + 0.002 * noise.standard_normal())

    noise = np.random.default_rng(0)
    oracle = kt.oracles.HyperbandOracle(kt.Objective("score", "min"), max_epochs=27, seed=1)
    tuner = run_search(model, tmp_path, oracle)
    run = load_consistent_run(tuner)
    assert set(run.space) == {"x", "kind", "n"}
    assert {trial.budget for trial in run.records} == {1, 3, 9, 27}
    explanation = xbo.explain(tuner)
    assert explanation.trust.level == "none"
    assert not explanation.rules
    assert sum(xbo.Explainer(tuner).tunability().shapley_values.values()) < 0.01


def test_explain_ignores_unbuilt_layers(tmp_path):
    def model(hp):
        depth = hp.Int("num_layers", 1, 4, default=2)
        units = [hp.Int(f"units_{i}", 16, 256, step=16) for i in range(depth)]
        return depth + (1 - units[0] / 256) + sum(units[1:]) / 2560

    explanation = xbo.explain(run_search(model, tmp_path, trial_count=80))
    gains = explanation.tunability.shapley_values
    assert list(gains)[:2] == ["num_layers", "units_0"]
    assert gains["units_2"] + gains["units_3"] < 0.02
    assert explanation.rules[0].ranges["num_layers"] == (1, 1)
    for rule in explanation.rules:
        max_depth = rule.ranges.get("num_layers", (1, 4))[1]
        assert not {f"units_{i}" for i in range(max_depth, 4)} & set(rule.ranges)
    assert any("units_1 is built only if num_layers ≥ 2" in note for note in explanation.notes)


def test_load_selects_metric_that_only_some_trials_record(tmp_path):
    def model(hp):
        x = hp.Float("x", 0, 1)
        return {"score": x} | ({"duration": 2 - x} if x > 0.5 else {})

    tuner = run_search(model, tmp_path, trial_count=12)
    values = [trial.hyperparameters["x"] for trial in tuner.oracle.trials.values()]
    run = load_consistent_run(tuner, objective="duration")
    assert (run.direction, run.best.value) == ("minimize", 2 - max(values))
    assert run.counts["non-finite"] == sum(x <= 0.5 for x in values) > 0
