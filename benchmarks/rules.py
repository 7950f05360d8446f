"""Rules beside other methods. Run with `python -m benchmarks.rules [TABLE ...]`.

The tables are planes, boxes and speed; by default all of them. `rule_claims` checks the statements.
"""

import sys
from functools import partial
from itertools import product

import numpy as np
import optuna
import pandas as pd

import xbo_plugins as xbo
from benchmarks import rule_baselines
from benchmarks.families import HELD_OUT_FAMILIES, load_family
from benchmarks.functions import PAPER_FUNCTIONS, make_hartmann_task, make_paper_task
from benchmarks.game_tasks import measure_cpu_time
from benchmarks.rule_cases import Truth
from benchmarks.rule_searches import load_bayesian_run, load_cached_study
from benchmarks.tables import print_frame
from benchmarks.tasks import make_optuna_objective
from xbo_plugins.optuna.narrowing import narrow
from xbo_plugins.tntrules.mining import find_rules

SEEDS = range(5)
FOLLOW_UP_TRIAL_COUNT = 30
TIGHT_TOLERANCE = 0.035
VISIT_RADIUS = 0.025
"""A minimum was visited if a trial lies within this distance, as a fraction of the range."""


def measure_planes():
    """The paper's five functions: true objective, and a surrogate of 150 Bayesian trials."""
    rows = []
    for name in PAPER_FUNCTIONS:
        task, minima = make_paper_task(name)
        for seed in SEEDS:
            exact = xbo.Explainer.from_function(
                task.function, task.space, direction=task.direction, seed=seed
            )
            fitted = xbo.Explainer(load_bayesian_run(task, 150, seed), seed=seed)
            visited = _select_visited_minima(fitted.problem, minima)
            for method, rules, expected in (
                ("refined, true", exact.rules(), minima),
                (
                    f"refined, true, tolerance {TIGHT_TOLERANCE}",
                    exact.rules(tolerance=TIGHT_TOLERANCE),
                    minima,
                ),
                ("paper, true", exact.rules("paper"), minima),
                ("refined, 150 trials", fitted.rules(), visited),
                ("paper, 150 trials", fitted.rules("paper"), visited),
            ):
                covered = sum(any(rule.contains(minimum) for rule in rules) for minimum in expected)
                volume = 100 * sum(rule.coverage for rule in rules)
                rows.append(
                    (method, name, len(rules), covered, len(expected), rules.correctness, volume)
                )
    columns = ["method", "function", "rules", "covered", "of minima", "fidelity", "volume %"]
    table = pd.DataFrame(rows, columns=columns).groupby(["method", "function"], sort=False)
    return table.mean().sort_index(level=0, sort_remaining=False)


def measure_boxes():
    """Each method's best box, against the refined one and in a follow-up search."""
    rows = []
    tasks = [task for family in HELD_OUT_FAMILIES for task in load_family(family)[:2]]
    for sampler, task in product(("tpe", "random"), tasks):
        load_study, truth = partial(load_cached_study, task, 100, 0, sampler), Truth(task)
        fresh = _run_follow_up(task, optuna.create_study(direction=task.direction))
        continued, explainer = _run_follow_up(task, load_study()), xbo.Explainer(load_study())
        if not (refined := explainer.rules()):
            continue
        rules = {"refined": refined[0], "paper": explainer.rules("paper")[0]}
        for method, find_box in rule_baselines.METHODS.items():
            rules[method] = rule_baselines.build_baseline_rule(explainer, find_box)
        scale = explainer.problem.observed_scores.max() - truth.median
        medians = {
            name: np.median(truth.sample_scores(rule.ranges)) for name, rule in rules.items()
        }
        for method, rule in rules.items():
            best = _run_follow_up(task, narrow(load_study(), rule))
            loss = (medians["refined"] - medians[method]) / scale
            comparisons = _score_comparison(best, fresh), _score_comparison(best, continued)
            rows.append((sampler, method, loss, *comparisons))
    columns = ["search", "method", "trails refined by", "beats fresh", "beats continuing"]
    return pd.DataFrame(rows, columns=columns).groupby(["search", "method"], sort=False).mean()


def measure_speed():
    """CPU seconds after the fit and the imports: the median of three calls."""
    rows = []
    for dummy_count, trials in ((4, 200), (6, 3000), (44, 200), (194, 200)):
        task, rng = make_hartmann_task(dummy_count), np.random.default_rng(0)
        frame = pd.DataFrame(rng.random((trials, len(task.space))), columns=list(task.space))
        explainer = xbo.Explainer(task.build_run(frame.to_dict("records"), task.function(frame)))
        mine_rules = partial(find_rules, explainer.problem)
        seconds = [
            measure_cpu_time(partial(mine_rules, method=method), 3)[1]
            for method in ("refined", "paper")
        ]
        rows.append((len(task.space), trials, *seconds))
    table = pd.DataFrame(rows, columns=["hyperparameters", "trials", "refined s", "paper s"])
    return table.set_index(["hyperparameters", "trials"])


def _run_follow_up(task, study):
    """Continue `study` with TPE, and return the best score among the new trials."""
    study.sampler = optuna.samplers.TPESampler(seed=1000)
    study.optimize(make_optuna_objective(task), n_trials=FOLLOW_UP_TRIAL_COUNT)
    values = np.array([trial.value for trial in study.trials[-FOLLOW_UP_TRIAL_COUNT:]])
    return task.objective.to_score(values).max()


def _select_visited_minima(problem, minima):
    distances = np.linalg.norm(problem.observed[:, None] - problem.encoding.encode(minima), axis=2)
    return [
        minimum
        for minimum, distance in zip(minima, distances.min(axis=0), strict=True)
        if distance < VISIT_RADIUS
    ]


def _score_comparison(score, other):
    """A tie counts as half."""
    return (np.sign(score - other) + 1) / 2


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tables = {
        "planes": measure_planes,
        "boxes": measure_boxes,
        "speed": measure_speed,
    }
    for name in sys.argv[1:] or tables:
        print(f"{tables[name].__doc__}\n")
        print_frame(tables[name]())
