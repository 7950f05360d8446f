"""The searches that the rule benchmarks explain, cached because they dominate the run time."""

import warnings

import numpy as np
import optuna
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from benchmarks.families import load_or_compute
from benchmarks.searches import load_search
from xbo_adapters.sources.optuna.native_space import axis_to_distribution
from xbo_adapters.space.encoding import Encoding


def load_cached_study(task, trial_count, seed, sampler):
    """Return a finished Optuna study, ready to continue with a new TPE sampler."""
    distributions = {axis.name: axis_to_distribution(axis) for axis in Encoding(task.space).axes}
    study = optuna.create_study(
        direction=task.direction, sampler=optuna.samplers.TPESampler(seed=seed)
    )
    for params, value in zip(*load_search(task, sampler, trial_count, seed), strict=True):
        trial_distributions = {name: distributions[name] for name in params}
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=trial_distributions, value=value)
        )
    return study


def load_bayesian_run(task, trial_count, seed):
    """Minimize by expected improvement under a Gaussian process, as in the TNTRules paper."""
    evaluations = load_or_compute(
        f"{task.name}-ei-{trial_count}-{seed}", lambda: _minimize_task(task, trial_count, seed)
    )
    return task.build_run(*zip(*evaluations, strict=True))


def _minimize_task(task, trial_count, seed):
    encoding, rng = Encoding(task.space), np.random.default_rng(seed)
    points = encoding.sample(10, rng)
    values = task.function(encoding.to_frame(points))
    kernel = ConstantKernel() * Matern(0.2, (0.02, 20), nu=2.5)
    while len(points) < trial_count:
        optimizer = None if len(points) % 10 else "fmin_l_bfgs_b"
        process = GaussianProcessRegressor(
            kernel, alpha=1e-6, optimizer=optimizer, normalize_y=True
        )
        candidates = encoding.sample(1000, rng)
        with warnings.catch_warnings(action="ignore"):
            kernel = process.fit(points, values).kernel_
            mean, std = process.predict(candidates, return_std=True)
        z = (values.min() - mean) / np.maximum(std, 1e-12)
        chosen = candidates[[np.argmax(std * (z * norm.cdf(z) + norm.pdf(z)))]]
        points = np.vstack([points, chosen])
        values = np.append(values, task.function(encoding.to_frame(chosen)))
    return list(zip(encoding.decode(points), values.tolist(), strict=True))
