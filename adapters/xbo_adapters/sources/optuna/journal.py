"""Replays a journal file. Optuna's `JournalStorage` creates a lock file and is far slower."""

import json
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from xbo_adapters.errors import check_size, wrap_parse_errors
from xbo_adapters.sources.optuna.reader import (
    DomainCache,
    StoredStudy,
    StoredTrial,
    compute_duration,
    select_study_attrs,
    select_study_name,
)
from xbo_adapters.space.domains import ChoiceDomain, Domain, NumberDomain

# Journals store the integer values of Optuna's enumerations.
_STATES = ("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING")
_DIRECTIONS = ("NOT_SET", "MINIMIZE", "MAXIMIZE")
_MAX_HEADER_BYTES = 4096


class _Operation(IntEnum):
    CREATE_STUDY = 0
    DELETE_STUDY = 1
    SET_STUDY_SYSTEM_ATTR = 3
    CREATE_TRIAL = 4
    SET_TRIAL_PARAM = 5
    SET_TRIAL_STATE_VALUES = 6
    SET_TRIAL_INTERMEDIATE_VALUE = 7
    SET_TRIAL_USER_ATTR = 8
    SET_TRIAL_SYSTEM_ATTR = 9


def is_journal(path: Path) -> bool:
    """Return whether the file at `path` starts with a journal record."""
    with path.open("rb") as file:
        header = file.readline(_MAX_HEADER_BYTES)
    return header.startswith(b"{") and b'"op_code"' in header


def read_journal(path: Path, study_name: str | None) -> StoredStudy:
    """Read study `study_name`, or the only study if None, from the journal file at `path`."""
    replay = _JournalReplay(study_name)
    with path.open("rb") as file, wrap_parse_errors(f"The journal {str(path)!r}"):
        # As in Optuna, the last line is ignored if it is unterminated or corrupt.
        for line in file:
            if not line.endswith(b"\n"):
                break
            try:
                record = json.loads(line)
            except ValueError:
                if line.isspace():
                    continue
                if file.read(1):
                    raise
                break
            replay.apply_record(record)
    studies = {study.name: study for study in replay.studies.values()}
    return studies[select_study_name(list(studies), study_name)]


@dataclass(slots=True)
class _UnfinishedTrial:
    """A trial that accepts updates.

    Attributes:
        trial: Its current content.
        start_time: ISO text; None while it is waiting.
        first_uses: Shared by a study's trials. For each parameter, the lowest trial number that
            has it, and that trial's domain.
    """

    trial: StoredTrial
    start_time: str | None
    first_uses: dict[str, tuple[int, Domain]]

    def set_param(self, name: str, internal_value: float, domain: Domain) -> None:
        """See `StoredTrial.set_param`; also updates `first_uses`."""
        self.trial.set_param(name, internal_value, domain)
        if name not in self.first_uses or self.trial.number <= self.first_uses[name][0]:
            self.first_uses[name] = self.trial.number, domain

    def accepts_domain(self, name: str, domain: Domain) -> bool:
        """Return whether `domain` has the kind, scale and choices of the first use of `name`."""
        first = self.first_uses[name][1] if name in self.first_uses else domain
        if first is domain:
            return True
        if isinstance(first, NumberDomain) and isinstance(domain, NumberDomain):
            return (first.integer, first.log) == (domain.integer, domain.log)
        # Tuples compare by identity first, and the JSON parser has one NaN, so NaN equals NaN.
        return isinstance(first, ChoiceDomain) and first == domain


