"""A storage-independent representation of a study, and the reader for live studies."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from xbo_adapters.errors import OptionError, SeveralStudiesError, SourceError, check_size
from xbo_adapters.sources.optuna.internals import get_fixed_params, get_system_attrs
from xbo_adapters.space.domains import ChoiceDomain, Domain, NumberDomain
from xbo_adapters.space.values import to_builtin
from xbo_adapters.trial import VERIFICATION_TAG

METRIC_NAMES_KEY = "study:metric_names"
# The study's system attribute in which `narrow` records its limits.
LIMITS_KEY = "xbo:limits"
# The study's system attribute in which `ExplainableSampler` records its baseline.
BASELINE_KEY = "xbo:baseline"
STUDY_ATTRIBUTE_KEYS = (METRIC_NAMES_KEY, LIMITS_KEY, BASELINE_KEY)


@dataclass(slots=True)
class StoredTrial:
    """One trial, without Optuna's classes.

    Attributes:
        number: Index of the trial in its study.
        state: Name of the `TrialState`.
        values: One value per objective; empty if none was reported.
        params: Parameter values, in the order in which the objective suggested them.
        domains: The range that this trial declared for each parameter.
        system_attrs: System attributes; at least the constraints and enqueued parameters.
        user_attrs: User attributes; at least the numbers and booleans.
        intermediate_values: The reported values by step.
        duration: Seconds from start to completion; None if either time is unknown.
    """

    number: int
    state: str
    values: Sequence[float] = ()
    params: dict[str, Any] = field(default_factory=dict)
    domains: dict[str, Domain] = field(default_factory=dict)
    system_attrs: dict[str, Any] = field(default_factory=dict)
    user_attrs: dict[str, Any] = field(default_factory=dict)
    intermediate_values: dict[int, float] = field(default_factory=dict)
    duration: float | None = None

    @property
    def is_verification(self) -> bool:
        """Whether `verify` added the trial."""
        return bool(self.user_attrs.get(VERIFICATION_TAG))

    def set_param(self, name: str, internal_value: float, domain: Domain) -> None:
        """Record parameter `name` from its stored `internal_value`: for a choice, the index."""
        if isinstance(domain, ChoiceDomain):
            self.params[name] = domain.choices[int(internal_value)]
        else:
            self.params[name] = int(internal_value) if domain.integer else float(internal_value)
        self.domains[name] = domain


@dataclass
class StoredStudy:
    """One study, without Optuna's classes.

    Attributes:
        name: Name of the study.
        directions: Name of each objective's `StudyDirection`.
        system_attrs: The system attributes of `STUDY_ATTRIBUTE_KEYS` that are set.
        trials: Trials in order of creation.
        fixed_params: The values that a live study's `PartialFixedSampler` fixes.
    """

    name: str
    directions: Sequence[str]
    system_attrs: dict[str, Any] = field(default_factory=dict)
    trials: list[StoredTrial] = field(default_factory=list)
    fixed_params: dict[str, Any] = field(default_factory=dict)

    @property
    def metric_names(self) -> Sequence[str] | None:
        """Name of each objective, if set."""
        return self.system_attrs.get(METRIC_NAMES_KEY)


class DomainCache(dict[str, Domain]):
    """Maps a distribution's JSON, in any Optuna version's format, to its parsed domain."""

    def __missing__(self, text: str) -> Domain:
        distribution = json.loads(text)
        class_name = distribution.get("name") or distribution["type"]
        self[text] = _build_domain(class_name.lower(), distribution.get("attributes", distribution))
        return self[text]


def _build_domain(class_name: str, attributes: dict[str, Any]) -> Domain:
    if "choices" in attributes:
        return ChoiceDomain(to_builtin(attributes["choices"]))
    return NumberDomain(
        low=attributes["low"],
        high=attributes["high"],
        log=bool(attributes.get("log", "loguniform" in class_name)),
        integer=class_name.startswith("int"),
        step=attributes.get("step", attributes.get("q")),
    )


def distribution_to_domain(distribution: Any) -> Domain:
    """Return the domain with the same values and scale as Optuna's `distribution`."""
    from optuna.distributions import IntDistribution

    class_name = "int" if isinstance(distribution, IntDistribution) else "other"
    return _build_domain(class_name, vars(distribution))


def compute_duration(start: datetime | str | None, end: datetime | str | None) -> float | None:
    """Return the seconds from `start` to `end`, each a time or its ISO text; None without both."""
    if not (start and end):
        return None
    first, last = (datetime.fromisoformat(str(time)) for time in (start, end))
    return (last - first).total_seconds()


def select_study_attrs(system_attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a study's `system_attrs` that `StoredStudy` keeps."""
    return {key: system_attrs[key] for key in STUDY_ATTRIBUTE_KEYS if key in system_attrs}


def select_study_name(names: Sequence[str], requested_name: str | None) -> str:
    """Return `requested_name`, which must be in `names`, or the only name if it is None."""
    if not names:
        raise SourceError("The storage contains no study. Check that it is the search's storage.")
    if requested_name is None and len(names) > 1:
        raise SeveralStudiesError(names)
    if requested_name is not None and requested_name not in names:
        raise OptionError(f"There is no study {requested_name!r}. Use one of {list(names)!r}.")
    return names[0] if requested_name is None else requested_name


def read_live_study(study: Any, study_name: str | None) -> StoredStudy:
    """Read an `optuna.Study` without copying or modifying it; `study_name` must match if given."""
    select_study_name([study.study_name], study_name)
    trials = study.get_trials(deepcopy=False)
    check_size(trial_count=len(trials))
    return build_stored_study(study, read_frozen_trials(trials))


def build_stored_study(study: Any, trials: list[StoredTrial]) -> StoredStudy:
    """Combine `trials` with the name, directions and attributes of the `optuna.Study` `study`."""
    directions = [direction.name for direction in study.directions]
    system_attrs = select_study_attrs(get_system_attrs(study))
    fixed_params = get_fixed_params(study.sampler)
    return StoredStudy(study.study_name, directions, system_attrs, trials, fixed_params)


def read_frozen_trials(trials: Sequence[Any]) -> list[StoredTrial]:
    """Read Optuna's `FrozenTrial` objects."""
    last_domains: dict[str, tuple[dict[str, Any], Domain]] = {}

    def get_domain(name: str, distribution: Any) -> Domain:
        """Reuse the previous domain of parameter `name` while its distribution is unchanged."""
        attributes = vars(distribution)
        if name not in last_domains or last_domains[name][0] != attributes:
            last_domains[name] = attributes, distribution_to_domain(distribution)
        return last_domains[name][1]

    return [
        StoredTrial(
            number=trial.number,
            state=trial.state.name,
            values=trial.values or (),
            params={
                name: value if type(value) in (float, int, str) else to_builtin(value)
                for name, value in list(trial.params.items())
            },
            domains={
                name: get_domain(name, distribution)
                for name, distribution in trial.distributions.items()
            },
            system_attrs=dict(trial.system_attrs),
            user_attrs=dict(trial.user_attrs),
            duration=trial.duration.total_seconds() if trial.duration is not None else None,
            intermediate_values=dict(trial.intermediate_values),
        )
        for trial in trials
    ]
