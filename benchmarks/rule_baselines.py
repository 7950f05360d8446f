"""Baseline box finders. Each returns a restricted `Encoding` and its predicted score interval.

The tree and PRIM learn from the surrogate's predictions at the trials and at uniform samples.
"""

from dataclasses import replace

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from xbo_plugins.surrogates.data import encode_features
from xbo_plugins.tntrules.boxes import compute_volume, enclose_coordinates
from xbo_plugins.tntrules.rounding import build_range

_SAMPLE_COUNT = 1000
_MIN_POINTS = 20


def find_top_decile_box(problem):
    """Return the box around the best 10% of the trials."""
    best = np.argsort(-problem.observed_scores)[: max(2, len(problem.observed) // 10)]
    scores = problem.observed_scores[best]
    return _enclose_vectors(problem, problem.observed[best]), (scores.min(), scores.max())


def find_tree_leaf_box(problem):
    """Return the box around the best leaf of a regression tree."""
    vectors, prediction = _build_explanation_set(problem)
    points = encode_features(problem.encoding, vectors, problem.encoding.players)
    tree = DecisionTreeRegressor(min_samples_leaf=_MIN_POINTS, random_state=0)
    fitted = tree.fit(points, prediction.mean).predict(points)
    return _build_box_and_outcome(problem, vectors, prediction, fitted == fitted.max())


def find_prim_box(problem):
    """Friedman and Fisher's patient rule induction: peel 10% at a time to raise the mean."""
    vectors, prediction = _build_explanation_set(problem)
    points = encode_features(problem.encoding, vectors, problem.encoding.players)
    is_inside = np.ones(len(points), bool)
    while True:
        peels = []
        for column in np.hstack([points, -points]).T:
            remaining = is_inside & (column > np.quantile(column[is_inside], 0.1))
            if remaining.sum() >= _MIN_POINTS:
                gain = prediction.mean[remaining].mean() - prediction.mean[is_inside].mean()
                peels.append((gain / (is_inside.sum() - remaining.sum()), remaining))
        gain, remaining = max(peels, key=lambda peel: peel[0], default=(0, is_inside))
        if gain <= 0:
            return _build_box_and_outcome(problem, vectors, prediction, is_inside)
        is_inside = remaining


METHODS = {
    "decision tree": find_tree_leaf_box,
    "PRIM": find_prim_box,
    "best 10% of trials": find_top_decile_box,
}


def build_baseline_rule(explainer, method):
    """Wrap a method's box and outcome in a `Rule` for `narrow`. The other fields are arbitrary."""
    problem = explainer.problem
    box, outcome = method(problem)
    return replace(
        explainer.rules()[0],
        terms=tuple(build_range(axis, axis.build_grid(2), axis) for axis in box.axes),
        outcome=problem.objective.to_range(*outcome),
        coverage=compute_volume(box, problem.encoding),
    )


def _build_explanation_set(problem):
    encoding = problem.encoding
    uniform = encoding.deactivate(encoding.sample(_SAMPLE_COUNT, np.random.default_rng(0)))
    vectors = np.vstack([uniform, problem.observed])
    return vectors, problem.surrogate.predict(vectors)


def _build_box_and_outcome(problem, vectors, prediction, is_inside):
    outcome = prediction.low[is_inside].min(), prediction.high[is_inside].max()
    return _enclose_vectors(problem, vectors[is_inside]), outcome


def _enclose_vectors(problem, vectors):
    active_values = {column: values[~np.isnan(values)] for column, values in enumerate(vectors.T)}
    coordinates = {column: values for column, values in active_values.items() if len(values)}
    return enclose_coordinates(problem.encoding, problem.encoding, coordinates)
