"""Read-only access to Optuna's relational storage, for every schema version and SQL dialect.

Optuna's `RDBStorage` creates and upgrades tables, so this module issues bulk queries instead.
Trials are read before their parameters and values. A finished trial is immutable, so the result
is consistent without a lock that would block a running search.
"""

import json
import math
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from urllib.parse import parse_qs, unquote

from xbo_adapters.errors import (
    MAX_TRIALS,
    OptionError,
    SourceError,
    check_size,
    import_extra,
    redact_passwords,
    wrap_parse_errors,
)
from xbo_adapters.sources._foreign import describe_foreign_database
from xbo_adapters.sources.optuna.reader import (
    STUDY_ATTRIBUTE_KEYS,
    DomainCache,
    StoredStudy,
    StoredTrial,
    compute_duration,
    select_study_name,
)

_Result = TypeVar("_Result")

_LOCK_TIMEOUT_SECONDS = 30
# Reads that create no sidecar file, before falling back to SQLite's own locking protocol.
_MAX_PASSIVE_READS = 4
# The result codes of opening a WAL database while its writer connects or disconnects.
_TRANSIENT_CODES = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
)
# Longer user attributes are not numbers, and can hold megabytes of predictions.
_MAX_SCALAR_LENGTH = 64
_REQUIRED_TABLES = {"studies", "trials", "trial_params"}
_INFINITIES = {"INF_POS": math.inf, "INF_NEG": -math.inf}
_LIST_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"


def is_sqlite(path: Path) -> bool:
    """Return whether the file at `path` is a SQLite database."""
    # SQLite reads the header: closing a descriptor opened here would release this process's
    # POSIX locks on the file.
    return path.stat().st_size > 1 and _probe_header(path, "immutable=1") != sqlite3.SQLITE_NOTADB


def check_sqlite_tables(path: Path) -> None:
    """Raise SourceError unless the SQLite file at `path` is readable and has Optuna's tables."""
    _check_tables(_read_snapshot(path, _list_tables), f"The database {str(path)!r}", path)


def _list_tables(connection: sqlite3.Connection) -> list[str]:
    return [name for (name,) in connection.execute(_LIST_TABLES)]


def _check_tables(tables: Collection[str], location: str, path: Path | None = None) -> None:
    if missing_tables := sorted(_REQUIRED_TABLES.difference(tables)):
        if description := describe_foreign_database(tables, path):
            raise SourceError(f"{location} {description}")
        raise SourceError(
            f"{location} is not an Optuna storage: it lacks the tables {missing_tables}. "
            "Pass the search's storage, or load a table of trials as a DataFrame."
        )


def read_sqlite(path: Path, study_name: str | None) -> StoredStudy:
    """Read study `study_name`, or the only study if None, from the SQLite file at `path`."""
    location = f"The database {str(path)!r}"

    def read_study(connection: sqlite3.Connection) -> StoredStudy:
        _check_tables(tables := _list_tables(connection), location, path)
        return _read_tables(connection.cursor(), tables, study_name, location)

    return _read_snapshot(path, read_study)


def read_url(url: str, study_name: str | None) -> StoredStudy:
    """Read study `study_name`, or the only study if None, from the SQLAlchemy `url`."""
    scheme, _, address = url.partition("://")
    if scheme.partition("+")[0] == "sqlite":
        return read_sqlite(_parse_sqlite_address(address), study_name)
    sqlalchemy = import_extra("sqlalchemy", "optuna")
    # The URL may contain a password, so it is in no message. A driver's exception can quote it,
    # so errors are raised outside the handlers, where they have no `__context__`.
    location, engine = f"The {scheme} database", None
    try:
        parsed = sqlalchemy.make_url(url)
        # After an unescaped "@", the rest of a password would be sent out as the host name.
        if not (parsed.password and "@" in f"{parsed.host}{parsed.database}"):
            engine = sqlalchemy.create_engine(parsed, poolclass=sqlalchemy.NullPool)
    except ImportError as error:
        raise SourceError(f"{location} needs a driver ({error}). Install it with pip.") from error
    except (sqlalchemy.exc.ArgumentError, ValueError):
        pass
    if engine is None:
        raise SourceError(
            f"The {scheme}:// address is not a database URL. Pass the storage URL given to Optuna, "
            "with the special characters of its password percent-encoded."
        )
    try:
        with engine.connect() as connection, wrap_parse_errors(location):
            tables = sqlalchemy.inspect(connection).get_table_names()
            return _read_tables(connection.connection.cursor(), tables, study_name, location)
    except (sqlalchemy.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())
    if password := parsed.password:
        cause = cause.replace(password, "***")
    raise SourceError(f"{location} cannot be read ({cause}). Check the URL.")


