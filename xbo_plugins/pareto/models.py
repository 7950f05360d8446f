"""The model of one objective, on the scale on which it is compared with the others."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.objective import Objective
from xbo_adapters.run import Run
from xbo_plugins.pareto.settings import SETTINGS
from xbo_plugins.search.problem import Problem
from xbo_plugins.surrogates.base import Posterior
from xbo_plugins.surrogates.fitting import SurrogateFit, fit_surrogate
from xbo_plugins.uncertainty.estimates import GameEstimator
from xbo_plugins.uncertainty.sampling import sample_inflated_scores


@dataclass(frozen=True, eq=False)
class ObjectiveModel:
    """Predicts *model scores*: scores, or for a cost that spans a wide ratio, -log(value).

    A front extends over every magnitude of a cost such as the training time, whose noise and
    effects are multiplicative. The model in objective units cannot resolve its cheap end.

    Attributes:
        problem: The problem in model scores, with a random stream of its own.
        posterior: The distribution of the model scores.
        log: Whether model scores are logarithmic.
    """

    problem: Problem
    posterior: Posterior
    log: bool

    @classmethod
    def from_estimator(cls, estimator: GameEstimator, index: int) -> Self:
        """Build the model of the objective at `index`, refitting `estimator` if it is a cost."""
        problem, fit = estimator.problem, get_fit(estimator)
        problem = replace(problem, seed=problem.seed + index)
        values = problem.objective.to_value(fit.valid_observations.scores)
        is_cost = problem.objective.direction == "minimize" and values.min() > 0
        if not is_cost or values.max() < SETTINGS.min_log_ratio * values.min():
            return cls(problem, fit.posterior, log=False)
        fit = fit_surrogate(
            _convert_to_log(fit.run),
            None,
            "auto",
            fit.budget,
            problem.seed,
            None,
            score_bounds=(None, None),
        )
        problem = replace(
            problem,
            surrogate=fit.surrogate,
            observed_scores=-np.log(-problem.observed_scores),
            noise_std=fit.posterior.noise_std,
            score_bounds=fit.posterior.score_bounds,
        )
        return cls(problem, fit.posterior, log=True)

    @property
    def objective(self) -> Objective:
        """The metric."""
        return self.problem.objective

    def to_model_scores(self, scores: Floats) -> Floats:
        """Convert `scores` of any shape to model scores."""
        return -np.log(-scores) if self.log else scores

    def to_values(self, model_scores: Floats) -> Floats:
        """Convert `model_scores` of any shape to objective units."""
        return np.exp(-model_scores) if self.log else self.objective.to_value(model_scores)

    def sample_scores(self, filled: Floats) -> Floats:
        """Sample noise-free model scores, shape (n_draws, n), of `filled`, shape (n, d)."""
        return sample_inflated_scores(filled, self.problem, self.posterior)

    def predict_retraining(self, filled: Floats) -> Floats:
        """Predict one new measurement of each configuration.

        Args:
            filled: Allowed, filled vectors, shape (n, d).

        Returns:
            The 5%, 50% and 95% quantiles in objective units, shape (3, n).
        """
        posterior, samples = self.posterior, self.sample_scores(filled)
        low, median, high = np.quantile(samples, [0.05, 0.5, 0.95], axis=0)
        slopes = posterior.compute_inverse_warp_derivative(median)
        noise = np.maximum(posterior.noise_std, slopes * np.sqrt(posterior.latent_noise_variance))
        # Adding the noise in quadrature avoids the sampling error of a simulated one.
        low, high = (
            median + np.copysign(np.hypot(end - median, 1.645 * noise), side)
            for end, side in ((low, -1), (high, 1))
        )
        quantiles = np.clip([low, median, high], *self.problem.score_bounds)
        return np.sort(self.to_values(quantiles), axis=0)


def get_fit(estimator: GameEstimator) -> SurrogateFit:
    """Return the fit of `estimator`, or raise OptionError if it has no trials."""
    if estimator.fit is None:
        raise OptionError("A trade-off needs the trials of a search, not a function or a model.")
    return estimator.fit


def _convert_to_log(run: Run) -> Run:
    """Return `run` with the logarithm of its selected objective as the only one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        records = tuple(
            replace(
                trial,
                values=(float(value),) if trial.values else (),
                intermediate_values=tuple(
                    (step, float(np.log(x))) for step, x in trial.intermediate_values if x > 0
                ),
            )
            for trial, value in zip(run.records, np.log(run.values), strict=True)
        )
    return replace(run, records=records, objectives=(run.selected_objective,), objective_index=0)
