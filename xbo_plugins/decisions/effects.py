"""The predicted objective along each hyperparameter, with its band and the trials behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError, join_names
from xbo_adapters.space.axis import Axis
from xbo_adapters.space.encoding import fill_inactive
from xbo_plugins.hypershap.samples import compute_central_intervals
from xbo_plugins.results.decisions import Effect
from xbo_plugins.uncertainty.estimates import GameEstimator
from xbo_plugins.uncertainty.sampling import sample_inflated_scores


@dataclass(frozen=True)
class EffectSettings:
    """Constants of the effect curves.

    Attributes:
        point_count: Grid points on a numeric range. Bounds the time and the file size.
        max_curves: Curves stored in an explanation. Bounds the same.
        max_choices: A hyperparameter with more choices has no stored curve. Bounds the same.
        search_sample_size: Random configurations among which one that activates a conditional
            hyperparameter is sought, if no trial does. Run-time bound.
        gap_range: Distances from the nearest trial, as fractions of a range, at which the band
            starts to widen downward, and at which it has widened by the regret of a typical
            configuration. A GP extends a flat effect into unvisited values, where a cliff may
            lie. Heuristic.
        max_shortfall: A trial that trails the prediction by more than this many typical regrets
            does not count as near, because it cannot rule out a cliff. Heuristic.
    """

    point_count: int = 25
    max_curves: int = 24
    max_choices: int = 50
    search_sample_size: int = 512
    gap_range: tuple[float, float] = (0.05, 0.3)
    max_shortfall: float = 0.5


SETTINGS = EffectSettings()


def compute_effect(
    estimator: GameEstimator, name: str, start: Floats, *, may_switch_branch: bool
) -> Effect:
    """Compute one hyperparameter's curve.

    Args:
        estimator: Provides the problem and the posterior.
        name: The hyperparameter.
        start: The filled vector that the curve passes through, shape (n_columns,).
        may_switch_branch: Whether the best configuration in which `name` is active replaces a
            `start` in which it is not.

    Raises:
        OptionError: If `name` is unknown, or inactive in the configuration.
    """
    encoding = estimator.problem.encoding
    column = encoding.get_column(name)
    starts = _list_starts(estimator, start) if may_switch_branch else start[None]
    if not (effects := _compute_curves(estimator, [column], starts)):
        parents = join_names([repr(encoding.names[parent]) for parent in encoding.parents[column]])
        raise OptionError(
            f"{name!r} is inactive in that configuration. Pass a config whose values of {parents} "
            "activate it."
        )
    return effects[0]


def compute_main_effects(estimator: GameEstimator, start: Floats) -> tuple[Effect, ...]:
    """Compute the curves that an explanation stores, most important first.

    Args:
        estimator: Provides the problem, the posterior and the order of importance.
        start: The recommended configuration as a filled vector, shape (n_columns,).
    """
    if estimator.missing_evidence:
        return ()
    encoding = estimator.problem.encoding
    columns = [
        column
        for column in map(encoding.get_column, estimator.tunability.shapley_values)
        if encoding.axes[column].is_ordered or encoding.axes[column].size <= SETTINGS.max_choices
    ]
    return _compute_curves(
        estimator, columns[: SETTINGS.max_curves], _list_starts(estimator, start)
    )


def _list_starts(estimator: GameEstimator, start: Floats) -> Floats:
    """Return `start`, then alternatives in other branches, best first; shape (n, n_columns)."""
    problem, encoding = estimator.problem, estimator.problem.encoding
    if not encoding.parent_columns:
        return start[None]
    order = np.argsort(-problem.observed_scores, kind="stable")
    observed = problem.observed[order][encoding.contains(problem.observed[order])]
    vectors = np.vstack([encoding.deactivate(start[None]), observed])
    if np.isnan(vectors).all(axis=0).any():
        samples = encoding.sample(SETTINGS.search_sample_size, problem.create_rng("effects"))
        samples = samples[np.argsort(-problem.compute_scores(samples), kind="stable")]
        vectors = np.vstack([vectors, encoding.deactivate(samples)])
    return fill_inactive(vectors, problem.baseline)


def _compute_curves(
    estimator: GameEstimator, columns: Sequence[int], starts: Floats
) -> tuple[Effect, ...]:
    """Sweep each of `columns` from the first of `starts`, (n, n_columns), in which it is active."""
    problem, encoding = estimator.problem, estimator.problem.encoding
    vectors = encoding.deactivate(starts)
    is_active = ~np.isnan(vectors)
    rows = {c: is_active[:, c].argmax() for c in columns if is_active[:, c].any()}
    origins = {column: starts[row] for column, row in rows.items()}
    if not origins:
        return ()
    lines = [_build_line(estimator, column, origin) for column, origin in origins.items()]
    points = np.vstack(lines)
    scores = problem.compute_scores(points)
    bands = np.column_stack([scores, scores])
    if estimator.fit:
        draws = sample_inflated_scores(points, problem, estimator.fit.posterior)
        bands = compute_central_intervals(draws)
    splits = np.cumsum([len(line) for line in lines])[:-1]
    configs = encoding.decode(vectors[list(rows.values())])
    curves = zip(
        zip(origins, configs, strict=True),
        lines,
        np.split(scores, splits),
        np.split(bands, splits),
        strict=True,
    )
    return tuple(
        _build_effect(estimator, column, config, line[:, column], means, band)
        for (column, config), line, means, band in curves
    )


def _build_line(estimator: GameEstimator, column: int, origin: Floats) -> Floats:
    """Return the allowed copies of `origin`, shape (n_columns,), on the grid of `column`."""
    encoding = estimator.problem.encoding
    grid = encoding.axes[column].build_grid(SETTINGS.point_count)
    line = np.tile(origin, (len(grid), 1))
    line[:, column] = grid
    line = line[encoding.is_allowed(encoding.deactivate(line))]
    return line if len(line) else origin[None]


def _build_effect(
    estimator: GameEstimator,
    column: int,
    config: dict[str, Any],
    grid: Floats,
    means: Floats,
    band: Floats,
) -> Effect:
    """Convert scores `means`, shape (n,), and their `band`, shape (n, 2), to objective units."""
    problem, encoding = estimator.problem, estimator.problem.encoding
    axis, objective = encoding.axes[column], problem.objective
    is_active = ~np.isnan(problem.observed[:, column])
    distances = _compute_distances(axis, grid, problem.observed[is_active, column])
    is_inside = axis.contains(problem.observed[is_active, column]) | (not axis.is_restricted)
    counts = np.bincount(distances[:, is_inside].argmin(axis=0), minlength=len(grid))
    lows, highs = np.minimum(band[:, 0], means), np.maximum(band[:, 1], means)
    if fit := estimator.fit:
        regret = fit.training.typical_regret
        shortfalls = means[:, None] - problem.observed_scores[is_active]
        gaps = distances.min(
            axis=1, initial=1.0, where=shortfalls <= SETTINGS.max_shortfall * regret
        )
        widening = np.interp(gaps, SETTINGS.gap_range, (0.0, regret))
        floor = max(problem.score_bounds[0], problem.observed_scores.min(initial=np.inf))
        lows = np.minimum(lows, np.maximum(np.minimum(means - widening, lows), floor))
    ends = np.sort(objective.to_value(np.array([lows, highs])), axis=0)
    return Effect(
        axis.name,
        tuple(axis.decode(grid)),
        tuple(objective.to_value(means).tolist()),
        tuple(ends[0].tolist()),
        tuple(ends[1].tolist()),
        tuple(counts.tolist()),
        config,
    )


def _compute_distances(axis: Axis, grid: Floats, visited: Floats) -> Floats:
    """Measure distances from `grid`, shape (n,), to `visited`, shape (m,), as fractions of `axis`.

    Returns:
        Distances, shape (n, m). Different unordered choices are at distance 1.
    """
    if not axis.is_ordered:
        return (grid[:, None] != visited).astype(float)
    return np.abs(axis.to_unit_interval(grid)[:, None] - axis.to_unit_interval(visited))
