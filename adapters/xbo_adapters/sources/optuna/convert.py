"""Detects Optuna inputs and converts a stored study to a `Run`."""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ConfigSpace import ConfigurationSpace

from xbo_adapters.errors import SourceError, wrap_parse_errors
from xbo_adapters.inference.bounds import add_dependent_bounds
from xbo_adapters.inference.space import (
    ENQUEUED_ORIGIN,
    GIVEN_SPACE_ORIGIN,
    build_space,
    check_space_covers_trials,
    get_declared_defaults,
)
from xbo_adapters.objective import Objective
from xbo_adapters.request import ReadOptions
from xbo_adapters.run import Run
from xbo_adapters.sources.optuna.fixed import find_fixed_domains
from xbo_adapters.sources.optuna.journal import is_journal, read_journal
from xbo_adapters.sources.optuna.limits import Limit, contains_value, restrict_domain
from xbo_adapters.sources.optuna.metrics import select_metric
from xbo_adapters.sources.optuna.rdb import check_sqlite_tables, is_sqlite, read_sqlite, read_url
from xbo_adapters.sources.optuna.reader import (
    BASELINE_KEY,
    LIMITS_KEY,
    StoredStudy,
    StoredTrial,
    read_live_study,
)
from xbo_adapters.space.axis import build_axis
from xbo_adapters.space.domains import ChoiceDomain, Domain, merge_domains
from xbo_adapters.space.forbidden import ForbiddenBeyondBound
from xbo_adapters.space.values import to_builtin
from xbo_adapters.trial import Status, Trial

_STATUSES = {
    "COMPLETE": Status.COMPLETE,
    "PRUNED": Status.PRUNED,
    "FAIL": Status.FAILED,
    "RUNNING": Status.RUNNING,
    "WAITING": Status.RUNNING,
}


def is_optuna_source(source: Any) -> bool:
    """Return whether `source` is a study, a SQLite file with Optuna's tables, or a journal.

    Raises:
        SourceError: If `source` is any other SQLite file, so that the error names the cause. A
            source that reads other SQLite files must precede this one in the registry.
    """
    if isinstance(source, Path):
        if source.is_file() and is_sqlite(source):
            check_sqlite_tables(source)
            return True
        return source.is_file() and is_journal(source)
    optuna = sys.modules.get("optuna")  # A study can exist only if Optuna has been imported.
    return optuna is not None and isinstance(source, optuna.Study)


def read_stored_study(source: Any, study_name: str | None) -> StoredStudy:
    """Read a study's trials, with their individual distributions and constraints.

    Args:
        source: A live study, a storage URL, or the `Path` of a SQLite or journal file.
        study_name: The study to read; None requires that there is only one.
    """
    if isinstance(source, Path):
        return (read_sqlite if is_sqlite(source) else read_journal)(source, study_name)
    return (read_url if isinstance(source, str) else read_live_study)(source, study_name)


def read_run(source: Any, options: ReadOptions) -> Run:
    """Read `source` (see `read_stored_study`) as a `Run`, with the read `options`."""
    return convert_study(read_stored_study(source, options.study), options)


def convert_study(study: StoredStudy, options: ReadOptions) -> Run:
    """Convert `study` to a `Run`, with the read `options`."""
    with wrap_parse_errors(f"The study {study.name!r}"):
        objectives = build_objectives(study)
        trials = [_drop_infinite_params(trial) for trial in study.trials]
        if limits := study.system_attrs.get(LIMITS_KEY):
            trials = _apply_limits(trials, limits)
        has_pruner = any(trial.state == "PRUNED" for trial in trials)
        records = tuple(convert_trial(trial, len(objectives), has_pruner) for trial in trials)
        if options.space is None:
            fixed = find_fixed_domains(replace(study, trials=trials))
            space, notes = _infer_space(trials, records, fixed)
        else:
            space, notes = options.space, ()
            check_space_covers_trials(space, records)
        defaults, origin = _get_enqueued_defaults(trials), ENQUEUED_ORIGIN
        if baseline := _get_sampler_baseline(study, space):
            defaults, origin = baseline, "the sampler's baseline"
        # Optuna runs an enqueued value outside a dependent range, but that is no valid baseline.
        if options.space is None and _violates_dependent_bound(space, defaults):
            defaults = {}
    if options.space is not None and not defaults:
        defaults, origin = get_declared_defaults(space), GIVEN_SPACE_ORIGIN
    run = Run(
        space=space,
        records=records,
        objectives=objectives,
        framework="optuna",
        name="" if study.name.startswith("no-name-") else study.name,  # Optuna's generated name.
        defaults=defaults,
        defaults_origin=origin,
        notes=notes,
    )
    return select_metric(run, trials, options)


def _is_violated_constraint(key: str, value: Any) -> bool:
    """Test one system attribute. Before Optuna 5.0, `value` is a list of all constraints."""
    if key.partition(":")[0] != "constraints" or value is None:
        return False
    violations = value if isinstance(value, list | tuple) else [value]
    return not all(violation <= 0 for violation in violations)


