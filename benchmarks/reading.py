"""How long each source takes to read: `python -m benchmarks.reading`."""

import gc
import json
import sqlite3
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import FloatDistribution, IntDistribution, distribution_to_json

from benchmarks.tables import print_table
from xbo_adapters.sources import load

TRIAL_COUNTS = (1_000, 10_000, 100_000)
REPEAT_COUNT = 2
MAX_LAYERS = 6
DISTRIBUTIONS = {"n_layers": IntDistribution(1, MAX_LAYERS)}
DISTRIBUTIONS |= {f"x{index}": FloatDistribution(0, 1) for index in range(5)}
DISTRIBUTIONS |= {f"dropout_{layer}": FloatDistribution(0, 1) for layer in range(MAX_LAYERS)}
SERIALIZED_DISTRIBUTIONS = {
    name: distribution_to_json(distribution) for name, distribution in DISTRIBUTIONS.items()
}


def generate_trials(trial_count):
    """Return (parameters, value) pairs with twelve hyperparameters, five of them conditional."""
    rng = np.random.default_rng(0)
    floats = list(DISTRIBUTIONS)[1:]
    return [
        (
            {"n_layers": layer_count} | dict(zip(floats[: 5 + layer_count], row, strict=False)),
            row[0],
        )
        for layer_count, row in zip(
            rng.integers(1, MAX_LAYERS + 1, trial_count).tolist(),
            rng.random((trial_count, len(floats))).tolist(),
            strict=True,
        )
    ]


def create_live_study(trials, directory):
    study = optuna.create_study()
    study.add_trials(
        optuna.create_trial(
            params=params, distributions={name: DISTRIBUTIONS[name] for name in params}, value=value
        )
        for params, value in trials
    )
    return study


def write_database(trials, directory):
    """Insert the trials with SQL, because Optuna's API would take an hour."""
    path = directory / "study.db"
    optuna.create_study(storage=f"sqlite:///{path}")
    with closing(sqlite3.connect(path)) as connection, connection:
        for row, (params, value) in enumerate(trials):
            connection.execute(
                "INSERT INTO trials VALUES (?, ?, 1, 'COMPLETE', NULL, NULL)", (row, row)
            )
            connection.execute(
                "INSERT INTO trial_values VALUES (NULL, ?, 0, ?, 'FINITE')", (row, value)
            )
            connection.executemany(
                "INSERT INTO trial_params VALUES (NULL, ?, ?, ?, ?)",
                [
                    (row, name, number, SERIALIZED_DISTRIBUTIONS[name])
                    for name, number in params.items()
                ],
            )
    return path


def write_journal(trials, directory):
    def iter_log_entries():
        yield {"op_code": 0, "study_name": "study", "directions": [1]}
        for row, (params, value) in enumerate(trials):
            yield {"op_code": 4, "study_id": 0}
            for name, number in params.items():
                param = {"param_name": name, "param_value_internal": number}
                yield {
                    "op_code": 5,
                    "trial_id": row,
                    **param,
                    "distribution": SERIALIZED_DISTRIBUTIONS[name],
                }
            yield {"op_code": 6, "trial_id": row, "state": 1, "values": [value]}

    with (directory / "study.log").open("w") as file:
        file.writelines(json.dumps(log) + "\n" for log in iter_log_entries())
    return directory / "study.log"


def create_frame(trials, directory):
    return pd.DataFrame([params | {"loss": value} for params, value in trials])


def write_csv(trials, directory):
    create_frame(trials, directory).to_csv(directory / "trials.csv", index=False)
    return directory / "trials.csv"


SOURCES = {
    "Live study": create_live_study,
    "SQLite file": write_database,
    "Journal file": write_journal,
    "DataFrame": create_frame,
    "CSV file": write_csv,
}


def measure_source(create_source, trials):
    with TemporaryDirectory() as directory:
        source = create_source(trials, Path(directory))
        return min(measure_load(source, len(trials)) for _ in range(REPEAT_COUNT))


def measure_load(source, trial_count):
    gc.collect()
    start = time.process_time()
    run = load(source, direction="minimize")
    seconds = time.process_time() - start
    assert (len(run.records), len(run.space.conditions)) == (trial_count, MAX_LAYERS - 1)
    return seconds


def iter_rows(trials):
    for name, create_source in SOURCES.items():
        seconds = [measure_source(create_source, trials[:size]) for size in TRIAL_COUNTS]
        growth = ", ".join(f"{larger / smaller:.1f}×" for smaller, larger in pairwise(seconds))
        yield name, *(f"{duration:.2f}" for duration in seconds), growth


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    header = ["CPU seconds", *(f"{size:,} trials" for size in TRIAL_COUNTS), "Growth"]
    print_table(header, iter_rows(generate_trials(max(TRIAL_COUNTS))))


if __name__ == "__main__":
    main()
