import copy
import logging
import math
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import optuna
import pytest
from optuna.samplers import GridSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

import xbo_plugins as xbo
from xbo_adapters.errors import OptionError
from xbo_adapters.trial import VERIFICATION_TAG
from xbo_plugins.integration import planning
from xbo_plugins.optuna import ExplainableSampler, narrow, verify
from xbo_plugins.optuna.planning import StudyPlanner

BASELINE = {"x": 0.9, "y": 0.1}


@pytest.fixture(autouse=True)
def forbid_logged_errors(caplog):
    """The fallback to TPE would otherwise hide an error from these tests."""
    yield
    records = caplog.get_records("call")
    assert [item.exc_text for item in records if item.levelno >= logging.ERROR] == []


def evaluate_quadratic(trial):
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    return (x - 0.3) ** 2 + 0.5 * (y - 0.7) ** 2


def evaluate_grid(trial):
    return (trial.suggest_int("a", 0, 5) - 2) ** 2 + (trial.suggest_int("b", 0, 5) - 3) ** 2


def run_search(objective, trial_count, study_options=None, **options):
    sampler = ExplainableSampler(**{"seed": 0} | options)
    study = optuna.create_study(sampler=sampler, **study_options or {})
    study.optimize(objective, trial_count, catch=(MemoryError,))
    return study


def list_verification_numbers(study):
    return [trial.number for trial in study.trials if trial.user_attrs.get(VERIFICATION_TAG)]


def list_params(study):
    return [trial.params for trial in study.trials]


def count_distinct_configs(study):
    return len({tuple(params.items()) for params in list_params(study)})


def test_sampler_finds_optimum_and_explains_from_its_baseline():
    study = run_search(evaluate_quadratic, 40, baseline=BASELINE)
    assert study.best_value < 1e-4
    assert study.trials[0].params == BASELINE
    assert 5 <= len(list_verification_numbers(study)) <= 10
    explanation = xbo.explain(study)
    assert explanation.baseline.config == BASELINE and explanation.baseline.measured
    assert explanation.trust.level == "good"
    assert explanation.tunability.shapley_values == pytest.approx({"x": 0.36, "y": 0.18}, abs=0.02)


@pytest.mark.parametrize("file_name", ["study.db", "study.log"])
def test_sampler_baseline_is_read_from_file(tmp_path, file_name):
    path = tmp_path / file_name
    storage = f"sqlite:///{path}"
    if path.suffix == ".log":
        storage = optuna.storages.JournalStorage(
            optuna.storages.journal.JournalFileBackend(str(path))
        )
    run_search(evaluate_quadratic, 3, {"storage": storage}, baseline={"x": np.float32(0.75)})
    baseline = xbo.Explainer(path).baseline
    assert baseline.config == {"x": 0.75, "y": 0.5} and baseline.measured


def test_sampler_replaces_invalid_baseline_value_with_center(caplog):
    study = run_search(evaluate_quadratic, 18, baseline={"x": 7.0, "typo": 0.1})
    assert study.trials[0].params == xbo.Explainer(study).baseline.config == {"x": 0.5, "y": 0.5}
    assert "x=7.0" in caplog.text and "['typo']" in caplog.text


def test_sampler_reduces_verification_share_once_trust_is_good():
    study = run_search(
        lambda trial: trial.suggest_float("x", 0, 1), 100, base_sampler=RandomSampler(0)
    )
    assert xbo.Explainer(study).trust().level == "good"
    assert 4 <= len(list_verification_numbers(study)) <= 16


def test_sampler_keeps_verification_share_without_trust():
    rng = np.random.default_rng(0)
    study = run_search(lambda trial: 0 * evaluate_quadratic(trial) + rng.random(), 52)
    assert len(list_verification_numbers(study)) == 12


def test_sampler_only_inserts_verification_trials_into_base_sampler():
    study = run_search(evaluate_quadratic, 24, base_sampler=RandomSampler(seed=1))
    assert list_verification_numbers(study) == [16, 17, 18, 19]
    expected = optuna.create_study(sampler=RandomSampler(seed=1))
    expected.optimize(evaluate_quadratic, 20)
    assert list_params(study)[:16] + list_params(study)[20:] == list_params(expected)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_sampler_keeps_fixed_values_of_base_sampler():
    base_sampler = optuna.samplers.PartialFixedSampler({"y": 0.4}, RandomSampler(seed=0))
    study = run_search(evaluate_quadratic, 20, base_sampler=base_sampler)
    assert list_verification_numbers(study)
    assert {params["y"] for params in list_params(study)} == {0.4}


