"""One of two compared searches, and its loss along each hyperparameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.space.axis import Axis, NumberAxis
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.comparison import spaces
from xbo_plugins.comparison.settings import SETTINGS
from xbo_plugins.hypershap.samples import compute_central_intervals
from xbo_plugins.results.comparison import RegretCurve
from xbo_plugins.surrogates.fitting import SurrogateFit
from xbo_plugins.tntrules.boxes import enclose_coordinates
from xbo_plugins.tntrules.evidence import find_supported_box
from xbo_plugins.tntrules.rounding import build_range
from xbo_plugins.tntrules.scale import RuleEvaluator
from xbo_plugins.uncertainty.estimates import GameEstimator
from xbo_plugins.uncertainty.sampling import sample_inflated_scores


class _Curve(NamedTuple):
    """A `RegretCurve`, and the coordinate of its best value, shape (1,)."""

    result: RegretCurve
    optimum: Floats


@dataclass(frozen=True, eq=False)
class FittedSearch:
    """One side of a comparison.

    Attributes:
        estimator: Its games, on a fitted surrogate.
        best: Its best trial as an allowed, filled vector, shape (d,).
    """

    estimator: GameEstimator
    best: Floats

    @property
    def encoding(self) -> Encoding:
        """Its space."""
        return self.estimator.problem.encoding

    @property
    def fit(self) -> SurrogateFit:
        """Its fit."""
        assert self.estimator.fit is not None
        return self.estimator.fit

    @cached_property
    def scale(self) -> float:
        """The distance from a typical configuration's score to the best, in objective units."""
        return self.fit.training.typical_regret or float(np.finfo(float).tiny)

    @cached_property
    def curves(self) -> dict[str, _Curve]:
        """The curve of each hyperparameter that is active in `best`."""
        encoding, lines = self.encoding, {}
        is_active = ~np.isnan(encoding.deactivate(self.best[None])[0])
        for column in filter(is_active.__getitem__, encoding.players):
            grid = np.union1d(
                encoding.axes[column].build_grid(SETTINGS.grid_size), self.best[column]
            )
            points = np.tile(self.best, (len(grid), 1))
            points[:, column] = grid
            lines[column] = points[encoding.is_allowed(encoding.deactivate(points))]
        blocks = self.sample_groups(list(lines.values()))
        return {
            encoding.names[column]: self._build_curve(column, points[:, column], scores)
            for (column, points), scores in zip(lines.items(), blocks, strict=True)
        }

    @cached_property
    def _supported_box(self) -> Encoding:
        """The values that good trials span. Beyond them, a flat prediction is no evidence."""
        return find_supported_box(RuleEvaluator(self.estimator.problem), self.best, self.scale)

    def get_axis(self, name: str) -> Axis:
        """Return the axis of the hyperparameter `name`."""
        return self.encoding.axes[self.encoding.get_column(name)]

    def sample_groups(self, groups: Sequence[Floats]) -> list[Floats]:
        """Sample scores jointly: shape (n_draws, n) for each group of filled vectors (n, d)."""
        if not groups:
            return []
        scores = sample_inflated_scores(
            np.vstack(groups), self.estimator.problem, self.fit.posterior
        )
        return np.split(scores, np.cumsum(list(map(len, groups)))[:-1], axis=1)

    def adopt_vector(self, vector: Floats, other: "FittedSearch") -> Floats:
        """Convert a filled `vector` of `other` to this space; `best` supplies what it lacks."""
        active = other.encoding.deactivate(vector[None])
        transferred = spaces.transfer_vectors(active, other.encoding, self.encoding)[0]
        return spaces.fill_allowed(self.encoding, transferred, self.best)

    def _build_curve(self, column: int, grid: Floats, scores: Floats) -> _Curve:
        """Summarize `scores`, shape (n_draws, g), sampled at the coordinates `grid`, shape (g,)."""
        axis, medians = self.encoding.axes[column], np.median(scores, axis=0)
        index = int(medians.argmax())
        regrets = medians[index] - medians
        is_supported = self._supported_box.axes[column].contains(grid) | (grid == self.best[column])
        center = int(np.where(is_supported, regrets, np.inf).argmin())
        is_good = is_supported & (regrets <= regrets[center] + SETTINGS.good_regret * self.scale)
        if axis.is_ordered:
            segments = np.cumsum(~is_good)
            is_good &= segments == segments[center]
        good = grid[is_good]
        if isinstance(axis, NumberAxis) and axis.step is None:  # The ends lie between grid points.
            good = (good + np.array([[-0.5], [0.5]]) / (SETTINGS.grid_size - 1)).clip(0, 1).ravel()
        box = enclose_coordinates(self.encoding, self.encoding, {column: good})
        lows, highs = compute_central_intervals(scores[:, [index]] - scores).T
        curve = RegretCurve(
            values=tuple(axis.decode(grid)),
            regrets=tuple(regrets.tolist()),
            lows=tuple(np.minimum(lows, regrets).tolist()),
            highs=tuple(np.maximum(highs, regrets).tolist()),
            good_range=build_range(box.axes[column], grid[[center]], axis),
        )
        return _Curve(curve, grid[[index]])
