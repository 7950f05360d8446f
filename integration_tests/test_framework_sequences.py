"""Seeded random orders of search, callback, verify, narrow and reload, in Keras Tuner and SMAC.

After every step, earlier trials and their files are unchanged, every trial is valid, and the
search can run exactly its remaining budget.
"""

import json
import random
from copy import deepcopy
from pathlib import Path

import keras_tuner as kt
import pytest
import smac
from ConfigSpace import ConfigurationSpace, EqualsCondition, ForbiddenGreaterThanRelation

import xbo_plugins as xbo
from integration_tests.keras_searches import FunctionTuner
from tests.plugins.optuna.studies import get_library_records
from xbo_plugins import keras_tuner as keras_plugin
from xbo_plugins import smac as smac_plugin
from xbo_plugins.integration import verification

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

INITIAL_TRIAL_COUNT = 30
STEP_TRIAL_COUNT = 2


def compute_keras_loss(hp):
    loss = 4 * (hp.Float("dropout", 0.1, 0.9, step=0.1) - 0.3) ** 2
    loss += hp.Int("batch", 8, 128, step=2, sampling="log") / 256
    if hp.Choice("optimizer", ["adam", "sgd"]) == "adam":
        loss += 0.3
    loss += 0.2 * (hp.Float("momentum", 0, 1, parent_name="optimizer", parent_values=["sgd"]) or 0)
    for index in range(hp.Int("num_layers", 1, 3)):
        loss -= hp.Int(f"units_{index}", 16, 64, step=16) / 400
    return loss + 0.1 / hp.values.get("tuner/epochs", 1)


class CheckpointTuner(FunctionTuner):
    """Writes a checkpoint per trial. Its `search` returns after `step_limit` trials."""

    step_limit = None

    def pre_create_trial(self):
        if self.step_limit == 0:
            raise StopIteration
        self.step_limit = self.step_limit and self.step_limit - 1

    def run_trial(self, trial):
        loss = super().run_trial(trial)
        Path(self.get_trial_dir(trial.trial_id), "checkpoint").write_text(str(loss))
        return loss


class KerasSearch:
    def __init__(self, directory, kind, seed):
        self.kind, self.seed = kind, seed
        self.tuner = CheckpointTuner(self.create_oracle(60), compute_keras_loss, directory, "first")

    @property
    def source(self):
        return self.tuner

    @property
    def directory(self):
        return Path(self.tuner.project_dir)

    def create_oracle(self, max_trials):
        options = {"objective": kt.Objective("score", "min"), "seed": self.seed + 1}
        if self.kind == "hyperband":
            oracle = kt.oracles.HyperbandOracle(max_epochs=4, hyperband_iterations=20, **options)
        elif self.kind == "bayesian":
            oracle = kt.oracles.BayesianOptimizationOracle(
                max_trials=max_trials, num_initial_points=INITIAL_TRIAL_COUNT, **options
            )
            oracle.gpr.n_restarts_optimizer = 0
        else:
            oracle = kt.oracles.RandomSearchOracle(max_trials=max_trials, **options)
        oracle.verbose = 0
        return oracle

    def get_remaining_count(self):
        return self.tuner.remaining_trials

    def search(self, trial_count):
        self.tuner.step_limit = trial_count
        with pytest.raises(StopIteration):
            self.tuner.search()
        self.tuner.step_limit = None

    def attach(self):
        keras_plugin.attach(self.tuner)

    def verify(self):
        keras_plugin.verify(self.tuner, n_trials=STEP_TRIAL_COUNT)

    def narrow(self, rule):
        self.tuner = keras_plugin.narrow(self.tuner, rule)
        if self.kind == "bayesian":
            self.tuner.oracle.num_initial_points = len(self.tuner.oracle.trials) + 1
        for trial in xbo.load(self.tuner).records:  # Unbuilt layers remain inactive.
            assert ("units_2" in trial.config) == (trial.config["num_layers"] == 3)

    def reload(self):
        old = self.tuner
        oracle = self.create_oracle(old.oracle.max_trials)
        self.tuner = CheckpointTuner(oracle, compute_keras_loss, old.directory, old.project_name)
        if self.kind == "bayesian":
            oracle.gpr.n_restarts_optimizer = 0  # Reloading creates a new, slower one.

    def read_trials(self):
        return {path: path.read_bytes() for path in self.directory.glob("trial_*/*")}

    def check_trials(self):
        for trial in self.tuner.oracle.trials.values():
            assert trial.status == "COMPLETED"
            hp = trial.hyperparameters
            for entry in filter(hp.is_active, hp.space):
                value = hp.values[entry.name]
                if isinstance(entry, kt.engine.hyperparameters.Fixed):
                    assert value == entry.value
                elif entry.name == "momentum":
                    assert entry.min_value <= value <= entry.max_value
                else:
                    assert value in list(entry.values)


