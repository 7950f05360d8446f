from dataclasses import replace

import numpy as np
import pytest
from ConfigSpace import ConfigurationSpace, ForbiddenEqualsClause

from tests.plugins.tntrules.problems import (
    UNIT_INTERVAL,
    add_uncertainty,
    evaluate_quadratic,
    make_conditional_space,
    make_problem,
    make_quadratic_problem,
)
from xbo_adapters.errors import OptionError
from xbo_adapters.space.encoding import fill_inactive
from xbo_plugins.results.rule import RuleSet
from xbo_plugins.tntrules.advice import compute_guidance
from xbo_plugins.tntrules.mining import find_rules

SUBOPTIMAL_CONFIG = {"x": 0.9, "y": 0.7, "dummy": 0.5}


def get_guidance(problem, config, rules=None):
    vector = fill_inactive(problem.encoding.encode([config])[0], problem.baseline)
    return compute_guidance(problem, find_rules(problem) if rules is None else rules, vector)


def get_verdicts(guidance):
    return {name: advice.verdict for name, advice in guidance.advice.items()}


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_advice_gives_three_verdicts(direction, sign):
    problem = make_problem(
        lambda configs: sign * evaluate_quadratic(configs),
        dict.fromkeys(SUBOPTIMAL_CONFIG, UNIT_INTERVAL),
        direction,
    )
    guidance = get_guidance(problem, SUBOPTIMAL_CONFIG)
    assert get_verdicts(guidance) == {"x": "tune", "y": "already good", "dummy": "does not matter"}
    assert not guidance.covered
    tune = guidance.advice["x"]
    assert tune.target == pytest.approx(0.3, abs=0.03) and tune.within.contains(tune.target)
    assert tune.gain == pytest.approx(
        evaluate_quadratic(SUBOPTIMAL_CONFIG)
        - evaluate_quadratic(SUBOPTIMAL_CONFIG | {"x": tune.target})
    )
    assert f"x: tune within {tune.within.text}: 0.9 → {tune.target} gains about 0.36" in str(
        guidance
    )


def test_guidance_selects_rule_of_containing_basin():
    problem = make_problem(
        lambda configs: (abs(configs["x"] - 0.5) - 0.3) ** 2 + 0.001 * configs["x"],
        {"x": UNIT_INTERVAL},
    )
    rules = find_rules(problem)
    for x, rule in zip((0.2, 0.8), rules, strict=True):
        guidance = get_guidance(problem, {"x": x}, rules)
        assert guidance.covered and guidance.rule == rule


def test_guidance_selects_rule_of_same_branch_if_uncovered():
    def evaluate_objective(configs):
        return np.where(
            configs["clf"] == "b", (configs["x"] - 0.3) ** 2, 0.01 + (configs["y"] - 0.8) ** 2
        )

    guidance = get_guidance(
        make_problem(evaluate_objective, make_conditional_space()), {"clf": "a", "y": 0.1}
    )
    assert guidance.rule.ranges["clf"] == {"a"}
    assert get_verdicts(guidance) == {
        "y": "tune",
        "clf": "already good",
        "shared": "does not matter",
    }


def test_advice_switches_from_poor_branch():
    def evaluate_objective(configs):
        return np.where(configs["clf"] == "b", (configs["x"] - 0.1) ** 2, 2.0)

    advice = get_guidance(
        make_problem(evaluate_objective, make_conditional_space()), {"clf": "a"}
    ).advice["clf"]
    assert (advice.verdict, advice.target) == ("tune", "b")
    assert advice.gain == pytest.approx(2, abs=0.01)


def test_advice_ignores_gain_within_uncertainty():
    rules = find_rules(make_quadratic_problem())
    for width, verdict in ((0.05, "tune"), (2.0, "unclear")):
        problem = add_uncertainty(make_quadratic_problem(), lambda configs, width=width: width)
        assert get_verdicts(get_guidance(problem, SUBOPTIMAL_CONFIG, rules))["x"] == verdict


def test_advice_is_unclear_on_uncertain_flat_line():
    problem = add_uncertainty(make_quadratic_problem(), lambda configs: abs(configs["dummy"] - 0.5))
    assert (
        get_verdicts(
            get_guidance(problem, SUBOPTIMAL_CONFIG, find_rules(make_quadratic_problem()))
        )["dummy"]
        == "unclear"
    )


def test_advice_must_beat_observed_score():
    problem = make_quadratic_problem()
    observed_problem = replace(
        problem,
        observed=problem.encoding.encode([SUBOPTIMAL_CONFIG]),
        observed_scores=np.array([0.0]),
    )
    assert (
        get_verdicts(get_guidance(observed_problem, SUBOPTIMAL_CONFIG, find_rules(problem)))["x"]
        == "unclear"
    )


def test_rule_advice_refers_to_best_trial():
    problem = make_quadratic_problem(trials=30)
    (rule,) = find_rules(problem)
    best = problem.encoding.decode(problem.observed[[problem.observed_scores.argmax()]])[0]
    assert {name: advice.value for name, advice in rule.advice.items()} == best
    assert rule.advice == get_guidance(problem, best).advice


def test_advice_moves_out_of_failing_region():
    problem = make_quadratic_problem(trials=150, is_failure=lambda configs: configs["x"] > 0.8)
    advice = get_guidance(problem, SUBOPTIMAL_CONFIG).advice["x"]
    assert advice.verdict == "tune" and advice.target < 0.5


def test_guidance_is_empty_without_rules_and_rejects_forbidden_config():
    assert get_guidance(make_quadratic_problem(), SUBOPTIMAL_CONFIG, RuleSet()).advice == {}
    space = ConfigurationSpace(
        {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL, "kind": ["allowed", "banned"]}
    )
    space.add(ForbiddenEqualsClause(space["kind"], "banned"))
    with pytest.raises(OptionError, match="forbidden"):
        get_guidance(make_problem(evaluate_quadratic, space), {"kind": "banned"})
