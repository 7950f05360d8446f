"""What the default callback adds to a search's wall time: `python -m benchmarks.overhead`.

Every search runs in a new process, so that imports count. Time is measured outside the callback,
around each call that the framework makes into it. Trials sleep, so the searches run concurrently.

With `--simulate`, trials only advance a clock that otherwise counts CPU time. That allows trials of
ten minutes, and shows an idle machine's figures on a busy one, but excludes disk latency.
"""

import argparse
import math
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.tables import print_table

NAMES = [f"x{index}" for index in range(6)]
MIN_TRIAL_COUNT = 30
STAGGER_SECONDS = 8  # So that no search's imports compete with another's.


class Clock:
    """Real time, or else CPU time plus the simulated duration of the trials."""

    def __init__(self, trial_seconds, seconds, is_simulated):
        self._trial_seconds, self._seconds = trial_seconds, seconds
        self._is_simulated = is_simulated
        self._simulated_seconds, self._deadline = 0.0, None

    def __call__(self):
        return (
            time.process_time() + self._simulated_seconds
            if self._is_simulated
            else time.perf_counter()
        )

    def run_trial(self):
        self._deadline = self._deadline or self() + self._seconds
        if self._is_simulated:
            self._simulated_seconds += self._trial_seconds
        else:
            time.sleep(self._trial_seconds)

    def is_past_deadline(self):
        return self() > self._deadline


def compute_loss(values, clock):
    clock.run_trial()
    return sum(math.sin(3 * values[name]) / (1 + rank) ** 2 for rank, name in enumerate(NAMES))


class Stopwatch:
    """Sums the seconds spent in a callback's entry points."""

    def __init__(self, callback, clock):
        self.interim_seconds = self.final_seconds = 0.0
        self.callback, self._clock = callback, clock
        callback._scheduler.clock, on_trial_end = clock, callback._on_trial_end
        # Optuna also passes the trial's duration, which it takes from the real clock.
        callback._on_trial_end = self._wrap_with_timer(
            lambda *args: on_trial_end(*args[:2]), "interim_seconds"
        )
        callback.finish = self._wrap_with_timer(callback.finish, "final_seconds")

    def _wrap_with_timer(self, method, attribute):
        def call_with_timer(*args):
            start = self._clock()
            method(*args)
            setattr(self, attribute, getattr(self, attribute) + self._clock() - start)

        return call_with_timer


def create_optuna_search(directory, clock):
    import optuna

    from xbo_plugins.optuna import ExplainCallback

    def objective(trial):
        value = compute_loss({name: trial.suggest_float(name, 0, 1) for name in NAMES}, clock)
        if clock.is_past_deadline():
            study.stop()
        return value

    def run_search():
        with stopwatch.callback:
            study.optimize(objective, callbacks=[stopwatch.callback])

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    stopwatch = Stopwatch(ExplainCallback(folder=directory), clock)
    return stopwatch, run_search


def create_keras_tuner_search(directory, clock):
    import keras_tuner

    from xbo_plugins.keras_tuner import attach

    class Tuner(keras_tuner.RandomSearch):
        def run_trial(self, trial, **_):
            value = compute_loss(
                {name: trial.hyperparameters.Float(name, 0, 1) for name in NAMES}, clock
            )
            if clock.is_past_deadline():
                self.oracle.max_trials = len(self.oracle.trials)
            return value

    tuner = Tuner(max_trials=99_999, seed=1, directory=directory)
    return Stopwatch(attach(tuner), clock), lambda: tuner.search(verbose=0)


def create_smac_search(directory, clock):
    from ConfigSpace import ConfigurationSpace
    from smac import RandomFacade, Scenario

    from xbo_plugins.smac import ExplainCallback

    def target_function(config, seed=0):
        value = compute_loss(config, clock)
        facade.optimizer._stop = clock.is_past_deadline()
        return value

    space = ConfigurationSpace(dict.fromkeys(NAMES, (0.0, 1.0)))
    scenario = Scenario(
        space, output_directory=Path(directory), deterministic=True, n_trials=99_999
    )
    stopwatch = Stopwatch(ExplainCallback(), clock)
    facade = RandomFacade(
        scenario, target_function, callbacks=[stopwatch.callback], logging_level=False
    )
    return stopwatch, facade.optimize


SEARCHES = {
    "Optuna": create_optuna_search,
    "Keras Tuner": create_keras_tuner_search,
    "SMAC": create_smac_search,
}


def measure_overhead(framework, trial_seconds, seconds, is_simulated, use_empty_cache):
    clock = Clock(trial_seconds, seconds, is_simulated)
    with tempfile.TemporaryDirectory() as directory:
        if use_empty_cache:
            os.environ["NUMBA_CACHE_DIR"] = str(Path(directory, "numba"))
        stopwatch, run_search = SEARCHES[framework](directory, clock)
        start = clock()
        run_search()
        search_seconds = clock() - start - stopwatch.interim_seconds - stopwatch.final_seconds
        history = stopwatch.callback.latest.history
    return [
        framework + ", first run after installing" * use_empty_cache,
        f"{trial_seconds:g} s",
        f"{history[-1].trials:,}",
        f"{search_seconds:,.0f} s",
        str(len(history) - 1),
        f"{stopwatch.interim_seconds / search_seconds:.1%}",
        f"{stopwatch.final_seconds:.1f} s",
        f"{(stopwatch.interim_seconds + stopwatch.final_seconds) / search_seconds:.1%}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="minimum duration of a search")
    parser.add_argument("--simulate", action="store_true", help="do not really sleep")
    parser.add_argument("--pauses", type=float, nargs="+", default=[0.1, 1.0])
    parser.add_argument("--frameworks", nargs="+", default=list(SEARCHES), choices=list(SEARCHES))
    parser.add_argument("--first-run", action="store_true", help="add a run that must compile")
    arguments = parser.parse_args()
    cases = [
        (name, trial_seconds, False)
        for name in arguments.frameworks
        for trial_seconds in arguments.pauses
    ]
    cases += [(arguments.frameworks[0], arguments.pauses[0], True)] * arguments.first_run
    header = ["Framework", "Trial", "Trials", "Search", "Updates", "Overhead", "Final", "With it"]
    worker_count = 1 if arguments.simulate else len(cases)
    context, rows = multiprocessing.get_context("spawn"), []
    with ProcessPoolExecutor(worker_count, context, max_tasks_per_child=1) as pool:
        for name, trial_seconds, use_empty_cache in cases:
            seconds = max(arguments.seconds, MIN_TRIAL_COUNT * trial_seconds)
            rows.append(
                pool.submit(
                    measure_overhead,
                    name,
                    trial_seconds,
                    seconds,
                    arguments.simulate,
                    use_empty_cache,
                )
            )
            time.sleep(0 if arguments.simulate else STAGGER_SECONDS)
        print_table(header, (row.result() for row in rows))


if __name__ == "__main__":
    main()
