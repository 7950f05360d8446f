"""Failed trials penalize a region only if failure depends on the configuration."""

import numpy as np
import optuna
import pytest

import xbo_plugins as xbo
from tests.plugins.optuna.studies import create_study, quadratic


@pytest.mark.parametrize("outcome", ["failed", "pruned"])
def test_random_failures_do_not_change_shapley_values(outcome):
    rng = np.random.default_rng(0)

    def objective(trial):
        value = quadratic(trial)
        if rng.random() > 0.3:
            return value
        if outcome == "failed":
            return float("nan")
        trial.report(value, 0)
        raise optuna.TrialPruned

    result = xbo.Explainer(create_study(objective, 80)).tunability()
    assert result.shapley_values == pytest.approx({"x": 0.64, "y": 0.09, "idle": 0}, abs=0.04)


def test_diagnosis_uses_last_scores_under_a_strict_pruner():
    rng = np.random.default_rng(0)

    def objective(trial):
        is_poor_solver = trial.suggest_categorical("solver", list("abcdefgh")) == "a"
        value = quadratic(trial) + 10 * is_poor_solver
        if is_poor_solver or rng.random() < 0.8:
            trial.report(value, 0)
            raise optuna.TrialPruned
        return value

    explanation = xbo.explain(create_study(objective, 120), baseline={"solver": "a"})
    assert any("solver = a" in note and "poor score" in note for note in explanation.notes)
    assert next(iter(explanation.tunability.shapley_values)) == "solver"


def test_penalty_spares_best_trial_at_failure_boundary():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return float("nan") if x > 0.7 else float(np.exp(8 * (0.7 - x)))

    study = create_study(objective, 60)
    assert xbo.Explainer(study).predict(study.best_params)[0] == pytest.approx(
        study.best_value, rel=0.1
    )
