"""The only module that accesses SMAC's private attributes.

SMAC is imported inside functions, because output directories can be read without it.
"""

import copy
import inspect
import math
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import get_private_attribute
from xbo_adapters.sources._components import clone_component, list_constructor_parameters

_get_attribute = partial(get_private_attribute, framework="SMAC", supported_versions="2.4.1")

# The parameters of `RandomForest` that it stores under scikit-learn's names.
_FOREST_OPTION_NAMES = {"n_trees": "n_estimators", "bootstrapping": "bootstrap"}


def _set_attribute(obj: Any, name: str, value: Any) -> None:
    _get_attribute(obj, name)  # Raises if this version of SMAC does not use the attribute.
    setattr(obj, name, value)


def get_scenario(source: Any) -> Any:
    """Return the `Scenario` of `source`, a facade or an `SMBO` optimizer."""
    return _get_attribute(source, "_scenario")


def get_component(facade: Any, name: str) -> Any:
    """Return the component that the constructor of `facade` takes as `name`, such as "model"."""
    return _get_attribute(facade, f"_{name}")


def clone_for_scenario(component: Any, scenario: Any) -> Any:
    """Construct a component with the settings of `component`, for another `Scenario`.

    Raises:
        UnsupportedVersionError: If SMAC's intensifier does not store a setting as it used to.
        SourceError: If any other setting cannot be recovered.
    """
    overrides = {"scenario": scenario, "configspace": scenario.configspace}
    cls = type(component)
    if cls.__module__.startswith("smac.intensifier."):
        for name in set(list_constructor_parameters(cls)) - set(overrides):
            _get_attribute(component, f"_{name}")
    if cls.__module__.startswith("smac.acquisition.maximizer."):
        overrides["acquisition_function"] = None  # The facade connects its own.
    elif wrapped := getattr(component, "_acquisition_function", None):
        overrides["acquisition_function"] = clone_for_scenario(wrapped, scenario)
    if forest_options := getattr(component, "_rf_opts", None):
        # The forest stores only the rounded number of features, of which 0 means all.
        count, total = forest_options["max_features"], len(_get_attribute(component, "_types"))
        overrides["ratio_features"] = min((count + 0.5) / total, 1.0) if count else math.inf
    return clone_component(component, _read_setting, **overrides)


def _read_setting(component: Any, name: str) -> Any:
    forest_options = getattr(component, "_rf_opts", {})
    if (key := _FOREST_OPTION_NAMES.get(name, name)) in forest_options:
        return forest_options[key]
    return getattr(component, f"_{name}" if hasattr(component, f"_{name}") else name)


def get_serial_runner(facade: Any) -> Any:
    """Return the runner that calls the target function of `facade`, without its Dask wrapper.

    The result is None if `facade` has no target function.
    """
    runner = _get_attribute(facade, "_runner")
    return runner if get_dask_client(facade) is None else _get_attribute(runner, "_single_worker")


def copy_serial_runner(facade: Any, scenario: Any) -> Any:
    """Return `get_serial_runner(facade)` with its own result queue, bound to `scenario`."""
    if runner := copy.copy(get_serial_runner(facade)):
        _set_attribute(runner, "_scenario", scenario)
        _set_attribute(runner, "_results_queue", [])
    return runner


def get_target_parameters(facade: Any) -> Collection[str]:
    """Return the parameter names of the target function; none for a script or a custom runner."""
    target = getattr(get_serial_runner(facade), "_target_function", None)
    return inspect.signature(target).parameters if callable(target) else ()


def get_dask_client(facade: Any) -> Any:
    """Return the Dask client that runs the trials of `facade`, or None if they run serially."""
    from smac.runner import DaskParallelRunner

    runner = _get_attribute(facade, "_runner")
    return _get_attribute(runner, "_client") if isinstance(runner, DaskParallelRunner) else None


def get_user_dask_client(facade: Any) -> Any:
    """Return the `dask_client` argument of `facade`; None if SMAC started the cluster itself."""
    client = get_dask_client(facade)
    is_owned = client is not None and _get_attribute(facade, "_runner._close_client_at_del")
    return None if is_owned else client