def test_sampler_keeps_plan_of_trial_that_another_worker_started():
    study = run_search(evaluate_quadratic, 16)
    trial, study.sampler = study.ask(), ExplainableSampler(seed=1)
    evaluate_quadratic(reopened := optuna.Trial(study, trial._trial_id))
    assert reopened.params == study.trials[16].system_attrs["xbo:plan"]["config"]
    assert reopened.user_attrs[VERIFICATION_TAG]


def test_sampler_lets_grid_sampler_finish_its_grid():
    grid = {"x": [0.0, 0.2, 0.5, 0.8, 1.0], "y": [0.1, 0.4, 0.6, 0.9]}
    study = run_search(evaluate_quadratic, 40, base_sampler=GridSampler(grid, seed=0))
    assert len(study.trials) == 24 and count_distinct_configs(study) == 24


def test_sampler_searches_conditional_mixed_space():
    def objective(trial):
        loss = abs(trial.suggest_int("size", 8, 64, step=8) - 24) / 100
        loss += trial.suggest_float("dropout", 0, 0.9, step=0.1) / 10
        match trial.suggest_categorical("model", ["tree", "network", None]):
            case "tree":
                return loss + 0.3 + 1 / trial.suggest_int("depth", 1, 64, log=True)
            case "network":
                return loss + (math.log10(trial.suggest_float("rate", 1e-6, 1, log=True)) + 2) ** 2
        return loss + 0.5

    study = run_search(objective, 50)
    assert study.best_value < 0.02 and count_distinct_configs(study) == 50
    for trial in study.trials:  # `create_trial` rejects a value outside its distribution.
        optuna.create_trial(params=trial.params, distributions=trial.distributions, value=0)


def test_sampler_optimizes_hyperparameter_that_appears_later():
    study = run_search(evaluate_quadratic, 14, verification_fraction=0)
    study.optimize(lambda trial: evaluate_quadratic(trial) - trial.suggest_float("z", 0, 1), 16)
    assert study.best_value < -0.95


def test_sampler_stays_inside_dependent_range():
    def objective(trial):
        low = trial.suggest_float("low", 0, 1)
        return (low - 0.6) ** 2 + (trial.suggest_float("high", low, 1) - 0.2) ** 2

    study = run_search(objective, 40)
    assert all(params["low"] <= params["high"] for params in list_params(study))
    assert study.best_value < 0.085 and count_distinct_configs(study) >= 38


def test_sampler_follows_changed_range():
    study = run_search(lambda trial: trial.suggest_float("x", 0, 1) - 5, 12)
    study.optimize(lambda trial: (trial.suggest_float("x", 2, 3) - 2.6) ** 2, 20)
    assert all(2 <= params["x"] <= 3 for params in list_params(study)[12:])
    assert min(trial.value for trial in study.trials[12:]) < 5e-3


def test_sampler_repeats_configs_only_after_exhausting_space():
    study = run_search(evaluate_grid, 36)
    assert count_distinct_configs(study) == 36
    study.optimize(evaluate_grid, 2)
    assert study.trials[-1].state is TrialState.COMPLETE


