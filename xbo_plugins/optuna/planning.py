"""Plans an Optuna study's trials, and shares the plans between workers through the storage."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from xbo_adapters.request import ReadOptions
from xbo_adapters.run import Run
from xbo_adapters.sources.optuna.convert import build_objectives, convert_study, convert_trial
from xbo_adapters.sources.optuna.internals import get_all_trials, set_system_attr, set_trial_attr
from xbo_adapters.sources.optuna.reader import (
    BASELINE_KEY,
    StoredTrial,
    build_stored_study,
    read_frozen_trials,
)
from xbo_adapters.space.domains import NumberDomain
from xbo_adapters.space.values import Config, to_builtin
from xbo_adapters.trial import VERIFICATION_TAG, Trial
from xbo_plugins.integration.planning import (
    PLANNING_SETTINGS,
    SearchModel,
    VerificationSchedule,
    has_valid_values,
    select_retained_trials,
)

# The system attribute of a trial that holds its plan.
PLAN_KEY = "xbo:plan"

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """How one trial gets its values.

    Attributes:
        kind: "delegated" leaves the trial to another sampler, and "startup" spreads it over the
            space. The others run `config`.
        config: The proposed values. The objective may request others, or other ranges.
        schedule: For a verification trial, the schedule after it.
    """

    kind: Literal["delegated", "startup", "baseline", "verification", "optimum"]
    config: Config | None = None
    schedule: VerificationSchedule | None = None

    @property
    def is_verification(self) -> bool:
        """Whether the trial serves the explanation."""
        return self.kind in ("baseline", "verification")


class StudyPlanner:
    """A cache of one study's trials and model. It is rebuilt from the study, and not thread-safe.

    Args:
        study: The study.
        baseline: See `ExplainableSampler`.
        verification_fraction: See `ExplainableSampler`.
        is_optimizing: If False, trials other than verification trials are delegated.
        seed: Seed of the fits and of the selection of retained trials.
    """

    def __init__(
        self,
        study: optuna.Study,
        baseline: Config | None,
        verification_fraction: float,
        is_optimizing: bool,
        seed: int,
    ) -> None:
        self._baseline, self._fraction = baseline, verification_fraction
        self._is_optimizing, self._seed = is_optimizing, seed
        if baseline:
            set_system_attr(study, BASELINE_KEY, dict(baseline))
        self._study = build_stored_study(study, [])
        self._objectives = build_objectives(self._study)
        self._trials: list[StoredTrial] = []
        self._unfinished: list[FrozenTrial] = []
        self._running: list[FrozenTrial] = []
        self._records: list[Trial] = []
        self._unmodelled: list[Trial] = []
        self._model: SearchModel | None = None
        self._finished_keys: set[int] = set()
        self._running_keys: set[int] = set()
        self._schedule = VerificationSchedule.create_initial(verification_fraction)
        self._known_count = self._finished_verification_count = 0
        self._is_baseline_checked = not baseline

    def plan_trial(self, study: optuna.Study, trial: FrozenTrial, rng: np.random.Generator) -> Plan:
        """Choose the plan of the running `trial`, and record it in the storage.

        Each worker writes its plan before it reads the others' again. So of two that chose the same
        configuration at the same time, at least one sees the conflict, and chooses again.
        """
        self._read_trials(study, trial)
        is_recorded = False
        while (plan := self._choose_plan(trial, rng)).config is not None:
            set_trial_attr(study, trial, "system", PLAN_KEY, asdict(plan))
            is_recorded = True
            self._read_trials(study, trial)
            if not self._is_tried(plan.config):
                break
        if is_recorded and plan.config is None:
            set_trial_attr(study, trial, "system", PLAN_KEY, asdict(plan))
        if plan.is_verification:
            set_trial_attr(study, trial, "user", VERIFICATION_TAG, True)
            trial.user_attrs[VERIFICATION_TAG] = True  # The objective reads this cached copy.
        return plan

    def list_configs(self, study: optuna.Study, trial: FrozenTrial) -> list[Config]:
        """List the values of the retained and running trials other than `trial`."""
        self._read_trials(study, trial)
        return [*(item.params for item in self._trials), *map(_get_intended_config, self._running)]

    def _read_trials(self, study: optuna.Study, current: FrozenTrial) -> None:
        """Convert the trials that have finished since the last call."""
        trials = get_all_trials(study)
        changed = [trials[trial.number] for trial in self._unfinished] + trials[self._known_count :]
        self._known_count = len(trials)
        self._unfinished = [trial for trial in changed if not trial.state.is_finished()]
        self._running = [
            trial
            for trial in self._unfinished
            if trial.state is TrialState.RUNNING and trial.number != current.number
        ]
        self._running_keys = {_hash_config(_get_intended_config(trial)) for trial in self._running}
        self._running_keys |= {_hash_config(_get_proposal(trial)) for trial in self._running}
        for stored in read_frozen_trials([trial for trial in changed if trial.state.is_finished()]):
            record = convert_trial(stored, len(self._objectives), has_pruner=True)
            self._trials.append(stored)
            self._records.append(record)
            self._unmodelled.append(record)
            self._finished_keys |= set(map(_hash_config, (stored.params, _get_proposal(stored))))
            self._finished_verification_count += stored.is_verification
        for trial in changed:
            state = trial.system_attrs.get(PLAN_KEY, {}).get("schedule")
            if state and trial.number != current.number:
                self._schedule = max(
                    self._schedule, VerificationSchedule(**state), key=lambda item: item.next_round
                )

    def _choose_plan(self, trial: FrozenTrial, rng: np.random.Generator) -> Plan:
        fixed = _get_fixed_params(trial)
        if not fixed and self._needs_baseline():
            return Plan("baseline", self._baseline)
        if len(self._trials) < PLANNING_SETTINGS.startup_count:
            return Plan("startup" if self._is_optimizing else "delegated")
        # Without scores to compare, TPE can still use constraint violations and learning curves.
        if not any(has_valid_values(record) and record.config for record in self._records):
            return Plan("delegated")
        if not fixed and (plan := self._plan_verification(trial.number)):
            return plan
        if not self._is_optimizing:
            return Plan("delegated")
        model = self._update_model()
        config = model.propose_improvement(
            _find_current_ranges(self._trials, model.run, fixed),
            [config for trial in self._running if (config := _get_intended_config(trial))],
            [
                (proposal, record)
                for stored, record in zip(self._trials, self._records, strict=True)
                if (proposal := _get_proposal(stored)) and proposal != stored.params
            ],
            self._is_tried,
            rng,
        )
        return Plan("delegated") if config is None else Plan("optimum", config)

    def _needs_baseline(self) -> bool:
        if not (baseline := self._baseline) or self._is_tried(baseline):
            return False
        # An enqueued trial may have measured it, without the inactive values.
        return not any(
            record.config and record.config.items() <= baseline.items() and has_valid_values(record)
            for record in self._records
        )

    def _plan_verification(self, number: int) -> Plan | None:
        """Continue the current round, or start one if it is due."""
        count = self._finished_verification_count
        count += sum(VERIFICATION_TAG in trial.user_attrs for trial in self._running)
        if count + 1 > self._fraction * (number + 1):
            return None
        if number >= self._schedule.next_round:
            # If the computation fails, it is not retried before the next round.
            self._schedule = self._schedule.postpone(self._fraction, number)
            model = self._update_model(force_refit=True)
            configs, trust = model.propose_verification(count // PLANNING_SETTINGS.round_size)
            self._schedule = self._schedule.start_round(configs, trust, self._fraction, number)
            self._check_baseline_names(model.run)
        config = next((item for item in self._schedule.queue if not self._is_tried(item)), None)
        return None if config is None else Plan("verification", config, self._schedule)

    def _update_model(self, force_refit: bool = False) -> SearchModel:
        model = self._model
        is_usable = model and model.add_trials(self._unmodelled)
        if not (model and is_usable) or (force_refit and not model.is_current):
            rng = np.random.default_rng([self._seed, self._known_count])
            indices = select_retained_trials(self._records, self._objectives, rng)
            self._trials = [self._trials[index] for index in indices]
            self._records = [self._records[index] for index in indices]
            trials = sorted(self._trials, key=lambda trial: trial.number)
            run = convert_study(replace(self._study, trials=trials), ReadOptions())
            self._model = model = SearchModel(run, model, self._seed)
        self._unmodelled = []
        return model

    def _check_baseline_names(self, run: Run) -> None:
        if not self._is_baseline_checked:
            self._is_baseline_checked = True
            names, suggested = set(self._baseline or ()), set(run.space)
            # An unknown name alone may belong to a branch that no trial has reached.
            if names - suggested and suggested - names:
                _logger.warning(
                    "baseline has values for %s, which no trial has suggested so far, and none for "
                    "%s. Check the names.",
                    sorted(names - suggested),
                    sorted(suggested - names),
                )

    def _is_tried(self, config: Config) -> bool:
        """Return whether another trial has run `config`, is running it, or was planned with it."""
        key = _hash_config(config)
        return key in self._finished_keys or key in self._running_keys


def read_plan(trial: FrozenTrial) -> Plan | None:
    """Return the plan that `trial` has in the storage, if any, without its schedule."""
    state = trial.system_attrs.get(PLAN_KEY)
    return Plan(state["kind"], state["config"]) if state else None


def _hash_config(config: Config) -> int:
    """Hash `config`, ignoring the order of names, rounding errors, and lists against tuples."""
    return hash(
        frozenset(
            (name, f"{value:.10g}" if isinstance(value, float) else repr(to_builtin(value)))
            for name, value in config.items()
        )
    )


def _get_proposal(trial: FrozenTrial | StoredTrial) -> Config:
    return trial.system_attrs.get(PLAN_KEY, {}).get("config") or {}


def _get_intended_config(trial: FrozenTrial) -> Config:
    """Return what the running `trial` will evaluate, as far as it is known."""
    return {**_get_proposal(trial), **trial.system_attrs.get("fixed_params", {}), **trial.params}


def _get_fixed_params(trial: FrozenTrial) -> Config:
    """Return the values that `trial` has because it was enqueued or is a retry."""
    return {**trial.system_attrs.get("fixed_params", {}), **trial.params}


def _find_current_ranges(
    trials: Sequence[StoredTrial], run: Run, fixed: Config
) -> dict[str, tuple[Any, ...]]:
    """Find the parts of `run`'s space that the next trial can reach.

    Those are the `fixed` values, and any range that the latest `trials` have narrowed. A range that
    alternates with others depends on other values, and is not a restriction.
    """
    ranges: dict[str, tuple[Any, ...]] = {}
    for axis in run.encoding.axes:
        if axis.name in fixed and axis.is_value_allowed(fixed[axis.name]):
            ranges[axis.name] = (fixed[axis.name],)
        elif isinstance(axis, NumberDomain):
            domains: list[Any] = [
                trial.domains[axis.name] for trial in trials if axis.name in trial.domains
            ]
            bounds = [(domain.low, domain.high) for domain in domains]
            suffix = bounds[bounds.index(bounds[-1]) :]
            if 1 < len(suffix) < len(bounds) and len(set(suffix)) == 1:
                ranges[axis.name] = bounds[-1]
    return ranges
