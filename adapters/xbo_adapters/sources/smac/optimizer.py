"""Runs a SMAC facade on a `SubProblem`."""

import math
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from smac import HyperbandFacade, MultiFidelityFacade, Scenario
from smac.facade import AbstractFacade
from smac.main.exceptions import ConfigurationSpaceExhaustedException
from smac.runhistory import TrialValue

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import DEFAULT_TRIAL_COUNT, Driver, SubProblem

# Multi-fidelity facades require budgets. The surrogate returns the same loss at each.
_PLACEHOLDER_BUDGETS = {"min_budget": 1, "max_budget": 9}


def create_driver(facade: Any) -> Driver:
    """Return a driver that creates a new facade for each search.

    Args:
        facade: A facade or its class. An instance contributes only its class and `n_trials`,
            because its components are bound to its scenario.
    """
    facade_class = facade if isinstance(facade, type) else type(facade)
    if not issubclass(facade_class, AbstractFacade):
        raise OptionError(
            f"A SMAC {facade_class.__name__} is not an optimizer. Pass a facade or its class, such "
            "as smac.HyperparameterOptimizationFacade."
        )
    trial_count = DEFAULT_TRIAL_COUNT if facade is facade_class else facade.scenario.n_trials
    return partial(_run_facade, facade_class, trial_count)


def _run_facade(
    facade_class: type[AbstractFacade], default_trial_count: int, problem: SubProblem
) -> Floats:
    """Return the best filled vector, shape (n_columns,)."""
    trial_count = problem.trial_count or default_trial_count
    is_multi_fidelity = issubclass(facade_class, MultiFidelityFacade | HyperbandFacade)
    budgets: Any = _PLACEHOLDER_BUDGETS if is_multi_fidelity else {}
    # Stop once the space is exhausted: SMAC retries for a long time before it reports that.
    space_size = math.prod(problem.region.axes[column].size for column in problem.free_columns)
    evaluated: list[Floats] = []
    with TemporaryDirectory() as directory:
        scenario = Scenario(
            problem.space,
            output_directory=Path(directory),
            deterministic=True,
            n_trials=trial_count,
            seed=problem.seed,
            **budgets,
        )
        facade = facade_class(scenario, overwrite=True, logging_level=False)
        while len(evaluated) < trial_count and len({v.tobytes() for v in evaluated}) < space_size:
            try:
                trial = facade.ask()
            except (StopIteration, ConfigurationSpaceExhaustedException):
                break
            evaluated.append(problem.encode_config(dict(trial.config)))
            facade.tell(trial, TrialValue(cost=problem.compute_loss(evaluated[-1])), save=False)
    return problem.select_best(evaluated)
