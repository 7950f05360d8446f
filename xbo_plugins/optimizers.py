"""Optimizers for the Optimizer Bias game, with the two biased ones of the paper's section 5.3."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import DEFAULT_TRIAL_COUNT, Driver, SubProblem
from xbo_adapters.sources import SOURCES
from xbo_adapters.space.constraints import repair_forbidden
from xbo_plugins.search.evaluator import vary_column
from xbo_plugins.search.problem import Configs, encode_and_fill

__all__ = ["NAMED", "Ignoring", "OneAtATime", "RandomSearch"]


@dataclass(frozen=True)
class RandomSearch:
    """Selects the best of uniformly sampled configurations.

    Attributes:
        trials: Number of configurations, unless the game sets `n_trials`.
    """

    trials: int = DEFAULT_TRIAL_COUNT

    def optimize(self, problem: SubProblem) -> Floats:
        """Return the filled vector selected for `problem`, shape (n_columns,)."""
        rng = np.random.default_rng(problem.seed)
        samples = problem.region.sample(problem.trial_count or self.trials, rng)
        return problem.select_best(problem.merge_with_baseline(samples))


@dataclass(frozen=True)
class OneAtATime:
    """Tunes each hyperparameter alone, and therefore misses every interaction.

    Attributes:
        trials: Number of values per hyperparameter, unless the game sets `n_trials`.
    """

    trials: int = DEFAULT_TRIAL_COUNT

    def optimize(self, problem: SubProblem) -> Floats:
        """Return the filled vector selected for `problem`, shape (n_columns,)."""
        result, count = problem.baseline.copy(), problem.trial_count or self.trials
        for column in problem.free_columns:
            grid = np.append(result[column], problem.region.axes[column].build_grid(count))
            points = vary_column(problem.baseline, column, grid)
            result[column] = problem.select_best(points)[column]
        return repair_forbidden(problem.region, result[None], problem.baseline)[0]


@dataclass(frozen=True)
class Ignoring:
    """Runs another optimizer with one hyperparameter fixed at the baseline.

    Attributes:
        name: The hyperparameter that is never tuned.
        optimizer: The optimizer of the others.
    """

    name: str
    optimizer: Any = RandomSearch(10_000)


NAMED: dict[str, Callable[[], Any]] = {
    "random": RandomSearch,
    "one-at-a-time": OneAtATime,
    **{
        name: partial(source.load_optimizer, name)
        for source in SOURCES.values()
        for name in source.named_optimizers
    },
}


def create_driver(optimizer: Any) -> Driver:
    """Convert an optimizer to a driver that can be sent to a worker.

    Args:
        optimizer: A key of `NAMED`, one of this module's optimizers, a supported framework's
            optimizer or its class, or a function of `(loss, space, seed)`.

    Returns:
        A function from a `SubProblem` to the filled vector that the optimizer selects.
    """
    return partial(_run_if_free, _resolve_driver(optimizer))


def _run_if_free(driver: Driver, problem: SubProblem) -> Floats:
    return driver(problem) if problem.free_columns else problem.baseline


def _run_with_fixed(name: str, driver: Driver, problem: SubProblem) -> Floats:
    return driver(problem.fix_columns([problem.region.get_column(name)]))


def _resolve_driver(optimizer: Any) -> Driver:
    if isinstance(optimizer, str) and optimizer in NAMED:
        optimizer = NAMED[optimizer]()
    if optimizer is RandomSearch or optimizer is OneAtATime:
        optimizer = optimizer()
    if isinstance(optimizer, RandomSearch | OneAtATime):
        return optimizer.optimize
    if isinstance(optimizer, Ignoring):
        return partial(_run_with_fixed, optimizer.name, create_driver(optimizer.optimizer))
    optimizer_class = optimizer if isinstance(optimizer, type) else type(optimizer)
    for source in SOURCES.values():
        if source.build_driver and source.is_framework_class(optimizer_class):
            return source.build_driver(optimizer)
    if callable(optimizer):
        return partial(_run_function, optimizer)
    frameworks = ", ".join(item.display_name for item in SOURCES.values() if item.build_driver)
    raise OptionError(
        f"{optimizer!r} is not an optimizer. Pass one of {list(NAMED)}, a framework's optimizer "
        f"({frameworks}), or a function of (loss, space, seed)."
    )


def _run_function(optimizer: Callable[..., Any], problem: SubProblem) -> Floats:
    def to_filled(configs: Configs) -> Floats:
        filled = encode_and_fill(configs, problem.region, problem.baseline)
        return problem.merge_with_baseline(filled)

    try:
        inspect.signature(optimizer).bind("loss", "space", "seed")
    except TypeError as error:
        raise OptionError(f"An optimizer must take (loss, space, seed): {error}.") from error
    config = optimizer(
        lambda configs: problem.compute_losses(to_filled(configs)), problem.space, problem.seed
    )
    if not isinstance(config, Mapping):
        raise OptionError(
            f"The optimizer returned a {type(config).__name__}. It must return the configuration "
            "that it selected, as a mapping from names to values."
        )
    return to_filled(config)[0]