@pytest.mark.parametrize("pruner", [optuna.pruners.MedianPruner, optuna.pruners.HyperbandPruner])
def test_sampler_optimizes_with_pruner(pruner):
    def objective(trial):
        loss = evaluate_quadratic(trial)
        for step in range(9):
            trial.report(loss + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    study = run_search(objective, 36, {"pruner": pruner(), "study_name": "pruned"})
    assert study.get_trials(states=[TrialState.PRUNED]) and study.best_value < 1e-3


@pytest.mark.parametrize("outcome", ["exception", "infinity", "constraint"])
def test_sampler_finds_optimum_at_boundary_of_invalid_region(outcome):
    def objective(trial):
        loss, violation = evaluate_quadratic(trial), 0.5 - trial.params["x"]
        if outcome == "constraint":
            trial.set_constraint("x", violation)
        elif violation > 0 and outcome == "exception":
            raise MemoryError
        return math.inf if violation > 0 and outcome == "infinity" else loss

    study = run_search(objective, 40, verification_fraction=0)
    assert study.best_params["x"] >= 0.5 and study.best_value < 0.055
    assert sum(params["x"] < 0.4 for params in list_params(study)[20:]) <= 5


@pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::optuna.exceptions.ExperimentalWarning"
)
def test_sampler_applies_base_constraints_to_verification_trials():
    base_sampler = TPESampler(seed=0, constraints_func=lambda trial: [trial.params["x"] - 0.8])
    study = run_search(evaluate_quadratic, 20, base_sampler=base_sampler)
    verify(study, evaluate_quadratic, 2)
    assert list_verification_numbers(study)
    assert all("constraints" in trial.system_attrs for trial in study.trials)


def test_sampler_continues_without_any_valid_score():
    study = run_search(lambda trial: evaluate_quadratic(trial) * math.inf, 20)
    assert count_distinct_configs(study) == 20


def test_sampler_completes_enqueued_trial_given_its_fixed_values():
    def objective(trial):
        return (trial.suggest_float("x", 0, 1) - trial.suggest_float("y", 0, 1)) ** 2

    study = optuna.create_study(sampler=ExplainableSampler(baseline=BASELINE, seed=0))
    study.enqueue_trial({"x": 0.2, "y": 0.8})
    study.optimize(objective, 32)
    assert list_params(study)[:2] == [{"x": 0.2, "y": 0.8}, BASELINE]
    for _ in range(4):
        study.enqueue_trial({"x": 0.85})
    study.optimize(objective, 4)
    best = min(study.trials[32:], key=lambda trial: trial.value)
    assert best.params == {"x": 0.85, "y": pytest.approx(0.85, abs=0.05)}
    assert 32 not in list_verification_numbers(study)


def test_sampler_does_not_repeat_enqueued_baseline():
    study = optuna.create_study(sampler=ExplainableSampler(baseline=BASELINE | {"z": 1}))
    study.enqueue_trial(BASELINE)
    study.optimize(evaluate_quadratic, 3)
    assert list_params(study).count(BASELINE) == 1


def test_sampler_gives_distinct_batches_with_ask_and_tell():
    study = optuna.create_study(sampler=ExplainableSampler(seed=0))
    for _ in range(3):
        trials = [study.ask() for _ in range(10)]
        for trial, value in [(trial, evaluate_grid(trial)) for trial in trials]:
            study.tell(trial, value)
    assert count_distinct_configs(study) == 30 and study.best_value == 0


def test_sampler_spreads_trials_over_pareto_front():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return x + (y - 0.3) ** 2, 1000 * (math.sqrt(x) - (y - 0.3) ** 2)

    study = run_search(objective, 40, {"directions": ["minimize", "maximize"]})
    optimal = [params["x"] for params in list_params(study)[10:] if abs(params["y"] - 0.3) < 0.08]
    assert len(optimal) >= 15 and np.diff([0, *sorted(optimal), 1]).max() < 0.35


def test_sampler_avoids_duplicates_between_threads():
    def objective(trial):
        value = evaluate_grid(trial)
        time.sleep(0.02)
        return value

    study = run_search(evaluate_grid, 10)
    study.optimize(objective, 22, n_jobs=4)
    assert count_distinct_configs(study) == 32


def test_sampler_chooses_again_if_another_worker_took_its_config(monkeypatch):
    first = run_search(evaluate_grid, 16)
    second = optuna.load_study(
        study_name=first.study_name, storage=first._storage, sampler=ExplainableSampler(seed=0)
    )
    choose_plan, concurrent_trials, plans = StudyPlanner._choose_plan, [], []

    def choose_plan_concurrently(planner, trial, rng):
        plans.append(plan := choose_plan(planner, trial, rng))
        if len(plans) == 1:
            concurrent_trials.append(second.ask())
        return plan

    monkeypatch.setattr(StudyPlanner, "_choose_plan", choose_plan_concurrently)
    trials = [first.ask(), *concurrent_trials]
    for trial in trials:
        evaluate_grid(trial)
    assert plans[0].config == plans[1].config
    assert trials[0].params != trials[1].params


