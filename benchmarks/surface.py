"""Every public feature through each interface, with peak memory: `python -m benchmarks.surface`.

The command line runs on every size, and the other interfaces on seven of them. Naming any sizes,
or `--all`, runs every combination through every interface.
Every size gets a new process and a new search. Memory is read from /proc, so this needs Linux.
"""

import argparse
import contextlib
import io
import itertools
import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import xbo_plugins as xbo
from benchmarks.surface_searches import SyntheticSearch
from benchmarks.tables import print_table

TRIAL_COUNTS, HYPERPARAMETER_COUNTS, SHAPES = (
    (30, 300, 3_000, 30_000),
    (3, 12, 50),
    ("flat", "conditional"),
)
DEFAULT_SEARCHES = [
    *(SyntheticSearch(count, 12, "flat") for count in TRIAL_COUNTS),
    *(SyntheticSearch(300, size, "conditional") for size in HYPERPARAMETER_COUNTS),
]
WARM_UP_SEARCH = SyntheticSearch(30, 3, "conditional", seed=9)
TABLE_OPTIONS = {"objective": "loss", "direction": "minimize"}
VERIFICATION_TRIAL_COUNT = 8


def exercise_python(search, directory, measure_call):
    path, other_explainer = (
        search.write_csv(directory),
        xbo.Explainer(replace(search, seed=1).write_csv(directory), **TABLE_OPTIONS),
    )
    run = measure_call("`load` a CSV file", xbo.load, path, **TABLE_OPTIONS)
    explainer = measure_call("Fit", xbo.Explainer, run)
    for name in ("tunability", "ablation", "mistunability", "sensitivity", "trust", "suggest"):
        measure_call(f"`{name}`", getattr(explainer, name))
    measure_call("`optimizer_bias`, random search", explainer.optimizer_bias, "random")
    rules = measure_call("`rules`", explainer.rules)
    measure_call("`rules`, as published", explainer.rules, "paper")
    measure_call("`advise`", explainer.advise, rules=rules)
    if rules:
        measure_call("`within`, then `tunability`", lambda: explainer.within(rules[0]).tunability())
    measure_call("`predict` every trial", explainer.predict, run.trials)
    measure_call(
        "`across` two searches", lambda: xbo.across([explainer, other_explainer]).tunability()
    )
    measure_call("`history`, 3 points", xbo.history, run, 3)
    measure_call("`explain`, with a forest", xbo.explain, run, surrogate="forest")
    explanation = measure_call("`explain` the CSV file", xbo.explain, path, **TABLE_OPTIONS)
    measure_call(
        "Text, Markdown and CSV",
        lambda: [str(explanation), explanation.to_markdown(), explanation.to_csv()],
    )
    measure_call("Save HTML, with every figure", explanation.save, directory / "report.html")
    measure_call(
        "Save and load JSON", lambda: xbo.Explanation.load(explanation.save(directory / "e.json"))
    )


def exercise_optuna(search, directory, measure_call):
    study, plugin = search.create_study(), xbo.optuna
    callback = plugin.ExplainCallback()
    callback(study, study.get_trials(deepcopy=False)[-1])
    _log_and_narrow(plugin, callback, study, measure_call)
    measure_call("Importance evaluator", plugin.HyperSHAPImportanceEvaluator().evaluate, study)
    measure_call(
        f"`verify`, {VERIFICATION_TRIAL_COUNT} trials",
        plugin.verify,
        study,
        search.evaluate_trial,
        VERIFICATION_TRIAL_COUNT,
    )


def exercise_keras_tuner(search, directory, measure_call):
    tuner, plugin = search.create_tuner(directory), xbo.keras_tuner
    _log_and_narrow(plugin, plugin.attach(tuner), tuner, measure_call)
    measure_call(
        f"`verify`, {VERIFICATION_TRIAL_COUNT} trials",
        plugin.verify,
        tuner,
        n_trials=VERIFICATION_TRIAL_COUNT,
    )


def exercise_smac(search, directory, measure_call):
    facade, plugin = search.create_facade(directory), xbo.smac
    callback = plugin.ExplainCallback()
    callback.on_start(facade.optimizer)
    _log_and_narrow(plugin, callback, facade, measure_call)
    measure_call(
        f"`verify`, {VERIFICATION_TRIAL_COUNT} trials",
        plugin.verify,
        facade,
        VERIFICATION_TRIAL_COUNT,
    )


