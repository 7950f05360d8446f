import json
from dataclasses import dataclass

import optuna
import pytest

from tests.plugins.report.searches import create_study, evaluate_two_objectives
from xbo_plugins.cli import main


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """Return a function that runs `xbo` in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XBO_TRACEBACK", raising=False)

    def run_command(*arguments):
        capsys.readouterr()
        return CommandResult(main(list(map(str, arguments))), *capsys.readouterr())

    return run_command


def _make_quadratic(scale):
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return scale * (5 * (x - 0.9) ** 2 + (y - 0.1) ** 2)

    return objective


@pytest.fixture(scope="session")
def multi_study_database(tmp_path_factory):
    """A database of three studies of one quadratic, at scales of 1, 2 and 30."""
    path = tmp_path_factory.mktemp("studies") / "studies.db"
    for name, scale in {"small": 1, "double": 2, "large": 30}.items():
        _save_study(create_study(_make_quadratic(scale), 20, name), path)
    return path


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    return _save_study(
        create_study(_make_quadratic(1), 20), tmp_path_factory.mktemp("one") / "study.db"
    )


@pytest.fixture(scope="session")
def two_objective_database(tmp_path_factory):
    study = create_study(evaluate_two_objectives, 20, metrics=("error", "size"))
    return _save_study(study, tmp_path_factory.mktemp("two") / "study.db")


@pytest.fixture(scope="session")
def swapped_objective_database(tmp_path_factory):
    study = create_study(
        lambda trial: evaluate_two_objectives(trial)[::-1], 20, metrics=("size", "error")
    )
    return _save_study(study, tmp_path_factory.mktemp("swapped") / "study.db")


def _save_study(study, path):
    optuna.copy_study(
        from_study_name=study.study_name,
        from_storage=study._storage,
        to_storage=f"sqlite:///{path}",
    )
    return path
