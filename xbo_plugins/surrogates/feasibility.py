"""A model of the regions in which trials fail, separate from the model of the scores.

Fitting one GP to the discontinuity at a failure boundary would degrade its predictions on the
feasible side. Games and rules use this one model, so they agree on which regions are unsafe.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.protocols import Prediction
from xbo_adapters.space.encoding import is_among_rows
from xbo_plugins.surrogates.data import TrainingData
from xbo_plugins.surrogates.failures import FailureDiagnosis
from xbo_plugins.surrogates.gp.fit import fit_parameters
from xbo_plugins.surrogates.gp.kernel import InputLayout
from xbo_plugins.surrogates.gp.paths import PathSampler
from xbo_plugins.surrogates.gp.posterior import GaussianProcess
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS, WarpPrior


@dataclass(frozen=True)
class FeasibilitySettings:
    """Constants of the feasibility model. All are heuristics, not tuned.

    The reference rate is the success rate near the best trials, which random failures may keep
    below 1.

    Attributes:
        best_divisor: The best 1/this of the valid trials define the reference rate.
        reference_quantile: The quantile of their success rates that is the reference rate.
        min_reference_rate: Lower bound of the reference rate.
        infeasible_fraction: At this fraction of the reference rate, the penalty is complete.
        safe_fraction_range: Bounds of the fraction at which the penalty vanishes. Within them, it
            is the lowest rate of any best trial. The lower bound limits the penalty's slope.
        min_safety: A vector is unsafe if a pessimistic success rate gives it a lower safety. Just
            below 1, so that rules exclude every region in which games see a penalty, plus a
            margin where the failure boundary is uncertain.
        label_warp_prior: Distant, fixed asymptotes, which make the warp of the labels linear.
    """

    best_divisor: int = 4
    reference_quantile: float = 0.75
    min_reference_rate: float = 0.1
    infeasible_fraction: float = 0.4
    safe_fraction_range: tuple[float, float] = (0.5, 0.75)
    min_safety: float = 0.99
    label_warp_prior: WarpPrior = ((5.0, 1e-3), (5.0, 1e-3))


FEASIBILITY_SETTINGS = FeasibilitySettings()


@dataclass(frozen=True, eq=False)
class FeasibilityModel:
    """Predicts safety: 0 where a trial is not expected to complete, up to 1 where it is.

    Attributes:
        success_gp: A regression of the success rate, on labels 0 and 1.
        score_gp: The GP of the valid scores.
        infeasible_rate: The success rate at and below which safety is 0.
        safe_rate: The success rate at and above which safety is 1.
        failure_score: See `FailureDiagnosis.failure_score`.
    """

    success_gp: GaussianProcess
    score_gp: GaussianProcess
    infeasible_rate: float
    safe_rate: float
    failure_score: float | None

    @property
    def relevant_columns(self) -> tuple[int, ...]:
        """The columns on which the success rate depends; all players if none is identified."""
        columns, weights = tuple(self.success_gp.layout.axes), self.success_gp.kernel.weights
        return tuple(column for index, column in enumerate(columns) if weights[index]) or columns

    def is_unsafe(self, vectors: Floats) -> Bools:
        """See `Feasibility.is_unsafe`. A training configuration with a valid score is safe."""
        prediction = self.success_gp.predict(vectors)
        rates = (prediction.mean + prediction.low) / 2  # One standard deviation below the mean.
        is_unsafe = self.to_safety(rates) < FEASIBILITY_SETTINGS.min_safety
        if is_unsafe.any():
            is_unsafe[is_unsafe] = ~self._has_valid_score(vectors[is_unsafe])
        return is_unsafe

    def predict_safety(self, vectors: Floats) -> Floats:
        """Predict the safety in [0, 1], shape (n,), of `vectors` (n, d)."""
        return self.to_safety(self.success_gp.predict_mean(vectors))

    def sample_safety(self, vectors: Floats, n_draws: int, rng: np.random.Generator) -> Floats:
        """Sample the safety of `vectors` (n, d), shape (n_draws, n); 1 at a completed trial."""
        rates = self._sampler.sample_scores(vectors, n_draws, rng)
        return np.where(self._has_valid_score(vectors), 1.0, self.to_safety(rates))

    def to_safety(self, rates: Floats) -> Floats:
        """Map success `rates` of any shape linearly to safety in [0, 1]."""
        width = self.safe_rate - self.infeasible_rate
        return np.clip((rates - self.infeasible_rate) / width, 0.0, 1.0)

    def penalize_scores(self, scores: Floats, safety: Floats) -> Floats:
        """Interpolate from the worst valid score, at safety 0, to `scores`, at safety 1.

        The interpolation is on the latent scale. Otherwise one outlying score would turn a small
        risk into a large loss. At safety 0, a measured `failure_score` takes precedence.

        Args:
            scores: Scores of any shape.
            safety: Values in [0, 1], of the same shape.

        Returns:
            Penalized scores, of the same shape.
        """
        warp, is_at_risk = self.score_gp.warp, safety < 1
        min_latent = warp.to_latent(np.array(warp.min_score))
        latent = warp.to_latent(np.clip(scores[is_at_risk], warp.min_score, warp.max_score))
        result = scores.copy()
        result[is_at_risk] = warp.to_scores(min_latent + safety[is_at_risk] * (latent - min_latent))
        if self.failure_score is not None:
            result[safety == 0] = self.failure_score
        return result

    @cached_property
    def _sampler(self) -> PathSampler:
        return PathSampler([self.success_gp])

    def _has_valid_score(self, vectors: Floats) -> Bools:
        """Return a mask, shape (n,), of the `vectors` (n, d) that `score_gp` was trained on."""
        return is_among_rows(vectors, self.score_gp.training.vectors)


def fit_feasibility_model(
    observations: TrainingData, failures: FailureDiagnosis, score_gp: GaussianProcess, seed: int
) -> FeasibilityModel:
    """Fit the success rate, and calibrate its thresholds on the best trials.

    Args:
        observations: All n aggregated trials, with or without a valid score.
        failures: Marks the configuration-dependent failures. Other trials without a score are
            ignored.
        score_gp: The GP of the valid scores.
        seed: Seed of the subsampling.
    """
    settings, is_failure = FEASIBILITY_SETTINGS, failures.is_config_dependent
    is_valid = np.isfinite(observations.scores) & ~is_failure
    labels = replace(
        observations,
        scores=is_valid.astype(float),
        repeat_counts=np.ones(len(is_valid), int),
        score_stds=np.zeros(len(is_valid)),
    ).select_rows(is_valid | is_failure)
    labels = labels.subsample_rows(GP_SETTINGS.max_rows, seed, np.flatnonzero(labels.scores == 0))
    layout = InputLayout.from_training_data(labels)
    parameters = fit_parameters(labels, layout, settings.label_warp_prior)
    success_gp = GaussianProcess(labels, layout, *parameters.build_kernel())

    valid = score_gp.training
    best_rows = np.argsort(-valid.scores)[: len(valid) // settings.best_divisor + 1]
    rates = success_gp.predict_mean(valid.vectors[best_rows])
    reference = float(
        np.clip(np.quantile(rates, settings.reference_quantile), settings.min_reference_rate, 1.0)
    )
    safe_rate = float(np.clip(rates.min() / reference, *settings.safe_fraction_range) * reference)
    return FeasibilityModel(
        success_gp,
        score_gp,
        settings.infeasible_fraction * reference,
        safe_rate,
        failures.failure_score,
    )


@dataclass(frozen=True, eq=False)
class FailurePenalizedSurrogate:
    """The GP of the valid scores, with the worst valid score in infeasible regions.

    Attributes:
        feasibility: The feasibility model, which includes that GP.
    """

    feasibility: FeasibilityModel

    @property
    def ignored_columns(self) -> frozenset[int]:
        """See `IgnoresColumns.ignored_columns`."""
        model = self.feasibility
        return model.score_gp.ignored_columns & model.success_gp.ignored_columns

    def predict_mean(self, vectors: Floats) -> Floats:
        """See `Surrogate.predict_mean`."""
        model = self.feasibility
        return model.penalize_scores(
            model.score_gp.predict_mean(vectors), model.predict_safety(vectors)
        )

    def predict(self, vectors: Floats) -> Prediction:
        """See `Surrogate.predict`."""
        model, safety = self.feasibility, self.feasibility.predict_safety(vectors)
        return Prediction(
            *(model.penalize_scores(scores, safety) for scores in model.score_gp.predict(vectors))
        )

    def predict_along_axis(self, vectors: Floats, column: int, grid: Floats) -> Floats:
        """See `SupportsAxisSweep.predict_along_axis`."""
        model = self.feasibility
        return model.penalize_scores(
            model.score_gp.predict_along_axis(vectors, column, grid),
            model.to_safety(model.success_gp.predict_along_axis(vectors, column, grid)),
        )

    def predict_coalitions(
        self, vectors: Floats, baseline: Floats, group_indices: Ints, group_count: int
    ) -> Floats:
        """See `PredictsCoalitions.predict_coalitions`."""
        model, arguments = self.feasibility, (vectors, baseline, group_indices, group_count)
        return model.penalize_scores(
            model.score_gp.predict_coalitions(*arguments),
            model.to_safety(model.success_gp.predict_coalitions(*arguments)),
        )
