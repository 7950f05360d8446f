"""Reads an oracle, live or saved by any 1.x version, into a `Project`."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ConfigSpace import OrdinalHyperparameter
from ConfigSpace.hyperparameters import Hyperparameter

from xbo_adapters.errors import SourceError, check_size, wrap_parse_errors
from xbo_adapters.objective import Direction, Objective
from xbo_adapters.sources._files import read_json
from xbo_adapters.sources.keras_tuner import CONDITIONS_FILE, ORACLE_FILE, VERIFICATION_FILE
from xbo_adapters.sources.keras_tuner.internals import get_project_name, read_project_files
from xbo_adapters.space.domains import (
    ChoiceDomain,
    Domain,
    NumberDomain,
    deduplicate_values,
    is_on_grid,
    merge_domains,
)
from xbo_adapters.space.values import to_builtin
from xbo_adapters.trial import VERIFICATION_TAG, Status

_DIRECTIONS: dict[str, Direction] = {"min": "minimize", "max": "maximize"}
_STATUSES = {
    "COMPLETED": Status.COMPLETE,
    **dict.fromkeys(("FAILED", "INVALID"), Status.FAILED),
    **dict.fromkeys(("RUNNING", "IDLE", "STOPPED"), Status.RUNNING),
}
# The key in a verification trial's file for the number of the search's trials that preceded it.
START_INDEX_KEY = "start_index"
VERIFICATION_PATTERN = f"trial_*/{VERIFICATION_FILE}"
_HASH_LENGTH = 32  # Early versions gave trials random ids of this length, and stored no order.


@dataclass(frozen=True)
class KerasTunerSettings:
    """Limits and tolerances for reading and narrowing a Keras Tuner search.

    Attributes:
        max_grid_size: Largest multiplicative grid that is enumerated. Memory bound.
        bound_tolerance: Fraction of a range's half-width by which a value may exceed a bound.
            Floating-point tolerance.
        step_tolerance: Fraction of a step within which a value is on the grid. Floating-point
            tolerance.
        score_tolerance: Relative difference within which a metric equals the score.
            Floating-point tolerance.
        sum_tolerance: Relative difference within which a sum of metrics equals the score.
            Floating-point tolerance for float32 metrics.
        max_metric_subsets: Number of signed metric subsets tested against a multi-objective
            score. Run-time bound.
        max_levels: Widest integer range whose values are enumerated as a possible parent.
            Heuristic, not tuned.
        max_layer_count: Largest value of a loop counter. Heuristic, not tuned.
        common_offsets: Common differences between a loop's highest layer number and its counter:
            from `range(count - 1)` to numbering from 1 with a first layer outside the loop.
        max_unnamed_levels: Largest number of levels of a parent that is inferred without evidence
            from names. A long list of choices shows a new value in most trials, so that alone is
            no evidence. Heuristic, not tuned.
        max_enumerated_integers: Largest narrowed log-scale integer range that is declared as a
            `Choice`. Heuristic, not tuned.
        first_verification_id: Verification trials are numbered from here, beyond the ids that an
            oracle assigns. A number, because `run_trial` may convert the id to one.
        unused_value_significance: A loop that the history neither shows nor excludes is rejected
            if its supposedly unused values predict the score at this p-value. Conventional.
    """

    max_grid_size: int = 1000
    bound_tolerance: float = 1e-9
    step_tolerance: float = 1e-6
    score_tolerance: float = 1e-9
    sum_tolerance: float = 1e-6
    max_metric_subsets: int = 200_000
    max_levels: int = 128
    max_layer_count: int = 128
    common_offsets: tuple[int, ...] = (-2, -1, 0, 1)
    max_unnamed_levels: int = 8
    max_enumerated_integers: int = 32
    first_verification_id: int = 1_000_000
    unused_value_significance: float = 0.01


SETTINGS = KerasTunerSettings()


class Condition(NamedTuple):
    """A hyperparameter is active only while `parent` has one of `values`."""

    parent: str
    values: tuple[Any, ...]


@dataclass(frozen=True)
class OrdinalDomain(ChoiceDomain):
    """Numbers in ascending order, with no regular step between them."""

    def to_hyperparameter(self, name: str) -> Hyperparameter:
        """See `ChoiceDomain.to_hyperparameter`."""
        if len(self.choices) == 1:
            return super().to_hyperparameter(name)
        return OrdinalHyperparameter(name, self.choices)


@dataclass(frozen=True)
class Declaration:
    """One entry of a Keras Tuner space.

    Attributes:
        name: Hyperparameter name, including name scopes.
        class_name: "Int", "Float", "Choice", "Boolean" or "Fixed".
        config: Serialized constructor arguments.
        scope: Declared conditions, all of which must be satisfied.
    """

    name: str
    class_name: str
    config: dict[str, Any]
    scope: tuple[Condition, ...]

    @property
    def default(self) -> Any:
        """The value that Keras Tuner returns when the model first requests the hyperparameter."""
        config = self.config
        if self.class_name == "Fixed":
            return config["value"]
        if config.get("default") is not None:
            return config["default"]
        return config["values"][0] if self.class_name == "Choice" else config["min_value"]

    def build_domain(self, observed: Collection[Any]) -> Domain:
        """Return the declared domain; `observed` values resolve differences between versions."""
        if self.class_name in ("Int", "Float"):
            return _build_numeric_domain(self, [v for v in observed if v != self.default])
        if self.class_name == "Boolean":
            return ChoiceDomain((False, True))
        values = self.config["values"] if self.class_name == "Choice" else (self.default,)
        return OrdinalDomain(values) if self.config.get("ordered") else ChoiceDomain(values)


class Metric(NamedTuple):
    """One metric of one trial, averaged over executions.

    Attributes:
        direction: Direction that Keras Tuner stored.
        best: Best value over all epochs.
        at_best_step: Value at the epoch that determined the trial's score.
    """

    direction: Direction
    best: float
    at_best_step: float


class TrialState(NamedTuple):
    """One trial as Keras Tuner recorded it.

    Attributes:
        id: Trial id.
        status: Final or current status.
        score: Score assigned by the oracle; NaN if there is none.
        declared_names: Names that were in the space when the trial ended.
        values: Recorded hyperparameter values, including unused ones.
        metrics: Recorded metrics by name.
        is_verification: Whether `verify` added the trial.
    """

    id: str
    status: Status
    score: float
    declared_names: frozenset[str]
    values: dict[str, Any]
    metrics: dict[str, Metric]
    is_verification: bool


@dataclass
class Project:
    """The state of a search, independent of the Keras Tuner version.

    Attributes:
        name: Project name.
        declarations: Declarations by name, in the order in which the model first requested them.
            One name can be declared in several scopes.
        tuned_names: Names in the oracle's space.
        trials: All trials.
        is_chronological: Whether `trials` is in start order.
        objectives: The oracle's objectives; empty unless the oracle is live.
        inherited_conditions: By name, the conditions that were inferred before `narrow`.
    """

    name: str
    declarations: dict[str, list[Declaration]] = field(default_factory=dict)
    tuned_names: frozenset[str] = frozenset()
    trials: list[TrialState] = field(default_factory=list)
    is_chronological: bool = True
    objectives: tuple[Objective, ...] = ()
    inherited_conditions: dict[str, list[Condition]] = field(default_factory=dict)
    _name_sets: dict[tuple[str, ...], frozenset[str]] = field(default_factory=dict)

    def add_space(self, space: Sequence[dict[str, Any]]) -> frozenset[str]:
        """Register the serialized entries of `space` and return their names.

        The result is cached, because most trials repeat the same space.
        """
        names = tuple(entry["config"]["name"] for entry in space)
        if names not in self._name_sets:
            check_size(hyperparameter_count=len({*names, *self.declarations}))
            for declaration in map(_parse_declaration, space):
                same_name = self.declarations.setdefault(declaration.name, [])
                if all(declaration.scope != other.scope for other in same_name):
                    same_name.append(declaration)
            self._name_sets[names] = frozenset(names)
        return self._name_sets[names]

    def add_trial(self, state: dict[str, Any]) -> None:
        """Append the trial whose `Trial.get_state()` is `state`."""
        if state["status"] not in _STATUSES:
            raise ValueError(f"{state['status']!r} is not a trial status")
        self.trials.append(
            TrialState(
                id=str(state["trial_id"]),
                status=_STATUSES[state["status"]],
                score=math.nan if state["score"] is None else float(state["score"]),
                declared_names=self.add_space(state["hyperparameters"]["space"]),
                values={k: to_builtin(v) for k, v in state["hyperparameters"]["values"].items()},
                metrics={
                    name: _parse_metric(history, state.get("best_step"))
                    for name, history in state["metrics"]["metrics"].items()
                },
                is_verification=str(state.get("message")).startswith(VERIFICATION_TAG),
            )
        )

    def sort_trials(self, start_order: Iterable[str]) -> None:
        """Sort the trials by the ids in `start_order`, else by numeric id, else by space size."""
        indices = {trial_id: index for index, trial_id in enumerate(start_order)}
        if all(trial.id in indices for trial in self.trials):
            self.trials.sort(key=lambda trial: indices[trial.id])
        elif all(trial.id.isdecimal() and len(trial.id) < _HASH_LENGTH for trial in self.trials):
            self.trials.sort(key=lambda trial: int(trial.id))
        else:
            self.trials.sort(key=lambda trial: (len(trial.declared_names), trial.id))
            self.is_chronological = False

    def insert_verification_trials(self, states: Iterable[dict[str, Any]]) -> None:
        """Add the trials with these `states` to the sorted trials, each where it was started."""
        keys = [(index, 1) for index in range(len(self.trials))]
        for state in sorted(states, key=lambda state: int(state["trial_id"])):
            self.add_trial(state)
            keys.append((state.get(START_INDEX_KEY, len(keys)), 0))
        self.trials = [self.trials[i] for i in sorted(range(len(keys)), key=keys.__getitem__)]

    def inherit_conditions(self, saved: dict[str, Any]) -> None:
        """Register `saved`, the content of `CONDITIONS_FILE`."""
        for name, conditions in saved.items():
            self.inherited_conditions[name] = [
                Condition(parent, tuple(values))
                for parent, values in conditions
                if parent in self.declarations
            ]


def sort_parents_first(parents: Mapping[str, Iterable[str]]) -> list[str]:
    """Return the keys of `parents` in order, with each one's parents moved in front of it.

    A distributed search needs this, because its protobuf messages group the entries by type.
    """
    ordered: dict[str, None] = {}
    visited = set()

    def visit_name(name: str) -> None:
        if name in parents and name not in visited:
            visited.add(name)
            for parent in parents[name]:
                visit_name(parent)
            ordered[name] = None

    for name in parents:
        visit_name(name)
    return list(ordered)


def is_detached_trial(trial: Any) -> bool:
    """Return whether the live `trial` is a verification trial outside the oracle's budget."""
    is_tagged = str(trial.message).startswith(VERIFICATION_TAG)
    return is_tagged and int(trial.trial_id) >= SETTINGS.first_verification_id


