"""The HyperSHAP paper's experiments on lcbench: `python -m benchmarks.hypershap_paper`.

Wever et al. (2025): the published Tunability tables, and sections 5.2, 5.3 and 5.5.
"""

import warnings
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

import xbo_plugins as xbo
from benchmarks.tables import print_table
from benchmarks.tasks import load_lcbench_task, load_published_games, run_optuna_study
from xbo_plugins.optimizers import Ignoring, OneAtATime, RandomSearch
from xbo_plugins.shapley.coalitions import ExactCoalitions

ORDERS = range(1, 6)
SEARCH_TRIALS = 100
TUNING_TRIALS = (10, 50, 200)
TUNING_REPEATS = 25
# As many as `OneAtATime` spends on all seven hyperparameters.
OPTIMIZER_TRIALS = 350


@cache
def get_true_explainer(task_id):
    task, cached_values = load_lcbench_task(task_id), {}

    def evaluate_cached(configs):
        """Optimizer Bias repeats Tunability's search, batch for batch."""
        key = hash(configs.to_numpy(float).tobytes())
        if key not in cached_values:
            cached_values[key] = task.function(configs)
        return cached_values[key]

    return xbo.Explainer.from_function(evaluate_cached, task.space, direction=task.direction)


def iter_published_rows(published):
    """Compare our coalition values with `published`, as fractions of each task's total gain."""
    coalitions = ExactCoalitions(len(published["players"]))
    name_sets = [np.array(published["players"])[members] for members in coalitions.membership]
    fractions = []
    for task_id, table in published["tasks"].items():
        values = [get_true_explainer(task_id).tunability().value(names) for names in name_sets]
        published_values = np.array(table) - table[0]
        fractions.append((values - published_values) / published_values[-1])
    fractions = np.array(fractions)
    shapley_distance = np.abs(coalitions.compute_shapley_values(fractions)).sum(axis=1).mean()
    yield (
        fractions.size,
        np.sum(fractions < -0.01),
        f"{fractions.min():+.2%}",
        f"{fractions.mean():+.2%}",
        shapley_distance,
    )


def iter_faithfulness_rows(task_ids):
    results = [get_true_explainer(task_id).tunability() for task_id in task_ids]
    scores = np.array([[result.faithfulness(order) for order in ORDERS] for result in results])
    yield "Mean", *(f"{score:.3f}" for score in scores.mean(axis=0))
    yield "Lowest", *(f"{score:.3f}" for score in scores.min(axis=0))


def measure_bias(task_id, optimizer):
    """Return the total and singleton regrets over the gain, and the top player's attribution."""
    explainer = get_true_explainer(task_id)
    tunability = explainer.tunability()
    top = next(iter(tunability.shapley_values))
    bias = explainer.optimizer_bias(optimizer(top))
    attributions = np.abs(list(bias.shapley_values.values()))
    return (
        -bias.total / tunability.total,
        -sum(map(bias.value, bias.players)) / tunability.total,
        abs(bias.shapley_values[top]) / attributions.sum(),
        next(iter(bias.shapley_values)) == top,
    )


def iter_bias_rows(task_ids):
    random = RandomSearch(OPTIMIZER_TRIALS)
    optimizers = {
        "Random search": lambda top: random,
        "One at a time": lambda top: OneAtATime(),
        "Random search without the most tunable": lambda top: Ignoring(top, random),
    }
    for title, optimizer in optimizers.items():
        *fractions, top_rate = np.mean(
            [measure_bias(task_id, optimizer) for task_id in task_ids], axis=0
        )
        yield title, *(f"{fraction:.1%}" for fraction in fractions), round(top_rate * len(task_ids))


def compute_rankings(task_id, sampler):
    """Return each method's importance ranking from one search with `sampler`."""
    from optuna import importance

    task = load_lcbench_task(task_id)
    study = run_optuna_study(task, SEARCH_TRIALS, seed=0, sampler=sampler)
    defaults = dict(task.space.get_default_configuration())
    explainer = xbo.Explainer(study, baseline=defaults)
    with warnings.catch_warnings(action="ignore"):
        fanova = importance.FanovaImportanceEvaluator(seed=0).evaluate(study)
        ped_anova = importance.PedAnovaImportanceEvaluator().evaluate(study)
    importances = {
        "Tunability of the true function": get_true_explainer(task_id).tunability().shapley_values,
        "Tunability": explainer.tunability().shapley_values,
        "Sensitivity": explainer.sensitivity().shapley_values,
        "fANOVA": fanova,
        "PED-ANOVA": ped_anova,
    }
    return {
        name: sorted(fractions, key=fractions.get, reverse=True)
        for name, fractions in importances.items()
    }


@cache
def measure_tuning_gain(task_id, names):
    """Return the mean fraction of the gain from a random search of `names`, per trial count."""
    explainer = get_true_explainer(task_id)
    problem, max_trials = explainer.problem, max(TUNING_TRIALS)
    samples = problem.encoding.sample(TUNING_REPEATS * max_trials, np.random.default_rng(0))
    blends = np.where(np.isin(problem.encoding.names, list(names)), samples, problem.baseline)
    gains = (
        problem.compute_scores(blends) - problem.compute_scores(problem.baseline[None])
    ).reshape(-1, max_trials)
    best = [gains[:, :trials].max(axis=1).mean() for trials in TUNING_TRIALS]
    return np.array(best) / explainer.tunability().total


def iter_top_two_rows(task_ids):
    for sampler, title in (("tpe", "TPE"), ("random", "Random")):
        gains_by_method = {}
        for task_id in task_ids:
            for method, names in compute_rankings(task_id, sampler).items():
                gains_by_method.setdefault(method, []).append(
                    measure_tuning_gain(task_id, frozenset(names[:2]))
                )
        for method, fractions in gains_by_method.items():
            advantage = np.subtract(gains_by_method["Tunability"], fractions)[:, -1]
            record = f"{np.sum(advantage > 0)} / {np.sum(advantage == 0)} / {np.sum(advantage < 0)}"
            yield (
                title,
                method,
                *(f"{fraction:.1%}" for fraction in np.mean(fractions, axis=0)),
                record,
            )


def main():
    published = load_published_games()
    task_ids = list(published["tasks"])
    with threadpool_limits(1):
        header = ["Coalitions", "Lower by over 1%", "Lowest", "Mean", "Shapley values apart"]
        print_table(header, iter_published_rows(published))
        print_table(["R² at order", *map(str, ORDERS)], iter_faithfulness_rows(task_ids))
        header = [
            "Optimizer",
            "Gain lost",
            "Lost on single ones",
            "Blame on the most tunable",
            f"Tasks of {len(task_ids)} where it is blamed most",
        ]
        print_table(header, iter_bias_rows(task_ids))
        lengths = [f"{trials} trials" for trials in TUNING_TRIALS]
        header = ["Search", "Top two by", *lengths, "Tunability wins / ties / loses"]
        print_table(header, iter_top_two_rows(task_ids))


if __name__ == "__main__":
    main()
