"""Families of tasks whose true games are known, split into development and held-out halves.

Constants are chosen on `DEVELOPMENT_FAMILIES` only, and figures are reported on
`HELD_OUT_FAMILIES`.
"""

import json
import os
from functools import cache

import numpy as np
from ConfigSpace import Categorical, ConfigurationSpace, Float, InCondition, Integer
from scipy.ndimage import map_coordinates

import xbo_plugins as xbo
from benchmarks.data import CACHE_DIRECTORY
from benchmarks.tasks import (
    Task,
    load_lcbench_task,
    load_published_games,
    load_rbv2_task,
    load_xgboost_task,
)
from benchmarks.trained_models import MODEL_GRIDS

DEVELOPMENT_FAMILIES = ("lcbench", "rbv2_xgboost", "rbv2_svm", "synthetic", "tree")
HELD_OUT_FAMILIES = ("rbv2_ranger", "rbv2_super", "boosting", "svm", "network")
FAMILIES = DEVELOPMENT_FAMILIES + HELD_OUT_FAMILIES
RBV2_TASKS = ("16", "41143", "1487", "40966")


@cache
def load_family(name):
    """Return a family's tasks: two for a trained model, else four."""
    if name in MODEL_GRIDS:
        return [make_trained_task(name, dataset) for dataset in MODEL_GRIDS[name].dataset_names]
    if name == "synthetic":
        return [make_synthetic_task(seed) for seed in range(4)]
    if name == "lcbench":
        return [
            load_lcbench_task(task_id) for task_id in list(load_published_games()["tasks"])[1::4]
        ]
    if name == "rbv2_xgboost":
        return [load_xgboost_task(task_id) for task_id in RBV2_TASKS]
    if name == "rbv2_svm":
        fixed = {"learner_id": "svm"}
        return [load_rbv2_task("rbv2_super", task_id, fixed, name) for task_id in RBV2_TASKS]
    return [load_rbv2_task(name, task_id) for task_id in RBV2_TASKS]


def load_or_compute(name, compute):
    """Return the cached JSON value `name`, calling `compute` if there is none."""
    path = CACHE_DIRECTORY / f"{name.replace('/', '-')}.json"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}")
        temporary_path.write_text(json.dumps(compute()))
        temporary_path.replace(path)
    return json.loads(path.read_text())


def create_exact_explainer(task):
    return xbo.Explainer.from_function(task.function, task.space, direction=task.direction)


def compute_true_shapley_values(task, game="tunability"):
    """Return a game's Shapley values by name, from a search of the noise-free function."""
    return load_or_compute(
        f"truth-{game}-{task.name}",
        lambda: getattr(create_exact_explainer(task), game)().shapley_values,
    )


def compute_true_values(task):
    """Return the noise-free "baseline" and "optimum", and the "median" and "worst" of a sample."""

    def compute():
        explainer = create_exact_explainer(task)
        encoding, objective = explainer.problem.encoding, task.objective
        scores = explainer.problem.compute_scores(encoding.sample(2000, np.random.default_rng(0)))
        baseline, gain = explainer.baseline.value, sum(compute_true_shapley_values(task).values())
        return {
            "baseline": baseline,
            "optimum": baseline + objective.to_value(gain),
            "median": objective.to_value(float(np.median(scores))),
            "worst": objective.to_value(float(scores.min())),
        }

    return load_or_compute(f"values-{task.name}", compute)


def make_synthetic_task(seed):
    """Make a random smooth loss of four inputs, with three inert inputs and 5% noise."""
    rng = np.random.default_rng(seed)
    optimum, weights = rng.random(4), rng.lognormal(0, 0.8, 4)
    mixing = np.eye(4) + 0.3 * rng.standard_normal((4, 4))
    link = (np.sqrt, np.log1p, np.tanh, np.positive)[seed % 4]
    names = [f"x{index}" for index in range(4)]

    def compute_loss(inputs):
        return 0.1 + link(0.01 + ((inputs - optimum) @ mixing) ** 2 @ weights * 2)

    def evaluate(configs):
        return compute_loss(configs[names].to_numpy())

    space = ConfigurationSpace()
    space.add([Float(name, (0, 1)) for name in (*names, "dummy_a", "dummy_b")])
    space.add(Categorical("dummy_choice", list("abcde")))
    noise_std = 0.05 * compute_loss(rng.random((1000, 4))).std()
    return Task(f"synthetic/{seed}", space, evaluate, "minimize", noise_std)


def make_trained_task(name, dataset_name):
    """Make a task that interpolates a model's table of validation scores linearly."""
    grid, space = MODEL_GRIDS[name], ConfigurationSpace()
    table = np.array(
        load_or_compute(
            f"table-{name}-{dataset_name}", lambda: grid.compute_table(dataset_name).tolist()
        )
    )
    for parameter, nodes in grid.nodes.items():
        default, is_log = grid.defaults[parameter], parameter in grid.log_names
        if isinstance(nodes[0], str):
            space.add(Categorical(parameter, nodes, default=default))
        else:
            number_type = Integer if isinstance(nodes[0], int) else Float
            space.add(number_type(parameter, (nodes[0], nodes[-1]), default=default, log=is_log))
    for child, (parent, parent_values) in grid.conditions.items():
        space.add(InCondition(space[child], space[parent], list(parent_values)))

    def locate_values(parameter, values):
        """Return fractional indices along the table's axis for `parameter`."""
        nodes, values = grid.nodes[parameter], values.fillna(grid.defaults[parameter])
        if isinstance(nodes[0], str):
            return [nodes.index(value) for value in values]
        transform = np.log if parameter in grid.log_names else np.asarray
        return np.interp(transform(values.to_numpy(float)), transform(nodes), range(len(nodes)))

    def evaluate(configs):
        indices = [locate_values(parameter, configs[parameter]) for parameter in grid.nodes]
        return map_coordinates(table, indices, order=1, mode="nearest")

    def evaluate_early(configs, fraction):
        return evaluate(configs.assign(n_estimators=configs["n_estimators"] * fraction))

    curve = evaluate_early if "n_estimators" in grid.nodes else None
    return Task(f"{name}/{dataset_name}", space, evaluate, grid.direction, 0.0, curve, grid.metric)
