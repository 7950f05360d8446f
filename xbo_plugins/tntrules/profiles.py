"""Posterior samples of the score as one hyperparameter of a configuration varies."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_plugins.search.evaluator import vary_column
from xbo_plugins.tntrules.scale import RuleEvaluator
from xbo_plugins.tntrules.settings import PROFILE_SETTINGS


class Profile(NamedTuple):
    """The scores along one column's whole range.

    Attributes:
        grid: Increasing coordinates, shape (n,).
        means: The surrogate's scores, -inf where infeasible, shape (n,).
        draws: Joint samples of the scores, 0 where infeasible, shape (n_draws, n).
    """

    grid: Floats
    means: Floats
    draws: Floats


def sample_profiles(
    evaluator: RuleEvaluator, vector: Floats, columns: Iterable[int]
) -> dict[int, Profile]:
    """Sample the profile of each of `columns` through a filled `vector`, shape (d,).

    The surrogate drops a column whose effect is improbable, while the posterior stays uncertain.
    Without a posterior, the samples are independent draws from the surrogate's intervals.
    """
    problem, settings = evaluator.problem, PROFILE_SETTINGS
    grids = {
        column: problem.encoding.axes[column].build_grid(settings.n_points) for column in columns
    }
    if not grids:
        return {}
    points = np.vstack([vary_column(vector, column, grid) for column, grid in grids.items()])
    means, rng = evaluator.compute_scores(points), problem.create_rng("rules: profiles")
    is_finite = np.isfinite(means)
    vectors = problem.encoding.deactivate(points[is_finite])
    draws = np.zeros((settings.n_draws, len(points)))
    if len(vectors) and problem.posterior:
        samples = problem.posterior.sample(vectors, settings.n_draws, rng)
        draws = draws[: len(samples)]
        draws[:, is_finite] = samples
    elif len(vectors):
        stds = problem.surrogate.predict(vectors).std
        draws[:, is_finite] = rng.normal(means[is_finite], stds, (len(draws), len(vectors)))
    offsets = np.cumsum([len(grid) for grid in grids.values()])[:-1]
    parts = grids.values(), np.split(means, offsets), np.split(draws, offsets, axis=1)
    return dict(zip(grids, map(Profile, *parts), strict=True))
