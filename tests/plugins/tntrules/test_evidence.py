"""Rules from fitted models, where trials and predictions can disagree."""

from dataclasses import replace

import numpy as np
import pytest
from ConfigSpace import ConfigurationSpace, EqualsCondition

import xbo_plugins as xbo
from benchmarks.functions import make_hartmann_task
from tests.plugins.tntrules.problems import (
    UNIT_INTERVAL,
    add_uncertainty,
    evaluate_quadratic,
    make_problem,
    make_quadratic_problem,
)
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.tntrules.advice import compute_guidance
from xbo_plugins.tntrules.mining import find_rules


@pytest.fixture(scope="module")
def run():
    task = make_hartmann_task(2)
    frame = Encoding(task.space).to_frame(np.random.default_rng(3).random((120, 8)))
    return task.build_run(frame.to_dict("records"), task.function(frame))


@pytest.mark.parametrize("surrogate", ["gp", "forest"])
def test_outcome_contains_true_values_and_beats_space(run, surrogate):
    rule = xbo.Explainer(run, surrogate=surrogate).rules()[0]
    box = run.encoding.restrict_to(rule.ranges)
    values = make_hartmann_task(2).function(box.to_frame(box.sample(500, np.random.default_rng(0))))
    assert np.mean((rule.outcome[0] <= values) & (values <= rule.outcome[1])) > 0.8
    assert np.median(values) < np.quantile(run.values, 0.1)


def test_nested_rule_stays_inside_outer_rule(run):
    explainer = xbo.Explainer(run)
    outer = explainer.rules()[0]
    inner = explainer.within(outer).rules()[0]
    assert inner.ranges != outer.ranges
    for name, (low, high) in inner.ranges.items():
        assert outer.ranges[name][0] <= low <= high <= outer.ranges[name][1]


def test_rule_contains_underpredicted_best_trial():
    problem = make_quadratic_problem()
    trial = {"x": 0.5, "y": 0.7, "dummy": 0.5}
    assert not find_rules(problem)[0].contains(trial)
    observed = problem.encoding.encode([trial])
    rule = find_rules(replace(problem, observed=observed, observed_scores=np.array([0.05])))[0]
    assert rule.contains(trial)
    assert rule.outcome[0] <= rule.trials.best == -0.05


def test_unvisited_region_does_not_outrank_observed_region():
    def evaluate_objective(configs):
        return np.minimum((configs["x"] - 0.2) ** 2, (configs["x"] - 0.9) ** 2 - 0.05)

    problem = make_problem(evaluate_objective, {"x": UNIT_INTERVAL})
    assert find_rules(problem)[0].contains({"x": 0.9})
    observed = np.array([[0.1], [0.2], [0.3]])
    observed_problem = replace(
        problem, observed=observed, observed_scores=problem.surrogate.predict_mean(observed)
    )
    uncertain_problem = add_uncertainty(
        observed_problem, lambda configs: 0.2 * np.maximum(configs["x"] - 0.3, 0)
    )
    assert find_rules(uncertain_problem)[0].contains({"x": 0.2})


def test_extreme_losses_do_not_widen_rule():
    def evaluate_objective(configs):
        return np.minimum((30 * (configs["x"] - 0.5)) ** 2, 100)

    problem = make_problem(evaluate_objective, {"x": UNIT_INTERVAL})
    observed = np.linspace(0.47, 0.53, 21)[:, None]
    observed_problem = replace(
        problem, observed=observed, observed_scores=problem.surrogate.predict_mean(observed)
    )
    assert find_rules(observed_problem)[0].outcome[1] < 0.5 * find_rules(problem)[0].outcome[1]


@pytest.mark.parametrize("edge", [0.205, 0.31, 0.408])
def test_rounding_does_not_cross_discontinuity(edge):
    def evaluate_objective(configs):
        return np.where(configs["x"] < edge, 1.0, 0.0) + configs["y"]

    rule = find_rules(make_problem(evaluate_objective, {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL}))[0]
    assert edge <= rule.ranges["x"][0] < edge + 0.1


