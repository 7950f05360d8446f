"""Recognizes the files of tools that have no source, and says how to export them to a table."""

import re
from collections.abc import Collection
from itertools import chain, islice
from pathlib import Path

_HEADER_BYTES = 4096
# Metadata files that are inspected in one directory. Time bound.
_MAX_METADATA_FILES = 20
_MLFLOW_TABLES = {"experiments", "runs", "params", "metrics"}
_AX_CLIENT = re.compile(r'\s*\{\s*"_type":\s*"(\w+)",\s*"experiment":\s*\{\s*"__type"')
_AX_EXPERIMENT = re.compile(r'\s*\{\s*"__type":\s*"\w*Experiment"')

# In a table, these columns would be hyperparameters, and these statuses would count as complete.
_AX_CLEANUP = (
    ".drop(columns=['generation_node', 'generation_method', 'status_reason', 'fail_reason'], "
    "errors='ignore').replace({'trial_status': {'EARLY_STOPPED': 'pruned', 'ABANDONED': 'failed'}})"
)


def describe_foreign_path(path: Path) -> str | None:
    """Return what the existing `path` is and how to export it, as a predicate; None if unknown."""
    if path.is_dir():
        return _describe_mlflow_directory(path.resolve())
    header = _read_header(path)
    if match := _AX_CLIENT.match(header):
        module, name = (
            ("ax.service.ax_client", "AxClient")
            if match[1] == "AxClient" or b"_enforce_sequential_optimization" in path.read_bytes()
            else ("ax.api.client", "Client")
        )
        method = "summarize" if name == "Client" else "get_trials_data_frame"
        frame = f"{name}.load_from_json_file({str(path)!r}).{method}(){_AX_CLEANUP}"
        return _format_export("an Ax snapshot", f"from {module} import {name}; {frame}")
    if _AX_EXPERIMENT.match(header):
        statement = "from ax.storage.json_store.load import load_experiment"
        frame = f"load_experiment({str(path)!r}).to_df(){_AX_CLEANUP}"
        return _format_export("an Ax experiment", f"{statement}; {frame}")
    return None


def describe_foreign_database(tables: Collection[str], path: Path | None) -> str | None:
    """Return what a database is and how to export it, as a predicate; None if it is unknown.

    Args:
        tables: The names of its tables.
        path: Its SQLite file; None for a server, whose URL may contain a password.
    """
    if not _MLFLOW_TABLES.issubset(tables):
        return None
    uri = repr(f"sqlite:///{path.resolve().as_posix()}") if path else "DATABASE_URL"
    return _format_mlflow_export("an MLflow database", "import mlflow", uri, None)


def _describe_mlflow_directory(path: Path) -> str | None:
    """Recognize an MLflow store, one of its experiments or runs, or the parent of `mlruns`."""
    patterns = ("meta.yaml", "*/meta.yaml", "mlruns/*/meta.yaml")
    files = chain(*(islice(path.glob(pattern), _MAX_METADATA_FILES) for pattern in patterns))
    for file in files:
        header = _read_header(file)
        if "experiment_id:" in header and re.search("artifact_(location|uri):", header):
            experiment = file.parent if "artifact_location:" in header else file.parent.parent
            # Recent versions refuse to open a directory without this variable.
            setup = "import os, mlflow; os.environ['MLFLOW_ALLOW_FILE_STORE'] = 'true'"
            uri = repr(experiment.parent.as_uri())
            experiment_id = experiment.name if path.is_relative_to(experiment) else None
            return _format_mlflow_export("an MLflow directory", setup, uri, experiment_id)
    return None


def _read_header(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES).decode(errors="replace")


def _format_mlflow_export(kind: str, setup: str, uri: str, experiment_id: str | None) -> str:
    code = f"{setup}; mlflow.set_tracking_uri({uri}); mlflow.search_runs"
    if experiment_id:
        return _format_export(kind, f"{code}([{experiment_id!r}])")
    remark = " (for one experiment, pass experiment_names=[...] to search_runs instead)"
    return _format_export(kind, f"{code}(search_all_experiments=True)", remark)


def _format_export(kind: str, code: str, remark: str = "") -> str:
    """Complete `code`, which ends with a DataFrame expression, to a line that writes a CSV file."""
    return (
        f"is {kind}, which is not read directly. Export it with this line of Python{remark}, and "
        f"pass trials.csv:\n{code}.to_csv('trials.csv', index=False)"
    )
