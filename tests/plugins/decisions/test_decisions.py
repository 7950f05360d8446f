import json
import math
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import ConfigurationSpace, EqualsCondition, ForbiddenGreaterThanRelation
from sklearn.ensemble import ExtraTreesRegressor

import xbo_plugins as xbo
from tests.plugins.decisions import searches
from tests.plugins.decisions.searches import BASELINE, NOISE_STD, SPACE, compute_loss
from xbo_adapters.errors import OptionError


def create_conditional_explainer():
    """The kernel "rbf" gains 1 with `gamma` tuned. The baseline's kernel does not use `gamma`."""
    space = ConfigurationSpace({"kernel": ["linear", "rbf", "poly"], "gamma": (0.0, 1.0)})
    space.add(ConfigurationSpace({"degree": (2, 5), "unused": (0.0, 1.0)}).values())
    space.add(
        EqualsCondition(space["gamma"], space["kernel"], "rbf"),
        EqualsCondition(space["degree"], space["kernel"], "poly"),
    )

    def compute_score(configs):
        return (2 * configs["gamma"] - 1).fillna(0) - configs["degree"].fillna(0)

    return xbo.Explainer.from_function(compute_score, space, direction="maximize")


def test_recommendation_removes_selection_bias_of_noisy_search():
    explainer = searches.fit_search(150, NOISE_STD)
    result, best = explainer.recommend_config(), explainer.best
    true_value = compute_loss(result.config)
    assert abs(result.expected_value - true_value) < abs(best.value - compute_loss(best.config)) / 3
    assert result.interval[0] < true_value < result.interval[1]
    assert result.noise_std == pytest.approx(NOISE_STD, rel=0.3)
    trial = next(trial for trial in explainer.run.records if trial.id == result.trial)
    assert (trial.config, trial.values[0]) == (result.config, result.measured_value)


