import math

import keras
import keras_tuner as kt
import numpy as np
import pytest

import xbo_plugins as xbo
from tests.plugins.tntrules.test_codegen import awkward_rule  # noqa: F401
from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.sources.keras_tuner.internals import clone_oracle
from xbo_plugins.keras_tuner import attach, narrow


def compute_loss(hp):
    total = (math.log10(hp.Float("lr", 1e-5, 1, sampling="log")) + 3) ** 2 / 5
    total += (math.log2(hp.Int("batch", 8, 512, step=2, sampling="log")) - 6) ** 2 / 9
    total += (math.log10(hp.Int("trees", 1, 1000, sampling="log")) - 2) ** 2 / 3
    total += (hp.Float("dropout", 0, 0.9, step=0.1) - 0.3) ** 2 * 3
    total += hp.Boolean("shuffle")
    model = hp.Choice("model", ["linear", "deep"])
    with hp.conditional_scope("model", ["linear"]):
        if model == "linear":
            total += 2 + hp.Float("l2", 0, 1)
    with hp.conditional_scope("model", ["deep"]):
        if model == "deep":
            total += (hp.Int("units", 16, 512, step=16) / 512 - 0.5) ** 2 * 4
    return total


def compute_grid_loss(hp):
    return (hp.Int("a", 0, 9) - 3) ** 2 + (hp.Int("b", 0, 5) - 2) ** 2 / 2


class FormulaModel(kt.HyperModel):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def build(self, hp):
        self.formula(hp)
        return keras.Sequential()

    def fit(self, hp, model, epochs=1, **options):
        return self.formula(hp) + 0.1 / epochs


def make_fast_tuner_class(tuner_class):
    """A tuner class that skips Keras's slow clean-up between trials."""

    class FastTuner(tuner_class):
        def run_trial(self, trial, *args, **options):
            epochs = trial.hyperparameters.values.get("tuner/epochs", 1)
            return self.hypermodel.fit(trial.hyperparameters, None, epochs)

    return FastTuner


def run_search(tuner_class, directory, formula=compute_loss, **options):
    tuner = make_fast_tuner_class(tuner_class)(
        FormulaModel(formula), seed=1, directory=directory, project_name="a", **options
    )
    tuner.search(verbose=0)
    return tuner


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_trial_values(tuner):
    return [trial.hyperparameters.values for trial in tuner.oracle.trials.values()]


def test_narrow_continues_bayesian_search_inside_best_rule(tmp_path):
    tuner = run_search(kt.BayesianOptimization, tmp_path, max_trials=90, num_initial_points=90)
    tuner.oracle.num_initial_points = 3
    rule, before = xbo.Explainer(tuner).rules()[0], read_files(tmp_path / "a")
    narrowed = narrow(tuner, n_trials=3)
    assert len(narrowed.oracle.trials) == rule.trials.count
    narrowed.search(verbose=0)

    assert len(narrowed.oracle.trials) == rule.trials.count + 3
    assert hasattr(narrowed.oracle.gpr, "X_train_")
    assert all(map(rule.contains, get_trial_values(narrowed)))
    names = [entry.name for entry in narrowed.oracle.get_space().space]
    assert names == [entry.name for entry in tuner.oracle.get_space().space]
    assert xbo.load(tmp_path / "a_narrowed").best.value <= xbo.load(tuner).best.value
    assert read_files(tmp_path / "a") == before and len(tuner.oracle.trials) == 90

    with pytest.raises(OptionError, match="already exists"):
        narrow(tuner, rule, project_name="a")
    with pytest.raises(SourceError, match="needs the tuner"):
        narrow(tmp_path / "a")


def test_narrow_accepts_reloaded_hyperband_search(tmp_path):
    for _ in range(2):
        tuner = run_search(kt.Hyperband, tmp_path, max_epochs=9, hyperband_iterations=4)
    rule = xbo.Explainer(tuner).rules()[0]
    narrowed = narrow(tuner, rule)
    warm_start_count = len(narrowed.oracle.trials)
    narrowed.search(verbose=0)
    assert warm_start_count and len(narrowed.oracle.trials) > warm_start_count + 20
    assert all(map(rule.contains, get_trial_values(narrowed)))


def test_narrow_grid_search_covers_rule(tmp_path):
    tuner = run_search(kt.GridSearch, tmp_path, compute_grid_loss, max_trials=50)
    rule = xbo.Explainer(tuner).rules(tolerance=0.5)[0]
    narrowed = narrow(tuner, rule)
    warm_start_count = len(narrowed.oracle.trials)
    narrowed.search(verbose=0)
    evaluated = {
        (config["a"], config["b"]) for config in get_trial_values(narrowed)[warm_start_count:]
    }
    grid = {(a, b) for a in range(10) for b in range(6) if rule.contains({"a": a, "b": b})}
    assert evaluated == grid and len(xbo.load(narrowed).records) == warm_start_count + len(grid)


def test_attach_works_on_tuner_narrowed_from_attached_one(tmp_path):
    tuner = run_search(kt.RandomSearch, tmp_path, compute_grid_loss, max_trials=30)
    attach(tuner)
    narrowed = narrow(tuner, xbo.Explainer(tuner).rules(tolerance=0.5)[0], n_trials=2)
    callback = attach(narrowed)
    narrowed.search(verbose=0)
    assert callback.latest.counts == xbo.load(narrowed).counts


def test_narrow_copies_checkpoints(tmp_path):
    def build(hp):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])
        model.compile(keras.optimizers.SGD(hp.Float("lr", 0.05, 0.95)), "mse")
        return model

    ones = np.ones((4, 1))
    fit = {"x": ones, "y": ones, "validation_data": (ones, ones), "verbose": 0}
    tuner = kt.RandomSearch(build, "val_loss", 10, seed=1, directory=tmp_path)
    tuner.search(**fit)
    narrowed = narrow(tuner, n_trials=1)
    (old,), (copied,) = tuner.get_best_models(), narrowed.get_best_models()
    assert copied.get_weights() == old.get_weights() != [0]
    narrowed.search(**fit)
    assert all(0.3 < config["lr"] < 0.7 for config in get_trial_values(narrowed))


def test_generated_code_samples_inside_rule(awkward_rule):  # noqa: F811
    hp = kt.HyperParameters()
    exec(awkward_rule.code("keras_tuner"), {"hp": hp})
    for seed in range(20):
        hp.values = {entry.name: entry.random_sample(seed) for entry in hp.space}
        scope = {"hp": hp}
        exec(awkward_rule.code("keras_tuner"), scope)
        assert awkward_rule.contains(scope["params"])


def test_clone_oracle_copies_every_setting_or_raises():
    class CustomOracle(kt.oracles.BayesianOptimizationOracle):
        def __init__(self, temperature=1.0):
            super().__init__("val_loss")
            self.temperature = temperature

    oracle, space = CustomOracle(0.5), kt.HyperParameters()
    oracle.beta, oracle.verbose, oracle.gpr.n_restarts_optimizer = 7, 0, 2
    clone = clone_oracle(oracle, space)
    assert (clone.temperature, clone.beta, clone.verbose, clone.seed) == (0.5, 7, 0, oracle.seed)
    assert clone.gpr.n_restarts_optimizer == 2 and clone.hyperparameters is space
    del oracle.temperature
    with pytest.raises(SourceError, match="does not store its argument 'temperature'"):
        clone_oracle(oracle, space)
