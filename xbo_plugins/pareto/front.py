"""The configurations that every objective measured, their front and its knee."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.errors import SourceError
from xbo_adapters.space.encoding import label_unique_rows
from xbo_plugins.pareto.settings import SETTINGS
from xbo_plugins.search.problem import Problem, complete_vector


@dataclass(frozen=True, eq=False)
class RankedTrials:
    """Distinct configurations with k scores each, by Pareto rank and then by the first score.

    Attributes:
        vectors: Deactivated vectors, shape (n, d).
        scores: Mean scores, shape (n, k).
        front_count: The number of leading rows that no row dominates.
    """

    vectors: Floats
    scores: Floats
    front_count: int

    @classmethod
    def from_problems(cls, problems: Sequence[Problem]) -> Self:
        """Rank the configurations that all `problems`, one for each objective, have observed.

        Raises:
            SourceError: If there is none.
        """
        from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

        stacked = np.vstack([problem.observed for problem in problems])
        first_rows, labels = label_unique_rows(stacked)
        scores = np.full((len(first_rows), len(problems)), np.nan)
        columns = np.repeat(range(len(problems)), [len(problem.observed) for problem in problems])
        scores[labels, columns] = np.concatenate([problem.observed_scores for problem in problems])
        if not (is_complete := np.isfinite(scores).all(axis=1)).any():
            names = [problem.objective.name for problem in problems]
            raise SourceError(
                f"No completed trial has a finite value for each of {names}. Record all of them "
                "in every trial, or choose other objectives."
            )
        vectors, scores = stacked[first_rows[is_complete]], scores[is_complete]
        # Rows beyond these fronts share the last rank.
        fronts, ranks = NonDominatedSorting().do(
            -scores,
            return_rank=True,
            n_fronts=SETTINGS.max_dominated_trials + 1,
        )
        order = np.lexsort((-scores[:, 0], ranks))
        return cls(vectors[order], scores[order], len(fronts[0]))

    @property
    def front_scores(self) -> Floats:
        """The scores of the front, shape (front_count, k)."""
        return self.scores[: self.front_count]

    @cached_property
    def normalized_regrets(self) -> Floats:
        """The front's scores from 0 at its best to 1 at its worst, shape (front_count, k)."""
        scores = self.front_scores
        extents = np.ptp(scores, axis=0)
        return (scores.max(axis=0) - scores) / np.where(extents > 0, extents, 1.0)

    def find_knee(self) -> int:
        """Return the row of the front that is farthest beyond the plane through its extremes.

        A straight or concave front has no such row, and gives the one nearest to the ideal point.
        """
        regrets = self.normalized_regrets
        sums, tolerance = regrets.sum(axis=1), 1e-9
        if sums.min() < sums[regrets.argmin(axis=0)].min() - tolerance:
            return int(sums.argmin())
        return int(np.linalg.norm(regrets, axis=1).argmin())

    def compute_hypervolume(self) -> float | None:
        """See `ParetoExplanation.hypervolume`."""
        from pymoo.indicators.hv import HV

        regrets = self.normalized_regrets
        if regrets.shape[1] > SETTINGS.max_hypervolume_objectives or not regrets.any(axis=0).all():
            return None
        return float(HV(ref_point=np.ones(regrets.shape[1]))(regrets))

    def select_front_rows(self, count: int) -> Ints:
        """Return at most `count` evenly spaced rows of the front."""
        return np.unique(np.linspace(0, self.front_count - 1, count).round().astype(int))

    def fill_rows(self, rows: Ints, problem: Problem) -> Floats:
        """Return `rows`, shape (m,), as allowed, filled vectors of shape (m, d).

        An inactive column takes its value in the best-ranked trial that has one, so that a changed
        parent leads to a tried part of its branch.
        """
        is_active = ~np.isnan(self.vectors)
        tried = self.vectors[is_active.argmax(axis=0), np.arange(is_active.shape[1])]
        fallback = np.where(is_active.any(axis=0), tried, problem.baseline)
        return np.array(
            [complete_vector(problem.encoding, x, fallback) for x in self.vectors[rows]]
        )


def compute_extents(scores: Floats, front_count: int) -> Floats:
    """Compute the unit in which an objective's effects are compared with a threshold.

    Args:
        scores: Ranked scores, shape (n, k).
        front_count: The number of leading rows that form the front.

    Returns:
        The distance from the best score to the front's worst, shape (k,). A short front counts
        as reaching the median trial. Infinite for a constant objective.
    """
    worst = np.minimum(scores[:front_count].min(axis=0), np.median(scores, axis=0))
    extents = scores.max(axis=0) - worst
    extents = np.where(extents > 0, extents, np.ptp(scores, axis=0))
    return np.where(extents > 0, extents, np.inf)
