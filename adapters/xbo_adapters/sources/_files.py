"""Helpers for the readers of searches that are stored as a directory of JSON files."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xbo_adapters.errors import OptionError, SourceError, wrap_parse_errors

if TYPE_CHECKING:
    from xbo_adapters.run import Run


def read_json(file: Path) -> Any:
    """Parse `file`, or raise a SourceError that names it."""
    return parse_json(file.read_bytes(), str(file))


def parse_json(content: bytes, path: str) -> Any:
    """Parse `content`, or raise a SourceError that names the file at `path`."""
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise SourceError(
            f"{path!r} is truncated or is not JSON ({error}). If the search is still writing "
            "it, try again; otherwise restore it from a copy."
        ) from error


def check_stored_space(run: "Run") -> None:
    """Raise SourceError if a trial of `run` lies outside the space that was stored with it."""
    try:
        with wrap_parse_errors("The search's space or one of its trials"):
            _ = run.vectors
    except OptionError as error:
        raise SourceError(
            "A trial does not fit the search's stored space, so pass one that contains every "
            f"trial as space=. {error}"
        ) from error
