"""Growth of a box around an anchor, up to the score loss that the tolerance permits."""

import numpy as np
from scipy.stats import qmc

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.protocols import Prediction
from xbo_adapters.space.axis import Axis, NumberAxis
from xbo_adapters.space.constraints import get_forbidden_columns
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.search.evaluator import Line, ScoreEvaluator, vary_column
from xbo_plugins.tntrules.boxes import enclose_coordinates, is_unrestricted
from xbo_plugins.tntrules.scale import compute_gain_std
from xbo_plugins.tntrules.settings import GROWTH_SETTINGS, SCALE_SETTINGS


def grow_box(
    evaluator: ScoreEvaluator,
    required: Floats,
    lines: dict[int, Line],
    max_score_loss: float,
    scale: float,
) -> Encoding:
    """Find the widest box in an anchor's branch that mostly scores close to the anchor.

    Every range ends where its line has lost the same amount, and bisection finds that amount.
    Increasing uncertainty counts as a loss, so a box does not extend beyond the surrogate's data.

    Args:
        evaluator: Scores the samples.
        required: Filled vectors of one branch that the box must contain, shape (n, d). The first
            is the anchor.
        lines: Column → scores along that column through the anchor.
        max_score_loss: Accepted loss relative to the anchor, in objective units.
        scale: The score scale.

    Returns:
        The box. It may still contain infeasible regions.
    """
    encoding, anchor = evaluator.encoding, required[0]
    lines = dict(lines)
    for column in encoding.parent_columns & lines.keys():
        line = lines[column]
        branches = evaluator.get_active_mask(vary_column(anchor, column, line.grid))
        is_in_branch = (branches == branches[line.start_index]).all(axis=1)
        lines[column] = line._replace(scores=np.where(is_in_branch, line.scores, -np.inf))
    prediction = evaluator.predict(anchor[None])
    anchor_std = float(compute_gain_std(prediction, prediction)[0])
    max_effect = max(SCALE_SETTINGS.negligible_effect * scale, anchor_std)
    for column in _select_unconstrained_columns(lines, max_effect, max_score_loss):
        del lines[column]
    lines = _compute_pessimistic_lines(evaluator, anchor, lines)
    # The anchor may be worse than predicted, which consumes part of the accepted loss.
    max_loss = max(max_score_loss - anchor_std, GROWTH_SETTINGS.min_loss_fraction * max_score_loss)
    rng = evaluator.problem.create_rng("rules: growth")
    sampler = qmc.LatinHypercube(len(anchor), scramble=False, seed=rng)
    uniform = sampler.random(GROWTH_SETTINGS.n_samples)
    min_scores = _subtract_std(prediction)[0] - np.array(GROWTH_SETTINGS.loss_factors) * max_loss

    def build_box(fraction: float) -> Encoding:
        coordinates = {
            column: np.append(
                _select_coordinates(encoding.axes[column], line, fraction * max_loss),
                required[:, column],
            )
            for column, line in lines.items()
        }
        return enclose_coordinates(encoding, encoding, coordinates)

    def is_acceptable(fraction: float) -> bool:
        samples = build_box(fraction).map_from_unit_cube(uniform)
        return _meets_quantiles(evaluator, samples, min_scores)

    if is_acceptable(1.0):
        return build_box(1.0)
    # If the lines' losses are additive, `lower` is acceptable. Below it, ranges degenerate.
    lower, upper = 1 / (2 * len(lines) + 2), 1.0
    for _ in range(GROWTH_SETTINGS.n_bisections):
        middle = (lower * upper) ** 0.5
        lower, upper = (middle, upper) if is_acceptable(middle) else (lower, middle)
    return build_box(lower)