def get_oracle(source: Any) -> Any:
    """Return the oracle of `source`, which is a tuner or an oracle."""
    oracle = getattr(source, "oracle", source)
    if not isinstance(getattr(oracle, "trials", None), dict):
        raise SourceError(
            f"A Keras Tuner {type(oracle).__name__} contains no trials. Pass the tuner or, in a "
            "distributed search, the chief's tuner or the project directory."
        )
    return oracle


def read_live_project(source: Any) -> Project:
    """Read the project of `source`, which is a tuner or an oracle."""
    oracle = get_oracle(source)
    check_size(trial_count=len(oracle.trials))
    parts = getattr(oracle.objective, "objectives", [oracle.objective])
    project = Project(
        name=Path(get_project_name(source, oracle)).name,
        objectives=tuple(Objective(part.name, _DIRECTIONS[part.direction]) for part in parts),
    )
    project.tuned_names = project.add_space(oracle.hyperparameters.get_config()["space"])
    detached = {s["trial_id"]: s for s in read_project_files(oracle, VERIFICATION_PATTERN)}
    for trial in list(oracle.trials.values()):
        if trial.trial_id in detached:
            continue
        if is_detached_trial(trial):
            detached[trial.trial_id] = trial.get_state()
        else:
            project.add_trial(trial.get_state())
    project.sort_trials(getattr(oracle, "start_order", oracle.trials))
    project.insert_verification_trials(detached.values())
    for saved in read_project_files(oracle, CONDITIONS_FILE):
        project.inherit_conditions(saved)
    return project