def _parse_sqlite_address(address: str) -> Path:
    """Return the existing file named by `address`, the part of a URL after `sqlite://`."""
    name, _, query = address.removeprefix("/").partition("?")
    if parse_qs(query).get("uri"):
        name = name.removeprefix("file:")
    for path in (Path(name), Path(unquote(name)), Path(address.removeprefix("/"))):
        if path.is_file():
            return path
    name = redact_passwords(name)
    raise FileNotFoundError(f"There is no database file {name!r}. Check the path in the URL.")


def _read_snapshot(path: Path, read: Callable[[sqlite3.Connection], _Result]) -> _Result:
    """Call `read` on a connection to `path` that sees every committed transaction.

    The way to open a database without creating sidecar files depends on which of them exist. A
    writer can change that at any moment, so a read during which the files changed is repeated.
    """
    location, path = f"The database {str(path)!r}", path.resolve()
    try:
        for _ in range(_MAX_PASSIVE_READS):
            signature, query = _get_file_signature(path), _choose_uri_query(path)
            try:
                result = _read_with_query(path, query, read, location)
            except (sqlite3.Error, SourceError, OptionError, FileNotFoundError) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                is_unchanged = _get_file_signature(path) == signature
                if code == sqlite3.SQLITE_BUSY or (is_unchanged and code not in _TRANSIENT_CODES):
                    raise
                continue
            is_locked = query is not None and query.startswith("mode=ro")
            if is_locked or _get_file_signature(path) == signature:
                return result
        # A writer is active, and removes the sidecar files when it disconnects.
        return _read_with_query(path, "mode=ro", read, location)
    except sqlite3.Error as error:
        raise SourceError(
            f"{location} cannot be read ({error}). If it is damaged, restore it from a copy."
        ) from error


def _read_with_query(
    path: Path, query: str | None, read: Callable[[sqlite3.Connection], _Result], location: str
) -> _Result:
    """Call `read` on `path` opened with the URI `query`; if it is None, on a recovered copy."""
    with ExitStack() as stack:
        if query is None:
            directory = stack.enter_context(TemporaryDirectory())
            for file in (path, Path(f"{path}-wal"), Path(f"{path}-journal")):
                if file.exists():
                    shutil.copyfile(file, Path(directory, file.name))
            path, query = Path(directory, path.name), "mode=rw"
        with _open_connection(path, query) as connection, wrap_parse_errors(location):
            return read(connection)


def _get_file_signature(path: Path) -> dict[str, tuple[int, int, int]]:
    """Return the inode, size and modification time of `path` and its existing sidecar files."""
    signature = {}
    for suffix in ("", "-wal", "-shm", "-journal"):
        with suppress(FileNotFoundError):
            status = Path(f"{path}{suffix}").stat()
            signature[suffix] = status.st_ino, status.st_size, status.st_mtime_ns
    return signature


def _choose_uri_query(path: Path) -> str | None:
    """Return the URI query that opens `path` in place; None if a crash requires recovery."""
    if Path(f"{path}-wal").exists():
        return "mode=ro&readonly_shm=1" if Path(f"{path}-shm").exists() else None
    # Only a WAL database refuses to open without locks. No process has it open, and a normal
    # connection would create its two sidecar files.
    if _probe_header(path, "mode=ro&nolock=1") == sqlite3.SQLITE_CANTOPEN:
        return "immutable=1"
    return None if _probe_header(path, "mode=ro") == sqlite3.SQLITE_READONLY_ROLLBACK else "mode=ro"


def _probe_header(path: Path, query: str) -> int:
    """Return SQLite's result code for reading the header of `path` with the URI `query`."""
    try:
        with _open_connection(path, query) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode
    return sqlite3.SQLITE_OK


def _open_connection(path: Path, query: str) -> closing[sqlite3.Connection]:
    uri = f"{path.resolve().as_uri()}?{query}"
    return closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_TIMEOUT_SECONDS))


