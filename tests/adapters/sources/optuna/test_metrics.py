from datetime import datetime, timedelta

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState, create_trial

from tests.adapters.sources.optuna.test_storages import open_storage
from xbo_adapters.errors import OptionError
from xbo_adapters.sources import load


def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    trial.report(x, 0)
    trial.set_user_attr("label", "text")
    if trial.number != 1:
        trial.set_user_attr("size", 10 * trial.number)
    if trial.number == 2:
        raise optuna.TrialPruned
    if trial.number == 3:
        raise RuntimeError
    return x


@pytest.fixture(params=[None, "study.db", "study.log"])
def study_and_source(request, tmp_path, run_search):
    path = request.param and tmp_path / request.param
    study = run_search(objective, 6, enqueue=[{"x": 0.5}], storage=path and open_storage(path))
    return study, path or study


def test_load_selects_user_attribute_as_objective(study_and_source):
    run = load(study_and_source[1], objective="size", direction="maximize")
    assert (run.objective, run.direction, run.best.value) == ("size", "maximize", 50)
    assert {t.id: t.values for t in run.records} == {"0": (0,), "3": (), "4": (40,), "5": (50,)}
    assert not any(trial.intermediate_values for trial in run.records)
    assert "Left out 2 of 6 trials" in run.notes[-1]


def test_load_selects_duration_as_objective(study_and_source):
    study, source = study_and_source
    for seconds in (90.25, 0):
        trial = create_trial(value=1, params={"x": 0}, distributions={"x": FloatDistribution(0, 1)})
        trial.datetime_start = datetime(2024, 1, 1)
        trial.datetime_complete = trial.datetime_start + timedelta(seconds=seconds)
        study.add_trial(trial)
    run = load(source, objective="duration")
    completed = study.get_trials(states=[TrialState.COMPLETE])[:-1]
    assert run.direction == "minimize" and run.values[-1] == 90.25
    assert {trial.id: trial.values[0] for trial in run.records if trial.values} == {
        str(trial.number): trial.duration.total_seconds() for trial in completed
    }


def test_load_rejects_unknown_metric_and_missing_direction(study_and_source):
    with pytest.raises(OptionError, match="has no direction"):
        load(study_and_source[1], objective="size")
    with pytest.raises(OptionError, match=r"\['value'\].*\['duration', 'size'\]"):
        load(study_and_source[1], objective="label", direction="minimize")
