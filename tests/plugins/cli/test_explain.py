import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import ConfigurationSpace
from sklearn.svm import SVR

import xbo_plugins as xbo
from xbo_plugins._utils.validation import Options

TABLE_ARGUMENTS = ("table.csv", "--objective", "yield", "--direction", "maximize")


@pytest.fixture
def table_file(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"heat": rng.uniform(20, 80, 30), "a=b": rng.choice(["1x", "off"], 30)})
    frame["yield"] = frame.heat / 10 + 2 * (frame["a=b"] == "off")
    frame.to_csv(tmp_path / "table.csv", index=False)


def get_shapley_values(document, game="tunability"):
    return document[game]["shapley_values"]


def test_explain_prints_result_to_stdout_and_progress_to_stderr(run_cli, database):
    result = run_cli("explain", database)
    assert (result.status, result.out) == (0, f"{xbo.explain(database)}\n")
    assert result.err == "Explaining loss over 20 trials...\n"
    assert run_cli("explain", f"sqlite:///{database}", "--quiet") == type(result)(0, result.out, "")


def test_explain_json_matches_python_save(run_cli, database, tmp_path):
    saved = xbo.explain(database).save(tmp_path / "python.json")
    assert run_cli("explain", database, "--json").json == json.loads(saved.read_text())


def test_explain_writes_every_format_and_preserves_source(run_cli, database, tmp_path):
    original = database.read_bytes()
    names = ["out.csv", "out.html", "out.json", "out.md"]
    result = run_cli("explain", database, *(f"--output={name}" for name in names))
    assert sorted(file.name for file in tmp_path.iterdir()) == names
    assert database.read_bytes() == original and "Saved out.csv, out.html" in result.err
    loaded = xbo.Explanation.load("out.json")
    assert (tmp_path / "out.md").read_text(encoding="utf-8") == loaded.to_markdown()
    assert (tmp_path / "out.csv").read_text(encoding="utf-8") == loaded.to_csv()
    assert run_cli("explain", "out.json", "-o", "again.html").out == result.out
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "out.html").read_bytes()


def test_every_python_option_has_flag(run_cli):
    flags = {"--" + name.replace("_", "-") for name in {*Options.__annotations__} - {"executor"}}
    for command in ("explain", "suggest"):
        assert flags <= set(run_cli(command, "--help").out.split())


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--seed", "3"], {"seed": 3}),
        (["--surrogate", "forest"], {"surrogate": "forest"}),
        (["--surrogate", "SVR"], {"surrogate": SVR()}),
        (["--baseline", "x=0", "--baseline", "y=.9"], {"baseline": {"x": 0, "y": 0.9}}),
        (["--baseline", '{"x": 0.1}'], {"baseline": {"x": 0.1}}),
        (["--baseline", "start.json"], {"baseline": {"y": 1}}),
        *(
            (["--space", name], {"space": ConfigurationSpace({"x": (0.0, 2.0), "y": (0.0, 1.0)})})
            for name in ("space.json", "space.yaml")
        ),
    ],
    ids=lambda value: " ".join(value),
)
def test_flag_matches_python_option(run_cli, database, tmp_path, flags, options):
    (tmp_path / "start.json").write_text('{"y": 1}')
    if "space" in options:
        options["space"].to_json(tmp_path / "space.json")
        options["space"].to_yaml(tmp_path / "space.yaml")
    document = run_cli("explain", database, "--json", *flags).json["tunability"]
    expected = xbo.Explainer(database, **options).tunability()
    assert document["shapley_values"] == expected.shapley_values
    assert expected != xbo.Explainer(database).tunability()


def test_table_takes_objective_direction_and_baseline_from_flags(run_cli, table_file):
    document = run_cli("explain", *TABLE_ARGUMENTS, "--baseline", "a=b=1x", "--json").json
    assert (document["objective"], document["direction"]) == ("yield", "maximize")
    assert document["baseline"]["config"]["a=b"] == "1x"
    assert get_shapley_values(document)["a=b"] == pytest.approx(2, rel=0.15)


def test_budget_flag_selects_fidelity(run_cli, data_directory):
    source = data_directory / "runs" / "keras_tuner" / "hyperband-cyp"
    assert run_cli("explain", source, "--budget", 4, "--json").json["budget"] == 4


