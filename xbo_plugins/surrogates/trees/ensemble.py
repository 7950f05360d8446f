"""Ensembles of scikit-learn trees, flattened so that a sweep or a game takes one traversal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.protocols import ModelInput, Prediction
from xbo_adapters.space.axis import Axis
from xbo_plugins.surrogates.base import (
    ScoreTransform,
    build_prediction,
    compute_features,
    compute_grid_features,
)
from xbo_plugins.surrogates.trees.traversal import (
    MAX_GRID_SIZE,
    NODE_DTYPE,
    Floats32,
    sum_along_axis,
    sum_coalitions,
    sum_leaves,
)


@dataclass(frozen=True)
class TreeEnsembleSettings:
    """Constants of `TreeEnsemble.get_step_coordinates`.

    Attributes:
        max_steps: More coordinates than this are thinned evenly (time bound).
        inversion_points: Grid size for mapping thresholds back to coordinates (heuristic).
    """

    max_steps: int = 2048
    inversion_points: int = 257


TREE_SETTINGS = TreeEnsembleSettings()


class TreeEnsemble:
    """The mean of regression trees, with their standard deviation as the uncertainty.

    Args:
        trees: Fitted scikit-learn regression trees.
        inputs: The definition of each of their features.
        to_score: The map from outputs to scores.
        boosting: (initial value, learning rate). If given, the output is instead the initial value
            plus the learning rate times the trees' sum, and has no uncertainty.
    """

    def __init__(
        self,
        trees: Sequence[Any],
        inputs: Sequence[ModelInput],
        to_score: ScoreTransform,
        boosting: tuple[float, float] | None = None,
    ) -> None:
        self._inputs, self._to_score, self._tree_count = tuple(inputs), to_score, len(trees)
        nodes, values = _flatten_trees([tree.tree_ for tree in trees], len(inputs))
        self._thresholds = _rank_thresholds(nodes, len(inputs))
        self._is_average = boosting is None
        initial_value, rate = boosting or (0.0, 1 / len(trees))
        # Centered, because a sweep is a running sum, whose rounding error grows with the values.
        center = values[: len(trees)].mean()
        self._offset = initial_value + center * rate * len(trees)
        self._forest = nodes, (values - center) * rate, len(trees)

    def predict_mean(self, vectors: Floats) -> Floats:
        """See `Surrogate.predict_mean`."""
        return self._to_score(sum_leaves(*self._forest, self._to_slots(vectors))[0] + self._offset)

    def predict(self, vectors: Floats) -> Prediction:
        """See `Surrogate.predict`."""
        sums, squared_sums = sum_leaves(*self._forest, self._to_slots(vectors))
        variance = np.maximum(squared_sums * self._tree_count - sums**2, 0.0) * self._is_average
        return build_prediction(sums + self._offset, np.sqrt(variance), self._to_score)

    def predict_along_axis(self, vectors: Floats, column: int, grid: Floats) -> Floats:
        """See `SupportsAxisSweep.predict_along_axis`."""
        varying = self._compute_varying_features(column, grid)
        if len(varying) == 1 and len(grid) <= MAX_GRID_SIZE:
            ((swept, values),) = varying.items()
            if (values[1:] >= values[:-1]).all():
                starts = vectors.copy()
                starts[:, column] = grid[0]
                slots = self._to_slots(starts)
                slots[:, 2 * swept : 2 * swept + 2] = -np.inf
                sweep = swept, self._thresholds[swept], values.astype(np.float32)
                return self._to_scores(sum_along_axis(*self._forest, slots, *sweep, self._offset))
        points = np.repeat(vectors, len(grid), axis=0)
        points[:, column] = np.tile(grid, len(vectors))
        return self.predict_mean(points).reshape(len(vectors), len(grid))

    def get_step_coordinates(self, column: int, axis: Axis) -> Floats:
        """See `PiecewiseConstant.get_step_coordinates`."""
        grid = axis.build_grid(TREE_SETTINGS.inversion_points)
        edges = [grid[[0, -1]]]
        for index, values in self._compute_varying_features(column, grid).items():
            order = np.argsort(values, kind="stable")
            edges.append(np.interp(self._thresholds[index], values[order], grid[order]))
        bounds = np.unique(np.concatenate(edges))
        steps = np.unique(axis.snap_coordinates((bounds[1:] + bounds[:-1]) / 2))
        if axis.size < np.inf:  # An endpoint may be the only value in its interval.
            steps = np.union1d(steps, edges[0])
        return steps[:: -(-len(steps) // TREE_SETTINGS.max_steps)] if len(steps) else grid

    def predict_coalitions(
        self, vectors: Floats, baseline: Floats, group_indices: Ints, group_count: int
    ) -> Floats:
        """See `PredictsCoalitions.predict_coalitions`."""
        is_player = group_indices >= 0
        bits = np.where(is_player, 1 << np.maximum(group_indices, 0), 0)
        slot_bits = np.repeat([*(bits[column] for column, _ in self._inputs), 0], 2)
        slots = self._to_slots(np.vstack([baseline, np.where(is_player, vectors, baseline)]))
        sums = sum_coalitions(
            *self._forest, slots[1:], slots[0], slot_bits.astype(np.uint64), group_count
        )
        return self._to_scores(sums + self._offset)

    def _compute_varying_features(self, column: int, grid: Floats) -> dict[int, Floats]:
        """See `compute_grid_features`. Inputs that are constant on `grid` are omitted."""
        features = compute_grid_features(self._inputs, column, grid)
        return {index: values for index, values in features.items() if (values != values[0]).any()}

    def _to_slots(self, vectors: Floats) -> Floats32:
        """Map `vectors` (n, d) to the slots of k inputs, shape (n, 2k + 2); see `traversal`."""
        features = compute_features(self._inputs, vectors)
        slots = np.zeros((len(vectors), 2 * len(self._inputs) + 2), np.float32)
        slots[:, :-2:2], slots[:, 1:-2:2] = np.fmax(features, -np.inf), np.fmin(features, np.inf)
        return slots

    def _to_scores(self, outputs: Floats) -> Floats:
        """Map `outputs` of any shape to scores."""
        return self._to_score(outputs.ravel()).reshape(outputs.shape)


def _flatten_trees(trees: list[Any], input_count: int) -> tuple[np.ndarray, Floats]:
    """Return the nodes in traversal order and their values, each of shape (n_nodes,)."""

    def concatenate_field(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    counts = np.array([tree.node_count for tree in trees])
    roots, left = np.cumsum(counts) - counts, concatenate_field("children_left")
    splits = np.flatnonzero(left >= 0)
    children = np.column_stack([left, concatenate_field("children_right")])
    order = np.concatenate([roots, (children + np.repeat(roots, counts)[:, None])[splits].ravel()])

    first_child = np.empty(len(left), np.uint32)
    first_child[order] = np.arange(len(order))
    first_child[splits] = len(trees) + 2 * np.arange(len(splits))
    split_slots = 2 * concatenate_field("feature") + 1 - concatenate_field("missing_go_to_left")
    slots = np.where(left >= 0, split_slots, 2 * input_count)
    # scikit-learn compares float32 inputs with float64 thresholds; rounding down is equivalent.
    thresholds = np.where(left >= 0, concatenate_field("threshold"), np.inf)[order]
    thresholds = thresholds.clip(max=float(np.finfo(np.float32).max))
    rounded = thresholds.astype(np.float32)
    is_rounded_up = rounded > thresholds
    rounded[is_rounded_up] = np.nextafter(rounded[is_rounded_up], np.float32(-np.inf))

    nodes = np.zeros(len(order), NODE_DTYPE)
    nodes["slot"], nodes["threshold"], nodes["left"] = slots[order], rounded, first_child[order]
    return nodes, concatenate_field("value").ravel()[order]


def _rank_thresholds(nodes: np.ndarray, input_count: int) -> list[Floats32]:
    """Set the ranks in `nodes`, shape (n_nodes,); return each input's sorted, unique thresholds."""
    splits = np.flatnonzero(nodes["slot"] < 2 * input_count)
    input_indices = nodes["slot"][splits] // 2
    boundaries = np.bincount(input_indices, minlength=input_count).cumsum()
    thresholds = []
    for group in np.split(splits[np.argsort(input_indices)], boundaries)[:input_count]:
        unique, nodes["rank"][group] = np.unique(nodes["threshold"][group], return_inverse=True)
        thresholds.append(unique)
    return thresholds
