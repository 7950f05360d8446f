import math
import pickle
import shutil
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing, suppress

import numpy as np
import optuna
import pytest
import sqlalchemy
from optuna.storages.journal import JournalFileBackend

from xbo_adapters import errors
from xbo_adapters.errors import LimitError, OptionError, SeveralStudiesError, SourceError, XboError
from xbo_adapters.sources import load
from xbo_adapters.trial import VERIFICATION_TAG

pytestmark = pytest.mark.filterwarnings(
    "ignore:::optuna", "ignore:.*(experimental|deprecated|out of range)"
)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def open_storage(path):
    if path.suffix == ".db":
        return f"sqlite:///{path}"
    return optuna.storages.JournalStorage(JournalFileBackend(str(path)))


def objective(trial):
    if trial.suggest_categorical("model", ["svm", None, (1, 2)]) == "svm":
        trial.suggest_float("svm_C", 1e-3, 10, log=True)
    x = trial.suggest_int("x", 0, 20 + 10 * (trial.number > 8), step=2)
    if trial.number == 3:
        trial.report(0.5, 0)
        raise optuna.TrialPruned
    if trial.number == 4:
        raise RuntimeError
    return {5: math.inf, 6: -math.inf}.get(trial.number, x)


def populate_study(storage):
    sampler = optuna.samplers.TPESampler(
        seed=0, n_startup_trials=99, constraints_func=lambda trial: [5 - trial.params["x"]]
    )
    study = optuna.create_study(storage=storage, study_name="main", sampler=sampler)
    with warnings.catch_warnings(action="ignore"):  # set_metric_names is experimental.
        study.set_metric_names(["loss"])
    study.enqueue_trial({"x": 43})
    study.enqueue_trial({"x": 8}, user_attrs={VERIFICATION_TAG: True})
    study.optimize(objective, 16, catch=(RuntimeError,))
    study.add_trial(study.trials[7])
    study.ask().suggest_int("x", 0, 20, step=2)
    study.enqueue_trial({"x": 2})
    return study


def summarize_run(run):
    return run.space, run.records, run.objectives, run.name, run.defaults, run.notes


