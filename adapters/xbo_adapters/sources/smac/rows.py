"""The rows of a SMAC run history in any layout, and the numbers that they record."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from xbo_adapters.errors import OptionError
from xbo_adapters.objective import Direction, Objective
from xbo_adapters.trial import VERIFICATION_TAG, Status

# Marks, in `additional_info`, the trials that `narrow` copied from the previous search.
WARM_START_TAG = "xbo_warm_start"

_STATUS_NAMES = {0: "RUNNING", 1: "SUCCESS", 2: "CRASHED", 3: "TIMEOUT", 4: "MEMORYOUT"}
_STATUSES = {
    "SUCCESS": Status.COMPLETE,
    "DONOTADVANCE": Status.COMPLETE,  # The cost is valid; the status only prevents promotion.
    "CAPPED": Status.PRUNED,
    "RUNNING": Status.RUNNING,
    "STOP": Status.RUNNING,  # The search reached its time limit before the trial ended.
    **dict.fromkeys(("CRASHED", "TIMEOUT", "MEMORYOUT", "MEMOUT", "ABORT"), Status.FAILED),
}
_KEY_FIELDS = ("config_id", "instance", "seed", "budget")
_TIME_NAMES = ("duration", "time", "cpu_time")


class TrialRow(NamedTuple):
    """One entry of a run history.

    Attributes:
        config_id: Key of the configuration.
        instance: Instance name, if any.
        seed: Seed of the target function, if any.
        budget: Budget, if any.
        status: Trial status.
        costs: One cost per objective. Empty unless complete, as other rows contain placeholders.
        time: Wall-clock seconds; 0 if not recorded.
        cpu_time: CPU seconds; 0 if not recorded.
        info: The trial's `additional_info`.
    """

    config_id: int
    instance: str | None
    seed: int | None
    budget: float | None
    status: Status
    costs: tuple[float, ...]
    time: float
    cpu_time: float
    info: Mapping[str, Any]

    @property
    def is_verification(self) -> bool:
        """Whether `verify` added the trial."""
        return VERIFICATION_TAG in self.info


def parse_row(entry: Any) -> TrialRow:
    """Parse an item of "data" in runhistory.json, or the fields of a key and a value as a dict."""
    fields = entry if isinstance(entry, dict) else _name_legacy_fields(entry)
    status, cost, info = fields["status"], fields["cost"], fields["additional_info"]
    is_enum = isinstance(status, dict)
    status_name = status["__enum__"].split(".")[-1] if is_enum else _STATUS_NAMES.get(status)
    if status_name not in _STATUSES:
        raise ValueError(f"{status!r} is not a trial status")
    costs = cost if isinstance(cost, list) else [cost]
    elapsed = (fields.get("endtime") or 0) - (fields.get("starttime") or math.inf)
    return TrialRow(
        int(fields["config_id"]),
        None if fields["instance"] is None else str(fields["instance"]),
        fields.get("seed"),
        float(fields.get("budget") or 0) or None,  # Before 2.0, a budget of 0 meant none.
        _STATUSES[status_name],
        tuple(map(float, costs)) if _STATUSES[status_name] is Status.COMPLETE else (),
        float(fields.get("time") or max(elapsed, 0)),
        float(fields.get("cpu_time") or 0),
        info if isinstance(info, dict) else {},
    )


def _name_legacy_fields(entry: Sequence[Any]) -> dict[str, Any]:
    """Name the fields of a row that SMAC saved as a list, which it did before 2.3."""
    if len(entry) == 2:  # Before 2.0; budgets were added in 0.12.
        key, (cost, time, status, *_, info) = entry
        cpu_time = []
    else:
        key, (cost, time, *cpu_time, status, _start, _end, info) = entry[:4], entry[4:]
    values = {"cost": cost, "time": time, "status": status, "additional_info": info}
    return dict(zip(_KEY_FIELDS, key, strict=False)) | values | {"cpu_time": sum(cpu_time)}


def select_measurement(
    rows: Sequence[TrialRow], name: str, direction: Direction | None, cost_names: Sequence[str]
) -> tuple[Objective, list[tuple[float, ...]]]:
    """Use a recorded number other than a cost as the objective.

    Args:
        rows: The trials.
        name: "duration" or "time" for wall-clock seconds, "cpu_time", or a key of
            `additional_info`, which takes precedence. Nested keys are joined with dots.
        direction: Required, except for a time, which is minimized by default.
        cost_names: Names of the scenario's objectives, for the error message.

    Returns:
        The objective, and the values of each row: empty unless it is complete, and NaN if it
        lacks the number.

    Raises:
        OptionError: If no complete trial records `name`, or its direction is unknown.
    """
    numbers = [_collect_numbers(row) if row.status is Status.COMPLETE else None for row in rows]
    names = list(dict.fromkeys(key for recorded in numbers for key in recorded or ()))
    if name not in names and any(recorded is not None for recorded in numbers):
        problem = f"There is no objective {name!r}"
        if name in _TIME_NAMES:
            problem += ": the trials' TrialValue has no such time"
        raise OptionError(f"{problem}. Use one of {[*cost_names, *names]!r}.")
    if direction is None and name not in _TIME_NAMES and names:
        raise OptionError(
            f"The search did not optimize {name!r}, so its direction is unknown. "
            "Pass direction='minimize' or 'maximize'."
        )
    if any(name in dict(_iter_numbers(row.info)) for row in rows):
        # A row without the user's key must not fall back to SMAC's field of the same name.
        numbers = [
            None if recorded is None else dict(_iter_numbers(row.info))
            for row, recorded in zip(rows, numbers, strict=True)
        ]
    values: list[tuple[float, ...]] = [
        () if recorded is None else (recorded.get(name, math.nan),) for recorded in numbers
    ]
    return Objective(name, direction or "minimize"), values


def _collect_numbers(row: TrialRow) -> dict[str, float]:
    times = zip(_TIME_NAMES, (row.time, row.time, row.cpu_time), strict=True)
    # SMAC stores 0 for a time that `tell` did not receive.
    return {name: seconds for name, seconds in times if seconds} | dict(_iter_numbers(row.info))


def _iter_numbers(info: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        if isinstance(value, dict):
            yield from _iter_numbers(value, f"{prefix}{key}.")
        elif isinstance(value, Real) and key not in (VERIFICATION_TAG, WARM_START_TAG):
            yield f"{prefix}{key}", float(value)
