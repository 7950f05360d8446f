"""One GP of two searches, with the search as an additional input.

Two models that each extrapolate into the other's trials disagree even on equal objectives. A joint
model needs the additional input only if the measurements themselves disagree. It is fitted without
outlier detection, which would discard exactly those measurements.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from ConfigSpace import Categorical
from scipy.optimize import minimize

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.comparison import spaces
from xbo_plugins.comparison.settings import SETTINGS
from xbo_plugins.comparison.side import FittedSearch
from xbo_plugins.search.problem import Problem
from xbo_plugins.surrogates.data import TrainingData
from xbo_plugins.surrogates.gp.ensemble import GPEnsemble
from xbo_plugins.surrogates.gp.fit import GPParameters, fit_parameters
from xbo_plugins.surrogates.gp.kernel import InputLayout
from xbo_plugins.surrogates.gp.posterior import GaussianProcess, factorize_covariance
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS
from xbo_plugins.uncertainty.sampling import sample_inflated_scores


@dataclass(frozen=True, eq=False)
class PooledModel:
    """A fit of two searches in the later one's space and units.

    Attributes:
        training: The n observations of both searches.
        indicator: The column of `training` that is 0 in the earlier search, and 1 in the later.
        parameters: The GP's fitted parameters.
        score_factor: What the earlier scores were multiplied by, besides a constant offset.
    """

    training: TrainingData
    indicator: int
    parameters: GPParameters
    score_factor: float = 1.0

    @classmethod
    def from_searches(cls, before: FittedSearch, after: FittedSearch) -> Self | None:
        """Pool two searches. If their scores disagree, an affine map aligns the earlier ones.

        Returns:
            None if scores alone cannot show that the objectives are equal: the searches have
            different hyperparameters, too few trials in common ranges, or a failure region.
        """
        names = after.fit.run.encoding.names
        if set(names) != set(before.fit.run.space) or any(
            search.fit.feasibility for search in (before, after)
        ):
            return None
        space, name = copy.deepcopy(after.fit.run.space), "search" + "_" * max(map(len, names))
        space.add(Categorical(name, [0, 1]))
        encoding = Encoding(space)
        old, new = (_select_observations(x.fit.training, encoding) for x in (before, after))
        if min(len(old), len(new)) < SETTINGS.min_pooled_trials:
            return None
        indicator = encoding.get_column(name)
        old.vectors[:, indicator], new.vectors[:, indicator] = 0, 1
        training = replace(
            new.append_rows(old.vectors, old.scores, old.score_stds),
            repeat_counts=np.append(new.repeat_counts, old.repeat_counts),
        )
        layout = InputLayout.from_training_data(training)
        model = cls(training, indicator, fit_parameters(training, layout))
        if model.log_bayes_factor < SETTINGS.min_log_bayes_factor:
            return model
        return model._align_scores(before.scale, after.scale)

    @cached_property
    def log_bayes_factor(self) -> float:
        """The log evidence for two correlated objectives, against a single one."""
        return self._compute_loss(1.0) - self._min_loss

    def compute_disagreement(self) -> float:
        """Compute how much the two objectives differ at the trials, apart from a constant.

        Returns:
            The standard deviation of their difference, in the later objective's units.
        """
        gp = GaussianProcess(self.training, self._layout, *self.parameters.build_kernel())
        vectors, predictions = self.training.vectors.copy(), []
        for index in range(2):
            vectors[:, self.indicator] = index
            predictions.append(gp.predict_mean(vectors))
        return float(np.std(predictions[1] - predictions[0]))

    def locate_change(self) -> str | None:
        """Find the hyperparameter whose effect, if it differs by search, best explains the scores.

        Returns:
            Its name, or None if none explains them better than a change of all effects alike.
        """
        gp, losses = self._shared_gp, {}
        for index, axis in enumerate(self._layout.axes.values()):
            if weight := gp.kernel.weights[index]:
                factors = gp.kernel.compute_upper_correlations(
                    gp.positions, slice(index, index + 1)
                )
                # Independent effects leave only the constant term of the column's factor.
                ratios = (1 - weight) / factors
                losses[axis.name] = min(
                    self._compute_loss(overall * (own + (1 - own) * ratios))
                    for own in SETTINGS.effect_correlations
                    for overall in SETTINGS.search_correlations
                )
        name = min(losses, key=losses.__getitem__, default=None)
        return name if name is not None and losses[name] < self._min_loss else None

    def sample_scores(self, filled: Floats, problem: Problem) -> Floats:
        """Sample the later scores, shape (n_draws, n), at `filled` vectors (n, d) of `problem`."""
        encoding, (kernel, scalars) = self.training.encoding, self.parameters.build_kernel()
        gp = GaussianProcess(self.training, self._layout, kernel, scalars, problem.score_bounds)
        vectors = np.ones((len(filled), len(encoding.axes)))
        vectors[:, list(map(encoding.get_column, problem.encoding.names))] = filled
        pooled_problem = replace(
            problem,
            encoding=encoding,
            baseline=vectors[0],
            observed=vectors[:0],
            observed_scores=np.empty(0),
        )
        posterior = GPEnsemble(gp, self.parameters, None, problem.seed)
        return sample_inflated_scores(vectors, pooled_problem, posterior)

    @cached_property
    def _layout(self) -> InputLayout:
        return InputLayout.from_training_data(self.training)

    @cached_property
    def _is_earlier(self) -> Bools:
        return self.training.vectors[:, self.indicator] == 0

    @cached_property
    def _shared_gp(self) -> GaussianProcess:
        """The GP that ignores `indicator`."""
        kernel, scalars = self.parameters.build_kernel()
        weights = kernel.weights * (np.array(list(self._layout.axes)) != self.indicator)
        return GaussianProcess(
            self.training, self._layout, replace(kernel, weights=weights), scalars
        )

    @cached_property
    def _min_loss(self) -> float:
        return min(map(self._compute_loss, SETTINGS.search_correlations))

    def _compute_loss(self, correlations: Floats | float) -> float:
        """Compute the negative log likelihood with weaker covariances between the two searches.

        Args:
            correlations: Multiplies those covariances; a scalar, or shape (n, n).
        """
        gp, is_cross = self._shared_gp, self._is_earlier[:, None] != self._is_earlier
        signal = gp.signal_covariance * np.where(is_cross, correlations, 1.0)
        factor, _ = factorize_covariance(signal, gp.noise_variances - gp.jitter)
        return gp.compute_likelihood_loss(factor)

    def _align_scores(self, old_scale: float, new_scale: float) -> Self:
        """Refit with the affine map of the earlier scores that best suits a single objective.

        Args:
            old_scale: `FittedSearch.scale` of the earlier search.
            new_scale: That of the later search.
        """
        is_earlier, scores = self._is_earlier, self.training.scores
        regrets = (scores[is_earlier].max() - scores[is_earlier]) / old_scale

        def transform_scores(coefficients: Floats) -> TrainingData:
            """Apply (offset, log factor); zeros equate the best scores and the scales."""
            aligned = scores.copy()
            aligned[is_earlier] = scores[~is_earlier].max() + new_scale * (
                coefficients[0] - np.exp(coefficients[1]) * regrets
            )
            return replace(self.training, scores=aligned)

        training = transform_scores(np.zeros(2))
        initial = replace(
            self, training=training, parameters=fit_parameters(training, self._layout)
        )
        kernel, scalars = initial._shared_gp.kernel, initial._shared_gp.scalars

        def compute_loss(coefficients: Floats) -> float:
            """Compute the negative log likelihood of the scores in their original units."""
            gp = GaussianProcess(transform_scores(coefficients), self._layout, kernel, scalars)
            slopes = gp.warp.compute_inverse_derivative(gp.training.scores)
            log_jacobian = len(regrets) * coefficients[1] - np.log(slopes).sum()
            return float(gp.negative_log_likelihood + gp.log_jacobian - log_jacobian)

        coefficients = minimize(
            compute_loss,
            np.zeros(2),
            method="Nelder-Mead",
            bounds=[(-limit, limit) for limit in SETTINGS.alignment_bounds],
            options={
                "initial_simplex": np.eye(3, 2, -1) * SETTINGS.alignment_steps,
                "maxfev": SETTINGS.alignment_evaluations,
            },
        ).x
        training = transform_scores(coefficients)
        return replace(
            self,
            training=training,
            parameters=fit_parameters(training, self._layout, warm_start=initial.parameters),
            score_factor=float(np.exp(coefficients[1]) * new_scale / old_scale),
        )


def _select_observations(data: TrainingData, target: Encoding) -> TrainingData:
    """Convert the measured rows of `data` that lie in `target`, up to half of a GP fit's rows."""
    data = data.select_rows(data.is_measured & data.is_at_budget)
    rows = np.flatnonzero(spaces.is_nearly_inside(data.vectors, data.encoding, target))
    data = data.select_rows(rows[: GP_SETTINGS.max_fit_rows // 2])
    vectors = spaces.transfer_vectors(data.vectors, data.encoding, target)
    return replace(data, encoding=target, vectors=vectors)
