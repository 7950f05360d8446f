"""Seeded random sequences of search, callback, verify, narrow and reload on real studies."""

import copy
import pickle
import random

import optuna
import pytest
from optuna.samplers import NSGAIISampler, PartialFixedSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

import xbo_plugins as xbo
from tests.plugins.optuna.studies import get_library_records
from tests.plugins.optuna.test_verification import create_storage
from xbo_plugins.integration import verification
from xbo_plugins.optuna import ExplainCallback, logged, narrow, verify

pytestmark = pytest.mark.filterwarnings(
    "ignore::optuna.exceptions.ExperimentalWarning", "error:.*out of range"
)


def stepped_objective(trial):
    rate = trial.suggest_float("rate", 0.1, 0.9, step=0.1)
    units = trial.suggest_int("units", 16, 256, step=16)
    return (rate - 0.7) ** 2 + (units / 256 - 0.3) ** 2 + trial.suggest_float("x", 0, 1) / 5


def conditional_objective(trial):
    x = trial.suggest_float("x", 0, 1)
    if trial.suggest_categorical("model", ["linear", None, "tree"]) == "tree":
        return (x - 0.3) ** 2 + trial.suggest_int("depth", 1, 32, log=True) / 100
    return 1 + x / 5 - trial.suggest_float("weight", 0, 1 - x) / 5


def multi_fidelity_objective(trial):
    loss = stepped_objective(trial)
    for epoch in range(1, 4):
        trial.report(loss + 1 / epoch, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss + 1 / 3


class Session:
    """A user's current study, and the earlier ones, which must never change again."""

    def __init__(self, objective, storage, sampler):
        self.objective, self.storage, self.rules, self.archive = objective, storage, [], []
        pruner = optuna.pruners.HyperbandPruner(1, 3)
        self.study = optuna.create_study(
            study_name="search", storage=storage, sampler=sampler, pruner=pruner
        )
        self.reopen = lambda: optuna.load_study(
            study_name="search", storage=storage, sampler=sampler, pruner=pruner
        )
        self.study.optimize(objective, 30)

    def run_search(self):
        self.study.optimize(self.objective, 4)

    def run_callback(self):
        with ExplainCallback() as callback:
            self.study.optimize(self.objective, 2, callbacks=[callback])
        assert sum(logged(self.study).counts.values()) == len(self.study.trials)

    def run_verification(self):
        verify(self.study, self.objective, 3)

    def narrow_study(self):
        source, rules = self.study, xbo.Explainer(self.study).rules()
        if rules:
            self.archive.append((source, copy.deepcopy(source.trials)))
            self.reopen = lambda: narrow(source, rules[0], storage=self.storage)
            self.study = self.reopen()
            self.rules.append(rules[0])
            self.study.optimize(self.objective, 12)

    def reload_study(self):
        self.study = self.reopen() if self.storage else pickle.loads(pickle.dumps(self.study))


@pytest.mark.parametrize(
    ("objective", "storage_type", "create_sampler"),
    [
        (stepped_objective, "journal", lambda: NSGAIISampler(population_size=10, seed=0)),
        (stepped_objective, "memory", lambda: PartialFixedSampler({"x": 0.5}, RandomSampler(0))),
        (conditional_objective, "memory", lambda: TPESampler(seed=0)),
        (conditional_objective, "sqlite", lambda: RandomSampler(0)),
        (multi_fidelity_objective, "memory", lambda: TPESampler(seed=0)),
    ],
)
def test_sequence_keeps_trials_and_adds_only_valid_ones(
    objective, storage_type, create_sampler, tmp_path, monkeypatch, caplog, request
):
    monkeypatch.setattr(verification, "meets_error_target", lambda trust: False)
    sampler = create_sampler()
    session = Session(objective, create_storage(storage_type, tmp_path), sampler)
    steps = [
        "run_search",
        "run_callback",
        "reload_study",
        *["run_verification", "narrow_study"] * 2,
    ]
    random.Random(request.node.name).shuffle(steps)
    for step in [*steps, "run_search"]:
        before = copy.deepcopy(session.study.trials)
        getattr(session, step)()
        trials = session.study.trials
        if step != "narrow_study":
            assert trials[: len(before)] == before
        assert all(study.trials == expected for study, expected in session.archive)
        for trial in trials:
            assert trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
            assert all(rule.contains(trial.params) for rule in session.rules)
            assert trial.params["x"] == 0.5 or not isinstance(sampler, PartialFixedSampler)
            # Optuna validates each value against its distribution here.
            optuna.trial.create_trial(
                value=0, params=trial.params, distributions=trial.distributions
            )
    assert session.rules and not get_library_records(caplog)
