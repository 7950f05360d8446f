"""Hyperparameter values: conversion to built-in types, text and JSON."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

Config = Mapping[str, Any]


class DistinctFloat(float):
    """A whole float that differs from the int: `max_features=1.0` is not `max_features=1`."""

    __hash__ = float.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, float) and float(self) == float(other)


def to_builtin(value: Any) -> Any:
    """Convert NumPy scalars in `value` to built-in types, and arrays and lists to tuples.

    JSON stores tuples as lists, so this makes a stored value equal to the original.
    """
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return tuple(map(to_builtin, value)) if isinstance(value, list | tuple) else value


def to_text(value: Any) -> str:
    """Return `str(value)`, or the name of a class or function, whose `str` has a memory address."""
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) and name.isidentifier() else str(value)


def _to_json(value: Any) -> Any:
    """Convert what strict JSON cannot represent, such as a class or infinity, to text."""
    value = to_builtin(value)
    if isinstance(value, tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int | str) else to_text(value)


class _ValueSchema:
    """Pydantic metadata that defers importing pydantic until a result is saved or loaded."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import BeforeValidator, PlainSerializer

        return handler.generate_schema(
            Annotated[Any, BeforeValidator(to_builtin), PlainSerializer(_to_json, when_used="json")]
        )


# Any choice. None, booleans, numbers, strings and tuples of those survive a JSON round trip.
Value = Annotated[Any, _ValueSchema()]
