"""Do the claims about trade-offs, and about what changed between two searches, hold?

python -m benchmarks.tradeoffs [pareto compare] [--development] [--seeds N]
"""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import xbo_plugins as xbo
from benchmarks.claims import is_inside, run_parts
from benchmarks.families import load_family, load_or_compute
from benchmarks.searches import NOISE_FRACTION, load_search
from benchmarks.tables import print_frame
from benchmarks.tasks import make_config_suggester
from xbo_adapters.objective import Objective
from xbo_adapters.space.axis import NumberAxis
from xbo_adapters.space.encoding import Encoding, fill_inactive
from xbo_adapters.trial import Status, Trial

OBJECTIVES = (Objective("accuracy", "maximize"), Objective("duration", "minimize"))
DURATION_NOISE = 0.1  # Standard deviation of the logarithm.
BOUND_QUANTILES = (0.3, 0.5, 0.7, 0.9)  # Of the trials' measured values.
RETRAINING_COUNT = 200
# Of the distance from the mean random configuration to the best, like a good range's limit.
MATERIAL_REGRET = 0.05
# (sampler, whether measurements are noisy). "tpe" optimizes the first objective alone.
SCENARIOS = (("multi-objective", False), ("tpe", True), ("random", True))
# The earlier search's sampler, and whether both are noisy. The later search is TPE's.
COMPARED_SCENARIOS = (("tpe", False), ("random", True))


def sample_configs(task, count=2000):
    """Return random configurations as a DataFrame, with their noise-free scores."""
    encoding = Encoding(task.space)
    frame = encoding.to_frame(encoding.deactivate(encoding.sample(count, np.random.default_rng(0))))
    return frame, task.objective.to_score(task.function(frame))


def compute_noise_std(task):
    """Return `NOISE_FRACTION` of the distance from the median random configuration to the best."""

    def compute():
        _, scores = sample_configs(task)
        return NOISE_FRACTION * float(scores.max() - np.median(scores))

    return load_or_compute(f"pareto-noise-{task.name}", compute)


def evaluate_objectives(task, configs):
    """Return the noise-free accuracy and duration, shape (n, 2)."""
    frame = task.to_frame(configs)
    return np.column_stack([task.function(frame), task.duration(frame)])


def add_measurement_noise(task, values, rng):
    """Disturb `values`, shape (n, 2)."""
    first, second = rng.standard_normal((2, len(values)))
    accuracy = values[:, 0] + compute_noise_std(task) * first
    return np.column_stack([accuracy, values[:, 1] * np.exp(DURATION_NOISE * second)])


