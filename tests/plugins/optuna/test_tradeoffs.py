"""Trade-offs of real studies: the callback, `narrow`, and a recorded metric as an objective."""

import optuna
import pytest

import xbo_plugins as xbo
from xbo_adapters.errors import OptionError
from xbo_plugins.optuna import ExplainCallback, logged, narrow
from xbo_plugins.optuna.store import SUMMARY_KEY


def evaluate_model(trial):
    """Return the error and cost of a cheap branch or of an accurate one."""
    penalty = 3 * (trial.suggest_float("rate", 0, 1) - 0.3) ** 2
    if trial.suggest_categorical("model", ["linear", "tree"]) == "linear":
        features = trial.suggest_float("features", 0.1, 1)
        return 0.8 - 0.3 * features + penalty, features
    depth = trial.suggest_int("depth", 1, 12)
    return 0.5 / depth + penalty, 2.0 * depth


def test_callback_logs_the_tradeoff_and_narrow_keeps_the_front():
    sampler = optuna.samplers.RandomSampler(seed=0)
    study = optuna.create_study(directions=["minimize"] * 2, sampler=sampler)
    with ExplainCallback(every=1000) as callback:
        study.optimize(evaluate_model, 60, callbacks=[callback])
    result = logged(study).pareto
    assert result == xbo.explain_pareto(study)
    assert set(result.front.index) == {str(trial.number) for trial in study.best_trials}
    assert study.user_attrs[SUMMARY_KEY]["pareto"]["knee"] == result.knee.trial
    assert "model" in result.conflicts
    assert all(len(rule.ranges["model"]) == 1 for rule in result.rules)

    narrowed = narrow(study)
    assert narrowed.directions == study.directions
    kept = [trial.params for trial in narrowed.trials]
    assert all(trial.params in kept for trial in study.best_trials)
    narrowed.optimize(evaluate_model, 15)
    assert all(result.region.contains(trial.params) for trial in narrowed.trials)
    assert result.region.ranges["rate"][1] < 0.8
    assert {trial.params["model"] for trial in narrow(study, result.rules[-1]).trials} == {"linear"}


def test_user_attribute_is_a_second_objective():
    def evaluate_error(trial):
        error, cost = evaluate_model(trial)
        trial.set_user_attr("cost", cost)
        return error

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(evaluate_error, 40)
    with pytest.raises(OptionError, match=r"objectives=\['value', 'duration'\]"):
        xbo.explain_pareto(study)
    result = xbo.explain_pareto(study, objectives=["cost"], directions=["minimize"])
    assert result.objective_names == ["value", "cost"]
    assert result.front_trials[0].config == study.best_params
    assert result.front.cost.min() == min(trial.user_attrs["cost"] for trial in study.trials)
