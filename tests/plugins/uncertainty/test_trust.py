"""Trust levels, tiers and intervals on objectives with known answers."""

import numpy as np
import optuna
import pytest

import xbo_plugins as xbo
from tests.plugins.optuna.studies import create_study, quadratic


def assert_claims_nothing(explanation, reason):
    assert explanation.trust.level == "none"
    assert not explanation.rules and not explanation.trust.tiers
    assert reason in explanation.trust.reasons[0]


def test_explain_raises_without_trials():
    with pytest.raises(ValueError, match="no completed trial"):
        xbo.explain(create_study(quadratic, 0))


@pytest.mark.parametrize("trials", [1, 3])
def test_trust_is_none_with_few_trials(trials):
    assert_claims_nothing(xbo.explain(create_study(quadratic, trials)), "too few")


def test_trust_is_none_for_a_constant_score():
    assert_claims_nothing(
        xbo.explain(create_study(lambda t: 0 * quadratic(t) + 3, 30)), "same score"
    )


@pytest.mark.parametrize("seed", range(4))
def test_trust_is_none_for_pure_noise(seed):
    rng, sampler = np.random.default_rng(seed), optuna.samplers.TPESampler(seed=seed)
    study = create_study(lambda trial: 0 * quadratic(trial) + rng.normal(), 60, sampler=sampler)
    assert_claims_nothing(xbo.explain(study), "noise")


def compute_max_inert_fraction(seed, noise):
    rng = np.random.default_rng(seed)

    def objective(trial):
        trial.suggest_categorical("idle_choice", list("abcdefghijkl"))
        return quadratic(trial) + noise * rng.normal()

    study = create_study(objective, 100, sampler=optuna.samplers.TPESampler(seed=seed))
    game = xbo.Explainer(study).tunability()
    return max(game.shapley_values["idle"], game.shapley_values["idle_choice"]) / game.total


@pytest.mark.parametrize("seed", range(3))
def test_tunability_of_inert_hyperparameters_is_small_after_tpe(seed):
    assert compute_max_inert_fraction(seed, noise=0) < 0.03


def test_tunability_of_inert_hyperparameters_is_small_on_average_under_noise():
    assert np.mean([compute_max_inert_fraction(seed, noise=0.03) for seed in range(5)]) < 0.03


def test_trust_is_good_with_tight_intervals_on_a_well_covered_space():
    explainer = xbo.Explainer(create_study(quadratic, 100))
    assert explainer.trust().level == "good"
    assert explainer.trust().tiers == (("x",), ("y",))
    for name, truth in {"x": 0.64, "y": 0.09, "idle": 0}.items():
        low, high = explainer.tunability().intervals[name]
        assert low <= truth <= high < low + 0.15


def test_tiers_do_not_rank_equal_effects():
    rng = np.random.default_rng(0)

    def evaluate_equal_effects(trial):
        return sum(trial.suggest_float(name, 0, 1) for name in "ab") + 0.1 * rng.normal()

    (tier,) = xbo.Explainer(create_study(evaluate_equal_effects, 50)).trust().tiers
    assert set(tier) == {"a", "b"}


def test_trust_is_rough_for_a_baseline_far_from_every_trial():
    study = create_study()
    for x, y in np.random.default_rng(0).uniform(0.75, 1, (30, 2)):
        study.enqueue_trial({"x": x, "y": y})
    study.optimize(
        lambda t: np.sin(14 * t.suggest_float("x", 0, 1)) + np.cos(9 * t.suggest_float("y", 0, 1)),
        n_trials=30,
    )
    trust = xbo.Explainer(study, baseline={"x": 0.1, "y": 0.1}).trust()
    assert trust.level == "rough"
    assert any("baseline" in reason for reason in trust.reasons)
    assert "verify" in trust.remedies[0]


def test_tunability_total_lies_between_the_best_gain_and_the_score_bound():
    study = create_study()
    study.enqueue_trial({"x": 0.5, "y": 0.5, "idle": 0.5})
    study.optimize(quadratic, n_trials=25)
    game, baseline_loss = xbo.Explainer(study).tunability(), study.trials[0].value
    assert baseline_loss - study.best_value - 1e-9 <= game.total <= baseline_loss
    assert all(high <= baseline_loss for _, high in game.intervals.values())


def test_intervals_of_a_weak_player_exclude_the_uncertainty_of_inert_ones():
    def objective(trial):
        for index in range(25):
            trial.suggest_float(f"idle{index}", 0, 1)
        return quadratic(trial)

    game = xbo.Explainer(create_study(objective, 80)).tunability()
    widths = {name: high - low for name, (low, high) in game.intervals.items()}
    assert game.shapley_values["y"] == pytest.approx(0.09, abs=0.03)
    assert 0 < widths["idle0"] < widths["y"] < 2 * widths["x"]
