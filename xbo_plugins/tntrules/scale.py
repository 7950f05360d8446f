"""The score scale of a problem, and its trials as rule mining uses them.

Scores are maximized and in objective units. A *filled* vector has a coordinate in every column;
a *deactivated* one has NaN in its inactive columns. Vectors with the same active columns are in
one *branch*.
"""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.protocols import Prediction
from xbo_adapters.space.axis import Axis, NumberAxis
from xbo_adapters.space.encoding import fill_inactive
from xbo_plugins.search.evaluator import ScoreEvaluator
from xbo_plugins.search.problem import Problem
from xbo_plugins.surrogates.base import Feasibility
from xbo_plugins.tntrules.settings import BOX_SETTINGS, SCALE_SETTINGS


class _GuardedFeasibility:
    """Extends a feasibility model's unsafe region over most of the gap to the nearest success.

    The true boundary may lie anywhere in that gap, and a rule should be safe wherever it is.

    Args:
        model: The fitted model.
        problem: Gives the failed and the successful trials.
    """

    def __init__(self, model: Feasibility, problem: Problem) -> None:
        self.relevant_columns, self.predict_safety = model.relevant_columns, model.predict_safety
        self._model = model
        # A failure that the model does not explain occurred by chance.
        failed = problem.failed[model.is_unsafe(problem.failed)]
        self._trees = [KDTree(self._to_points(rows)) for rows in (failed, problem.observed)]

    def is_unsafe(self, vectors: Floats) -> Bools:
        """See `Feasibility.is_unsafe`."""
        to_failure, to_success = (tree.query(self._to_points(vectors))[0] for tree in self._trees)
        is_near_failure = to_failure < BOX_SETTINGS.min_failure_distance_ratio * to_success
        return self._model.is_unsafe(vectors) | is_near_failure

    def _to_points(self, vectors: Floats) -> Floats:
        return np.nan_to_num(vectors[:, self.relevant_columns], nan=-1.0)


