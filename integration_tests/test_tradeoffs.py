"""Trade-offs and comparisons of real Keras Tuner and SMAC searches."""

import keras_tuner as kt
from ConfigSpace import ConfigurationSpace

import xbo_plugins as xbo
from integration_tests.keras_searches import FunctionTuner
from integration_tests.smac_searches import create_facade, run_trials


def compute_costs(size, rate):
    return {"error": 1 - size**0.5 + 3 * (rate - 0.3) ** 2, "latency": 1 + 9 * size}


def assert_contains_front(run, result):
    assert [objective.name for objective in run.objectives] == result.objective_names
    assert all(result.region.contains(trial.config) for trial in run.records)
    assert result.region.ranges["rate"][1] < 0.8
    configs = [dict(trial.config) for trial in run.records]
    assert all(trial.config in configs for trial in result.front_trials)


def test_smac_logs_the_tradeoff_and_narrow_keeps_the_front(tmp_path):
    def evaluate_trial(trial):
        return list(compute_costs(**trial.config).values())

    callback = xbo.smac.ExplainCallback(every=1000)
    facade = create_facade(
        ConfigurationSpace({"size": (0.0, 1.0), "rate": (0.0, 1.0)}),
        tmp_path,
        make_components=lambda scenario: {"callbacks": [callback]},
        objectives=["error", "latency"],
    )
    run_trials(facade, evaluate_trial, 25)
    callback.finish()
    result = xbo.smac.logged(tmp_path).pareto
    assert list(result.conflicts) == ["size"]
    assert_contains_front(xbo.load(xbo.smac.narrow(facade)), result)


def test_keras_tuner_logs_the_tradeoff_and_narrow_keeps_the_front(tmp_path):
    def build_model(hp):
        costs = compute_costs(hp.Float("size", 0, 1), hp.Float("rate", 0, 1))
        return costs | {"multi_objective": sum(costs.values())}

    objectives = [kt.Objective("error", "min"), kt.Objective("latency", "min")]
    oracle = kt.oracles.RandomSearchOracle(objectives, max_trials=30, seed=1)
    oracle.verbose = 0
    tuner = FunctionTuner(oracle, build_model, directory=str(tmp_path), project_name="project")
    with xbo.keras_tuner.attach(tuner, every=1000):
        tuner.search()
    result = xbo.keras_tuner.logged(tuner).pareto
    assert list(result.conflicts) == ["size"]
    saved = xbo.explain_pareto(tmp_path, objectives=["error", "latency"])
    assert saved.front.index.tolist() == result.front.index.tolist()
    assert not xbo.compare_runs(tuner, tmp_path, objective="error").changed
    assert_contains_front(xbo.load(xbo.keras_tuner.narrow(tuner)), result)