def read_saved_project(directory: Path) -> Project:
    """Read the project in `directory`, which contains oracle.json."""
    project = Project(directory.resolve().name)
    files = sorted(directory.glob("trial_*/trial.json"))
    check_size(trial_count=len(files))
    with wrap_parse_errors(repr(str(directory / ORACLE_FILE))):
        oracle = read_json(directory / ORACLE_FILE)
        project.tuned_names = project.add_space(oracle["hyperparameters"]["space"])
        for file in files:
            with wrap_parse_errors(repr(str(file))):
                project.add_trial(read_json(file))
        project.sort_trials(oracle.get("start_order", ()))
    with wrap_parse_errors(f"An xbo_*.json file in {str(directory)!r}"):
        project.insert_verification_trials(map(read_json, directory.glob(VERIFICATION_PATTERN)))
        for file in directory.glob(CONDITIONS_FILE):
            project.inherit_conditions(read_json(file))
    return project


def merge_declarations(declarations: Sequence[Declaration], observed: Collection[Any]) -> Domain:
    """Return the domain that covers all `declarations` of one name and its `observed` values."""
    domains = [declaration.build_domain(observed) for declaration in declarations]
    ranges = [domain for domain in domains if isinstance(domain, NumberDomain)]
    if len(ranges) == len(domains):
        low, high = min(domain.low for domain in ranges), max(domain.high for domain in ranges)
        margin = SETTINGS.bound_tolerance * (high - low) / 2
        outside = [value for value in observed if not low - margin <= value <= high + margin]
        if len(set(ranges)) == 1 and not outside:
            return ranges[0]
        return merge_domains(declarations[0].name, ranges, outside)
    choices = [domain.choices for domain in domains if isinstance(domain, ChoiceDomain)]
    values = deduplicate_values(chain(*choices, observed))
    if all(isinstance(domain, OrdinalDomain | NumberDomain) for domain in domains):
        return OrdinalDomain(tuple(sorted(values)))
    return ChoiceDomain(values)


