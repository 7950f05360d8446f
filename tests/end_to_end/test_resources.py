"""Threads, size limits and compilation: what explaining does to the process around it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import ConfigurationSpace
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits

import xbo_plugins as xbo
from tests.plugins.optuna.studies import create_study, quadratic
from xbo_adapters.errors import MAX_HYPERPARAMETERS, MAX_TRIALS, LimitError


def get_blas_thread_counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@pytest.fixture
def two_threads():
    with threadpool_limits(2, "blas"):
        if get_blas_thread_counts() != {2}:
            pytest.skip("This BLAS cannot use two threads.")
        environment = dict(os.environ)
        yield
        assert get_blas_thread_counts() == {2}
        assert {name for name in os.environ.keys() - environment if "THREADS" in name} == set()


def record_thread_counts_during_fit():
    thread_counts = set()

    class RecordingRidge(Ridge):
        def fit(self, *args, **kwargs):
            thread_counts.update(get_blas_thread_counts())
            return super().fit(*args, **kwargs)

    xbo.Explainer(create_study(quadratic, 20), surrogate=RecordingRidge())
    return thread_counts


def test_fit_limits_blas_to_one_thread_and_restores_it(two_threads):
    assert record_thread_counts_during_fit() == {1}


def test_fit_leaves_blas_unchanged_off_the_main_thread(two_threads):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(record_thread_counts_during_fit).result() == {2}


def test_explain_restores_blas_threads_after_an_error(two_threads):
    with pytest.raises(xbo.XboError):
        xbo.explain(create_study(quadratic, 5), baseline={"typo": 1})


def test_user_objective_runs_with_the_original_blas_threads(two_threads):
    thread_counts = set()

    def function(configs):
        thread_counts.update(get_blas_thread_counts())
        return configs["x"] ** 2

    def objective(trial):
        thread_counts.add(("trial", *get_blas_thread_counts()))
        return quadratic(trial)

    space = ConfigurationSpace({"x": (0.0, 1.0)})
    xbo.Explainer.from_function(function, space, direction="minimize").explain()
    xbo.optuna.verify(create_study(quadratic, 6), objective, 2)
    assert thread_counts == {2, ("trial", 2)}


@pytest.mark.parametrize(
    ("trials", "hyperparameters", "limit"),
    [(MAX_TRIALS + 1, 2, "200,000 trials"), (5, MAX_HYPERPARAMETERS + 1, "limit is 300")],
)
def test_explain_refuses_a_search_past_a_size_limit(trials, hyperparameters, limit):
    cells = np.random.default_rng(0).random((trials, hyperparameters + 1))
    table = pd.DataFrame(cells, columns=[*(f"x{n}" for n in range(hyperparameters)), "loss"])
    with pytest.raises(LimitError, match=limit):
        xbo.explain(table, objective="loss", direction="minimize")


def test_only_the_first_process_compiles_and_prints_a_notice(tmp_path):
    xbo.load(create_study(quadratic, 20)).trials.to_csv(tmp_path / "trials.csv")
    options = ["--objective=value", "--direction=minimize"]
    command = [sys.executable, "-m", "xbo_plugins", "explain", tmp_path / "trials.csv", *options]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (
        subprocess.run(command, env=environment, capture_output=True, check=True) for _ in range(2)
    )
    assert (first.stderr.count(b"compiling"), second.stderr.count(b"compiling")) == (1, 0)
    assert first.stdout == second.stdout
