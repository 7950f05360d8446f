"""Results on a real local Dask cluster equal the serial ones."""

import os

import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster

import xbo_plugins as xbo
from tests.plugins.hypershap.games import create_explainer, make_binary_space, make_unit_cube


@pytest.fixture(scope="module")
def executor(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client.get_executor()


def fit_explainer(seed, **options):
    trials = pd.DataFrame(np.random.default_rng(seed).random((30, 2)), columns=["a", "b"])
    table = trials.assign(loss=(trials.a - 0.3) ** 2 + trials.b)
    return xbo.Explainer(table, objective="loss", direction="minimize", **options)


def test_dask_matches_serial_for_objective_function(executor):
    results = [
        create_explainer(
            lambda x: x.x000 * (1 - x.x000) + x.x001, make_unit_cube(2), executor=backend
        ).tunability()
        for backend in (None, executor)
    ]
    assert results[0] == results[1]


def test_dask_matches_serial_for_optimizer_bias(executor):
    results = [
        fit_explainer(0, executor=e).optimizer_bias("tpe", n_trials=12) for e in (None, executor)
    ]
    assert results[0] == results[1]


@pytest.mark.parametrize("surrogate", ["auto", "forest"])
def test_dask_matches_serial_across_runs(executor, surrogate):
    runs = [fit_explainer(seed, surrogate=surrogate, executor=executor) for seed in range(3)]
    assert xbo.across(runs, executor=executor).tunability() == xbo.across(runs).tunability()


def test_dask_recovers_from_worker_exit(executor, tmp_path):
    client_pid, marker_file = os.getpid(), tmp_path / "died"

    def function(x):
        if os.getpid() != client_pid and not marker_file.exists():
            marker_file.touch()
            os._exit(1)
        return np.sqrt(x.sum(axis=1))

    results = [
        create_explainer(function, make_binary_space(6), executor=e).tunability()
        for e in (None, executor)
    ]
    assert marker_file.exists()
    assert results[0] == results[1]
