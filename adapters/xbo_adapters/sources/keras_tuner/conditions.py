"""Infers the conditions that a model's code implies but does not declare.

A loop is recognized by numbered names whose highest number follows a counter. In
`for i in range(num_layers): hp.Int(f"units_{i}", ...)` the highest number is the counter minus one.
That *offset* is the same whenever the family of names grows, which identifies the counter.

The parent of an `if` is recognized from the trials that ran before its branch was first taken.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.inference.names import (
    are_names_related,
    compute_layer_affinity,
    is_in_same_scope,
    is_layer_argument,
    is_layer_count,
    is_layer_property,
    is_named_after_choice,
    is_named_after_flag,
)
from xbo_adapters.sources.keras_tuner.reader import SETTINGS, Condition
from xbo_adapters.sources.keras_tuner.space_history import SpaceHistory

# Names that differ in one number, keyed by that number in ascending order.
_Family = dict[int, str]

# Words that are choices in some models, but also name components common to all branches.
_COMMON_COMPONENTS = ("dense", "linear", "fc", "max", "min", "none")


@dataclass
class InferredConditions:
    """Undeclared conditions, keyed by the name of the child.

    Attributes:
        loops: Conditions on loop counters, one per enclosing loop.
        branches: Conditions of `if` statements.
        unexplained: Names that some completed trials lack and that have no inferred condition.
    """

    loops: dict[str, list[Condition]] = field(default_factory=dict)
    branches: dict[str, Condition] = field(default_factory=dict)
    unexplained: list[str] = field(default_factory=list)

    def get_conditions(self, name: str) -> list[Condition]:
        """Return all inferred conditions of `name`."""
        branch = [self.branches[name]] if name in self.branches else []
        return [*self.loops.get(name, []), *branch]


class _LoopEvidence(IntEnum):
    CONSISTENT = 1  # The names appeared together, as many as the counter's value at that time.
    INCREMENTAL = 2  # Names were added as the counter increased.


class _BranchEvidence(IntEnum):
    HISTORY_ONLY = 0
    COMMON_WORD = 1
    INTRODUCED_WITH_BRANCH = 2
    NAMED_AFTER_PARENT = 3


class _Loop(NamedTuple):
    counter: str
    family: _Family
    offset: int
    rank: tuple[int, ...]  # Higher is more plausible.


def infer_conditions(history: SpaceHistory) -> InferredConditions:
    """Infer loop and branch conditions, and set unused `history.active_values` to None."""
    if not len(history.is_complete):
        return InferredConditions()
    inferred = _run_inference_pass(history, {})
    # A parent identified through one branch can explain the names in its default branch.
    return _run_inference_pass(history, inferred.branches) if inferred.branches else inferred


def _run_inference_pass(
    history: SpaceHistory, known_branches: dict[str, Condition]
) -> InferredConditions:
    """Process the names in declaration order, so that each parent precedes its children."""
    inferred, families = InferredConditions(), _find_families(history.names)
    loops: list[_Loop] = []
    for name in history.names:
        if loop_conditions := list(_iter_loop_conditions(name, loops, history)):
            inferred.loops[name] = loop_conditions
        is_active = history.is_in_scope(name) & history.evaluate_conditions(loop_conditions)
        is_missing = history.is_complete & is_active & ~history.is_declared(name)
        if len(history.get_levels(name)) != 1:
            branch = _find_branch(name, is_missing, history, known_branches | inferred.branches)
            # A declared scope or a loop takes precedence over a branch on the same parent.
            parents = {
                condition.parent
                for scope in (loop_conditions, *history.scopes[name])
                for condition in scope
            }
            if branch and branch.parent not in parents:
                inferred.branches[name] = branch
                is_active &= history.evaluate_conditions([branch])
            elif is_missing.any():
                inferred.unexplained.append(name)
        recorded = history.recorded_values[name]
        history.active_values[name] = np.where(is_active, recorded, np.array(None))
        loops += _find_loops(name, families, history)
    return inferred


def _iter_loop_conditions(
    name: str, loops: list[_Loop], history: SpaceHistory
) -> Iterator[Condition]:
    """Yield one condition per family of `name`; nested loops number a name more than once."""
    best_loops = {
        tuple(loop.family.values()): loop
        for loop in sorted(loops, key=lambda loop: loop.rank)
        if name in loop.family.values()
    }
    for loop in best_loops.values():
        number = next(number for number, member in loop.family.items() if member == name)
        levels = history.get_levels(loop.counter)
        sufficient = tuple(level for level in levels if level + loop.offset >= number)
        if len(sufficient) < len(levels):  # Otherwise the layer is always built.
            yield Condition(loop.counter, sufficient)


def _find_families(names: list[str]) -> list[_Family]:
    """Group `names` that differ in one number and are numbered consecutively."""
    by_affixes: dict[tuple[str, str], _Family] = defaultdict(dict)
    for name in names:
        for number in re.finditer(r"\d+", name):
            by_affixes[name[: number.start()], name[number.end() :]][int(number[0])] = name
    families = [dict(sorted(family.items())) for family in by_affixes.values() if len(family) > 1]
    return [family for family in families if max(family) - min(family) == len(family) - 1]


def _find_loops(counter: str, families: list[_Family], history: SpaceHistory) -> list[_Loop]:
    """Return the loops whose iteration count could be the hyperparameter `counter`."""
    levels = history.get_levels(counter)
    is_count = all(type(n) is int and 0 <= n <= SETTINGS.max_layer_count for n in levels)
    if len(levels) < 2 or not is_count:
        return []
    counts = np.array([np.nan if v is None else v for v in history.active_values[counter]], float)
    candidates = [
        family
        for family in families
        if history.indices[family[max(family)]] > history.indices[counter]
        and counter not in family.values()
        and all(is_in_same_scope(counter, member) for member in family.values())
    ]
    loops = [
        loop
        for family in candidates
        if (loop := _infer_loop_from_history(counter, counts, family, history))
    ]
    # If the default model is the deepest, a loop and a fixed stack of layers have the same history.
    ambiguous = [loop for loop in loops if max(loop.family) <= _get_default_depth(loop, history)]
    if any(_has_effect_when_unbuilt(loop, counts, history) for loop in ambiguous):
        return [loop for loop in loops if loop not in ambiguous]
    return loops


def _get_default_depth(loop: _Loop, history: SpaceHistory) -> int:
    """Return the highest layer number that `loop` builds at the default of its counter."""
    return history.defaults[loop.counter] + loop.offset


def _has_effect_when_unbuilt(loop: _Loop, counts: Floats, history: SpaceHistory) -> bool:
    """Return whether a layer's value predicts the score where `loop` would not have built it.

    This is an F-test of a quadratic in ranks, after removing the mean at each of `counts`, the
    values of the counter, shape (n_trials,).
    """
    for number, name in loop.family.items():
        table = pd.DataFrame({"value": history.recorded_values[name], "score": history.scores})
        table = table[history.is_complete & (counts + loop.offset < number)].dropna()
        groups = counts[table.index]
        residual_count = len(table) - len(set(groups)) - 2
        if residual_count < 1:
            continue
        ranks = table.infer_objects().rank()
        ranks["square"] = ranks["value"] ** 2
        centered = ranks - ranks.groupby(groups).transform("mean")
        features, scores = centered[["value", "square"]].to_numpy(), centered["score"].to_numpy()
        residuals = scores - features @ np.linalg.lstsq(features, scores, rcond=None)[0]
        if scores.any():
            p_value = (residuals @ residuals / (scores @ scores)) ** (residual_count / 2)
            if p_value < SETTINGS.unused_value_significance:
                return True
    return False


def _infer_loop_from_history(
    counter: str, counts: Floats, family: _Family, history: SpaceHistory
) -> _Loop | None:
    """Test whether `family` grew with `counts`, the values of `counter`, shape (n_trials,)."""
    # For each growth of the family: the trials that could have caused it, and its highest number.
    events = {tuple(history.get_introducing_trials(name)): n for n, name in family.items()}
    (first_rows, first_number), *later = [(np.array(r, np.intp), n) for r, n in events.items()]
    first_name, last_name = family[min(family)], family[max(family)]
    initial_counts = [_get_max_count(counts, first_rows)]
    if history.is_in_first_trial(first_name) or any(history.scopes[first_name]):
        initial_counts.append(history.defaults[counter])  # The default model is built beforehand.
    offsets = [number - _get_max_count(counts, rows) for rows, number in later]
    offset = np.max(offsets) if later else first_number - np.fmax.reduce(initial_counts)
    # Only completed trials are evidence: one that crashed may have stopped inside the loop.
    if np.isnan(offset) or any(
        event_offset != offset and history.is_complete[rows].any()
        for event_offset, (rows, _) in zip(offsets, later, strict=True)
    ):
        return None
    if first_number - offset not in initial_counts and history.is_complete[first_rows].any():
        return None

    offset = int(offset)
    declared_count = sum(history.is_declared(name).astype(int) for name in family.values())
    lacks_layer = counts + offset > min(family) - 1 + declared_count
    has_missing = bool((history.is_complete & history.is_in_scope(first_name) & lacks_layer).any())

    # The weaker the evidence from the history, the more the names must agree.
    names_agree = _is_layer_count_for(counter, last_name)
    is_common = offset in SETTINGS.common_offsets
    if later:
        # Trials can lack an expected layer if the loop is itself inside an `if`.
        is_plausible = (names_agree and is_common) if has_missing else (names_agree or is_common)
    else:
        last_default = history.defaults[counter] + offset
        grew_in_first_trial = max(family) > last_default and offset == min(family) - 1
        is_plausible = (
            not any(history.is_predeclared(name) for n, name in family.items() if n > last_default)
            and is_common
            and not has_missing
            and is_layer_property(last_name)
            and (names_agree or grew_in_first_trial)
        )
    evidence = (not has_missing, _LoopEvidence.INCREMENTAL if later else _LoopEvidence.CONSISTENT)
    return _build_loop(counter, family, offset, evidence, history) if is_plausible else None


def _build_loop(
    counter: str, family: _Family, offset: int, evidence: tuple[int, ...], history: SpaceHistory
) -> _Loop | None:
    """Return the ranked loop, or None if a layer that depends on `counter` precedes it."""
    last_unconditional = min(history.get_levels(counter)) + offset
    gaps = {n: history.indices[name] - history.indices[counter] for n, name in family.items()}
    if last_unconditional >= max(family) or any(
        gap < 0 for number, gap in gaps.items() if number > last_unconditional
    ):
        return None
    affinity = compute_layer_affinity(counter, family[max(family)])
    proximity = -min(gap for gap in gaps.values() if gap > 0)
    return _Loop(counter, family, offset, (*evidence, affinity, is_layer_count(counter), proximity))


def _get_max_count(counts: Floats, rows: Ints) -> float:
    """Return the maximum of `counts`, shape (n_trials,), at `rows`; NaN if it has no value."""
    return float(np.fmax.reduce(counts[rows], initial=np.nan))


def _is_layer_count_for(counter: str, name: str) -> bool:
    return is_layer_count(counter) and compute_layer_affinity(counter, name) >= 0


def _find_branch(
    name: str, is_missing: Bools, history: SpaceHistory, branches: dict[str, Condition]
) -> Condition | None:
    """Find the condition that explains why some trials did not request `name`.

    Args:
        name: The child hyperparameter.
        is_missing: Mask of the trials that lack `name`, shape (n_trials,).
        history: The trials.
        branches: Conditions inferred so far, by child name.

    Returns:
        The condition with the strongest evidence, or None if there is none or a tie.
    """
    candidates = list(_iter_branch_candidates(name, is_missing, history, branches))
    max_evidence = max((evidence for evidence, _ in candidates), default=None)
    best = [condition for evidence, condition in candidates if evidence == max_evidence]
    return best[0] if len(best) == 1 else None


def _iter_branch_candidates(
    name: str, is_missing: Bools, history: SpaceHistory, branches: dict[str, Condition]
) -> Iterator[tuple[_BranchEvidence, Condition]]:
    """Yield at most one condition per possible parent. See `_find_branch` for the arguments."""
    introducing = history.get_introducing_trials(name)
    sibling_values = {
        condition.parent: condition.values
        for child, condition in branches.items()
        if is_missing.any() and np.array_equal(history.get_introducing_trials(child), introducing)
    }
    for parent in history.names[: history.indices[name]]:
        levels = history.get_levels(parent)
        if len(levels) < 2:
            continue
        disabling = set(history.active_values[parent][is_missing]) - {None}
        enabling = set(history.active_values[parent][introducing]) - disabling - {None}
        named = Condition(parent, _get_values_in_name(name, parent, levels))
        if (
            named.values
            and not disabling & set(named.values)
            and _is_confirmed(name, named, enabling, disabling, branches.values(), history)
        ):
            yield _BranchEvidence.NAMED_AFTER_PARENT, named
            continue
        remaining = _get_remaining_values(name, parent, levels, disabling) if disabling else ()
        if not enabling & set(remaining):
            continue
        if enabling & set(sibling_values.get(parent, ())):
            common = tuple(value for value in remaining if value in sibling_values[parent])
            yield _BranchEvidence.INTRODUCED_WITH_BRANCH, Condition(parent, common)
        elif are_names_related(name, parent, enabling) and is_in_same_scope(parent, name):
            yield _BranchEvidence.COMMON_WORD, Condition(parent, remaining)
        elif len(levels) <= SETTINGS.max_unnamed_levels and not is_layer_argument(parent):
            yield _BranchEvidence.HISTORY_ONLY, Condition(parent, remaining)


def _is_boolean(levels: tuple[Any, ...]) -> bool:
    return set(levels) == {False, True}  # Choice([True, False]) is stored as 1 and 0.


def _get_values_in_name(name: str, parent: str, levels: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the `levels` of `parent` that `name` refers to, unless it refers to all."""
    if _is_boolean(levels):
        return (max(levels),) if is_named_after_flag(name, parent) else ()
    named = tuple(level for level in levels if is_named_after_choice(name, level))
    return named if len(named) < len(levels) else ()


