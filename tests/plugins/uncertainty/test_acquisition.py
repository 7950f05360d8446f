"""Suggested trials reduce an explanation's error more than ordinary ones."""

import numpy as np
import pytest

import xbo_plugins as xbo
from benchmarks.families import make_synthetic_task
from benchmarks.tasks import make_optuna_objective, run_optuna_study
from tests.plugins.optuna.studies import create_study
from xbo_plugins.optuna import verify


def test_suggest_returns_distinct_untried_configs_until_the_space_is_exhausted():
    def objective(trial):
        return trial.suggest_int("a", 0, 3) * trial.suggest_int("b", 0, 4)

    study = create_study(objective, 16)
    tried = {(trial.params["a"], trial.params["b"]) for trial in study.trials}
    suggested = [(config["a"], config["b"]) for config in xbo.Explainer(study).suggest(50)]
    assert sorted([*tried, *suggested]) == [(a, b) for a in range(4) for b in range(5)]


def test_suggest_starts_with_a_baseline_that_no_trial_is_near():
    def objective(trial):
        return sum(trial.suggest_float(name, 0, 1) ** 0.5 for name in "abcd")

    study, baseline = create_study(objective, 15), dict.fromkeys("abcd", 1.0)
    assert xbo.Explainer(study, baseline=baseline).suggest(4)[0] == baseline
    study.enqueue_trial(baseline)
    study.optimize(objective, n_trials=1)
    assert baseline not in xbo.Explainer(study, baseline=baseline).suggest(4)


def test_verification_credits_a_hyperparameter_that_another_masks_in_the_search():
    def objective(trial):
        leaves, depth = trial.suggest_float("leaves", 0, 1), trial.suggest_float("depth", 0, 1)
        return min(leaves, 10 * depth) + 0.3 * trial.suggest_float("rate", 0, 1)

    study, baseline = create_study(objective, 0), {"leaves": 1.0, "depth": 1.0, "rate": 1.0}
    for leaves, depth, rate in np.random.default_rng(0).random((30, 3)):
        study.enqueue_trial({"leaves": leaves, "depth": 0.1 + 0.9 * depth, "rate": rate})
    study.optimize(objective, n_trials=30)
    assert xbo.Explainer(study, baseline=baseline).tunability().shapley_values["depth"] < 0.05
    explanation = verify(study, objective, n_trials=24, baseline=baseline)
    assert explanation.tunability.shapley_values["depth"] == pytest.approx(0.5, abs=0.15)


def test_verification_trials_reduce_error_more_than_search_trials():
    def compute_error(study, truth):
        estimate = xbo.Explainer(study).tunability().shapley_values
        return sum(abs(estimate[name] - truth[name]) for name in truth) / sum(truth.values())

    verified_errors, unverified_errors = [], []
    for task in map(make_synthetic_task, (20, 21, 22)):
        exact = xbo.Explainer.from_function(task.function, task.space, direction=task.direction)
        truth, study = exact.tunability().shapley_values, run_optuna_study(task, 40, 0)
        objective = make_optuna_objective(task, 1)
        for _ in range(4):
            for config in xbo.Explainer(study).suggest(4):
                study.enqueue_trial(config)
            study.optimize(objective, n_trials=4)
        verified_errors.append(compute_error(study, truth))
        unverified_errors.append(compute_error(run_optuna_study(task, 56, 0), truth))
    assert np.mean(verified_errors) < 0.7 * np.mean(unverified_errors)
