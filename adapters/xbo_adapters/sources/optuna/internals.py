"""The only module that accesses Optuna's private attributes.

A missing attribute raises an error that names the supported versions. Optuna is imported lazily,
because a logged explanation can be read without it.
"""

import copy
import inspect
import threading
import traceback
from collections.abc import Callable, Container, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xbo_adapters.errors import get_private_attribute

if TYPE_CHECKING:
    from xbo_adapters.arrays import Floats

_get_attribute = partial(get_private_attribute, framework="Optuna", supported_versions="4.0 to 5.x")

# The attribute of GPSampler that caches the fitted kernels, from the newest version to the oldest.
_KERNEL_CACHES = ("_gprs_cache_list", "_kernel_params_cache_list", "_kernel_params_cache")
# A lock cannot be copied.
_LOCK_FACTORIES: dict[type, Callable[[], Any]] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
}


class FittedKernel(NamedTuple):
    """GPSampler's Matérn-5/2 kernel for one objective.

    Attributes:
        distributions: The distributions that all complete trials have in common, sorted by name.
        length_scales: One per non-constant distribution, in normalized units, shape (d,).
        signal_variance: Kernel variance of the standardized scores.
        noise_variance: Noise variance of the standardized scores.
        training_inputs: Normalized inputs, shape (n, d); None before Optuna 4.5.
    """

    distributions: dict[str, Any]
    length_scales: "Floats"
    signal_variance: float
    noise_variance: float
    training_inputs: "Floats | None"


def _call_storage(study: Any, method: str, *args: Any) -> Any:
    return _get_attribute(study, f"_storage.{method}")(_get_attribute(study, "_study_id"), *args)


def get_system_attrs(study: Any) -> dict[str, Any]:
    """Return the system attributes of `study`."""
    return dict(_call_storage(study, "get_study_system_attrs"))


def set_system_attr(study: Any, key: str, value: Any) -> None:
    """Set the system attribute `key` of `study` to the JSON-serializable `value`."""
    _call_storage(study, "set_study_system_attr", key, value)


def get_all_trials(study: Any) -> list[Any]:
    """Return the uncopied trials of `study`, even if it is a Hyperband bracket's view."""
    return _call_storage(study, "get_all_trials", False)


def set_trial_attr(study: Any, trial: Any, kind: str, key: str, value: Any) -> None:
    """Set the attribute `key` of the running `FrozenTrial` `trial`; `kind` is user or system."""
    set_attribute = _get_attribute(study, f"_storage.set_trial_{kind}_attr")
    set_attribute(_get_attribute(trial, "_trial_id"), key, value)


def copy_study_with_template(study: Any, template: Any) -> Any:
    """Return a shallow copy of `study` that starts each trial from a running `FrozenTrial`.

    Unlike an enqueued trial, such a trial does not wait behind the user's own, and no other
    process can claim it.
    """
    _get_attribute(study, "_pop_waiting_trial_id")
    proxy = copy.copy(study)
    proxy._pop_waiting_trial_id = partial(_call_storage, study, "create_new_trial", template)
    return proxy


def is_raised_while_sampling(error: BaseException) -> bool:
    """Return whether the sampler or the storage raised `error` in a valid `suggest_*` call."""
    import optuna

    code = _get_attribute(optuna.Trial, "_suggest.__code__")
    return any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__))