def test_game_flags_add_games(run_cli, database):
    flags = ["--game", "mistunability", "--game", "sensitivity", "--game", "optimizer-bias"]
    flags += ["--optimizer", "random", "--optimizer-trials", 2]
    result, explainer = (
        run_cli("explain", database, *flags, "-o", "out.json"),
        xbo.Explainer(database),
    )
    assert xbo.Explanation.load("out.json").games == {
        "mistunability": explainer.mistunability(),
        "sensitivity": explainer.sensitivity(),
        "optimizer_bias": explainer.optimizer_bias("random", n_trials=2),
    }
    for title in (
        "What can degrade the objective",
        "What moves the objective",
        "What the optimizer misses",
    ):
        assert title in result.out


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--rule-option", "tolerance=0.4"], {"tolerance": 0.4}),
        (["--rules=paper", "--rule-option=threshold=0.1"], {"method": "paper", "threshold": 0.1}),
    ],
)
def test_rule_flags_set_rule_options(run_cli, database, flags, options):
    run_cli("explain", database, *flags, "-o", "out.json")
    explainer = xbo.Explainer(database)
    assert xbo.Explanation.load("out.json").rules == explainer.rules(**options) != explainer.rules()


@pytest.mark.parametrize(
    ("flags", "is_replayed"),
    [
        ([], False),
        (["--history"], True),
        (["-o", "report.html"], True),
        (["-o", "report.html", "--no-history"], False),
    ],
)
def test_history_is_computed_on_request_or_for_html(run_cli, database, flags, is_replayed):
    document = run_cli("explain", database, "--json", *flags).json
    last = [snapshot["shapley_values"] for snapshot in document["history"][-1:]]
    assert last == [get_shapley_values(document)] * is_replayed


def test_html_report_omits_history_without_trial_order(run_cli, data_directory, tmp_path):
    source = data_directory / "runs" / "keras_tuner" / "old-autokeras-greedy"
    assert run_cli("explain", source, "-o", "report.html", "--json").json["history"] == []


def test_explain_covers_each_objective_unless_one_is_chosen(run_cli, two_objective_database):
    first = run_cli("explain", two_objective_database, "--json").json
    (second,) = first["others"]
    assert (first["objective"], next(iter(get_shapley_values(first)))) == ("error", "x")
    assert (second["objective"], next(iter(get_shapley_values(second)))) == ("size", "y")
    for choice in ("size", 1):
        chosen = run_cli("explain", two_objective_database, "--objective", choice, "--json").json
        assert chosen == second | {"format_version": 1}


def test_multi_study_error_lists_study_names(run_cli, multi_study_database):
    result = run_cli("explain", multi_study_database)
    assert result.status == 1
    assert all(word in result.err for word in ("'small'", "'double'", "'large'", "--study"))
    assert (
        run_cli("explain", multi_study_database, "--study", "large", "--json").json["name"]
        == "large"
    )


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--aggregate", "median"], {"aggregate": "median"}),
        (["--normalize"], {"normalize": True}),
    ],
)
def test_multiple_studies_match_across(run_cli, multi_study_database, flags, options):
    names = ("small", "double", "large")
    document = run_cli(
        "explain", multi_study_database, *(f"--study={name}" for name in names), "--json", *flags
    ).json
    multi_run = xbo.across(
        [xbo.Explainer(multi_study_database, study=name) for name in names], **options
    )
    assert get_shapley_values(document) == multi_run.tunability().shapley_values
    assert get_shapley_values(document, "ablation") == multi_run.ablation().shapley_values


def test_multi_run_result_saves_every_format_and_reloads(run_cli, database, tmp_path):
    shutil.copy(database, "copy.db")
    outputs = [f"--output=out.{suffix}" for suffix in ("html", "md", "csv", "json")]
    result = run_cli("explain", database, "copy.db", "--game", "sensitivity", *outputs)
    assert result.out.startswith("2 searches") and "copy.db" in result.out
    single_run_values = xbo.Explainer(database).tunability().shapley_values
    frame = pd.read_csv("out.csv", index_col="hyperparameter")
    assert frame.tunability.to_dict() == pytest.approx(single_run_values) and "sensitivity" in frame
    for name in ("out.html", "out.md"):
        text = (tmp_path / name).read_text(encoding="utf-8")
        assert "What moves the objective" in text and str(database.parents[1]) not in text
    assert run_cli("explain", "out.json", "-o", "again.html").out == result.out
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "out.html").read_bytes()


def test_multi_run_groups_objectives_by_name(
    run_cli, two_objective_database, swapped_objective_database, database
):
    first = run_cli("explain", two_objective_database, swapped_objective_database, "--json").json
    for objective_document, name in zip((first, *first["others"]), ("error", "size"), strict=True):
        assert [search["objective"] for search in objective_document["searches"]] == [name, name]
    assert "share no objective" in run_cli("explain", two_objective_database, database).err
    assert (
        "objectives differ"
        in run_cli("explain", two_objective_database, database, "--objective", 0).out
    )


def test_worker_processes_preserve_results(run_cli, multi_study_database):
    arguments = ["explain", str(multi_study_database), "--study=small", "--study=large", "--json"]
    command = [sys.executable, "-m", "xbo_plugins", *arguments, "--jobs=2"]
    result = subprocess.run(command, capture_output=True, check=True, timeout=600)
    assert json.loads(result.stdout) == run_cli(*arguments).json
