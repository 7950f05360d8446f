"""The contract of every source, tested on one objective that each framework optimizes."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
import pytest
from ConfigSpace import Categorical, ConfigurationSpace, EqualsCondition, Float, Integer
from smac import RandomFacade
from smac.runhistory import StatusType, TrialValue

import xbo_plugins as xbo
from integration_tests import ray_searches
from integration_tests.keras_searches import run_search
from integration_tests.smac_searches import create_facade
from xbo_adapters.errors import OptionError
from xbo_adapters.sources import SOURCES, detect_source, load

pytestmark = pytest.mark.filterwarnings("ignore")

TRIAL_COUNT, FAILED_TRIAL_INDEX = 80, 7
BASELINE = {"lr": 1e-4, "units": 8, "solver": "adam", "momentum": 0.5, "unused": 0.5}
SOLVERS = ["adam", "sgd"]
# From the baseline, lr gains 4 and units 1.5. The solver gains 0.5, and shares momentum's 0.3.
TRUE_GAINS = {"lr": 4, "units": 1.5, "solver": 0.65, "momentum": 0.15, "unused": 0}


def compute_loss(config):
    total = 2 + (math.log10(config["lr"]) + 2) ** 2 + 1.5 * (64 - config["units"]) / 56
    return total - (0.2 + 0.6 * config["momentum"] if config["solver"] == "sgd" else 0)


class RecordingObjective:
    """An objective that records its configurations, and raises once."""

    def __init__(self):
        self.configs = []

    def __call__(self, config):
        self.configs.append(dict(config))
        if len(self.configs) == FAILED_TRIAL_INDEX + 1:
            raise MemoryError
        return compute_loss(config)


class Search(NamedTuple):
    live: Any
    saved: Path
    options: dict


def run_optuna_search(objective, directory):
    def evaluate_trial(trial):
        trial.suggest_float("lr", 1e-4, 1, log=True)
        trial.suggest_int("units", 8, 64)
        trial.suggest_float("unused", 0, 1)
        if trial.suggest_categorical("solver", SOLVERS) == "sgd":
            trial.suggest_float("momentum", 0, 1)
        return objective(trial.params)

    file = directory / "study.db"
    sampler = optuna.samplers.RandomSampler(seed=0)
    study = optuna.create_study(storage=f"sqlite:///{file}", sampler=sampler)
    study.optimize(evaluate_trial, n_trials=TRIAL_COUNT, catch=MemoryError)
    return Search(study, file, {})


def run_keras_tuner_search(objective, directory):
    def evaluate_trial(hp):
        hp.Float("lr", 1e-4, 1, sampling="log")
        hp.Int("units", 8, 64)
        hp.Float("unused", 0, 1)
        hp.Choice("solver", SOLVERS)
        hp.Float("momentum", 0, 1, parent_name="solver", parent_values="sgd")
        # The tuner also builds the model before the search, at its defaults.
        return 0.0 if hp.values["lr"] == 1e-4 else objective(hp.values)

    return Search(
        run_search(evaluate_trial, directory, trial_count=TRIAL_COUNT), directory / "project", {}
    )


def run_smac_search(objective, directory):
    space = ConfigurationSpace(seed=0)
    space.add(Float("lr", (1e-4, 1), log=True), Integer("units", (8, 64)), Float("unused", (0, 1)))
    space.add(Categorical("solver", SOLVERS), Float("momentum", (0, 1)))
    space.add(EqualsCondition(space["momentum"], space["solver"], "sgd"))
    facade = create_facade(space, directory, RandomFacade, n_trials=TRIAL_COUNT)
    for _ in range(TRIAL_COUNT):
        trial = facade.ask()
        try:
            outcome = TrialValue(objective(trial.config))
        except MemoryError:
            outcome = TrialValue(0.0, status=StatusType.CRASHED)
        facade.tell(trial, outcome, save=False)
    facade.optimizer.save()
    return Search(facade, facade.scenario.output_directory, {})


def run_ray_tune_search(objective, directory):
    def evaluate_trial(config):
        from ray import tune

        if tune.get_context().get_trial_id().endswith(f"_{FAILED_TRIAL_INDEX:05}"):
            raise MemoryError
        return {"loss": compute_loss(config)}

    rng = np.random.default_rng(0)
    with ray_searches.start_ray() as tune:

        class Recorder(tune.Callback):
            """Records the configurations in this process, since trials run in another."""

            def on_trial_start(self, iteration, trials, trial, **info):
                objective.configs.append({k: v for k, v in trial.config.items() if v is not None})

        space = {
            "lr": tune.loguniform(1e-4, 1),
            "units": tune.randint(8, 65),
            "unused": tune.uniform(0, 1),
            "solver": tune.choice(SOLVERS),
            "momentum": tune.sample_from(lambda c: rng.random() if c["solver"] == "sgd" else None),
        }
        options = {"metric": "loss", "mode": "min", "num_samples": TRIAL_COUNT}
        results = ray_searches.run_search(
            evaluate_trial,
            space,
            directory,
            callbacks=[Recorder()],
            max_concurrent_trials=1,
            **options,
        )
    return Search(results, directory / "experiment", {"direction": "minimize"})


def run_table_search(objective, directory):
    table = run_optuna_search(objective, directory).live.trials_dataframe()
    table.to_parquet(directory / "trials.parquet")
    return Search(table, directory / "trials.parquet", {"direction": "minimize"})


SEARCH_RUNNERS = {
    "optuna": run_optuna_search,
    "keras_tuner": run_keras_tuner_search,
    "smac": run_smac_search,
    "ray_tune": run_ray_tune_search,
    "table": run_table_search,
}


@pytest.fixture(scope="module", params=SOURCES)
def completed_search(request, tmp_path_factory):
    """Return the source's name, its search, and the configurations that were evaluated."""
    objective = RecordingObjective()
    search = SEARCH_RUNNERS[request.param](objective, tmp_path_factory.mktemp(request.param))
    return request.param, search, objective.configs


