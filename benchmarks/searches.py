"""Cached searches on the tasks, under the disturbances that real searches have."""

import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.families import compute_true_values, load_or_compute
from benchmarks.tasks import create_optuna_study, make_config_suggester
from xbo_adapters.space.values import to_builtin
from xbo_adapters.trial import Status, Trial
from xbo_plugins.integration.verification import DEFAULT_TRIAL_COUNT, iter_verification_trials

# (sampler, disturbance). A task without a learning curve skips the pruner.
SCENARIOS = (
    ("tpe", "none"),
    ("tpe", "noise"),
    ("tpe", "pruner"),
    ("tpe", "outliers"),
    ("random", "noise"),
    ("random", "failures"),
    ("smac", "none"),
)
NOISE_FRACTION = 0.05  # Of the true total gain.
FAILURE_RATE = 0.1
OUTLIER_RATE = 0.03
STEP_COUNT = 8


def list_scenarios(task):
    return [item for item in SCENARIOS if item[1] != "pruner" or task.learning_curve]


def add_noise(task, fraction=NOISE_FRACTION):
    """Return `task` with a noise level of `fraction` times its true total gain."""
    truth = compute_true_values(task)
    return replace(task, noise_std=fraction * abs(truth["optimum"] - truth["baseline"]))


def evaluate_disturbed(task, disturbance, config, rng):
    """Evaluate once; a failure is NaN. Failures and outliers do not depend on `config`."""
    value = (add_noise(task) if disturbance == "noise" else task).evaluate_config(config, rng)
    if disturbance == "failures" and rng.random() < FAILURE_RATE:
        return float("nan")
    if disturbance == "outliers" and rng.random() < OUTLIER_RATE:
        worst = compute_true_values(task)["worst"]
        # An accuracy falls to the chance level, and a loss has no upper limit.
        return worst * (0.5 if task.direction == "maximize" else 10 ** rng.uniform(0, 3))
    return value


def load_run(task, sampler="tpe", disturbance="none", seed=0, trial_count=100):
    """Return a search as a `Run`, with the task's space and defaults."""
    search = _run_smac_search if sampler == "smac" else partial(_run_optuna_search, sampler)
    rows = load_or_compute(
        f"run-{task.name}-{sampler}-{disturbance}-{trial_count}-{seed}",
        partial(search, task, disturbance, seed, trial_count),
    )
    return task.build_run_from_trials(_build_trial(index, *row) for index, row in enumerate(rows))


def load_search(task, sampler, n_trials, seed):
    """Return the configurations and values of an undisturbed search."""
    trials = load_run(task, sampler, "none", seed, n_trials).records
    return [trial.config for trial in trials], [trial.values[0] for trial in trials]


def verify_run(task, run, disturbance="none", seed=0, trial_count=DEFAULT_TRIAL_COUNT):
    """Return `run` with the trials that `verify` would add."""
    trials, rng = list(run.records), np.random.default_rng([seed, 1])
    for suggestion in iter_verification_trials(
        lambda: task.build_run_from_trials(trials), trial_count
    ):
        value = evaluate_disturbed(task, disturbance, suggestion.config, rng)
        status = Status.FAILED if np.isnan(value) else Status.COMPLETE
        trial = _build_trial(len(trials), suggestion.config, status, value, [])
        trials.append(replace(trial, verification=True))
    return task.build_run_from_trials(trials)


def _build_trial(index, config, status, value, curve):
    values = () if status == Status.FAILED else (value,)
    steps = tuple(map(tuple, curve))
    return Trial(str(index), config, Status(status), values, intermediate_values=steps)


def _run_optuna_search(sampler, task, disturbance, seed, trial_count):
    import optuna

    suggest_config, rng = make_config_suggester(task.space), np.random.default_rng(seed)

    def objective(trial):
        config = suggest_config(trial)
        for step in range(1, STEP_COUNT if disturbance == "pruner" else 0):
            trial.report(task.learning_curve(task.to_frame([config]), step / STEP_COUNT)[0], step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return evaluate_disturbed(task, disturbance, config, rng)

    study = create_optuna_study(task, seed, sampler)
    study.optimize(objective, trial_count)
    statuses = {"COMPLETE": Status.COMPLETE, "PRUNED": Status.PRUNED, "FAIL": Status.FAILED}
    return [
        (
            trial.params,
            statuses[trial.state.name],
            trial.value,
            [*trial.intermediate_values.items()],
        )
        for trial in study.trials
    ]


def _run_smac_search(task, disturbance, seed, trial_count):
    from smac import HyperparameterOptimizationFacade as Facade
    from smac import Scenario
    from smac.runhistory import TrialValue

    rng, rows = np.random.default_rng(seed), []
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        scenario = Scenario(
            task.space,
            deterministic=True,
            n_trials=trial_count,
            seed=seed,
            output_directory=Path(directory),
        )
        # SMAC's forest defaults to every core, which is slower on so few trials.
        model = Facade.get_model(scenario)
        model._rf_opts["n_jobs"] = 1
        # A smaller acquisition search makes a run several times faster.
        maximizer = Facade.get_acquisition_maximizer(
            scenario, challengers=1000, local_search_iterations=1
        )
        facade = Facade(
            scenario,
            lambda config, seed=0: 0.0,
            model=model,
            acquisition_maximizer=maximizer,
            logging_level=False,
        )
        for _ in range(trial_count):
            info = facade.ask()
            config = {name: to_builtin(value) for name, value in info.config.items()}
            value = evaluate_disturbed(task, disturbance, config, rng)
            facade.tell(info, TrialValue(-task.objective.to_score(value)), save=False)
            rows.append((config, Status.COMPLETE, value, []))
    return rows
