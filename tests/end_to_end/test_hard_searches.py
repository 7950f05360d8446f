"""Real Optuna studies of the kinds that break importance tools, each with its right answer."""

import copy
import math
import shutil

import numpy as np
import optuna
import pandas as pd
import pytest
from ConfigSpace import ConfigurationSpace, ForbiddenAndConjunction, ForbiddenEqualsClause

import xbo_plugins as xbo
from tests.plugins.optuna.studies import create_study, quadratic, two_objectives


def suggest_unit_float(trial, name):
    return trial.suggest_float(name, 0, 1)


def get_ranking(game):
    return list(game.shapley_values)


def get_gain_fraction(game, name):
    return game.shapley_values[name] / game.total


def test_explain_is_invariant_to_flipping_the_direction():
    loss = xbo.explain(create_study(quadratic, 50))
    gain = xbo.explain(create_study(lambda trial: -quadratic(trial), 50, direction="maximize"))
    assert loss.tunability.shapley_values == pytest.approx(
        {"x": 0.64, "y": 0.09, "idle": 0}, abs=0.03
    )
    assert (gain.tunability, gain.ablation) == (loss.tunability, loss.ablation)
    assert [rule.ranges for rule in gain.rules] == [rule.ranges for rule in loss.rules]
    low, high = loss.rules[0].outcome
    assert gain.rules[0].outcome == (-high, -low)


def test_rules_restrict_a_child_only_under_its_parent():
    def objective(trial):
        if trial.suggest_categorical("clf", ["a", "b"]) == "a":
            return 0.5
        return 2 * (suggest_unit_float(trial, "x") - 0.9) ** 2

    study = create_study(objective, 60)
    explanation = xbo.explain(study)
    assert get_gain_fraction(explanation.tunability, "x") > 0.2
    assert explanation.rules[0].contains(study.best_params)
    assert all(rule.ranges["clf"] == {"b"} for rule in explanation.rules if "x" in rule.ranges)
    assert "x is active only if clf = b" in str(explanation)


def test_games_give_inert_children_no_credit():
    def objective(trial):
        parent = trial.suggest_categorical("parent", ["a", "b"])
        suggest_unit_float(trial, f"child_{parent}")
        return 1.0 if parent == "a" else 0.2

    explanation = xbo.explain(create_study(objective, 50))
    for game in (explanation.tunability, explanation.ablation):
        assert game.shapley_values == pytest.approx(
            {"parent": 0.8, "child_a": 0, "child_b": 0}, abs=0.016
        )


def test_explain_covers_changed_ranges_and_out_of_range_values():
    study = create_study(lambda trial: (trial.suggest_float("x", 20, 100) - 110) ** 2, 30)
    study.enqueue_trial({"x": 150})
    with pytest.warns(UserWarning, match="out of range"):
        study.optimize(lambda trial: (trial.suggest_float("x", 30, 120) - 110) ** 2, n_trials=31)
    explanation = xbo.explain(study)
    assert explanation.counts == {"complete": 61}
    assert len(explanation.observations.values) == 61
    assert explanation.hyperparameters[0].bounds == (20, 150)
    assert explanation.rules[0].contains({"x": 110})


def test_tunability_ranks_an_always_pruned_baseline_choice_first():
    def objective(trial):
        optimizer = trial.suggest_categorical("optimizer", ["sgd", "adam", "lion"])
        loss = (
            1 + (suggest_unit_float(trial, "x") - 0.3) ** 2 + 0.1 * suggest_unit_float(trial, "y")
        )
        if optimizer == "sgd":
            trial.report(0.0, step=0)
            raise optuna.TrialPruned
        return loss

    explanation = xbo.explain(create_study(objective, 60), baseline={"optimizer": "sgd"})
    assert get_ranking(explanation.tunability)[0] == "optimizer"
    assert explanation.best.value >= 1
    assert not any("sgd" in rule.ranges["optimizer"] for rule in explanation.rules)


def test_rules_exclude_the_crashing_range():
    def objective(trial):
        lr, x = trial.suggest_float("lr", 1e-4, 1, log=True), suggest_unit_float(trial, "x")
        if lr > 0.1:
            raise FloatingPointError
        return -math.log10(lr) + 0.2 * x

    study = create_study()
    study.optimize(objective, n_trials=80, catch=FloatingPointError)
    explanation = xbo.explain(study)
    assert explanation.rules[0].ranges["lr"][1] > 0.05
    assert all(rule.ranges["lr"][1] < 0.15 for rule in explanation.rules)
    assert any("lr ≥ 0.1" in note for note in explanation.notes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("extreme_loss", "status"),
    [
        (1e9, "outlier"),
        (1.7e308, "diverged"),
        (-1.7e308, "diverged"),
        (math.inf, "non-finite"),
        (-math.inf, "non-finite"),
        (math.nan, "failed"),
    ],
)
def test_explain_counts_one_extreme_loss_and_keeps_the_ranking(extreme_loss, status):
    study = create_study(lambda trial: [quadratic(trial), extreme_loss][trial.number == 7], 50)
    explanation = xbo.explain(study)
    assert explanation.tunability.shapley_values == pytest.approx(
        {"x": 0.64, "y": 0.09, "idle": 0}, abs=0.03
    )
    assert explanation.best.trial != "7"
    assert any(f"1 {status}" in note for note in explanation.notes)


