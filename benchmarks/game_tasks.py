"""Seeded random objectives of any size, and the scikit-learn models that both packages explain."""

import time
import warnings

import numpy as np
from ConfigSpace import Categorical, ConfigurationSpace, Float, Integer

from benchmarks.tasks import Task
from xbo_adapters.space.encoding import Encoding

SHAPES = ("bowl", "ripples", "mixed")


def make_random_task(shape, size, seed):
    """Build a task of `size` interacting hyperparameters with unequal effects.

    `shape` is one of `SHAPES`, and `seed` selects the coefficients.
    """
    rng = np.random.default_rng([seed, size, SHAPES.index(shape)])
    strength, optimum = rng.lognormal(0, 0.7, size), rng.random(size)
    mixing = np.eye(size) + rng.normal(0, 0.7 / size**0.5, (size, size))
    frequency, partner = rng.uniform(2, 9, size), rng.permutation(size)
    hyperparameters = [
        Float(f"x{i:03}", (0, 1), default=round(rng.random(), 2)) for i in range(size)
    ]
    if shape == "mixed":
        hyperparameters[1::4] = [
            Integer(hyperparameter.name, (1, 64), log=True)
            for hyperparameter in hyperparameters[1::4]
        ]
        hyperparameters[2::4] = [
            Categorical(hyperparameter.name, range(4)) for hyperparameter in hyperparameters[2::4]
        ]
    space = ConfigurationSpace()
    space.add(hyperparameters)
    upper_bounds = np.array(
        [getattr(hyperparameter, "upper", 3) for hyperparameter in hyperparameters]
    )

    def evaluate_configs(configs):
        x = configs[list(space)].to_numpy(float) / upper_bounds
        if shape == "ripples":
            sinusoids = np.sin(frequency * (x - optimum))
            return (sinusoids * (1 + x[:, partner])) @ strength / strength.sum()
        return np.exp(-3 * ((x - optimum) @ mixing) ** 2 @ strength / strength.sum())

    return Task(f"{shape}/{size}/{seed}", space, evaluate_configs)


def sample_trials(task, count, seed=0):
    """Return `count` random vectors, shape (count, d), their DataFrame, and their values."""
    encoding = Encoding(task.space)
    vectors = encoding.sample(count, np.random.default_rng(seed))
    table = encoding.to_frame(vectors)
    return vectors, table, task.function(table)


def fit_model(model_name, vectors, values):
    """Fit the model `model_name` to `vectors`, shape (n, d), and `values`, shape (n,)."""
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

    if model_name == "forest":
        return RandomForestRegressor(100, random_state=0).fit(vectors, values)
    length_scales = np.ones(vectors.shape[1])
    kernel = RBF(length_scales) if model_name == "RBF process" else Matern(length_scales, nu=2.5)
    model = GaussianProcessRegressor(
        ConstantKernel() * kernel + WhiteKernel(0.01), normalize_y=True
    )
    with warnings.catch_warnings(action="ignore"):  # Noise-free values put the noise at its bound.
        return model.fit(vectors, values)


def measure_cpu_time(function, repeats=1):
    """Return the result of `function` and its median CPU seconds over `repeats` calls."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return result, float(np.median(seconds))
