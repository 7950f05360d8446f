"""Builds problems, and the parts of an explanation that let it be shown without its source."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import join_names
from xbo_adapters.objective import Objective
from xbo_adapters.protocols import Surrogate
from xbo_adapters.run import Run
from xbo_adapters.space.axis import ChoiceAxis, NumberAxis
from xbo_adapters.space.encoding import Encoding, fill_inactive, is_among_rows, label_unique_rows
from xbo_adapters.space.values import Config
from xbo_adapters.trial import Status
from xbo_plugins._utils.formatting import format_number
from xbo_plugins._utils.validation import check_executor, check_integer
from xbo_plugins.results.explanation import Hyperparameter, Observations, SurrogateSlice
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.rule import Rule
from xbo_plugins.search.problem import Problem, choose_baseline, find_nearest_allowed
from xbo_plugins.surrogates.fitting import SurrogateFit


@dataclass(frozen=True)
class AssemblySettings:
    """Sizes of an explanation's parts. All are heuristic bounds on file size and time.

    Attributes:
        max_observations: Most trials stored for the figures.
        slice_point_count: Grid points on each axis of the surrogate slice.
        suggestion_count: Verification trials suggested by default.
        max_aggregate_draws: Posterior samples that a user's aggregate function is applied to; it
            is called once for each sample and coalition.
    """

    max_observations: int = 500
    slice_point_count: int = 41
    suggestion_count: int = 8
    max_aggregate_draws: int = 64


SETTINGS = AssemblySettings()


def build_problem(
    fit: SurrogateFit, baseline: Floats, origin: str, seed: int, executor: Executor | None
) -> Problem:
    """Build the problem on a fitted surrogate.

    Args:
        fit: The fitted run.
        baseline: A filled, allowed vector, shape (n_columns,).
        origin: Where `baseline` came from, for display.
        seed: See `Explainer`.
        executor: See `Explainer`.
    """
    run, trials = fit.run, fit.run.evidence
    observed = fit.valid_observations.select_rows(fit.valid_observations.is_at_budget)
    observed = observed.select_rows(run.encoding.is_allowed(observed.vectors))
    outliers = fit.outliers.vectors[fit.outliers.is_at_budget]
    failed = trials.vectors[fit.failures.is_config_dependent & (trials.statuses != Status.PRUNED)]
    return Problem(
        encoding=run.encoding,
        surrogate=fit.surrogate,
        objective=run.selected_objective,
        baseline=baseline,
        baseline_origin=origin,
        observed=observed.vectors,
        observed_scores=observed.scores,
        failed=failed[label_unique_rows(failed)[0]],
        noise_std=fit.posterior.noise_std,
        feasibility=fit.feasibility,
        held_out_scores=_get_held_out_scores(fit, observed.vectors),
        posterior=fit.posterior,
        score_bounds=fit.posterior.score_bounds,
        outlier_indices=tuple(np.flatnonzero(is_among_rows(observed.vectors, outliers)).tolist()),
        seed=seed,
        executor=executor,
    )


def build_problem_without_trials(
    surrogate: Surrogate,
    encoding: Encoding,
    objective: Objective,
    baseline: Config | None,
    seed: int,
    executor: Executor | None,
) -> Problem:
    """Build the problem on a given function or model.

    Args:
        surrogate: The function or model, taken as exact.
        encoding: Its space, whose defaults complete `baseline`.
        objective: The metric's name and direction.
        baseline: See `Explainer`.
        seed: See `Explainer`.
        executor: See `Explainer`.
    """
    defaults = {name: parameter.default_value for name, parameter in encoding.space.items()}
    vector, origin = choose_baseline(encoding, baseline, defaults, "the space's defaults")
    return Problem(
        encoding=encoding,
        surrogate=surrogate,
        objective=objective,
        baseline=vector,
        baseline_origin=origin,
        observed=np.empty((0, len(vector))),
        observed_scores=np.empty(0),
        failed=np.empty((0, len(vector))),
        seed=check_integer(seed, "seed", min_value=0),
        executor=check_executor(executor),
    )


def restrict_problem(problem: Problem, rule: Rule) -> Problem:
    """Restrict `problem` to `rule`'s ranges, with the baseline moved to the nearest point there."""
    region = problem.encoding.restrict_to(rule.ranges)
    anchor = fill_inactive(region.encode([rule.anchor])[0], problem.baseline)
    baseline = problem.baseline.copy()
    for column, axis in enumerate(region.axes):
        if not axis.contains(baseline[[column]])[0]:
            nearest = axis.snap_coordinates(baseline[[column]])[0]
            baseline[column] = nearest if axis.is_ordered else anchor[column]
    return replace(
        problem,
        encoding=region,
        baseline=find_nearest_allowed(region, baseline, np.ones(len(baseline), bool)),
        baseline_origin=f"the rule's nearest point to {problem.baseline_origin}",
    )


