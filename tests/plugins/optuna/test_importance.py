import math

import pytest
from optuna.importance import get_param_importances
from optuna.visualization import plot_param_importances

import xbo_plugins as xbo
from tests.plugins.optuna.studies import create_study, get_library_records, two_objectives
from xbo_adapters.errors import OptionError
from xbo_plugins.optuna import HyperSHAPImportanceEvaluator


@pytest.fixture(scope="module")
def study():
    return create_study(trial_count=40)


def compute_importances(study, options=None, **arguments):
    evaluator = HyperSHAPImportanceEvaluator(**options or {})
    return get_param_importances(study, evaluator=evaluator, **arguments)


def test_importances_are_sorted_gain_fractions(study):
    fractions = compute_importances(study)
    assert list(fractions) == ["x", "y", "idle"]
    assert list(fractions.values()) == pytest.approx([0.88, 0.12, 0], abs=0.04)
    gains = xbo.explain(study).tunability.shapley_values
    assert HyperSHAPImportanceEvaluator().evaluate(study)["x"] == gains["x"]


def test_evaluator_applies_params_and_options(study):
    assert list(compute_importances(study, params=["idle", "y"])) == ["y", "idle"]
    assert compute_importances(study, params=[]) == {}
    assert next(iter(compute_importances(study, {"baseline": {"x": 0.1}}))) == "y"
    with pytest.raises(OptionError, match="params"):
        compute_importances(study, params=["z"])
    with pytest.raises(OptionError, match="baselin"):
        HyperSHAPImportanceEvaluator(baselin={})


def test_monotonic_target_keeps_direction(study):
    negated = compute_importances(study, target=lambda trial: -trial.value)
    assert negated == pytest.approx(compute_importances(study), abs=1e-6)


def test_other_target_is_minimized_by_default(study):
    def target(trial):
        return math.exp(4 * trial.params["y"]) - math.exp(4 * (1 - trial.params["idle"]))

    assert next(iter(compute_importances(study, target=target))) == "idle"
    assert next(iter(compute_importances(study, {"direction": "maximize"}, target=target))) == "y"


def test_plot_uses_direction_of_each_objective():
    study = create_study(two_objectives, 25, directions=["minimize", "maximize"])
    evaluator = HyperSHAPImportanceEvaluator(baseline={"x": 0.9, "y": 0.1})
    bars = plot_param_importances(study, evaluator=evaluator).data
    assert [(bar.y[-1], round(bar.x[-1], 1)) for bar in bars] == [("x", 1), ("y", 1)]
    assert evaluator.evaluate(study, target=lambda t: t.values[1])["y"] == pytest.approx(0.9, 0.1)
    with pytest.raises(OptionError, match="target="):
        compute_importances(study)


def test_constant_objective_has_no_importances(caplog):
    study = create_study(lambda trial: 0 * trial.suggest_float("x", 0, 1), 15)
    assert compute_importances(study) == {}
    assert len(get_library_records(caplog)) == 1
    plot_param_importances(study, evaluator=HyperSHAPImportanceEvaluator())


@pytest.mark.parametrize("trial_count", [0, 3])
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_evaluator_returns_nothing_without_finite_score(trial_count, value):
    study = create_study(lambda trial: trial.suggest_float("x", 0, 1) + value, trial_count)
    assert HyperSHAPImportanceEvaluator().evaluate(study) == {}
