"""Runs a Keras Tuner oracle on a `SubProblem`."""

import inspect
import math
import sys
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import keras_tuner
import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import DEFAULT_TRIAL_COUNT, Driver, SubProblem
from xbo_adapters.sources.keras_tuner.internals import set_project_directory
from xbo_adapters.space.axis import Axis, NumberAxis

_OBJECTIVE_NAME = "loss"


def create_driver(optimizer: Any) -> Driver:
    """Return a driver that creates a new oracle for each search.

    Args:
        optimizer: A tuner or an oracle, whose settings are copied, or the class of one.
    """
    if isinstance(optimizer, type):
        return partial(_run_oracle, _resolve_oracle_class(optimizer), {})
    oracle = getattr(optimizer, "oracle", optimizer)
    oracle_class = _resolve_oracle_class(type(oracle))
    names = set(inspect.signature(oracle_class).parameters) - {"objective", "hyperparameters"}
    settings = {name: value for name, value in vars(oracle).items() if name in names}
    return partial(_run_oracle, oracle_class, settings)


def _run_oracle(oracle_class: type, settings: dict[str, Any], problem: SubProblem) -> Floats:
    """Return the best filled vector, shape (n_columns,).

    The oracle samples every free hyperparameter, active or not, as it does under an `if`.
    """
    trial_count = problem.trial_count or settings.get("max_trials") or DEFAULT_TRIAL_COUNT
    axes = {column: problem.region.axes[column] for column in problem.free_columns}
    space = keras_tuner.HyperParameters()
    for column, axis in axes.items():
        _declare_axis(space, str(column), axis)
    oracle = _create_oracle(oracle_class, settings, space, trial_count, problem.seed)
    evaluated = []
    with TemporaryDirectory() as directory:
        set_project_directory(oracle, directory, "bias")
        for _ in range(trial_count):
            trial = oracle.create_trial("tuner0")
            if trial.status != "RUNNING":
                break
            vector = problem.baseline.copy()
            for column, axis in axes.items():
                vector[column] = _to_coordinate(trial.hyperparameters.values[str(column)], axis)
            evaluated.append(vector)
            if math.isfinite(loss := problem.compute_loss(vector)):
                oracle.update_trial(trial.trial_id, {_OBJECTIVE_NAME: loss})
            trial.status = "COMPLETED" if math.isfinite(loss) else "FAILED"
            oracle.end_trial(trial)
    return problem.select_best(evaluated)


def _is_enumerated(axis: Axis) -> bool:
    return math.isfinite(axis.size) and not (isinstance(axis, NumberAxis) and axis.log)


def _declare_axis(space: Any, name: str, axis: Axis) -> None:
    """Declare `axis` by position, which is all that oracles use and supports any choice type."""
    if not _is_enumerated(axis):
        space.Float(name, 0.0, 1.0)
    elif axis.is_ordered:
        space.Int(name, 0, int(axis.size) - 1)
    else:
        space.Choice(name, list(range(int(axis.size))), ordered=False)


def _to_coordinate(position: float, axis: Axis) -> float:
    fraction = (position + 0.5) / axis.size if _is_enumerated(axis) else position
    return float(axis.map_from_unit_interval(np.array([fraction]))[0])


def _create_oracle(
    oracle_class: type, settings: dict[str, Any], space: Any, trial_count: int, seed: int
) -> Any:
    overrides = {
        "objective": keras_tuner.Objective(_OBJECTIVE_NAME, "min"),
        "hyperparameters": space,
        "max_trials": trial_count,
        "seed": seed + 1,  # Keras Tuner treats 0 as no seed.
        "max_consecutive_failed_trials": sys.maxsize,
    }
    parameters = inspect.signature(oracle_class).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    accepted = {name: overrides[name] for name in overrides if has_kwargs or name in parameters}
    oracle = oracle_class(**settings | accepted)
    oracle.verbose = 0
    return oracle


def _resolve_oracle_class(optimizer_class: type) -> Any:
    if issubclass(optimizer_class, keras_tuner.Oracle):
        return optimizer_class
    for base in optimizer_class.__mro__:
        if oracle_class := getattr(keras_tuner.oracles, f"{base.__name__}Oracle", None):
            return oracle_class
    raise OptionError(
        f"A Keras Tuner {optimizer_class.__name__} defines no oracle. Pass a tuner, an oracle, or "
        "a class such as keras_tuner.BayesianOptimization."
    )