class _JournalReplay:
    """Replay state. A journal also records the operations that Optuna rejected, which it skips."""

    def __init__(self, study_name: str | None) -> None:
        self.studies: dict[int, StoredStudy] = {}
        self._study_name = study_name
        self._next_study_id = self._next_trial_id = 0
        self._unfinished_trials: dict[int, _UnfinishedTrial] = {}
        self._first_uses: dict[str, dict[str, tuple[int, Domain]]] = {}
        self._domains = DomainCache()

    def apply_record(self, record: dict[str, Any]) -> None:
        """Apply `record`, one parsed line of the journal."""
        operation = record["op_code"]
        if "trial_id" in record:
            if unfinished := self._unfinished_trials.get(record["trial_id"]):
                self._update_trial(unfinished, operation, record)
        elif operation == _Operation.CREATE_STUDY:
            self._create_study(record)
        elif study := self.studies.get(record.get("study_id", -1)):
            self._update_study(study, operation, record)

    def _create_study(self, record: dict[str, Any]) -> None:
        name = str(record["study_name"])
        if all(study.name != name for study in self.studies.values()):
            directions = [_DIRECTIONS[direction] for direction in record["directions"]]
            self.studies[self._next_study_id] = StoredStudy(name, directions)
            self._first_uses[name] = {}
            self._next_study_id += 1

    def _update_study(self, study: StoredStudy, operation: int, record: dict[str, Any]) -> None:
        if operation == _Operation.DELETE_STUDY:
            del self.studies[record["study_id"]]
        elif operation == _Operation.SET_STUDY_SYSTEM_ATTR:
            study.system_attrs |= select_study_attrs(record["system_attr"])
        elif operation == _Operation.CREATE_TRIAL:
            if self._study_name in (None, study.name):
                self._create_trial(study, record)
            self._next_trial_id += 1

    def _create_trial(self, study: StoredStudy, record: dict[str, Any]) -> None:
        value, start_time = record.get("value"), record.get("datetime_start")
        trial = StoredTrial(
            number=len(study.trials),
            state=_STATES[record.get("state", 0)],
            values=record.get("values") or (() if value is None else (value,)),
            system_attrs=dict(record.get("system_attrs", {})),
            user_attrs=dict(record.get("user_attrs", {})),
            duration=compute_duration(start_time, record.get("datetime_complete")),
            intermediate_values={
                int(step): value for step, value in record.get("intermediate_values", {}).items()
            },
        )
        unfinished = _UnfinishedTrial(trial, start_time, self._first_uses[study.name])
        for name, internal_value in record.get("params", {}).items():
            unfinished.set_param(name, internal_value, self._domains[record["distributions"][name]])
        study.trials.append(trial)
        check_size(trial_count=len(study.trials))
        if trial.state in ("RUNNING", "WAITING"):
            self._unfinished_trials[self._next_trial_id] = unfinished

    def _update_trial(
        self, unfinished: _UnfinishedTrial, operation: int, record: dict[str, Any]
    ) -> None:
        trial = unfinished.trial
        if operation == _Operation.SET_TRIAL_PARAM:
            name, domain = str(record["param_name"]), self._domains[record["distribution"]]
            if unfinished.accepts_domain(name, domain):
                unfinished.set_param(name, record["param_value_internal"], domain)
        elif operation == _Operation.SET_TRIAL_STATE_VALUES:
            if (state := _STATES[record["state"]]) == trial.state == "RUNNING":
                return  # Another worker has claimed the waiting trial.
            trial.state, trial.values = state, record["values"] or trial.values
            if state == "RUNNING":
                unfinished.start_time = record.get("datetime_start")
            elif state != "WAITING":
                end_time = record.get("datetime_complete")
                trial.duration = compute_duration(unfinished.start_time, end_time)
                del self._unfinished_trials[record["trial_id"]]
        elif operation == _Operation.SET_TRIAL_INTERMEDIATE_VALUE:
            trial.intermediate_values[record["step"]] = record["intermediate_value"]
        elif operation == _Operation.SET_TRIAL_SYSTEM_ATTR:
            trial.system_attrs.update(record["system_attr"])
        elif operation == _Operation.SET_TRIAL_USER_ATTR:
            trial.user_attrs.update(record["user_attr"])