def compute_smac_cost(config, seed=0, budget=1):
    assert config["low"] <= config["high"]
    branch = 0.3 if config["optimizer"] == "adam" else 0.2 * config["momentum"]
    return (
        4 * (config["low"] - 0.3) ** 2
        - config["high"]
        + branch
        + config["size"] / 99
        + 0.1 / budget
    )


class StopAfter(smac.Callback):
    def __init__(self, trial_count):
        self.remaining_count = trial_count

    def on_iteration_start(self, smbo):
        self.remaining_count -= 1
        if self.remaining_count == -1:
            raise InterruptedError


class SmacSearch:
    def __init__(self, directory, kind, seed):
        space = ConfigurationSpace(
            dict.fromkeys(("low", "high", "momentum"), (0.0, 1.0))
            | {"optimizer": ["adam", "sgd"], "size": [8, 16, 32]}
        )
        space["low"].default_value, space["high"].default_value = 0.2, 0.8
        space.add(EqualsCondition(space["momentum"], space["optimizer"], "sgd"))
        space.add(ForbiddenGreaterThanRelation(space["low"], space["high"]))
        budgets = {"min_budget": 1, "max_budget": 27} if kind == "hyperband" else {}
        facade_class = smac.HyperbandFacade if budgets else smac.RandomFacade
        scenario = smac.Scenario(space, "first", directory, True, seed=seed, **budgets)
        self.source = facade_class(scenario, compute_smac_cost, logging_level=False)

    @property
    def directory(self):
        return self.source.scenario.output_directory

    def get_remaining_count(self):
        return self.source.optimizer.remaining_trials

    def search(self, trial_count):
        self.source.optimizer.register_callback(StopAfter(trial_count))
        with pytest.raises(InterruptedError):
            self.source.optimize()

    def attach(self):
        self.source.optimizer.register_callback(smac_plugin.ExplainCallback())

    def verify(self):
        smac_plugin.verify(self.source, n_trials=STEP_TRIAL_COUNT)

    def narrow(self, rule):
        self.source = smac_plugin.narrow(self.source, rule)

    def reload(self):
        scenario = deepcopy(self.source.scenario)
        self.source = type(self.source)(scenario, compute_smac_cost, logging_level=False)

    def read_trials(self):
        saved = json.loads((self.directory / "runhistory.json").read_text())
        rows = enumerate(saved["data"])
        return {index: (row, saved["configs"][str(row["config_id"])]) for index, row in rows}

    def check_trials(self):
        assert all(value.status.name == "SUCCESS" for value in self.source.runhistory.values())
        for config in self.source.runhistory.get_configs():
            config.check_valid_configuration()


def run_sequence(search, seed):
    steps = ["search", "attach", "verify", "verify", "narrow", "reload", "reload"]
    random.Random(seed).shuffle(steps)
    search.search(INITIAL_TRIAL_COUNT)
    rule, closed_files = None, {}
    for step in [*steps, "search"]:
        trials, remaining_count = search.read_trials(), search.get_remaining_count()
        records = xbo.load(search.source).records
        if step == "narrow":
            rule = xbo.Explainer(search.source).rules(tolerance=0.5)[0]
            closed_files = {p: p.read_bytes() for p in search.directory.rglob("*") if p.is_file()}
            search.narrow(rule)
        else:
            getattr(search, step)(*[STEP_TRIAL_COUNT] * (step == "search"))
            assert search.read_trials().items() >= trials.items(), step
            added = xbo.load(search.source).records[len(records) :]
            expected_flags = {"search": [False], "verify": [True]}.get(step, []) * STEP_TRIAL_COUNT
            assert [trial.verification for trial in added] == expected_flags, step
            if remaining_count is not None:
                used_count = remaining_count - search.get_remaining_count()
                assert used_count == STEP_TRIAL_COUNT * (step == "search"), step
        search.check_trials()
        assert {path: path.read_bytes() for path in closed_files} == closed_files
        run = xbo.load(search.source)
        assert run.records == xbo.load(search.directory).records
        assert rule is None or all(rule.contains(trial.config) for trial in run.records)


@pytest.mark.parametrize(
    ("search_class", "kind", "seed"),
    [
        (KerasSearch, "random", 0),
        (KerasSearch, "bayesian", 1),
        (KerasSearch, "hyperband", 2),
        (SmacSearch, "random", 3),
        (SmacSearch, "hyperband", 4),
        (SmacSearch, "hyperband", 5),
    ],
)
def test_sequence_keeps_trials_valid_and_budget_intact(
    search_class, kind, seed, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(verification, "meets_error_target", lambda trust: False)
    run_sequence(search_class(tmp_path, kind, seed), seed)
    assert not get_library_records(caplog)
