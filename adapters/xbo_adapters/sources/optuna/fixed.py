"""Finds the parameters that a sampler fixed, although the objective declares a range."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xbo_adapters.sources.optuna.reader import LIMITS_KEY, StoredStudy, StoredTrial
from xbo_adapters.space.domains import ChoiceDomain, Domain, NumberDomain
from xbo_adapters.space.values import to_builtin


@dataclass(frozen=True)
class FixedSettings:
    """Evidence that a value is fixed, if the sampler is unknown. Both are heuristics, not tuned.

    Attributes:
        min_trial_count: Fewest sampled trials that have the value.
        max_chance: Highest probability that uniform sampling repeats one value in all of them.
    """

    min_trial_count: int = 8
    max_chance: float = 1e-6


FIXED_SETTINGS = FixedSettings()


def find_fixed_domains(study: StoredStudy) -> dict[str, Domain]:
    """Return a single-valued domain for each parameter that is fixed in every trial of `study`."""
    trials_by_name: dict[str, list[StoredTrial]] = defaultdict(list)
    varying: set[str] = set()
    for trial in study.trials:
        for name in trial.params.keys() - varying:
            trials = trials_by_name[name]
            trials.append(trial)
            if len(trials) > 1 and trial.params[name] != trials[0].params[name]:
                varying.add(name)
    # The trials that `narrow` copies can share a value merely because the search had converged.
    limits, domains = study.system_attrs.get(LIMITS_KEY, {}), {}
    for name in sorted(trials_by_name.keys() - varying):
        trials = trials_by_name[name]
        value, domain = trials[0].params[name], trials[0].domains[name]
        is_declared = _count_values(domain) > 1 and (
            name in study.fixed_params and to_builtin(study.fixed_params[name]) == value
        )
        if is_declared or (name not in limits and _is_repetition_improbable(name, trials)):
            domains[name] = (
                replace(domain, low=value, high=value)
                if isinstance(domain, NumberDomain)
                else ChoiceDomain((value,))
            )
    return domains


def _is_repetition_improbable(name: str, trials: Sequence[StoredTrial]) -> bool:
    """Return whether too many `trials` sampled the same value of `name` for a coincidence."""
    # No sampler drew an enqueued value, or that of `create_trial`, which records no duration.
    value_counts = [
        _count_values(trial.domains[name])
        for trial in trials
        if trial.duration and name not in trial.system_attrs.get("fixed_params", {})
    ]
    return (
        len(value_counts) >= FIXED_SETTINGS.min_trial_count
        and math.prod(1 / count for count in value_counts[1:]) <= FIXED_SETTINGS.max_chance
    )


def _count_values(domain: Domain) -> float:
    if isinstance(domain, ChoiceDomain):
        return len(domain.choices)
    if domain.step:
        return 1 + (domain.high - domain.low) / domain.step
    return math.inf if domain.low < domain.high else 1