@pytest.fixture(scope="module", params=["study.db", "study.log"])
def saved_study(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("storage") / request.param
    return path, populate_study(open_storage(path))


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("database") / "study.db"
    populate_study(open_storage(path))
    return path


@pytest.mark.parametrize(
    ("file", "study", "expected_best"),
    [
        ("sqlite-2.10-four-studies/optuna.db", "optuna_ensemble", 0.9763169),
        ("sqlite-3.0-conditional/optuna-prepared.db", None, 0.8598338),
        ("sqlite-3.6-pruned-layers/sample_db.sqlite3", None, 0.946875),
        ("sqlite-4.4-pruned/optuna_study.db", "amp_tune", 0.00069513),
        ("sqlite-4.4-pruned/optuna_study.db", "phase_tune", 8.5667315),
    ],
)
def test_load_reads_public_studies_without_writing(
    data_directory, tmp_path, file, study, expected_best
):
    path = shutil.copyfile(data_directory / "runs" / "optuna" / file, tmp_path / "writable.db")
    before = read_files(tmp_path)
    assert load(path, study=study).best.value == pytest.approx(expected_best, rel=1e-7, abs=5e-9)
    assert read_files(tmp_path) == before


def test_legacy_distributions_keep_scale_and_conditions(data_directory):
    run = load(data_directory / "runs/optuna/sqlite-2.10-four-studies/optuna.db", study="mnist-tf")
    assert run.space["n_units_0"].log and not run.space["n_layers"].log
    assert "n_units_2 are active only if n_layers > 2" in run.notes[0]


def test_live_and_stored_studies_give_equal_runs(saved_study):
    path, study = saved_study
    before = read_files(path.parent)
    run = load(path)
    assert read_files(path.parent) == before
    assert (
        summarize_run(run)
        == summarize_run(load(study))
        == summarize_run(load(populate_study(None)))
    )
    assert (run.objective, run.defaults) == ("loss", {"x": 43})
    assert set(run.counts) >= {"complete", "pruned", "failed", "infeasible", "running"}
    assert [trial.id for trial in run.records if trial.verification] == ["1"]


def test_load_reads_files_without_importing_optuna(saved_study):
    code = (
        "import sys; from xbo_adapters.sources import load; load(sys.argv[1]); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, saved_study[0]], text=True)
    assert not {"optuna", "sqlalchemy"} & set(output.split())


@pytest.mark.parametrize("name", ["a b.db", "why?.db", "#1.db", "100%.db", "a%20b.db", "学習"])
def test_load_accepts_special_characters_in_file_names(database, tmp_path, name):
    path = shutil.copyfile(database, tmp_path / name)
    assert len(load(path).records) == len(load(f"sqlite:///{path}").records) == 19
    assert list(tmp_path.iterdir()) == [path]


def test_load_accepts_sqlite_url_variants(database, monkeypatch):
    monkeypatch.chdir(database.parent)
    for url in (
        "sqlite:///study.db",
        "sqlite+pysqlite:///study.db?timeout=5",
        f"sqlite:///file:{database}?mode=ro&uri=true",
    ):
        assert load(url).name == "main"


def test_load_reads_other_dialects_through_sqlalchemy(database):
    sqlalchemy.dialects.registry.register("mysql.local", "sqlalchemy.dialects.sqlite", "dialect")
    assert summarize_run(load(f"mysql+local:///{database}")) == summarize_run(load(database))


def test_url_error_omits_password():
    with pytest.raises(SourceError, match="not a database URL") as error_info:
        load("mysql+nosuchdriver://user:secret@/db")
    assert "secret" not in str(error_info.value)
    with pytest.raises(SourceError, match="nosuchdialect") as error_info:
        load("nosuchdialect://user:secret@/db")
    assert "secret" not in str(error_info.value)


def test_load_reads_wal_database_without_writing(database, tmp_path):
    directory, crash_directory = tmp_path / "live", tmp_path / "crash_directory"
    directory.mkdir()
    path = shutil.copyfile(database, directory / "study.db")
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode=WAL")
        writer.execute("UPDATE studies SET study_name = 'only in the log'")
        assert load(path).name == "only in the log"
        shutil.copytree(directory, crash_directory)
    for _ in range(2):  # The state after a crash, then the same without the -shm file.
        before = read_files(crash_directory)
        assert load(crash_directory / "study.db").name == "only in the log"
        assert read_files(crash_directory) == before
        (crash_directory / "study.db-shm").unlink(missing_ok=True)
    before = read_files(directory)
    assert load(path).name == "only in the log"
    assert read_files(directory) == before == {"study.db": path.read_bytes()}


def test_load_ignores_uncommitted_transaction(database, tmp_path):
    directory, crash_directory = tmp_path / "live", tmp_path / "crash_directory"
    directory.mkdir()
    with closing(sqlite3.connect(shutil.copyfile(database, directory / "study.db"))) as writer:
        writer.execute("PRAGMA cache_size=1")
        writer.execute("UPDATE studies SET study_name = 'uncommitted'")
        writer.execute("UPDATE trial_params SET distribution_json = zeroblob(50000)")
        shutil.copytree(directory, crash_directory)
    before = read_files(crash_directory)
    assert load(crash_directory / "study.db").name == "main"
    assert read_files(crash_directory) == before


def test_load_reads_single_objective_schema(database, tmp_path):
    path = shutil.copyfile(database, tmp_path / "old.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("""
            ALTER TABLE studies ADD direction DEFAULT 'MINIMIZE';
            ALTER TABLE trials ADD value;
            UPDATE trials SET value =
                (SELECT value FROM trial_values WHERE trial_id = trials.trial_id);
            DROP TABLE study_directions;
            DROP TABLE trial_values;
        """)
    assert load(path).best == load(database).best


@pytest.mark.parametrize("name", ["several.db", "several.log"])
def test_study_option_selects_among_several_studies(run_search, tmp_path, name):
    storage = open_storage(tmp_path / name)
    for trial_count, study in enumerate(["deleted", "first", "second"], 1):
        run_search(
            lambda trial: trial.suggest_float("x", 0, 1),
            trial_count,
            storage=storage,
            study_name=study,
        )
    optuna.delete_study(study_name="deleted", storage=storage)
    with pytest.raises(SeveralStudiesError, match="'first', 'second'") as error_info:
        load(tmp_path / name)
    assert pickle.loads(pickle.dumps(error_info.value)).studies == ("first", "second")
    assert load(tmp_path / name, study="second").counts == {"complete": 3}
    with pytest.raises(OptionError, match="no study 'deleted'"):
        load(tmp_path / name, study="deleted")


def test_load_names_invalid_files_without_writing(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    before = read_files(tmp_path)
    for source in (tmp_path / "shop.db", f"sqlite:///{tmp_path}/shop.db"):
        with pytest.raises(SourceError, match="not an Optuna storage"):
            load(source)
    for source in (tmp_path / "typo.db", f"sqlite:///{tmp_path}/typo.db"):
        with pytest.raises(FileNotFoundError, match="typo"):
            load(source)
    assert read_files(tmp_path) == before


def test_journal_reader_ignores_incomplete_last_line(tmp_path):
    path = tmp_path / "study.log"
    study = populate_study(open_storage(path))
    expected = summarize_run(load(study))
    original_bytes = path.read_bytes()
    for last_line in (b'{"op_code": 4, "worker', b'{"op_code": 4, "wor\n', b'{"a": "\xe5\xad'):
        path.write_bytes(original_bytes + last_line)
        assert summarize_run(load(path)) == expected


def test_load_rejects_too_many_trials(saved_study, monkeypatch):
    monkeypatch.setattr(errors, "MAX_TRIALS", 10)
    with pytest.raises(LimitError):
        load(saved_study[0])


def test_corrupted_file_loads_or_raises_xbo_error(saved_study, tmp_path):
    original_bytes = np.frombuffer(saved_study[0].read_bytes(), np.uint8)
    nonzero_offsets = np.flatnonzero(original_bytes)
    rng = np.random.default_rng(0)
    loaded_count = 0
    for attempt in range(300):
        damaged = (
            original_bytes[: rng.integers(len(original_bytes))]
            if attempt % 4 == 0
            else original_bytes.copy()
        )
        if attempt % 4:
            offsets = rng.choice(nonzero_offsets, rng.integers(1, 12))
            damaged[offsets] = rng.choice(original_bytes[nonzero_offsets], len(offsets))
        (tmp_path / "damaged").write_bytes(damaged.tobytes())
        with suppress(XboError):
            run = load(tmp_path / "damaged")
            loaded_count += math.isfinite(run.best.value) and len(run.trials) > 0
    assert 0 < loaded_count < 300
