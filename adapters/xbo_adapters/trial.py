"""One evaluation of one configuration."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from xbo_adapters.space.values import Config, Value

# Marks the trials that `verify` ran, in each framework's storage.
VERIFICATION_TAG = "xbo_verification"


class Status(StrEnum):
    """The outcome of a trial. Only a complete trial has a valid score.

    `RUNNING` includes waiting and interrupted trials, which have no outcome. `Run` derives
    `NON_FINITE` and `DIVERGED` from the values; readers report such trials as complete.
    """

    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"
    INFEASIBLE = "infeasible"
    RUNNING = "running"
    NON_FINITE = "non-finite"
    DIVERGED = "diverged"


@dataclass(frozen=True, slots=True)
class Trial:
    """A trial, in the user's names and values.

    Attributes:
        id: The trial's identifier in its source.
        config: The active hyperparameters. A trial that ended early, or that predates a
            hyperparameter, may lack some.
        status: The outcome.
        values: One value per objective, in the objectives' order; empty if none was measured.
        budget: Fidelity of the evaluation, such as the number of epochs.
        instance: Problem instance of the evaluation.
        verification: Whether `verify` ran the trial.
        intermediate_values: The learning curve that a pruner saw, as (step, value) pairs by
            increasing step.
        is_censored: Whether the trial was pruned at a cutoff on the objective itself. That shows
            only that its value is worse than the cutoff, not that its region fails.
        repeat: The seed or fold of the evaluation, which other configurations may share.
    """

    id: str
    config: Config
    status: Status
    values: tuple[float, ...] = ()
    budget: float | None = None
    instance: str | None = None
    verification: bool = False
    intermediate_values: tuple[tuple[float, float], ...] = ()
    is_censored: bool = False
    repeat: str | None = None


@dataclass(frozen=True)
class BestTrial:
    """The allowed configuration with the best mean value at one budget.

    For a function or a model, it is the best configuration found, and there is no trial.

    Attributes:
        config: The active hyperparameters.
        value: Mean objective value over the repeats.
        trial: Identifier of the first complete trial of this configuration.
        budget: The budget at which `value` was measured.
        repeats: Number of trials that `value` averages.
    """

    config: dict[str, Value]
    value: float
    trial: str | None = None
    budget: float | None = None
    repeats: int = 0


def count_finished_trials(counts: Mapping[str, int]) -> int:
    """Sum `counts`, the number of trials per status, without the running trials."""
    return sum(count for status, count in counts.items() if status != Status.RUNNING)