def _read_tables(
    cursor: Any, tables: Collection[str], study_name: str | None, location: str
) -> StoredStudy:
    """Read one study through a DB-API `cursor`; `location` names the database in errors."""
    _check_tables(tables, location)
    studies = {row["study_name"]: row for row in _select_rows(cursor, "studies ORDER BY study_id")}
    name = select_study_name(list(studies), study_name)
    study_filter = f"WHERE study_id = {int(studies[name]['study_id'])}"
    # Before Optuna 2.4, the direction was a column of `studies` and the value one of `trials`.
    objectives = [studies[name]]
    if "study_directions" in tables:
        objectives = [*_select_rows(cursor, f"study_directions {study_filter} ORDER BY objective")]
    trials = _read_trials(cursor, study_filter)
    trial_filter = f"WHERE trial_id IN (SELECT trial_id FROM trials {study_filter})"
    if "trial_values" in tables:
        _add_values(cursor, trial_filter, trials)
    has_pruned_trials = any(trial.state == "PRUNED" for trial in trials.values())
    if has_pruned_trials and "trial_intermediate_values" in tables:
        _add_intermediate_values(cursor, trial_filter, trials)
    _add_params(cursor, trial_filter, trials)
    _add_attributes(cursor, trial_filter, trials)
    keys = ", ".join(f"'{key}'" for key in STUDY_ATTRIBUTE_KEYS)
    rows = _select_rows(cursor, f"study_system_attributes a {study_filter} AND a.key IN ({keys})")
    system_attrs = {row["key"]: json.loads(row["value_json"]) for row in rows}
    directions = [objective["direction"] for objective in objectives]
    return StoredStudy(name, directions, system_attrs, list(trials.values()))


def _select_rows(cursor: Any, selection: str) -> Iterator[dict[str, Any]]:
    """Select all columns, for tables whose columns differ between schema versions."""
    cursor.execute(f"SELECT * FROM {selection}")
    columns = [column[0] for column in cursor.description]
    return (dict(zip(columns, row, strict=True)) for row in cursor)


def _read_trials(cursor: Any, study_filter: str) -> dict[int, StoredTrial]:
    rows = _select_rows(cursor, f"trials {study_filter} ORDER BY trial_id")
    trials = {}
    for number, row in zip(range(MAX_TRIALS + 1), rows, strict=False):
        values = [] if row.get("value") is None else [row["value"]]
        duration = compute_duration(row.get("datetime_start"), row.get("datetime_complete"))
        trials[row["trial_id"]] = StoredTrial(
            row.get("number", number), row["state"], values, duration=duration
        )
    check_size(trial_count=len(trials))
    return trials


def _add_values(cursor: Any, trial_filter: str, trials: dict[int, StoredTrial]) -> None:
    for row in _select_rows(cursor, f"trial_values {trial_filter} ORDER BY trial_id, objective"):
        if trial := trials.get(row["trial_id"]):
            trial.values = (*trial.values, _parse_value(row, "value"))


def _add_intermediate_values(
    cursor: Any, trial_filter: str, trials: dict[int, StoredTrial]
) -> None:
    for row in _select_rows(cursor, f"trial_intermediate_values {trial_filter}"):
        if trial := trials.get(row["trial_id"]):
            trial.intermediate_values[row["step"]] = _parse_value(row, "intermediate_value")


def _parse_value(row: dict[str, Any], column: str) -> float:
    value = _INFINITIES.get(row.get(f"{column}_type", ""), row[column])
    return math.nan if value is None else value


def _add_params(cursor: Any, trial_filter: str, trials: dict[int, StoredTrial]) -> None:
    domains = DomainCache()
    # The unary plus stops SQLite from using the index, which would require sorting every row.
    cursor.execute(
        "SELECT trial_id, param_name, param_value, distribution_json FROM trial_params "
        f"{trial_filter.replace('WHERE ', 'WHERE +', 1)} ORDER BY param_id"
    )
    interned_names: dict[str, str] = {}
    for trial_id, name, value, distribution in cursor:
        if trial := trials.get(trial_id):
            trial.set_param(interned_names.setdefault(name, name), value, domains[distribution])


def _add_attributes(cursor: Any, trial_filter: str, trials: dict[int, StoredTrial]) -> None:
    query = f"SELECT trial_id, a.key, value_json FROM trial_{{}}_attributes a {trial_filter} AND "
    cursor.execute(
        query.format("system") + "(a.key = 'fixed_params' OR SUBSTR(a.key, 1, 11) = 'constraints')"
    )
    for trial_id, key, text in cursor:
        if trial := trials.get(trial_id):
            trial.system_attrs[key] = json.loads(text)
    cursor.execute(query.format("user") + f"LENGTH(value_json) <= {_MAX_SCALAR_LENGTH}")
    for trial_id, key, text in cursor:
        if trial := trials.get(trial_id):
            trial.user_attrs[key] = json.loads(text)