def run_multi_objective_search(task, seed):
    """Return the configurations of 100 trials of multi-objective TPE."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    directions, suggest_config = (
        [x.direction for x in OBJECTIVES],
        make_config_suggester(task.space),
    )
    study = optuna.create_study(
        directions=directions, sampler=optuna.samplers.TPESampler(seed=seed)
    )
    study.optimize(
        lambda trial: evaluate_objectives(task, [suggest_config(trial)])[0].tolist(), 100
    )
    return [trial.params for trial in study.trials]


def load_pareto_run(task, search, is_noisy, seed):
    """Return a search with both objectives as a `Run`."""
    if search == "multi-objective":
        compute = partial(run_multi_objective_search, task, seed)
        configs = load_or_compute(f"pareto-{task.name}-{seed}", compute)
    else:
        configs, _ = load_search(task, search, 100, seed)
    values = evaluate_objectives(task, configs)
    if is_noisy:
        values = add_measurement_noise(task, values, np.random.default_rng([seed, 2]))
    trials = (
        Trial(str(index), config, Status.COMPLETE, tuple(row))
        for index, (config, row) in enumerate(zip(configs, values.tolist(), strict=True))
    )
    return replace(task.build_run_from_trials(trials), objectives=OBJECTIVES)


def measure_rules(task, run, result, rng):
    """Compare the rules with the front, and their outcomes with the truth."""
    front, hits = [trial.config for trial in result.front_trials], []
    for rule in result.rules:
        box = run.encoding.restrict_to(rule.ranges)
        values = evaluate_objectives(task, box.decode(box.deactivate(box.sample(200, rng))))
        low, high = np.array(list(rule.outcomes.values())).T
        hits.append(((low <= values) & (values <= high)).mean(axis=0))
    if not hits:
        return {}
    return {
        "rules": len(result.rules),
        "front in rules": np.mean(
            [any(x.contains(config) for x in result.rules) for config in front]
        ),
        "front in narrow": np.mean([result.region.contains(config) for config in front]),
        "accuracy outcome": np.mean(hits, axis=0)[0],
        "duration outcome": np.mean(hits, axis=0)[1],
    }


def measure_effects(task, run, result):
    """Return the fraction of the stated effects whose every direction is true along the front."""
    encoding, hits = run.encoding, []
    for name, effect in result.effects.items():
        configs = [trial.config for trial in result.front_trials if name in trial.config]
        ranked = pd.DataFrame(encoding.encode([trial.config for trial in result.trials]))
        fallback = fill_inactive(ranked.bfill().to_numpy()[0], encoding.center)
        means = []
        for value in (effect.start, effect.end):
            filled = fill_inactive(encoding.encode([x | {name: value} for x in configs]), fallback)
            values = evaluate_objectives(task, encoding.decode(encoding.deactivate(filled)))
            means.append([values[:, 0].mean(), -np.log(values[:, 1].clip(1e-9)).mean()])
        gains = dict(zip(result.objective_names, np.diff(means, axis=0)[0], strict=True))
        signs = [gains[x] > 0 for x in effect.improved] + [gains[x] < 0 for x in effect.worsened]
        hits.append(all(signs))
    return {"effects": len(hits), "effect is true": np.mean(hits) if hits else np.nan}


def measure_selection(task, run, result, is_noisy, rng):
    """Select within bounds on each objective, and retrain the selected configuration."""
    rows = []
    for index, quantile in product(range(2), BOUND_QUANTILES):
        bounded, target = OBJECTIVES[index], OBJECTIVES[1 - index]
        scores = bounded.to_score(run.select(index).values)
        limit = float(np.quantile(scores, quantile))
        bounds = {bounded.name: bounded.to_range(limit, np.inf)}

        def compute_hit_rate(trial, index=index, bounded=bounded, limit=limit):
            values = evaluate_objectives(task, [trial.config]).repeat(RETRAINING_COUNT, axis=0)
            values = add_measurement_noise(task, values, rng) if is_noisy else values
            return np.mean(bounded.to_score(values[:, index]) >= limit)

        passing = [trial for trial in result.trials if trial.is_measured_within(bounds)]
        naive = max(passing, key=lambda trial: target.to_score(trial.values[target.name]))
        try:
            trial = result.select_config(target.name, bounds)
        except xbo.XboError:
            rows.append({"answered": 0.0})
            continue
        rows.append(
            {
                "answered": 1.0,
                f"{bounded.name} bound holds": compute_hit_rate(trial),
                "naive bound holds": compute_hit_rate(naive),
            }
        )
    return pd.DataFrame(rows).mean().to_dict()


def measure_pareto(families, seed_count):
    rows, tasks = [], [task for name in families for task in load_family(name) if task.duration]
    for task, (search, is_noisy), seed in product(tasks, SCENARIOS, range(seed_count)):
        run, rng = load_pareto_run(task, search, is_noisy, seed), np.random.default_rng([seed, 3])
        result = xbo.explain_pareto(run)
        rows.append(
            {"family": task.name.split("/")[0], "search": search + ", noise" * is_noisy}
            | measure_rules(task, run, result, rng)
            | measure_effects(task, run, result)
            | measure_selection(task, run, result, is_noisy, rng)
        )
    print_summaries(pd.DataFrame(rows), ("family", "search"))


def choose_reflection(task):
    """Return a function that reflects one numerical hyperparameter of a frame, and its name.

    It is the one whose reflection costs the best 1% of random configurations most.
    """
    encoding, objective = Encoding(task.space), task.objective

    def reflect_values(frame, axis):
        coordinates = axis.to_coordinates(frame[axis.name].to_numpy(float))
        values = axis.decode_array(axis.snap_coordinates(np.nan_to_num(1 - coordinates)))
        return frame.assign(**{axis.name: np.where(np.isnan(coordinates), np.nan, values)})

    samples, scores = sample_configs(task)
    best = samples.iloc[np.argsort(-scores)[: len(scores) // 100]]
    axes = [axis for axis in encoding.axes if isinstance(axis, NumberAxis)]
    axis = min(
        axes, key=lambda x: objective.to_score(task.function(reflect_values(best, x)).mean())
    )
    return partial(reflect_values, axis=axis), axis.name


def is_move_material(task, trials, reflect_values, name):
    """Return whether no value of `name` is truly good both before and after its reflection.

    The other hyperparameters are those of the best of the noise-free `trials`.
    """
    encoding, to_score = Encoding(task.space), task.objective.to_score
    best = max(trials, key=lambda trial: to_score(trial.values[0])).config
    if name not in best:
        return False
    axis = encoding.axes[encoding.get_column(name)]
    line = task.to_frame(best | {name: value} for value in axis.decode(axis.build_grid(25)))
    scores = to_score(np.array([task.function(line), task.function(reflect_values(line))]))
    scale = scores.max() - sample_configs(task)[1].mean()
    return scores.max() - scores.min(axis=0).max() > MATERIAL_REGRET * scale


def measure_comparison(task, before, after, evaluate_after, moved_name):
    """Compare two runs; `evaluate_after` maps configurations to the later one's true values."""
    result = xbo.compare_runs(before, after)
    row = {"reports a change": float(bool(result.changed))}
    row["objective differs"] = float(result.has_objective_changed is True)
    if moved_name:
        change = result.changed.get(moved_name)
        row["names the moved range"] = float(bool(change and change.has_range_moved))
        row["names another"] = float(bool(result.changed.keys() - {moved_name}))
    if result.old_best:
        scores = task.objective.to_score(
            evaluate_after([result.after.best.config, result.old_best.config])
        )
        row["loss interval"] = float(
            is_inside(result.old_best.interval, scores[0] - scores[1], result.after.gain)
        )
    return row


