"""Several callback workers on a real PostgreSQL server, which the test starts on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import optuna
import pytest

import xbo_plugins as xbo
from integration_tests.processes import (
    TIMEOUT_SECONDS,
    find_free_port,
    make_script_arguments,
    read_output,
    start_process,
)
from tests.end_to_end.test_passwords import list_messages
from tests.plugins.optuna.studies import create_study, get_history_trial_counts, quadratic
from xbo_adapters.errors import SourceError
from xbo_plugins.optuna import logged, narrow, verify

PASSWORD = "S3cret"
WORKER_TIME_ZONES = ("UTC0", "JST-9", "NPT-5:45")
TRIALS_PER_WORKER = 12


def find_binary_directory():
    candidates = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not (initdb := next(filter(None, candidates), None)):
        pytest.skip("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    return Path(initdb).resolve().parent


@pytest.fixture(scope="module")
def url():
    pytest.importorskip("psycopg")
    binaries, port = find_binary_directory(), find_free_port()
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's directories.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:

        def run_program(name, *arguments):
            command = [binaries / name, "--pgdata", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, timeout=TIMEOUT_SECONDS)

        Path(directory, "password").write_text(PASSWORD)
        for path in (directory, Path(directory, "password")) if user else ():
            shutil.chown(path, user)
        authentication = ["--username=xbo", "--pwfile=password", "--auth=scram-sha-256"]
        run_program("initdb", *authentication, "--no-sync", "--no-locale", "--encoding=UTF8")
        settings = f"-h 127.0.0.1 -p {port} -F -c unix_socket_directories="
        run_program("pg_ctl", "start", "--wait", "--log=log", "-o", settings)
        try:
            yield f"postgresql+psycopg://xbo:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "stop", "--wait", "--mode=immediate")


def test_callback_workers_build_one_history(url, tmp_path):
    optuna.create_study(study_name="workers", storage=url)
    code = f"""
        import optuna
        from tests.plugins.optuna.studies import quadratic
        from xbo_plugins.optuna import ExplainCallback

        study = optuna.load_study(study_name="workers", storage={url!r})
        store = optuna.artifacts.FileSystemArtifactStore(".")
        with ExplainCallback(every=10, artifact_store=store) as callback:
            study.optimize(quadratic, {TRIALS_PER_WORKER}, callbacks=[callback])
    """
    with ExitStack() as stack:
        workers = [
            stack.enter_context(start_process(make_script_arguments(code), tmp_path, TZ=zone))
            for zone in WORKER_TIME_ZONES
        ]
        assert not "".join(map(read_output, workers))
    study = optuna.load_study(study_name="workers", storage=url)
    explanation, expected = logged(study), xbo.explain(url, study="workers")
    assert (
        explanation.counts
        == expected.counts
        == {"complete": len(WORKER_TIME_ZONES) * TRIALS_PER_WORKER}
    )
    assert explanation.tunability.shapley_values == expected.tunability.shapley_values
    counts = get_history_trial_counts(explanation)
    assert len(counts) > 1 and counts == sorted(set(counts))
    assert len(optuna.artifacts.get_all_artifact_meta(study)) == len(list(tmp_path.iterdir())) == 2


def test_url_reads_verified_and_narrowed_studies(url):
    def objective(trial):
        trial.set_user_attr("size", trial.number)
        return quadratic(trial)

    study = create_study(objective, 20, study_name="source", storage=url)
    verify(study, objective, 2)
    narrowed = narrow(url, study="source", storage=url)
    narrowed.optimize(objective, 2)
    for live in (study, narrowed):
        for options in (
            {},
            {"objective": "duration"},
            {"objective": "size", "direction": "maximize"},
        ):
            actual = xbo.load(url, study=live.study_name, **options)
            expected = xbo.load(live, **options)
            assert (actual.space, actual.records) == (expected.space, expected.records)


def test_rejected_login_omits_password(url):
    with pytest.raises(SourceError, match="authentication failed") as error_info:
        xbo.load(url.replace(PASSWORD, f"wrong{PASSWORD}"))
    assert PASSWORD not in " ".join(list_messages(error_info.value))