def _is_confirmed(
    name: str,
    condition: Condition,
    enabling: set[Any],
    disabling: set[Any],
    branches: Collection[Condition],
    history: SpaceHistory,
) -> bool:
    """Return whether the history supports a `condition` that was derived from `name`.

    `enabling` and `disabling` are the parent's values observed with and without `name`.
    """
    parent, values = condition
    if not history.is_in_first_trial(name):
        return bool(disabling and enabling & set(values))
    if history.defaults[parent] not in values:
        return not history.is_predeclared(name) and bool(enabling & set(values))
    # The default branch is in the initial space, so no trial lacks it.
    if _is_boolean(history.get_levels(parent)):
        return history.indices[name] == history.indices[parent] + 1
    is_known_parent = any(branch.parent == parent for branch in branches)
    return is_known_parent and not any(value.lower() in _COMMON_COMPONENTS for value in values)


def _get_remaining_values(
    name: str, parent: str, levels: tuple[Any, ...], disabling: set[Any]
) -> tuple[Any, ...]:
    """Return the `levels` under which `name` may be active, given the `disabling` ones."""
    if _is_boolean(levels) or isinstance(levels[0], str):
        return tuple(level for level in levels if level not in disabling)
    if _is_layer_count_for(parent, name):
        return tuple(level for level in levels if level > max(disabling))
    return ()
