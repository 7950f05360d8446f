"""Creates the next Optuna study from a rule."""

import copy
import logging
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

import optuna
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, create_trial

from xbo_adapters.errors import OptionError
from xbo_adapters.sources import detect_source
from xbo_adapters.sources.optuna.convert import collect_domains, read_stored_study
from xbo_adapters.sources.optuna.fixed import find_fixed_domains
from xbo_adapters.sources.optuna.internals import (
    get_constraints_function,
    get_fixed_params,
    get_system_attrs,
    set_system_attr,
)
from xbo_adapters.sources.optuna.limits import (
    Limit,
    build_limits,
    domain_to_limit,
    is_within_limit,
    recover_limits,
)
from xbo_adapters.sources.optuna.native_space import domain_to_distribution
from xbo_adapters.sources.optuna.reader import LIMITS_KEY, METRIC_NAMES_KEY, StoredStudy
from xbo_adapters.space.domains import ChoiceDomain, Domain, merge_domains
from xbo_plugins.integration.narrowing import NarrowingPlan, plan_narrowing
from xbo_plugins.optuna.narrowed_study import NarrowedStudy, confine_sampler
from xbo_plugins.results.rule import Rule

# The user attribute in which the new study records its ranges.
RANGES_KEY = "xbo_narrowed_to"
# The system attribute in which it records the source's name and the `_GOAL_OPTIONS`.
ORIGIN_KEY = "xbo:narrowed_from"
# The options that decide what the best rule optimizes.
_GOAL_OPTIONS = ("objective", "direction")

_logger = logging.getLogger(__name__)


def narrow(
    source: Any,
    rule: Rule | None = None,
    *,
    storage: Any = None,
    study_name: str | None = None,
    sampler: BaseSampler | None = None,
    pruner: optuna.pruners.BasePruner | None = None,
    **options: Any,
) -> optuna.Study:
    """Create a study that searches only inside a rule.

    To resume a stored narrowed study, or to add a worker, repeat the same call. The study keeps
    its ranges, even if the best rule of `source` has moved since.

    Args:
        source: A study, a storage URL or a file. It is not modified.
        rule: The rule to follow; by default the best rule of `source`.
        storage: Storage of the new study; by default in memory.
        study_name: Name of the new study; by default the old name followed by "_narrowed".
        sampler: Sampler of the new study; by default a new `TPESampler` with a live source's
            constraints and fixed values. It is wrapped in a `NarrowedSampler`.
        pruner: Pruner of the new study; by default a copy of a live source's.
        **options: The options of `explain`.

    Returns:
        A study that starts with copies of the completed trials inside the rule. Call its
        `optimize` with the unmodified objective.
    """
    plan = plan_narrowing(source, rule, options, "optuna")
    old_study = read_stored_study(detect_source(source)[1], options.get("study"))
    live_study = source if isinstance(source, optuna.Study) else None
    name = study_name or f"{old_study.name}_narrowed"
    # Workers on one storage would all sample the same configurations from a shared seed.
    seed = options.get("seed", 0) if storage is None else None
    storage = optuna.storages.get_storage(storage)
    pruner = pruner or (copy.deepcopy(live_study.pruner) if live_study else None)
    ranges = [str(term) for term in plan.rule.terms if not term.is_any]
    limits = build_limits(plan.region, old_study.system_attrs.get(LIMITS_KEY, {}))
    limits |= {key: domain_to_limit(d) for key, d in find_fixed_domains(old_study).items()}
    origin = {"study": old_study.name} | {key: repr(options.get(key)) for key in _GOAL_OPTIONS}
    recorded_choices: dict[str, Limit] = {}
    try:
        directions = [optuna.study.StudyDirection[item] for item in old_study.directions]
        study = optuna.create_study(storage=storage, study_name=name, directions=directions)
    except optuna.exceptions.DuplicatedStudyError:
        study = optuna.load_study(storage=storage, study_name=name)
        _check_resumable(study, ranges, origin if rule is None else None)
        limits, recorded_choices = _restore_limits(study, old_study, limits)
    else:
        set_system_attr(study, LIMITS_KEY, limits)
        set_system_attr(study, ORIGIN_KEY, origin)
        study.set_user_attr(RANGES_KEY, ranges)
        if old_study.metric_names:  # `set_metric_names` would emit an ExperimentalWarning.
            set_system_attr(study, METRIC_NAMES_KEY, list(old_study.metric_names))
        study.add_trials(_copy_trials_in_rule(old_study, live_study, plan))
    return NarrowedStudy(
        limits,
        recorded_choices,
        study_name=name,
        storage=storage,
        sampler=sampler or _create_sampler(limits, live_study, seed),
        pruner=pruner,
    )


