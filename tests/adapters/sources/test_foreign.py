"""The errors for MLflow and Ax files, which end with the line that exports them."""

import ast
import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from xbo_adapters.errors import SourceError
from xbo_adapters.sources import load


def get_export_line(source, kind):
    with pytest.raises(SourceError, match=f"is {kind}, which") as error:
        load(source)
    line = str(error.value).splitlines()[-1]
    ast.parse(line)
    assert line.endswith(".to_csv('trials.csv', index=False)")
    return line


@pytest.mark.parametrize(
    ("relative_path", "arguments"),
    [
        (".", "search_all_experiments=True"),
        ("mlruns", "search_all_experiments=True"),
        ("mlruns/7", "['7']"),
        ("mlruns/7/abc", "['7']"),
    ],
)
def test_load_gives_the_export_line_of_an_mlflow_directory(tmp_path, relative_path, arguments):
    store = tmp_path / "mlruns"
    (store / "7" / "abc").mkdir(parents=True)
    (store / "7" / "meta.yaml").write_text("artifact_location: x\nexperiment_id: '7'\n")
    (store / "7" / "abc" / "meta.yaml").write_text("artifact_uri: x\nexperiment_id: '7'\n")
    line = get_export_line(tmp_path / relative_path, "an MLflow directory")
    assert f"set_tracking_uri({store.as_uri()!r}); mlflow.search_runs({arguments})" in line


def test_load_gives_the_export_line_of_an_mlflow_database(tmp_path):
    path = tmp_path / "user's.db"
    with closing(sqlite3.connect(path)) as connection:
        for table in ("experiments", "runs", "params", "metrics"):
            connection.execute(f"CREATE TABLE {table} (key TEXT)")
    url = f"sqlite:///{path}"
    for source in (path, url):
        assert f"set_tracking_uri({url!r})" in get_export_line(source, "an MLflow database")


@pytest.mark.parametrize(
    ("class_name", "kind", "call"),
    [
        ("Client", "an Ax snapshot", ".summarize()"),
        ("AxClient", "an Ax snapshot", ".get_trials_data_frame()"),
        (None, "an Ax experiment", ".to_df()"),
    ],
)
def test_load_gives_the_export_line_of_ax_json(tmp_path, class_name, kind, call):
    experiment = {"__type": "Experiment", "name": "search"}
    content = {"_type": class_name, "experiment": experiment} if class_name else experiment
    (path := tmp_path / "search.json").write_text(json.dumps(content))
    assert f"({str(path)!r}){call}" in get_export_line(path, kind)


def test_ax_export_line_writes_a_table_that_loads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "search.json").write_text('{"__type": "Experiment"}')
    frame = pd.DataFrame(  # The columns of `Experiment.to_df`.
        {
            "trial_index": range(12),
            "arm_name": [f"{index}_0" for index in range(12)],
            "trial_status": ["EARLY_STOPPED", "ABANDONED", *["COMPLETED"] * 10],
            "generation_node": ["Sobol"] * 5 + ["MBM"] * 7,
            "loss": [0.1 * (index * 5 % 12) for index in range(12)],
            "x": [index * 7 % 12 / 13 for index in range(12)],
        }
    )
    line = get_export_line("search.json", "an Ax experiment")
    exec(f"frame{line.partition('.to_df()')[2]}", {"frame": frame})
    run = load("trials.csv", objective="loss", direction="minimize")
    assert (set(run.space), run.counts) == ({"x"}, {"complete": 10, "pruned": 1, "failed": 1})


def test_load_does_not_attribute_other_files_to_a_tool(tmp_path):
    (tmp_path / "meta.yaml").write_text("package: example\n")
    for source in (tmp_path, tmp_path / "meta.yaml"):
        with pytest.raises(SourceError, match="is not a search"):
            load(source)
