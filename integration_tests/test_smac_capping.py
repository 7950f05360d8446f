"""Real SMAC searches with adaptive capping, whose target functions record what was capped."""

import math

import pytest
from ConfigSpace import ConfigurationSpace
from smac import RandomFacade, Scenario
from smac.intensifier import Intensifier
from smac.runhistory import TrialValue

import xbo_plugins as xbo
from xbo_plugins.integration import verification
from xbo_plugins.smac import narrow, verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RUNTIME_CUTOFF = 200
# What a target function returns when it reaches `cutoff`.
CAPPED_COSTS = {
    "cutoff": lambda cutoff: cutoff,
    "factor": lambda cutoff: 10 * cutoff,
    "offset": lambda cutoff: cutoff + 1,
    "constant": lambda cutoff: 10 * RUNTIME_CUTOFF,
}


def compute_runtime(config, instance=None):
    return (2 + 30 * (config["x"] - 0.8) ** 2 + 5 * config["y"]) * (1 + int(instance or 0) / 4)


def create_capped_facade(directory, get_capped_cost, **settings):
    def run_solver(config, cutoff, seed=0, instance=None):
        runtime = compute_runtime(config, instance)
        is_capped = get_capped_cost is not None and runtime > cutoff
        return get_capped_cost(cutoff) if is_capped else runtime, {"is_capped": bool(is_capped)}

    space = ConfigurationSpace({"x": (0.0, 1.0), "y": (0.0, 1.0)})
    settings = {"runtime_cutoff": RUNTIME_CUTOFF, "n_trials": 40, "seed": 3} | settings
    scenario = Scenario(space, "capped", directory, deterministic=True, **settings)
    intensifier = Intensifier(scenario, max_config_calls=6)
    return RandomFacade(scenario, run_solver, intensifier=intensifier, logging_level=False)


def check_capped_trials_are_pruned(facade):
    expected = [value.additional_info["is_capped"] for value in facade.runhistory.values()]
    for source in (facade, facade.scenario.output_directory):
        records = xbo.load(source).records
        assert [trial.status == "pruned" for trial in records] == expected
        assert [trial.is_censored for trial in records] == expected
    return sum(expected)


@pytest.mark.parametrize("penalty", CAPPED_COSTS)
@pytest.mark.parametrize("has_instances", [False, True])
def test_load_marks_exactly_the_capped_trials_as_pruned(penalty, has_instances, tmp_path):
    features = {str(index): [index] for index in range(6)}
    settings = {"instances": list(features), "instance_features": features} if has_instances else {}
    facade = create_capped_facade(
        tmp_path, CAPPED_COSTS[penalty], adaptive_capping_slackfactor=1.5, **settings
    )
    facade.optimize()
    assert check_capped_trials_are_pruned(facade) > 5


def test_load_keeps_costs_if_target_ignores_cutoff(tmp_path):
    facade = create_capped_facade(tmp_path, None)
    facade.optimize()
    assert check_capped_trials_are_pruned(facade) == 0


@pytest.mark.parametrize("get_timeout", [float, math.ceil])
def test_load_detects_timer_that_overshoots_cutoff(get_timeout, tmp_path):
    facade = create_capped_facade(tmp_path, None)
    for index in range(30):
        trial = facade.ask()
        runtime, cutoff = compute_runtime(trial.config), trial.additional_info["cutoff"]
        seconds = min(runtime, get_timeout(cutoff) + 0.01 * index)
        info = {"is_capped": bool(runtime > cutoff)}
        facade.tell(trial, TrialValue(seconds, seconds + 0.001, additional_info=info))
    assert check_capped_trials_are_pruned(facade) > 5


def test_verify_and_narrow_handle_capped_search(tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "meets_error_target", lambda trust: False)
    facade = create_capped_facade(tmp_path, CAPPED_COSTS["cutoff"], adaptive_capping_slackfactor=2)
    facade.optimize()
    capped_count = check_capped_trials_are_pruned(facade)
    result = verify(facade, n_trials=4)
    assert result.counts == {"complete": 44 - capped_count, "pruned": capped_count}
    narrowed = narrow(facade, n_trials=10)
    assert check_capped_trials_are_pruned(narrowed) == 0
    narrowed.optimize()
    check_capped_trials_are_pruned(narrowed)
