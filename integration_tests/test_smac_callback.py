"""`ExplainCallback` and `verify` on real SMAC runs."""

import os
import time
from itertools import count

import pytest
from ConfigSpace import ConfigurationSpace
from smac import AlgorithmConfigurationFacade, MultiFidelityFacade, RandomFacade, Scenario
from smac.runhistory import StatusType

import xbo_plugins as xbo
from integration_tests.smac_searches import create_facade, run_trials
from tests.plugins.optuna.studies import drop_history, get_history_trial_counts, get_library_records
from xbo_adapters.errors import SourceError
from xbo_adapters.trial import VERIFICATION_TAG
from xbo_plugins.explainer import objectives
from xbo_plugins.integration import verification
from xbo_plugins.integration.verification import TrialSetupError
from xbo_plugins.smac import ExplainCallback, logged, narrow, verify


def quadratic(config, seed=0):
    return 4 * (config["x"] - 0.1) ** 2 + (config["y"] - 0.8) ** 2


def create_facade_with_callbacks(
    directory, *callbacks, target=quadratic, components=None, **settings
):
    space = ConfigurationSpace({"x": (0.0, 1.0), "y": (0.0, 1.0), "unused": ["a", "b", None]})
    arguments = {"callbacks": list(callbacks), **(components or {})}
    settings.setdefault("n_trials", 16)
    return create_facade(
        space, directory, target=target, make_components=lambda _: arguments, **settings
    )


def run_facade(facade):
    facade.optimize()
    return facade


def get_verification_trials(facade):
    rows = facade.runhistory.items()
    return {key: value for key, value in rows if VERIFICATION_TAG in value.additional_info}


@pytest.fixture
def unreachable_error_target(monkeypatch):
    monkeypatch.setattr(verification, "meets_error_target", lambda trust: False)


def test_callback_logs_to_output_directory_and_preserves_trials(tmp_path, caplog):
    facade = run_facade(
        create_facade_with_callbacks(tmp_path / "with", callback := ExplainCallback(every=6))
    )
    reference = run_facade(create_facade_with_callbacks(tmp_path / "without"))
    assert xbo.load(facade).records == xbo.load(reference).records
    assert get_history_trial_counts(callback.latest) == [6, 12, 16]
    assert drop_history(callback.latest) == xbo.explain(facade) == xbo.explain(tmp_path / "with")
    assert logged(facade) == logged(tmp_path / "with") == callback.latest
    assert (facade.scenario.output_directory / "xbo/report.html").is_file()
    assert not get_library_records(caplog)


def test_callback_extends_history_on_resume_but_not_overwrite(tmp_path):
    def ask_and_tell(trial_count, overwrite):
        with ExplainCallback() as callback:
            space = ConfigurationSpace({"x": (0.0, 1.0), "y": (0.0, 1.0)})
            scenario = Scenario(space, "search", tmp_path, deterministic=True)
            facade = RandomFacade(
                scenario, quadratic, callbacks=[callback], overwrite=overwrite, logging_level=False
            )
            run_trials(facade, lambda trial: quadratic(trial.config), trial_count)
        return get_history_trial_counts(logged(facade))

    assert ask_and_tell(6, overwrite=True) == [6]
    assert ask_and_tell(3, overwrite=False) == [6, 9]
    assert ask_and_tell(12, overwrite=True) == [12]


def test_callback_explains_each_objective(tmp_path):
    def compute_costs(config, seed=0):
        return {"size": config["x"], "error": config["y"]}

    facade = create_facade_with_callbacks(
        tmp_path, ExplainCallback(), target=compute_costs, objectives=["size", "error"]
    )
    first = logged(run_facade(facade))
    top_ranked = {
        e.objective: next(iter(e.tunability.shapley_values)) for e in (first, *first.others)
    }
    assert top_ranked == {"size": "x", "error": "y"}


def test_callback_logs_errors_once_and_propagates_interrupt(tmp_path, caplog, monkeypatch):
    callback = ExplainCallback(every=2, baseline={"mistyped": 1})
    assert (
        run_facade(
            create_facade_with_callbacks(tmp_path, callback, n_trials=10)
        ).runhistory.finished
        == 10
    )
    assert len(get_library_records(caplog)) == 1

    def interrupt(*_):
        raise KeyboardInterrupt

    facade = create_facade_with_callbacks(tmp_path, callback := ExplainCallback(every=5))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(objectives, "fit_objectives", interrupt)
        facade.optimize()
    assert xbo.load(tmp_path).counts == callback.explanation.counts == {"complete": 5}


def test_verify_exceeds_n_trials_and_saves(tmp_path, unreachable_error_target):
    facade = run_facade(create_facade_with_callbacks(tmp_path))
    before = xbo.Explainer(facade)
    result = verify(facade, n_trials=5)
    assert [value.status for value in get_verification_trials(facade).values()] == [
        StatusType.SUCCESS
    ] * 5
    first = dict(
        facade.runhistory.get_config(next(iter(get_verification_trials(facade))).config_id)
    )
    assert first == pytest.approx(before.suggest(verification.VERIFICATION_SETTINGS.batch_size)[0])
    assert result == xbo.explain(facade) == xbo.explain(tmp_path)
    assert result.baseline.config == before.baseline.config
    assert facade.runhistory.running == 0


