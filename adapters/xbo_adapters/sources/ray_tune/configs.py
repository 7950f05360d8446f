"""Converts nested configurations to hyperparameters, and infers their space.

Ray stores the search space only in a pickle, so the space is inferred from the trials' values.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ConfigSpace import ConfigurationSpace

from xbo_adapters.errors import OptionError, SourceError, join_names
from xbo_adapters.inference.columns import EMPTY, Column, build_column
from xbo_adapters.inference.names import split_words
from xbo_adapters.inference.observed import attach_configs, infer_domain, infer_space, match_choices
from xbo_adapters.inference.space import check_space_covers_trials
from xbo_adapters.request import ReadOptions
from xbo_adapters.sources.ray_tune.reader import StoredTrial, flatten_dict
from xbo_adapters.trial import Status, Trial

# Ray writes an object as its `str`, and copies it for each trial.
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")
# `Repeater` adds this key.
_REPEAT_INDEX = "__trial_index__"


def convert_configs(
    stored: Sequence[StoredTrial], outcomes: Sequence[Trial], options: ReadOptions
) -> tuple[ConfigurationSpace, tuple[Trial, ...], list[str]]:
    """Attach the configurations of `stored` to `outcomes`, which has one trial for each.

    Args:
        stored: The trials, in execution order.
        outcomes: Their statuses and values.
        options: `space` and `hyperparameters` apply.

    Returns:
        The space, the trials, and notes.
    """
    all_columns = _build_columns(stored)
    requested = options.hyperparameters or ()
    if unknown := [name for name in requested if name not in all_columns]:
        raise OptionError(
            f"There is no hyperparameter {unknown[0]!r}. Use some of {sorted(all_columns)!r}."
        )
    declared = {*requested, *(options.space or ())}
    has_config = np.array([bool(trial.config) for trial in stored])
    columns = {
        name: column
        for name, column in all_columns.items()
        if name in declared or len(np.unique(column.codes[has_config])) > 1
    }
    columns, outcomes, notes = _remove_other_keys(columns, outcomes, stored, declared)
    if options.space is None:
        if requested and (omitted := [name for name in columns if name not in requested]):
            columns = {name: columns[name] for name in requested}
            notes.append(
                f"hyperparameters= omits {join_names(omitted)}, whose effect counts as noise."
            )
        # Ray samples a whole configuration at once, so any trial is evidence of a condition.
        samples = [
            Trial("", {}, Status.COMPLETE, (0.0,)) if is_known else Trial("", {}, Status.RUNNING)
            for is_known in has_config
        ]
        space, configured, space_notes = _infer_space(columns, samples)
        pairs = zip(outcomes, configured, strict=True)
        trials = tuple(replace(trial, config=sample.config) for trial, sample in pairs)
        return space, trials, [*space_notes, *notes]
    for name in set(columns).intersection(options.space):
        columns[name] = match_choices(_clear_none(columns[name]), options.space[name])
    trials = attach_configs(outcomes, columns)
    check_space_covers_trials(options.space, trials)
    return options.space, trials, notes


def _build_columns(trials: Sequence[StoredTrial]) -> dict[str, Column]:
    """Return one column per configuration key, with one row per trial."""
    sampled = [trial.state.get("evaluated_params", {}) for trial in trials]
    # Ray names a sampled list element by its index, as in "layers/0".
    prefixes = {name[: m.start()] for name in set().union(*sampled) for m in re.finditer("/", name)}
    configs = [_flatten_config(trial.config, prefixes) for trial in trials]
    columns = {}
    for name in sorted(set().union(*configs)):
        values = [_to_hashable(config.get(name, EMPTY)) for config in configs]
        values = _distinguish_objects(values, [params.get(name) for params in sampled])
        columns[name] = build_column(name, values, np.arange(len(trials)))
    return columns


def _flatten_config(config: Mapping[str, Any], prefixes: set[str]) -> dict[str, Any]:
    """Flatten the dicts in `config`, and those lists whose names are among `prefixes`."""
    flat = flatten_dict(config)
    for name in [name for name in flat if name in prefixes and isinstance(flat[name], list)]:
        flat |= _flatten_config({name: dict(enumerate(flat.pop(name)))}, prefixes)
    return flat


def _to_hashable(value: Any) -> Any:
    """Convert lists to tuples and dicts to text, and remove memory addresses."""
    if isinstance(value, list):
        return tuple(map(_to_hashable, value))
    value = json.dumps(value, sort_keys=True) if isinstance(value, dict) else value
    return _MEMORY_ADDRESS.sub("", value) if isinstance(value, str) else value


def _distinguish_objects(values: list[Any], sampled: Sequence[Any]) -> list[Any]:
    """Number the choices that have equal text, such as lambdas, by Ray's `sampled` placeholders."""
    keys = [
        item[1] if isinstance(item, list) and item[:1] == ["__ref_ph"] else None for item in sampled
    ]
    keys_by_text = defaultdict(set)
    for value, key in zip(values, keys, strict=True):
        if key and isinstance(value, str):
            keys_by_text[value].add(key)
    return [
        f"{value} #{sorted(keys_by_text[value]).index(key) + 1}"
        if key and len(keys_by_text[value]) > 1
        else value
        for value, key in zip(values, keys, strict=True)
    ]


