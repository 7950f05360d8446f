"""Each optimizer's native model, compared with the framework's predictions."""

import copy
import pickle

import keras_tuner as kt
import numpy as np
import optuna
import pandas as pd
import pytest
import smac
from ConfigSpace import (
    Categorical,
    Configuration,
    ConfigurationSpace,
    Constant,
    EqualsCondition,
    Float,
    Integer,
)
from smac.runhistory import encoder as encoders

import xbo_plugins as xbo
from integration_tests.keras_searches import FunctionTuner, run_search
from integration_tests.smac_searches import create_facade, run_trials
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import SupportsAxisSweep
from xbo_adapters.sources import load
from xbo_plugins.surrogates.external.native import compile_native_model, get_native_model

pytestmark = pytest.mark.filterwarnings("ignore")


def build_native_surrogate(source, run):
    return compile_native_model(get_native_model(source, run))


def sample_test_configs(run):
    """Return random and evaluated configurations, as vectors and as dictionaries."""
    encoding = run.encoding
    vectors = encoding.deactivate(encoding.sample(60, np.random.default_rng(0)))
    vectors = np.vstack([vectors, run.vectors])
    return vectors, encoding.decode(vectors)


def check_native_model(source):
    """Return whether `source` has a model yet, and check that it can be sent to a worker."""
    run = load(source)
    try:
        surrogate = build_native_surrogate(source, run)
    except OptionError:
        return False
    vectors = sample_test_configs(run)[0]
    unpickled = pickle.loads(pickle.dumps(surrogate))
    np.testing.assert_array_equal(unpickled.predict(vectors), surrogate.predict(vectors))
    return True


def evaluate_keras_objective(hp):
    hp.Fixed("seed", 7)
    total = 100 + 30 * hp.Float("x", -1, 1) ** 2 + np.log10(hp.Float("lr", 1e-4, 1, sampling="log"))
    total += hp.Float("dropout", 0, 1, step=0.1) + hp.Float("decay", 0.1, 1, sampling="reverse_log")
    total += hp.Int("units", 8, 64, step=8) / 32 + hp.Int("batch", 4, 64, sampling="log") / 32
    total += hp.Int("heads", 1, 16, step=2, sampling="log") / 8 + hp.Boolean("bias")
    total += hp.Choice("width", [64, 16, 32]) / 32
    if hp.Choice("solver", ["adam", "sgd"]) == "sgd":
        with hp.conditional_scope("solver", ["sgd"]):
            total += hp.Float("momentum", 0, 1, default=0.9)
    return float(total)


def create_bayesian_oracle(direction="min", trials=14):
    objective = kt.Objective("score", direction)
    return kt.oracles.BayesianOptimizationOracle(objective, trials, num_initial_points=12, seed=3)


@pytest.mark.parametrize("direction", ["min", "max"])
def test_keras_tuner_gp_matches_native_predictions(direction, tmp_path):
    tuner = run_search(evaluate_keras_objective, tmp_path, create_bayesian_oracle(direction))
    run = load(tuner)
    vectors, configs = sample_test_configs(run)

    def to_native_value(hp, config):  # Keras Tuner's exact float for a grid value.
        value = config.get(hp.name, hp.default)
        return min(hp.values, key=lambda v: abs(v - value)) if hp.name == "dropout" else value

    columns = tuner.oracle._nonfixed_space()
    table = [
        [hp.value_to_prob(to_native_value(hp, config)) for hp in columns] for config in configs
    ]
    mean, std = tuner.oracle.gpr.predict(np.array(table), return_std=True)
    surrogate = build_native_surrogate(tuner, run)
    prediction = surrogate.predict(vectors)
    expected = mean if direction == "min" else -mean
    np.testing.assert_allclose(
        run.selected_objective.to_value(prediction.mean), expected, rtol=1e-9
    )
    np.testing.assert_allclose(prediction.std, std, rtol=1e-5)
    assert isinstance(surrogate, SupportsAxisSweep)
    # In the user's units, it passes through the trials that it was fitted on.
    values = run.selected_objective.to_value(surrogate.predict_mean(run.vectors))
    np.testing.assert_allclose(values[:-1], run.values[:-1], atol=0.1)