def test_outcome_widens_with_few_trials_within_score_bounds():
    def evaluate_objective(configs):
        return 0.02 + evaluate_quadratic(configs) + (configs["z"] - 0.5) ** 2

    space = {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL, "z": UNIT_INTERVAL}
    sparse_rule, dense_rule = (
        find_rules(
            replace(make_problem(evaluate_objective, space, trials=n), score_bounds=(-np.inf, 0))
        )[0]
        for n in (15, 2000)
    )
    assert 0 < sparse_rule.outcome[0] < dense_rule.outcome[0]
    assert sparse_rule.outcome[1] > dense_rule.outcome[1]


@pytest.mark.parametrize(("width", "verdict"), [(0.0, "does not matter"), (1.0, "unclear")])
def test_flat_line_is_unclear_under_high_uncertainty(width, verdict):
    problem = add_uncertainty(
        make_quadratic_problem(), lambda configs: width * (configs["x"] > 0.8)
    )
    vector = problem.encoding.encode([{"x": 0.9, "y": 0.7, "dummy": 0.5}])[0]
    assert compute_guidance(problem, find_rules(problem), vector).advice["dummy"].verdict == verdict


@pytest.mark.parametrize(("parent", "contenders"), [(["a", "b"], [True, False]), ((1, 2), [True])])
def test_weaker_categorical_branch_gets_marked_rule_and_ordered_branch_none(parent, contenders):
    space = ConfigurationSpace({"parent": parent, "x": UNIT_INTERVAL, "y": UNIT_INTERVAL})
    space.add(EqualsCondition(space["y"], space["parent"], parent[1]))

    def evaluate_objective(configs):
        return configs["x"] + (configs["y"] + 0.3).fillna(0)

    rules = find_rules(make_problem(evaluate_objective, space))
    assert [rule.is_contender for rule in rules] == contenders
    assert ["trails" not in str(rule) for rule in rules] == contenders


def test_weaker_branch_is_contender_while_its_gap_is_within_uncertainty():
    space = ConfigurationSpace({"parent": ["a", "b"], "x": UNIT_INTERVAL, "y": UNIT_INTERVAL})
    space.add(EqualsCondition(space["y"], space["parent"], "b"))
    problem = make_problem(lambda configs: configs["x"] + (configs["y"] + 0.3).fillna(0), space)
    rules = find_rules(add_uncertainty(problem, lambda configs: np.full(len(configs), 0.5)))
    assert [rule.is_contender for rule in rules] == [True, True]


@pytest.mark.parametrize("method", ["refined", "paper"])
def test_outcome_caps_accuracy_at_one(method):
    problem = make_problem(
        lambda configs: 0.99 - evaluate_quadratic(configs),
        {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL},
        "maximize",
        trials=40,
    )
    problem = replace(problem, score_bounds=(0, 1))
    rules = find_rules(add_uncertainty(problem, lambda configs: 0.05), method=method)
    assert max(rule.outcome[1] for rule in rules) == 1


def test_box_does_not_span_diagonal_ridge():
    def evaluate_objective(configs):
        return 10 * (configs["x"] - configs["y"]) ** 2 + 0.01 * configs["x"]

    problem = make_problem(evaluate_objective, {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL})
    observed = np.array([[0.8, 0.8], [0.1, 0.9], [0.9, 0.2]])
    observed_problem = replace(
        problem, observed=observed, observed_scores=problem.surrogate.predict_mean(observed)
    )
    observed_problem = add_uncertainty(observed_problem, lambda configs: 0.01 * configs["x"])
    rule = find_rules(observed_problem)[0]
    assert rule.contains({"x": 0.8, "y": 0.8})
    assert not rule.contains({"x": 0.3, "y": 0.8})
