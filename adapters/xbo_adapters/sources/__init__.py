"""The source registry: detects what kind of search an input is, and reads it.

Callbacks import this package before their first update, so it defers pandas and ConfigSpace.
"""

import os
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from xbo_adapters.errors import (
    OptionError,
    SeveralStudiesError,
    SourceError,
    redact_passwords,
    wrap_os_errors,
)
from xbo_adapters.request import TABLE_OPTION_NAMES, ReadKeywords, ReadOptions
from xbo_adapters.sources._foreign import describe_foreign_path
from xbo_adapters.sources.record import Source

if TYPE_CHECKING:
    from xbo_adapters.run import Run

# In detection order. To add a source, add the name of its package.
SOURCES: dict[str, Source] = {
    name: import_module(f"{__name__}.{name}").SOURCE
    for name in ("optuna", "keras_tuner", "smac", "ray_tune", "table")
}

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
# SMAC writes to OUTPUT/NAME/SEED, and users also pass the parent of OUTPUT.
_SUBDIRECTORY_PATTERNS = ("*/", "*/*/", "*/*/*/")


def load(source: Any, **keywords: Unpack[ReadKeywords]) -> "Run":
    """Read a search without modifying it.

    Args:
        source: A live search object, a storage URL, a path, a table of trials, or a `Run`.
        **keywords: `objective`, `direction`, `study`, `space`, `hyperparameters` and a table's
            column roles, as documented in `ReadKeywords` and `TableKeywords`.

    Returns:
        The run, with `objective` selected.

    Raises:
        FileNotFoundError: If `source` is a path that does not exist.
        SourceError: If `source` is not a search, or is damaged.
        OptionError: If an option is invalid, or contradicts the source.
    """
    from xbo_adapters.run import Run

    options = ReadOptions(**keywords)
    objective, names, requested = options.objective, options.hyperparameters, options.direction
    if isinstance(source, Run):
        _reject_table_options(options, "A Run")
        run = source if options.space is None else replace(source, space=options.space)
    else:
        with wrap_os_errors():
            record, source = detect_source(source)
            if not record.has_columns:
                _reject_table_options(options, f"A search of {record.display_name}")
            if record.marker_file and isinstance(source, Path):
                source = locate_run_directory(source, record, options.study)
            run = record.read(source, options)
        objective = None if record.selects_objective else objective
        names = None if record.has_columns and options.space is None else names
    run = run if names is None else run.restrict_hyperparameters(names)
    run = run if objective is None else run.select(objective)
    if requested not in (None, run.direction):
        raise OptionError(
            f"The search was run to {run.direction} {run.objective!r}, but "
            f"direction={requested!r} was given. Omit direction."
        )
    return run


def _reject_table_options(options: ReadOptions, subject: str) -> None:
    for name in TABLE_OPTION_NAMES:
        if getattr(options, name):
            raise OptionError(
                f"{subject} is not a table, so {name}= does not apply. Omit it. To explain only "
                "some hyperparameters, pass hyperparameters=."
            )


def detect_source(source: Any) -> tuple[Source, Any]:
    """Find the registered source that accepts an input.

    Args:
        source: A live object, a URL or a path.

    Returns:
        The source's record, and the input with a path converted to an existing `Path`.

    Raises:
        FileNotFoundError: If `source` is a path that does not exist.
        SourceError: If no source accepts the input.
    """
    if isinstance(source, str) and "://" in source:
        return _detect_url_source(source.partition("://")[0]), source
    if isinstance(source, str | os.PathLike):
        source = resolve_existing_path(source)
    is_path = isinstance(source, Path)
    for record in SOURCES.values():
        if (is_path and contains_run(source, record)) or record.detect(source):
            return record, source
    if is_path and (description := describe_foreign_path(source)):
        raise SourceError(f"{str(source)!r} {description}")
    suffix = source.suffix.lower() if is_path else ""
    if suffix in _PICKLE_SUFFIXES:
        raise SourceError(
            f"{str(source)!r} looks like a pickle, which can run code and so is never opened. "
            "If you trust it, unpickle it yourself and pass the object."
        )
    hints = filter(None, (record.rejection_hints.get(suffix) for record in SOURCES.values()))
    *others, last = (record.description for record in SOURCES.values())
    raise SourceError(
        f"{repr(str(source)) if is_path else f'A {type(source).__name__}'} is not a search that "
        f"can be read.{''.join(f' {hint}' for hint in hints)} Pass {'; '.join(others)}; or {last}."
    )


def _detect_url_source(scheme: str) -> Source:
    for record in SOURCES.values():
        if scheme.partition("+")[0].lower() in record.url_schemes:
            return record
    # The message omits the rest of the URL, which may contain a password.
    supported = [name for record in SOURCES.values() for name in record.url_schemes]
    raise SourceError(
        f"The {scheme}:// address is not a database URL. Pass a storage URL with one of the "
        f"schemes {supported}, or download the file and pass its path."
    )


def resolve_existing_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with `~` expanded, or raise FileNotFoundError."""
    # Unlike the methods of `Path`, these functions do not raise on a malformed path.
    expanded = os.path.expanduser(path)  # noqa: PTH111
    if not os.path.exists(expanded):  # noqa: PTH110
        if redact_passwords(expanded) != expanded or re.search(r":[^/\\].*@", expanded):
            raise FileNotFoundError(
                "The path does not exist, and is not shown because it may contain a password. "
                "Pass a storage URL as a string of the form postgresql://user@host/database."
            )
        raise FileNotFoundError(f"There is no file or directory {expanded!r}. Check the path.")
    return Path(expanded)


def contains_run(path: Path, record: Source) -> bool:
    """Return whether `path` is a run directory of `record`, an ancestor, or a JSON file in one."""
    if not (marker := record.marker_file):
        return False
    if path.is_dir():
        return any(file.name == marker for file in _find_marker_files(path))
    return path.suffix == ".json" and (path.name == marker or (path.parent / marker).is_file())


def locate_run_directory(path: Path, record: Source, study: str | None = None) -> Path:
    """Return the single run directory at or below a path.

    Args:
        path: A run directory, a file in one, or an ancestor.
        record: A source with a `marker_file`.
        study: Selects among several runs, by consecutive components of their relative paths.

    Raises:
        SourceError: If there is no run, or if several match.
        OptionError: If `study` matches no run of this source.
    """
    marker = str(record.marker_file)
    if not path.is_dir():
        return path.parent
    if (path / marker).is_file():
        return path
    files = {file.parent.relative_to(path).as_posix(): file for file in _find_marker_files(path)}
    if not files:
        raise SourceError(f"{str(path)!r} contains no search: it has no {marker}. Check the path.")
    names = [name for name in files if study is None or f"/{study}/" in f"/{name}/"]
    if not names:
        raise OptionError(f"There is no study {study!r}. Use one of {sorted(files)!r}.")
    if len(names) > 1 and study not in files:
        raise SeveralStudiesError(sorted(names))
    file = files[study if study in files else names[0]]
    if file.name != marker:
        raise OptionError(f"{str(path)!r} mixes frameworks. Pass {str(file.parent)!r}.")
    return file.parent


def _find_marker_files(directory: Path) -> list[Path]:
    """List all sources' marker files in `directory` or, if it has none, in its subdirectories."""
    markers = [record.marker_file for record in SOURCES.values() if record.marker_file]
    return [directory / marker for marker in markers if (directory / marker).is_file()] or [
        file
        for pattern in _SUBDIRECTORY_PATTERNS
        for marker in markers
        for file in directory.glob(pattern + marker)
    ]
