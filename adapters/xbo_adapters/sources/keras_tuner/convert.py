"""Converts a Keras Tuner project to a `Run`, recovering objectives that it does not record."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice, product
from pathlib import Path
from typing import Any

from ConfigSpace import (
    AndConjunction,
    ConfigurationSpace,
    EqualsCondition,
    GreaterThanCondition,
    InCondition,
    OrConjunction,
)
from ConfigSpace.conditions import ConditionLike

from xbo_adapters.errors import OptionError, join_names, wrap_parse_errors
from xbo_adapters.inference.space import check_space_covers_trials
from xbo_adapters.objective import Direction, Objective
from xbo_adapters.request import ReadOptions
from xbo_adapters.run import Run
from xbo_adapters.sources._files import check_stored_space
from xbo_adapters.sources.keras_tuner.conditions import InferredConditions, infer_conditions
from xbo_adapters.sources.keras_tuner.reader import (
    SETTINGS,
    Condition,
    OrdinalDomain,
    Project,
    TrialState,
    read_live_project,
    read_saved_project,
)
from xbo_adapters.sources.keras_tuner.space_history import SpaceHistory
from xbo_adapters.space.axis import build_axis
from xbo_adapters.space.constraints import describe_conditions
from xbo_adapters.space.domains import NumberDomain
from xbo_adapters.trial import Status, Trial

BUDGET_KEY = "tuner/epochs"
_OVERRIDE_HINT = "Pass space= to override this."

_SUM_METRIC = "multi_objective"
_DEFAULT_NAME = "score"
_DURATION_NAME = "duration"
_DURATION_HINT = " Keras Tuner records no durations; return one as a metric from run_trial or fit."
# Keras Tuner stores "min" for every unknown metric, so it is reliable only for these names.
_MINIMIZED_NAMES = re.compile(r"loss|error|entropy|(^|_)(r?ms|ma|map|msl)e($|_)", re.IGNORECASE)


def read_run(source: Any, options: ReadOptions) -> Run:
    """Read a Keras Tuner search.

    Args:
        source: A tuner, an oracle, or the `Path` of a project directory.
        options: Read options. With `options.space`, no conditions are inferred.

    Returns:
        The run. Its configurations omit the values that the model did not use.
    """
    project = read_saved_project(source) if isinstance(source, Path) else read_live_project(source)
    objectives = resolve_objectives(project, options)
    trial_values = extract_values(project, objectives, options)
    with wrap_parse_errors(f"The project {project.name!r}"):
        history = SpaceHistory(project)
        if options.space is None:
            inferred = infer_conditions(history)
            space = _build_space(history, inferred)
            notes = tuple(_iter_notes(history, inferred, space))
        else:
            space, notes = options.space, ()
        configs = _build_configs(history, space, is_user_space=options.space is not None)
        records = tuple(
            Trial(
                trial.id,
                config,
                trial.status,
                values,
                float(trial.values[BUDGET_KEY]) if BUDGET_KEY in trial.values else None,
                verification=trial.is_verification,
            )
            for trial, config, values in zip(project.trials, configs, trial_values, strict=True)
        )
        defaults = _get_declared_defaults(history, space)
    run = Run(
        space=space,
        records=records,
        objectives=objectives,
        framework="keras_tuner",
        name=project.name,
        defaults=defaults,
        is_chronological=project.is_chronological,
        notes=notes,
    )
    if options.space is None:
        check_stored_space(run)
    else:
        check_space_covers_trials(space, records)
    return run


def list_undeclared_conditions(source: Any) -> dict[str, list[Condition]]:
    """Return, by name, the inferred and inherited conditions of a live tuner or oracle."""
    project = read_live_project(source)
    inferred = infer_conditions(SpaceHistory(project))
    conditions = {
        name: [*project.inherited_conditions.get(name, ()), *inferred.get_conditions(name)]
        for name in project.declarations
    }
    return {name: items for name, items in conditions.items() if items}


def _build_configs(
    history: SpaceHistory, space: ConfigurationSpace, is_user_space: bool
) -> list[dict[str, Any]]:
    columns = {
        name: values
        for name, values in history.active_values.items()
        if name in space or (is_user_space and len(history.get_levels(name)) != 1)
    }
    return [
        {name: values[row] for name, values in columns.items() if values[row] is not None}
        for row in range(len(history.is_complete))
    ]


def _build_space(history: SpaceHistory, inferred: InferredConditions) -> ConfigurationSpace:
    """Build the space, omitting the names whose conditions are unsatisfiable."""
    scopes: dict[str, list[list[Condition]]] = {}
    for name in history.names:
        alternatives = [[*scope, *inferred.get_conditions(name)] for scope in history.scopes[name]]
        if satisfiable := [
            scope
            for scope in alternatives
            if all(values and parent in scopes for parent, values in scope)
        ]:
            scopes[name] = satisfiable
    space = ConfigurationSpace()
    space.add([history.domains[name].to_hyperparameter(name) for name in scopes])
    space.add([_convert_scopes(name, s, space, history) for name, s in scopes.items() if all(s)])
    return space


def _convert_scopes(
    name: str,
    scopes: Sequence[Sequence[Condition]],
    space: ConfigurationSpace,
    history: SpaceHistory,
) -> ConditionLike:
    """Return the disjunction of `scopes`, each a conjunction of conditions on `name`."""
    alternatives = []
    for scope in dict.fromkeys(map(tuple, scopes)):
        parts = [_convert_condition(name, part, space, history) for part in dict.fromkeys(scope)]
        alternatives.append(AndConjunction(*parts) if len(parts) > 1 else parts[0])
    return OrConjunction(*alternatives) if len(alternatives) > 1 else alternatives[0]


def _convert_condition(
    name: str, condition: Condition, space: ConfigurationSpace, history: SpaceHistory
) -> ConditionLike:
    child, parent, values = space[name], space[condition.parent], condition.values
    levels = history.get_levels(parent.name)
    lower = levels[: -len(values)]
    if (
        isinstance(history.domains[parent.name], NumberDomain)
        and lower
        and lower + values == levels
    ):
        return GreaterThanCondition(child, parent, lower[-1])
    if len(values) == 1:
        return EqualsCondition(child, parent, values[0])
    return InCondition(child, parent, list(values))


def _get_declared_defaults(history: SpaceHistory, space: ConfigurationSpace) -> dict[str, Any]:
    """Return the defaults, except lower bounds, which Keras Tuner substitutes for missing ones."""
    defaults = {}
    for name, default in history.defaults.items():
        domain = history.domains[name]
        if isinstance(domain, NumberDomain):
            is_implicit = default == domain.low
        else:
            is_implicit = isinstance(domain, OrdinalDomain) and default == domain.choices[0]
        if name in space and not is_implicit and len(history.get_levels(name)) != 1:
            axis = build_axis(space[name])
            with suppress(OptionError):  # Keras Tuner does not check a default against the range.
                defaults[name] = axis.decode(axis.encode([default]))[0]
    return defaults


def _iter_notes(
    history: SpaceHistory, inferred: InferredConditions, space: ConfigurationSpace
) -> Iterator[str]:
    if inferred.loops:
        yield (
            "Keras Tuner also records values for layers that were never built; they are ignored. "
            f"Inferred: {'; '.join(_describe_loops(inferred))}. {_OVERRIDE_HINT}"
        )
    if branches := [
        _convert_condition(name, condition, space, history)
        for name, condition in inferred.branches.items()
        if name in space
    ]:
        clauses = "; ".join(describe_conditions(branches))
        yield f"Inferred from when names first appeared: {clauses}. {_OVERRIDE_HINT}"
    if inferred.unexplained:
        yield (
            f"{join_names(inferred.unexplained)} joined the space during the search, and no "
            "condition was inferred. Later trials may record values that they did not use; if so, "
            "pass space= with the conditions."
        )
    if repeated := [name for name, scopes in history.scopes.items() if len(scopes) > 1]:
        yield (
            f"Several scopes declare {join_names(repeated)}, and are read as one. Keras Tuner can "
            "then record a different value than it trained with; give each a unique name."
        )


def _describe_loops(inferred: InferredConditions) -> Iterator[str]:
    layers: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, conditions in inferred.loops.items():
        for counter, values in conditions:
            layers[counter][min(values)].append(name)
    for counter, names_by_min_count in layers.items():
        (first_count, first_names), *others = sorted(names_by_min_count.items())
        verb = "are" if first_names[1:] else "is"
        text = f"{join_names(first_names)} {verb} built only if {counter} ≥ {first_count}"
        if others:
            last_count, last_names = others[-1]
            separator = ", and so on up to" if len(others) > 1 else ", and"
            text += f"{separator} {join_names(last_names)} if {counter} ≥ {last_count}"
        yield text


def resolve_objectives(project: Project, options: ReadOptions) -> tuple[Objective, ...]:
    """Return the objectives of `project`, or the other metric that `options.objective` names.

    Raises:
        OptionError: If the name is unknown, or the direction is neither known nor given.
    """
    scored = [t for t in project.trials if t.status is Status.COMPLETE and not math.isnan(t.score)]
    requested = options.objective
    if not scored:
        name = requested if isinstance(requested, str) else _DEFAULT_NAME
        return project.objectives or (Objective(name, options.direction or "minimize"),)
    metrics = list(dict.fromkeys(name for trial in scored for name in trial.metrics))
    common_metrics = [name for name in metrics if all(name in t.metrics for t in scored)]
    optimized = project.objectives or _infer_objectives(scored, common_metrics, options)
    names = [objective.name for objective in optimized]
    if isinstance(requested, str) and requested not in names:
        if requested in metrics:
            trial = next(trial for trial in scored if requested in trial.metrics)
            return (Objective(requested, options.direction or _get_direction(requested, trial)),)
        if not requested.isdecimal():
            choices = list(dict.fromkeys([*names, *metrics]))
            hint = _DURATION_HINT if requested == _DURATION_NAME else ""
            raise OptionError(f"There is no objective {requested!r}. Use one of {choices!r}.{hint}")
    if optimized:
        return optimized
    if options.direction is None:
        raise OptionError(
            "The trials' scores match none of their metrics, so the direction is unknown. "
            f"Pass direction='minimize' or 'maximize', or one of {metrics!r} as objective=."
        )
    return (Objective(_DEFAULT_NAME, options.direction),)


def extract_values(
    project: Project, objectives: Sequence[Objective], options: ReadOptions
) -> list[tuple[float, ...]]:
    """Return the objective values of each trial.

    Args:
        project: The search.
        objectives: Result of `resolve_objectives`.
        options: The options passed to `resolve_objectives`.

    Returns:
        Per trial, its score or, if `objectives` are other metrics, their values at the best epoch.
        The tuple is empty for an incomplete trial.
    """
    names = [objective.name for objective in objectives]
    complete = [trial for trial in project.trials if trial.status is Status.COMPLETE]
    use_score = len(names) == 1 and (
        names == [objective.name for objective in project.objectives]
        or names[0] != options.objective
        or _is_score_metric(names[0], complete)
    )

    def get_values(trial: TrialState) -> tuple[float, ...]:
        if use_score:
            return (trial.score,)
        metrics = trial.metrics
        return tuple(metrics[name].at_best_step if name in metrics else math.nan for name in names)

    return [get_values(t) if t.status is Status.COMPLETE else () for t in project.trials]


def _infer_objectives(
    scored: Sequence[TrialState], metrics: Sequence[str], options: ReadOptions
) -> tuple[Objective, ...]:
    """Return the metrics that reproduce the scores of the `scored` trials."""
    matching = [name for name in metrics if _is_score_metric(name, scored)]
    summands = [name for name in metrics if name != _SUM_METRIC]
    if _SUM_METRIC in matching and (parts := _decompose_score(scored, summands)):
        return parts
    candidates = [Objective(name, scored[0].metrics[name].direction) for name in matching]
    requested = [
        candidate
        for candidate in candidates
        if candidate.name == options.objective or candidate.direction == options.direction
    ]
    candidates = sorted(requested, key=lambda c: c.name != options.objective) or candidates
    if len({candidate.direction for candidate in candidates}) > 1:
        # The metrics are duplicates. "max" is never stored by default, so the user specified it.
        candidates = [c for c in candidates if c.direction == "maximize" or c in requested]
    return tuple(candidates[:1])


def _is_score_metric(name: str, trials: Sequence[TrialState]) -> bool:
    return all(
        math.isnan(trial.score)
        or (
            name in trial.metrics
            and math.isclose(
                trial.metrics[name].best, trial.score, rel_tol=SETTINGS.score_tolerance
            )
        )
        for trial in trials
    )


def _decompose_score(scored: Sequence[TrialState], metrics: Sequence[str]) -> tuple[Objective, ...]:
    """Return the smallest subset of `metrics` that sums to every score, negating maximized ones."""
    finite = [trial for trial in scored if math.isfinite(trial.score)]
    signed_subsets = (
        list(zip(names, signs, strict=True))
        for size in range(1, len(metrics) + 1)
        for names in combinations(metrics, size)
        for signs in product((1, -1), repeat=size)
    )
    for terms in islice(signed_subsets, SETTINGS.max_metric_subsets):
        if all(_is_score_sum(terms, trial) for trial in finite):
            return tuple(Objective(n, "minimize" if sign > 0 else "maximize") for n, sign in terms)
    return ()


def _is_score_sum(terms: Sequence[tuple[str, int]], trial: TrialState) -> bool:
    parts = [sign * trial.metrics[name].at_best_step for name, sign in terms]
    return abs(sum(parts) - trial.score) <= SETTINGS.sum_tolerance * sum(map(abs, parts)) < math.inf


def _get_direction(metric_name: str, trial: TrialState) -> Direction:
    """Return the stored direction of a metric that was not optimized, if it is reliable."""
    stored = trial.metrics[metric_name].direction
    is_minimized = metric_name in (_SUM_METRIC, _DURATION_NAME)
    if stored == "maximize" or is_minimized or _MINIMIZED_NAMES.search(metric_name):
        return stored
    raise OptionError(
        f"The search did not optimize {metric_name!r}, so its direction is unknown. "
        "Pass direction='minimize' or 'maximize'."
    )
