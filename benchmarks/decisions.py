"""How often are the recommendation, the selection and the effect curves right?

python -m benchmarks.decisions [decisions] [--development] [--seeds N]
"""

import hashlib

import numpy as np
import pandas as pd

import xbo_plugins as xbo
from benchmarks.claims import is_inside, iter_searches, run_parts
from benchmarks.families import compute_true_values, create_exact_explainer, load_or_compute
from benchmarks.searches import load_run
from benchmarks.tables import print_frame

WRONG_STOP_FRACTION = 0.1  # Of the true total gain.
FINISHED_FRACTION = 0.02
EFFECT_COUNT = 3
# (candidates, mutation radius) of each round of the search for a coalition's true optimum.
SEARCH_ROUNDS = ((512, 1.0), (192, 1.0), (192, 0.3), (192, 0.3), (192, 0.1), (192, 0.03))


def compute_true_gain(task, names):
    """Search the noise-free function over `names`, with the rest at the baseline.

    The search may miss the optimum, so the result is a lower bound.
    """

    def search():
        problem, rng = create_exact_explainer(task).problem, np.random.default_rng(0)
        encoding, best = problem.encoding, problem.baseline
        is_free = np.isin(encoding.names, names)
        is_ordered = [axis.is_ordered for axis in encoding.axes]
        for index, (count, radius) in enumerate(SEARCH_ROUNDS):
            uniform = rng.random((count, len(best)))
            samples = encoding.map_from_unit_cube(
                np.where(is_ordered, np.clip(1.2 * uniform - 0.1, 0, 1), uniform)
            )
            moved = np.where(is_ordered, best + radius * (samples - best), samples)
            moved = np.column_stack(
                [axis.snap_coordinates(x) for axis, x in zip(encoding.axes, moved.T, strict=True)]
            )
            is_changed = is_free & (rng.random(moved.shape) < (0.4 if index else 1))
            points = np.vstack([best, np.where(is_changed, moved, best)])
            best = points[np.argmax(problem.compute_scores(points))]
        return float(np.diff(problem.compute_scores(np.array([problem.baseline, best])))[0])

    digest = hashlib.sha256(repr(sorted(names)).encode()).hexdigest()[:12]
    return load_or_compute(f"coalition-{task.name}-{digest}", search)


def evaluate_true_value(task, config):
    return float(task.function(task.to_frame([config]))[0])


def get_total_gain(task):
    truth = compute_true_values(task)
    return abs(truth["optimum"] - truth["baseline"])


def measure_recommendation(task, explainer, result):
    """Compare with the truth. Errors and gains are fractions of the true total gain."""
    total, best, value = (
        get_total_gain(task),
        explainer.best,
        evaluate_true_value(task, result.config),
    )
    remaining = max(task.objective.to_score(compute_true_values(task)["optimum"] - value), 0)
    is_stop, is_finished = result.should_stop is True, remaining < FINISHED_FRACTION * total
    return {
        "error": abs(result.expected_value - value) / total,
        "best trial's error": abs(best.value - evaluate_true_value(task, best.config)) / total,
        "value covered": is_inside(result.interval, value, total),
        "remaining covered": is_inside(result.remaining_gain, remaining, total)
        if np.isfinite(result.remaining_gain[1])
        else np.nan,
        "stop": is_stop,
        "stop is wrong": remaining > WRONG_STOP_FRACTION * total if is_stop else np.nan,
        "finished": is_finished,
        "stop if finished": is_stop if is_finished else np.nan,
        "continue is wrong": is_finished if result.should_stop is False else np.nan,
    }


def measure_selection(task, result):
    fraction = min(compute_true_gain(task, result.tuned) / get_total_gain(task), 1.0)
    return {
        "kept": fraction,
        "expected": result.gain_fraction,
        "kept covered": is_inside(result.interval, fraction, 100),
        "size": len(result.tuned) / len(task.space),
    }


def measure_effects(task, explainer, config):
    """Return the fraction of true values inside the bands of the leading hyperparameters."""
    hits = []
    truth = create_exact_explainer(task)
    names = [name for name in explainer.tunability().shapley_values if name in config]
    for name in names[:EFFECT_COUNT]:
        curve = explainer.compute_effect(name, config=config)
        values = truth.predict([config | {name: value} for value in curve["value"]])
        hits.append(np.mean((curve["low"] <= values) & (values <= curve["high"])))
    return np.mean(hits)


def measure_search(task, sampler, disturbance, seed):
    explainer = xbo.Explainer(load_run(task, sampler, disturbance, seed))
    recommendation = explainer.recommend_config()
    row = {"family": task.name.split("/")[0], "sampler": sampler, "noise": disturbance == "noise"}
    row |= measure_recommendation(task, explainer, recommendation)
    if sampler == "tpe":
        row |= measure_selection(task, explainer.select_hyperparameters())
    if disturbance == "noise":
        row["band covered"] = measure_effects(task, explainer, recommendation.config)
    return row


def measure_decisions(families, seed_count):
    # SMAC's searches would take longer than the rest of this benchmark.
    searches = [search for search in iter_searches(families, seed_count) if search[1] != "smac"]
    print_summaries([measure_search(*search) for search in searches])


def print_summaries(rows):
    frame = pd.DataFrame(rows).set_index(["family", "sampler", "noise"]).astype(float)
    noisy = frame.xs(True, level="noise")[["error", "best trial's error", "value covered"]]
    for key in ("family", "sampler"):
        errors = summarize_groups(noisy, key)
        print_frame(errors.assign(ratio=errors["error"] / errors["best trial's error"]).round(3))
    print_frame(
        summarize_groups(frame.loc[:, "value covered":"continue is wrong"], "family").round(3)
    )
    columns = ["kept", "expected", "kept covered", "size", "band covered"]
    print_frame(summarize_groups(frame[columns], "family").round(3))


def summarize_groups(frame, key):
    """Average `frame` for each value of the index level `key`, and over all rows."""
    summary = frame.groupby(key).mean().assign(runs=frame.groupby(key).size())
    summary.loc["all"] = [*frame.mean(), len(frame)]
    return summary


if __name__ == "__main__":
    run_parts({"decisions": measure_decisions})
