import copy
import pickle
import random

import numpy as np
import optuna
import pytest
from sklearn.ensemble import RandomForestRegressor

import xbo_plugins as xbo
from tests.plugins.optuna.studies import (
    create_study,
    drop_history,
    get_history_trial_counts,
    get_library_records,
    quadratic,
    two_objectives,
)
from xbo_adapters.errors import OptionError
from xbo_plugins.explainer import objectives
from xbo_plugins.integration import scheduler
from xbo_plugins.optuna import ExplainCallback, logged

pytestmark = pytest.mark.usefixtures("disable_dashboard")


def test_final_explanation_equals_explain(caplog):
    study = create_study()
    with ExplainCallback(every=10, seed=3) as callback:
        study.optimize(quadratic, n_trials=30, callbacks=[callback])
    assert get_history_trial_counts(callback.latest) == [10, 20, 30]
    assert drop_history(callback.latest) == xbo.explain(study, seed=3)
    assert logged(study) == callback.latest
    assert not get_library_records(caplog)


def test_explanation_property_updates_once():
    study, callback = create_study(), ExplainCallback()
    assert callback.explanation is None
    study.optimize(quadratic, n_trials=15, callbacks=[callback])
    assert callback.latest is None  # The search is too short for an interim update.
    assert callback.explanation is callback.explanation
    study.optimize(quadratic, n_trials=2)
    assert (
        get_history_trial_counts(callback.explanation)
        == get_history_trial_counts(logged(study))
        == [15, 17]
    )


def test_default_schedule_updates_within_budget(monkeypatch):
    monkeypatch.setattr(
        scheduler, "SCHEDULER_SETTINGS", scheduler.SchedulerSettings(time_fraction=1e9)
    )
    study, callback = create_study(), ExplainCallback()
    study.optimize(quadratic, n_trials=12, callbacks=[callback])
    assert get_history_trial_counts(logged(study)) == [10, 11, 12]


def test_interim_updates_use_warm_start(monkeypatch):
    warm_start_counts, fit_objectives = [], objectives.fit_objectives
    monkeypatch.setattr(
        objectives,
        "fit_objectives",
        lambda *args: warm_start_counts.append(len(args[2])) or fit_objectives(*args),
    )
    with ExplainCallback(every=6) as callback:
        create_study().optimize(quadratic, n_trials=12, callbacks=[callback])
    assert warm_start_counts == [0, 1, 0]


@pytest.mark.parametrize("surrogate", ["auto", RandomForestRegressor(5)], ids=["auto", "unseeded"])
def test_callback_leaves_seeded_search_unchanged(surrogate):
    def noisy_objective(trial):
        return quadratic(trial) + 0.01 * (random.random() + np.random.rand())  # noqa: NPY002

    def run_search(callbacks):
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        study = create_study(sampler=optuna.samplers.TPESampler(seed=0))
        study.optimize(noisy_objective, n_trials=24, callbacks=callbacks)
        return [(trial.params, trial.value) for trial in study.trials]

    assert run_search([callback := ExplainCallback(every=7, surrogate=surrogate)]) == run_search([])
    assert get_history_trial_counts(callback.latest) == [7, 14, 21]


def test_callback_logs_error_once_and_continues(caplog):
    study = create_study()
    with ExplainCallback(every=2, baseline={"mistyped": 1}) as callback:
        study.optimize(quadratic, n_trials=9, callbacks=[callback])
    assert len(study.trials) == 9
    assert callback.explanation is None
    assert ["mistyped" in record.getMessage() for record in get_library_records(caplog)] == [True]


def test_callback_ignores_initial_failed_trials(caplog):
    def initially_failing_objective(trial):
        return quadratic(trial) if trial.number > 1 else float("nan")

    create_study().optimize(
        initially_failing_objective, n_trials=3, callbacks=[callback := ExplainCallback(every=1)]
    )
    assert get_history_trial_counts(callback.latest) == [3]
    assert not get_library_records(caplog)


