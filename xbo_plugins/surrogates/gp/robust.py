"""Fits the GP under a contaminated likelihood, in which any trial may be an outlier.

An outlier is a poor score that the other trials do not explain, such as a run that diverged. It
keeps its status and its measured value, but does not inform this GP. Where extreme outliers depend
on the configuration, the feasibility model predicts them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import t as student_t

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.encoding import is_among_rows
from xbo_plugins.surrogates.base import ScoreBounds
from xbo_plugins.surrogates.data import TrainingData, encode_features
from xbo_plugins.surrogates.failures import find_concentrated_rows
from xbo_plugins.surrogates.gp.fit import GPParameters, fit_parameters
from xbo_plugins.surrogates.gp.kernel import InputLayout
from xbo_plugins.surrogates.gp.posterior import GaussianProcess


@dataclass(frozen=True)
class OutlierSettings:
    """Constants of the outlier mixture. Chosen on the development families.

    Attributes:
        prior_probability: Prior probability that a trial is an outlier.
        candidate_sigmas: A leave-one-out residual beyond this is tested by a refit without it.
            Outliers inflate the noise of the first fit, so this is lenient.
        misfit_fraction: An inlier's scale is at least this fraction of the typical regret, which
            covers features that a smooth model cannot fit.
        isolation_slope: That fraction's increase per unit of root mean square distance to the
            nearest other trial. Only a neighbor can contradict a poor score; an isolated one is
            more probably a real feature of the objective.
        degrees_of_freedom: Of an inlier's Student-t distribution.
        min_candidate_scales: A candidate's residual is at least this many inlier scales.
        max_fraction: If a larger fraction of the trials is moderately poor, that is the objective.
        min_inlier_count: Fewest trials that can contradict the others.
        max_rounds: Rounds of testing; a large outlier can mask a smaller one (time bound).
    """

    prior_probability: float = 0.02
    candidate_sigmas: float = 2.0
    misfit_fraction: float = 0.1
    isolation_slope: float = 4.0
    degrees_of_freedom: float = 3.0
    min_candidate_scales: float = 3.0
    max_fraction: float = 0.15
    min_inlier_count: int = 6
    max_rounds: int = 3


OUTLIER_SETTINGS = OutlierSettings()


def fit_robust_gp(
    training: TrainingData,
    baseline: Floats,
    score_bounds: ScoreBounds,
    warm_start: GPParameters | None,
) -> tuple[GaussianProcess, GPParameters, Bools]:
    """Fit a GP to the trials that are more probably inliers than outliers.

    Args:
        training: The n observations, ordered by `subsample_rows`.
        baseline: Deactivated, shape (1, d) or (0, d). Its score sets the scale of every gain, so
            neither it nor its region is ever an outlier.
        score_bounds: Bounds of the GP's predictions.
        warm_start: A fit to similar trials.

    Returns:
        The GP, its parameters, and a mask of the outliers, shape (n,).
    """
    settings, layout = OUTLIER_SETTINGS, InputLayout.from_training_data(training)

    def fit_rows(mask: Bools, start: GPParameters | None) -> tuple[GaussianProcess, GPParameters]:
        """Fit the rows in `mask`, shape (n,)."""
        rows = training.select_rows(mask)
        parameters = fit_parameters(rows, layout, warm_start=start)
        return GaussianProcess(rows, layout, *parameters.build_kernel(), score_bounds), parameters

    def exclude_concentrated(mask: Bools) -> Bools:
        """Remove from `mask`, shape (n,), moderately poor scores that share a range or choice."""
        return mask & ~find_concentrated_rows(training, mask & ~is_extreme)

    is_outlier = np.zeros(len(training), bool)
    gp, parameters = fit_rows(~is_outlier, warm_start)
    is_baseline = is_among_rows(training.vectors, baseline)
    baseline_scores = (
        training.scores[is_baseline] if is_baseline.any() else gp.predict_mean(baseline)
    )
    is_extreme = (training.scores < training.tail_score) & (
        baseline_scores >= training.tail_score
    ).all()
    is_trusted = is_baseline | ~(training.is_measured | is_extreme)
    for _ in range(settings.max_rounds):
        # Once outliers are known to occur, any trial that is as poor needs no neighbor to be one.
        outlier_level = np.median(training.scores[is_outlier]) if is_outlier.any() else -np.inf
        is_as_poor = training.scores <= outlier_level
        is_candidate = is_as_poor | (training.scores < training.tail_score)
        is_candidate[~is_outlier] |= _find_candidates(gp)
        is_candidate = exclude_concentrated(is_candidate & ~is_trusted) | is_outlier
        if (is_candidate & ~is_extreme).mean() > settings.max_fraction:
            is_candidate = (is_extreme & ~is_trusted) | is_outlier
        if (
            is_candidate.sum() == is_outlier.sum()
            or (~is_candidate).sum() < settings.min_inlier_count
        ):
            break
        reduced_gp, reduced_parameters = fit_rows(~is_candidate, parameters)
        is_confirmed = is_candidate.copy()
        candidates = training.select_rows(is_candidate)
        misfits = _compute_misfits(candidates, training, ~is_as_poor[is_candidate])
        probabilities = _compute_outlier_probabilities(reduced_gp, candidates, misfits)
        is_confirmed[is_candidate] = probabilities > 0.5
        is_confirmed = exclude_concentrated(is_confirmed)
        if np.array_equal(is_confirmed, is_outlier):
            break
        is_outlier, gp, parameters = is_confirmed, reduced_gp, reduced_parameters
        if not np.array_equal(is_outlier, is_candidate):
            gp, parameters = fit_rows(~is_outlier, parameters)
    return gp, parameters, is_outlier


def _find_candidates(gp: GaussianProcess) -> Bools:
    """Mark the m training rows that are far below their leave-one-out prediction; shape (m,)."""
    settings, training = OUTLIER_SETTINGS, gp.training
    is_candidate = gp.coefficients / np.sqrt(gp.precision.diagonal()) < -settings.candidate_sigmas
    residuals = (gp.predict_leave_one_out() - training.scores)[is_candidate]
    misfits = _compute_misfits(training.select_rows(is_candidate), training)
    is_candidate[is_candidate] = residuals > settings.min_candidate_scales * misfits
    return is_candidate


def _compute_misfits(
    candidates: TrainingData, training: TrainingData, needs_neighbor: Bools | bool = True
) -> Floats:
    """Compute the minimum inlier scale of the k `candidates` among `training`.

    It grows with isolation where `needs_neighbor`. That mask and the result have shape (k,).
    """
    settings, encoding = OUTLIER_SETTINGS, training.encoding
    features = [
        np.column_stack(
            [encode_features(encoding, data.vectors, encoding.players), data.fidelities]
        )
        for data in (candidates, training)
    ]
    squares = cdist(*features, "sqeuclidean") / max(len(encoding.players), 1)
    # The nearest row is the candidate itself.
    distances = np.sqrt(np.sort(squares, axis=1)[:, :2].max(axis=1)) * needs_neighbor
    return training.typical_regret * (
        settings.misfit_fraction + settings.isolation_slope * distances
    )


def _compute_outlier_probabilities(
    gp: GaussianProcess, candidates: TrainingData, misfits: Floats
) -> Floats:
    """Compute the mixture's responsibilities for k candidates that the GP has not seen.

    An inlier is Student-t around the prediction, and an outlier is uniform down to its score.

    Args:
        gp: The fit without the candidates.
        candidates: The possible outliers.
        misfits: Their minimum inlier scales in objective units, shape (k,).

    Returns:
        Probabilities, shape (k,).
    """
    settings, band = OUTLIER_SETTINGS, gp.predict(candidates.vectors, candidates.fidelities)
    scales = np.sqrt(((band.mean - band.low) / 2) ** 2 + gp.noise_std**2 + misfits**2)
    residuals = np.maximum(band.mean - candidates.scores, 0)
    inlier = student_t.pdf(residuals, settings.degrees_of_freedom, 0, scales)
    widths = gp.warp.max_score - np.minimum(candidates.scores, gp.warp.min_score)
    return 1 / (1 + inlier * widths / settings.prior_probability)
