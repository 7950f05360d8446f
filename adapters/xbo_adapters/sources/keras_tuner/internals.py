"""The only module that accesses Keras Tuner's private attributes."""

import os
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from xbo_adapters.errors import get_private_attribute
from xbo_adapters.sources._components import clone_component, list_constructor_parameters
from xbo_adapters.sources._files import read_json

_get_attribute = partial(
    get_private_attribute, framework="Keras Tuner", supported_versions="1.4.7 to 1.4.8"
)

# Settings of an oracle that no constructor takes. Tuners or users assign them afterwards.
_ASSIGNED_SETTINGS = ("verbose", "multi_worker", "should_report", "min_epochs", "_max_collisions")


def get_project_name(source: Any, oracle: Any) -> str:
    """Return the project name of `oracle`, which is `source` or the oracle of that tuner."""
    if source is oracle and not hasattr(oracle, "_project_name"):
        return ""  # An oracle has no project until a tuner is constructed with it.
    return _get_attribute(oracle, "_project_name")


def set_project_directory(oracle: Any, directory: str, project_name: str) -> None:
    """Make `oracle` save its state under `directory`/`project_name`."""
    _get_attribute(oracle, "_set_project_dir")(directory, project_name)


def is_distributed_worker(tuner: Any) -> bool:
    """Return whether `tuner` is a worker, as opposed to the chief, of a distributed search."""
    return _get_attribute(tuner, "_is_worker")()


def display_trial_start(oracle: Any, trial: Any) -> None:
    """Report the start of `trial` to the progress display of `oracle`."""
    _get_attribute(oracle, "_display.on_trial_begin")(trial)


def display_trial_end(oracle: Any, trial: Any) -> None:
    """Report the end of `trial` to the progress display of `oracle`."""
    _get_attribute(oracle, "_display.on_trial_end")(trial)


def build_trial_file_override(oracle: Any) -> dict[str, Any]:
    """Return the instance attributes with which `oracle` writes no trial.json."""
    _get_attribute(oracle, "_save_trial")
    return {"_save_trial": lambda trial: None}


def read_project_files(oracle: Any, pattern: str) -> list[Any]:
    """Parse the JSON files that match the glob `pattern` in the project of `oracle`, if any."""
    if not hasattr(oracle, "_project_name"):
        return []
    # The oracle's own property would create the directory.
    directory = os.path.join(  # noqa: PTH118
        str(_get_attribute(oracle, "_directory")), _get_attribute(oracle, "_project_name")
    )
    if "://" not in directory:
        return [read_json(file) for file in sorted(Path(directory).glob(pattern))]
    package = import_module("keras_tuner.src")
    files = _get_attribute(package, "backend.io.glob")(f"{directory}/{pattern}")
    return [_get_attribute(package, "utils.load_json")(file) for file in sorted(files)]


def write_project_file(directory: str, name: str, content: Any) -> None:
    """Write `content` as JSON, through the file system that Keras Tuner uses for `directory`."""
    save_json = _get_attribute(import_module("keras_tuner.src"), "utils.save_json")
    save_json(os.path.join(directory, name), content)  # noqa: PTH118


def clone_oracle(oracle: Any, space: Any) -> Any:
    """Construct an oracle with the settings of `oracle`, no trials, and `space` as its space.

    Raises:
        SourceError: If a constructor argument cannot be recovered.
    """
    clone = clone_component(oracle, _read_setting, hyperparameters=space)
    base = next(cls for cls in type(oracle).__mro__ if cls.__module__.startswith("keras_tuner."))
    # The constructor of a subclass may not take every argument of its base class.
    for name in list_constructor_parameters(base):
        setattr(clone, name, space if name == "hyperparameters" else _get_attribute(oracle, name))
    for name in _ASSIGNED_SETTINGS:
        if hasattr(oracle, name):
            setattr(clone, name, getattr(oracle, name))
    if hasattr(oracle, "gpr"):
        clone.gpr = import_module("sklearn.base").clone(oracle.gpr, safe=False)
    return clone


def _read_setting(oracle: Any, name: str) -> Any:
    return getattr(oracle, name if hasattr(oracle, name) else f"_{name}")


def record_trial(oracle: Any, trial: Any) -> None:
    """Save `trial` and mark its values as tried, so that `oracle` does not propose them again."""
    _get_attribute(oracle, "_record_values")(trial)
    _get_attribute(oracle, "_save_trial")(trial)
