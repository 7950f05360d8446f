import random
from functools import cache

import numpy as np
import pytest

from benchmarks.functions import make_paper_task
from tests.plugins.tntrules.problems import make_problem
from xbo_plugins.tntrules.clustering import build_explanation_set, cluster_samples
from xbo_plugins.tntrules.mining import find_rules
from xbo_plugins.tntrules.options import LINKAGES, RuleOptions
from xbo_plugins.tntrules.scale import RuleEvaluator

TASK, MINIMA = make_paper_task("Himmelblau")
PROBLEM = make_problem(TASK.function, TASK.space)


@cache
def mine_paper_rules(**options):
    return find_rules(PROBLEM, method="paper", **options)


def test_tuned_threshold_covers_all_minima():
    rules = mine_paper_rules()
    assert all(any(rule.contains(minimum) for rule in rules) for minimum in MINIMA)
    scores = [rule.interestingness for rule in rules]
    assert scores == sorted(scores, reverse=True) and scores[-1] >= 0.4


def test_pareto_front_is_nondominated_and_threshold_maximizes_clusters():
    front = mine_paper_rules().pareto_front
    objectives = np.array([[point.support, point.relevance, point.clusters] for point in front])
    assert len(front) > 2
    assert not any(
        ((objectives >= row).all(axis=1) & (objectives > row).any(axis=1)).any()
        for row in objectives
    )
    assert mine_paper_rules().threshold == front[objectives[:, 2].argmax()].threshold


def test_explicit_threshold_reproduces_tuned_rules():
    rules = mine_paper_rules(threshold=mine_paper_rules().threshold)
    assert rules.rules == mine_paper_rules().rules
    assert rules.pareto_front == ()


def test_tuning_is_deterministic_and_preserves_global_random_state():
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    assert find_rules(PROBLEM, method="paper") == mine_paper_rules()
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002


@pytest.mark.parametrize(
    "options",
    [
        *({"linkage": linkage} for linkage in LINKAGES[1:]),
        {"distance": "euclidean"},
        {"pruning": "distance"},
        {"weights": (0.1, 0.1, 0.1, 0.7)},
        {"min_interestingness": 0.05},
    ],
)
def test_each_option_changes_rules(options):
    assert mine_paper_rules(threshold=0.1, **options).rules != mine_paper_rules(threshold=0.1).rules


@pytest.mark.parametrize("threshold", [0.0, 0.01, 0.3, 1.0])
def test_variance_pruning_partitions_samples_into_low_variance_clusters(threshold):
    evaluator = RuleEvaluator(PROBLEM)
    samples = build_explanation_set(evaluator, evaluator.uniform_samples[:200])
    tree, means = cluster_samples(evaluator, samples, RuleOptions()), samples.prediction.mean
    max_variance = max(means[tree.get_members(node)].var() for node in range(len(tree.sizes)))
    clusters = [tree.get_members(node) for node in tree.select_nodes(threshold)]
    assert sorted(np.concatenate(clusters)) == list(range(200))
    assert all(means[rows].var() <= threshold * max_variance * (1 + 1e-9) for rows in clusters)
    assert (len(clusters) == 1) == (threshold == 1)
