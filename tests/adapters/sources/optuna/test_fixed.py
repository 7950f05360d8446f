import optuna
import pytest
from optuna.samplers import PartialFixedSampler, RandomSampler

from xbo_adapters.sources import load

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


def objective(trial):
    value = trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 0, 1)
    return value + trial.suggest_int("n", 1, 9) + trial.suggest_categorical("flag", [False, True])


def list_tuned_names(source):
    return sorted(name for name, parameter in load(source).space.items() if parameter.size > 1)


def test_load_reads_fixed_values_as_constants(tmp_path):
    sampler = PartialFixedSampler({"x": 0.1, "n": 7, "flag": True}, RandomSampler(0))
    study = optuna.create_study(sampler=sampler, storage=f"sqlite:///{tmp_path / 'study.db'}")
    study.optimize(objective, 3)
    assert list_tuned_names(study) == ["y"]
    assert list_tuned_names(tmp_path / "study.db") == ["flag", "n", "x", "y"]
    study.optimize(objective, 18)
    assert list_tuned_names(tmp_path / "study.db") == ["y"]
    assert load(study).space == load(tmp_path / "study.db").space
    assert load(study).space["x"].value == 0.1


def test_load_keeps_range_of_enqueued_or_formerly_tuned_parameter():
    study = optuna.create_study(sampler=RandomSampler(0))
    for _ in range(10):
        study.enqueue_trial({"x": 0.1})
    study.optimize(objective, 10)
    study.sampler = PartialFixedSampler({"y": 0.5, "x": 0.2}, study.sampler)
    assert list_tuned_names(study) == ["flag", "n", "x", "y"]
