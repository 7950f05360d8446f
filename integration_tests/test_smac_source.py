"""Real SMAC searches, read live and from their directories."""

import numpy as np
import pytest
import smac
from ConfigSpace import (
    Beta,
    Categorical,
    Configuration,
    ConfigurationSpace,
    Constant,
    EqualsCondition,
    Float,
    ForbiddenAndConjunction,
    ForbiddenEqualsClause,
    ForbiddenGreaterThanRelation,
    GreaterThanCondition,
    InCondition,
    Integer,
    Normal,
    OrConjunction,
)
from smac.runhistory import StatusType, TrialInfo, TrialValue

import xbo_plugins as xbo
from integration_tests.smac_searches import create_facade, run_trials
from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.sources import load
from xbo_adapters.trial import VERIFICATION_TAG

pytestmark = pytest.mark.filterwarnings("ignore")


def load_consistent_run(facade):
    """Load the search, and check that its optimizer and its directory give the same run."""
    facade.optimizer.save()
    live = load(facade)
    for other in (load(facade.optimizer), load(facade.scenario.output_directory)):
        assert other.records == live.records
        assert other.space == live.space
        for field in ("objectives", "defaults", "notes", "name", "is_chronological"):
            assert getattr(other, field) == getattr(live, field)
    assert load(facade.runhistory).records == live.records
    return live


def make_unit_square():
    return ConfigurationSpace({"x": (0.0, 1.0), "y": (0.0, 1.0)}, seed=0)


def create_populated_facade(space, directory, cost, trial_count=40, **settings):
    """Create a facade whose run history has the costs of random configurations."""
    facade = create_facade(space, directory, **settings)
    for config in space.sample_configuration(trial_count):
        facade.runhistory.add(config, cost(config), seed=0)
    return facade


def quadratic(config, seed=0, budget=1):
    return 5 * (config["x"] - 0.1) ** 2 + 0.2 * config["y"] + 1 / budget


@pytest.mark.parametrize(
    ("facade_class", "settings"),
    [
        (smac.HyperparameterOptimizationFacade, {"n_trials": 30, "deterministic": False}),
        (smac.BlackBoxFacade, {"n_trials": 14}),
        (smac.MultiFidelityFacade, {"n_trials": 45, "min_budget": 1, "max_budget": 9}),
    ],
)
def test_load_reads_each_facade(facade_class, settings, tmp_path):
    facade = create_facade(make_unit_square(), tmp_path, facade_class, target=quadratic, **settings)
    incumbent = facade.optimize()
    run = load_consistent_run(facade)
    assert run.counts == {"complete": settings["n_trials"]}
    assert (run.name, run.objective, run.direction) == ("search", "cost", "minimize")
    assert run.best.value == pytest.approx(facade.runhistory.get_min_cost(incumbent))
    assert run.best.budget == settings.get("max_budget")
    assert run.space is not facade.scenario.configspace
    gains = xbo.explain(facade).tunability.shapley_values
    assert gains == pytest.approx({"x": 0.8, "y": 0.1}, abs=0.1)


def test_load_converts_every_hyperparameter_and_clause_type(tmp_path):
    mixed = [None, True, 2, 0.5, "text", (64, 32)]
    space = ConfigurationSpace(seed=0)
    space.add(
        Categorical("mixed", mixed, weights=[1, 2, 1, 1, 1, 1]),
        Categorical("wide", [f"choice {i}" for i in range(50)]),
        Categorical("size", [64, 16, 32], ordered=True),
        Constant("fixed", "text"),
        Float("normal", (1e-3, 10), distribution=Normal(1, 1), log=True),
        Float("beta", (0, 4), distribution=Beta(2, 3), default=0.5),
        Integer("integer", (1, 100), distribution=Normal(20, 10)),
        Float("child", (0, 1)),
        Integer("sibling", (1, 9)),
    )
    space.add(
        OrConjunction(
            InCondition(space["child"], space["mixed"], ["text", (64, 32)]),
            GreaterThanCondition(space["child"], space["integer"], 25),
        ),
        EqualsCondition(space["sibling"], space["size"], 16),
        ForbiddenGreaterThanRelation(space["beta"], space["integer"]),
    )
    facade = create_populated_facade(
        space, tmp_path, lambda config: config["beta"], 60, facade_class=smac.RandomFacade
    )
    run = load_consistent_run(facade)
    arrays = [config.get_array() for config in facade.runhistory.get_configs()]
    np.testing.assert_allclose(run.vectors, arrays, atol=1e-9)
    assert {repr(trial.config["mixed"]) for trial in run.records} == set(map(repr, mixed))
    assert run.defaults["beta"] == 0.5
    assert next(iter(xbo.explain(facade).tunability.shapley_values)) == "beta"


def test_load_classifies_rows_by_status(tmp_path):
    facade = create_populated_facade(make_unit_square(), tmp_path, lambda config: 2 + config["x"])
    best_before = load(facade).best
    configs = iter(facade.scenario.configspace.sample_configuration(5))
    for status in (StatusType.CRASHED, StatusType.TIMEOUT, StatusType.MEMORYOUT):
        facade.runhistory.add(next(configs), 1.0, status=status, seed=0)
    facade.runhistory.add_running_trial(TrialInfo(next(configs), seed=0))
    verified = TrialValue(3.0, additional_info={VERIFICATION_TAG: True})
    facade.runhistory.add_trial(TrialInfo(next(configs), seed=0), verified)
    run = load_consistent_run(facade)
    assert run.counts == {"complete": 41, "failed": 3, "running": 1}
    assert run.best == best_before
    assert [trial.id for trial in run.records if trial.verification] == ["44"]
    assert xbo.explain(facade).tunability.value(["x", "y"]) == pytest.approx(0.5, abs=0.05)


