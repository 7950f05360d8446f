"""`explain` on large searches, and the error of sampled Shapley values.

python -m benchmarks.scale [release growth estimates]
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

import xbo_plugins as xbo
from benchmarks.game_tasks import SHAPES, fit_model, make_random_task, sample_trials
from benchmarks.release import install_versions
from benchmarks.surface import run_process
from benchmarks.surface_searches import SyntheticSearch
from benchmarks.tables import print_table
from xbo_plugins.hypershap.ablation import Ablation
from xbo_plugins.hypershap.tunability import Tunability
from xbo_plugins.shapley.design import DEFAULT_BUDGET, build_design

# Trial and hyperparameter counts.
COMPARED_SIZES = ((300, 12), (3000, 12), (300, 50))
GROWTH_SIZES = ((100, 12), (1000, 12), (10_000, 12), (100_000, 12), (1000, 50), (1000, 200))
ESTIMATED_PLAYER_COUNT = 16

# Runs on either version. It explains each table, and writes the CPU seconds to its first argument.
WORKER = """
import json, pathlib, sys, time
import pandas, xbo_plugins as xbo
seconds = []
for path in sys.argv[2:]:
    table = pandas.read_csv(path, index_col="number")
    start = time.process_time()
    xbo.explain(table, objective="loss", direction="minimize")
    seconds.append(time.process_time() - start)
pathlib.Path(sys.argv[1]).write_text(json.dumps(seconds))
"""


def write_dense_table(directory, trial_count, size, seed):
    """Write a search in which every hyperparameter matters and interacts."""
    _, table, values = sample_trials(make_random_task("mixed", size, seed), trial_count, seed)
    labels = {name: table[name].map("c{}".format) for name in table.columns[2::4]}
    path = directory / f"dense-{trial_count}-{size}.csv"
    table.assign(**labels, loss=-values).to_csv(path, index_label="number")
    return path


def write_conditional_table(directory, trial_count, size, seed):
    """Write a noisy search with conditions, whose effects decrease by rank."""
    path = SyntheticSearch(trial_count, size, "conditional", seed).write_csv(directory)
    return path.rename(directory / f"conditional-{trial_count}-{size}.csv")


def write_sparse_table(directory, trial_count, size, seed):
    """Write a noisy search in which five hyperparameters matter."""
    rng = np.random.default_rng(seed)
    _, table, values = sample_trials(make_random_task("bowl", 5, seed), trial_count, seed)
    unused = {f"unused{index}": rng.random(trial_count) for index in range(size - 5)}
    losses = rng.normal(-values, 0.05 * values.std())
    path = directory / f"sparse-{trial_count}-{size}.csv"
    table.assign(**unused, loss=losses).to_csv(path, index_label="number")
    return path


TABLE_WRITERS = {
    "All matter": write_dense_table,
    "Five matter": write_sparse_table,
    "Conditional": write_conditional_table,
}


def measure_explain(directory, paths, version):
    """Explain `paths` in a new process after a warm-up; return CPU seconds each, and peak MB."""
    output_path, warm_up = directory / "seconds.json", write_dense_table(directory, 60, 4, 0)
    _, peak = run_process("-c", WORKER, output_path, warm_up, *paths, **version)
    return json.loads(output_path.read_text())[1:], peak


def report_release(directory, versions, seed):
    rows = []
    for size in COMPARED_SIZES:
        paths = [write(directory, *size, seed) for write in TABLE_WRITERS.values()]
        (before, peak_before), (after, peak_after) = (
            measure_explain(directory, paths, version) for version in versions
        )
        cells = [
            f"{old:.2f} → {new:.2f} s, {old / new:.1f}×"
            for old, new in zip(before, after, strict=True)
        ]
        rows.append(["{:,} × {}".format(*size), *cells, f"{peak_before:.0f} → {peak_after:.0f} MB"])
    print_table(["Trials × hyperparameters", *TABLE_WRITERS, "Peak memory"], rows)


def report_growth(directory, versions, seed):
    rows = []
    for size in GROWTH_SIZES:
        path = write_dense_table(directory, *size, seed)
        (seconds,), peak = measure_explain(directory, [path], versions[1])
        rows.append(["{:,} × {}".format(*size), f"{seconds:.2f} s", f"{peak:.0f} MB"])
    print_table(["Trials × hyperparameters", "CPU time", "Peak memory"], rows)


def compute_estimation_error(game):
    """Return Σ|estimate − exact| over Σ|exact|, which for Tunability is the total gain."""
    exact_budget = replace(DEFAULT_BUDGET, max_exact_players=ESTIMATED_PLAYER_COUNT)
    exact = game.evaluate_coalitions(
        build_design(game.player_mask, game.screen_players, None, exact_budget)
    )
    estimated = game.evaluate()
    truth, estimate = (
        evaluated.compute_shapley_values(evaluated.values) for evaluated in (exact, estimated)
    )
    return np.abs(estimate - truth).sum() / np.abs(truth).sum()


def build_games(model_name, shape, seed):
    task = make_random_task(shape, ESTIMATED_PLAYER_COUNT, seed)
    vectors, _, values = sample_trials(task, 200, seed)
    model = fit_model(model_name, vectors, values)
    problem = xbo.Explainer.from_model(model, task.space, direction="maximize").problem
    return Tunability(problem), Ablation(problem, vectors[values.argmax()], problem.baseline[None])


def iter_estimate_rows(seed):
    for model_name in ("forest", "RBF process"):
        for shape in SHAPES:
            errors = map(compute_estimation_error, build_games(model_name, shape, seed))
            yield model_name, shape, *(f"{error:.2%}" for error in errors)


def main():
    reports = {"release": report_release, "growth": report_growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*reports, "estimates"])
    parser.add_argument("--seed", type=int, default=100, help="picks the tasks")
    options = parser.parse_args()
    if parts := [part for part in options.parts if part != "estimates"]:
        with TemporaryDirectory() as name:
            directory = Path(name)
            versions = install_versions(directory)
            for version in versions:  # Fills Numba's cache, because compiling raises the peak.
                measure_explain(directory, [], version)
            for part in parts:
                reports[part](directory, versions, options.seed)
    if "estimates" in options.parts:
        with threadpool_limits(1):
            header = ["Model", "Task", "Tunability error", "Ablation error"]
            print_table(header, iter_estimate_rows(options.seed))


if __name__ == "__main__":
    main()
