"""CPU time and quality of the games beside `hypershap` 0.0.6: `python -m benchmarks.speed`.

Both packages get the same model, fitted to 200 random trials. Each row covers one random task of
every shape in `game_tasks`, and our time includes compiling the model and the Shapley values.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

import xbo_plugins as xbo
from benchmarks.game_tasks import (
    SHAPES,
    fit_model,
    make_random_task,
    measure_cpu_time,
    sample_trials,
)
from benchmarks.peer import PeerGame
from benchmarks.tables import print_table
from xbo_plugins.shapley.coalitions import ExactCoalitions

TRIALS = 200
SIZES = (7, 10, 12)
REPEATS = 3
COMPARED_COALITIONS = 128
REFERENCE_POINTS = 2**16
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Case:
    """A task and a fitted model, on which both packages are run."""

    model_name: str
    shape: str
    size: int
    seed: int

    def __post_init__(self):
        task = make_random_task(self.shape, self.size, self.seed)
        vectors, table, values = sample_trials(task, TRIALS, self.seed)
        vars(self).update(
            task=task,
            model=fit_model(self.model_name, vectors, values),
            run=task.build_run(table.to_dict("records"), values),
            coalitions=ExactCoalitions(self.size),
        )

    def create_explainer(self):
        return xbo.Explainer.from_model(self.model, self.task.space, direction="maximize")

    def run_game(self, game, *arguments):
        """Return every coalition's value, shape (2**size,), and the CPU seconds."""
        result, seconds = measure_cpu_time(
            lambda: getattr(self.create_explainer(), game)(*arguments), REPEATS
        )
        names = np.array(list(self.task.space))
        return np.array(
            [result.value(names[members]) for members in self.coalitions.membership]
        ), seconds

    def run_peer(self, game, *arguments):
        return PeerGame(game, self.model, self.task.space, *arguments)

    def compute_gains(self, sample, masks):
        """Score blends of `sample`, shape (n, size), for `masks`; shape (n, len(masks))."""
        problem = self.create_explainer().problem
        model, baseline = problem.surrogate, problem.baseline
        if self.model_name == "forest":
            parts = np.array_split(sample, len(sample) // 256)
            group_indices = np.arange(self.size)
            scores = np.vstack(
                [
                    model.predict_coalitions(part, baseline, group_indices, self.size)[:, masks]
                    for part in parts
                ]
            )
        else:
            free = self.coalitions.membership[masks]
            scores = np.column_stack(
                [model.predict_mean(np.where(f, sample, baseline)) for f in free]
            )
        return scores - model.predict_mean(baseline[None])

    def replay_peer(self, peer, reduce):
        """Recompute the peer's values on more coalitions, and check them on those it timed."""
        shuffled_masks = np.random.default_rng(self.seed).permutation(2**self.size)
        masks = np.union1d(shuffled_masks[:COMPARED_COALITIONS], peer.timed_masks)
        values = reduce(self.compute_gains(peer.sample, masks), axis=0)
        np.testing.assert_allclose(
            values[masks.searchsorted(peer.timed_masks)], peer.timed_values, atol=1e-7
        )
        return masks, values


get_case = cache(Case)


def compare_optima(game, case):
    """Return both CPU times, and per coalition whether our optimum is no worse."""
    (values, seconds), peer = case.run_game(game), case.run_peer(game)
    sign, reduce = (1, np.max) if game == "tunability" else (-1, np.min)
    masks, peer_values = case.replay_peer(peer, reduce)
    return seconds, peer.seconds, sign * (values[masks] - peer_values) >= -TOLERANCE


def compare_sensitivity(case):
    """Return both CPU times and errors, against a large, independently scrambled Sobol sample."""
    from scipy.stats import qmc

    (values, seconds), peer = case.run_game("sensitivity"), case.run_peer("sensitivity")
    masks, peer_values = case.replay_peer(peer, np.var)
    uniform = qmc.Sobol(case.size, seed=case.seed + 1).random(REFERENCE_POINTS)
    truth = case.compute_gains(
        case.create_explainer().problem.encoding.map_from_unit_cube(uniform), masks
    ).var(axis=0)
    errors = np.abs([values[masks] - truth, peer_values - truth]).sum(axis=1) / truth.sum()
    return seconds, peer.seconds, errors


def compare_ablation(case):
    target = case.run.best.config
    (values, seconds), peer = case.run_game("ablation", target), case.run_peer("ablation", target)
    return seconds, peer.seconds, np.abs(values[peer.timed_masks] - peer.timed_values).max()


def compare_explain(case):
    # A copy of the run has none of its cached arrays.
    _, seconds = measure_cpu_time(lambda: xbo.explain(replace(case.run)), REPEATS)
    return seconds, case.run_peer("tunability").seconds, None


def format_no_worse_rate(quality):
    return f"no worse on {np.concatenate(quality).mean():.1%}"


def format_errors(quality):
    return "error {:.2%}, peer's {:.2%}".format(*np.mean(quality, axis=0))


WORKLOADS = [
    ("Tunability", "forest", SIZES, partial(compare_optima, "tunability"), format_no_worse_rate),
    (
        "Mistunability",
        "forest",
        SIZES,
        partial(compare_optima, "mistunability"),
        format_no_worse_rate,
    ),
    (
        "Tunability",
        "Matérn process",
        SIZES,
        partial(compare_optima, "tunability"),
        format_no_worse_rate,
    ),
    (
        "Tunability",
        "RBF process",
        SIZES,
        partial(compare_optima, "tunability"),
        format_no_worse_rate,
    ),
    ("Sensitivity", "forest", SIZES, compare_sensitivity, format_errors),
    ("Ablation", "forest", SIZES, compare_ablation, lambda quality: f"equal to {max(quality):.0e}"),
    ("All of `explain`", "forest", (10,), compare_explain, lambda _: "against Tunability alone"),
]


def iter_rows(seed, only):
    for title, model_name, sizes, measure, format_quality in WORKLOADS:
        if only.lower() not in f"{title} {model_name}".lower():
            continue
        measure(get_case(model_name, SHAPES[-1], min(SIZES), seed))  # Warms up both packages.
        for size in sizes:
            cases = [get_case(model_name, shape, size, seed) for shape in SHAPES]
            seconds, peer_seconds, quality = zip(*map(measure, cases), strict=True)
            yield (
                title,
                model_name,
                size,
                f"{1000 * np.mean(seconds):,.1f} ms",
                f"{np.mean(peer_seconds):.2f} s",
                f"{sum(peer_seconds) / sum(seconds):,.0f}×",
                f"{min(np.divide(peer_seconds, seconds)):,.0f}×",
                format_quality(quality),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100, help="picks the tasks")
    parser.add_argument("--only", default="", help="a word of the rows to measure")
    options = parser.parse_args()
    header = [
        "Work",
        "Model",
        "Hyperparameters",
        "Ours",
        "Peer",
        "Speed-up",
        "Least",
        "Quality",
    ]
    with threadpool_limits(1):
        print_table(header, iter_rows(options.seed, options.only))


if __name__ == "__main__":
    main()