def load_compared_run(task, sampler, is_noisy, seed):
    configs, values = load_search(task, sampler, 100, seed)
    noise = np.random.default_rng([seed, 4]).standard_normal(len(values))
    return task.build_run(configs, (values + is_noisy * compute_noise_std(task) * noise).tolist())


def iter_comparisons(families, seed_count):
    """Yield (labels, the arguments of `measure_comparison`), for equal and for moved optima.

    Reflecting the trials of a second search gives a search of the reflected objective.
    """
    tasks = [task for name in families for task in load_family(name)]
    for task, seed in product(tasks, range(seed_count)):
        reflect_values, name = choose_reflection(task)
        for sampler, is_noisy in COMPARED_SCENARIOS:
            before = load_compared_run(task, sampler, is_noisy, 2 * seed)
            after = load_compared_run(task, "tpe", is_noisy, 2 * seed + 1)
            labels = {
                "family": task.name.split("/")[0],
                "searches": f"{sampler}, tpe" + ", noise" * is_noisy,
            }

            def evaluate_configs(configs, transform=lambda frame: frame, task=task):
                return task.function(transform(task.to_frame(configs)))

            yield labels | {"moved": False}, (task, before, after, evaluate_configs, None)
            if sampler != "tpe":  # Two TPE searches are the harder case: each has little spread.
                continue
            values = reflect_values(task.to_frame(trial.config for trial in after.records))[name]
            records = tuple(
                replace(x, config=x.config | {name: type(x.config[name])(value)})
                if name in x.config
                else x
                for x, value in zip(after.records, values, strict=True)
            )
            evaluate_moved = partial(evaluate_configs, transform=reflect_values)
            trials = before.records + after.records
            is_material = is_move_material(task, trials, reflect_values, name)
            move = "disjoint" if is_material else "overlapping"
            yield (
                labels | {"moved": True, "true good ranges": move},
                (task, before, replace(after, records=records), evaluate_moved, name),
            )


def measure_comparisons(families, seed_count):
    pairs = iter_comparisons(families, seed_count)
    frame = pd.DataFrame(labels | measure_comparison(*arguments) for labels, arguments in pairs)
    for is_moved, rows in frame.groupby("moved"):
        print("A moved optimum\n" if is_moved else "Two seeds of one problem\n")
        keys = ("family", "true good ranges" if is_moved else "searches")
        print_summaries(rows.drop(columns="moved").dropna(axis=1, how="all"), keys)


def print_summaries(frame, keys):
    """Print the means of `frame` grouped by each of `keys`, and overall."""
    for key in keys:
        doubled = pd.concat([frame, frame.assign(**{key: "all"})])
        groups = doubled.groupby(key, sort=False)
        print_frame(groups.mean(numeric_only=True).assign(runs=groups.size()).round(3))


if __name__ == "__main__":
    run_parts({"pareto": measure_pareto, "compare": measure_comparisons})
