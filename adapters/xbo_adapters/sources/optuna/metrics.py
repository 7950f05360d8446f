"""Selects what is explained: an objective of the study, a user attribute, or the duration."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real

from xbo_adapters.errors import OptionError
from xbo_adapters.objective import Direction, Objective
from xbo_adapters.request import ReadOptions
from xbo_adapters.run import Run
from xbo_adapters.sources.optuna.reader import StoredTrial
from xbo_adapters.space.values import to_builtin
from xbo_adapters.trial import VERIFICATION_TAG, Status

DURATION = "duration"


def select_metric(run: Run, trials: Sequence[StoredTrial], options: ReadOptions) -> Run:
    """Apply `options.objective`. An objective precedes a user attribute of the same name.

    Args:
        run: The study, with its own objectives.
        trials: The trials behind `run.records`, in the same order.
        options: Name or index of the metric, and its direction.

    Returns:
        `run` with one of its objectives selected, or with the metric as its only objective.

    Raises:
        OptionError: If no completed trial has the metric, or if its direction is unknown.
    """
    if (name := options.objective) is None:
        return run
    with suppress(OptionError):
        return run.select(name)
    metrics = [_collect_metrics(trial) for trial in trials]
    recorded = sorted(set().union(*metrics))
    if not isinstance(name, str) or name not in recorded:
        names = [objective.name for objective in run.objectives]
        raise OptionError(
            f"There is no objective {name!r}. Use one of {names!r}"
            + (f", or a number that the trials recorded: {recorded!r}." if recorded else ".")
        )
    direction: Direction | None = options.direction or ("minimize" if name == DURATION else None)
    if direction is None:
        raise OptionError(
            f"The user attribute {name!r} has no direction. Pass direction='minimize' or "
            "direction='maximize'."
        )
    # Failed trials still mark infeasible regions. Pruning is evidence on another metric only.
    records = tuple(
        replace(record, values=(values[name],) if values else (), intermediate_values=())
        for record, values in zip(run.records, metrics, strict=True)
        if name in values or record.status in (Status.FAILED, Status.RUNNING)
    )
    notes = run.notes
    if omitted_count := len(run.records) - len(records):
        notes += (
            f"Left out {omitted_count} of {len(run.records)} trials, which were pruned or did not "
            f"record {name}.",
        )
    return replace(run, records=records, objectives=(Objective(name, direction),), notes=notes)


def _collect_metrics(trial: StoredTrial) -> dict[str, float]:
    """Return the duration in seconds and the numeric user attributes of a completed `trial`."""
    if trial.state != "COMPLETE":
        return {}
    # A trial that was added instead of run has a duration of zero.
    metrics = {DURATION: trial.duration} if trial.duration else {}
    for name, value in trial.user_attrs.items():
        if getattr(value, "ndim", None) == 0:
            value = to_builtin(value)
        if isinstance(value, Real) and name != VERIFICATION_TAG:
            metrics[name] = float(value)
    return metrics
