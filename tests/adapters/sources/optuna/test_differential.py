"""The SQLite and journal readers against Optuna's own loaders, on generated histories."""

import math
import random
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from tests.adapters.sources.optuna.test_storages import open_storage, populate_study
from xbo_adapters.errors import SourceError
from xbo_adapters.sources import load
from xbo_adapters.sources.optuna import rdb
from xbo_adapters.sources.optuna.convert import read_stored_study

pytestmark = pytest.mark.filterwarnings("ignore:::optuna", "ignore:.*(deprecated|out of range)")

DISTRIBUTIONS = [
    FloatDistribution(0, 1),
    FloatDistribution(0, 2, step=0.5),
    FloatDistribution(1, 9, log=True),
    IntDistribution(1, 5),
    IntDistribution(1, 8, log=True),
    CategoricalDistribution([None, "a", 1.5]),
    CategoricalDistribution([None, "a"]),
    CategoricalDistribution([math.nan, True]),
]
VALUES = [0.5, -2.0, math.inf, -math.inf]
STUDY_NAMES = ["first", "second"]


def apply_random_operation(storage, trial_ids, rng):
    """Call the storage directly, as racing workers do; Optuna rejects many of these calls."""
    study_id = storage.get_study_id_from_name(name := rng.choice(STUDY_NAMES))
    values = rng.choices(VALUES, k=STUDY_NAMES.index(name) + 1)
    trial_id = rng.choice(trial_ids[name][-3:] or [999])
    param, distribution = rng.choice("abcd"), rng.choice(DISTRIBUTIONS)
    match rng.choice(["create"] * 2 + ["param"] * 6 + ["state"] * 3 + ["add", "report", "attrs"]):
        case "create":
            template = rng.choice([None, create_trial(state=TrialState.WAITING)])
            trial_ids[name].append(storage.create_new_trial(study_id, template))
        case "add":
            params = {param: distribution.to_external_repr(1.0)}
            template = create_trial(
                values=values, params=params, distributions={param: distribution}
            )
            trial_ids[name].append(storage.create_new_trial(study_id, template))
        case "param":
            if param not in storage.get_trial(trial_id).params:
                storage.set_trial_param(trial_id, param, 1.0, distribution)
        case "state":
            state = rng.choice(list(TrialState)[:4])
            has_values = state in (TrialState.COMPLETE, TrialState.PRUNED)
            storage.set_trial_state_values(trial_id, state, values if has_values else None)
        case "report":
            storage.set_trial_intermediate_value(trial_id, rng.randrange(3), values[0])
        case "attrs":
            storage.set_study_system_attr(study_id, "study:metric_names", ["x", "y"][: len(values)])
            storage.set_trial_user_attr(trial_id, "size", rng.random())
            storage.set_trial_system_attr(trial_id, "constraints", [rng.random() - 0.5])


def write_history(path, seed, operation_count):
    """Write a history through two workers, and return the number of rejected operations."""
    rng, trial_ids = random.Random(seed), {name: [] for name in STUDY_NAMES}
    workers = [optuna.storages.get_storage(open_storage(path)) for _ in range(2)]
    deleted_id = workers[0].create_new_study([StudyDirection.MAXIMIZE], "first")
    workers[0].create_new_trial(deleted_id)
    workers[0].delete_study(deleted_id)
    for index, name in enumerate(STUDY_NAMES * 2):
        with suppress(optuna.exceptions.DuplicatedStudyError):
            workers[index // 2].create_new_study([StudyDirection.MINIMIZE] * (index + 1), name)
    rejected_count = 0
    for _ in range(operation_count):
        try:
            apply_random_operation(rng.choice(workers), trial_ids, rng)
        except (ValueError, KeyError, RuntimeError, AssertionError):
            rejected_count += 1
    return rejected_count


def describe_study(study):
    """Describe what a `Run` is built from; it needs curves only if a trial was pruned."""
    has_pruner = any(trial.state == "PRUNED" for trial in study.trials)
    trials = [
        replace(
            trial,
            values=tuple(trial.values),
            params=sorted(trial.params.items()),
            domains=sorted(trial.domains.items()),
            intermediate_values=sorted(trial.intermediate_values.items()) if has_pruner else [],
        )
        for trial in study.trials
    ]
    return study.directions, study.system_attrs, list(map(repr, trials))


def assert_readers_agree(path):
    for name in STUDY_NAMES:
        expected = optuna.load_study(study_name=name, storage=open_storage(path))
        assert describe_study(read_stored_study(path, name)) == describe_study(
            read_stored_study(expected, name)
        )


@pytest.mark.parametrize("seed", range(2))
def test_sqlite_reader_matches_optuna(tmp_path, seed):
    assert write_history(tmp_path / "study.db", seed, 150) > 10
    assert_readers_agree(tmp_path / "study.db")


@pytest.mark.parametrize("seed", range(10))
def test_journal_reader_matches_optuna(tmp_path, seed):
    path = tmp_path / "study.log"
    assert write_history(path, seed, 200) > 10
    content = path.read_bytes()
    for variant in (content, content[:-1], content[:-20], content[:-20] + b"\n"):
        path.write_bytes(variant)
        assert_readers_agree(path)
    path.write_bytes(content[:-20] + b"\n" + content.splitlines(keepends=True)[-1])
    with pytest.raises(ValueError, match=r"line \d"):
        optuna.load_study(study_name="first", storage=open_storage(path))
    with pytest.raises(SourceError, match="damaged"):
        read_stored_study(path, "first")


@pytest.mark.parametrize("is_connected", [True, False])
def test_sqlite_reader_tolerates_writer_that_reconnects(tmp_path, monkeypatch, is_connected):
    """The writer changes the sidecar files just after the reader has chosen how to open them."""
    path = tmp_path / "study.db"
    populate_study(source := open_storage(tmp_path / "source.db"))
    with closing(sqlite3.connect(source.removeprefix("sqlite:///"))) as connection:
        connection.execute("VACUUM INTO ?", [str(path)])
    writers, names, choose_uri_query = [], [], rdb._choose_uri_query

    def toggle_writer():
        if writers:
            return writers.pop().close()
        names.append(f"update {len(names)}")
        writers.append(sqlite3.connect(path, isolation_level=None))
        writers[0].execute("PRAGMA journal_mode=WAL")
        return writers[0].execute("UPDATE studies SET study_name = ?", names[-1:])

    def choose_then_toggle(path):
        query = choose_uri_query(path)
        toggle_writer()
        return query

    for _ in range(2 + is_connected):
        toggle_writer()
    monkeypatch.setattr(rdb, "_choose_uri_query", choose_then_toggle)
    assert load(path).name == names[-1]
    for writer in writers:
        writer.close()