def _check_resumable(study: optuna.Study, ranges: list[str], origin: dict[str, str] | None) -> None:
    """Raise unless a call of `narrow` like the present one created the existing `study`.

    Args:
        study: The study that has the requested name.
        ranges: The present rule's ranges, as text.
        origin: The source and options that selected the rule; None if the caller passed it.
    """
    stored_ranges = study.user_attrs.get(RANGES_KEY)
    if stored_ranges == ranges:
        return
    # The best rule moves when the source gains trials, and between versions of this library.
    # Version 0.1.0 stored no origin.
    if stored_ranges is None or get_system_attrs(study).get(ORIGIN_KEY, origin) != origin:
        raise OptionError(
            f"The storage already contains a study {study.study_name!r} with other ranges. "
            "Pass another study_name, or the rule from which that study was created."
        )
    _logger.warning(
        "Resuming the study %r within its stored ranges %r. To search the present rule's ranges "
        "%r instead, pass another study_name.",
        study.study_name,
        stored_ranges,
        ranges,
    )


def _restore_limits(
    study: optuna.Study, source: StoredStudy, default_limits: dict[str, Limit]
) -> tuple[dict[str, Limit], dict[str, Limit]]:
    """Return the `limits` and `recorded_choices` of `NarrowedStudy` for an existing `study`.

    Version 0.1.0 stored no limits, but recorded them as each trial's distributions. They are
    recovered by comparison with `source`, and stored. Without trials, `default_limits` apply.
    """
    attributes = get_system_attrs(study)
    if ORIGIN_KEY in attributes:
        return attributes[LIMITS_KEY], {}
    recorded = _merge_declared_domains(read_stored_study(study, None))
    if (limits := attributes.get(LIMITS_KEY)) is None:
        declared = _merge_declared_domains(source)
        limits = recover_limits(recorded, declared) if recorded else default_limits
        set_system_attr(study, LIMITS_KEY, limits)
    choices = {name: d for name, d in recorded.items() if isinstance(d, ChoiceDomain)}
    return limits, {name: domain_to_limit(domain) for name, domain in choices.items()}


def _merge_declared_domains(study: StoredStudy) -> dict[str, Domain]:
    declared = collect_domains(study.trials)
    return {name: merge_domains(name, domains, ()) for name, domains in declared.items()}


def _create_sampler(
    limits: Mapping[str, Limit], live_study: optuna.Study | None, seed: int | None
) -> BaseSampler:
    """Create a sampler within `limits`, with the constraints and fixed values of `live_study`."""
    # A copy of the old sampler would retain the old study's state.
    constraints_func = get_constraints_function(live_study.sampler) if live_study else None
    fixed_params = get_fixed_params(live_study.sampler) if live_study else {}
    for name in sorted(fixed_params.keys() & limits.keys()):
        if not is_within_limit(fixed_params[name], limits[name]):
            _logger.warning(
                "The study's sampler fixes %r at %r, outside the rule, and the narrowed study "
                "keeps that value. To follow the rule instead, pass sampler=.",
                name,
                fixed_params[name],
            )
    sampler = TPESampler(seed=seed, constraints_func=constraints_func)
    return confine_sampler(sampler, limits, fixed_params)


def _copy_trials_in_rule(
    old_study: StoredStudy, live_study: optuna.Study | None, plan: NarrowingPlan
) -> Iterator[FrozenTrial]:
    live_trials = live_study.get_trials(deepcopy=False) if live_study else []
    originals = {trial.number: trial for trial in live_trials}
    for trial in old_study.trials:
        if trial.state != "COMPLETE" or not plan.rule.contains(trial.params):
            continue
        original = originals.get(trial.number)
        distributions = {name: domain_to_distribution(d) for name, d in trial.domains.items()}
        try:
            copied = create_trial(
                values=list(trial.values),
                # The live objects keep their types, such as a list among the choices.
                params=dict((original or trial).params),
                distributions=dict(original.distributions) if original else distributions,
                user_attrs=copy.deepcopy(trial.user_attrs),
                system_attrs={
                    key: value
                    for key, value in trial.system_attrs.items()
                    if key.startswith("constraints")
                },
                intermediate_values=dict(trial.intermediate_values),
            )
        except ValueError:
            continue  # Optuna cannot copy an enqueued value outside the trial's distribution.
        if copied.datetime_complete and trial.duration:
            copied.datetime_start = copied.datetime_complete - timedelta(seconds=trial.duration)
        yield copied