def _parse_metric(history: dict[str, Any], best_step: int | None) -> Metric:
    direction = _DIRECTIONS[history["direction"]]
    means = {
        observation["step"]: sum(map(float, observation["value"])) / len(observation["value"])
        for observation in history["observations"]
    }
    select_best = min if direction == "minimize" else max
    best = select_best((mean for mean in means.values() if not math.isnan(mean)), default=math.nan)
    return Metric(direction, best, means.get(best_step, best))


def _parse_declaration(entry: dict[str, Any]) -> Declaration:
    class_name = entry["class_name"]
    config = {key: to_builtin(value) for key, value in entry["config"].items()}
    if class_name not in ("Int", "Float", "Choice", "Boolean", "Fixed"):
        raise ValueError(f"{class_name!r} is not a hyperparameter type")
    if "conditions" in config:
        parents = [condition["config"] for condition in config["conditions"]]
        scope = tuple(Condition(parent["name"], to_builtin(parent["values"])) for parent in parents)
    else:
        scope = _parse_legacy_scope(config["name"])
    return Declaration(config["name"], class_name, config, scope)


def _parse_legacy_scope(name: str) -> tuple[Condition, ...]:
    """Parse the conditions that versions before 1.0.2 put in `name`: "model=mlp,cnn/units"."""
    parts = name.split("/")
    return tuple(
        Condition("/".join([*parts[:index], parent]), tuple(values.split(",")))
        for index, (parent, is_scope, values) in enumerate(p.partition("=") for p in parts[:-1])
        if is_scope
    )


def _build_numeric_domain(declaration: Declaration, sampled: list[float]) -> Domain:
    """Return the domain of an Int or Float whose observed non-default values are `sampled`."""
    config, is_integer = declaration.config, declaration.class_name == "Int"
    low, high, step = config["min_value"], config["max_value"], config.get("step")
    sampling = (config.get("sampling") or "linear").lower()
    if not step or (is_integer and step == 1):
        return NumberDomain(low, high, sampling == "log", is_integer, 1 if is_integer else None)
    if sampling != "linear" and step > 1:
        grid = _build_geometric_grid(low, high, step, sampling, is_integer)
        # Early versions added the step regardless of the sampling.
        if set(sampled) <= set(grid) or not is_on_grid([low, *sampled], step):
            return OrdinalDomain(grid)
    # The same floor division as Keras Tuner's: 0 to 1 in steps of 0.1 ends at 0.9. Early versions
    # included the upper bound.
    step_count = max([(high - low) // step, *(round((value - low) / step) for value in sampled)])
    last = min(low + step_count * step, high)
    return NumberDomain(low, last if is_integer else float(f"{last:.12g}"), False, is_integer, step)


def _build_geometric_grid(
    low: float, high: float, ratio: float, sampling: str, is_integer: bool
) -> tuple[float, ...]:
    count = int(math.log(high / low, ratio) + 1e-8) + 1  # Keras Tuner's formula.
    if count > SETTINGS.max_grid_size:
        return ()  # Too fine to enumerate: the domain consists of the observed values.
    grid = [low * math.pow(ratio, index) for index in range(count)]
    if sampling == "reverse_log":
        grid = [high + low - value for value in grid]
    return tuple(map(int, grid)) if is_integer else tuple(grid)
