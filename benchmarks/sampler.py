"""Does `ExplainableSampler` find a better optimum, and a better explanation, than its peers?

python -m benchmarks.sampler [searches long cost plot] [--development] [--seeds N]

Regret is the true optimum less the noise-free value of the trial with the best observed value, as a
fraction of the true total gain.
"""

import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import pandas as pd

import xbo_plugins as xbo
from benchmarks.claims import measure_tunability, run_parts
from benchmarks.families import compute_true_values, load_or_compute
from benchmarks.sampler_searches import OURS, PEERS, hash_library, load_trials, select_task
from benchmarks.tables import print_frame, print_table
from xbo_adapters.trial import Status, Trial
from xbo_plugins.optuna import ExplainableSampler

# Searches per family. The slow peers have fewer, and are compared on those alone.
SEED_COUNTS = dict.fromkeys(PEERS + OURS, 5) | {"GPSampler": 2, "SMAC": 1}
LONG_SEED_COUNT = 1
TRIAL_COUNT = 100
PLOT_PATH = Path(__file__).parents[1] / "docs" / "sampler.png"


def compute_regrets(task, rows):
    """Return the regret after each trial, shape (n_trials,)."""
    truth = compute_true_values(task)
    values = task.function(task.to_frame(row[0] for row in rows))
    regrets = (truth["optimum"] - values) / (truth["optimum"] - truth["baseline"])
    scores = task.objective.to_score(np.array([row[1] for row in rows]))
    return regrets[[scores[: count + 1].argmax() for count in range(len(rows))]]


def measure_explanation(task, method, seed, trial_count):
    """Explain a search's first `trial_count` trials, and compare the result with the truth."""

    def compute():
        rows = load_trials(task, method, seed, TRIAL_COUNT)[:trial_count]
        run = task.build_run_from_trials(
            Trial(str(index), config, Status.COMPLETE, (value,), verification=is_verification)
            for index, (config, value, is_verification, _) in enumerate(rows)
        )
        measures = measure_tunability(task, xbo.Explainer(run))
        keys = ("error", "shares", "total", "good", "good is right")
        return {key: float(measures[key]) for key in keys}

    name = f"sampler-error-{task.name}-{method}-{trial_count}-{seed}-{hash_library()}"
    return load_or_compute(name, compute)


def iter_cases(families, seed_count, methods):
    """Yield (labels, task, method, seed)."""
    for family, seed, method in product(families, range(seed_count), methods):
        yield (
            {"family": family, "method": method, "seed": seed},
            select_task(family, seed),
            method,
            seed,
        )


def print_by_family(frame, column):
    print(column)
    table = frame.pivot_table(column, "method", "family", margins=True, sort=False)
    print_frame(table.iloc[:-1].round(3))


def measure_searches(families, seed_factor):
    records = []
    cases = (
        case
        for method, seed_count in SEED_COUNTS.items()
        for case in iter_cases(families, seed_count * seed_factor, [method])
    )
    for labels, task, method, seed in cases:
        rows = load_trials(task, method, seed, TRIAL_COUNT)
        regrets = compute_regrets(task, rows)
        measures = {
            "regret at 30": regrets[29],
            "regret": regrets[-1],
            "verification trials": sum(row[2] for row in rows),
            "CPU ms per trial": 1000 * np.mean([row[3] for row in rows]),
        }
        records.append(labels | measures | measure_explanation(task, method, seed, TRIAL_COUNT))
    frame = pd.DataFrame(records)
    for seed_count in sorted(set(SEED_COUNTS.values()), reverse=True):
        print(f"Seeds per family: {seed_count * seed_factor}\n")
        has_seeds = frame["method"].map(SEED_COUNTS) >= seed_count
        matched = frame[has_seeds & (frame["seed"] < seed_count * seed_factor)].drop(columns="seed")
        print_frame(matched.groupby("method", sort=False).mean(numeric_only=True).round(3))
        for column in ("regret", "regret at 30", "error", "CPU ms per trial"):
            print_by_family(matched, column)


def measure_long_searches(families, seed_factor):
    cases = iter_cases(families, LONG_SEED_COUNT * seed_factor, ("TPE", OURS[0]))
    records = [
        labels | {"regret at 300": compute_regrets(task, load_trials(task, method, seed, 300))[-1]}
        for labels, task, method, seed in cases
    ]
    print_by_family(pd.DataFrame(records), "regret at 300")


def time_trials(sampler, hyperparameter_count, known_count, timed_count):
    """Return the CPU milliseconds per trial, after `known_count` random trials and a warm-up."""
    rng = np.random.default_rng(0)
    optimum, weights = rng.random(hyperparameter_count), 0.7 ** np.arange(hyperparameter_count)

    def objective(trial):
        point = [trial.suggest_float(f"x{index}", 0, 1) for index in range(hyperparameter_count)]
        return float(weights @ (point - optimum) ** 2 + rng.normal(0, 0.01))

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(objective, known_count)
    study.sampler = sampler
    study.optimize(objective, 1)
    start_time = time.process_time()
    study.optimize(objective, timed_count)
    return 1000 * (time.process_time() - start_time) / timed_count


def measure_cost(_families, _seed_factor):
    def generate_rows():
        for sizes in ((8, 100), (8, 1000), (8, 3000), (50, 100), (50, 1000)):
            peer = np.nan
            if sizes[1] == 100:
                compute = partial(time_trials, optuna.samplers.GPSampler(seed=0), *sizes, 2)
                peer = load_or_compute(f"sampler-cost-GPSampler-{sizes[0]}", compute)
            # The window contains a refit and at least one verification round.
            yield *sizes, time_trials(ExplainableSampler(seed=0), *sizes, 32), peer

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print_table(("hyperparameters", "trials", "ours, ms", "GPSampler, ms"), generate_rows())


def draw_plot(families, seed_factor):
    from matplotlib.figure import Figure

    figure, checkpoints = Figure((9, 3.4), layout="constrained"), (30, 60, TRIAL_COUNT)
    regret_axes, error_axes = figure.subplots(1, 2)
    colors = {"TPE": "#D55E00", "GPSampler": "#E69F00", OURS[0]: "#0072B2", OURS[1]: "#56B4E9"}
    seed_count = min(SEED_COUNTS[method] for method in colors) * seed_factor
    for method, color in colors.items():
        cases = [case[1:] for case in iter_cases(families, seed_count, [method])]
        regrets = [compute_regrets(case[0], load_trials(*case, TRIAL_COUNT)) for case in cases]
        errors = [[measure_explanation(*case, n)["error"] for n in checkpoints] for case in cases]
        style = {"color": color, "linewidth": 2.6 if method == OURS[0] else 1.5}
        regret_axes.plot(range(10, TRIAL_COUNT + 1), np.mean(regrets, axis=0)[9:], **style)
        error_axes.plot(checkpoints, np.mean(errors, axis=0), "o-", label=method, **style)
    titles = ("Regret of the best trial", "Error of the explanation")
    for axes, title in zip((regret_axes, error_axes), titles, strict=True):
        axes.set(title=title, xlabel="Trials", ylabel="Fraction of the total gain", ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside lower center", ncols=len(colors), frameon=False)
    figure.suptitle(f"Means of {len(cases)} searches on {len(families)} families", fontsize=9)
    figure.savefig(PLOT_PATH, dpi=130)


if __name__ == "__main__":
    run_parts(
        {
            "searches": measure_searches,
            "long": measure_long_searches,
            "cost": measure_cost,
            "plot": draw_plot,
        }
    )
