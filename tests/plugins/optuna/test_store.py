"""What the callback logs to a study, a directory, an artifact store and the dashboard."""

import json
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
from optuna.artifacts import Backoff, FileSystemArtifactStore, get_all_artifact_meta

import xbo_plugins as xbo
from tests.plugins.optuna.studies import (
    create_study,
    get_history_trial_counts,
    get_library_records,
    quadratic,
)
from xbo_adapters.errors import SourceError
from xbo_adapters.sources.optuna.internals import get_system_attrs, set_system_attr
from xbo_plugins.optuna import ExplainCallback, logged, store
from xbo_plugins.optuna.store import SUMMARY_KEY, build_summary

FIXTURE = Path(__file__).with_name("logged_format_1.json")


def run_search(study, trial_count, **options):
    with ExplainCallback(**options) as callback:
        study.optimize(quadratic, n_trials=trial_count, callbacks=[callback])
    return callback.latest


@pytest.fixture(scope="module")
def explanation():
    return xbo.explain(create_study(trial_count=25))


def test_explanation_round_trips_through_storage_and_directory(tmp_path, disable_dashboard):
    url = f"sqlite:///{tmp_path}/db"
    result = run_search(create_study(storage=url), 20, folder=tmp_path / "new" / "results")
    study = optuna.load_study(study_name=None, storage=url)
    assert (
        logged(study) == result == xbo.Explanation.load(tmp_path / "new/results/explanation.json")
    )
    assert "<html" in (tmp_path / "new/results/report.html").read_text(encoding="utf-8")
    summary = study.user_attrs[SUMMARY_KEY]
    assert (summary["format_version"], summary["trials"]) == (1, 20)
    assert summary["objectives"][0]["tunability"] == result.tunability.shapley_values


def test_logged_error_names_remedy():
    with pytest.raises(SourceError, match=r"xbo\.explain"):
        logged(create_study(trial_count=3))
    with pytest.raises(SourceError, match="load_study"):
        logged("study.db")


def test_logged_reads_format_1():
    study = create_study()
    for key, value in json.loads(FIXTURE.read_text()).items():
        set_system_attr(study, key, value)
    assert get_history_trial_counts(logged(study)) == [6, 12]
    assert next(iter(logged(study).tunability.shapley_values)) == "x"


def test_summary_fits_mysql_attribute_with_long_names():
    def long_name_objective(trial):
        return sum(trial.suggest_float("学" * 3000 + str(index), 0, 1) for index in range(3))

    summary = build_summary(xbo.explain(create_study(long_name_objective, 25)))
    assert len(json.dumps(summary, allow_nan=False)) < 60_000
    assert len(summary["objectives"][0]["tunability"]) == 1


def test_interrupted_write_keeps_previous_result(explanation, monkeypatch):
    monkeypatch.setattr(store, "_CHUNK_LENGTH", 2000)
    study = create_study()
    for name in ("oldest", "good"):
        store.write_explanation(study, replace(explanation, name=name))
    keys, set_attribute = set(get_system_attrs(study)), study._storage.set_study_system_attr
    for write_limit in range(len(keys) // 2 - 1):
        remaining_writes = iter(range(write_limit))
        study._storage.set_study_system_attr = lambda *args, remaining_writes=remaining_writes: (
            next(remaining_writes),
            set_attribute(*args),
        )
        with pytest.raises(StopIteration):
            store.write_explanation(study, replace(explanation, name="torn"))
        assert logged(study).name == "good"
    assert write_limit > 1
    assert set(get_system_attrs(study)) == keys


def test_older_result_does_not_replace_newer_one(disable_dashboard, monkeypatch):
    study = create_study()
    initial_result = run_search(study, 10)
    concurrent_result = replace(
        initial_result,
        counts={"complete": 99},
        history=(replace(initial_result.history[0], trials=99),),
    )
    write = store.write_explanation

    def write_after_concurrent_result(study, explanation):
        write(study, concurrent_result)
        write(study, explanation)

    monkeypatch.setattr(store, "write_explanation", write_after_concurrent_result)
    for trial_count in (
        11,
        12,
    ):  # A initial_result result arrives during the write, then before it.
        assert get_history_trial_counts(run_search(study, 1))[-1] == trial_count
        assert logged(study) == concurrent_result
        assert study.user_attrs[SUMMARY_KEY]["trials"] == 99


@pytest.mark.parametrize("wrap_store", [lambda artifact_store: artifact_store, Backoff])
def test_artifacts_are_replaced_in_place(wrap_store, tmp_path, disable_dashboard):
    study = create_study()
    result = run_search(
        study, 12, every=6, artifact_store=wrap_store(FileSystemArtifactStore(tmp_path))
    )
    artifact_ids = {meta.filename: meta.artifact_id for meta in get_all_artifact_meta(study)}
    assert set(artifact_ids) == {"explanation.json", "report.html"}
    assert {file.name for file in tmp_path.iterdir()} == set(artifact_ids.values())
    assert xbo.Explanation.load(tmp_path / artifact_ids["explanation.json"]) == result


def test_failing_writer_does_not_block_others(tmp_path, caplog, disable_dashboard):
    study = create_study()
    (tmp_path / "explanation.json").mkdir()
    result = run_search(study, 12, every=6, folder=tmp_path)
    assert logged(study) == result
    assert (tmp_path / "report.html").is_file()
    assert len(get_library_records(caplog)) == 1


def test_dashboard_keeps_user_note_and_one_figure_set(caplog):
    dashboard = pytest.importorskip("optuna_dashboard")
    study = create_study()
    dashboard.save_note(study, "Mine, **above**.")
    run_search(study, 12)
    plots = {key.split(":")[2] for key in get_system_attrs(study) if ":plot_data:" in key}
    dashboard.save_note(study, dashboard.get_note(study) + "\n\nMine, below.")
    run_search(study, 12)
    note = dashboard.get_note(study)
    assert note.startswith("Mine, **above**.\n\nMine, below.\n\n")
    assert ("12 trials" in note, "24 trials" in note) == (False, True)
    assert {key.split(":")[2] for key in get_system_attrs(study) if ":plot_data:" in key} == plots
    assert plots
    assert not get_library_records(caplog)


def test_note_without_end_marker_keeps_user_text():
    dashboard = pytest.importorskip("optuna_dashboard")
    study = create_study()
    run_search(study, 6)
    without_end = dashboard.get_note(study).rpartition("\n")[0]
    dashboard.save_note(study, f"{without_end}\nMine, below.")
    run_search(study, 1)
    run_search(study, 1)
    assert "Mine, below." in dashboard.get_note(study)
