"""Creates a SMAC facade that is restricted to a rule."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from ConfigSpace import Configuration, ConfigurationSpace
from smac import Callback, Scenario
from smac.facade import AbstractFacade
from smac.intensifier import SuccessiveHalving
from smac.runhistory import TrialInfo, TrialValue

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.sources.smac import internals
from xbo_adapters.sources.smac.rows import WARM_START_TAG
from xbo_adapters.space.encoding import fill_inactive
from xbo_adapters.space.subspace import build_subspace
from xbo_adapters.trial import Status
from xbo_plugins._utils.validation import check_integer
from xbo_plugins.integration.narrowing import (
    NarrowingPlan,
    choose_unused_name,
    plan_narrowing,
)
from xbo_plugins.results.rule import Rule

# The components that choose configurations. Their defaults depend on the space.
_STRATEGY_COMPONENTS = (
    "model",
    "acquisition_function",
    "acquisition_maximizer",
    "random_design",
    "runhistory_encoder",
    "config_selector",
)

_logger = logging.getLogger(__name__)


def narrow(
    facade: AbstractFacade,
    rule: Rule | None = None,
    *,
    n_trials: int | None = None,
    name: str | None = None,
    callbacks: Sequence[Callback] = (),
    dask_client: Any = None,
    **options: Any,
) -> AbstractFacade:
    """Create a facade that searches only inside a rule. Call its `optimize()`.

    Args:
        facade: The finished search, which is not modified.
        rule: The region to search; by default the best rule.
        n_trials: Number of new trials; by default the scenario's `n_trials`.
        name: Name of the new run, which is saved in the same parent directory as the original.
        callbacks: Callbacks of the new facade.
        dask_client: Dask client of the new facade; by default the one that `facade` was given.
        **options: Options of `explain`.

    Returns:
        A facade with the same class, target function, scenario and components, warm-started with
        the complete trials inside the rule. Its initial design is the default one for `n_trials`.
    """
    if not isinstance(facade, AbstractFacade):
        raise SourceError(
            "narrow needs the SMAC facade, which has the target function. Construct it again "
            "with overwrite=False to load a saved run, or paste rule.code('smac')."
        )
    if n_trials is not None:
        check_integer(n_trials, "n_trials", min_value=1)
    plan = plan_narrowing(facade, rule, options, "smac")
    if not plan.region.players:
        raise OptionError(
            "The rule contains a single configuration, so there is nothing to search."
        )
    space = build_subspace(plan.region, _encode_anchor(plan))
    warm_start = _get_warm_start_trials(facade, plan, space)
    output_directory = facade.scenario.output_directory.parents[1]
    design_scenario = replace(
        facade.scenario,
        configspace=space,
        name=choose_unused_name(output_directory, str(facade.scenario.name), name),
        output_directory=output_directory,
        n_trials=n_trials or facade.scenario.n_trials,
    )
    # Warm-start trials count towards n_trials, but must not enlarge the initial design.
    scenario = replace(design_scenario, n_trials=design_scenario.n_trials + len(warm_start))
    narrowed = type(facade)(
        scenario,
        internals.copy_serial_runner(facade, scenario),
        initial_design=facade.get_initial_design(design_scenario),
        callbacks=list(callbacks),
        logging_level=False,
        overwrite=True,
        dask_client=dask_client or _get_open_dask_client(facade),
        **_clone_components(facade, scenario),
    )
    for info, value in warm_start:
        narrowed.tell(info, value, save=False)
    if warm_start and isinstance(narrowed.intensifier, SuccessiveHalving):
        internals.start_with_new_bracket(narrowed.intensifier)
    internals.stop_when_exhausted(narrowed.intensifier)
    narrowed.optimizer.save()
    return narrowed


def _get_open_dask_client(facade: AbstractFacade) -> Any:
    client = internals.get_user_dask_client(facade)
    if client is not None and client.status == "closed":
        _logger.warning(
            "The facade's Dask client is closed, so the narrowed search runs with the scenario's "
            "n_workers=%d. Pass narrow another dask_client= to use a cluster.",
            facade.scenario.n_workers,
        )
        return None
    return client


def _clone_components(facade: AbstractFacade, scenario: Scenario) -> dict[str, Any]:
    """Return the constructor arguments that give a facade for `scenario` the same components."""
    components = {
        name: internals.clone_for_scenario(component, scenario)
        for name in ("intensifier", "multi_objective_algorithm")
        if (component := internals.get_component(facade, name)) is not None
    }
    for name in _STRATEGY_COMPONENTS:
        if _is_default_component(facade, name):
            continue
        try:
            component = internals.get_component(facade, name)
            components[name] = internals.clone_for_scenario(component, scenario)
        except SourceError as error:
            _logger.warning("The narrowed search uses the facade's default %s. %s", name, error)
    return components


def _is_default_component(facade: AbstractFacade, name: str) -> bool:
    default = getattr(facade, f"get_{name}")(deepcopy(facade.scenario))
    # A maximizer also describes the acquisition function, but only once a facade connects them.
    ignored = {"acquisition_function": None}
    return facade.scenario.meta[name] | ignored == default.meta | ignored


def _encode_anchor(plan: NarrowingPlan) -> Floats:
    """Return the rule's anchor as a filled, allowed vector in the region, shape (n_columns,)."""
    region = plan.region
    anchor = fill_inactive(region.encode([plan.rule.anchor])[0], region.center)
    return np.concatenate(
        [axis.snap_coordinates(anchor[[c]]) for c, axis in enumerate(region.axes)]
    )


def _get_warm_start_trials(
    facade: AbstractFacade, plan: NarrowingPlan, space: ConfigurationSpace
) -> list[tuple[TrialInfo, TrialValue]]:
    """Return the complete trials inside the rule, with their configurations in `space`."""
    trials = []
    for record, (key, value) in zip(plan.run.records, facade.runhistory.items(), strict=True):
        if record.status is Status.COMPLETE and plan.rule.contains(record.config):
            config = Configuration(space, dict(facade.runhistory.get_config(key.config_id)))
            info = deepcopy(value.additional_info) | {WARM_START_TAG: True}
            trial = TrialInfo(config, key.instance, key.seed, key.budget)
            trials.append((trial, replace(value, additional_info=info)))
    return trials