def test_sampler_shares_storage_between_processes(tmp_path):
    storage = f"sqlite:///{tmp_path / 'study.db'}"
    study = run_search(evaluate_grid, 10, {"storage": storage})
    code = """if True:
        import sys, optuna
        from xbo_plugins.optuna import ExplainableSampler
        sampler = ExplainableSampler(seed=0)
        study = optuna.load_study(study_name=None, storage=sys.argv[1], sampler=sampler)
        print(flush=True), input()
        study.optimize(lambda t: t.suggest_int("a", 0, 5) + t.suggest_int("b", 0, 5), 11)
        assert "torch" not in sys.modules
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    workers = [subprocess.Popen([sys.executable, "-c", code, storage], **pipes) for _ in range(2)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    for worker in workers:
        assert b"Traceback" not in worker.communicate()[1] and worker.returncode == 0
    assert count_distinct_configs(study) == 32
    assert 1 <= len(list_verification_numbers(study)) <= 8  # The share falls once trust is good.


def test_sampler_resumes_in_middle_of_verification_round():
    expected = run_search(evaluate_quadratic, 22, baseline=BASELINE)
    study = run_search(evaluate_quadratic, 18, baseline=BASELINE)
    study.sampler = ExplainableSampler(baseline=BASELINE, seed=0)
    study.optimize(evaluate_quadratic, 4)
    assert list_params(study)[:20] == list_params(expected)[:20]
    assert list_verification_numbers(study) == list_verification_numbers(expected)
    assert count_distinct_configs(study) == 22


def test_sampler_seed_reproduces_search_after_reuse_and_copy():
    study = run_search(evaluate_quadratic, 13)
    for sampler in (study.sampler, copy.deepcopy(study.sampler)):
        repeated = optuna.create_study(study_name=study.study_name, sampler=sampler)
        repeated.optimize(evaluate_quadratic, 13)
        assert list_params(repeated) == list_params(study)
    assert list_params(run_search(evaluate_quadratic, 2, seed=1)) != list_params(study)[:2]


def test_sampler_bounds_number_of_modelled_trials(monkeypatch):
    monkeypatch.setattr(
        planning, "PLANNING_SETTINGS", replace(planning.PLANNING_SETTINGS, max_trials=50)
    )
    study = optuna.create_study(sampler=RandomSampler(seed=0))
    study.optimize(evaluate_quadratic, 300)
    best_value, study.sampler = study.best_value, ExplainableSampler(seed=0)
    study.optimize(evaluate_quadratic, 12)
    assert len(study.sampler._planner._model.run.records) == 50
    assert study.best_value < best_value


def test_sampler_logs_error_once_and_falls_back_to_tpe(monkeypatch, caplog):
    def raise_error(*arguments):
        raise RuntimeError("injected")

    monkeypatch.setattr(planning.SearchModel, "__init__", raise_error)
    study = run_search(evaluate_quadratic, 30)
    assert len(study.get_trials(states=[TrialState.COMPLETE])) == 30
    (record,) = [item for item in caplog.records if item.levelno == logging.ERROR]
    assert "TPESampler" in record.getMessage() and "injected" in caplog.text
    caplog.clear()


def test_verify_and_narrow_accept_study_with_sampler():
    study = run_search(evaluate_quadratic, 16, baseline=BASELINE)
    expected = xbo.Explainer(study).suggest(2)
    verify(study, evaluate_quadratic, 2)
    assert list_params(study)[16:] == expected
    rule = xbo.explain(study).rules[0]
    narrowed = narrow(study, rule, sampler=ExplainableSampler(seed=0))
    known_count = len(narrowed.trials)
    narrowed.optimize(evaluate_quadratic, 20)
    for params in list_params(narrowed)[known_count:]:
        assert all(low <= params[name] <= high for name, (low, high) in rule.ranges.items())


@pytest.mark.parametrize(
    "options",
    [
        {"base_sampler": TPESampler},
        {"baseline": [0.5]},
        {"verification_fraction": 25},
        {"verification_fraction": "0.25"},
        {"seed": -1},
    ],
)
def test_sampler_rejects_invalid_option(options):
    with pytest.raises(OptionError, match=f"{next(iter(options))} must be"):
        ExplainableSampler(**options)
