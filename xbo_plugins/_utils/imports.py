"""Lazy exports, so that importing a package imports none of its dependencies."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def build_lazy_getattr(
    package: str, locations: Mapping[str, str], source_name: str | None = None
) -> Callable[[str], Any]:
    """Build a module `__getattr__` that imports each public name on first access.

    Args:
        package: The package's `__name__`.
        locations: Maps each name to its module, absolute or relative to `package`. A name that
            maps to the submodule of the same name exports that submodule.
        source_name: The registered source whose framework the exports require, so that a missing
            one raises MissingExtraError. `logged` reads results without the framework.
    """

    def import_attribute(name: str) -> Any:
        if name not in locations:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if source_name and name != "logged":
            import_module("xbo_adapters.sources").SOURCES[source_name].import_framework()
        module = import_module(locations[name], package)
        return module if module.__name__ == f"{package}.{name}" else getattr(module, name)

    return import_attribute
