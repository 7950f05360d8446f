import pytest
from ConfigSpace import ConfigurationSpace, EqualsCondition
from smac import HyperparameterOptimizationFacade, MultiFidelityFacade, RandomFacade, Scenario

import xbo_plugins as xbo
from xbo_adapters.errors import OptionError, SourceError, UnsupportedVersionError
from xbo_plugins.smac.narrowing import narrow


def make_space():
    space = ConfigurationSpace(
        {"clf": ["a", "b"], "x": (0.0, 1.0), "y": (0.0, 1.0), "n": (1, 50), "fixed": "always"}
    )
    space.add(EqualsCondition(space["x"], space["clf"], "b"))
    space.add(EqualsCondition(space["y"], space["clf"], "a"))
    return space


def compute_cost(config, seed=0):
    assert config["fixed"] == "always"
    branch = (config["x"] - 0.3) ** 2 if config["clf"] == "b" else 1 + config["y"]
    return branch + (config["n"] / 50 - 0.6) ** 2


def compute_budgeted_cost(config, seed=0, budget=9):
    return compute_cost(config) + 0.1 / budget


def compute_two_costs(config, seed=0):
    return {"loss": compute_cost(config), "size": config["n"]}


def run_search(facade_class, directory, function=compute_cost, trial_count=40, **settings):
    scenario = Scenario(
        make_space(), "first", directory, deterministic=True, n_trials=trial_count, **settings
    )
    design = facade_class.get_initial_design(scenario)
    if (
        facade_class is not RandomFacade
    ):  # All trials from the design, as fitting SMAC's model is slow.
        design = facade_class.get_initial_design(scenario, n_configs=trial_count, max_ratio=1)
    facade = facade_class(scenario, function, initial_design=design, logging_level=False)
    facade.optimize()
    return facade


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.json")}


def test_narrow_warm_starts_and_searches_inside_rule(tmp_path):
    facade = run_search(HyperparameterOptimizationFacade, tmp_path)
    rule, before = xbo.Explainer(facade).rules()[0], read_files(tmp_path / "first")
    narrowed = narrow(facade, n_trials=6)
    assert type(narrowed) is HyperparameterOptimizationFacade
    assert len(narrowed.runhistory) == rule.trials.count

    narrowed.optimize()
    assert len(narrowed.runhistory) == rule.trials.count + 6
    assert all(rule.contains(dict(config)) for config in narrowed.runhistory.get_configs())
    assert set(narrowed.scenario.configspace) == {"clf", "x", "n", "fixed"}
    assert xbo.load(tmp_path / "first_narrowed").best.value <= xbo.load(facade).best.value
    assert read_files(tmp_path / "first") == before and len(facade.runhistory) == 40

    assert narrow(facade, rule).scenario.name == "first_narrowed_2"
    with pytest.raises(OptionError, match="already exists"):
        narrow(facade, rule, name="first")
    with pytest.raises(SourceError, match="needs the SMAC facade"):
        narrow(tmp_path / "first")


def test_narrow_preserves_budgets(tmp_path):
    facade = run_search(
        MultiFidelityFacade, tmp_path, compute_budgeted_cost, 60, min_budget=1, max_budget=9
    )
    narrowed = narrow(facade, n_trials=5)
    warm_start_count = len(narrowed.runhistory)
    narrowed.optimize()
    assert len(narrowed.runhistory) == warm_start_count + 5 > 5
    assert {key.budget for key in narrowed.runhistory} <= {1, 3, 9}
    assert all(config["clf"] == "b" for config in narrowed.runhistory.get_configs())


def test_narrow_accepts_reloaded_multi_objective_run(tmp_path):
    for _ in range(2):  # The second time, SMAC loads the saved run.
        facade = run_search(RandomFacade, tmp_path, compute_two_costs, objectives=["loss", "size"])
    narrowed = narrow(facade, objective="size", n_trials=4)
    narrowed.optimize()
    assert len(narrowed.runhistory) > 4
    assert all(value.cost[1] < 15 for value in narrowed.runhistory.values())


def test_narrow_copies_intensifier_settings_and_rejects_missing_ones(tmp_path):
    facade = run_search(RandomFacade, tmp_path)
    rule = xbo.Explainer(facade).rules()[0]
    facade.intensifier._max_incumbents = 7
    assert narrow(facade, rule).intensifier._max_incumbents == 7
    del facade.intensifier._max_incumbents
    with pytest.raises(UnsupportedVersionError, match=r"2\.4\.1"):
        narrow(facade, rule)


def test_narrow_copies_custom_components_and_warns_about_the_rest(tmp_path, caplog):
    scenario = Scenario(make_space(), "first", tmp_path, deterministic=True, n_trials=30)
    facade_class = HyperparameterOptimizationFacade
    facade = facade_class(
        scenario,
        compute_cost,
        model=facade_class.get_model(scenario, n_trees=7, ratio_features=0.5),
        acquisition_function=facade_class.get_acquisition_function(scenario, xi=0.3),
        acquisition_maximizer=facade_class.get_acquisition_maximizer(scenario, challengers=9),
        random_design=facade_class.get_random_design(scenario, probability=0.6),
        config_selector=facade_class.get_config_selector(scenario, retrain_after=2),
        initial_design=facade_class.get_initial_design(scenario, n_configs=30, max_ratio=1),
        logging_level=False,
    )
    facade.optimize()
    meta = narrow(facade).scenario.meta
    assert (meta["model"]["n_estimators"], meta["model"]["max_features"]) == (7, 2)
    for name in ("acquisition_function", "random_design", "config_selector", "runhistory_encoder"):
        assert meta[name] == scenario.meta[name]
    (message,) = [r.getMessage() for r in caplog.records if r.name.startswith("xbo_plugins")]
    assert "default acquisition_maximizer" in message


def test_narrow_stops_when_discrete_rule_is_exhausted(tmp_path):
    def compute_grid_cost(config, seed=0):
        return (config["a"] - 4) ** 2 + (config["b"] - 1) ** 2

    space = ConfigurationSpace({"a": (0, 6), "b": (0, 6)})
    scenario = Scenario(space, "grid", tmp_path, deterministic=True, n_trials=25)
    facade = RandomFacade(scenario, compute_grid_cost, logging_level=False)
    facade.optimize()
    rule = xbo.Explainer(facade).rules(tolerance=0.5)[0]
    narrowed = narrow(facade, rule, n_trials=60)
    assert dict(narrowed.optimize()) == {"a": 4, "b": 1}
    assert len(narrowed.runhistory) < 49