def build_objectives(study: StoredStudy) -> tuple[Objective, ...]:
    """Return the objectives of `study`, with their metric names."""
    directions = study.directions
    if not directions or not set(directions) <= {"MINIMIZE", "MAXIMIZE"}:
        raise SourceError(f"The study {study.name!r} has no direction. Run some trials first.")
    indexed_names = [f"values_{index}" for index in range(len(directions))]
    names = study.metric_names or (indexed_names if len(directions) > 1 else ["value"])
    return tuple(
        Objective(str(name), "maximize" if direction == "MAXIMIZE" else "minimize")
        for name, direction in zip(names, directions, strict=True)
    )


def _drop_infinite_params(trial: StoredTrial) -> StoredTrial:
    """Treat an enqueued infinite value as missing, because no range contains it."""
    if "fixed_params" not in trial.system_attrs:
        return trial
    finite_params = {
        name: value
        for name, value in trial.params.items()
        if isinstance(trial.domains[name], ChoiceDomain) or math.isfinite(value)
    }
    return replace(trial, params=finite_params)


def convert_trial(trial: StoredTrial, objective_count: int, has_pruner: bool) -> Trial:
    """Convert `trial`. Its learning curve is needed, and kept, only if `has_pruner`."""
    status = _STATUSES[trial.state]
    attributes = trial.system_attrs.items()
    if status is Status.COMPLETE and any(_is_violated_constraint(*item) for item in attributes):
        status = Status.INFEASIBLE
    has_values = len(trial.values) == objective_count and status is not Status.RUNNING
    values = tuple(map(float, trial.values)) if has_values else ()
    return Trial(
        str(trial.number),
        trial.params,
        status,
        values,
        verification=trial.is_verification,
        intermediate_values=tuple(sorted(trial.intermediate_values.items())) if has_pruner else (),
    )


def _apply_limits(trials: Sequence[StoredTrial], limits: Mapping[str, Limit]) -> list[StoredTrial]:
    """Restrict the ranges of a narrowed study's `trials`, except where a value lies outside."""
    restricted: dict[tuple[str, int], Domain] = {}

    def get_domain(trial: StoredTrial, name: str) -> Domain:
        domain = trial.domains[name]
        if name not in limits:
            return domain
        if (key := (name, id(domain))) not in restricted:
            restricted[key] = restrict_domain(domain, limits[name])
        return restricted[key] if contains_value(restricted[key], trial.params[name]) else domain

    return [
        replace(trial, domains={name: get_domain(trial, name) for name in trial.params})
        for trial in trials
    ]


def collect_domains(trials: Sequence[StoredTrial]) -> dict[str, list[Domain]]:
    """Return the domains that `trials` declared for each parameter; a shared object only once."""
    declared: dict[str, dict[int, Domain]] = defaultdict(dict)
    for trial in trials:
        for name in trial.params:
            declared[name][id(trial.domains[name])] = trial.domains[name]
    return {name: list(domains.values()) for name, domains in declared.items()}


def _infer_space(
    trials: Sequence[StoredTrial], records: Sequence[Trial], fixed: Mapping[str, Domain]
) -> tuple[ConfigurationSpace, tuple[str, ...]]:
    """Return the space that covers `trials`, converted to `records`, and notes on its inference.

    The domains in `fixed` replace the declared ones.
    """
    declared = collect_domains(trials) | {name: [domain] for name, domain in fixed.items()}
    values = defaultdict(list)
    for trial in trials:
        for name, value in trial.params.items():
            values[name].append(value)
    domains = {name: merge_domains(name, declared[name], values[name]) for name in values}
    space, notes = build_space(domains, records, has_suggestion_order=True)
    widened = {
        name
        for name, merged in domains.items()
        if any(str(domain) != str(merged) for domain in declared[name])
    }
    if widened and (bounds := add_dependent_bounds(space, records, [t.domains for t in trials])):
        widened -= {bound.axes[0].name for bound in bounds}
        notes.append(f"Inferred from the trials' ranges: {'; '.join(map(str, bounds))}.")
    if widened:
        notes.insert(
            0,
            "Ranges changed or values were enqueued outside them; widened to cover every trial: "
            f"{', '.join(f'{name} ({domains[name]})' for name in sorted(widened))}.",
        )
    if fixed:
        notes.append(f"Not tuned, because the sampler fixed the value: {', '.join(fixed)}.")
    return space, tuple(notes)


def _get_enqueued_defaults(trials: Sequence[StoredTrial]) -> dict[str, Any]:
    """Return the parameters that the user enqueued for trial 0."""
    if not trials or trials[0].is_verification:
        return {}
    fixed_params = trials[0].system_attrs.get("fixed_params", {})
    return {name: value for name, value in trials[0].params.items() if name in fixed_params}


def _violates_dependent_bound(space: ConfigurationSpace, config: dict[str, Any]) -> bool:
    """Test the inferred clauses of `space` whose operands the partial `config` has all."""
    return any(
        isinstance(clause, ForbiddenBeyondBound)
        and all(axis.name in config for axis in clause.bound.axes)
        and clause.is_forbidden_value(config)
        for clause in space.forbidden_clauses
    )


def _get_sampler_baseline(study: StoredStudy, space: ConfigurationSpace) -> dict[str, Any]:
    """Return the values of `ExplainableSampler`'s baseline that `space` allows."""
    return {
        name: to_builtin(value)
        for name, value in study.system_attrs.get(BASELINE_KEY, {}).items()
        if name in space and build_axis(space[name]).is_value_allowed(value)
    }
