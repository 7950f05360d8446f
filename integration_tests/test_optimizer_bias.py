"""Real Optuna, SMAC and Keras Tuner optimizers in the Optimizer Bias game."""

import copy
import pickle

import keras_tuner
import optuna
import pytest
import smac
from ConfigSpace import Categorical, EqualsCondition, Float

import xbo_plugins as xbo
from tests.plugins.hypershap.games import (
    build_space,
    create_explainer,
    forbid_combination,
    make_unit_cube,
    reject_forbidden,
)
from xbo_adapters.errors import OptionError
from xbo_plugins.optimizers import create_driver

QUADRATIC = create_explainer(lambda x: -((x.x000 - 0.7) ** 2), make_unit_cube(1))


@pytest.fixture(autouse=True)
def assert_no_files_written(tmp_path, monkeypatch):
    (working_directory := tmp_path / "working").mkdir()
    monkeypatch.chdir(working_directory)
    yield
    assert not list(working_directory.iterdir())


@pytest.mark.parametrize(
    "optimizer",
    [
        smac.HyperparameterOptimizationFacade,
        smac.BlackBoxFacade,
        smac.MultiFidelityFacade,
        keras_tuner.RandomSearch,
        keras_tuner.Hyperband,
        keras_tuner.GridSearch,
        keras_tuner.oracles.BayesianOptimizationOracle,
    ],
)
def test_bias_runs_framework_optimizer_reproducibly(optimizer):
    single_trial, six_trials = (
        QUADRATIC.optimizer_bias(optimizer, n_trials=count) for count in (1, 6)
    )
    assert single_trial.total <= six_trials.total < 0
    assert six_trials.total > -0.49
    assert six_trials == QUADRATIC.optimizer_bias(optimizer, n_trials=6)


@pytest.mark.parametrize("optimizer", [smac.RandomFacade, keras_tuner.RandomSearch])
def test_bias_handles_conditions_forbidden_clauses_and_small_spaces(optimizer, capfd):
    a, b = Categorical("a", ["x", "y"]), Categorical("b", [False, True])
    child = Float("child", (0.01, 1), log=True, default=0.01)
    space = build_space(
        a, b, child, EqualsCondition(child, a, "y"), forbid_combination((a, "y"), (b, True))
    )
    explainer = create_explainer(
        reject_forbidden(space, lambda x: 0.2 * x.b + x.child.fillna(0)), space
    )
    result = explainer.optimizer_bias(optimizer, n_trials=20)
    assert result.value(["a", "b"]) == result.value("child") == 0
    assert -0.9 < result.value(["a", "child"]) <= 0
    assert capfd.readouterr() == ("", "")


def test_bias_copies_tuner_settings_without_mutation(tmp_path):
    def build_model(hp):
        hp.Int("units", 1, 9)

    tuner = keras_tuner.RandomSearch(build_model, "val_loss", max_trials=3, directory=tmp_path)
    before = copy.deepcopy(tuner.oracle.get_state())
    result = QUADRATIC.optimizer_bias(tuner)
    assert result == QUADRATIC.optimizer_bias(keras_tuner.RandomSearch, n_trials=3)
    assert result != QUADRATIC.optimizer_bias(keras_tuner.RandomSearch)
    assert tuner.oracle.get_state() == before
    assert pickle.loads(pickle.dumps(create_driver(tuner)))


def test_bias_copies_facade_class_and_trial_count(tmp_path):
    scenario = smac.Scenario(make_unit_cube(3), n_trials=4, output_directory=tmp_path)
    facade = smac.RandomFacade(scenario, logging_level=False)
    assert QUADRATIC.optimizer_bias(facade) == QUADRATIC.optimizer_bias(
        smac.RandomFacade, n_trials=4
    )
    assert not len(facade.runhistory)


@pytest.mark.parametrize("non_optimizer", [smac.Scenario, keras_tuner.HyperParameters()])
def test_bias_rejects_other_framework_objects(non_optimizer):
    with pytest.raises(OptionError, match="Pass a"):
        QUADRATIC.optimizer_bias(non_optimizer)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*experimental")
@pytest.mark.parametrize("name", ["NSGAIISampler", "NSGAIIISampler", "TPESampler"])
def test_optimizer_bias_accepts_used_sampler_with_constraints(name):
    def objective(trial):
        trial.set_user_attr("constraints", [x := trial.suggest_float("x", 0, 1) - 0.9])
        return (x + 0.2) ** 2

    def get_constraints(trial):
        return trial.user_attrs["constraints"]

    options = {} if name == "TPESampler" else {"population_size": 4}
    sampler = getattr(optuna.samplers, name)(seed=0, constraints_func=get_constraints, **options)
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, 20)
    assert -0.05 < xbo.Explainer(study).optimizer_bias(sampler, n_trials=12).total <= 0
    study.optimize(objective, 1)
    assert "constraints" in study.trials[-1].system_attrs