def test_reading_model_does_not_change_keras_tuner_search(tmp_path):
    class ObservedTuner(FunctionTuner):
        def on_trial_end(self, trial):
            super().on_trial_end(trial)
            has_model.append(check_native_model(self))

    def evaluate_objective(hp):
        return hp.Float("x", -1, 1) ** 2 + hp.Float("y", 0, 1)

    has_model = []
    control = run_search(evaluate_objective, tmp_path / "a", create_bayesian_oracle(trials=15))
    observed = ObservedTuner(
        create_bayesian_oracle(trials=15), evaluate_objective, directory=str(tmp_path / "b")
    )
    observed.search()
    assert sum(has_model) == 3
    assert load(observed).records == load(control).records


def build_numeric_space():
    space = ConfigurationSpace(seed=0)
    space.add(
        Float("x", (-1, 1)), Float("lr", (1e-4, 1), log=True), Integer("n", (1, 50), log=True)
    )
    return space


def build_mixed_space():
    space = build_numeric_space()
    space.add(Categorical("solver", ["adam", "sgd"]), Constant("seed", 7))
    space.add(Float("momentum", (0, 1)), Categorical("style", ["a", "b", "c"]))
    space.add(Categorical("size", [64, 16, 32], ordered=True))
    space.add(
        EqualsCondition(space[name], space["solver"], "sgd") for name in ("momentum", "style")
    )
    return space


def compute_smac_cost(trial):
    config = trial.config
    cost = 100 + 30 * config["x"] ** 2 + np.log10(config["lr"]) + config.get("momentum", 2)
    return cost + 1 / (trial.budget or 1) + 3 * int(trial.instance or 0)


def build_instance_settings(feature_count):
    rng = np.random.default_rng(0)
    table = {str(i): rng.random(feature_count).tolist() for i in range(3)}
    return {"instances": list(table), "instance_features": table}


def build_encoder_settings(encoder_class):
    return {"make_components": lambda scenario: {"runhistory_encoder": encoder_class(scenario)}}


HPO, BLACK_BOX = smac.HyperparameterOptimizationFacade, smac.BlackBoxFacade
SMAC_SEARCHES = {
    "forest": (HPO, build_mixed_space, {}, True),
    "multi-fidelity": (
        smac.MultiFidelityFacade,
        build_mixed_space,
        {"min_budget": 1, "max_budget": 3},
        True,
    ),
    "numeric GP": (BLACK_BOX, build_numeric_space, {}, True),
    "mixed GP": (BLACK_BOX, build_mixed_space, {}, False),
    "instances": (
        smac.AlgorithmConfigurationFacade,
        build_mixed_space,
        build_instance_settings(2),
        False,
    ),
    "log": (HPO, build_numeric_space, build_encoder_settings(encoders.RunHistoryLogEncoder), True),
    "scaled": (
        HPO,
        build_numeric_space,
        build_encoder_settings(encoders.RunHistoryScaledEncoder),
        True,
    ),
    "root": (
        HPO,
        build_numeric_space,
        build_encoder_settings(encoders.RunHistorySqrtScaledEncoder),
        True,
    ),
    "inverse": (
        HPO,
        build_numeric_space,
        build_encoder_settings(encoders.RunHistoryInverseScaledEncoder),
        True,
    ),
}


