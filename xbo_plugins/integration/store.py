"""Destinations to which a callback logs explanations."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xbo_adapters.errors import OptionError, SourceError, redact_passwords
from xbo_adapters.sources import locate_run_directory
from xbo_adapters.sources.record import Source
from xbo_adapters.trial import count_finished_trials

if TYPE_CHECKING:
    from xbo_plugins.results.explanation import Explanation

SUBDIRECTORY = "xbo"
JSON_FILE = "explanation.json"
REPORT_FILE = "report.html"

PathLike = str | os.PathLike[str]
Writer = Callable[["Explanation"], object]


class ResultStore(ABC):
    """A live search and the destinations of its explanation.

    Args:
        source: The framework's live object, in a form that `load` accepts.
    """

    def __init__(self, source: Any) -> None:
        self.source = source

    @abstractmethod
    def count_finished_trials(self) -> int:
        """Return the number of trials that have ended, in any state."""

    @abstractmethod
    def read_explanation(self) -> "Explanation | None":
        """Return what an earlier or concurrent process logged for this search, if anything."""

    @abstractmethod
    def get_writers(self) -> Sequence[Writer]:
        """Return one writer per destination, the explanation's own first. They fail separately."""

    @abstractmethod
    def is_persistent(self) -> bool:
        """Return whether a write at interpreter exit could be read afterwards."""


class DirectoryStore(ResultStore):
    """The store of frameworks that save a search in a directory.

    Args:
        source: The framework's live object.
        directory: Receives the JSON file and the report.
        initial_trial_count: Trials that had finished when the callback was attached.
    """

    def __init__(self, source: Any, directory: Path, initial_trial_count: int) -> None:
        super().__init__(source)
        self.directory, self._initial_trial_count = directory, initial_trial_count

    def read_explanation(self) -> "Explanation | None":
        """See `ResultStore.read_explanation`."""
        from xbo_plugins.results.explanation import Explanation

        if not (self._initial_trial_count and (self.directory / JSON_FILE).is_file()):
            return None
        explanation = Explanation.load(self.directory / JSON_FILE)
        # One with more trials was written by this callback, or by an overwritten search.
        is_earlier = count_finished_trials(explanation.counts) <= self._initial_trial_count
        return explanation if is_earlier else None

    def get_writers(self) -> Sequence[Writer]:
        """See `ResultStore.get_writers`."""
        return get_file_writers(self.directory)

    def is_persistent(self) -> bool:
        """See `ResultStore.is_persistent`."""
        return self.directory.parent.is_dir()


def create_output_directory(directory: PathLike) -> Path:
    """Create `directory`, the `folder` option, so that an invalid one fails before the search."""
    if not isinstance(directory, str | os.PathLike) or "://" in str(directory):
        raise OptionError(f"folder must be a local path, got {directory!r}.")
    path = Path(directory).expanduser().absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(
            f"folder={str(path)!r} cannot be created ({error}). Choose another directory."
        ) from error
    if not os.access(path, os.W_OK):
        raise OptionError(f"folder={str(path)!r} is read-only. Choose another directory.")
    return path


def get_file_writers(directory: Path) -> list[Writer]:
    """Return the writers of the JSON file and the report in `directory`."""
    return [partial(_save_file, directory / name) for name in (JSON_FILE, REPORT_FILE)]


def _save_file(path: Path, explanation: "Explanation") -> None:
    path.parent.mkdir(exist_ok=True)
    explanation.save(path)


def load_logged_explanation(
    path: PathLike, source_record: Source, study: str | None
) -> "Explanation":
    """Load the explanation that a callback logged as a file.

    Args:
        path: The callback's output directory, or a directory at or above the saved search.
        source_record: The record of the framework that saved the search.
        study: Selects the search if `path` contains several.
    """
    from xbo_plugins.results.explanation import Explanation

    path = Path(path).expanduser()
    if not path.exists():
        shown = redact_passwords(str(path))
        raise FileNotFoundError(f"There is no directory {shown!r}. Check the path.")
    if not (file := path / JSON_FILE).is_file():
        file = locate_run_directory(path, source_record, study) / SUBDIRECTORY / JSON_FILE
    if not file.is_file():
        raise SourceError(
            f"No explanation has been logged in {str(path)!r}. Compute one with xbo.explain."
        )
    return Explanation.load(file)