def _log_and_narrow(plugin, callback, source, measure_call):
    measure_call("Callback: explain and log", callback.finish)
    if rules := measure_call("`logged`", plugin.logged, source).rules:
        measure_call("`narrow`", plugin.narrow, source, rules[0])


IN_PROCESS_INTERFACES = {
    "python": exercise_python,
    "optuna": exercise_optuna,
    "keras_tuner": exercise_keras_tuner,
    "smac": exercise_smac,
}


def read_memory_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_interface(interface, search):
    """Return the CPU seconds and the process's peak megabytes for each feature of `interface`."""
    costs = {}

    def measure_call(feature, function, *args, **kwargs):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        start = time.process_time()
        result = function(*args, **kwargs)
        costs[feature] = time.process_time() - start, read_memory_megabytes("VmHWM")
        return result

    with TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        IN_PROCESS_INTERFACES[interface](search, Path(directory), measure_call)
    return costs


def call_in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *args).result()


def run_process(*arguments, expected_status=0, **options):
    """Run Python with `arguments`, and return its CPU seconds and peak megabytes."""
    # A new process inherits its parent's peak memory, so a small launcher starts and measures it.
    launcher = (
        "import resource as r, subprocess as s, sys\n"
        "code = s.call(sys.argv[1:], stdout=s.DEVNULL)\n"
        "used = r.getrusage(r.RUSAGE_CHILDREN)\n"
        "print(code, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *map(os.fspath, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    code, seconds, peak = map(float, process.stdout.split())
    assert code == expected_status, process.stderr
    return seconds, peak


def measure_command_line(search):
    with TemporaryDirectory() as directory:
        flags = [f"--{name}={value}" for name, value in TABLE_OPTIONS.items()]
        return run_process(
            "-m", "xbo_plugins", "explain", search.write_csv(Path(directory)), *flags
        )


def report_command_line(trial_counts, spaces):
    measure_command_line(WARM_UP_SEARCH)
    format_cell = "{:.1f} s, {:.0f} MB".format
    print_table(
        ["`xbo explain`, imports included", *(f"{count:,} trials" for count in trial_counts)],
        (
            [
                f"{size} {shape}",
                *(
                    format_cell(*measure_command_line(SyntheticSearch(n, size, shape)))
                    for n in trial_counts
                ),
            ]
            for size, shape in spaces
        ),
    )


def report_in_process(interface, searches):
    measure_interface(
        interface, WARM_UP_SEARCH
    )  # Imports and compiles, once for the processes that follow.
    columns = [call_in_new_process(measure_interface, interface, search) for search in searches]
    rows = [
        [
            feature,
            *(f"{costs[feature][0]:.2f}" if feature in costs else "no rule" for costs in columns),
        ]
        for feature in max(columns, key=len)
    ]
    peaks = [f"{max(peak for _, peak in costs.values()):.0f}" for costs in columns]
    sizes = [
        f"{search.trial_count:,} × {search.hyperparameter_count} {search.shape}"
        for search in searches
    ]
    print_table([f"{interface}, CPU seconds", *sizes], [*rows, ["Peak memory, MB", *peaks]])


def main():
    interfaces = ["cli", *IN_PROCESS_INTERFACES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=TRIAL_COUNTS)
    parser.add_argument("--hyperparameters", type=int, nargs="+", default=HYPERPARAMETER_COUNTS)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, choices=SHAPES)
    parser.add_argument("--interfaces", nargs="+", default=interfaces, choices=interfaces)
    parser.add_argument("--all", action="store_true", help="every size through every interface")
    arguments = parser.parse_args()
    spaces = list(itertools.product(arguments.hyperparameters, arguments.shapes))
    grid = [SyntheticSearch(count, *space) for space in spaces for count in arguments.trials]
    sizes = (arguments.trials, arguments.hyperparameters, arguments.shapes)
    searches = (
        grid
        if arguments.all or sizes != (TRIAL_COUNTS, HYPERPARAMETER_COUNTS, SHAPES)
        else DEFAULT_SEARCHES
    )
    for interface in arguments.interfaces:
        if interface == "cli":
            report_command_line(arguments.trials, spaces)
        else:
            call_in_new_process(report_in_process, interface, searches)


if __name__ == "__main__":
    main()