def tell_outside_budget(facade: Any, trial: Any, value: Any) -> None:
    """Add a new trial without counting it towards `n_trials`. It is not saved yet.

    SMAC saves and restores the counter of submitted trials, so this outlasts a reload.
    """
    runhistory = facade.runhistory
    submitted_count = _get_attribute(runhistory, "_submitted")
    try:
        facade.tell(trial, value, save=False)
    finally:
        runhistory._submitted = submitted_count


def set_used_walltime(facade: Any, seconds: float) -> None:
    """Set the time that counts towards `walltime_limit`, if the search's clock has started."""
    if _get_attribute(facade.optimizer, "_start_time") is not None:
        facade.optimizer._start_time = time.time() - seconds


def start_with_new_bracket(intensifier: Any) -> None:
    """Keep a `SuccessiveHalving` intensifier from building brackets out of the told trials.

    It does so whenever it tracks no bracket, and crashes if the last one is too short. An empty
    group in the final stage prevents that, is saved with the run, and promotes nothing.
    """
    intensifier.__post_init__()
    final_stage = len(_get_attribute(intensifier, "_n_configs_in_stage")[0]) - 1
    intensifier.set_state(intensifier.get_state() | {"tracker": {f"0,{final_stage}": [(None, [])]}})


def stop_when_exhausted(intensifier: Any) -> None:
    """Make `optimize` return, instead of raising, once every configuration has been tried."""
    from smac.main.exceptions import ConfigurationSpaceExhaustedException

    def iter_configs(configs: Iterator[Any]) -> Iterator[Any]:
        with suppress(ConfigurationSpaceExhaustedException):
            yield from configs

    _set_attribute(intensifier, "_config_generator", iter_configs(intensifier.config_generator))


def get_selector_state(facade: Any) -> tuple[Any, Any, list[float | None]]:
    """Return the surrogate model of `facade`, its cost encoder and the budgets of its last fit."""
    get_field = partial(_get_attribute, facade.intensifier.config_selector)
    return get_field("_model"), get_field("_runhistory_encoder"), get_field("_considered_budgets")


def get_cost_statistics(encoder: Any) -> tuple[float, float, float]:
    """Return the minimum, maximum and percentile of the costs that `encoder` last scaled."""
    get_field = partial(_get_attribute, encoder)
    return get_field("_min_y").item(), get_field("_max_y").item(), get_field("_percentile").item()


def get_model_space(model: Any) -> Any:
    """Return the `ConfigurationSpace` whose hyperparameters are the first inputs of `model`."""
    return _get_attribute(model, "_configspace")


def get_inactive_values(model: Any) -> Floats:
    """Return the inputs that `model` imputes when inactive, shape (n_hyperparameters,)."""
    all_inactive = np.full((1, len(get_model_space(model))), np.nan)
    return _get_attribute(model, "_impute_inactive")(all_inactive)[0]


def get_instance_features(model: Any) -> Floats:
    """Return the instance features of `model`, shape (n_instances, n_features) or (1, 0)."""
    if not _get_attribute(model, "_n_features"):
        return np.empty((1, 0))
    return np.array(list(_get_attribute(model, "_instance_features").values()), float)


def reduce_instance_features(model: Any, features: Floats) -> Floats:
    """Apply the PCA of `model`, if it uses one, to `features`, shape (n_instances, n_features)."""
    if not _get_attribute(model, "_apply_pca"):
        return features
    scaled = _get_attribute(model, "_scaler").transform(features)
    return _get_attribute(model, "_pca").transform(scaled)


def get_fitted_forest(model: Any) -> Any:
    """Return the scikit-learn forest of a `RandomForest` `model`, or None before its first fit."""
    return _get_attribute(model, "_rf")


def get_fitted_gp(model: Any) -> Any:
    """Return the scikit-learn regressor of a Gaussian process `model`, or None before its fit.

    An MCMC model has one per sample, of which the first is returned.
    """
    if not _get_attribute(model, "_is_trained"):
        return None
    return _get_attribute(getattr(model, "models", [model])[0], "_gp")


def get_output_denormalizer(model: Any) -> Any:
    """Return the function that undoes the output normalization of a Gaussian process `model`."""
    is_normalized = _get_attribute(model, "_normalize_y")
    return _get_attribute(model, "_untransform_y") if is_normalized else np.positive