def describe_hyperparameters(encoding: Encoding) -> tuple[Hyperparameter, ...]:
    """Convert `encoding`'s axes to their saved form."""
    return tuple(
        Hyperparameter(
            axis.name,
            (axis.low, axis.high) if isinstance(axis, NumberAxis) else None,
            isinstance(axis, NumberAxis) and axis.log,
            axis.choices if isinstance(axis, ChoiceAxis) else (),
            tuple(encoding.names[parent] for parent in parents),
        )
        for axis, parents in zip(encoding.axes, encoding.parents, strict=True)
    )


def collect_observations(fit: SurrogateFit) -> Observations:
    """Collect `fit`'s trials at the explained budget, with their held-out predictions."""
    rows = np.flatnonzero(fit.validation.is_at_budget & fit.validation.is_measured)[
        : SETTINGS.max_observations
    ]
    objective = fit.run.selected_objective
    return Observations(
        tuple(fit.run.encoding.decode(fit.validation.vectors[rows])),
        tuple(objective.to_value(fit.validation.scores[rows]).tolist()),
        tuple(objective.to_value(fit.held_out_predictions[rows]).tolist()),
    )


def compute_slice(
    problem: Problem, tunability: GameResult, anchor: Floats
) -> SurrogateSlice | None:
    """Predict over the two active hyperparameters with the highest Tunability.

    Args:
        problem: Gives the surrogate.
        tunability: Ranks the hyperparameters.
        anchor: The filled vector that the slice passes through, shape (n_columns,).

    Returns:
        The slice in objective units; None if fewer than two players are active.
    """
    encoding = problem.encoding
    vector = encoding.deactivate(anchor[None])
    ranked_columns = map(encoding.get_column, tunability.shapley_values)
    active_columns = [column for column in ranked_columns if not np.isnan(vector[0, column])]
    # A slice across a parent would show mostly the baseline values of its other children.
    columns = sorted(active_columns, key=lambda column: column in encoding.parent_columns)[:2]
    if len(columns) < 2:
        return None
    x_axis, y_axis = (encoding.axes[column] for column in columns)
    x_grid, y_grid = (axis.build_grid(SETTINGS.slice_point_count) for axis in (x_axis, y_axis))
    points = np.tile(anchor, (len(x_grid) * len(y_grid), 1))
    points[:, columns] = np.stack(np.meshgrid(x_grid, y_grid), axis=-1).reshape(-1, 2)
    values = problem.objective.to_value(problem.compute_scores(points)).reshape(len(y_grid), -1)
    return SurrogateSlice(
        (x_axis.name, y_axis.name),
        (tuple(x_axis.decode(x_grid)), tuple(y_axis.decode(y_grid))),
        tuple(tuple(x if math.isfinite(x) else None for x in row) for row in values.tolist()),
        encoding.decode(vector)[0],
    )


