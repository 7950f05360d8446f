"""The options that control how a source is read."""

import io
import sys
from collections.abc import Collection, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from xbo_adapters.errors import OptionError
from xbo_adapters.objective import parse_direction

if TYPE_CHECKING:
    from ConfigSpace import ConfigurationSpace


class TableKeywords(TypedDict, total=False):
    """The read options that only a table accepts.

    Attributes:
        ignore_columns: Columns that are not hyperparameters and have no other role.
        budget_column: The fidelity of each trial, such as its number of epochs.
        repeat_column: The seed or fold that distinguishes repeats of one configuration.
        instance_column: The problem instance or data set of each trial.
        status_column: Whether each trial completed, failed or was pruned.
        encoding: The encoding of a text file; UTF-8 by default.
    """

    ignore_columns: Collection[str] | None
    budget_column: str | None
    repeat_column: str | None
    instance_column: str | None
    status_column: str | None
    encoding: str | None


class ReadKeywords(TableKeywords, total=False):
    """The read options, which `load`, `Explainer`, the callbacks and the commands share.

    Attributes:
        objective: Name or index of the objective. Required if the source does not record it.
        direction: "minimize" or "maximize". Required if the source does not record it.
        study: The study, run directory or worksheet to read, if the source contains several.
        space: Replaces the source's search space.
        hyperparameters: The names to explain. The variation of any others counts as noise.
    """

    objective: str | int | None
    direction: str | None
    study: str | None
    space: "ConfigurationSpace | None"
    hyperparameters: Collection[str] | None


READ_OPTION_NAMES = tuple(ReadKeywords.__annotations__)
TABLE_OPTION_NAMES = tuple(TableKeywords.__annotations__)
NAME_LIST_OPTION_NAMES = ("hyperparameters", "ignore_columns")


class ReadOptions:
    """Validated `ReadKeywords`, as attributes.

    An omitted option is None, and a collection of names is a tuple.

    Raises:
        OptionError: If a name is unknown, or a value has the wrong type.
    """

    def __init__(self, **keywords: Unpack[ReadKeywords]) -> None:
        given: Mapping[str, Any] = keywords
        if unknown := sorted(set(given).difference(READ_OPTION_NAMES)):
            raise OptionError(f"There is no option {unknown[0]!r}. Use {list(READ_OPTION_NAMES)}.")
        for name in READ_OPTION_NAMES:
            setattr(
                self, name, None if given.get(name) is None else _parse_option(name, given[name])
            )

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Declare the attributes that `__init__` sets."""


def _parse_option(name: str, value: Any) -> Any:
    """Return the normalized `value` of the option `name`, or raise OptionError."""
    if name == "direction":
        return parse_direction(value)
    if name in NAME_LIST_OPTION_NAMES:
        value = [value] if isinstance(value, str) else value
        is_names = isinstance(value, Collection) and all(isinstance(item, str) for item in value)
        if is_names and (len(value) or name != "hyperparameters"):
            return tuple(dict.fromkeys(value))
        raise OptionError(f"{name} must be a list of one or more names, got {value!r}.")
    expected, is_valid = _TYPE_CHECKS.get(name, ("a name", lambda value: isinstance(value, str)))
    if not is_valid(value):
        raise OptionError(f"{name} must be {expected}, got {value!r}.")
    return value


def _is_space(value: Any) -> bool:
    module = sys.modules.get("ConfigSpace")  # A caller that has a space has imported it.
    return module is not None and isinstance(value, module.ConfigurationSpace)


def _is_text_encoding(value: Any) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), value)
    except (LookupError, TypeError, ValueError):
        return False
    return True


_TYPE_CHECKS = {
    "objective": ("a name or an index", lambda value: isinstance(value, str | Integral)),
    "space": ("a ConfigurationSpace", _is_space),
    "encoding": ("a text encoding, such as 'cp1252' or 'utf-16'", _is_text_encoding),
}
