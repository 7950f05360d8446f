from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import (
    Categorical,
    EqualsCondition,
    Float,
    ForbiddenGreaterThanRelation,
    Integer,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import xbo_plugins as xbo
from tests.plugins.hypershap.games import (
    build_space,
    create_explainer,
    enumerate_gains,
    forbid_combination,
    list_subsets,
    make_random_discrete_task,
    make_unit_cube,
    reject_forbidden,
)
from xbo_plugins.hypershap.tunability import Tunability
from xbo_plugins.search import coalitions
from xbo_plugins.search.settings import COALITION_SEARCH_SETTINGS


@pytest.mark.parametrize(
    "enumeration_limit",
    [COALITION_SEARCH_SETTINGS.max_enumerated_configs, 0],
    ids=["enumeration", "local_search"],
)
@settings(max_examples=5)
@given(seed=st.integers(0, 10_000))
def test_discrete_games_match_brute_force(enumeration_limit, seed):
    space, evaluate_objective = make_random_discrete_task(seed)
    with pytest.MonkeyPatch.context() as patch:
        limited = replace(COALITION_SEARCH_SETTINGS, max_enumerated_configs=enumeration_limit)
        patch.setattr(coalitions, "COALITION_SEARCH_SETTINGS", limited)
        explainer = create_explainer(evaluate_objective, space)
        results = explainer.tunability(), explainer.mistunability(), explainer.sensitivity()
    for coalition in list_subsets(list(space)):
        gains = enumerate_gains(space, evaluate_objective, coalition)
        actual = [result.value(coalition) for result in results]
        assert actual == pytest.approx([gains.max(), gains.min(), gains.var()], abs=1e-12)


def test_search_refines_optima_between_grid_points_and_along_ridge():
    space = build_space(
        Float("a", (0, 1), default=0),
        Float("b", (0, 1), default=0),
        Integer("units", (1, 5000), log=True, default=1),
        Float("stepped", (0, 1), default=0, meta={"step": 0.01}),
    )

    def evaluate_objective(x):
        assert np.allclose(x.stepped, x.stepped.round(2))
        ridge = 20 * (x.a - x.b) ** 2 + (x.a + x.b - 1.234) ** 2
        return -ridge - np.log(x.units / 777) ** 2 - (x.stepped - 0.371) ** 2

    result = create_explainer(evaluate_objective, space).tunability()
    assert result.value(["a", "b"]) == pytest.approx(1.234**2, abs=1e-7)
    assert result.value("units") == pytest.approx(np.log(777) ** 2, abs=1e-8)
    assert result.value("stepped") == pytest.approx(0.371**2 - 0.001**2, abs=1e-12)


def make_branching_space(dummy_count=0):
    model = Categorical("model", ["a", "b", "c"])
    children = {name: Float(name, (0, 1), default=0) for name in ("a1", "b1", "b2", "b3", "c1")}
    conditions = [EqualsCondition(child, model, name[0]) for name, child in children.items()]
    return build_space(
        model, *children.values(), *conditions, *make_unit_cube(dummy_count).values()
    )


@pytest.mark.parametrize("dummy_count", [0, 30])
def test_games_attribute_zero_to_null_children(dummy_count):
    explainer = create_explainer(
        lambda x: 2.0 * (x.model == "b"), make_branching_space(dummy_count)
    )
    for result in explainer.tunability(), explainer.ablation({"model": "b", "b1": 0.5}):
        assert result.shapley_values == dict.fromkeys(result.players, 0) | {"model": 2}


@pytest.mark.parametrize("dummy_count", [0, 5, 30])
def test_search_finds_branch_that_is_better_only_when_tuned(dummy_count):
    def evaluate_objective(x):
        tuned = 2 - 200 * ((x[["b1", "b2", "b3"]] - 0.7) ** 2).sum(axis=1)
        return np.select([x.model == "a", x.model == "b"], [x.a1, tuned], 0.5 - x.c1)

    result = create_explainer(evaluate_objective, make_branching_space(dummy_count)).tunability()
    assert result.value(["b1", "b2", "b3"]) == pytest.approx(0, abs=1e-9)
    assert result.value(["model", "b1", "b2"]) == pytest.approx(0.5)
    assert result.value(["model", "a1", "b1", "b2"]) == pytest.approx(1)
    assert result.value(["model", "b1", "b2", "b3"]) == pytest.approx(2, abs=1e-3)
    assert result.shapley_values["c1"] == 0


@pytest.mark.parametrize("dummy_count", [1, 9])
def test_search_moves_forbidden_group_jointly(dummy_count):
    solver, penalty = Categorical("solver", list("abc")), Categorical("penalty", list("xyz"))
    clauses = [forbid_combination((solver, s), (penalty, p)) for s, p in ("ay", "bx", "cz")]
    space = build_space(solver, penalty, *make_unit_cube(dummy_count).values(), *clauses)
    pair_scores = {"ax": 0, "by": 1, "cz": 100}

    def evaluate_objective(x):
        return (x.solver + x.penalty).map(pair_scores).fillna(-1) + x.x000

    explainer = create_explainer(reject_forbidden(space, evaluate_objective), space)
    for result in explainer.tunability(), explainer.ablation():
        assert result.value("solver") == result.value("penalty") == 0
        assert result.value(["solver", "x000"]) == 1
        attributions = [result.shapley_values[name] for name in ("solver", "penalty", "x000")]
        assert attributions == pytest.approx([0.5, 0.5, 1])


def test_search_finds_optimum_on_forbidden_boundary():
    low, high = Float("low", (0, 1), default=0), Float("high", (0, 1), default=0)
    space = build_space(low, high, ForbiddenGreaterThanRelation(low, high))
    evaluate_objective = reject_forbidden(
        space, lambda x: -((x.low - 0.9) ** 2) - (x.high - 0.3) ** 2
    )
    result = create_explainer(evaluate_objective, space).tunability()
    assert result.value("low") == 0
    assert result.total == pytest.approx(0.9 - 0.18, rel=2e-3)


def test_grand_coalition_optimum_dominates_observed_trials():
    from sklearn.neighbors import KNeighborsRegressor

    trials = pd.DataFrame(np.random.default_rng(0).random((150, 4)), columns=list("abcd"))
    table = trials.assign(score=np.random.default_rng(1).normal(size=150))
    regressor = KNeighborsRegressor(30, weights="distance")
    explainer = xbo.Explainer(table, objective="score", direction="maximize", surrogate=regressor)
    start = explainer.predict(explainer.baseline.config)[0]
    assert (
        explainer.estimator.tunability_values.values[-1]
        >= explainer.predict(trials).max() - start - 1e-9
    )


def test_search_starts_from_narrow_kernel_centers():
    rng = np.random.default_rng(0)
    points, values = rng.random((60, 5)), rng.normal(size=60)
    model = GaussianProcessRegressor(RBF(0.01), optimizer=None).fit(points, values)
    explainer = xbo.Explainer.from_model(model, make_unit_cube(5), direction="maximize")
    assert explainer.tunability().total == pytest.approx(values.max(), rel=1e-3)
    assert explainer.mistunability().total == pytest.approx(values.min(), rel=1e-3)


def test_search_resets_player_that_gains_only_rounding_error():
    def evaluate_objective(x):
        return (x.x000 + 100 * x.x001) - 100 * x.x001

    evaluated = Tunability(
        create_explainer(evaluate_objective, make_unit_cube(2)).problem
    ).evaluate()
    assert evaluated.configs.tolist() == [[0, 0], [1, 0], [0, 0], [1, 0]]
