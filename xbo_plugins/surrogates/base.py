"""The posterior protocol, optional surrogate capabilities, and helpers for model wrappers.

Throughout this package, `vectors` are deactivated configuration vectors (NaN where a
hyperparameter is inactive) of shape (n, d), and scores are in objective units, signed so that
higher is better.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import ModelInput, Prediction, Surrogate
from xbo_adapters.space.axis import Axis

ScoreBounds = tuple[float, float]
# A monotone map, increasing or decreasing, from a model's outputs to scores.
ScoreTransform = Callable[[Floats], Floats]
# Maps deactivated vectors and the columns that each may change, both of shape (n, d), to vectors
# at nearby optima. It only proposes them: a proposal may score slightly lower than its start.
Ascent = Callable[[Floats, Bools], Floats]

UNBOUNDED: ScoreBounds = (-np.inf, np.inf)


class LatentModel(Protocol):
    """A Gaussian distribution of the scores after a monotone warp."""

    def predict_latent(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Predict the noise-free latent mean and standard deviation, each of shape (n,)."""


class Posterior(Protocol):
    """A distribution over objective functions, conditioned on the trials.

    It is Gaussian on a latent scale, which a monotone inverse warp maps to scores.
    """

    @property
    def score_bounds(self) -> ScoreBounds:
        """The (low, high) bounds of every predicted or sampled score."""

    @property
    def noise_std(self) -> float:
        """The standard deviation of one measurement near the best trials, in objective units."""

    @property
    def latent_noise_variance(self) -> float:
        """The median noise variance of an observation, on the scale of `covariance`."""

    @property
    def log_bayes_factor(self) -> float:
        """The log evidence that the hyperparameters affect the scores, against pure noise."""

    def predict(self, vectors: Floats) -> Prediction:
        """Predict scores with a two-sigma band, each of shape (n,), for `vectors` (n, d)."""

    def sample(self, vectors: Floats, n_draws: int, rng: np.random.Generator) -> Floats:
        """Draw joint samples of the noise-free scores.

        Args:
            vectors: Deactivated vectors, shape (n, d).
            n_draws: Requested sample count. An ensemble rounds it down to a multiple of its size.
            rng: Source of randomness.

        Returns:
            Scores, shape (n_draws, n).
        """

    def covariance(self, a: Floats, b: Floats) -> Floats:
        """Compute posterior covariances on the latent scale.

        Args:
            a: Deactivated vectors, shape (n_a, d). Pass the smaller set here.
            b: Deactivated vectors, shape (n_b, d).

        Returns:
            Covariances, shape (n_a, n_b).
        """

    def compute_inverse_warp_derivative(self, scores: Floats) -> Floats:
        """Compute d(score)/d(latent value) at `scores` of any shape; 0 outside the warp's range."""

    def build_latent_model(self, ceiling_raise: float) -> LatentModel:
        """Approximate the valid scores, with the warp's asymptote `ceiling_raise` regrets higher.

        `ceiling_raise` is in typical regrets. A higher asymptote allows larger improvements.
        """

    def add_observations(self, vectors: Floats, scores: Floats, stds: Floats) -> "Posterior":
        """Return a copy conditioned on more scores at the explained budget, without a refit.

        Args:
            vectors: Deactivated vectors, shape (n, d).
            scores: Their scores, shape (n,).
            stds: Standard deviations of `scores` beyond the measurement noise, shape (n,).
        """


class Feasibility(Protocol):
    """A classifier of the regions in which trials fail."""

    @property
    def relevant_columns(self) -> tuple[int, ...]:
        """The columns on which failure depends."""

    def is_unsafe(self, vectors: Floats) -> Bools:
        """Return a mask, shape (n,), of the `vectors` (n, d) whose trial is at risk of failing."""

    def predict_safety(self, vectors: Floats) -> Floats:
        """Predict, shape (n,), from 0 where a trial is expected to fail to 1 where it is not."""