@pytest.mark.parametrize("name", SMAC_SEARCHES)
def test_smac_model_matches_native_predictions(name, tmp_path):
    facade_class, space, settings, supports_sweep = SMAC_SEARCHES[name]
    facade = create_facade(space(), tmp_path, facade_class, **settings)
    run = load(run_trials(facade, compute_smac_cost, 12 if facade_class is BLACK_BOX else 35))
    vectors, configs = sample_test_configs(run)
    arrays = np.array([Configuration(run.space, config).get_array() for config in configs])
    mean, variance = facade._model.predict_marginalized(arrays)

    surrogate = build_native_surrogate(facade, run)
    prediction = surrogate.predict(vectors)

    def encode_scores(scores):
        return facade._runhistory_encoder.transform_response_values(-scores[:, None])

    np.testing.assert_allclose(encode_scores(prediction.mean), mean, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(surrogate.predict_mean(vectors), prediction.mean)
    np.testing.assert_allclose(encode_scores(prediction.high), mean - 2 * variance**0.5, atol=1e-3)
    assert isinstance(surrogate, SupportsAxisSweep) == supports_sweep


def test_smac_forest_matches_with_pca_of_instance_features(tmp_path):
    facade = create_facade(
        build_mixed_space(),
        tmp_path,
        smac.AlgorithmConfigurationFacade,
        **build_instance_settings(9),
    )
    model, features = facade._model, np.array(list(facade.scenario.instance_features.values()))
    for trial in range(20):
        config = facade.scenario.configspace.sample_configuration()
        facade.runhistory.add(config, config["x"] + trial % 3, instance=str(trial % 3), seed=0)
    model.train(*facade._runhistory_encoder.transform())
    assert model._apply_pca
    run = load(facade)
    vectors = sample_test_configs(run)[0]
    per_instance = [
        model.predict(np.hstack([vectors, [row] * len(vectors)]))[0] for row in features
    ]
    np.testing.assert_allclose(
        -build_native_surrogate(facade, run).predict_mean(vectors), np.mean(per_instance, 0).ravel()
    )


def test_smac_model_is_independent_of_space_option(tmp_path):
    facade = run_trials(create_facade(build_numeric_space(), tmp_path), compute_smac_cost, 20)
    wider_space = ConfigurationSpace(
        {
            "x": (-2.0, 3.0),
            "lr": (1e-5, 2.0),
            "n": (1, 80),
        }
    )
    native_run, wider_run = load(facade), load(facade, space=wider_space)
    np.testing.assert_allclose(
        build_native_surrogate(facade, wider_run).predict_mean(wider_run.vectors),
        build_native_surrogate(facade, native_run).predict_mean(native_run.vectors),
    )


@pytest.mark.parametrize(("facade_class", "trials"), [(HPO, 30), (BLACK_BOX, 13)])
def test_reading_model_does_not_change_smac_search(facade_class, trials, tmp_path):
    control = run_trials(
        create_facade(build_mixed_space(), tmp_path / "a", facade_class), compute_smac_cost, trials
    )
    observed, has_model = create_facade(build_mixed_space(), tmp_path / "b", facade_class), []
    for _ in range(trials):
        run_trials(observed, compute_smac_cost, 1)
        load(observed).space.sample_configuration(3)
        has_model.append(check_native_model(observed.optimizer))
    assert any(has_model)
    assert load(observed).records == load(control).records


def evaluate_optuna_objective(trial):
    total = 100 + 30 * trial.suggest_float("x", -1, 1) ** 2 + trial.suggest_int("fixed", 2, 2)
    total += np.log10(trial.suggest_float("lr", 1e-4, 1, log=True))
    total += trial.suggest_int("n", 1, 50, log=True) / 20 + trial.suggest_float("p", 0, 1, step=0.1)
    if trial.suggest_categorical("solver", ["adam", "sgd", None]) == "sgd":
        total += trial.suggest_float("momentum", 0, 1)
    return np.inf if trial.number == 3 else total


def create_gp_study(directions=("minimize",)):
    pytest.importorskip("torch")
    return optuna.create_study(directions=directions, sampler=optuna.samplers.GPSampler(seed=0))


@pytest.mark.parametrize("directions", [("minimize",), ("maximize",), ("minimize", "maximize")])
def test_optuna_gp_matches_native_predictions(directions):
    study = create_gp_study(directions)
    if not hasattr(study.sampler, "_gprs_cache_list"):
        pytest.skip("Before 4.5, GPSampler keeps no model that could predict for comparison.")
    import torch
    from optuna._gp.search_space import SearchSpace

    def objective(trial):
        return [evaluate_optuna_objective(trial), trial.params["x"]][: len(directions)]

    study.optimize(objective, n_trials=13)
    space = SearchSpace(study.sampler.infer_relative_search_space(study, None))
    for index, gp in enumerate(study.sampler._gprs_cache_list):
        run = load(study, objective=index)
        vectors, configs = sample_test_configs(run)
        trials = [copy.copy(study.trials[0]) for _ in configs]
        for trial, config in zip(trials, configs, strict=True):
            trial.params = config
        mean, variance = gp.posterior(torch.from_numpy(space.get_normalized_params(trials)))
        scores = run.selected_objective.to_score(run.values[:12])
        scores = np.clip(scores, *np.sort(scores[np.isfinite(scores)])[[0, -1]])

        prediction = build_native_surrogate(study, run).predict(vectors)
        expected = scores.mean() + scores.std() * mean.detach().numpy()
        np.testing.assert_allclose(prediction.mean, expected, rtol=1e-7, atol=1e-7)
        expected = scores.std() * variance.detach().numpy() ** 0.5
        np.testing.assert_allclose(prediction.std, expected, atol=1e-5)
        assert "momentum" in get_native_model(study, run).notes[1]


def test_reading_model_does_not_change_optuna_search():
    control, observed, has_model = create_gp_study(), create_gp_study(), []
    control.optimize(evaluate_optuna_objective, n_trials=13)
    observed.optimize(
        evaluate_optuna_objective,
        n_trials=13,
        callbacks=[lambda s, _: has_model.append(check_native_model(s))],
    )
    assert sum(has_model) == 3
    assert load(observed).records == load(control).records


def test_explain_uses_native_model(tmp_path):
    facade = run_trials(create_facade(build_numeric_space(), tmp_path), compute_smac_cost, 40)
    baseline = {"x": 1.0, "lr": 1.0}
    explanation = xbo.explain(facade, surrogate="optimizer", baseline=baseline)
    assert any("SMAC's own forest, last fitted on" in note for note in explanation.notes)
    gains = explanation.tunability.shapley_values
    assert next(iter(gains)) == "x"
    assert 10 < gains["x"] < 35


def create_source_without_model(name, directory):
    def evaluate_identity(hp):
        return hp.Float("x", 0, 1)

    def run_smac(trials, facade_class=HPO, cost=compute_smac_cost, **settings):
        return run_trials(
            create_facade(build_numeric_space(), directory, facade_class, **settings), cost, trials
        )

    def optimize_study(study):
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=4)
        return study

    return {
        "only the Bayesian": lambda: run_search(evaluate_identity, directory, trial_count=4),
        "oracle has not fitted": lambda: run_search(
            evaluate_identity, directory, create_bayesian_oracle(trials=4)
        ),
        "files, tables": lambda: run_smac(12).scenario.output_directory,
        "pass the facade": lambda: run_smac(12).runhistory,
        "SMAC has not fitted": lambda: run_smac(4),
        "RandomModel": lambda: run_smac(12, smac.RandomFacade),
        "merges several": lambda: run_smac(12, cost=lambda t: [1, 2], objectives=["a", "b"]),
        "TPESampler": lambda: optimize_study(optuna.create_study()),
        "GPSampler has not fitted": lambda: optimize_study(create_gp_study()),
        "tables": lambda: pd.DataFrame({"x": [1, 2, 3], "loss": [3.0, 1.0, 2.0]}),
    }[name]()


@pytest.mark.parametrize(
    "cause",
    [
        "only the Bayesian",
        "oracle has not fitted",
        "files, tables",
        "pass the facade",
        "SMAC has not fitted",
        "RandomModel",
        "merges several",
        "TPESampler",
        "GPSampler has not fitted",
        "tables",
    ],
)
def test_source_without_model_raises_with_cause(cause, tmp_path):
    source = create_source_without_model(cause, tmp_path)
    run = load(source, direction="minimize", objective="loss" if cause == "tables" else None)
    with pytest.raises(OptionError, match=cause):
        build_native_surrogate(source, run)