def test_verify_tolerates_crashes_and_saves_trials_before_interrupt(
    tmp_path, unreachable_error_target
):
    errors = iter([None] * 16 + [None, ValueError, None, KeyboardInterrupt])

    def evaluate_or_raise(config, seed=0):
        if error := next(errors):
            raise error
        return quadratic(config)

    facade = run_facade(create_facade_with_callbacks(tmp_path, target=evaluate_or_raise))
    running_trial = facade.ask()
    with pytest.raises(KeyboardInterrupt):
        verify(facade)
    assert xbo.load(tmp_path).counts == {"complete": 18, "failed": 1, "running": 1}
    assert facade.runhistory.get_running_trials() == [running_trial]


def test_verify_runs_at_explained_budget(tmp_path, unreachable_error_target):
    def evaluate_at_budget(config, seed=0, budget=None):
        return quadratic(config) + 1 / budget

    settings = {
        "facade_class": MultiFidelityFacade,
        "min_budget": 1,
        "max_budget": 9,
        "n_trials": 24,
    }
    facade = run_facade(
        create_facade_with_callbacks(tmp_path, target=evaluate_at_budget, **settings)
    )
    budget = xbo.Explainer(facade).budget
    assert verify(facade, n_trials=3).budget == budget
    assert [key.budget for key in get_verification_trials(facade)] == [budget] * 3


def test_verify_cycles_instances_with_search_seeds(tmp_path, unreachable_error_target):
    def evaluate_on_instance(config, instance, seed=0):
        return quadratic(config) + int(instance)

    settings = {"instances": ["0", "5"], "instance_features": {"0": [0], "5": [5]}}
    settings |= {
        "facade_class": AlgorithmConfigurationFacade,
        "deterministic": False,
        "n_trials": 24,
    }
    facade = run_facade(
        create_facade_with_callbacks(tmp_path, target=evaluate_on_instance, **settings)
    )
    used = {(key.instance, key.seed) for key in facade.runhistory}
    verify(facade, n_trials=4)
    assert sorted(key.instance for key in get_verification_trials(facade)) == ["0", "0", "5", "5"]
    assert {(key.instance, key.seed) for key in get_verification_trials(facade)} <= used


def test_verify_requires_facade(tmp_path):
    with pytest.raises(SourceError, match="target function"):
        verify(tmp_path)


def test_callback_and_verify_support_dask_workers(tmp_path, unreachable_error_target, caplog):
    from distributed import Client

    def evaluate_with_process_id(config, seed=0):
        return 4 * (config["x"] - 0.1) ** 2, {"process": os.getpid()}

    cluster = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with Client(n_workers=2, threads_per_worker=1, **cluster) as client:
        callback, components = ExplainCallback(every=6), {"dask_client": client}
        facade = run_facade(
            create_facade_with_callbacks(
                tmp_path, callback, target=evaluate_with_process_id, components=components
            )
        )
        assert get_history_trial_counts(logged(facade)) == [6, 12, 16]
        assert drop_history(logged(facade)) == xbo.explain(facade)
        result = verify(facade, n_trials=2)
        workers = set(client.run(os.getpid).values())
    assert [
        value.additional_info["process"] in workers
        for value in get_verification_trials(facade).values()
    ] == [True] * 2
    assert drop_history(callback.explanation) == result
    assert not get_library_records(caplog)


def test_verify_and_narrow_use_dask_client_and_scattered_data(
    tmp_path, unreachable_error_target, caplog
):
    from distributed import Client

    def evaluate_with_data(config, data_to_scatter, seed=0):
        return data_to_scatter["scale"] * quadratic(config)

    data = {"data_to_scatter": {"scale": 2.0}}
    cluster = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **cluster) as client:
        facade = create_facade_with_callbacks(
            tmp_path,
            target=evaluate_with_data,
            components={"dask_client": client},
            facade_class=RandomFacade,
        )
        facade.optimize(**data)
        assert verify(facade, n_trials=2).counts == {"complete": 16}
        assert "data_to_scatter" in get_library_records(caplog)[0].getMessage()
        assert verify(facade, n_trials=2, **data).counts == {"complete": 18}
        narrowed = narrow(facade, n_trials=2)
        warm_start_count = len(narrowed.runhistory)
        narrowed.optimize(**data)
        assert xbo.load(narrowed).counts == {"complete": warm_start_count + 2}
    with pytest.raises(SourceError, match="client is closed"):
        verify(facade, **data)


def test_verify_adds_no_trial_if_target_cannot_be_called(tmp_path):
    def evaluate_with_extra_argument(config, dataset, seed=0):
        return quadratic(config)

    facade = create_facade_with_callbacks(tmp_path, target=evaluate_with_extra_argument)
    run_trials(facade, lambda trial: quadratic(trial.config), 8)
    with pytest.raises(TrialSetupError, match=r"missing 1 required.*'dataset'"):
        verify(facade)
    assert len(facade.runhistory) == 8


def test_verify_crash_and_duration_do_not_block_later_search(
    tmp_path, unreachable_error_target, monkeypatch
):
    call_counter, real_time = count(), time.time

    def crash_after_an_hour_once(config, seed=0):
        if next(call_counter) == 0:
            monkeypatch.setattr(time, "time", lambda: real_time() + 3600)
            raise MemoryError
        return quadratic(config)

    facade = create_facade_with_callbacks(
        tmp_path, target=crash_after_an_hour_once, n_trials=12, walltime_limit=1800
    )
    run_trials(facade, lambda trial: quadratic(trial.config), 10)
    facade.optimizer._start_time = time.time()  # Ask and tell do not start the clock.
    verify(facade, n_trials=2)
    assert xbo.load(run_facade(facade)).counts == {"complete": 13, "failed": 1}