class RuleEvaluator(ScoreEvaluator):
    """A `ScoreEvaluator` that excludes infeasible regions and relates scores to the trials.

    Attributes:
        trials: Deactivated vectors of the trials in the space, best first, shape (n_trials, d).
        trial_scores: Their scores, shape (n_trials,).
    """

    def __init__(self, problem: Problem) -> None:
        feasibility = problem.feasibility
        if (
            feasibility
            and len(problem.failed)
            and len(problem.observed)
            and len(feasibility.relevant_columns) <= BOX_SETTINGS.max_guarded_columns
        ):
            feasibility = _GuardedFeasibility(feasibility, problem)
        super().__init__(problem, feasibility=feasibility)
        scores = problem.observed_scores
        is_inside = self.encoding.contains(problem.observed)
        order = np.argsort(-scores[is_inside], kind="stable")
        self.trials = problem.observed[is_inside][order]
        self.trial_scores = scores[is_inside][order]

    @cached_property
    def uniform_samples(self) -> Floats:
        """Filled vectors drawn uniformly from the space, shape (n_uniform_samples, d)."""
        rng = self.problem.create_rng("rules: samples")
        return self.encoding.sample(SCALE_SETTINGS.n_uniform_samples, rng)

    @cached_property
    def uniform_scores(self) -> Floats:
        """The scores of `uniform_samples`, -inf where infeasible, shape (n_uniform_samples,)."""
        return self.compute_scores(self.uniform_samples)

    @cached_property
    def hazards(self) -> Floats:
        """Deactivated vectors of the failures and the outliers, shape (n, d)."""
        problem = self.problem
        return np.vstack([problem.failed, problem.observed[list(problem.outlier_indices)]])

    def snap_vectors(self, vectors: Floats) -> Floats:
        """Return the allowed coordinates nearest to `vectors`, shape (..., d)."""
        snapped = np.clip(vectors, *self._spans)
        for column, axis in enumerate(self.encoding.axes):
            if axis.size < np.inf:
                snapped[..., column] = axis.snap_coordinates(vectors[..., column])
        return snapped

    def fill_inactive(self, vectors: Floats) -> Floats:
        """Fill deactivated `vectors`, shape (d,) or (n, d), with the baseline's coordinates."""
        return fill_inactive(vectors, self._fill_values)

    def find_branch_trials(self, vector: Floats) -> Ints:
        """Return the rows of `trials` in the branch of a filled `vector`, shape (d,)."""
        return np.flatnonzero((self._trial_branches == self.get_active_mask(vector)).all(axis=1))

    def get_observed_score(self, vector: Floats) -> float:
        """Return the score of the trial at a filled `vector`, shape (d,); -inf if there is none."""
        deactivated = self.encoding.deactivate(vector[None])[0]
        rows, atol = np.arange(len(self.trials)), BOX_SETTINGS.coordinate_atol
        for column in self.encoding.players:
            rows = rows[np.isclose(self.trials[rows, column], deactivated[column], 0, atol, True)]
            if not len(rows):
                return -np.inf
        return float(self.trial_scores[rows[0]])

    def compute_lower_confidence_bound(self, prediction: Prediction) -> Floats:
        """Compute the lower prediction bound, less any predicted gain over the best trial.

        Without that penalty, an optimistic surrogate would move rules into unvisited regions.

        Args:
            prediction: Two-sigma predictions, shape (n,).

        Returns:
            Conservative scores, shape (n,).
        """
        best_score = self.trial_scores[0] if len(self.trials) else np.inf
        mean, low, _ = prediction
        # In this order, exact predictions above `best_score` tie exactly, in any objective units.
        with np.errstate(invalid="ignore"):
            return np.where(mean > best_score, best_score + (low - mean), low)

    def predict_lower_confidence_bound(self, filled: Floats) -> Floats:
        """Apply `compute_lower_confidence_bound` to `filled` vectors, shape (n, d)."""
        return self.compute_lower_confidence_bound(self.predict(filled))

    def compute_scale(self, best_score: float) -> float:
        """Return the gap from `best_score` to a typical score; 0 if the surrogate is flat."""
        if not len(self._quantiles):
            return 0.0
        scale = float(np.max((best_score - self._quantiles) * SCALE_SETTINGS.quantile_weights))
        return scale if scale > SCALE_SETTINGS.flat_rtol * abs(best_score) else 0.0

    def get_tolerance_scale(self, anchor: Floats, scale: float) -> float:
        """Return the score gap of which the `tolerance` option is a fraction.

        This is `scale`, or less if most trials are near the best. If bad configurations score
        extremely low, a tenth of the scale would admit a box that is far worse than the median
        trial, both of the search and of the anchor's branch.

        Args:
            anchor: Filled vector, shape (d,).
            scale: Result of `compute_scale`.
        """
        if not len(self.trials):
            return scale
        groups = self.trial_scores, self.trial_scores[self.find_branch_trials(anchor)]
        gap = self.trial_scores[0] - min(np.median(scores) for scores in groups if len(scores))
        min_scale = SCALE_SETTINGS.min_tolerance_scale * scale
        return float(np.clip(SCALE_SETTINGS.trial_gap_factor * gap, min_scale, scale))

    def compute_finite_scores(self, filled: Floats) -> Floats:
        """Return the scores of the feasible ones of `filled`, shape (n, d), in their order."""
        scores = self.compute_scores(filled)
        return scores[np.isfinite(scores)]

    @cached_property
    def _quantiles(self) -> Floats:
        scores = self.uniform_scores[np.isfinite(self.uniform_scores)]
        return np.quantile(scores, SCALE_SETTINGS.quantiles) if len(scores) else scores

    @cached_property
    def _spans(self) -> Floats:
        """The lowest and highest allowed coordinates, shape (2, d)."""
        return np.array([get_ends(axis) for axis in self.encoding.axes]).T

    @cached_property
    def _trial_branches(self) -> Bools:
        return self.get_active_mask(self.fill_inactive(self.trials))

    @cached_property
    def _fill_values(self) -> Floats:
        """The baseline, projected into the space in case that has been restricted."""
        return self.snap_vectors(self.problem.baseline)


def get_ends(axis: Axis) -> Floats:
    """Return the lowest and highest allowed coordinates of `axis`, shape (2,)."""
    if isinstance(axis, NumberAxis) and axis.step is None:
        return np.array(axis.span)
    return axis.build_grid(2)[[0, -1]]


def compute_gain_std(current: Prediction, candidate: Prediction) -> Floats:
    """Compute the standard deviation of `candidate.mean - current.mean`.

    Assumes independent errors, which overestimates it for nearby points.

    Args:
        current: Two-sigma prediction at the current configuration, shape (1,).
        candidate: Two-sigma predictions, shape (n_candidates,).

    Returns:
        Standard deviations in objective units, shape (n_candidates,).
    """
    with np.errstate(invalid="ignore"):
        return np.hypot(current.high - current.mean, candidate.mean - candidate.low) / 2


def compute_relevance(gaps: Floats, scale: float) -> Floats:
    """Compute the relevance of regions: 1 at the best score, 0.6 a tenth of the scale below it.

    Args:
        gaps: Distance from each region's best score to the overall best, shape (n,).
        scale: The score scale.

    Returns:
        Relevances, shape (n,).
    """
    return np.exp(-0.5 * (gaps / (SCALE_SETTINGS.relevance_width * scale)) ** 2)