def collect_notes(fit: SurrogateFit, is_objective_selected: bool) -> tuple[str, ...]:
    """Describe what was inferred, averaged, subsampled and excluded.

    Args:
        fit: The fitted run.
        is_objective_selected: Whether the caller named the objective; if not, a note lists the
            run's other objectives.
    """
    run, valid = fit.run, fit.valid_observations
    notes = [*run.notes, *fit.notes]
    if len(run.objectives) > 1 and not is_objective_selected:
        others = ", ".join(item.name for item in run.objectives if item != run.selected_objective)
        notes.append(f"This explains the objective {run.objective}; objective= picks {others}.")
    if counts := [f"{n} {status}" for status, n in run.counts.items() if status != Status.COMPLETE]:
        notes.append(f"Trials without a valid score: {', '.join(counts)}.")
    notes += fit.failures.notes
    if pruned_count := np.isfinite(fit.observations.scores).sum() - len(valid):
        notes.append(
            f"The final scores of {pruned_count} pruned configurations are extrapolated from their "
            "intermediate values, with their uncertainty. None counts as the best."
        )
    if outlier_count := len(fit.outliers):
        worst_value = run.selected_objective.to_value(float(fit.outliers.scores.min()))
        notes.append(
            f"{outlier_count} {'outliers' if outlier_count > 1 else 'outlier'} (worst: "
            f"{format_number(worst_value)}) scored far worse than similar configurations, in no "
            "common range. The model treats such runs as diverged by chance."
        )
    if forbidden_count := np.count_nonzero(~run.encoding.is_allowed(valid.vectors)):
        notes.append(
            f"The space forbids {forbidden_count} of the configurations tried. They inform the "
            "model, but none counts as the best."
        )
    if names := _find_unrecorded_names(run):
        notes.append(
            f"The best trial has no value for {join_names(names)}, so the ablation assumes the "
            "baseline's, and its total is a prediction."
        )
    if (complete_count := run.counts[Status.COMPLETE]) > len(valid):
        notes.append(f"{complete_count} completed trials are repeats of {len(valid)}, averaged.")
    if len({trial.instance for trial in run.records}) > 1:
        notes.append("Scores are corrected for the difficulty of the instances that they ran on.")
    if fit.budget is not None and not valid.is_at_budget.all():
        notes.append(
            f"Explained at budget {format_number(fit.budget)}, where {valid.is_at_budget.sum()} "
            "configurations ran; the other budgets inform the model."
        )
    excluded_count = outlier_count + np.count_nonzero(
        fit.failures.is_config_dependent & fit.observations.is_measured
    )
    if (fitted_count := fit.validation.is_measured.sum() + excluded_count) < len(valid):
        notes.append(
            f"The model is fitted on {fitted_count:,} of {len(valid):,} observations: "
            "the best, a random sample, and those far from all others."
        )
    if verification_count := sum(trial.verification for trial in run.records):
        notes.append(f"{verification_count} of the trials were run to verify the explanation.")
    return tuple(notes)


def _get_held_out_scores(fit: SurrogateFit, vectors: Floats) -> Floats:
    """Return the held-out predictions of `vectors`, shape (n, n_columns); NaN if there is none."""
    mask = fit.validation.is_at_budget
    _, labels = label_unique_rows(np.vstack([vectors, fit.validation.vectors[mask]]))
    scores = np.full(len(labels), np.nan)
    scores[labels[len(vectors) :]] = fit.held_out_predictions[mask]
    return scores[labels[: len(vectors)]]


def _find_unrecorded_names(run: Run) -> list[str]:
    """Return the hyperparameters that are active in the best trial but have no recorded value."""
    encoding, config = run.encoding, run.best.config
    vector = encoding.deactivate(fill_inactive(encoding.encode([config]), encoding.center))[0]
    names = [encoding.names[column] for column in encoding.players if not np.isnan(vector[column])]
    return [name for name in names if name not in config]