def test_keyboard_interrupt_in_update_stops_search(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    study = create_study()
    with monkeypatch.context() as patch:
        patch.setattr(objectives, "fit_objectives", raise_interrupt)
        with pytest.raises(KeyboardInterrupt), ExplainCallback(every=5) as callback:
            study.optimize(quadratic, n_trials=50, callbacks=[callback])
    assert callback.latest is None
    assert get_history_trial_counts(callback.explanation) == [5]


def test_callback_explains_after_objective_exception():
    def failing_objective(trial):
        return quadratic(trial) / (trial.number < 8)

    with pytest.raises(ZeroDivisionError), ExplainCallback() as callback:
        create_study().optimize(failing_objective, n_trials=50, callbacks=[callback])
    assert callback.latest.counts == {"complete": 8, "failed": 1}


def test_callback_supports_threads(caplog):
    study = create_study()
    with ExplainCallback(every=10) as callback:
        study.optimize(quadratic, n_trials=40, n_jobs=4, callbacks=[callback])
    assert get_history_trial_counts(callback.latest) == sorted(
        set(get_history_trial_counts(callback.latest))
    )
    assert drop_history(logged(study)) == xbo.explain(study)
    assert not get_library_records(caplog)


def test_callback_supports_ask_and_tell():
    study = create_study()
    with ExplainCallback(every=6) as callback:
        for number in range(13):
            trial = study.ask()
            frozen_trial = study.tell(trial, quadratic(trial))
            callback(study, frozen_trial if number % 2 else trial)
    assert get_history_trial_counts(logged(study)) == [6, 12, 13]


def test_callback_keeps_history_per_objective():
    study = create_study(directions=["minimize", "maximize"])
    with ExplainCallback(every=10) as callback:
        study.optimize(two_objectives, n_trials=20, callbacks=[callback])
    first, (second,) = callback.latest, callback.latest.others
    assert drop_history(first) == xbo.explain_each(study)
    top_names = [
        [next(iter(snapshot.shapley_values)) for snapshot in result.history]
        for result in (first, second)
    ]
    assert top_names == [["x", "x"], ["y", "y"]]
    with ExplainCallback(objective=1) as single_objective_callback:
        study.optimize(two_objectives, n_trials=1, callbacks=[single_objective_callback])
    assert (
        get_history_trial_counts(single_objective_callback.latest),
        single_objective_callback.latest.others,
    ) == ([10, 20, 21], ())


def test_resumed_study_extends_history_unless_baseline_changed():
    study = create_study()
    for options, expected in [({}, [8]), ({}, [8, 16]), ({"baseline": {"x": 1.0}}, [24])]:
        with ExplainCallback(**options) as callback:
            study.optimize(quadratic, n_trials=8, callbacks=[callback])
        assert get_history_trial_counts(logged(study)) == expected


def test_callback_supports_reuse_copy_and_pickle():
    callback = ExplainCallback(every=6)
    create_study().optimize(quadratic, n_trials=12, callbacks=[callback])
    for instance in (copy.deepcopy(callback), pickle.loads(pickle.dumps(callback)), callback):
        create_study().optimize(quadratic, n_trials=6, callbacks=[instance])
        assert get_history_trial_counts(instance.latest) == [6]


@pytest.mark.parametrize(
    "invalid_options",
    [
        {"every": 0},
        {"every": "10"},
        {"evry": 10},
        {"seed": -1},
        {"surrogate": "tree"},
        {"direction": "up"},
        {"baseline": [1]},
        {"budget": float("nan")},
        {"objective": quadratic},
        {"space": {"x": (0, 1)}},
        {"executor": 4},
        {"folder": "gs://bucket"},
        {"folder": __file__},
        {"artifact_store": "artifacts"},
    ],
    ids=lambda invalid_options: next(iter(invalid_options)),
)
def test_constructor_rejects_invalid_options(invalid_options):
    with pytest.raises(OptionError, match=next(iter(invalid_options))):
        ExplainCallback(**invalid_options)