@runtime_checkable
class PiecewiseConstant(Protocol):
    """A surrogate that is constant between known thresholds, so a line search can be exact."""

    def get_step_coordinates(self, column: int, axis: Axis) -> Floats:
        """Return one coordinate allowed by `axis` per constant interval, sorted, shape (k,)."""


@runtime_checkable
class PredictsCoalitions(Protocol):
    """A surrogate that scores every coalition between two configurations in one pass."""

    def predict_coalitions(
        self, vectors: Floats, baseline: Floats, group_indices: Ints, group_count: int
    ) -> Floats:
        """Predict the mean score of every combination of each vector with the baseline.

        Args:
            vectors: The values that coalition members take, shape (n, d).
            baseline: The values that all other columns take, shape (d,).
            group_indices: Each column's bit in the coalition mask, shape (d,). A column with a
                negative index always takes the baseline's value.
            group_count: The number of bits in a coalition mask.

        Returns:
            Scores indexed by coalition mask, shape (n, 2**group_count).
        """


@runtime_checkable
class SupportsAscent(Protocol):
    """A surrogate that optimizes its own mean far faster than repeated predictions could."""

    def create_ascent(
        self, grids: dict[int, Floats], lattices: dict[int, Floats], sign: float
    ) -> Ascent:
        """Prepare a coordinate ascent.

        Args:
            grids: Per column that may change, the increasing coordinates of its line search.
            lattices: For those of the columns that have values between their grid points, the
                increasing coordinates that a local step may reach.
            sign: +1 to maximize the score, -1 to minimize it.
        """


@runtime_checkable
class IgnoresColumns(Protocol):
    """A surrogate that selects its inputs, so that searches can leave the others out."""

    @property
    def ignored_columns(self) -> frozenset[int]:
        """Columns on which no prediction depends."""


@runtime_checkable
class HasKernelCenters(Protocol):
    """A surrogate that is a sum of kernels, whose peaks may be too narrow for a search to find."""

    def get_kernel_centers(self, column: int, grid: Floats) -> Floats:
        """Return the value of `grid` (g,) nearest to each kernel's center, shape (n_kernels,)."""


@runtime_checkable
class UsesExecutor(Protocol):
    """A surrogate that distributes its evaluations over an executor."""

    def detach_executor(self) -> Surrogate:
        """Return a copy that evaluates serially."""


def detach_executor(surrogate: Surrogate) -> Surrogate:
    """Return `surrogate` for use in a worker, which can neither receive nor await an executor."""
    return surrogate.detach_executor() if isinstance(surrogate, UsesExecutor) else surrogate


def is_exact(surrogate: Surrogate) -> bool:
    """Return whether `surrogate` declares that it evaluates the true objective."""
    return getattr(surrogate, "is_exact", False)


def compute_features(inputs: Sequence[ModelInput], vectors: Floats) -> Floats:
    """Compute a model's feature matrix, shape (n, len(inputs)), from `vectors` (n, d)."""
    features = np.empty((len(vectors), len(inputs)))
    for index, (column, transform) in enumerate(inputs):
        features[:, index] = transform(vectors[:, column])
    return features


def compute_grid_features(
    inputs: Sequence[ModelInput], column: int, grid: Floats
) -> dict[int, Floats]:
    """Map the index of each input that reads `column` to its values on `grid`, both shape (g,)."""
    return {
        index: model_input.transform(grid) + np.zeros(len(grid))
        for index, model_input in enumerate(inputs)
        if model_input.column == column
    }


def build_prediction(outputs: Floats, std: Floats, to_score: ScoreTransform) -> Prediction:
    """Convert model `outputs` and their `std`, shape (n,), to scores with a two-sigma band."""
    lower, upper = to_score(outputs - 2 * std), to_score(outputs + 2 * std)
    return Prediction(to_score(outputs), np.minimum(lower, upper), np.maximum(lower, upper))


def build_inactive_input_error(model_name: str) -> OptionError:
    """Build the error for a model, named `model_name`, that rejects NaN inputs."""
    return OptionError(
        f"{model_name} does not accept the NaN of an inactive hyperparameter. "
        "Fit it in a pipeline after an imputer, or use a forest."
    )