def test_tunability_is_robust_to_a_penalty_on_most_trials():
    study = create_study(
        lambda trial: [quadratic(trial), 1e9][suggest_unit_float(trial, "lr") > 0.4], 100
    )
    explanation = xbo.explain(study, baseline={"lr": 0.2})
    assert explanation.counts == {"complete": 100}
    assert explanation.tunability.shapley_values["x"] == pytest.approx(0.64, abs=0.1)


def test_explain_reports_constants_as_fixed():
    def objective(trial):
        trial.suggest_int("constant", 3, 3)
        trial.suggest_categorical("only", ["relu"])
        trial.suggest_float("pinned", 0.25, 0.25)
        return quadratic(trial)

    explanation = xbo.explain(create_study(objective, 30))
    assert explanation.fixed == {"constant": 3, "only": "relu", "pinned": 0.25}
    assert set(explanation.tunability.players) == set(explanation.ablation.players)
    assert set(explanation.tunability.players) == {"x", "y", "idle"}
    assert "relu" in str(explanation)


def test_explain_handles_fifty_choices():
    def objective(trial):
        level = trial.suggest_categorical("level", [f"c{index}" for index in range(50)])
        return (level != "c17") + 0.1 * suggest_unit_float(trial, "x")

    explanation = xbo.explain(create_study(objective, 250))
    assert explanation.tunability.shapley_values["level"] == pytest.approx(1, abs=0.1)
    assert explanation.rules[0].ranges["level"] == {"c17"}


@pytest.mark.parametrize("best", [None, True, 2, 0.5, "2"], ids=repr)
def test_explanation_preserves_mixed_type_choices(best, tmp_path):
    choices = ("other", None, True, False, 2, 0.5, "2")

    def objective(trial):
        choice = trial.suggest_categorical("choice", choices)
        return (repr(choice) != repr(best)) + 0.1 * suggest_unit_float(trial, "x")

    explanation = xbo.explain(create_study(objective, 60))
    for result in (explanation, xbo.Explanation.load(explanation.save(tmp_path / "saved.json"))):
        assert repr(result.best.config["choice"]) == repr(best)
        assert repr(result.rules[0].ranges["choice"]) == repr({best})
        assert repr(result.hyperparameters[0].choices) == repr(choices)


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
@pytest.mark.parametrize(
    ("choices", "saved"),
    [
        ((dict, math.sin), "sin"),
        ((1.0, math.inf), "inf"),
        ((math.nan, 1.0), 1.0),
        (([8], [8, 4]), (8, 4)),
        (({0: 1}, {0: 5}), {"0": 5}),
    ],
    ids=["callables", "infinity", "nan", "lists", "dicts"],
)
def test_explanation_saves_choices_without_a_json_type(choices, saved, tmp_path):
    def objective(trial):
        return (trial.suggest_categorical("choice", choices) != choices[1]) + suggest_unit_float(
            trial, "x"
        ) / 9

    explainer = xbo.Explainer(create_study(objective, 30))
    explanation = explainer.explain()
    assert explanation.tunability.shapley_values["choice"] == pytest.approx(1, abs=0.05)
    assert explainer.within(explanation.rules[0]).tunability().players == ("x",)
    loaded = xbo.Explanation.load(explanation.save(tmp_path / "saved.json"))
    assert loaded.best.config["choice"] == saved


def test_explain_counts_a_repeated_configuration_once():
    repeated = {"x": 0.1, "y": 0.8, "idle": 0.5}
    single_study, repeated_study = create_study(quadratic, 10), create_study(quadratic, 10)
    for study, repeats in ((single_study, 1), (repeated_study, 40)):
        for _ in range(repeats):
            study.enqueue_trial(repeated)
        study.optimize(quadratic, n_trials=repeats)
    single, explanation = xbo.explain(single_study), xbo.explain(repeated_study)
    assert explanation.best.repeats == 40
    assert explanation.observations.configs == single.observations.configs
    assert explanation.trust.level == single.trust.level
    for rule in explanation.rules:
        assert rule.trials.count == sum(map(rule.contains, single.observations.configs))


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_explain_ranks_each_objective_separately():
    study = create_study(two_objectives, 40, directions=["maximize", "minimize"])
    study.set_metric_names(["accuracy", "latency"])
    first, second = xbo.explain(study), xbo.explain(study, objective="latency")
    assert (first.objective, get_ranking(first.tunability)) == ("accuracy", ["x", "y"])
    assert (second.objective, get_ranking(second.tunability)) == ("latency", ["y", "x"])
    assert first.rules[0].contains({"x": 1, "y": 0.5})
    assert second.rules[0].contains({"x": 0.5, "y": 0})
    assert any("latency" in note for note in first.notes)
    assert xbo.explain_each(study).others == (second,)


