"""Runs verification trials through a SMAC facade's runner."""

import logging
import math
from collections import Counter, deque
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from ConfigSpace import Configuration
from smac.facade import AbstractFacade
from smac.runhistory import StatusType, TrialInfo, TrialKey, TrialValue

from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.sources.smac import internals
from xbo_adapters.trial import VERIFICATION_TAG
from xbo_plugins._utils.validation import Options
from xbo_plugins.explainer.core import explain
from xbo_plugins.integration.verification import (
    DEFAULT_TRIAL_COUNT,
    TrialSetupError,
    find_framework_error,
    run_verification,
)
from xbo_plugins.results.explanation import Explanation

_logger = logging.getLogger(__name__)


def verify(
    facade: AbstractFacade,
    n_trials: int = DEFAULT_TRIAL_COUNT,
    *,
    data_to_scatter: dict[str, Any] | None = None,
    **options: Unpack[Options],
) -> Explanation:
    """Run the trials that most reduce the uncertainty of the explanation.

    The trials run at the explained budget, with "xbo_verification" in their `additional_info`.
    Instances are used in round-robin order, and `cutoff` is the scenario's full `runtime_cutoff`.
    They do not count towards the scenario's `n_trials`, `walltime_limit` or `cputime_limit`.

    Args:
        facade: A facade with a target function.
        n_trials: Maximum number of trials to add.
        data_to_scatter: As given to `facade.optimize`, which does not keep it. If the target
            function has this parameter and it is omitted, no trial runs; `{}` passes no data.
        **options: Options of `explain`.

    Returns:
        The explanation that includes the new trials.
    """
    if not isinstance(facade, AbstractFacade) or internals.get_serial_runner(facade) is None:
        raise SourceError(
            "verify needs a facade with a target function. Build it as for the search, with "
            "overwrite=False; or run Explainer.suggest()'s configurations and tell the results."
        )
    is_parallel = internals.get_dask_client(facade) is not None
    if data_to_scatter and not is_parallel:
        raise OptionError("data_to_scatter needs a facade that runs on Dask. Omit it.")
    takes_data = is_parallel and "data_to_scatter" in internals.get_target_parameters(facade)
    if takes_data and data_to_scatter is None:
        _logger.warning(
            "No verification trial was run: the target function takes data_to_scatter, which SMAC "
            "does not keep. Pass verify the data_to_scatter of optimize(), or {} if it had none."
        )
        return explain(facade, **options)
    runner = _TrialRunner(facade, data_to_scatter)
    try:
        return run_verification(lambda: facade, runner.run_trial, n_trials, **options).explain()
    finally:
        runner.restore_walltime()


class _TrialRunner:
    """Runs and records trials, bypassing the search's intensifier, result queue and budget."""

    def __init__(self, facade: AbstractFacade, data_to_scatter: dict[str, Any] | None) -> None:
        self._facade, self._client = facade, internals.get_dask_client(facade)
        self._used_walltime = facade.optimizer.used_walltime
        self._has_succeeded = False
        if self._client is not None and self._client.status == "closed":
            raise SourceError(
                "The facade's Dask client is closed. Call verify while it is open, or build the "
                "facade again with overwrite=False and another client."
            )
        self._arguments = {}
        if data_to_scatter:
            # In a list, because the items of a dict would reuse the keys that `optimize` released.
            (future,) = self._client.scatter([data_to_scatter], broadcast=True, hash=False)
            self._arguments["data_to_scatter"] = future
        # Each instance keeps its most frequent seed, so that scores are comparable.
        seeds: dict[str | None, int | None] = {}
        counts = Counter((key.instance, key.seed) for key in facade.runhistory)
        for (instance, seed), _ in counts.most_common():
            seeds.setdefault(instance, seed)
        self._instance_seed_pairs = deque(seeds.items())

    def run_trial(self, config: dict[str, Any], budget: float | None) -> None:
        if (trial := self._create_trial(config, budget)) is None:
            return
        value = self._run_target_function(trial)
        traceback = value.additional_info.get("traceback") if not self._has_succeeded else None
        if error := find_framework_error(traceback, r"smac[/\\]runner"):
            raise TrialSetupError(error)
        self._has_succeeded |= value.status == StatusType.SUCCESS
        info = {**value.additional_info, VERIFICATION_TAG: True}
        value = replace(value, cost=self._get_finite_cost(value), additional_info=info)
        internals.tell_outside_budget(self._facade, trial, value)
        self.restore_walltime()
        self._facade.optimizer.save()

    def restore_walltime(self) -> None:
        internals.set_used_walltime(self._facade, self._used_walltime)

    def _create_trial(self, config: dict[str, Any], budget: float | None) -> TrialInfo | None:
        """Return None if every instance already has this trial, which `tell` would overwrite."""
        scenario, runhistory = self._facade.scenario, self._facade.runhistory
        try:
            configuration = Configuration(scenario.configspace, config, origin=VERIFICATION_TAG)
        except ValueError as error:
            raise OptionError(
                f"The scenario's space does not allow the suggested {config!r}. If you passed "
                "space=, it must lie inside the scenario's."
            ) from error
        # Pass the budget in the type that the target function has received, which may be int.
        budget = next((key.budget for key in runhistory if key.budget == budget), budget)
        info = {}
        if self._facade.intensifier.uses_cutoffs:
            info["cutoff"] = float(scenario.runtime_cutoff or math.inf)
        config_id = runhistory.config_ids.get(configuration, -1)
        for _ in range(len(self._instance_seed_pairs)):
            instance, seed = self._instance_seed_pairs[0]
            self._instance_seed_pairs.rotate(-1)
            if TrialKey(config_id, instance, seed, budget) not in runhistory:
                return TrialInfo(configuration, instance, seed, budget, info)
        return None

    def _run_target_function(self, trial: TrialInfo) -> TrialValue:
        run = internals.get_serial_runner(self._facade).run_wrapper
        if self._client is None:
            return run(trial)[1]
        future = self._client.submit(run, trial, pure=False, **self._arguments)
        try:
            return future.result()[1]
        finally:
            future.cancel()

    def _get_finite_cost(self, value: TrialValue) -> float | list[float]:
        """Replace an infinite `crash_cost`, on which SMAC's next fit raises, by the worst cost."""
        if np.isfinite(value.cost).all():
            return value.cost
        costs = [
            other.cost
            for other in self._facade.runhistory.values()
            if other.status != StatusType.RUNNING and np.isfinite(other.cost).all()
        ]
        return np.max(costs, axis=0).tolist()