def include_equivalent_branches(
    evaluator: ScoreEvaluator, box: Encoding, anchor: Floats, scale: float
) -> Encoding:
    """Extend a box to branches in which neither the parent nor its children affect the score.

    Args:
        evaluator: Scores the samples.
        box: A box within one branch.
        anchor: Filled vector inside the box, shape (d,).
        scale: The score scale.

    Returns:
        The box, with wider ranges for such parent hyperparameters.
    """
    encoding, n_samples = evaluator.encoding, GROWTH_SETTINGS.n_parent_samples
    rng = evaluator.problem.create_rng("rules: switches")
    forbidden_columns = get_forbidden_columns(encoding)
    constrained = forbidden_columns | {
        column
        for column in encoding.players
        if not is_unrestricted(box.axes[column], encoding.axes[column])
    }
    for column in sorted(encoding.parent_columns & set(encoding.players), reverse=True):
        samples = box.map_from_unit_cube(rng.random((n_samples, len(anchor))))
        # A condition may depend on a tiny interval at the end of another parent's range.
        for parent in encoding.parent_columns:
            samples[::2, parent] = rng.choice(box.axes[parent].build_grid(2), n_samples // 2)
        if column in forbidden_columns or not evaluator.get_active_mask(samples)[:, column].all():
            continue
        axis = encoding.axes[column]
        grid = axis.build_grid(GROWTH_SETTINGS.n_parent_values)
        mask = _find_equivalent_values(evaluator, samples, column, grid, constrained, scale)
        start = int(np.abs(grid - anchor[column]).argmin())
        if axis.is_ordered:
            mask = _select_contiguous_run(mask, start) & mask[start]
        coordinates = np.append(box.axes[column].build_grid(2), grid[mask])
        box = enclose_coordinates(box, encoding, {column: coordinates})
        if is_unrestricted(box.axes[column], axis):
            constrained.discard(column)
    return box


def _find_equivalent_values(
    evaluator: ScoreEvaluator,
    samples: Floats,
    column: int,
    grid: Floats,
    constrained: set[int],
    scale: float,
) -> Bools:
    """Mark the parent values that change neither the scores nor a constrained column's activity.

    `samples` are filled vectors, shape (n, d). `grid` has the coordinates to test in `column`, and
    the result has its shape.
    """
    is_active, scores = evaluator.get_active_mask(samples), evaluator.compute_scores(samples)
    is_finite = np.isfinite(scores)
    is_equivalent = np.zeros(len(grid), bool)
    for index, coordinate in enumerate(grid):
        modified = samples.copy()
        modified[:, column] = coordinate
        toggled = np.flatnonzero((evaluator.get_active_mask(modified) != is_active).any(axis=0))
        if is_finite.any() and constrained.isdisjoint(toggled.tolist()):
            changes = evaluator.compute_scores(modified[is_finite]) - scores[is_finite]
            is_unchanged = np.abs(changes) <= SCALE_SETTINGS.negligible_effect * scale
            is_equivalent[index] = is_unchanged.mean() >= GROWTH_SETTINGS.min_unchanged_fraction
    return is_equivalent


def _subtract_std(prediction: Prediction) -> Floats:
    """Return the scores one standard deviation below the means of a two-sigma `prediction`."""
    return (prediction.mean + prediction.low) / 2


def _meets_quantiles(evaluator: ScoreEvaluator, samples: Floats, min_scores: Floats) -> bool:
    """Return whether the pessimistic scores of `samples`, shape (n, d), reach `min_scores`.

    `min_scores` has one entry per tested quantile. Variances are far more expensive than means,
    so they are predicted only for a few samples around each quantile of the means.
    """
    means, settings = evaluator.compute_scores(samples), GROWTH_SETTINGS
    order = np.argsort(means, kind="stable")[np.count_nonzero(~np.isfinite(means)) :]
    if not len(order):
        return False
    ranks = (np.array(settings.quantiles) * (len(order) - 1)).round().astype(int)
    if (means[order[ranks]] < min_scores).any():
        return False
    rows = order[np.minimum(ranks[:, None] + np.arange(settings.n_band_samples), len(order) - 1)]
    prediction = evaluator.predict(samples[rows.ravel()])
    stds = (prediction.mean - _subtract_std(prediction)).reshape(rows.shape)
    return bool((means[rows[:, 0]] - stds.mean(axis=1) >= min_scores).all())


def _compute_pessimistic_lines(
    evaluator: ScoreEvaluator, anchor: Floats, lines: dict[int, Line]
) -> dict[int, Line]:
    """Lower the `lines` through `anchor`, shape (d,), by one predictive standard deviation."""
    if not lines:
        return lines
    grids = {}
    for column, line in lines.items():
        grid = line.grid[np.isfinite(line.scores)]
        if evaluator.encoding.axes[column].size > len(line.grid):
            grid = np.append(grid[:: GROWTH_SETTINGS.line_stride], grid[-1:])
        grids[column] = np.union1d(grid, anchor[column])
    pessimistic_lines = {}
    for column, prediction in evaluator.predict_lines(anchor, grids).items():
        line, stds = lines[column], prediction.mean - _subtract_std(prediction)
        scores = line.scores - np.interp(line.grid, grids[column], stds)
        pessimistic_lines[column] = line._replace(scores=scores)
    return pessimistic_lines


def _select_unconstrained_columns(
    lines: dict[int, Line], max_effect: float, max_score_loss: float
) -> list[int]:
    """Select the flattest columns up to a total loss, as hundreds of small losses accumulate."""
    limit = min(max_effect, GROWTH_SETTINGS.max_free_loss * max_score_loss)
    losses = {
        column: line.losses.mean() for column, line in lines.items() if np.ptp(line.scores) < limit
    }
    columns = sorted(losses, key=losses.__getitem__)
    totals = np.cumsum([max(losses[column], 0) for column in columns])
    return columns[: np.searchsorted(totals, GROWTH_SETTINGS.max_total_free_loss * max_score_loss)]


def _select_coordinates(axis: Axis, line: Line, max_loss: float) -> Floats:
    """Select the coordinates that lose at most `max_loss`; if ordered, those around the start."""
    losses = line.losses
    if not axis.is_ordered:
        return line.grid[losses <= max_loss]
    indices = np.flatnonzero(_select_contiguous_run(losses <= max_loss, line.start_index))
    if not isinstance(axis, NumberAxis):
        return line.grid[indices]
    first, last = indices[[0, -1]]
    ends = line.grid[[first, last]]
    for end, (inner, outer) in enumerate([(first, first - 1), (last, last + 1)]):
        if 0 <= outer < len(losses):
            weight = (max_loss - losses[inner]) / (losses[outer] - losses[inner])
            ends[end] += weight * (line.grid[outer] - line.grid[inner])
    return ends


def _select_contiguous_run(mask: Bools, index: int) -> Bools:
    """Keep only the run of true values in `mask`, shape (n,), that contains `index`."""
    run_labels = np.cumsum(~mask)
    return mask & (run_labels == run_labels[index])
