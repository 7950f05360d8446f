"""Searches by `ExplainableSampler` and its peers, which all evaluate the baseline first."""

import hashlib
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np

import xbo_adapters
import xbo_plugins
from benchmarks.families import load_family, load_or_compute
from benchmarks.searches import add_noise
from benchmarks.tasks import make_config_suggester
from benchmarks.trained_models import MODEL_GRIDS
from xbo_adapters.space.values import to_builtin
from xbo_adapters.trial import VERIFICATION_TAG

PEERS = ("TPE", "GPSampler", "SMAC")
OURS = ("ExplainableSampler", "ExplainableSampler on TPE")


def select_task(family, seed):
    """Return the task that `seed` runs on, with noise if it is a trained model."""
    tasks = load_family(family)
    task = tasks[seed % len(tasks)]
    return add_noise(task) if family in MODEL_GRIDS else task


def get_defaults(task):
    return {name: to_builtin(parameter.default_value) for name, parameter in task.space.items()}


def load_trials(task, method, seed, trial_count):
    """Return `run_search`'s cached result. Our own searches are rerun when the library changes."""
    name = f"sampler-{task.name}-{method}-{trial_count}-{seed}"
    suffix = "" if method in PEERS else f"-{hash_library()}"
    return load_or_compute(name + suffix, partial(run_search, task, method, seed, trial_count))


@cache
def hash_library():
    roots = (Path(package.__file__).parent for package in (xbo_adapters, xbo_plugins))
    sources = (path.read_bytes() for root in roots for path in sorted(root.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:8]


def run_search(task, method, seed, trial_count):
    """Return one (config, value, is_verification, optimizer's CPU seconds) per trial."""
    rng, rows = np.random.default_rng([seed, 2]), []
    start_time = time.process_time()

    def evaluate(config, is_verification=False):
        nonlocal start_time
        seconds = time.process_time() - start_time
        rows.append((config, task.evaluate_config(config, rng), is_verification, seconds))
        start_time = time.process_time()
        return rows[-1][1]

    with warnings.catch_warnings(action="ignore"):
        if method == "SMAC":
            _run_smac(task, evaluate, seed, trial_count)
        else:
            _run_optuna(task, evaluate, method, seed, trial_count)
    return rows


def _run_optuna(task, evaluate, method, seed, trial_count):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tpe, suggest_config = optuna.samplers.TPESampler(seed=seed), make_config_suggester(task.space)
    if method in OURS:
        from xbo_plugins.optuna import ExplainableSampler

        base_sampler = tpe if method == OURS[1] else None
        baseline = get_defaults(task)
        sampler = ExplainableSampler(base_sampler=base_sampler, baseline=baseline, seed=seed)
    else:
        sampler = tpe if method == "TPE" else optuna.samplers.GPSampler(seed=seed)
    study = optuna.create_study(direction=task.direction, sampler=sampler)
    if method in PEERS:
        study.enqueue_trial(get_defaults(task))
    study.optimize(
        lambda trial: evaluate(suggest_config(trial), VERIFICATION_TAG in trial.user_attrs),
        trial_count,
    )


def _run_smac(task, evaluate, seed, trial_count):
    from smac import HyperparameterOptimizationFacade as Facade
    from smac import Scenario
    from smac.runhistory import TrialValue

    with tempfile.TemporaryDirectory() as directory:
        scenario = Scenario(
            task.space,
            deterministic=True,
            n_trials=trial_count,
            use_default_config=True,
            seed=seed,
            output_directory=Path(directory),
        )
        model = Facade.get_model(scenario)
        model._rf_opts["n_jobs"] = 1
        facade = Facade(scenario, lambda config, seed=0: 0.0, model=model, logging_level=False)
        for _ in range(trial_count):
            info = facade.ask()
            value = evaluate({name: to_builtin(value) for name, value in info.config.items()})
            facade.tell(info, TrialValue(-task.objective.to_score(value)), save=False)
