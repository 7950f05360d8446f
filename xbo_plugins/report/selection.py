"""Selection of the values to report, shared by the text and the figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from xbo_adapters.objective import Objective
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.results.decisions import Effect
from xbo_plugins.results.explanation import CENTER_ORIGIN, GIVEN_ORIGIN, Explanation, Hyperparameter
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.history import Snapshot
from xbo_plugins.results.rule import Range, Rule

Effects = dict[tuple[str, ...], float]


@dataclass(frozen=True)
class Attribution:
    """A hyperparameter's Shapley value, or the sum over the unlisted hyperparameters.

    Attributes:
        name: The hyperparameter, or a label such as "3 others".
        value: The Shapley value, in the game's units.
        interval: Its 90% interval; None for a sum or an exact value.
        depth: Number of its ancestors listed above it.
        is_sum: Whether it is the sum over the unlisted hyperparameters.
    """

    name: str
    value: float
    interval: tuple[float, float] | None
    depth: int = 0
    is_sum: bool = False

    @property
    def has_uncertain_sign(self) -> bool:
        """Whether zero is strictly inside the interval."""
        return self.interval is not None and self.interval[0] < 0 < self.interval[1]

    @property
    def indented_name(self) -> str:
        """The name, indented by `depth`."""
        return "\u00a0\u00a0" * (self.depth - 1) + "↳ " * bool(self.depth) + self.name


def select_attributions(
    game: GameResult, max_rows: int = REPORT_SETTINGS.max_rows, required: Sequence[str] = ()
) -> list[Attribution]:
    """Select the largest Shapley values that are, or could be, significant.

    Args:
        game: The result to select from.
        max_rows: Maximum number of hyperparameters selected by size.
        required: Hyperparameters to list in any case.

    Returns:
        The selection in the game's order, then one entry for the rest unless it is negligible.
    """
    magnitude = _compute_magnitude(game)
    visible = [
        name
        for name, value in game.shapley_values.items()
        if abs(value) > REPORT_SETTINGS.min_visible_fraction * magnitude
        or max(map(abs, game.intervals[name])) > REPORT_SETTINGS.min_plausible_fraction * magnitude
    ]
    names = [name for name in game.shapley_values if name in visible[:max_rows] or name in required]
    attributions = [_get_attribution(game, name) for name in names]
    rest = {name: value for name, value in game.shapley_values.items() if name not in names}
    if game.game == "ablation":  # Unchanged hyperparameters do not count as "others".
        rest = {name: value for name, value in rest.items() if value}
    if sum(map(abs, rest.values())) <= REPORT_SETTINGS.negligible_fraction * magnitude:
        return attributions
    if len(rest) == 1:
        return [*attributions, _get_attribution(game, next(iter(rest)))]
    total = Attribution(f"{len(rest)} others", sum(rest.values()), None, is_sum=True)
    return [*attributions, total]


def select_nested_attributions(
    game: GameResult, space: Sequence[Hyperparameter], max_rows: int = REPORT_SETTINGS.max_rows
) -> list[Attribution]:
    """Like `select_attributions`, with each conditional hyperparameter under its parent.

    Args:
        game: The result to select from.
        space: The hyperparameters, which declare their parents.
        max_rows: Maximum number of hyperparameters selected by size; ancestors are added.
    """
    parents = {
        hyperparameter.name: players[-1]
        for hyperparameter in space
        if (players := [name for name in hyperparameter.parents if name in game.players])
    }

    def get_path(name: str) -> tuple[str, ...]:
        return (*get_path(parents[name]), name) if name in parents else (name,)

    largest = [row.name for row in select_attributions(game, max_rows) if not row.is_sum]
    required = [node for name in largest for node in get_path(name)]
    rows = select_attributions(game, max_rows, required)
    ranks: dict[str, int] = {}  # A subtree takes the rank of its largest member.
    for rank, name in enumerate(game.shapley_values):
        for node in get_path(name):
            ranks.setdefault(node, rank)
    names = sorted(
        (row.name for row in rows if not row.is_sum),
        key=lambda name: [ranks[node] for node in get_path(name)],
    )
    return [
        _get_attribution(game, name, sum(node in names for node in get_path(name)) - 1)
        for name in names
    ] + [row for row in rows if row.is_sum]


def order_waterfall_steps(attributions: Sequence[Attribution]) -> list[Attribution]:
    """Reorder `attributions` minimally so that no partial sum exceeds the total.

    The total may be a bound of the metric, so a gain that would pass it follows a loss.
    """
    pending, ordered, level = list(attributions), [], 0.0
    tolerance = REPORT_SETTINGS.negligible_fraction * get_max_magnitude(attributions)
    max_level = max(sum(step.value for step in attributions), 0) + tolerance
    while pending:
        ordered.append(next(step for step in pending if level + step.value <= max_level))
        pending.remove(ordered[-1])
        level += ordered[-1].value
    return ordered


def get_max_magnitude(attributions: Sequence[Attribution]) -> float:
    """Return the largest absolute value of `attributions`, which sets their decimals."""
    return max((abs(attribution.value) for attribution in attributions), default=0.0)


def select_significant_gains(game: GameResult) -> list[str]:
    """Return the players of `game` whose whole interval is a visible gain, largest first."""
    threshold = REPORT_SETTINGS.min_visible_fraction * _compute_magnitude(game)
    return [name for name, (low, _) in game.intervals.items() if low > threshold]


def split_remaining_players(
    game: GameResult, important: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Split the players of `game` outside `important` into (possibly important, unimportant)."""
    rest = [name for name in game.shapley_values if name not in important]
    threshold = REPORT_SETTINGS.min_plausible_fraction * game.total
    unclear = [name for name in rest if game.intervals[name][1] > threshold]
    return unclear, [name for name in rest if name not in unclear]


