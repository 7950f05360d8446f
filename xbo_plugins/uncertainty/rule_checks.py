"""Checks of the rules: against Tunability, against their own trials, and with new trials."""

from dataclasses import dataclass, replace

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.space.encoding import Encoding, is_among_rows
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.rule import Advice, Rule, RuleSet
from xbo_plugins.search.problem import Problem
from xbo_plugins.tntrules.evidence import find_disappointing_trials
from xbo_plugins.tntrules.scale import RuleEvaluator, get_ends


@dataclass(frozen=True)
class RuleCheckSettings:
    """Constants of the rule checks. All are heuristics, not tuned.

    Attributes:
        max_share: A larger fraction of the gain is material: the trust's tiers list it.
        max_plausible_share: If its interval passes this fraction, the report calls it unclear.
        noise_sigmas: Noise standard deviations by which a trial may lie outside an outcome.
        max_miss_fraction: Accepted fraction of a rule's trials that are worse than that.
        min_miss_count: Fewer such trials may be chance.
        end_period: One in this many verification trials may test the unvisited ends of ranges.
        corner_period: If there are none, one in this many tests a corner. A multiple of that.
        max_end_loss: An end is tested if it is predicted to lose less than this fraction of the
            tolerance scale, so that only the lack of evidence keeps it out of the rule.
        n_corners: Random corners that are compared.
    """

    max_share: float = 0.03
    max_plausible_share: float = 0.1
    noise_sigmas: float = 2.0
    max_miss_fraction: float = 0.2
    min_miss_count: int = 2
    end_period: int = 4
    corner_period: int = 8
    max_end_loss: float = 0.03
    n_corners: int = 32


SETTINGS = RuleCheckSettings()


def reconcile_rules(rules: RuleSet, tunability: GameResult) -> RuleSet:
    """Apply `reconcile_advice` to each of `rules`, whose advice is for its best trial."""
    reconciled = (
        replace(rule, advice=reconcile_advice(rule.advice, tunability, is_best=not index))
        for index, rule in enumerate(rules)
    )
    return replace(rules, rules=tuple(reconciled))


def reconcile_advice(
    advice: dict[str, Advice], tunability: GameResult, *, is_best: bool
) -> dict[str, Advice]:
    """Weaken the verdicts that would contradict Tunability.

    A hyperparameter can be flat at one configuration and still have won a share of the gain, so
    it is then only "already good".

    Args:
        advice: Verdicts by name.
        tunability: The game of the same problem.
        is_best: Whether `advice` is for the best trial. Only there is a large gain from a
            hyperparameter without a share contradictory; any value of it may be a poor one.
    """
    max_gain, reconciled = SETTINGS.max_plausible_share * tunability.total, {}
    for name, item in advice.items():
        is_minor = (
            tunability.shapley_values.get(name, 0.0) <= SETTINGS.max_share * tunability.total
            and tunability.intervals.get(name, (0.0, 0.0))[1] <= max_gain
        )
        if item.verdict == "does not matter" and not is_minor:
            item = replace(item, verdict="already good")
        elif item.verdict == "tune" and is_best and is_minor and item.gain > max_gain > 0:
            item = Advice(verdict="unclear", value=item.value, within=item.within)
        reconciled[name] = item
    return dict(sorted(reconciled.items(), key=lambda pair: -pair[1].gain))


def assess_rules(problem: Problem, rules: RuleSet) -> tuple[tuple[str, ...], bool]:
    """Compare the first of `rules` with the trials of `problem`.

    Returns:
        Sentences for the trust level's reasons, and whether the trials confirm the rule.
    """
    if not rules:
        return (), True
    rule = rules[0]
    is_inside = problem.encoding.restrict_to(rule.ranges).contains(problem.observed)
    is_inside[list(problem.outlier_indices)] = False
    if not len(scores := problem.observed_scores[is_inside]):
        return ("No trial is inside rule 1, so it is only a prediction.",), False
    low, _ = problem.objective.to_range(*rule.outcome)
    miss_count = int(np.sum(scores < low - SETTINGS.noise_sigmas * problem.noise_std))
    if miss_count >= max(SETTINGS.min_miss_count, SETTINGS.max_miss_fraction * len(scores)):
        return (
            f"{miss_count} of rule 1's {len(scores)} trials are worse than its outcome.",
        ), False
    return (), True


