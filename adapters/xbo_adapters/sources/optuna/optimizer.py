"""Runs an Optuna sampler on a subproblem."""

import logging
import math
from functools import partial
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import DEFAULT_TRIAL_COUNT, Driver, SubProblem
from xbo_adapters.sources.optuna.internals import copy_fresh_sampler
from xbo_adapters.sources.optuna.native_space import axis_to_distribution

_STUDY_NAME = "xbo-plugins optimizer bias"


def create_driver(sampler: Any) -> Driver:
    """Return a driver that runs a fresh copy of `sampler`, an instance or a class, per search."""
    if isinstance(sampler, type) and issubclass(sampler, BaseSampler):
        sampler = sampler()
    if not isinstance(sampler, BaseSampler):
        raise OptionError(
            f"An Optuna {type(sampler).__name__} is not an optimizer. Pass a sampler, such as "
            "study.sampler or optuna.samplers.TPESampler()."
        )
    return partial(_run_sampler, sampler)


def _run_sampler(sampler: BaseSampler, problem: SubProblem) -> Floats:
    sampler = copy_fresh_sampler(sampler, problem.seed)
    study = _StoppableStudy(_STUDY_NAME, _create_storage(), sampler)
    distributions = {
        column: axis_to_distribution(problem.region.axes[column]) for column in problem.free_columns
    }
    vectors = []
    for _ in range(problem.trial_count or DEFAULT_TRIAL_COUNT):
        trial, vector = study.ask(), problem.baseline.copy()
        for column, distribution in distributions.items():
            axis = problem.region.axes[column]
            if not math.isnan(problem.region.deactivate(vector[None])[0, column]):
                vector[column] = axis.encode([_suggest_value(trial, axis.name, distribution)])[0]
        vectors.append(vector)
        if math.isfinite(loss := problem.compute_loss(vector)):
            study.tell(trial, loss)
        else:  # Samplers learn from pruned trials, but not from failed ones.
            study.tell(trial, state=TrialState.PRUNED)
        if study.is_stopped:
            break
    return problem.select_best(vectors)


class _StoppableStudy(optuna.Study):
    is_stopped = False

    def stop(self) -> None:
        """Record an exhaustive sampler's stop request, which Optuna allows only in `optimize`."""
        self.is_stopped = True


def _create_storage() -> optuna.storages.BaseStorage:
    """Create a storage with one empty study, without a log message for every coalition."""

    def is_other_study(record: logging.LogRecord) -> bool:
        return _STUDY_NAME not in record.getMessage()

    storage = optuna.storages.InMemoryStorage()
    logger = logging.getLogger(type(storage).__module__)
    logger.addFilter(is_other_study)
    try:
        storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], _STUDY_NAME)
    finally:
        logger.removeFilter(is_other_study)
    return storage


def _suggest_value(trial: optuna.Trial, name: str, distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(name, distribution.choices)
    suggest: Any = (
        trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
    )
    return suggest(
        name, distribution.low, distribution.high, step=distribution.step, log=distribution.log
    )
