"""The saved JSON format, and atomic file writes. Independent of the result types."""

import json
import os
import uuid
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from xbo_adapters.errors import SourceError, wrap_os_errors
from xbo_adapters.sources import resolve_existing_path

FORMAT_VERSION = 1

_REMEDY = "Pass a file written by explanation.save('NAME.json')."

# By a top-level key that only that type has.
_TYPE_NAMES = {
    "searches": "MultiRunExplanation",
    "knee": "ParetoExplanation",
    "before": "RunComparison",
    "should_stop": "Recommendation",
    "tuned": "Selection",
}

ResultT = TypeVar("ResultT")


@cache
def _get_type_adapter(result_type: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(result_type)


def to_json(result: Any) -> str:
    """Serialize the dataclass `result` as strict JSON, with `format_version` as the first key."""
    fields = _get_type_adapter(result.__class__).dump_python(result, mode="json")
    document = {"format_version": FORMAT_VERSION, **fields}
    return json.dumps(document, allow_nan=False, separators=(",", ":"))


def parse_document(text: str | bytes, origin: str) -> dict[str, Any]:
    """Parse a saved result into a dictionary and check its format version.

    Args:
        text: The output of `to_json`.
        origin: Description of where `text` came from, for error messages.

    Raises:
        SourceError: If `text` is not JSON, or its version is missing or unsupported.
    """
    try:
        document: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{origin} is not complete JSON ({error}). {_REMEDY}") from error
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise SourceError(f"{origin} is not a saved explanation: no format_version. {_REMEDY}")
    if version > FORMAT_VERSION:
        raise SourceError(
            f"{origin} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade xbo-plugins."
        )
    return document


def get_type_name(document: dict[str, Any]) -> str:
    """Return the class name of the result in `document`, which `parse_document` returned."""
    return next((name for key, name in _TYPE_NAMES.items() if key in document), "Explanation")


def validate_document(document: dict[str, Any], result_type: type[ResultT], origin: str) -> ResultT:
    """Build a result from a parsed document, ignoring unknown keys.

    Args:
        document: The output of `parse_document`.
        result_type: The dataclass to build.
        origin: Description of where `document` came from, for error messages.

    Raises:
        SourceError: If a field is missing or invalid; the message names the first one.
    """
    from pydantic import ValidationError

    try:
        return _get_type_adapter(result_type).validate_python(document)  # type: ignore[arg-type]
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"]))
        raise SourceError(
            f"{origin} is damaged at {location}: {detail['msg']}. {_REMEDY}"
        ) from error


def read_file(path: str | os.PathLike[str]) -> bytes:
    """Return the contents of `path`, reporting a missing or unreadable file as sources do."""
    with wrap_os_errors():
        return resolve_existing_path(Path(path)).read_bytes()


def is_saved_result(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a .json file whose first key is `format_version`."""
    path = Path(path).expanduser()
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return b"".join(file.read(64).split()).startswith(b'{"format_version":')


def write_atomically(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8 through a temporary file and a rename.

    Readers see either the old file or the complete new one, even if the process is killed.
    """
    path = path.resolve()  # Follow a symbolic link instead of replacing it.
    temporary_path = path.with_name(f".xbo-{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("x", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