def test_detect_source_accepts_live_and_saved_searches(completed_search):
    name, (live, saved, options), _ = completed_search
    for source in (live, saved, str(saved)):
        assert detect_source(source)[0] is SOURCES[name]
        assert load(source, **options).framework == name


def test_run_records_match_evaluated_trials(completed_search):
    _, (live, _, options), configs = completed_search
    run = load(live, **options)
    assert [trial.config for trial in run.records] == configs
    assert run.is_chronological
    assert run.direction == "minimize"
    assert run.counts == {"complete": TRIAL_COUNT - 1, "failed": 1}
    assert run.records[FAILED_TRIAL_INDEX].status == "failed"
    best = min(configs[:FAILED_TRIAL_INDEX] + configs[FAILED_TRIAL_INDEX + 1 :], key=compute_loss)
    assert (run.best.config, run.best.value) == (best, compute_loss(best))
    value_types = {type(value) for trial in run.records for value in trial.config.values()}
    assert value_types == {float, int, str}
    assert len({trial.id for trial in run.records}) == len(run.trials) == TRIAL_COUNT


def test_run_space_matches_searched_space(completed_search):
    _, (live, _, options), _ = completed_search
    space = load(live, **options).space
    assert set(space) == set(BASELINE)
    assert space["lr"].log
    assert not space["unused"].log
    assert space.conditions == [EqualsCondition(space["momentum"], space["solver"], "sgd")]


def test_live_and_saved_searches_load_equal_runs(completed_search):
    name, (live, saved, options), _ = completed_search
    live_run, saved_run = load(live, **options), load(saved, **options)
    for field in ("space", "records", "objectives", "defaults", "is_chronological", "notes"):
        assert getattr(live_run, field) == getattr(saved_run, field), field
    assert live_run.name == saved_run.name or name == "table"  # Only a file has a name.


def test_space_option_replaces_source_space(completed_search):
    _, (live, saved, options), _ = completed_search
    ranges = {"lr": (1e-5, 2.0), "units": (1, 99), "unused": (0.0, 1.0), "momentum": (0.0, 1.0)}
    wider = ConfigurationSpace({**ranges, "solver": [*SOLVERS, "lion"]})
    narrower = ConfigurationSpace({**ranges, "units": (8, 9), "solver": SOLVERS})
    for source in (live, saved):
        run = load(source, space=wider, **options)
        assert run.space == wider
        assert run.best == load(source, **options).best
        with pytest.raises(OptionError, match="units"):
            load(source, space=narrower, **options)


def test_load_rejects_unknown_objective(completed_search):
    _, (live, saved, options), _ = completed_search
    for source in (live, saved):
        with pytest.raises(OptionError, match="speed"):
            load(source, objective="speed", **options)


def test_explain_finds_true_ranking_without_side_effects(completed_search):
    name, (live, saved, options), _ = completed_search
    directory = saved if saved.is_dir() else saved.parent

    def capture_state():
        files = {file: file.is_file() and file.read_bytes() for file in directory.rglob("*")}
        random = live.scenario.configspace.random if name == "smac" else np.random
        return files, load(live, **options).records, repr(random.get_state())

    # A table's bounds are those of its trials, so the baseline must lie within them.
    space = load(live, **options).space
    baseline = BASELINE | {name: space[name].lower for name in ("lr", "units")}
    before = capture_state()
    gains, from_disk = (
        xbo.explain(source, baseline=baseline, **options).tunability.shapley_values
        for source in (live, saved)
    )
    assert capture_state() == before
    assert gains == from_disk
    assert list(gains) == list(TRUE_GAINS)
    assert gains == pytest.approx(TRUE_GAINS, rel=0.1, abs=0.05)
