import csv
import gc
import io
import json
import os
import subprocess
import sys

import xbo_plugins as xbo
from xbo_plugins.cli import main
from xbo_plugins.cli.demo import run_demo_search


def test_suggest_prints_and_saves_full_precision(run_cli, database, tmp_path):
    expected = xbo.Explainer(database, baseline={"x": 0}).suggest(3)
    arguments = ("suggest", database, "-n", 3, "--baseline", "x=0")
    result = run_cli(*arguments, "-o", "next.csv", "-o", "next.json")
    assert "#3" in result.out and "#4" not in result.out
    rows = csv.DictReader((tmp_path / "next.csv").read_text().splitlines())
    assert [{name: float(cell) for name, cell in row.items()} for row in rows] == expected
    assert json.loads((tmp_path / "next.json").read_text()) == expected
    assert run_cli(*arguments, "--json").json == expected


def test_demo_explains_conditional_search(run_cli, tmp_path):
    document = run_cli("demo", "--trials", 16, "--seed", 1, "--json", "-o", "demo.html").json
    assert document["counts"]["complete"] == 16
    assert (
        document["best"]["value"]
        == run_demo_search(16, seed=1).best_value
        > document["baseline"]["value"]
    )
    assert {entry["name"]: entry["parents"] for entry in document["hyperparameters"]}["C"] == [
        "model"
    ]
    assert [file.name for file in tmp_path.iterdir()] == ["demo.html"]


def test_main_without_arguments_lists_commands(run_cli):
    assert {"explain", "suggest", "demo"} <= set(run_cli().out.split())
    assert run_cli("--version").out == f"xbo-plugins {xbo.__version__}\n"


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "xbo_plugins", "explain", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported_modules and not imported_modules & {
        "numpy",
        "pandas",
        "ConfigSpace",
        "plotly",
    }


def test_output_handles_ascii_encoding_and_closed_pipe(database, tmp_path):
    saved_path = xbo.explain(database).save(tmp_path / "saved.json")
    command = [sys.executable, "-m", "xbo_plugins", "explain", saved_path, "-q"]
    result = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (result.returncode, result.stderr) == (0, b"") and rb"\u2192" in result.stdout

    reader, writer = os.pipe()
    os.close(reader)
    report_path = tmp_path / "report.html"
    result = subprocess.run([*command, "-o", report_path], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr == b"" and report_path.exists()


def test_main_with_arguments_preserves_process_state(database, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", stdout)
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    gc_threshold = gc.get_threshold()
    assert main(["explain", str(database), "--quiet"]) == 0
    assert sys.stdout is stdout and stdout.errors == "strict"
    assert sys.excepthook is sys.__excepthook__
    assert gc.get_threshold() == gc_threshold