def has_real_baseline(explanation: Explanation) -> bool:
    """Return whether someone chose the baseline of `explanation`.

    ConfigSpace gives every range its centre as the default, so those defaults do not count.
    """
    baseline = explanation.baseline
    if GIVEN_ORIGIN in baseline.origin:
        return True
    if CENTER_ORIGIN in baseline.origin and ", else " not in baseline.origin:
        return False
    space = [hp for hp in explanation.hyperparameters if hp.name in baseline]
    has_range = any(hp.bounds for hp in space)
    return not (has_range and all(_is_implicit_default(hp, baseline[hp.name]) for hp in space))


def reconcile_advice(explanation: Explanation) -> Explanation:
    """Reword the advice that would read as the opposite of the verdict of `explanation`.

    Advice is about one change from a good point, and the verdict is about tuning from the
    baseline. A hyperparameter that is flat at that point but may be worth tuning is "already good".
    """
    tiers = sum(explanation.trust.tiers, ())
    if explanation.selection:
        relevant = {*explanation.selection.tuned}
    else:
        relevant = {*tiers, *split_remaining_players(explanation.tunability, tiers)[0]}

    def reconcile_rule(rule: Rule) -> Rule:
        reworded = {
            name: replace(advice, verdict="already good")
            for name, advice in rule.advice.items()
            if advice.verdict == "does not matter" and name in relevant
        }
        return replace(rule, advice=rule.advice | reworded)

    rules = replace(explanation.rules, rules=tuple(map(reconcile_rule, explanation.rules)))
    return replace(explanation, rules=rules)


def is_through_recommendation(explanation: Explanation, effect: Effect) -> bool:
    """Return whether `effect` passes through the recommendation of `explanation`."""
    return bool(explanation.recommendation and effect.name in explanation.recommendation.config)


def find_unvisited_spans(explanation: Explanation, effect: Effect) -> list[tuple[int, int]]:
    """Return the (first, last) grid index of each gap between the trials along `effect`.

    Each unvisited choice is a span of its own. An `explanation` without trials has none.
    """
    if not explanation.observations.values:
        return []
    counts = effect.trial_counts
    if not next(hp.bounds for hp in explanation.hyperparameters if hp.name == effect.name):
        return [(index, index) for index, count in enumerate(counts) if not count]
    runs = groupby(range(len(counts)), key=lambda index: counts[index] == 0)
    gaps = [list(indices) for is_empty, indices in runs if is_empty]
    min_length = REPORT_SETTINGS.min_unvisited_fraction * len(counts)
    ends = {0, len(counts) - 1}
    return [
        (gap[0], gap[-1])
        for gap in gaps
        if len(gap) >= (min_length / 2 if ends.intersection(gap) else min_length)
    ]