def build_plateau_table(seed):
    """The loss is 1 with a noise of `NOISE_STD`, and rises steeply below `major` = 0.35."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((60, 3)), columns=list(SPACE))
    slope = 1 / (1 + np.exp(30 * (table["major"] - 0.2)))
    return table.assign(loss=1 + 3 * slope + NOISE_STD * rng.standard_normal(60))


@pytest.mark.parametrize("seed", range(3))
def test_posterior_recovers_level_and_noise_of_plateau(seed):
    problem = searches.fit_table(build_plateau_table(seed)).problem
    denoised, best_score = problem.posterior.denoised, problem.observed_scores.max()
    assert abs(denoised.scores[0] + 1) < abs(best_score + 1) / 2
    assert len(denoised.scores) < len(problem.observed_scores)
    assert denoised.noise_std == pytest.approx(NOISE_STD, rel=0.4)
    assert problem.noise_std == pytest.approx(NOISE_STD, rel=0.5)


def test_recommendation_states_noise_of_one_run_when_trials_are_repeated():
    table = pd.concat([searches.build_table(30).assign(seed=seed) for seed in range(9)])
    table["loss"] += NOISE_STD * np.random.default_rng(1).standard_normal(len(table))
    result = searches.fit_table(table).recommend_config()
    assert result.noise_std == pytest.approx(NOISE_STD, rel=0.4)


def test_recommendation_is_best_trial_without_noise_and_stops():
    explainer = searches.fit_search()
    result = explainer.recommend_config()
    assert result.config == explainer.best.config
    assert result.expected_value == pytest.approx(explainer.best.value, abs=1e-3)
    assert result.remaining_gain[0] <= explainer.best.value - 1 <= result.remaining_gain[1]
    assert result.should_stop is True


def test_recommendation_does_not_stop_before_optimum_is_visited():
    result = searches.fit_search(30, max_major=0.35).recommend_config()
    assert result.should_stop is False
    assert result.remaining_gain[1] > 0.1


def test_decisions_are_independent_of_direction():
    table = searches.build_table(80)
    flipped = searches.fit_table(table.assign(loss=-table.loss), direction="maximize")
    original = searches.fit_search()
    assert flipped.select_hyperparameters().tuned == original.select_hyperparameters().tuned
    result, expected = flipped.recommend_config(), original.recommend_config()
    assert result.config == expected.config
    assert result.interval == pytest.approx([-end for end in expected.interval[::-1]], abs=2e-3)


def test_decisions_claim_nothing_on_pure_noise(tmp_path):
    table = searches.build_table(30).assign(loss=np.random.default_rng(1).random(30))
    explanation = searches.fit_table(table).explain()
    assert explanation.recommendation.should_stop is None
    assert explanation.recommendation.remaining_gain == (0, math.inf)
    assert (explanation.selection.fixed, explanation.effects) == ({}, ())
    path = explanation.save(tmp_path / "noise.json")
    assert json.loads(path.read_text())["recommendation"]["remaining_gain"] == [0, None]
    assert xbo.Explanation.load(path) == explanation


def test_decisions_of_function_are_exact():
    explainer = searches.create_exact_explainer()
    result = explainer.recommend_config()
    assert result.interval == pytest.approx((1, 1), abs=1e-3)
    assert (result.noise_std, result.remaining_gain, result.trial) == (0, (0, 0), None)
    curve = explainer.compute_effect("major", config={"minor": 0.6})
    for column in ("mean", "low", "high"):
        np.testing.assert_allclose(curve[column], 1 + 2 * (curve["value"] - 0.8) ** 2)
    assert not curve["trial_count"].any()


def test_decisions_of_model_follow_its_predictions():
    table = searches.build_table(200)
    model = ExtraTreesRegressor(10, random_state=0).fit(table[list(SPACE)].values, table.loss)
    explainer = xbo.Explainer.from_model(model, SPACE, direction="minimize", baseline=BASELINE)
    result = explainer.recommend_config()
    assert result.expected_value == pytest.approx(explainer.predict(result.config)[0])
    assert explainer.select_hyperparameters(0.5).tuned == ("major",)


def test_recommendation_stays_within_rule():
    rule = searches.explain_search().rules[0]
    assert rule.contains(searches.fit_search().within(rule).recommend_config().config)


@pytest.mark.parametrize(
    ("fraction", "tuned", "kept"),
    [(0.7, ("major",), 0.98 / 1.23), (0.9, ("major", "minor"), 1), (1, ("major", "minor"), 1)],
)
def test_selection_is_smallest_sufficient_set(fraction, tuned, kept):
    result = searches.create_exact_explainer().select_hyperparameters(fraction)
    assert result.tuned == tuned
    assert result.fixed == {name: BASELINE[name] for name in SPACE if name not in tuned}
    assert result.gain_fraction == pytest.approx(kept, abs=1e-3)


def test_selection_of_search_covers_true_fraction():
    result = searches.fit_search(150, NOISE_STD).select_hyperparameters(0.7)
    assert result.tuned == ("major",)
    assert result.interval[0] < 0.98 / 1.23 < result.interval[1]


def test_selection_among_many_hyperparameters_finds_relevant_ones():
    space = ConfigurationSpace({f"x{index:02}": (0.0, 1.0) for index in range(14)})
    weights = np.array([0.001] * 12 + [1, 2])
    explainer = xbo.Explainer.from_function(
        lambda configs: configs.to_numpy() @ weights, space, direction="maximize"
    )
    assert explainer.select_hyperparameters().tuned == ("x13", "x12")


def test_selection_tunes_parent_with_child():
    result = create_conditional_explainer().select_hyperparameters()
    assert set(result.tuned) == {"kernel", "gamma"}
    assert result.fixed == {"degree": 4, "unused": 0.5}


def test_selection_is_empty_if_baseline_is_optimal():
    explainer = xbo.Explainer.from_function(
        lambda configs: configs["major"], SPACE, direction="maximize", baseline={"major": 1}
    )
    assert explainer.select_hyperparameters().tuned == ()


@pytest.mark.parametrize("fraction", [0, 90, math.nan, "0.9", True])
def test_selection_rejects_invalid_fraction(fraction):
    with pytest.raises(OptionError, match="min_gain_fraction"):
        searches.create_exact_explainer().select_hyperparameters(fraction)


def test_effect_band_covers_truth_and_counts_every_trial():
    explainer = searches.fit_search(150, NOISE_STD)
    curve = explainer.compute_effect("major", config={"minor": 0.5})
    assert list(curve) == ["value", "mean", "low", "high", "trial_count"]
    truth = compute_loss({"major": curve["value"], "minor": 0.5})
    assert truth.between(curve["low"], curve["high"]).mean() >= 0.8
    assert curve["trial_count"].sum() == 150


def test_effect_band_is_wide_where_flat_hyperparameter_is_unvisited():
    table = searches.build_table(60)
    curve = searches.fit_table(table.assign(unused=table.unused / 2)).compute_effect("unused")
    widths, is_visited = curve["high"] - curve["low"], curve["value"] < 0.5
    assert not curve["trial_count"][curve["value"] > 0.55].any()
    assert widths.iloc[-1] > max(5 * widths[is_visited].max(), 0.1)


def test_effect_of_inactive_hyperparameter_switches_branch_only_by_default():
    explainer = create_conditional_explainer()
    assert explainer.compute_effect("degree")["mean"].tolist() == [-2, -3, -4, -5]
    with pytest.raises(OptionError, match=r"'degree' is inactive.*'kernel'"):
        explainer.compute_effect("degree", config={"kernel": "rbf"})
    with pytest.raises(OptionError, match="no hyperparameter 'depth'"):
        explainer.compute_effect("depth")


def test_effect_omits_forbidden_values():
    space = ConfigurationSpace({"low": (1, 5), "high": (1, 5)})
    space.add(ForbiddenGreaterThanRelation(space["low"], space["high"]))
    explainer = xbo.Explainer.from_function(lambda x: x["low"], space, direction="maximize")
    assert explainer.compute_effect("low", config={"high": 3})["value"].tolist() == [1, 2, 3]


def test_explanation_carries_same_decisions_as_explainer():
    explainer, explanation = searches.fit_search(), searches.explain_search()
    assert explanation.recommendation == explainer.recommend_config()
    assert explanation.selection == explainer.select_hyperparameters()
    expected = explainer.compute_effect("major")[["value", "mean", "trial_count"]]
    pd.testing.assert_frame_equal(explanation.effects[0].to_frame()[list(expected)], expected)


@pytest.mark.parametrize("field", ["recommendation", "selection"])
def test_decision_is_frozen_and_converts_to_every_format(field, tmp_path):
    result = getattr(searches.explain_search(), field)
    with pytest.raises(FrozenInstanceError):
        result.objective = "other"
    assert type(result).load(result.save(tmp_path / "result.json")) == result
    saved = [result.save(tmp_path / f"out{s}").read_text("utf-8") for s in (".md", ".csv", ".html")]
    for text in (str(result), result._repr_html_(), *saved):
        assert "major" in text and "unused" in text
