"""The five test functions of the TNTRules paper, and Hartmann-6, as tasks to minimize."""

import numpy as np
from ConfigSpace import ConfigurationSpace

from benchmarks.tasks import Task


def _evaluate_booth(x, y):
    return (x + 2 * y - 7) ** 2 + (2 * x + y - 5) ** 2


def _evaluate_matyas(x, y):
    return 0.26 * (x**2 + y**2) - 0.48 * x * y


def _evaluate_himmelblau(x, y):
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


def _evaluate_holder_table(x, y):
    return -np.abs(np.sin(x) * np.cos(y) * np.exp(np.abs(1 - np.hypot(x, y) / np.pi)))


def _evaluate_cross_in_tray(x, y):
    oscillation = np.abs(np.sin(x) * np.sin(y) * np.exp(np.abs(100 - np.hypot(x, y) / np.pi)))
    return -0.0001 * (oscillation + 1) ** 0.1


def _reflect_point(x, y):
    return [(x, y), (-x, y), (x, -y), (-x, -y)]


_HIMMELBLAU_MINIMA = [(3, 2), (-2.805118, 3.131312), (-3.77931, -3.283186), (3.584428, -1.848126)]
_FUNCTIONS_2D = {
    "Booth": (_evaluate_booth, 10.0, [(1, 3)]),
    "Matyas": (_evaluate_matyas, 10.0, [(0, 0)]),
    "Himmelblau": (_evaluate_himmelblau, 5.0, _HIMMELBLAU_MINIMA),
    "Hölder table": (_evaluate_holder_table, 10.0, _reflect_point(8.05502, 9.66459)),
    "Cross-in-tray": (_evaluate_cross_in_tray, 10.0, _reflect_point(1.34941, 1.34941)),
}
PAPER_FUNCTIONS = tuple(_FUNCTIONS_2D)


def make_paper_task(name):
    """Return the task `name` of `PAPER_FUNCTIONS`, and its global minima as configurations."""
    formula, bound, minima = _FUNCTIONS_2D[name]
    space = ConfigurationSpace({"x": (-bound, bound), "y": (-bound, bound)})

    def evaluate_configs(configs):
        return formula(configs["x"].to_numpy(), configs["y"].to_numpy())

    return Task(name, space, evaluate_configs, "minimize"), [{"x": x, "y": y} for x, y in minima]


_HARTMANN_ALPHA = np.array([1.0, 1.2, 3.0, 3.2])
_HARTMANN_A = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_HARTMANN_P = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def make_hartmann_task(dummy_count=4):
    """Return Hartmann-6 on x0 to x5, with `dummy_count` hyperparameters that have no effect."""
    relevant_names = [f"x{index}" for index in range(6)]
    names = relevant_names + [f"dummy{index}" for index in range(dummy_count)]

    def evaluate_configs(configs):
        offsets = configs[relevant_names].to_numpy()[:, None] - _HARTMANN_P
        return -np.exp(-np.sum(_HARTMANN_A * offsets**2, axis=2)) @ _HARTMANN_ALPHA

    space = ConfigurationSpace(dict.fromkeys(names, (0.0, 1.0)))
    return Task(f"hartmann6+{dummy_count}", space, evaluate_configs, "minimize")
