"""Callback behaviour that needs a subprocess: imports, exit, SIGKILL and concurrent workers."""

import signal
from contextlib import ExitStack

import optuna
import pytest

import xbo_plugins as xbo
from integration_tests.processes import (
    find_free_port,
    make_script_arguments,
    read_output,
    run_process,
    start_process,
    wait_for_port,
)
from tests.plugins.optuna.studies import drop_history, get_history_trial_counts
from xbo_adapters.errors import SourceError
from xbo_plugins import keras_tuner
from xbo_plugins.optuna import logged

PRELUDE = """
import os, signal, sys
from tests.plugins.optuna.studies import quadratic, create_study
from xbo_plugins.optuna import ExplainCallback
"""


def make_optuna_script(code):
    return ["-c", PRELUDE + make_script_arguments(code)[1]]


def load_saved_study(directory):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{directory}/db")


def test_frameworks_import_lazily_and_missing_one_names_extra(tmp_path):
    code = """
        import sys
        import xbo_plugins.keras_tuner, xbo_plugins.optuna, xbo_plugins.smac
        from xbo_adapters.errors import MissingExtraError

        for name in ("optuna", "keras_tuner", "smac"):
            assert name not in sys.modules
            sys.modules[name] = None
            package = getattr(xbo_plugins, name)
            for public_name in package.__all__:
                try:
                    getattr(package, public_name)
                    assert public_name == "logged"
                except MissingExtraError as error:
                    assert f"xbo-plugins[{name.replace('_', '-')}]" in str(error)
    """
    run_process(make_script_arguments(code), tmp_path)


def test_callback_defers_heavy_imports_and_keeps_global_state(tmp_path):
    code = """
        import logging, random, numpy

        def get_global_state():
            return random.getstate(), str(numpy.random.get_state()), logging.root.handlers[:]

        study, callback = create_study(), ExplainCallback(folder="results")
        before = get_global_state()
        study.optimize(quadratic, n_trials=50, callbacks=[callback])
        assert not {"pandas", "numba", "ConfigSpace", "plotly"} & set(sys.modules)
        assert callback.explanation.counts == {"complete": 50}
        assert get_global_state() == before
    """
    assert run_process(make_optuna_script(code), tmp_path) == ""


def test_first_update_leaves_objective_random_draws_unchanged(tmp_path):
    code = """
        import random

        def run_search(create_callbacks):
            random.seed(0)
            study = create_study()
            objective = lambda trial: quadratic(trial) + random.random()
            study.optimize(objective, n_trials=12, callbacks=create_callbacks())
            return [trial.value for trial in study.trials]

        assert "sklearn" not in sys.modules
        expected = run_search(list)
        assert run_search(lambda: [ExplainCallback(every=6, surrogate="forest")]) == expected
        assert "sklearn" in sys.modules
    """
    assert run_process(make_optuna_script(code), tmp_path) == ""


def test_exit_handler_logs_final_explanation(tmp_path):
    code = """
        study = create_study(storage="sqlite:///db")
        study.optimize(quadratic, n_trials=15, callbacks=[ExplainCallback(folder="results")])
    """
    assert run_process(make_optuna_script(code), tmp_path) == ""
    study = load_saved_study(tmp_path)
    assert drop_history(logged(study)) == xbo.explain(study)
    assert (tmp_path / "results/report.html").is_file()


def test_exit_handler_skips_keyboard_interrupt_and_deleted_study(tmp_path):
    search = 'study = create_study(storage="sqlite:///db")\n'
    search += "study.optimize(quadratic, 5, callbacks=[ExplainCallback()])\n"
    assert run_process(make_optuna_script(search + 'os.remove("db")'), tmp_path) == ""
    assert not list(tmp_path.iterdir())
    run_process(
        make_optuna_script(search + "raise KeyboardInterrupt"),
        tmp_path,
        expected_status=-signal.SIGINT,
    )
    with pytest.raises(SourceError, match="No explanation"):
        logged(load_saved_study(tmp_path))


def test_kill_during_write_keeps_previous_result(tmp_path):
    code = """
        def truncate_and_kill(file):
            os.ftruncate(file, 99)
            os.kill(os.getpid(), signal.SIGKILL)

        def kill_on_next_write(study, trial):
            if trial.number == 10:
                os.fsync = truncate_and_kill

        callbacks = [ExplainCallback(every=8, folder="results"), kill_on_next_write]
        create_study(storage="sqlite:///db").optimize(quadratic, n_trials=30, callbacks=callbacks)
    """
    run_process(make_optuna_script(code), tmp_path, expected_status=-signal.SIGKILL)
    assert get_history_trial_counts(
        xbo.Explanation.load(tmp_path / "results/explanation.json")
    ) == [8]
    assert xbo.load(tmp_path / "db").counts == {"complete": 16}
    assert get_history_trial_counts(logged(load_saved_study(tmp_path))) == [8, 16]


def test_processes_on_one_storage_share_history(tmp_path):
    optuna.create_study(study_name="shared", storage=f"sqlite:///{tmp_path}/db")
    code = """
        import optuna

        study = optuna.load_study(study_name="shared", storage="sqlite:///db")
        with ExplainCallback(every=10) as callback:
            study.optimize(quadratic, n_trials=20, callbacks=[callback])
    """
    with ExitStack() as stack:
        workers = [
            stack.enter_context(start_process(make_optuna_script(code), tmp_path)) for _ in range(2)
        ]
        assert [read_output(worker) for worker in workers] == ["", ""]
    study = load_saved_study(tmp_path)
    result = logged(study)
    assert drop_history(result) == xbo.explain(study)
    assert len(get_history_trial_counts(result)) > 2
    assert get_history_trial_counts(result) == sorted(set(get_history_trial_counts(result)))


def test_distributed_keras_tuner_explains_only_on_chief(tmp_path):
    code = """
        import os
        from integration_tests.test_keras_tuner_callback import create_tuner
        from xbo_plugins.keras_tuner import attach

        callback = attach(tuner := create_tuner(".", trial_count=14), every=6)
        tuner.search()
        assert (callback.latest is not None) == (os.environ["KERASTUNER_TUNER_ID"] == "chief")
    """
    port = find_free_port()
    address = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(port)}
    address["no_proxy"] = "127.0.0.1"
    with start_process(
        make_script_arguments(code), tmp_path, KERASTUNER_TUNER_ID="chief", **address
    ) as chief:
        wait_for_port(port, chief)
        with start_process(
            make_script_arguments(code), tmp_path, KERASTUNER_TUNER_ID="tuner0", **address
        ) as worker:
            read_output(worker)
        assert "xbo-plugins could not" not in read_output(chief)
    result = keras_tuner.logged(tmp_path)
    assert get_history_trial_counts(result) == [6, 12, 14]
    assert result.tunability == xbo.explain(tmp_path).tunability
