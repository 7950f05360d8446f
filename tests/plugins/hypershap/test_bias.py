import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna
import pytest
from ConfigSpace import Categorical, EqualsCondition, Float, Integer

from tests.plugins.hypershap.games import (
    build_space,
    create_explainer,
    forbid_combination,
    make_unit_cube,
    reject_forbidden,
)
from xbo_adapters.errors import OptionError
from xbo_plugins.optimizers import Ignoring, OneAtATime


def evaluate_quadratic(x):
    return -((x.x000 - 0.7) ** 2) - (x.x001 - 0.2) ** 2


def select_best_sample(loss, space, seed):
    return min(space.sample_configuration(20), key=loss)


def create_conditional_explainer(**options):
    kind, rate = Categorical("kind", ["a", None]), Float("rate", (1e-3, 1), log=True)
    depth = Integer("depth", (1, 3), default=1)
    constraints = EqualsCondition(rate, kind, "a"), forbid_combination((kind, "a"), (depth, 3))
    space = build_space(kind, rate, depth, *constraints)
    return create_explainer(lambda x: x.depth + 3 * x.rate.fillna(0), space, **options)


def test_one_at_a_time_misses_interaction():
    explainer = create_explainer(
        lambda x: 3 * x.x000 * x.x001 - x.x000 - x.x001 + x.x002, make_unit_cube(3)
    )
    effects = explainer.optimizer_bias(OneAtATime()).effects()
    assert effects == pytest.approx(dict.fromkeys(effects, 0) | {("x000", "x001"): -1})


def test_ignoring_loses_gain_of_fixed_hyperparameter():
    result = create_explainer(evaluate_quadratic, make_unit_cube(2)).optimizer_bias(
        Ignoring("x000")
    )
    assert result.shapley_values == pytest.approx({"x000": -0.49, "x001": 0}, abs=1e-5)


def test_bias_screening_detects_player_optimal_at_baseline():
    explainer = create_explainer(lambda x: x.x001 - 5 * x.x017, make_unit_cube(20))
    result = explainer.optimizer_bias(lambda loss, space, seed: dict.fromkeys(space, 1.0))
    assert result.shapley_values == pytest.approx(dict.fromkeys(result.players, 0) | {"x017": -5})


def test_ensemble_improves_virtual_best_optimizer():
    explainer = create_explainer(lambda x: 1.0 * (x.x000 == 0.123456), make_unit_cube(1))
    assert explainer.optimizer_bias("random").total == 0
    assert explainer.optimizer_bias("random", ensemble=[lambda *_: {"x000": 0.123456}]).total == -1


@pytest.mark.parametrize("optimizer", ["random", "tpe", optuna.samplers.RandomSampler()])
def test_bias_decreases_with_trial_count(optimizer):
    explainer = create_explainer(evaluate_quadratic, make_unit_cube(2))
    short_run, long_run = (explainer.optimizer_bias(optimizer, n_trials=n) for n in (2, 40))
    assert short_run.total < long_run.total < 0
    assert short_run == explainer.optimizer_bias(optimizer, n_trials=2)


@pytest.mark.parametrize("optimizer", [select_best_sample, "random", "one-at-a-time", "tpe"])
def test_bias_respects_conditions_and_forbidden_clauses(optimizer):
    result = create_conditional_explainer().optimizer_bias(optimizer, n_trials=15)
    assert -3 < result.total <= 0
    assert result.value("depth") == result.value("kind") == 0
    with ThreadPoolExecutor(2) as pool:
        assert (
            create_conditional_explainer(executor=pool).optimizer_bias(optimizer, n_trials=15)
            == result
        )


def test_bias_never_evaluates_forbidden_configs():
    a, b = Categorical("a", [0, 1]), Categorical("b", [0, 1])
    space = build_space(a, b, forbid_combination((a, 1), (b, 1)))
    explainer = create_explainer(reject_forbidden(space, lambda x: x.a + 2 * x.b), space)
    assert explainer.optimizer_bias("tpe", n_trials=20).total == 0
    assert explainer.optimizer_bias("one-at-a-time").total == -2


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_bias_leaves_sampler_unchanged_and_logs_nothing(capfd):
    sampler = optuna.samplers.TPESampler(seed=1, multivariate=True, n_startup_trials=2)
    study = optuna.create_study(sampler=sampler)
    study.optimize(lambda trial: trial.suggest_float("x000", 5, 9), n_trials=5)
    before = pickle.dumps(copy.deepcopy(sampler))
    capfd.readouterr()
    assert (
        -0.5
        < create_explainer(evaluate_quadratic, make_unit_cube(2))
        .optimizer_bias(sampler, n_trials=10)
        .total
        < 0
    )
    assert pickle.dumps(copy.deepcopy(sampler)) == before
    assert capfd.readouterr() == ("", "")


def test_bias_stops_when_grid_sampler_is_exhausted():
    grid = optuna.samplers.GridSampler({"x000": [0.0, 0.5], "x001": [0.0, 0.2]})
    result = create_explainer(evaluate_quadratic, make_unit_cube(2)).optimizer_bias(grid)
    assert result.shapley_values == pytest.approx({"x000": -0.04, "x001": 0}, abs=1e-9)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("typo", "'typo' is not an optimizer.*tpe"),
        (optuna.pruners.NopPruner(), "Pass a sampler"),
        (lambda space: {}, r"must take \(loss, space, seed\)"),
        (lambda *_: np.zeros(2), "must return the configuration"),
        (lambda *_: {"x000": 7}, "cannot be 7"),
        (Ignoring("typo"), "no hyperparameter 'typo'"),
    ],
)
def test_bias_rejects_invalid_optimizers(optimizer, message):
    with pytest.raises(OptionError, match=message):
        create_explainer(evaluate_quadratic, make_unit_cube(2)).optimizer_bias(optimizer)
