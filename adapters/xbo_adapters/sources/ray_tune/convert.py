"""Converts a Ray Tune experiment to a `Run`, with one reported metric as its objective."""

from collections.abc import Sequence
from typing import Any

from xbo_adapters.errors import OptionError, SourceError, wrap_parse_errors
from xbo_adapters.inference.space import GIVEN_SPACE_ORIGIN, get_declared_defaults
from xbo_adapters.objective import Direction, Objective
from xbo_adapters.request import ReadOptions
from xbo_adapters.run import Run
from xbo_adapters.sources.ray_tune.configs import convert_configs
from xbo_adapters.sources.ray_tune.reader import (
    DURATION,
    ITERATION,
    TOTAL_TIME,
    Experiment,
    StoredTrial,
    open_experiment,
    read_trials,
)
from xbo_adapters.sources.ray_tune.statuses import infer_statuses
from xbo_adapters.trial import Status, Trial

# The numbers that Ray adds to every result.
_AUTOMATIC_KEYS = {
    *(ITERATION, TOTAL_TIME, "time_this_iter_s", "timestamp", "pid", "done", "should_checkpoint"),
    *("time_since_restore", "iterations_since_restore", "timesteps_since_restore", "warmup_time"),
    *("timesteps_total", "episodes_total"),
}


def read_run(source: Any, options: ReadOptions) -> Run:
    """Read `source` (see `open_experiment`) as a `Run`, with the read `options`."""
    try:
        experiment = open_experiment(source, options.study)
        stored, objective = _read_objective(experiment, options)
    except OSError as error:  # PyArrow's exceptions have no `filename`.
        raise SourceError(
            f"The experiment cannot be read ({error}). Check the path and its permissions."
        ) from error
    with wrap_parse_errors(f"The experiment {str(experiment.path)!r}"):
        is_cost = objective.name in {*_AUTOMATIC_KEYS, DURATION}
        statuses = infer_statuses(
            stored,
            objective if experiment.metric in (None, objective.name) and not is_cost else None,
            has_plateau_stopper=experiment.has_plateau_stopper,
        )
        outcomes = _build_outcomes(stored, statuses)
        # The time until a trial was pruned is not the time that its configuration takes.
        rows = [
            row
            for row, trial in enumerate(outcomes)
            if trial.status in (Status.FAILED, Status.RUNNING)
            or (trial.values and not (is_cost and trial.status is Status.PRUNED))
        ]
        space, records, notes = convert_configs(stored, outcomes, options)
    if omitted_count := len(stored) - len(rows):
        notes.append(
            f"Left out {omitted_count} of {len(stored)} trials, which "
            f"{'were pruned or ' if is_cost else ''}did not report {objective.name}."
        )
    if experiment.excluded_names:
        notes.append(
            f"Left out {len(experiment.excluded_names)} trials of other searches in the same "
            "directory. To read one of those, pass its experiment_state file."
        )
    if not experiment.states:
        notes.append("There is no experiment_state file, so statuses are inferred from the logs.")
    return Run(
        space=space,
        records=tuple(records[row] for row in rows),
        objectives=(objective,),
        framework="ray_tune",
        name=experiment.path.name,
        defaults={} if options.space is None else get_declared_defaults(space),
        defaults_origin=GIVEN_SPACE_ORIGIN,
        notes=tuple(notes),
    )


def _read_objective(
    experiment: Experiment, options: ReadOptions
) -> tuple[list[StoredTrial], Objective]:
    """Return the trials, with the curves of the selected objective, and that objective."""
    name = experiment.metric if options.objective in (None, 0) else options.objective
    trials = read_trials(experiment, name)
    _reject_mutated_trials(trials)
    reported = sorted(experiment.metric_names - _AUTOMATIC_KEYS)
    if not experiment.metric_names:
        raise SourceError(
            f"No trial in {str(experiment.path)!r} has reported a result. Run some trials first, "
            "or look for the cause in their error.txt."
        )
    if name is None:
        if len(reported) != 1:
            raise OptionError(
                "The experiment does not record which metric it optimized. Pass objective= with "
                f"one of {[*reported, DURATION]!r}."
            )
        name = reported[0]
        trials = read_trials(experiment, name)
    if not any(trial.curve for trial in trials):
        raise OptionError(f"There is no objective {name!r}. Use one of {[*reported, DURATION]!r}.")
    recorded = experiment.direction if experiment.metric == name else None
    default: Direction | None = "minimize" if name in (DURATION, TOTAL_TIME) else None
    if (direction := recorded or options.direction or default) is None:
        raise OptionError(
            f"The direction of {name!r} is not recorded in a readable form. Pass "
            "direction='minimize' or direction='maximize'."
        )
    return trials, Objective(name, direction)


def _reject_mutated_trials(trials: Sequence[StoredTrial]) -> None:
    for trial in trials:
        tags = (record.get("experiment_tag") for record in (trial.state, trial.last_result))
        if any("@perturbed" in str(tag) for tag in tags):
            raise SourceError(
                f"Population based training changed the configuration of trial {trial.id} while "
                "it ran, so no score belongs to one configuration. Explain a search whose trials "
                "keep their configurations."
            )


def _build_outcomes(trials: Sequence[StoredTrial], statuses: Sequence[Status]) -> list[Trial]:
    """Return the trials without their configurations. A value is the end of a curve."""
    has_pruned_trials = Status.PRUNED in statuses
    outcomes = []
    for trial, status in zip(trials, statuses, strict=True):
        has_ended = status in (Status.COMPLETE, Status.PRUNED)
        curve = tuple(trial.curve.items()) if has_ended else ()
        values = (curve[-1][1],) if curve else ()
        outcomes.append(
            Trial(trial.id, {}, status, values, intermediate_values=curve * has_pruned_trials)
        )
    return outcomes
