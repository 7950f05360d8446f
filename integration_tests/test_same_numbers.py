"""One search gives the same numbers through Python, the command line and a callback."""

import pytest

import xbo_plugins as xbo
from integration_tests.test_keras_tuner_callback import create_tuner, run_tuner
from integration_tests.test_smac_callback import create_facade_with_callbacks, run_facade
from tests.plugins.optuna.studies import create_study, quadratic
from xbo_plugins import keras_tuner, optuna, smac
from xbo_plugins.cli import main

OPTIONS = {"seed": 3, "baseline": {"x": 0.9}}
FLAGS = ["--seed", "3", "--baseline", "x=0.9"]


def run_optuna_search(directory):
    study = create_study(storage=f"sqlite:///{directory}/study.db")
    with optuna.ExplainCallback(every=12, **OPTIONS) as callback:
        study.optimize(quadratic, n_trials=16, callbacks=[callback])
    return study, directory / "study.db", optuna.logged(study)


def run_keras_tuner_search(directory):
    keras_tuner.attach(tuner := create_tuner(directory), every=12, **OPTIONS)
    return run_tuner(tuner), directory, keras_tuner.logged(tuner)


def run_smac_search(directory):
    facade = run_facade(
        create_facade_with_callbacks(directory, smac.ExplainCallback(every=12, **OPTIONS))
    )
    return facade, directory, smac.logged(facade)


def get_results(explanation):
    names = ("tunability", "ablation", "rules", "baseline", "best", "trust")
    return {name: getattr(explanation, name) for name in names}


@pytest.mark.parametrize("search", [run_optuna_search, run_keras_tuner_search, run_smac_search])
def test_python_command_line_and_callback_agree(search, tmp_path):
    live, saved, logged = search(tmp_path)
    assert main(["explain", str(saved), *FLAGS, "-o", str(tmp_path / "result.json")]) == 0
    from_command = xbo.Explanation.load(tmp_path / "result.json")
    assert logged.baseline["x"] == 0.9
    assert (
        get_results(xbo.explain(live, **OPTIONS))
        == get_results(from_command)
        == get_results(logged)
    )
