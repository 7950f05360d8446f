"""Rules reach as far as the trials, agree with Tunability, and are tested by verification."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import ConfigurationSpace

import xbo_plugins as xbo
from xbo_plugins.report.selection import split_remaining_players
from xbo_plugins.results.rule import RuleSet
from xbo_plugins.uncertainty.rule_checks import assess_rules, reconcile_advice

SPACE = ConfigurationSpace(
    {"x": (0.0, 1.0), "y": (0.0, 1.0), "z": (0.0, 1.0), "depth": (2, 12), "kind": ["a", "b", "c"]}
)


def sample_trials(count=60, *, is_partial=False, seed=0):
    """If `is_partial`, no trial has z > 0.7, depth < 4 or kind c."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.random((count, 2)), columns=["x", "y"]).assign(
        z=rng.uniform(0, 0.7 if is_partial else 1, count),
        depth=rng.integers(4 if is_partial else 2, 13, count),
        kind=rng.choice(["a", "b"] if is_partial else ["a", "b", "c"], count),
    )


def compute_loss(trials):
    return 0.1 + (trials["x"] - 0.85) ** 2 + (trials["y"] - 0.75) ** 2


def create_explainer(trials, evaluate=compute_loss):
    table = trials.assign(loss=evaluate(trials))
    return xbo.Explainer(table, objective="loss", direction="minimize", space=SPACE)


def append_suggestions(trials, evaluate, batch_count):
    for _ in range(batch_count):
        suggestions = pd.DataFrame(create_explainer(trials, evaluate).suggest(4))
        trials = pd.concat([trials, suggestions], ignore_index=True)
    return trials


@pytest.fixture(scope="module")
def explainer():
    return create_explainer(sample_trials(100))


def test_verdict_names_range_of_explored_inert_hyperparameter(explainer):
    advice = explainer.rules()[0].advice
    assert str(advice["depth"]) == "depth: does not matter from 2 to 12"
    assert str(advice["kind"]) == "kind: does not matter among 3 choices"


def test_rule_excludes_unvisited_values():
    rule = create_explainer(sample_trials(is_partial=True)).rules()[0]
    assert 0.6 < rule.ranges["z"][1] <= 0.75
    assert (rule.ranges["depth"], rule.ranges["kind"]) == ((4, 12), {"a", "b"})
    assert {rule.advice[name].verdict for name in ("z", "depth", "kind")} == {"already good"}


def test_rule_stops_before_lone_bad_trial_at_end():
    trials = sample_trials(100)
    trials["z"] *= 0.97
    trials.loc[0, "z"] = 0.99
    explainer = create_explainer(trials, lambda t: compute_loss(t) + 50 * (t["z"] > 0.98))
    assert explainer.rules()[0].ranges["z"][1] < 0.98


@pytest.mark.parametrize("seed", range(3))
def test_rule_avoids_failures_that_need_two_conditions(seed):
    def is_failure(trials):
        return (trials["x"] > 0.7) & (trials["y"] > 0.65)

    trials = sample_trials(50, seed=seed)
    explainer = create_explainer(trials, lambda t: compute_loss(t).mask(is_failure(t)))
    box = explainer.problem.encoding.restrict_to(explainer.rules()[0].ranges)
    assert len(failed := explainer.problem.failed) == is_failure(trials).sum()
    assert not box.contains(failed).any()
    # The predicted optimum is in the failing region, and 50 trials locate its boundary roughly.
    assert is_failure(box.to_frame(box.sample(500, np.random.default_rng(0)))).mean() < 0.25


def test_verification_opens_inert_ranges():
    trials = append_suggestions(sample_trials(is_partial=True), compute_loss, 2)
    advice = create_explainer(trials).rules()[0].advice
    assert all(advice[name].within.is_any for name in ("z", "depth", "kind"))


def test_verification_finds_cliff_at_unvisited_end():
    def evaluate(trials):
        return compute_loss(trials) + 0.5 * (trials["depth"] == 2)

    trials = append_suggestions(sample_trials(is_partial=True), evaluate, 4)
    rule = create_explainer(trials, evaluate).rules()[0]
    assert (trials["depth"] == 2).any()
    assert rule.ranges["depth"][0] > 2
    assert rule.advice["depth"].verdict != "does not matter"


@pytest.mark.parametrize(("share", "upper"), [(0.05, 0.06), (0.0, 0.2)])
def test_reconcile_advice_matches_report_on_material_or_unclear_share(explainer, share, upper):
    game, advice = explainer.tunability(), explainer.rules()[0].advice
    game = replace(
        game,
        shapley_values=game.shapley_values | {"depth": share * game.total},
        intervals=game.intervals | {"depth": (0.0, upper * game.total)},
    )
    reconciled = reconcile_advice(advice, game, is_best=True)
    assert reconciled["depth"].verdict == "already good"
    assert reconciled["kind"].verdict == "does not matter"
    assert ("depth" in split_remaining_players(game, [])[0]) == (share == 0)


@pytest.mark.parametrize(("is_best", "verdict"), [(True, "unclear"), (False, "tune")])
def test_reconcile_advice_doubts_large_gain_without_share(explainer, is_best, verdict):
    game, item = explainer.tunability(), explainer.rules()[0].advice["depth"]
    advice = {"depth": replace(item, verdict="tune", target=3, gain=game.total / 2)}
    assert reconcile_advice(advice, game, is_best=is_best)["depth"].verdict == verdict


def test_explanation_of_function_never_dismisses_tuned_hyperparameter():
    # At the optimum of x, y has no effect; from the baseline it has.
    space = ConfigurationSpace({"x": (0.0, 1.0), "y": (0.0, 1.0)})
    result = xbo.Explainer.from_function(
        lambda t: t["x"] ** 4 * (0.2 + t["y"]), space, direction="minimize"
    ).explain()
    assert result.tunability.shapley_values["y"] > 0.1 * result.tunability.total
    assert result.rules[0].advice["y"].verdict == "already good"


def test_assess_rules_rejects_outcome_that_trials_contradict(explainer):
    problem, rule = explainer.problem, explainer.rules()[0]
    assert assess_rules(problem, RuleSet((rule,))) == ((), True)
    (reason,), is_confirmed = assess_rules(problem, RuleSet((replace(rule, outcome=(0, 0.05)),)))
    assert "worse than its outcome" in reason and not is_confirmed


def test_trust_is_rough_if_rule_has_no_trial():
    explainer = create_explainer(sample_trials(100))
    assert explainer.trust().level == "good"
    rule = explainer.rules()[0]
    terms = [replace(t, low=0.0, high=0.0) if t.name == "x" else t for t in rule.terms]
    vars(explainer.estimator)["rules"] = RuleSet((replace(rule, terms=tuple(terms)),))
    assert explainer.trust().level == "rough"
    assert "only a prediction" in explainer.trust().reasons[-1]
