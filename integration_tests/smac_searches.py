"""Real SMAC searches over Python functions, with a cheap acquisition search."""

from smac import HyperparameterOptimizationFacade, Scenario
from smac.acquisition.maximizer import RandomSearch
from smac.initial_design import SobolInitialDesign
from smac.runhistory import TrialValue


def _reject_call(config, seed=0, budget=None, instance=None):
    raise AssertionError("These searches ask and tell.")


def create_facade(
    space,
    directory,
    facade_class=HyperparameterOptimizationFacade,
    target=_reject_call,
    make_components=None,
    **settings,
):
    """Create a facade. `make_components(scenario)` returns additional constructor arguments."""
    settings = {"n_trials": 40, "deterministic": True, "name": "search"} | settings
    scenario = Scenario(space, output_directory=directory, **settings)
    model = facade_class.get_model(scenario)
    if hasattr(model, "_rf_opts"):
        model._rf_opts["n_jobs"] = 1  # Threads make such small forests ten times slower.
    return facade_class(
        scenario,
        target,
        model=model,
        initial_design=SobolInitialDesign(scenario, n_configs=10, max_ratio=1),
        acquisition_maximizer=RandomSearch(space, challengers=200, seed=0),
        logging_level=False,
        overwrite=True,
        **(make_components(scenario) if make_components else {}),
    )


def run_trials(facade, cost, trial_count):
    """Run `cost(trial)` on the next trials."""
    for _ in range(trial_count):
        trial = facade.ask()
        facade.tell(trial, TrialValue(cost(trial)), save=False)
    facade.optimizer.save()
    return facade
