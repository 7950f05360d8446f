import itertools

import numpy as np
import pytest
from ConfigSpace import (
    Categorical,
    ConfigurationSpace,
    Float,
    ForbiddenAndConjunction,
    ForbiddenEqualsClause,
    ForbiddenGreaterThanRelation,
    GreaterThanCondition,
    InCondition,
    Integer,
    OrConjunction,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from benchmarks.functions import PAPER_FUNCTIONS, make_paper_task
from tests.plugins.tntrules.problems import (
    UNIT_INTERVAL,
    evaluate_quadratic,
    make_conditional_space,
    make_problem,
    make_quadratic_problem,
)
from xbo_adapters.errors import OptionError
from xbo_plugins.results.rule import RuleSet
from xbo_plugins.tntrules.mining import find_rules

METHODS = pytest.mark.parametrize("method", ["refined", "paper"])


def sample_rule(problem, rule, count=2000):
    """Sample `count` deactivated vectors from a rule's ranges, forbidden ones included."""
    box = problem.encoding.restrict_to(rule.ranges)
    return box.deactivate(
        box.map_from_unit_cube(np.random.default_rng(1).random((count, len(box.names))))
    )


@pytest.mark.parametrize("name", PAPER_FUNCTIONS)
def test_refined_finds_one_small_faithful_rule_per_minimum(name):
    task, minima = make_paper_task(name)
    rules = find_rules(make_problem(task.function, task.space))
    assert rules.compactness == len(minima)
    assert all(sum(rule.contains(minimum) for rule in rules) == 1 for minimum in minima)
    assert rules.correctness >= 0.99
    assert rules.completeness == 1
    assert sum(rule.coverage for rule in rules) <= 0.07


def test_rule_prints_if_then_with_rounded_ends():
    (rule,) = find_rules(make_quadratic_problem())
    (x_low, x_high), (y_low, y_high) = rule.ranges["x"], rule.ranges["y"]
    assert x_low < 0.3 < x_high and y_low < 0.7 < y_high
    assert all(end == round(end, 2) for end in (x_low, x_high, y_low, y_high))
    assert rule.ranges["dummy"] == UNIT_INTERVAL
    assert str(rule).startswith(
        f"IF   x is {x_low} to {x_high}\nAND  y is {y_low} to {y_high}\n"
        "AND  dummy is any\nTHEN loss"
    )
    assert rule.coverage == pytest.approx((x_high - x_low) * (y_high - y_low))
    assert rule.support == pytest.approx(rule.coverage * rule.confidence)
    assert rule.interestingness == pytest.approx(
        0.2 * rule.coverage + 0.2 * rule.support + 0.1 * rule.confidence + 0.5 * rule.relevance
    )


def test_smaller_tolerance_tightens_rule():
    loose, default, tight = (
        find_rules(make_quadratic_problem(), tolerance=t)[0] for t in (0.3, 0.1, 0.02)
    )
    assert loose.coverage > 2 * default.coverage > 4 * tight.coverage
    assert loose.outcome[1] > default.outcome[1] > tight.outcome[1]


@METHODS
@pytest.mark.parametrize("factor", [-1, 1e-9, -1e9])
def test_sign_and_units_change_only_outcome(method, factor):
    space = {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL, "dummy": UNIT_INTERVAL}
    direction = "minimize" if factor > 0 else "maximize"
    reference_rules = find_rules(make_problem(evaluate_quadratic, space, trials=40), method=method)
    scaled = make_problem(
        lambda configs: factor * evaluate_quadratic(configs), space, direction, trials=40
    )
    for rule, scaled_rule in zip(reference_rules, find_rules(scaled, method=method), strict=True):
        assert rule.ranges == scaled_rule.ranges
        assert sorted(np.array(scaled_rule.outcome) / factor) == pytest.approx(rule.outcome)


@METHODS
@pytest.mark.parametrize("level", [0.0, 0.1, 1e12])
def test_flat_objective_has_no_rules(method, level):
    rules = find_rules(
        make_problem(lambda configs: np.full(len(configs), level), {"x": UNIT_INTERVAL}),
        method=method,
    )
    assert rules == RuleSet()
    assert not rules


@METHODS
def test_rule_omits_inactive_children(method):
    def evaluate_objective(configs):
        return np.where(configs["clf"] == "b", (configs["x"] - 0.3) ** 2, 0.02)

    rules = find_rules(make_problem(evaluate_objective, make_conditional_space()), method=method)
    assert any("x" in rule.ranges for rule in rules)
    for rule in rules:
        assert rule.ranges["clf"] == ({"b"} if "x" in rule.ranges else {"a"})
        assert ("y" in rule.ranges) != ("x" in rule.ranges)


def test_each_good_branch_gets_rule():
    def evaluate_objective(configs):
        return np.where(
            configs["clf"] == "b", (configs["x"] - 0.3) ** 2, 0.01 + (configs["y"] - 0.8) ** 2
        )

    first, second = find_rules(make_problem(evaluate_objective, make_conditional_space()))
    assert first.contains({"clf": "b", "x": 0.3}) and not first.contains({"clf": "a", "y": 0.8})
    assert second.contains({"clf": "a", "y": 0.8})
    assert first.relevance == 1 > second.relevance


def test_irrelevant_children_are_unconstrained():
    (rule,) = find_rules(
        make_problem(lambda configs: 1.0 * (configs["clf"] == "a"), make_conditional_space())
    )
    assert rule.ranges == {"clf": {"b"}, "x": UNIT_INTERVAL, "shared": UNIT_INTERVAL}


def test_irrelevant_parent_is_unconstrained():
    (rule,) = find_rules(
        make_problem(lambda configs: (configs["shared"] - 0.5) ** 2, make_conditional_space())
    )
    assert [term.name for term in rule.terms if not term.is_any] == ["shared"]
    assert rule.contains({"clf": "a", "y": 0.1, "shared": 0.5})
    assert rule.contains({"clf": "b", "x": 0.9, "shared": 0.5})


def test_ranges_respect_steps_integers_log_scales_and_order():
    space = ConfigurationSpace({"kind": [None, True, 2.5, "text"], "fixed": "always"})
    space.add(
        Float("lr", (1e-6, 1.0), log=True),
        Float("dropout", (0.05, 0.95), meta={"step": 0.05}),
        Integer("units", (16, 1024), meta={"step": 16}),
        Integer("trees", (1, 5000), log=True),
        Categorical("size", ["s", "m", "l", "xl"], ordered=True),
    )

    def evaluate_objective(configs):
        return (
            (np.log10(configs["lr"]) / 6 + 0.5) ** 2
            + (configs["dropout"] - 0.3) ** 2
            + (configs["units"] / 1024 - 0.5) ** 2
            + (np.log(configs["trees"] / 100) / 8) ** 2
            + 0.3 * configs["size"].isin(["s", "xl"])
            + 0.3 * np.array([kind not in (None, 2.5) for kind in configs["kind"]])
        )

    (rule,) = find_rules(make_problem(evaluate_objective, space))
    ranges = rule.ranges
    assert "fixed" not in ranges
    assert ranges["kind"] == {None, 2.5} and ranges["size"] == {"m", "l"}
    assert 1e-5 < ranges["lr"][0] < 1e-3 < ranges["lr"][1] < 0.1
    assert all(end == round(round(end / 0.05) * 0.05, 2) for end in ranges["dropout"])
    assert all(type(end) is int and end % 16 == 0 for end in ranges["units"])
    assert ranges["trees"][0] < 100 < ranges["trees"][1] < 1000


def test_bound_note_requires_improvement_towards_bound():
    def evaluate_objective(configs):
        return (
            -configs["rising"]
            + (configs["inner"] - 0.12) ** 2
            + 4 * np.maximum(configs["level"] - 0.5, 0) ** 2
        )

    (rule,) = find_rules(
        make_problem(
            evaluate_objective,
            {"rising": (0.0, 0.8), "inner": UNIT_INTERVAL, "level": UNIT_INTERVAL},
        )
    )
    assert rule.ranges["inner"][0] == rule.ranges["level"][0] == 0
    assert rule.bound_notes == (
        "rising is best at its upper bound, 0.8: widen that bound if you can.",
    )
    assert rule.bound_notes[0] in str(rule)


@METHODS
def test_rules_exclude_forbidden_combinations(method):
    space = ConfigurationSpace(
        {"a": ["p", "q", "r"], "n": (1, 200), "x": UNIT_INTERVAL, "y": UNIT_INTERVAL}
    )
    pair = ForbiddenEqualsClause(space["a"], "p"), ForbiddenEqualsClause(space["n"], 77)
    space.add(ForbiddenAndConjunction(*pair), ForbiddenGreaterThanRelation(space["y"], space["x"]))
    problem = make_problem(
        lambda configs: evaluate_quadratic(configs) + ((configs["n"] - 77) / 200) ** 2, space
    )
    rules = find_rules(problem, method=method)
    assert rules
    for rule in rules:
        assert rule.ranges["y"][1] <= rule.ranges["x"][0]
        assert not ("p" in rule.ranges["a"] and rule.ranges["n"][0] <= 77 <= rule.ranges["n"][1])
        assert rule.contains(rule.anchor)


@METHODS
@pytest.mark.parametrize(
    "is_failure",
    [
        lambda configs: configs["x"] < 0.4,
        lambda configs: configs["y"] - configs["x"] > 0.2,
        lambda configs: (configs["kind"] == "big") & (configs["y"] > 0.5),
    ],
)
def test_rules_exclude_failing_region_with_better_predictions(method, is_failure):
    space = {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL, "kind": ["big", "small"]} | {
        f"dummy{i}": UNIT_INTERVAL for i in range(6)
    }
    problem = make_problem(evaluate_quadratic, space, trials=150, is_failure=is_failure)
    rules = find_rules(problem, method=method)
    assert rules
    for rule in rules:
        assert np.mean(is_failure(problem.encoding.to_frame(sample_rule(problem, rule)))) < 0.1


def test_rule_summarizes_trials_inside():
    problem = make_quadratic_problem(trials=200)
    (rule,) = find_rules(problem)
    configs = problem.encoding.decode(problem.observed)
    losses = [evaluate_quadratic(config) for config in configs if rule.contains(config)]
    assert rule.trials.count == len(losses) > 3
    assert rule.trials.best == pytest.approx(min(map(evaluate_quadratic, configs)))
    assert (rule.trials.median, rule.trials.worst) == pytest.approx(
        (np.median(losses), max(losses))
    )


def test_many_small_effects_remain_constrained():
    space = {f"x{index}": UNIT_INTERVAL for index in range(120)}
    problem = make_problem(lambda configs: ((configs - 0.5) ** 2).sum(axis=1), space)
    rule = find_rules(problem)[0]
    assert rule.typical < 0.25 * 120 / 12


@settings(max_examples=10)
@given(st.floats(0, 1), st.floats(-5, 0), st.integers(1, 40), st.integers(0, 99))
def test_best_rule_contains_optimum_and_round_trips_through_json(x, log_rate, count, seed):
    space = ConfigurationSpace({"x": UNIT_INTERVAL, "count": (1, 40), "shape": [(1, 2), None]})
    space.add(Float("rate", (1e-5, 1.0), log=True))

    def evaluate_objective(configs):
        rate = (np.log10(configs["rate"]) - log_rate) / 5
        return (configs["x"] - x) ** 2 + rate**2 + ((configs["count"] - count) / 40) ** 2

    problem = make_problem(evaluate_objective, space, seed=seed)
    rules = find_rules(problem)
    adapter = TypeAdapter(RuleSet)
    loaded = adapter.validate_json(adapter.dump_json(rules))
    assert loaded == rules and str(loaded) == str(rules)
    assert loaded[0].contains({"x": x, "rate": 10**log_rate, "count": count, "shape": [1, 2]})
    assert all(
        map(loaded[0].contains, problem.encoding.decode(sample_rule(problem, loaded[0], 50)))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "prim"}, "method must be"),
        ({"tightness": 1}, "tolerance"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"tolerance": float("nan")}, "tolerance must be"),
        ({"method": "paper", "tolerance": 0.1}, "smaller threshold"),
        ({"linkage": "nearest"}, "ward"),
        ({"threshold": "0.1"}, "threshold must be"),
        ({"weights": (1, 1, 1, 1)}, "add up to 1"),
    ],
)
def test_invalid_option_error_names_option(options, message):
    with pytest.raises(OptionError, match=message):
        find_rules(make_quadratic_problem(), **options)


@pytest.mark.parametrize("method", ["refined", "paper"])
@pytest.mark.parametrize("threshold", [0.001, 0.3])
def test_constrained_hyperparameter_is_active_throughout_rule(method, threshold):
    space = ConfigurationSpace({"kind": ["a", "b", "c"], "rate": (0.0, 1.0), "x": UNIT_INTERVAL})
    by_kind = InCondition(space["x"], space["kind"], ["a", "b"])
    space.add(OrConjunction(by_kind, GreaterThanCondition(space["x"], space["rate"], threshold)))
    problem = make_problem(
        lambda configs: (
            ((configs["x"] - 0.5) ** 2).fillna(1)
            + 1e-4 * (configs["rate"] - 0.6) ** 2
            + 1e-4 * (configs["kind"] != "a")
        ),
        space,
    )
    for rule in find_rules(problem, method=method):
        box = problem.encoding.restrict_to(rule.ranges)
        corners = np.array(list(itertools.product(*(axis.build_grid(2) for axis in box.axes))))
        assert all(map(rule.contains, box.decode(box.deactivate(corners))))