class MappedStudy:
    """A proxy of a study, or of its storage, that shows samplers transformed trials.

    Args:
        target: The study or the storage.
        map_trial: Returns the `FrozenTrial` to show in place of a stored one.
    """

    def __init__(self, target: Any, map_trial: Callable[[Any], Any]) -> None:
        self._target, self._map_trial = target, map_trial

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        if name == "_storage":
            return MappedStudy(attribute, self._map_trial)
        if name in ("get_trials", "_get_trials", "get_all_trials"):
            return partial(self._list_trials, attribute)
        return list(map(self._map_trial, attribute)) if name == "trials" else attribute

    def _list_trials(self, method: Callable[..., list[Any]], *args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(method).bind(*args, **kwargs).arguments
        states: Container[Any] | None = arguments.get("states")
        trials = map(self._map_trial, method(*args, **kwargs))
        return [trial for trial in trials if states is None or trial.state in states]


def get_frozen_trial(study: Any, trial: Any) -> Any:
    """Return the `FrozenTrial` that `study` stores for the live `trial`."""
    return _get_attribute(study, "_storage").get_trial(_get_attribute(trial, "_trial_id"))


def get_storage_backend(study: Any) -> Any:
    """Return the storage of `study`, without the cache that wraps an `RDBStorage`."""
    storage = _get_attribute(study, "_storage")
    is_cached = type(storage).__name__ == "_CachedStorage"
    return _get_attribute(storage, "_backend") if is_cached else storage


def get_artifact_directory(artifact_store: Any) -> Path:
    """Return the directory of `artifact_store`, a `FileSystemArtifactStore`."""
    return Path(_get_attribute(artifact_store, "_base_path"))


def iter_samplers(sampler: Any) -> Iterator[Any]:
    """Yield `sampler` and the samplers that it holds, at any depth, outermost first."""
    from optuna.samplers import BaseSampler

    samplers = [sampler]
    for current in samplers:
        yield current
        for member in vars(current).values():
            if isinstance(member, BaseSampler) and all(member is not seen for seen in samplers):
                samplers.append(member)


def get_base_sampler(sampler: Any) -> Any:
    """Return the sampler that draws the values for `sampler`, through any nesting of wrappers."""
    from optuna.samplers import PartialFixedSampler

    if isinstance(sampler, PartialFixedSampler):
        return get_base_sampler(_get_attribute(sampler, "_base_sampler"))
    wrapped = getattr(sampler, "base_sampler", None)  # The name in this library's wrappers.
    return sampler if wrapped is None else get_base_sampler(wrapped)


def get_fixed_params(sampler: Any) -> dict[str, Any]:
    """Return the values that any `PartialFixedSampler` in `sampler` fixes."""
    from optuna.samplers import PartialFixedSampler

    fixed_params: dict[str, Any] = {}
    for member in iter_samplers(sampler):
        if isinstance(member, PartialFixedSampler):
            fixed_params = {**_get_attribute(member, "_fixed_params"), **fixed_params}
    return fixed_params


def get_constraints_function(sampler: Any) -> Any:
    """Return the `constraints_func` of `sampler` or of one that it wraps; None if there is none."""
    for member in iter_samplers(sampler):
        # Third-party samplers may follow Optuna's naming; Optuna's own must.
        has_constraints = hasattr(member, "_constraints_func") or any(
            base.__module__.startswith("optuna.")
            and "constraints_func" in inspect.signature(base).parameters
            for base in type(member).__mro__
        )
        if has_constraints and (function := _get_attribute(member, "_constraints_func")):
            return function
    return None


def get_fitted_kernel(sampler: Any, objective_index: int) -> FittedKernel | None:
    """Return the kernel of the GPSampler `sampler` for one objective; None before its first fit."""
    import optuna

    cache_name = next(filter(partial(hasattr, sampler), _KERNEL_CACHES), _KERNEL_CACHES[0])
    if (cache := _get_attribute(sampler, cache_name)) is None:
        return None
    kernel = cache[objective_index] if isinstance(cache, list) else cache
    has_inputs = tuple(map(int, optuna.__version__.split(".")[:2])) >= (4, 5)
    return FittedKernel(
        dict(sorted(_get_attribute(sampler, "_intersection_search_space._search_space").items())),
        _get_attribute(kernel, "inverse_squared_lengthscales").detach().numpy() ** -0.5,
        _get_attribute(kernel, "kernel_scale").item(),
        _get_attribute(kernel, "noise_var").item(),
        _get_attribute(kernel, "_X_train").numpy() if has_inputs else None,
    )


def copy_fresh_sampler(sampler: Any, seed: int) -> Any:
    """Copy `sampler` without its state from earlier studies, and apply `seed` if it has none.

    Optuna has no public interface for either. The copy also has no `constraints_func`, which
    needs the attributes that only the user's objective sets.
    """
    # `deepcopy` substitutes the entries of its memo, in the nested strategies too.
    memo: dict[int, Any] = {}
    for current in iter_samplers(sampler):
        memo[id(get_constraints_function(current))] = None
        for member in vars(current).values():
            if create_lock := _LOCK_FACTORIES.get(type(member)):
                memo[id(member)] = create_lock()
    sampler = copy.deepcopy(sampler, memo)
    for index, current in enumerate(iter_samplers(sampler)):
        for name, member in list(vars(current).items()):
            class_name = type(member).__name__
            if class_name == "LazyRandomState" and _get_attribute(member, "_rng") is None:
                member.rng.seed(seed + index)
            elif class_name in ("IntersectionSearchSpace", "_GroupDecomposedSearchSpace"):
                setattr(current, name, type(member)(_get_attribute(member, "_include_pruned")))
            elif name.endswith("_cache_list"):
                setattr(current, name, None)
    return sampler
