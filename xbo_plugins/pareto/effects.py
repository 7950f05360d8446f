"""Classifies each hyperparameter by what it does to the objectives along the front."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.axis import Axis
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.pareto.front import RankedTrials
from xbo_plugins.pareto.models import ObjectiveModel
from xbo_plugins.pareto.settings import SETTINGS
from xbo_plugins.results.pareto import TradeoffEffect


def find_effects(
    models: Sequence[ObjectiveModel], trials: RankedTrials, extents: Floats
) -> dict[str, TradeoffEffect]:
    """Vary each hyperparameter from trials of the front, over the values that the search tried.

    Args:
        models: One for each of k objectives.
        trials: The ranked trials.
        extents: The front's extent in model scores, shape (k,); infinite for an objective about
            which no claim is made.

    Returns:
        The effects that exceed the uncertainty, by hyperparameter, largest first.
    """
    problem = models[0].problem
    encoding, lines = problem.encoding, {}
    for column in encoding.players:
        rows = np.flatnonzero(~np.isnan(trials.vectors[: trials.front_count, column]))
        grid = _build_tried_grid(encoding.axes[column], trials.vectors[:, column])
        if len(rows) and len(grid) > 1:
            spaced = np.linspace(0, len(rows) - 1, SETTINGS.anchor_count).round().astype(int)
            anchors = trials.fill_rows(rows[np.unique(spaced)], problem)
            lines[column] = grid, _build_lines(encoding, anchors, column, grid)
    if not lines:
        return {}
    points = [line.reshape(-1, line.shape[-1]) for _, line in lines.values()]
    samples = _stack_samples([model.sample_scores(np.vstack(points)) for model in models])
    blocks = np.split(samples, np.cumsum(list(map(len, points)))[:-1], axis=1)
    found = []
    for (column, (grid, line)), block in zip(lines.items(), blocks, strict=True):
        curves = block.reshape(len(block), *line.shape[:2], len(models)).mean(axis=1)
        found.append(_classify_effect(models, encoding.axes[column], grid, curves, extents))
    ranked = sorted(filter(None, found), key=lambda item: -item[0])
    return {effect.name: effect for _, effect in ranked}


def _stack_samples(samples: Sequence[Floats]) -> Floats:
    """Stack k arrays of shape (n_draws, n), whose draw counts may differ, to (n_draws, n, k)."""
    return np.stack([draws[: min(map(len, samples))] for draws in samples], axis=-1)


def _build_tried_grid(axis: Axis, coordinates: Floats) -> Floats:
    """Return grid coordinates within the tried `coordinates`, shape (n,), best-ranked first."""
    tried = coordinates[~np.isnan(coordinates)]
    if not len(tried):
        return tried
    if axis.is_ordered:
        grid = np.linspace(tried.min(), tried.max(), SETTINGS.grid_size)
        return np.unique(axis.snap_coordinates(grid))
    return np.array(list(dict.fromkeys(tried))[: SETTINGS.max_compared_values])


def _build_lines(encoding: Encoding, anchors: Floats, column: int, grid: Floats) -> Floats:
    """Set `column` of `anchors` (m, d) to each of `grid` (g,); the result has shape (m, g, d).

    Where that is forbidden, the anchor remains, so that the change has no effect.
    """
    unchanged = np.repeat(anchors, len(grid), axis=0)
    changed = unchanged.copy()
    changed[:, column] = np.tile(grid, len(anchors))
    is_allowed = encoding.is_allowed(encoding.deactivate(changed))
    return np.where(is_allowed[:, None], changed, unchanged).reshape(len(anchors), len(grid), -1)


def _classify_effect(
    models: Sequence[ObjectiveModel], axis: Axis, grid: Floats, curves: Floats, extents: Floats
) -> tuple[float, TradeoffEffect] | None:
    """Find the change of one hyperparameter that shows its role.

    Args:
        models: One for each of k objectives.
        axis: The hyperparameter.
        grid: Its coordinates, shape (g,).
        curves: Sampled model scores at `grid`, shape (n_draws, g, k).
        extents: See `find_effects`.

    Returns:
        The effect with its size in extents; None if no change exceeds the uncertainty.
    """
    medians = np.median(curves, axis=0)
    # These are indexed by the start, the end and the objective.
    gains = (medians[None] - medians[:, None]) / extents
    probabilities = (curves[:, None] > curves[:, :, None]).mean(axis=0)
    is_better = (gains >= SETTINGS.min_effect) & (probabilities >= SETTINGS.min_effect_probability)
    is_worse = is_better.swapaxes(0, 1)
    # Only a change between two values that no other value dominates is a trade-off.
    is_dominated = (is_better.any(axis=2) & (gains > -SETTINGS.min_effect).all(axis=2)).any(axis=1)
    is_first_better = is_better.argmax(axis=2) < is_worse.argmax(axis=2)
    is_conflict = is_better.any(axis=2) & is_worse.any(axis=2) & is_first_better
    counts = np.where(is_worse.any(axis=2), 0, is_better.sum(axis=2))
    kinds: dict[Literal["conflict", "synergy", "single"], Bools] = {
        "conflict": is_conflict & ~is_dominated & ~is_dominated[:, None],
        "synergy": counts > 1,
        "single": counts == 1,
    }
    sizes = np.where(is_better | is_worse, np.abs(gains), 0.0).sum(axis=2)
    for kind, is_match in kinds.items():
        if is_match.any():
            pair = np.unravel_index(np.argmax(sizes * is_match), sizes.shape)
            start, end = axis.decode(grid[list(pair)])
            names = np.array([model.objective.name for model in models], object)
            values = [model.to_values(medians[list(pair), i]) for i, model in enumerate(models)]
            return float(sizes[pair]), TradeoffEffect(
                name=axis.name,
                kind=kind,
                start=start,
                end=end,
                improved=tuple(names[is_better[pair]]),
                worsened=tuple(names[is_worse[pair]]),
                values={
                    name: (float(a), float(b)) for name, (a, b) in zip(names, values, strict=True)
                },
            )
    return None
