"""How often are the games' intervals and the trust level right?

python -m benchmarks.claims [games other_games noise peers] [--development] [--seeds N]
"""

import argparse
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import xbo_plugins as xbo
from benchmarks.families import (
    DEVELOPMENT_FAMILIES,
    HELD_OUT_FAMILIES,
    compute_true_shapley_values,
    compute_true_values,
    load_family,
    load_or_compute,
)
from benchmarks.searches import list_scenarios, load_run, load_search, verify_run
from benchmarks.tables import print_frame
from benchmarks.tasks import Task

GOOD_ERROR = 0.25


def iter_searches(families, seed_count):
    """Yield (task, sampler, disturbance, seed). Families with two tasks get twice the seeds."""
    for family in families:
        tasks = load_family(family)
        for task, seed in product(tasks, range(seed_count * 4 // len(tasks))):
            yield from ((task, *scenario, seed) for scenario in list_scenarios(task))


def compute_error(task, estimate):
    """Return Σ|estimate − φ| / Σφ for Tunability's Shapley values `estimate`, by name."""
    truth = pd.Series(compute_true_shapley_values(task))
    return (pd.Series(estimate).reindex(truth.index).fillna(0) - truth).abs().sum() / truth.sum()


def is_inside(interval, value, scale):
    """Test `value`, with a tolerance for the error of the true game's search."""
    tolerance = 1e-4 * abs(scale)
    return interval[0] - tolerance <= value <= interval[1] + tolerance


def measure_coverage(result, truth):
    """Return the fraction of `truth`'s Shapley values inside their intervals, and the total's."""
    total = sum(truth.values())
    hits = [is_inside(interval, truth[name], total) for name, interval in result.intervals.items()]
    return np.mean(hits), float(is_inside(result.total_interval, total, total))


def measure_tunability(task, explainer):
    """Compare an explainer's Tunability, baseline and trust with the truth."""
    result, trust, baseline = explainer.tunability(), explainer.trust(), explainer.baseline
    truth, error = compute_true_shapley_values(task), compute_error(task, result.shapley_values)
    total, true_baseline = sum(truth.values()), compute_true_values(task)["baseline"]
    share_coverage, total_coverage = measure_coverage(result, truth)
    is_good = trust.level == "good"
    return {
        "error": error,
        "expected error": trust.expected_error,
        "shares": share_coverage,
        "total": total_coverage,
        "baseline": np.nan
        if baseline.measured
        else is_inside(baseline.interval, true_baseline, total),
        "width": np.ptp(list(result.intervals.values()), axis=1).sum() / total,
        "good": is_good,
        "good is right": float(error < GOOD_ERROR) if is_good else np.nan,
    }


def measure_games(families, seed_count):
    rows = []
    for task, sampler, disturbance, seed in iter_searches(families, seed_count):
        run = load_run(task, sampler, disturbance, seed)
        labels = {"family": task.name.split("/")[0], "search": f"{sampler}, {disturbance}"}
        rows.append(labels | {"verified": False} | measure_tunability(task, xbo.Explainer(run)))
        if sampler == "tpe":
            explainer = xbo.Explainer(verify_run(task, run, disturbance, seed))
            rows.append(labels | {"verified": True} | measure_tunability(task, explainer))
    frame = pd.DataFrame(rows).astype({"baseline": float})
    for keys in (["family"], ["verified", "family"], ["verified", "search"]):
        groups = frame.groupby(keys)
        summary = groups.mean(numeric_only=True).drop(columns="verified", errors="ignore")
        print_frame(summary.assign(runs=groups.size()).round(3))


def measure_other_games(families, seed_count):
    rows = []
    for family, seed, sampler in product(families, range(2 * seed_count), ("tpe", "random")):
        for task in load_family(family)[:2]:  # Each true game costs a search of its own.
            explainer, row = (
                xbo.Explainer(load_run(task, sampler, "noise", seed)),
                {"family": family},
            )
            for game in ("mistunability", "sensitivity"):
                truth = compute_true_shapley_values(task, game)
                row[game], row[f"{game} total"] = measure_coverage(
                    getattr(explainer, game)(), truth
                )
            exact = xbo.Explainer.from_function(task.function, task.space, direction=task.direction)
            truth = exact.ablation(explainer.best.config).shapley_values
            row["ablation"], _ = measure_coverage(explainer.ablation(), truth)
            rows.append(row)
    print_frame(pd.DataFrame(rows).groupby("family").mean().round(3))


def measure_noise(families, seed_count):
    """Explain real searches of objectives that are pure noise."""
    rows, tasks = [], [task for family in families for task in load_family(family)]
    for seed, task in enumerate(tasks * 6 * seed_count):
        sampler, size = ("tpe", "random")[seed % 2], (15, 40, 100)[seed % 3]
        noise = Task(
            f"noise/{task.name}", task.space, lambda rows: np.zeros(len(rows)), noise_std=1
        )
        configs, values = load_search(noise, sampler, size, seed)
        # A monotone map leaves the search as it was, and gives skewed and bounded noise.
        transform = (np.positive, np.exp, np.tanh)[seed // 6 % 3]
        level = xbo.Explainer(noise.build_run(configs, transform(values))).trust().level
        rows.append({"trials": size, "none": level == "none", "runs": 1})
    print_frame(pd.DataFrame(rows).groupby("trials").agg({"none": "mean", "runs": "sum"}))


def measure_peers(families, seed_count):
    """Compare errors on the tasks with at most 7 hyperparameters, which `hypershap` can finish."""
    from benchmarks.accuracy_peers import PEERS

    rows = []
    for task in (task for name in families for task in load_family(name) if len(task.space) <= 7):
        search = load_search(task, "tpe", 100, 0)
        result = xbo.Explainer(task.build_run(*search)).tunability()
        row = {
            "family": task.name.split("/")[0],
            "ours": compute_error(task, result.shapley_values),
        }
        for name, peer in PEERS.items():
            values = load_or_compute(f"peer-{name}-{task.name}", partial(peer, task, *search))
            row[name] = compute_error(task, values)
        rows.append(row)
    print_frame(pd.DataFrame(rows).groupby("family").mean().round(3))


def run_parts(parts):
    """Run the `parts`, functions of (families, seed_count) by name, that are requested."""
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(parts)}; by default all.")
    parser.add_argument("--development", action="store_true", help="Not the held-out families.")
    parser.add_argument("--family", action="append", help="Only this family. Repeatable.")
    parser.add_argument("--seeds", type=int, default=1, help="Searches per task and scenario.")
    arguments = parser.parse_args()
    families = DEVELOPMENT_FAMILIES if arguments.development else HELD_OUT_FAMILIES
    for name in arguments.parts or parts:
        print(f"{name}\n")
        parts[name](arguments.family or families, arguments.seeds)


if __name__ == "__main__":
    run_parts(
        {
            "games": measure_games,
            "other_games": measure_other_games,
            "noise": measure_noise,
            "peers": measure_peers,
        }
    )
