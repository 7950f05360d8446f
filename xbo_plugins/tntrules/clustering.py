"""The explanation set, its cluster tree, and pruning (sections 4.1 to 4.3 of the paper)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.protocols import Prediction
from xbo_plugins.search.evaluator import ScoreEvaluator
from xbo_plugins.surrogates.data import encode_features
from xbo_plugins.tntrules.options import RuleOptions
from xbo_plugins.tntrules.settings import CLUSTERING_SETTINGS


class ExplanationSet(NamedTuple):
    """Feasible samples with their predictions.

    Attributes:
        vectors: Filled vectors, shape (n, d).
        prediction: Their finite predictions, shape (n,).
    """

    vectors: Floats
    prediction: Prediction


def build_explanation_set(evaluator: ScoreEvaluator, filled: Floats) -> ExplanationSet:
    """Predict `filled` vectors, shape (n, d), and drop those without a finite prediction."""
    prediction = evaluator.predict(filled)
    is_finite = np.isfinite(prediction.mean)
    return ExplanationSet(filled[is_finite], Prediction(*(row[is_finite] for row in prediction)))


@dataclass(frozen=True, eq=False)
class ClusterTree:
    """A dendrogram that any threshold prunes in one comparison. Nodes are numbered as in SciPy.

    Attributes:
        order: Sample indices, ordered so that every node's are contiguous, shape (n,).
        starts: Offset of each node's samples in `order`, shape (2n - 1,).
        sizes: Number of samples in each node, shape (2n - 1,).
        heights: Each node's pruning criterion, normalized to [0, 1], shape (2n - 1,).
        min_ancestor_heights: Minimum height among each node's ancestors, shape (2n - 1,).
    """

    order: Ints
    starts: Ints
    sizes: Ints
    heights: Floats
    min_ancestor_heights: Floats

    def select_nodes(self, threshold: float) -> Ints:
        """Prune the tree: return the first node at or below `threshold` on each root path."""
        return np.flatnonzero((self.heights <= threshold) & (self.min_ancestor_heights > threshold))

    def get_members(self, node: int) -> Ints:
        """Return the indices of the samples in `node`."""
        return self.order[self.starts[node] : self.starts[node] + self.sizes[node]]


def cluster_samples(
    evaluator: ScoreEvaluator, samples: ExplanationSet, options: RuleOptions
) -> ClusterTree:
    """Cluster at least two `samples` by position, predicted mean and predictive uncertainty."""
    encoding, prediction = evaluator.encoding, samples.prediction
    positions = encode_features(encoding, encoding.deactivate(samples.vectors), encoding.players)
    # Normalized by the spread of the means, so that the result is invariant to objective units.
    outputs = np.column_stack([prediction.mean - prediction.mean.mean(), prediction.std])
    outputs /= np.abs(outputs[:, 0]).max() or 1.0
    points = np.hstack([positions, outputs])
    points = points[:, points.std(axis=0) > CLUSTERING_SETTINGS.min_feature_std]
    points = (points - points.mean(axis=0)) / points.std(axis=0)
    if options.distance == "mahalanobis":
        points = _whiten_points(points)
    linkage = hierarchy.linkage(_compute_distances(points), options.linkage)
    return _build_tree(linkage, outputs[:, 0], options.pruning)


def _whiten_points(points: Floats) -> Floats:
    """Transform centered `points`, shape (n, k), to identity covariance, shape (n, rank)."""
    eigenvalues, eigenvectors = np.linalg.eigh(points.T @ points / len(points))
    nonzero = eigenvalues > CLUSTERING_SETTINGS.min_eigenvalue_ratio * eigenvalues.max(initial=0)
    return points @ (eigenvectors[:, nonzero] / np.sqrt(eigenvalues[nonzero]))


def _compute_distances(points: Floats) -> Floats:
    """Return the condensed Euclidean distances of `points`, shape (n, k).

    One matrix product is faster than `pdist` for large k.
    """
    norms = np.sum(points**2, axis=1)
    squared = squareform(norms[:, None] + norms - 2 * points @ points.T, checks=False)
    # Rounding makes ties exact, so that floating-point error cannot reorder the merges.
    return np.sqrt(np.maximum(squared, 0).round(CLUSTERING_SETTINGS.distance_decimals))


def _build_tree(linkage: Floats, means: Floats, pruning: str) -> ClusterTree:
    """Build the tree from SciPy's `linkage`, shape (n - 1, 4), and sample `means`, shape (n,)."""
    count = len(means)
    children = linkage[:, :2].astype(int).tolist()
    sizes = np.concatenate([np.ones(count), linkage[:, 3]]).astype(np.intp)
    starts = np.zeros(len(sizes), np.intp)
    top_down = [(count + merge, *children[merge]) for merge in reversed(range(count - 1))]
    for node, left, right in top_down:
        starts[left], starts[right] = starts[node], starts[node] + sizes[left]
    order = np.argsort(starts[:count])

    if pruning == "variance":
        sums = np.cumsum(np.pad(means[order, None] ** [1, 2], ((1, 0), (0, 0))), axis=0)
        first_moment, second_moment = (sums[starts + sizes] - sums[starts]).T / sizes
        heights = np.where(sizes > 1, np.maximum(second_moment - first_moment**2, 0), 0)
    else:
        heights = np.concatenate([np.zeros(count), linkage[:, 2]])
    heights /= heights.max() or 1.0

    min_heights = np.full(len(sizes), np.inf)
    for node, left, right in top_down:
        min_heights[left] = min_heights[right] = min(min_heights[node], heights[node])
    return ClusterTree(order, starts, sizes, heights, min_heights)