def test_explainer_never_credits_or_suggests_forbidden_optimum(tmp_path):
    space = ConfigurationSpace({"a": ["off", "on"], "b": ["off", "on"], "x": (0.0, 1.0)}, seed=0)
    space.add(ForbiddenAndConjunction(*(ForbiddenEqualsClause(space[name], "on") for name in "ab")))
    facade = create_populated_facade(
        space, tmp_path, lambda c: c["x"] - 2 * (c["a"] == "on") - (c["b"] == "on"), 60
    )
    facade.optimizer.save()
    explainer = xbo.Explainer(tmp_path)
    assert explainer.tunability().value(["a", "b"]) == pytest.approx(2, abs=0.1)
    for config in explainer.suggest(10):
        Configuration(space, dict(config))  # It raises on a forbidden one.
    rules = explainer.rules()
    assert rules
    for rule in rules:
        assert not any(rule.contains({"a": "on", "b": "on", "x": x}) for x in np.linspace(0, 1, 21))


def test_load_corrects_for_instance_difficulty(tmp_path):
    difficulty = {"easy": 0, "medium": 5, "hard": 10}
    space = make_unit_square()
    facade = create_facade(space, tmp_path, instances=list(difficulty))
    configs = space.sample_configuration(50)
    for config in configs:  # A high y gets the easier instances, and does nothing else.
        for name in list(difficulty)[:2] if config["y"] > 0.5 else list(difficulty)[1:]:
            facade.runhistory.add(config, config["x"] + difficulty[name], instance=name, seed=0)
    run = load_consistent_run(facade)
    assert run.best.config["x"] == min(config["x"] for config in configs)
    gains = xbo.explain(facade).tunability.shapley_values
    assert gains == pytest.approx({"x": 0.5, "y": 0}, abs=0.03)


def test_load_aggregates_repeated_seeds(tmp_path):
    facade = create_populated_facade(
        make_unit_square(), tmp_path, lambda config: config["x"], 10, deterministic=False
    )
    repeated = facade.runhistory.get_config(1)
    for seed in range(1, 41):
        facade.runhistory.add(repeated, repeated["x"] + (-1) ** seed, seed=seed)
    run = load_consistent_run(facade)
    assert sorted(run.evidence.repeats) == [1] * 9 + [41]
    assert run.best.value >= 0
    assert all(rule.trials.count <= 10 for rule in xbo.Explainer(facade).rules())


def test_explain_ranks_two_objectives_oppositely(tmp_path):
    facade = create_populated_facade(
        make_unit_square(), tmp_path, lambda c: [-c["x"], c["y"]], objectives=["error", "size"]
    )
    assert [objective.name for objective in load_consistent_run(facade).objectives] == [
        "error",
        "size",
    ]
    assert [objective.name for objective in load(facade.runhistory).objectives] == [
        "cost_0",
        "cost_1",
    ]
    for objective, relevant, other in (("error", "x", "y"), ("size", "y", "x")):
        gains = xbo.explain(tmp_path, objective=objective).tunability.shapley_values
        assert gains == pytest.approx({relevant: 0.5, other: 0}, abs=0.03)


def test_load_rejects_objects_without_trials(tmp_path):
    facade = create_facade(make_unit_square(), tmp_path)
    with pytest.raises(SourceError, match="Scenario contains no trials"):
        load(facade.scenario)
    for empty in (facade, facade.runhistory):
        with pytest.raises(SourceError, match="no trials"):
            xbo.explain(empty)


def test_load_selects_times_and_additional_info_as_objective(tmp_path):
    facade = create_facade(make_unit_square(), tmp_path)
    for index in range(6):
        trial = facade.ask()
        info = {"test": {"accuracy": index / 10}, "host": "a"} if index else {}
        status = StatusType.CRASHED if index == 5 else StatusType.SUCCESS
        facade.tell(trial, TrialValue(1.0, 10 - index, 2 + index, status, additional_info=info))
    for source in (facade, tmp_path):
        best = {name: load(source, objective=name).best.value for name in ("duration", "cpu_time")}
        assert best == {"duration": 6, "cpu_time": 2}
        run = load(source, objective="test.accuracy", direction="maximize")
        assert run.best.value == 0.4
        assert run.counts == {"complete": 4, "failed": 1, "non-finite": 1}
        with pytest.raises(OptionError, match="direction is unknown"):
            load(source, objective="test.accuracy")
        with pytest.raises(OptionError, match=r"'cost', 'duration', 'time', 'cpu_time', 'test\."):
            load(source, objective="host")
    with pytest.raises(OptionError, match="models 'cost', not 'duration'"):
        xbo.explain(facade, objective="duration", surrogate="optimizer")


def test_load_rejects_duration_that_tell_did_not_receive(tmp_path):
    facade = run_trials(create_facade(make_unit_square(), tmp_path), lambda trial: 1.0, 3)
    with pytest.raises(OptionError, match="no such time"):
        load(facade, objective="duration")
