"""Exceptions for invalid input, size limits, and helpers that build error messages."""

import importlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from types import ModuleType
from typing import Any

MAX_TRIALS = 200_000
MAX_HYPERPARAMETERS = 300


# Each pattern's first group precedes a password.
_PASSWORD_PATTERNS = (
    r"(://?[^\s:/]*:).*(?=@)",  # scheme://user:password@host
    r"(:)(?!//|\\|\*\*\*@|/[^\s:/]*:\*\*\*@)\S+(?=@)",  # The same with any typo before the user.
    r"(://?[^\s:/@\[]*:)(?!\d+\b|\*\*\*|[/\\])[^\s/'\"]+",  # The same without "@host".
    r"(?i)((?:password|passwd|pwd)(?:\s?=\s?|%3D))(?:\\?'[^']*'|\{[^}]*\}|[^\s&;'\"]+)",
)


def redact_passwords(text: str) -> str:
    """Replace the passwords of the URLs and connection strings in `text`, even malformed ones."""
    for pattern in _PASSWORD_PATTERNS:
        text = re.sub(pattern, r"\1***", text)
    return text


class XboError(ValueError):
    """Base class of every error that the caller can fix. Its message contains no password."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*(redact_passwords(arg) if isinstance(arg, str) else arg for arg in args))


class SourceError(XboError):
    """The source cannot be read, or contains nothing to explain."""


class SeveralStudiesError(SourceError):
    """The storage contains several studies, and none was selected.

    Attributes:
        studies: The values that `study=` accepts.
    """

    def __init__(self, studies: Sequence[str]) -> None:
        super().__init__(studies)
        self.studies = tuple(studies)

    def __str__(self) -> str:
        names = ", ".join(map(repr, self.studies))
        return f"The storage contains {len(self.studies)} studies: {names}. Choose one with study=."


class UnsupportedVersionError(SourceError):
    """The installed framework lacks a private attribute that this library depends on."""


class OptionError(XboError):
    """An option is missing, invalid or incompatible with the source."""


class LimitError(XboError):
    """The input exceeds a documented size limit."""


class MissingExtraError(XboError, ImportError):
    """A framework that the call requires is not installed."""


def join_names(names: Sequence[str], conjunction: str = "and") -> str:
    """Join `names` as in "a, b and c", with `conjunction` before the last one."""
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def check_size(*, trial_count: int = 0, hyperparameter_count: int = 0) -> None:
    """Reject an oversized search. Readers call this before any work that scales with its size.

    Args:
        trial_count: Number of trials, or a lower bound on it.
        hyperparameter_count: Number of hyperparameters.

    Raises:
        LimitError: If a count exceeds `MAX_TRIALS` or `MAX_HYPERPARAMETERS`.
    """
    if trial_count > MAX_TRIALS:
        raise LimitError(
            f"The search has more than the limit of {MAX_TRIALS:,} trials. "
            "Explain a sample of them, for example as a table."
        )
    if hyperparameter_count > MAX_HYPERPARAMETERS:
        raise LimitError(
            f"The search has {hyperparameter_count:,} hyperparameters; the limit is "
            f"{MAX_HYPERPARAMETERS}. Explain a table that contains only the relevant ones."
        )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency.

    Args:
        module: Absolute module name.
        extra: The extra of `xbo-plugins` that installs the module.

    Raises:
        MissingExtraError: If the import fails. The message contains the install command.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = f'Install it with: pip install "xbo-plugins[{extra}]"'
        missing = (error.name or module).partition(".")[0]
        if isinstance(error, ModuleNotFoundError) and missing != module.partition(".")[0]:
            remedy += f", and install {missing}, which it needs."  # For example a Keras backend.
        raise MissingExtraError(
            f"This needs {module}, which could not be imported ({error}). {remedy}"
        ) from error


def get_private_attribute(obj: Any, name: str, *, framework: str, supported_versions: str) -> Any:
    """Return an attribute that is not part of a framework's public API.

    Args:
        obj: An object, class or module of the framework.
        name: Attribute name, or a dotted path of attributes.
        framework: Display name of the framework.
        supported_versions: The versions that are known to have the attribute.

    Raises:
        UnsupportedVersionError: If the attribute is missing.
    """
    try:
        return attrgetter(name)(obj)
    except AttributeError as error:
        owner = getattr(obj, "__name__", type(obj).__name__)
        raise UnsupportedVersionError(
            f"{owner} has no attribute {name!r}, so this version of {framework} is not supported. "
            f"Install {framework} {supported_versions}."
        ) from error


@contextmanager
def wrap_parse_errors(location: str) -> Iterator[None]:
    """Convert the exceptions that malformed records cause to a SourceError naming `location`."""
    try:
        yield
    except XboError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise SourceError(
            f"{location} is damaged ({type(error).__name__}: {error}). Restore it from a copy."
        ) from error


@contextmanager
def wrap_os_errors() -> Iterator[None]:
    """Convert a failure to read an existing file to a SourceError that names the file."""
    try:
        yield
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise SourceError(
            f"{str(error.filename)!r} cannot be read ({error.strerror}). "
            "Check the path and its permissions."
        ) from error