def suggest_rule_trials(problem: Problem, rules: RuleSet, tried: Floats, count: int) -> Floats:
    """Select the part of a verification batch that tests rule 1.

    One trial moves every hyperparameter that seems flat to an end that no good trial has reached.
    If it scores well, all those ends are confirmed at once. Otherwise a corner is tested.

    Args:
        problem: Gives the surrogate and the trials.
        rules: Its rules, best first.
        tried: Deactivated vectors of all trials, shape (n_tried, n_columns). Their number sets the
            phase, so that small batches spend the same fraction as large ones.
        count: The size of the whole batch.

    Returns:
        Deactivated vectors that are feasible and untried, shape (n, n_columns).
    """
    selected = tried[:0]
    slots = [slot for slot in len(tried) + np.arange(count) if not slot % SETTINGS.end_period]
    if not (rules and slots):
        return selected
    evaluator, encoding, rule = RuleEvaluator(problem), problem.encoding, rules[0]
    rng, box = problem.create_rng(f"rule trials {len(tried)}"), encoding.restrict_to(rule.ranges)
    config = rule.anchor | {name: item.value for name, item in rule.advice.items()}
    start = evaluator.fill_inactive(encoding.encode([config])[0])
    scale = evaluator.compute_scale(evaluator.compute_scores(start[None])[0])
    ends = _list_open_ends(evaluator, rule, box, start, scale)
    is_disappointing = find_disappointing_trials(evaluator, start, scale)
    suspects = np.vstack([problem.failed, problem.observed[is_disappointing]])
    for slot in slots:
        candidates = [_take_ends(start, ends, suspects, rng)] if any(ends.values()) else []
        if not slot % SETTINGS.corner_period:
            candidates += list(_sample_corners(evaluator, box, start, rng))
        vectors = encoding.deactivate(filled := np.reshape(candidates, (-1, len(start))))
        if len(vectors):
            is_new = ~is_among_rows(vectors, np.vstack([tried, selected]))
            selected = np.vstack([selected, vectors[is_new & evaluator.is_feasible(filled)][:1]])
    return selected


def _list_open_ends(
    evaluator: RuleEvaluator, rule: Rule, box: Encoding, start: Floats, scale: float
) -> dict[int, list[float]]:
    """List the bounds and choices outside `box` that seem as good as `start`, shape (d,)."""
    encoding = evaluator.encoding
    columns = [encoding.get_column(name) for name in rule.advice]
    columns = [c for c in columns if box.axes[c].is_restricted and c not in encoding.parent_columns]
    max_loss = SETTINGS.max_end_loss * evaluator.get_tolerance_scale(start, scale)
    ends = {}
    for column, line in evaluator.compute_lines(start, columns).items():
        is_open = (line.losses <= max_loss) & ~box.axes[column].contains(line.grid)
        if encoding.axes[column].is_ordered:
            is_open[1:-1] = False
        ends[column] = line.grid[is_open].tolist()
    return ends


def _take_ends(
    start: Floats, ends: dict[int, list[float]], suspects: Floats, rng: np.random.Generator
) -> Floats:
    """Move `start`, shape (d,), to one of each column's `ends`, and remove it from that list.

    `suspects` are the trials that failed or disappointed, shape (n, d). Each one at an end halves
    the chance that the end is included, which separates the cause from that trial's other ends.
    """
    vector = start.copy()
    for column, coordinates in ends.items():
        if coordinates:
            coordinate = coordinates.pop(rng.integers(len(coordinates)))
            if rng.random() < 0.5 ** np.isclose(suspects[:, column], coordinate).sum():
                vector[column] = coordinate
    return vector


def _sample_corners(
    evaluator: RuleEvaluator, box: Encoding, start: Floats, rng: np.random.Generator
) -> Floats:
    """Sample corners of `box` in the branch of `start`, shape (d,), the most uncertain first."""
    corners = np.tile(start, (SETTINGS.n_corners, 1))
    for column in set(box.players) - box.parent_columns:
        axis = box.axes[column]
        values = get_ends(axis) if axis.is_ordered else axis.build_grid(2)
        corners[:, column] = rng.choice(values, len(corners))
    prediction = evaluator.predict(corners)
    is_finite = np.isfinite(prediction.mean)
    widths = prediction.high[is_finite] - prediction.low[is_finite]
    return corners[is_finite][np.argsort(-widths, kind="stable")]
