import copy
import math
import pickle

import numpy as np
import optuna
import pytest

from xbo_adapters.sources import load
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.space.subspace import build_subspace

optuna.logging.set_verbosity(optuna.logging.ERROR)
pytestmark = pytest.mark.filterwarnings("ignore:.*(not divisible|out of range)")

# Name → (range of y given the earlier values, options of its suggest call, minimum coverage).
RANGES = {
    "complement": (lambda p: (0, 1 - p["a"]), {}, 1),
    "lower": (lambda p: (p["a"], 1), {}, 1),
    "window": (lambda p: (p["a"] - 0.2, p["a"] + 0.2), {}, 1),
    "simplex": (lambda p: (0, 2 - p["a"] - p["b"]), {}, 1),
    "clipped": (lambda p: (0, min(1, 2 * p["a"])), {}, 1),
    "ratio": (lambda p: (1e-3, p["b"] / p["n"]), {"log": True}, 1),
    "exponential": (lambda p: (1, 2 ** p["n"]), {}, 1),
    "choice": (lambda p: {"u": (0, 1), "v": (0.5, 3), None: (2, 4)}[p["kind"]], {}, 1),
    "threshold": (lambda p: (0, 1 if p["a"] > 0.5 else 0.3), {}, 0.9),
    "floor": (lambda p: (0, p["n"] // 3), {"step": 1}, 0.9),
    "stepped": (lambda p: (0, 1 - p["a"]), {"step": 0.1}, 0.85),
    "curved": (lambda p: (0, math.sqrt(1 - p["a"] ** 2)), {}, 0.9),
    "valley": (lambda p: (0, 0.3 + 2 * (p["a"] - 0.5) ** 2), {}, 0.8),
    "wave": (lambda p: (0.8 * abs(math.sin(5 * p["a"])), 1), {}, 0.7),
    "notch": (lambda p: (0, 0.3 if 0.3 < p["a"] < 0.7 else 1), {}, 0.85),
    "minimum": (lambda p: (0, min(p["a"], p["b"])), {}, 0.6),
    "branch": (lambda p: (0, p["a"] if p["kind"] == "u" else 1), {}, 0.8),
}


def suggest_parents(trial):
    trial.suggest_categorical("kind", ["u", "v", None])
    trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0.1, 1), trial.suggest_int("n", 1, 9)
    return trial.params


def run_search(get_range, trial_count=60, seed=0, **options):
    def objective(trial):
        return trial.suggest_float("y", *get_range(suggest_parents(trial), trial), **options)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    study.optimize(objective, trial_count)
    return study


def is_in_range(config, get_range):
    low, high = get_range(config)
    return low - 1e-9 <= config["y"] <= high + 1e-9


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", RANGES)
def test_inferred_bound_allows_every_trial_and_no_invalid_value(name, seed):
    get_range, options, min_coverage = RANGES[name]
    run = load(run_search(lambda params, _: get_range(params), seed=seed, **options))
    encoding = run.encoding
    vectors = encoding.map_from_unit_cube(np.random.default_rng(0).random((2000, 5)))
    is_valid = np.array([is_in_range(config, get_range) for config in encoding.decode(vectors)])
    is_allowed = encoding.is_allowed(vectors)
    assert encoding.is_allowed(run.vectors).all()
    assert not (is_allowed & ~is_valid).any()
    assert is_allowed[is_valid].mean() >= min_coverage


@pytest.mark.parametrize("edits", [(3,), (30,), (58,), (20, 40), (29, 31)])
def test_edited_range_is_not_a_dependent_bound(edits):
    for seed in range(4):
        study = run_search(
            lambda _, trial: (0, 1 + sum(trial.number >= edit for edit in edits) % 2), seed=seed
        )
        run = load(study)
        assert not run.space.forbidden_clauses and "Ranges changed" in run.notes[0]


def test_dependent_bound_survives_copies_and_subspaces():
    run = load(run_search(lambda params, _: (0, 1 - params["a"])))
    assert run.notes == ("Inferred from the trials' ranges: y ≤ 1 − a.",)
    assert copy.deepcopy(run.space) == pickle.loads(pickle.dumps(run.space)) == run.space
    for ranges in ({"a": (0.4, 0.8)}, {"a": (0.7, 0.7), "y": (0.1, 0.6)}):
        subspace = build_subspace(run.encoding.restrict_to(ranges))
        encoding = Encoding(subspace)
        samples = encoding.decode(encoding.sample(200, np.random.default_rng(0)))
        sums = [c["a"] + c["y"] for c in [*samples, *subspace.sample_configuration(50)]]
        assert 0.97 < max(sums) <= 1 + 1e-9


def test_enqueued_value_outside_dependent_range_is_neither_best_nor_baseline():
    def objective(trial):
        a = trial.suggest_float("a", 0, 1)
        return -a - trial.suggest_float("y", 0, 1 - a)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.enqueue_trial({"a": 0.9, "y": 0.9})
    study.optimize(objective, 20)
    run = load(study)
    assert run.best.value >= -1 and not run.defaults


def test_newest_formula_applies_after_objective_was_edited():
    run = load(run_search(lambda params, trial: (0, 1 - params["a"] * (trial.number > 45))))
    assert run.notes == ("Inferred from the trials' ranges: y ≤ 1 − a.",)


def test_piecewise_bound_allows_values_beside_its_minimum():
    run = load(run_search(lambda params, _: RANGES["valley"][0](params)))
    config = {"kind": "u", "a": 0.5, "b": 0.5, "n": 1}
    vectors = run.encoding.encode([{**config, "y": y} for y in (0.2, 0.31)])
    assert run.encoding.is_allowed(vectors).tolist() == [True, False]
