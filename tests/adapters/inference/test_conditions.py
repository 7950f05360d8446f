"""Inference of conditions from trials."""

import numpy as np
import optuna
import pytest
from ConfigSpace import Configuration
from hypothesis import given
from hypothesis import strategies as st

from xbo_adapters.inference.space import build_space
from xbo_adapters.sources import load
from xbo_adapters.space.constraints import describe_condition
from xbo_adapters.space.domains import ChoiceDomain, NumberDomain
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.trial import Status, Trial

optuna.logging.set_verbosity(optuna.logging.ERROR)


def run_search(suggest_parameters, trial_count=80, seed=0):
    def objective(trial):
        trial.suggest_float("noise", 0, 1)
        trial.suggest_categorical("colour", ["red", "green", "blue"])
        suggest_parameters(trial)
        return 0.0

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    study.optimize(objective, trial_count, catch=(RuntimeError,))
    return load(study)


def get_conditions(run):
    recorded = run.encoding.encode([trial.config for trial in run.records])
    np.testing.assert_array_equal(run.vectors, recorded)
    return {
        condition.child.name: describe_condition(condition) for condition in run.space.conditions
    }


def suggest_child(trial, name="child"):
    trial.suggest_float(name, 0, 1)


def test_inference_finds_nested_choice_conditions():
    def suggest_parameters(trial):
        if trial.suggest_categorical("clf", ["svm", "forest"]) == "forest":
            return suggest_child(trial, "depth")
        suggest_child(trial, "C")
        if trial.suggest_categorical("kernel", ["linear", "rbf", "poly"]) != "linear":
            suggest_child(trial, "gamma")
        return None

    run = run_search(suggest_parameters)
    assert get_conditions(run) == {
        "depth": "clf = forest",
        "C": "clf = svm",
        "kernel": "clf = svm",
        "gamma": "kernel = rbf or poly",
    }
    assert "C and kernel are active only if clf = svm" in run.notes[0]


@pytest.mark.parametrize("seed", range(10))
def test_inference_finds_layer_loop_from_few_trials(seed):
    def suggest_parameters(trial):
        for layer in range(trial.suggest_int("n_layers", 1, 3)):
            trial.suggest_categorical(f"act_{layer}", ["relu", "tanh"])

    run = run_search(suggest_parameters, 12, seed)
    observed = set(run.trials["n_layers"])
    expected = {
        f"act_{n}": f"n_layers > {max(observed & {1, n})}" for n in (1, 2) if max(observed) > n
    }
    assert get_conditions(run) == expected


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        (lambda a, b, n, x: x > 0.5, "x > 0.5"),
        (lambda a, b, n, x: n < 3, "n < 3"),
        (lambda a, b, n, x: n == 3, "n = 3"),
        (lambda a, b, n, x: a is None, "a = None"),
        (lambda a, b, n, x: a == "p" and b, "a = p and b = True"),
        (lambda a, b, n, x: a == "p" or n > 4, "a = p or n > 4"),
        (lambda a, b, n, x: a != "p" and n > 2, "(a = q or None) and n > 2"),
        (lambda a, b, n, x: 0.3 < x < 0.7, "x > 0.3 and x < 0.7"),
    ],
)
def test_inference_supports_each_condition_type(predicate, expected):
    def suggest_parameters(trial):
        a = trial.suggest_categorical("a", ["p", "q", None])
        b = trial.suggest_categorical("b", [False, True])
        if predicate(a, b, trial.suggest_int("n", 1, 5), trial.suggest_float("x", 0, 1)):
            suggest_child(trial)

    run = run_search(suggest_parameters, 700 if "x" in expected else 100)
    assert get_conditions(run) == {"child": expected}
    for trial in run.records[:20]:
        Configuration(run.space, dict(trial.config))


@pytest.mark.parametrize("exception", [RuntimeError, optuna.TrialPruned])
def test_inference_ignores_trials_that_end_before_suggesting(exception):
    def suggest_parameters(trial):
        optimizer = trial.suggest_categorical("optimizer", ["adam", "sgd"])
        if trial.suggest_float("lr", 0, 1) > 0.8 or optimizer == "sgd":
            raise exception
        suggest_child(trial, "lr_decay")

    run = run_search(suggest_parameters)
    assert (get_conditions(run), run.notes) == ({}, ())


