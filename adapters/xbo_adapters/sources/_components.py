"""Copies a framework object's settings, without the state of its search."""

import inspect
from collections.abc import Callable
from typing import Any

from xbo_adapters.errors import SourceError


def list_constructor_parameters(cls: type) -> list[str]:
    """Return the named parameters of `cls`, and those of its bases that **kwargs forwards."""
    names: list[str] = []
    for base in cls.__mro__[:-1]:
        parameters = inspect.signature(base).parameters.values()
        names += [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            break
    return list(dict.fromkeys(names))


def clone_component(
    component: Any, read_setting: Callable[[Any, str], Any], **overrides: Any
) -> Any:
    """Construct a new instance with the same constructor arguments. None reverts to its default.

    Args:
        component: A framework object, or an instance of a user's subclass.
        read_setting: Returns the value that an instance stores for a constructor parameter, or
            raises AttributeError.
        **overrides: Replace the stored values. Those that the constructor lacks are ignored.

    Raises:
        SourceError: If an argument cannot be recovered from `component`.
    """
    cls = type(component)
    names = list_constructor_parameters(cls)
    settings = {}
    for name in names:
        try:
            if name not in overrides:
                settings[name] = read_setting(component, name)
        except AttributeError as error:
            raise _build_clone_error(cls, f"does not store its argument {name!r}") from error
    try:
        clone = cls(**settings, **{name: overrides[name] for name in names if name in overrides})
    except TypeError as error:
        raise _build_clone_error(cls, f"rejects its stored arguments ({error})") from error
    for name, value in settings.items():
        if isinstance(value, int | float | str) and read_setting(clone, name) != value:
            raise _build_clone_error(cls, f"changes its argument {name!r} before storing it")
    return clone


def _build_clone_error(cls: type, problem: str) -> SourceError:
    return SourceError(
        f"{cls.__name__} cannot be copied, because its constructor {problem}. Store each argument "
        "unchanged in an attribute of the same name, or build the new search from rule.code()."
    )
