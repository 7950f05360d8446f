"""The paper's Algorithm 1: each cluster's bounding box is a rule, filtered by interestingness."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.space.encoding import label_unique_rows
from xbo_plugins.results.rule import ParetoPoint, RuleSet
from xbo_plugins.surrogates.data import encode_features
from xbo_plugins.tntrules.boxes import enclose_coordinates, exclude_infeasible_regions
from xbo_plugins.tntrules.build import Region, build_rule
from xbo_plugins.tntrules.clustering import ExplanationSet, build_explanation_set, cluster_samples
from xbo_plugins.tntrules.options import RuleOptions
from xbo_plugins.tntrules.scale import RuleEvaluator, compute_relevance
from xbo_plugins.tntrules.settings import PAPER_SETTINGS


class _Candidate(NamedTuple):
    """A cluster's bounding box, measured on the explanation set.

    Attributes:
        members: Indices of the cluster's samples in its best sample's branch, best first.
        outcome: `(low, high)` scores.
        coverage: Fraction of the samples inside the box.
        support: Fraction of the samples inside the box and predicted within `outcome`.
        best_score: Highest predicted mean among the latter.
        relevance: The rule's relevance.
    """

    members: Ints
    outcome: tuple[float, float]
    coverage: float
    support: float
    best_score: float
    relevance: float = 1.0


def mine_paper_rules(evaluator: RuleEvaluator, options: RuleOptions) -> RuleSet:
    """Mine rules from `evaluator` with the published method; see `find_rules` for `options`."""
    encoding = evaluator.encoding
    samples = build_explanation_set(evaluator, evaluator.uniform_samples)
    means, lows, highs = samples.prediction
    min_size = PAPER_SETTINGS.min_cluster_size
    if len(means) < min_size or not (scale := evaluator.compute_scale(means.max())):
        return RuleSet()
    tree = cluster_samples(evaluator, samples, options)
    points = encode_features(encoding, encoding.deactivate(samples.vectors), encoding.players)
    _, branches = label_unique_rows(evaluator.get_active_mask(samples.vectors).astype(float))

    @cache
    def measure_cluster(node: int) -> _Candidate:
        members = tree.get_members(node)
        members = members[np.argsort(-means[members], kind="stable")]
        members = members[branches[members] == branches[members[0]]]
        low, high = float(lows[members].min()), float(highs[members].max())
        lower, upper = points[members].min(axis=0), points[members].max(axis=0)
        is_covered = ((points >= lower) & (points <= upper)).all(axis=1)
        is_supported = is_covered & (means >= low) & (means <= high)
        coverage, support = float(is_covered.mean()), float(is_supported.mean())
        return _Candidate(members, (low, high), coverage, support, means[is_supported].max())

    def select_candidates(threshold: float) -> list[_Candidate]:
        nodes = [node for node in tree.select_nodes(threshold) if tree.sizes[node] >= min_size]
        return _filter_by_interestingness(list(map(measure_cluster, nodes)), scale, options)

    def evaluate_threshold(threshold: float) -> ParetoPoint:
        candidates, sizes = select_candidates(threshold), tree.sizes[tree.select_nodes(threshold)]
        return ParetoPoint(
            threshold=threshold,
            support=sum(candidate.support for candidate in candidates) / (len(candidates) or 1),
            relevance=sum(candidate.relevance for candidate in candidates) / (len(candidates) or 1),
            clusters=int(np.sum(sizes >= PAPER_SETTINGS.min_counted_cluster_size)),
        )

    if options.threshold is None:
        front = _find_pareto_front(evaluate_threshold, evaluator.problem.seed)
        threshold = max(front, key=lambda point: (point.support > 0, point.clusters)).threshold
    else:
        front, threshold = (), float(options.threshold)
    rules = [
        build_rule(evaluator, _build_region(evaluator, samples, candidate), scale, options)
        for candidate in select_candidates(threshold)
    ]
    rules = [rule for rule in rules if rule.interestingness >= options.min_interestingness]
    rules.sort(key=lambda rule: -rule.interestingness)
    return RuleSet(tuple(rules), len(encoding.players), threshold, front)


def _filter_by_interestingness(
    candidates: list[_Candidate], scale: float, options: RuleOptions
) -> list[_Candidate]:
    """Set the relevance of `candidates`, and drop those below `options.min_interestingness`.

    Relevance is relative to the best candidate, because the best sample is often in no cluster.
    """
    if not candidates:
        return []
    coverage, support, best_scores = np.array(
        [(candidate.coverage, candidate.support, candidate.best_score) for candidate in candidates]
    ).T
    relevances = compute_relevance(best_scores.max() - best_scores, scale)
    metrics = np.column_stack([coverage, support, support / coverage, relevances])
    rows = np.flatnonzero(options.compute_interestingness(metrics) >= options.min_interestingness)
    return [candidates[row]._replace(relevance=float(relevances[row])) for row in rows]


def _build_region(
    evaluator: RuleEvaluator, samples: ExplanationSet, candidate: _Candidate
) -> Region:
    members = samples.vectors[candidate.members]
    anchor, encoding = members[0], evaluator.encoding
    columns = np.intersect1d(encoding.players, np.flatnonzero(evaluator.get_active_mask(anchor)))
    box = enclose_coordinates(
        encoding, encoding, {column: members[:, column] for column in columns.tolist()}
    )
    box = exclude_infeasible_regions(evaluator, box, anchor)
    return Region(box, anchor, encoding, candidate.relevance, candidate.outcome)


def _find_pareto_front(
    evaluate_threshold: Callable[[float], ParetoPoint], seed: int
) -> tuple[ParetoPoint, ...]:
    """Run NSGA-II on the log threshold (section 7.2); return one threshold per distinct result."""
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import Problem
    from pymoo.optimize import minimize

    def get_objectives(point: ParetoPoint) -> tuple[float, float, int]:
        return point.support, point.relevance, point.clusters

    class ThresholdProblem(Problem):
        def _evaluate(self, exponents: Floats, out: dict, *args: object, **kwargs: object) -> None:
            """Set the losses of base-10 `exponents`, shape (population_size, 1)."""
            points = [evaluate_threshold(10.0**exponent) for exponent in exponents[:, 0].tolist()]
            out["F"] = -np.array(list(map(get_objectives, points)))

    problem = ThresholdProblem(n_var=1, n_obj=3, xl=PAPER_SETTINGS.min_log_threshold, xu=0.0)
    algorithm = NSGA2(pop_size=PAPER_SETTINGS.population_size)
    result = minimize(problem, algorithm, ("n_gen", PAPER_SETTINGS.n_generations), seed=seed)
    points = [evaluate_threshold(10.0**exponent) for exponent in sorted(result.X[:, 0].tolist())]
    return tuple({get_objectives(point): point for point in points}.values())