def compute_ablation_end(explanation: Explanation) -> float:
    """Return the baseline value of `explanation` plus its Ablation total, in objective units."""
    objective = Objective(explanation.objective, explanation.direction)
    return explanation.baseline.value + objective.to_value(explanation.ablation.total)


def is_ablation_end_best(explanation: Explanation) -> bool:
    """Return whether the Ablation game of `explanation` ends at the best value.

    It does not if the best trial ran at another budget, or the optimizer's model is explained.
    """
    error = abs(compute_ablation_end(explanation) - explanation.best.value)
    gain = abs(explanation.best.value - explanation.baseline.value)
    return error <= REPORT_SETTINGS.ablation_tolerance * gain


def sort_rule_terms(explanation: Explanation, rule: Rule) -> list[Range]:
    """Sort the terms of `rule`: to tune, then constrained, then by Tunability in `explanation`."""
    ranks = {name: rank for rank, name in enumerate(explanation.tunability.shapley_values)}
    to_tune = {name for name, advice in rule.advice.items() if advice.verdict == "tune"}
    return sorted(rule.terms, key=lambda t: (t.name not in to_tune, t.is_any, ranks[t.name]))


def select_snapshots(explanation: Explanation) -> list[Snapshot]:
    """Return the snapshots of `explanation` with trusted values; none if fewer than two."""
    snapshots = [s for s in explanation.history if s.trust != "none" and s.shapley_values]
    return snapshots if len(snapshots) > 1 else []


def has_held_out(explanation: Explanation) -> bool:
    """Return whether `explanation` has enough held-out predictions for a figure."""
    return len(explanation.observations.held_out) >= REPORT_SETTINGS.min_held_out_count


def compute_faithfulness_by_order(game: GameResult) -> dict[int, float]:
    """Return the R² of `game` from order 1 up to the first order > 1 that reaches the target."""
    by_order: dict[int, float] = {}
    for order in range(1, min(REPORT_SETTINGS.max_order, len(game.players)) + 1):
        by_order[order] = game.faithfulness(order)
        if order > 1 and by_order[order] >= REPORT_SETTINGS.target_faithfulness:
            break
    return by_order


def select_effects(game: GameResult, order: int | None = None) -> Effects:
    """Select the largest FSII interactions above the noise, with their members' main effects.

    An interaction is part of each member's Shapley value, so the member with the narrowest
    interval determines the noise level.

    Args:
        game: The result to select from.
        order: Maximum interaction order; by default the last of `compute_faithfulness_by_order`.

    Returns:
        Effects in the game's units, by tuple of hyperparameter names.
    """
    min_effect = REPORT_SETTINGS.min_interaction_fraction * _compute_magnitude(game)
    half_widths = {name: (high - low) / 2 for name, (low, high) in game.intervals.items()}
    effects = game.effects(
        max(compute_faithfulness_by_order(game), default=1) if order is None else order
    )
    interactions = [
        names
        for names, value in effects.items()
        if len(names) > 1 and abs(value) > max(min_effect, min(half_widths[n] for n in names))
    ][: REPORT_SETTINGS.max_interactions]
    selected = {*interactions, *((name,) for names in interactions for name in names)}
    return {names: value for names, value in effects.items() if names in selected}


def _is_implicit_default(hyperparameter: Hyperparameter, value: Any) -> bool:
    """Return whether `value` is the first choice, or the centre of the range after rounding."""
    if not hyperparameter.bounds:
        return value == hyperparameter.choices[0]
    low, high = hyperparameter.bounds
    center = math.sqrt(low) * math.sqrt(high) if hyperparameter.log else (low + high) / 2
    tolerance = REPORT_SETTINGS.negligible_fraction * (center if hyperparameter.log else high - low)
    return abs(value - center) <= tolerance + 0.5 * isinstance(value, int)


def _get_attribution(game: GameResult, name: str, depth: int = 0) -> Attribution:
    low, high = game.intervals[name]
    return Attribution(name, game.shapley_values[name], (low, high) if low < high else None, depth)


def _compute_magnitude(game: GameResult) -> float:
    return sum(map(abs, game.shapley_values.values()))