def test_explain_is_invariant_to_column_order():
    table = xbo.load(create_study(quadratic, 40)).trials.drop(columns="status")
    options = {"objective": "value", "direction": "minimize"}
    forwards, backwards = xbo.explain(table, **options), xbo.explain(table.iloc[:, ::-1], **options)
    assert forwards.rules
    assert forwards == backwards


def test_explain_leaves_the_study_file_and_sampler_unchanged(tmp_path):
    sampler = optuna.samplers.TPESampler(seed=0)
    study = create_study(quadratic, 20, storage=f"sqlite:///{tmp_path}/study.db", sampler=sampler)
    trials, sampler_copy = copy.deepcopy(study.trials), copy.deepcopy(sampler)
    saved, random_state = (tmp_path / "study.db").read_bytes(), str(np.random.get_state())  # noqa: NPY002
    sources = (study, tmp_path / "study.db", f"sqlite:///{tmp_path}/study.db")
    first, *others = map(xbo.explain, sources)
    assert others == [first, first]
    assert (study.trials, study.user_attrs) == (trials, {})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [saved]
    assert str(np.random.get_state()) == random_state  # noqa: NPY002
    shutil.copy(tmp_path / "study.db", tmp_path / "twin.db")
    reference_study = optuna.load_study(
        study_name=None, storage=f"sqlite:///{tmp_path}/twin.db", sampler=sampler_copy
    )
    assert quadratic(study.ask()) == quadratic(reference_study.ask())


@pytest.mark.filterwarnings("ignore")
def test_best_and_rules_exclude_constraint_violations():
    sampler = optuna.samplers.TPESampler(
        seed=0, n_startup_trials=60, constraints_func=lambda trial: [0.4 - trial.params["x"]]
    )
    study = create_study(
        lambda trial: suggest_unit_float(trial, "x") + 0.1 * suggest_unit_float(trial, "y"),
        80,
        sampler=sampler,
    )
    explanation = xbo.explain(study)
    assert explanation.best.config["x"] >= 0.4
    assert explanation.rules[0].ranges["x"][0] < 0.45
    assert all(rule.ranges["x"][0] >= 0.39 for rule in explanation.rules)


def evaluate_two_flags(trial):
    a, b = (trial.suggest_categorical(name, ["off", "on"]) for name in "ab")
    return -(a == "on") - 0.5 * (b == "on") + 0.1 * suggest_unit_float(trial, "x")


def make_space_with_forbidden_pair():
    space = ConfigurationSpace({"a": ["off", "on"], "b": ["off", "on"], "x": (0.0, 1.0)})
    space.add(ForbiddenAndConjunction(*(ForbiddenEqualsClause(space[n], "on") for n in "ab")))
    return space


def test_best_excludes_forbidden_trials():
    explanation = xbo.explain(
        create_study(evaluate_two_flags, 40), space=make_space_with_forbidden_pair()
    )
    assert (explanation.best.config["a"], explanation.best.config["b"]) == ("on", "off")
    assert explanation.ablation.total == pytest.approx(1.05, abs=0.03)
    assert explanation.tunability.total == pytest.approx(1.05, abs=0.03)
    assert any("forbids" in note for note in explanation.notes)


def test_ablation_completes_a_partial_best_trial_with_allowed_values():
    study = create_study(lambda trial: -2.0 * bool(trial.suggest_categorical("a", ["on"])), 1)
    later = create_study(evaluate_two_flags, 40).trials
    study.add_trials(t for t in later if (t.params["a"], t.params["b"]) != ("on", "on"))
    explanation = xbo.explain(study, space=make_space_with_forbidden_pair(), baseline={"b": "on"})
    assert explanation.best.config == {"a": "on"}
    assert explanation.ablation.total == pytest.approx(0.5, abs=0.3)
    assert any("best trial has no value for b and x" in note for note in explanation.notes)


def test_explain_never_credits_or_suggests_a_forbidden_pair():
    study = create_study()
    trials = create_study(evaluate_two_flags, 60).trials
    study.add_trials(t for t in trials if (t.params["a"], t.params["b"]) != ("on", "on"))
    explanation = xbo.explain(study, space=make_space_with_forbidden_pair())
    assert explanation.tunability.value(["a", "b"]) == pytest.approx(1, abs=0.03)
    assert explanation.rules
    assert not any(rule.contains({"a": "on", "b": "on", "x": 0}) for rule in explanation.rules)
    assert ("on", "on") not in {(config["a"], config["b"]) for config in explanation.suggestions}


def test_gain_compares_scores_at_one_budget():
    xs = np.linspace(0, 1, 21)
    # Short runs lower every configuration's loss equally.
    rows = [(x, budget, (x - 0.9) ** 2 + budget / 10) for x in xs for budget in (1, 9)]
    table = pd.DataFrame(rows, columns=["x", "budget", "loss"])
    explanation = xbo.explain(table, objective="loss", direction="minimize")
    assert (explanation.best.budget, explanation.budget) == (9, 9)
    assert explanation.gain == pytest.approx(0.16)
    assert xbo.load(table, objective="loss", direction="minimize").best.budget == 1