def test_inference_finds_condition_despite_early_failures():
    def suggest_parameters(trial):
        branch = trial.suggest_categorical("clf", ["a", "b"])
        if trial.number % 5 == 0:
            raise RuntimeError
        if branch == "b":
            suggest_child(trial)

    assert get_conditions(run_search(suggest_parameters)) == {"child": "clf = b"}


@pytest.mark.parametrize(("name", "suggests_later"), [("sgd_momentum", False), ("beta", True)])
def test_inference_finds_branch_that_was_always_pruned(name, suggests_later):
    def suggest_parameters(trial):
        optimizer = trial.suggest_categorical("optimizer", ["adam", "sgd"])
        if optimizer == "sgd":
            suggest_child(trial, name)
        if suggests_later:
            suggest_child(trial, "lr")
        if optimizer == "adam":
            raise optuna.TrialPruned

    assert get_conditions(run_search(suggest_parameters)) == {name: "optimizer = sgd"}


@pytest.mark.parametrize("trial_numbers", [range(30, 80), range(30), range(2, 80), range(20, 50)])
def test_inference_ignores_edited_objective(trial_numbers):
    def suggest_parameters(trial):
        trial.suggest_float("drifting", trial.number, trial.number + 1)
        if trial.number in trial_numbers:
            trial.suggest_categorical("activation", ["relu", "tanh"])
            suggest_child(trial)

    run = run_search(suggest_parameters)
    assert get_conditions(run) == {}
    assert "no value for activation and child" in run.notes[-1]


def test_inference_finds_condition_added_during_search():
    def suggest_parameters(trial):
        if trial.suggest_categorical("clf", ["a", "b"]) == "b" and trial.number >= 30:
            suggest_child(trial)

    assert get_conditions(run_search(suggest_parameters)) == {"child": "clf = b"}


def test_inference_rejects_coincidental_float_threshold():
    values = np.random.default_rng(0).random(50)
    is_rare = values > np.sort(values)[-3]
    configs = [
        {"x": x, "y": 1 - x * x} | ({"z": x} if has_z else {})
        for x, has_z in zip(values, is_rare, strict=True)
    ]
    trials = [Trial("", config, Status.COMPLETE) for config in configs]
    assert build_space(dict.fromkeys("xyz", NumberDomain(0, 1)), trials)[0].conditions == []


def test_inference_prefers_parent_with_related_name():
    choices = [("a", "on"), ("b", "off")] * 5
    configs = [
        {"aaa": a, "use_dropout": b} | ({"dropout": 0.5} if a == "a" else {}) for a, b in choices
    ]
    domains = {"aaa": ChoiceDomain(("a", "b")), "use_dropout": ChoiceDomain(("on", "off"))}
    trials = [Trial("", config, Status.COMPLETE) for config in configs]
    space, _ = build_space(domains | {"dropout": NumberDomain(0, 1)}, trials)
    assert [describe_condition(condition) for condition in space.conditions] == ["use_dropout = on"]


@given(seed=st.integers(0, 10**6), count=st.integers(1, 60))
def test_inferred_conditions_keep_recorded_values_active(seed, count):
    rng = np.random.default_rng(seed)
    domain_types = [
        ChoiceDomain((0, 1, 2)),
        NumberDomain(0, 2, integer=True),
        NumberDomain(0, 2, step=0.5),
        NumberDomain(0, 2),
    ]
    names = [f"p{index}" for index in rng.permutation(7)]
    domains = {name: domain_types[rng.integers(4)] for name in names}
    dependencies = {
        name: (rng.choice(names[:index], 2), rng.integers(3, size=3))
        for index, name in enumerate(names)
        if index > 1
    }
    trials = []
    for _ in range(count):
        config = {}
        for name in names:
            parents, (first, second, threshold) = dependencies.get(name, (names[:2], (0, 0, 0)))
            if (config.get(parents[0]) == first) + (
                config.get(parents[1], -1) >= second
            ) >= threshold:
                config[name] = int(rng.integers(3))
        failed = rng.random() < 0.2
        recorded_config = dict(list(config.items())[: rng.integers(7) if failed else None])
        trials.append(Trial("", recorded_config, Status.FAILED if failed else Status.COMPLETE))
    space, _ = build_space(domains, trials, has_suggestion_order=True)
    encoding = Encoding(space)
    recorded = encoding.encode([trial.config for trial in trials])
    np.testing.assert_array_equal(encoding.deactivate(recorded), recorded)
