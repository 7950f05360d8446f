"""The search for anchors: the best configuration of each basin and branch."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.space.encoding import label_unique_rows
from xbo_plugins.tntrules.clustering import build_explanation_set, cluster_samples
from xbo_plugins.tntrules.options import RuleOptions
from xbo_plugins.tntrules.scale import RuleEvaluator, get_ends
from xbo_plugins.tntrules.settings import ANCHOR_SETTINGS, REFINED_SETTINGS


def find_anchors(
    evaluator: RuleEvaluator, options: RuleOptions, threshold: float
) -> tuple[Floats, Floats]:
    """Improve the best sample of each promising cluster and branch by local search.

    Args:
        evaluator: Provides scores and trials.
        options: How the samples are clustered.
        threshold: Where the cluster tree is pruned.

    Returns:
        Filled vectors, shape (n, d), and their lower confidence bounds, shape (n,), best first.
        There are none if the surrogate is flat.
    """
    settings = ANCHOR_SETTINGS
    trials = evaluator.fill_inactive(evaluator.trials)
    order = np.argsort(-evaluator.uniform_scores, kind="stable")
    uniform, scores = evaluator.uniform_samples[order], evaluator.uniform_scores[order]
    min_score = scores[0] - REFINED_SETTINGS.max_basin_gap * evaluator.compute_scale(scores[0])
    good_count = int(np.count_nonzero(scores >= min_score))
    vectors = [
        _select_best(evaluator, uniform, settings.n_clustered_samples, good_count),
        _select_best(evaluator, trials, settings.n_clustered_trials, len(trials) // 2),
    ]
    samples = build_explanation_set(evaluator, np.vstack(vectors))
    means = samples.prediction.mean
    if len(means) < 2 or not (scale := evaluator.compute_scale(means.max())):
        return samples.vectors[:0], means[:0]
    scores = evaluator.compute_lower_confidence_bound(samples.prediction)
    order = np.argsort(-scores, kind="stable")
    ranks, tree = np.argsort(order), cluster_samples(evaluator, samples, options)
    cluster_ranks = [ranks[tree.get_members(node)].min() for node in tree.select_nodes(threshold)]
    firsts, _ = label_unique_rows(evaluator.get_active_mask(samples.vectors[order]).astype(float))
    rows = order[np.union1d(cluster_ranks, firsts[: settings.max_branch_anchors])]
    rows = rows[_find_basin_starts(evaluator, samples.vectors[rows], scale)]
    anchors, scores = samples.vectors[rows], scores[rows]
    _refine_anchors(evaluator, anchors, scores, scale)
    if not len(trials):  # Without trials to start from, the best anchors need a stronger search.
        rows = np.argsort(-scores, kind="stable")[: REFINED_SETTINGS.max_rules]
        # The starts remain, because a line search may leave their basins.
        anchors = np.vstack(
            [anchors, *(_ascend_within_branch(evaluator, anchors[r]) for r in rows)]
        )
        scores = evaluator.predict_lower_confidence_bound(anchors)
    order = np.argsort(-scores, kind="stable")
    return anchors[order], scores[order]


def compute_dips(evaluator: RuleEvaluator, starts: Floats, ends: Floats, count: int) -> Floats:
    """Compute how far the score falls below the worse end on each of n straight segments.

    Columns that cannot be interpolated take the end's value from the first step on. Infeasible
    points are ignored: along the edge of a failing region, a segment may enter it.

    Args:
        evaluator: Scores the points.
        starts: Filled vectors, shape (n, d).
        ends: Filled vectors, shape (n, d).
        count: Points on each segment, its ends included.

    Returns:
        Dips in objective units, shape (n,).
    """
    encoding, is_active = evaluator.encoding, evaluator.get_active_mask(starts)
    is_interpolated = is_active & [
        axis.is_ordered and column not in encoding.parent_columns
        for column, axis in enumerate(encoding.axes)
    ]
    segments = starts + np.linspace(0, 1, count)[:, None, None] * (ends - starts)
    paths = np.where(is_interpolated, evaluator.snap_vectors(segments), ends)
    points = np.concatenate([starts[None], paths]).reshape(-1, starts.shape[1])
    scores = evaluator.compute_scores(points).reshape(count + 1, -1)
    lowest = np.where(np.isfinite(scores), scores, np.inf).min(axis=0)
    return np.minimum(scores[0], scores[-1]) - lowest


def _select_best(evaluator: RuleEvaluator, ranked: Floats, count: int, good_count: int) -> Floats:
    """Select about `count` of `ranked`, shape (n, d), and the first of each leading branch.

    Half are the first rows. The rest are spread over the first `good_count`, so that one wide
    basin cannot displace the others.
    """
    rows = np.linspace(count // 2, max(good_count, count), count // 2, endpoint=False, dtype=int)
    rows = np.union1d(np.arange(count // 2), rows)
    rows = rows[rows < len(ranked)]
    if evaluator.encoding.parent_columns and len(ranked):
        firsts, _ = label_unique_rows(evaluator.get_active_mask(ranked).astype(float))
        rows = np.union1d(rows, firsts[: ANCHOR_SETTINGS.max_branch_anchors])
    return ranked[rows]


def _find_basin_starts(evaluator: RuleEvaluator, vectors: Floats, scale: float) -> Ints:
    """Select the rows of `vectors`, shape (n, d) and best first, from which to search.

    This is nearest-better clustering: a vector starts a basin if the nearest better vector of its
    branch is distant, and a dip separates the two.
    """
    settings, is_active = ANCHOR_SETTINGS, evaluator.get_active_mask(vectors)
    _, branches = label_unique_rows(is_active.astype(float))
    distances = squareform(pdist(vectors * is_active))
    distances[~np.tril(branches[:, None] == branches, -1)] = np.inf
    gaps = distances.min(axis=1)
    rows = np.argsort(-gaps.round(9), kind="stable")[: settings.max_candidates]
    nearest = vectors[distances[rows].argmin(axis=1)]
    dips = compute_dips(evaluator, vectors[rows], nearest, settings.n_path_points)
    rows = rows[(dips > REFINED_SETTINGS.shallow_dip * scale) | np.isinf(gaps[rows])]
    return np.union1d(rows, np.arange(min(settings.min_start_count, len(vectors))))


def _refine_anchors(
    evaluator: RuleEvaluator, anchors: Floats, scores: Floats, scale: float
) -> None:
    """Try random moves of shrinking length, for the anchors that could still become the best.

    `anchors`, shape (n, d), and their lower confidence bounds `scores`, shape (n,), are updated
    in place. Each anchor stays in its branch.
    """
    settings, encoding = ANCHOR_SETTINGS, evaluator.encoding
    rng, branches = (
        evaluator.problem.create_rng("rules: polish"),
        evaluator.get_active_mask(anchors),
    )
    widths = np.ptp([get_ends(axis) for axis in encoding.axes], axis=1)
    # With few discrete values, a shorter step would always round back to its start.
    min_steps = 0.5 / np.array([axis.size for axis in encoding.axes])
    unordered = [column for column in encoding.players if not encoding.axes[column].is_ordered]
    for step in settings.initial_step * settings.step_decay ** np.arange(settings.round_count):
        rows = np.flatnonzero(scores.max() - scores <= settings.max_gain_per_step * step * scale)
        starts = np.repeat(anchors[rows], settings.move_count, axis=0)
        is_active = np.repeat(branches[rows], settings.move_count, axis=0)
        moves = np.maximum(step, min_steps) * widths * rng.standard_normal(starts.shape)
        moves[:, unordered] = 0
        moved = evaluator.snap_vectors(starts + moves)
        for column in unordered:
            uniform = rng.random(len(starts)) / settings.resample_probability
            moved[uniform < 1, column] = encoding.axes[column].map_from_unit_interval(
                uniform[uniform < 1]
            )
        movable_counts = (is_active & (widths > 0)).sum(axis=1, keepdims=True)
        is_moved = rng.random(starts.shape) * movable_counts < settings.moved_column_count
        proposals = np.where(is_moved & is_active, moved, starts)
        bounds = evaluator.predict_lower_confidence_bound(proposals)
        bounds[(evaluator.get_active_mask(proposals) != is_active).any(axis=1)] = -np.inf
        best = bounds.reshape(len(rows), -1).argmax(axis=1)
        best += settings.move_count * np.arange(len(rows))
        is_better = bounds[best] > scores[rows]
        rows, best = rows[is_better], best[is_better]
        anchors[rows], scores[rows] = proposals[best], bounds[best]


def _ascend_within_branch(evaluator: RuleEvaluator, vector: Floats) -> Floats:
    """Run coordinate ascent from a filled `vector`, shape (d,), without changing a parent."""
    for _ in range(ANCHOR_SETTINGS.ascent_iterations):
        lines = evaluator.compute_lines(vector)
        columns = [column for column in lines if column not in evaluator.encoding.parent_columns]
        columns.sort(key=lambda column: lines[column].losses.min())
        # Row i makes the i most promising moves at once.
        proposals = np.tile(vector, (len(columns) + 1, 1))
        for row, column in enumerate(columns, 1):
            if lines[column].losses.min() < 0:
                proposals[row:, column] = lines[column].grid[lines[column].scores.argmax()]
        if not (best := evaluator.predict_lower_confidence_bound(proposals).argmax()):
            break
        vector = proposals[best]
    return vector