def _remove_other_keys(
    columns: Mapping[str, Column],
    outcomes: Sequence[Trial],
    stored: Sequence[StoredTrial],
    declared: set[str],
) -> tuple[dict[str, Column], list[Trial], list[str]]:
    """Remove the seeds and labels that are not `declared`, and mark the repeats in `outcomes`."""
    sampled = set().union(*(trial.state.get("evaluated_params", ()) for trial in stored))
    candidates = [name for name in columns if name not in declared]
    seeds = [name for name in candidates if _is_seed(columns[name])]
    labels = [name for name in candidates if name not in sampled and _is_label(columns[name])]
    kept = {name: column for name, column in columns.items() if name not in {*seeds, *labels}}
    if not kept:
        return dict(columns), list(outcomes), []
    rows = zip(outcomes, *(columns[name].to_list() for name in seeds), strict=True)
    trials = [
        replace(trial, repeat=", ".join(str(v) for v in values if v is not EMPTY) or None)
        for trial, *values in rows
    ]
    notes = [
        f"Read as {role}: {join_names(names)}. To explain such a key, list it in hyperparameters=."
        for role, names in (("seeds of repeats", seeds), ("labels and ignored", labels))
        if names
    ]
    return kept, trials, notes


def _is_seed(column: Column) -> bool:
    words = split_words(column.name)
    has_seed_name = words[-1:] == ("seed",) or words[-2:] == ("random", "state")
    return column.name == _REPEAT_INDEX or (has_seed_name and column.is_numeric)


def _is_label(column: Column) -> bool:
    """Return whether every trial has its own text, such as an output path."""
    is_text = all(isinstance(value, str) for value in column.values)
    return is_text and 1 < len(column.values) == column.filled_count == len(column.codes)


def _clear_none(column: Column) -> Column:
    return column.replace_values([EMPTY if value is None else value for value in column.values])


def _infer_space(
    columns: Mapping[str, Column], outcomes: Sequence[Trial]
) -> tuple[ConfigurationSpace, tuple[Trial, ...], list[str]]:
    """Infer the space. None means inactive where a condition explains it, and is else a choice."""
    for name, column in columns.items():
        try:
            infer_domain(_clear_none(column) if len(column.values) > 1 else column, True)
        except SourceError as error:
            raise SourceError(
                f"{name!r} is a number in some trials and text in others. List the other keys in "
                "hyperparameters=."
            ) from error
    # Ray has no conditions, so `sample_from` returns None for an unused hyperparameter.
    optional = {name for name, c in columns.items() if None in c.values and len(c.values) > 1}
    while True:
        cleared = {name: _clear_none(c) if name in optional else c for name, c in columns.items()}
        space, trials, notes = infer_space(
            cleared, outcomes, {}, is_search_space=True, is_chronological=True
        )
        conditional = {name for name in optional if space.parent_conditions_of.get(name)}
        if conditional == optional:
            return space, trials, notes
        optional = conditional
