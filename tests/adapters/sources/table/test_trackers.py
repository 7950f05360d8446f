"""Tracker exports, with the headers that each tool writes."""

import json

import numpy as np
import pandas as pd
import pytest

from xbo_adapters.sources import load

ROW_COUNT = 24
RNG = np.random.default_rng(0)
CONFIGS = pd.DataFrame(
    {
        "lr": 10 ** RNG.uniform(-4, -1, ROW_COUNT),
        "depth": RNG.choice([-1, 4, 8], ROW_COUNT),
        "seed": RNG.integers(1000, size=ROW_COUNT),
    }
)
LOSSES = ((np.log10(CONFIGS.lr) + 2) ** 2).tolist()
NAMES = [f"run-{index}" for index in range(ROW_COUNT)]
TIMES = pd.date_range("2024-01-01", periods=ROW_COUNT, freq="h").astype(str)
DURATIONS = RNG.uniform(5, 90, ROW_COUNT)
RECORDS = CONFIGS.to_dict("records")

EXPORTS = {
    "mlflow.search_runs": CONFIGS.astype(str)
    .add_prefix("params.")
    .assign(
        run_id=[f"{index:032x}" for index in range(7**9, 7**9 + ROW_COUNT)],
        status="FINISHED",
        start_time=TIMES,
        **{"metrics.loss": LOSSES, "metrics.epochs": DURATIONS, "tags.mlflow.runName": NAMES},
    ),
    "MLflow UI": CONFIGS.replace({-1: "'-1"}).assign(
        **{"Start Time": TIMES, "Duration": "5.1s", "Run ID": NAMES[::-1], "Name": NAMES},
        **{"Source Type": "LOCAL", "Source Name": "a.py", "Status": "FINISHED", "loss": LOSSES},
    ),
    "W&B UI": CONFIGS.assign(
        Name=NAMES, State="finished", Created=TIMES, Runtime=DURATIONS, Sweep="x1", loss=LOSSES
    ),
    "W&B API": pd.DataFrame(
        {
            "summary": [{"loss": loss, "_step": 9, "_wandb": {"runtime": 3}} for loss in LOSSES],
            "config": RECORDS,
            "name": NAMES,
        }
    ),
    "W&B API, flattened": CONFIGS.assign(name=NAMES, _runtime=DURATIONS, _step=9, loss=LOSSES),
    "Ray Tune": CONFIGS.add_prefix("config/").assign(
        loss=LOSSES, trial_id=NAMES, time_total_s=DURATIONS, done=False, training_iteration=4
    ),
    "JSON log": pd.DataFrame(
        {"params": map(json.dumps, RECORDS), "loss": LOSSES, "trees": DURATIONS, "run": NAMES}
    ),
}


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize("export", EXPORTS)
def test_export_gives_parameters_and_run_names(tmp_path, export, is_file):
    source = EXPORTS[export].iloc[::-1]
    if is_file:
        source.to_csv(source := tmp_path / "runs.csv")
    run = load(source, objective="loss", direction="minimize")
    assert set(run.space) == {"lr", "depth"} and run.space["depth"].lower == -1
    assert (run.best.trial, run.best.value) == (NAMES[np.argmin(LOSSES)], min(LOSSES))


def test_tracker_runs_without_objective_fail_only_by_status():
    table = EXPORTS["mlflow.search_runs"].copy()
    table.loc[:4, "metrics.loss"] = np.nan
    table.loc[0, "status"] = "FAILED"
    run = load(table, objective="loss", direction="minimize")
    assert run.counts == {"complete": 19, "failed": 1} and run.is_chronological


def test_ray_iterations_are_the_budget_unless_tuned():
    table = EXPORTS["Ray Tune"].assign(training_iteration=[1, 2, 4] * 8)
    assert set(load(table, objective="loss", direction="minimize").trials["budget"]) == {1, 2, 4}
    table["config/epochs"] = table.training_iteration
    run = load(table, objective="loss", direction="minimize")
    assert "epochs" in run.space and "budget" not in run.trials


def test_dict_cells_are_never_evaluated(tmp_path):
    call = f"open({str(tmp_path / 'created')!r}, 'w')"
    cells = [f"{{'x': np.float64({x}), 'net': {{'f': {call}}}}}" for x in (0.5, 1.5, 2.5)]
    run = load({"params": cells, "loss": [3, 1, 2]}, direction="minimize")
    assert run.best.config == {"x": 1.5, "net.f": call}
    assert not list(tmp_path.iterdir())
