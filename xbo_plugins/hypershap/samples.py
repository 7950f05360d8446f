"""A game's values under functions drawn from the surrogate's posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.space.encoding import is_among_rows, label_unique_rows
from xbo_plugins.hypershap.settings import SAMPLING_SETTINGS
from xbo_plugins.search.problem import Problem
from xbo_plugins.shapley.design import CoalitionValues
from xbo_plugins.surrogates.base import Posterior


@dataclass(frozen=True, eq=False)
class PosteriorSamples:
    """A game re-evaluated on many objectives that are all consistent with the trials.

    Attributes:
        evaluated: The game on the surrogate.
        values: Coalition values, shape (n_draws, n_coalitions).
        vectors: The distinct deactivated vectors behind them, shape (n_vectors, n_columns).
        scores: The sampled scores of `vectors`, shape (n_draws, n_vectors).
        optimum_indices: In a game of optima, each coalition's best row of `vectors`, shape
            (n_draws, n_coalitions).
        offsets: Errors of the Shapley values beyond those in `values`, shape (n_draws, n_players).
        total_offsets: The same for the grand coalition's value, shape (n_draws,).
    """

    evaluated: CoalitionValues
    values: Floats
    vectors: Floats
    scores: Floats
    optimum_indices: Ints | None = None
    offsets: Floats | float = 0.0
    total_offsets: Floats | float = 0.0

    @cached_property
    def shapley_values(self) -> Floats:
        """Shapley values including `offsets`, shape (n_draws, n_players)."""
        return self.evaluated.compute_shapley_values(self.values) + self.offsets

    @property
    def offset_values(self) -> Floats:
        """`values` plus the members' offsets; a group of players counts as one player."""
        design = self.evaluated.design
        offsets = np.atleast_2d(self.offsets * design.group_fractions[design.player_columns])
        return self.values + offsets @ self.evaluated.membership.T

    @property
    def offset_totals(self) -> Floats:
        """The grand coalition's values plus `total_offsets`, shape (n_draws,)."""
        return self.values[:, -1] + self.total_offsets

    @property
    def intervals(self) -> Floats:
        """90% intervals of the Shapley values, shape (n_players, 2)."""
        return compute_central_intervals(self.shapley_values)

    @property
    def total_interval(self) -> Floats:
        """The 90% interval of the grand coalition's value, shape (2,)."""
        return compute_central_intervals(self.offset_totals[:, None])[0]


def compute_central_intervals(samples: Floats) -> Floats:
    """Return central 90% intervals, shape (n, 2), of `samples`, shape (n_draws, n)."""
    return np.quantile(samples, [0.05, 0.95], axis=0).T


def compute_medians(samples: Floats) -> Floats:
    """Return the medians, shape (n,), of `samples` (n_draws, n); sorting beats `np.median`."""
    middle = [len(samples) // 2, (len(samples) - 1) // 2]
    blocks = np.array_split(samples.T, 1 + samples.size // 2**16)  # Each fits in the CPU cache.
    return np.concatenate([np.sort(block)[:, middle].mean(axis=1) for block in blocks])


def sample_scores(
    filled: Floats, problem: Problem, posterior: Posterior
) -> tuple[Floats, Floats, Ints]:
    """Sample scores jointly, once per distinct configuration.

    Args:
        filled: Filled vectors, shape (..., n_columns). The baseline replaces forbidden ones.
        problem: Provides the space, the baseline and the random stream.
        posterior: The distribution to sample.

    Returns:
        The distinct deactivated vectors, shape (n_vectors, n_columns); their scores, shape
        (n_draws, n_vectors); and the index of each of `filled` among them, shape (...).
    """
    encoding = problem.encoding
    vectors = encoding.deactivate(filled.reshape(-1, filled.shape[-1]))
    baseline = encoding.deactivate(problem.baseline[None])
    vectors = np.where(encoding.is_allowed(vectors)[:, None], vectors, baseline)
    first_rows, indices = label_unique_rows(vectors)
    vectors = vectors[first_rows]
    scores = posterior.sample(vectors, SAMPLING_SETTINGS.draw_count, problem.create_rng("draws"))
    columns = np.flatnonzero(is_among_rows(vectors, baseline))
    measured = problem.observed_scores[is_among_rows(problem.observed, baseline)]
    if len(columns) and len(measured):
        scores = _condition_on_measurement(scores, columns[0], measured[0], problem)
    return vectors, scores, indices.reshape(filled.shape[:-1])


def _condition_on_measurement(
    scores: Floats, column: int, measured: float, problem: Problem
) -> Floats:
    """Pull the draws of one configuration to its `measured` score, by Matheron's rule.

    The surrogate cannot tell roughness from noise, and its warp magnifies both at poor scores. A
    measured baseline would then seem far less certain than one measurement is.

    Args:
        scores: Sampled scores, shape (n_draws, n_vectors).
        column: The measured configuration's index in `scores`.
        measured: Its measured score.
        problem: Provides the noise level, the score bounds and the random stream.
    """
    noise_std = SAMPLING_SETTINGS.baseline_noise_factor * problem.noise_std
    draws = scores[:, column]
    deviations = draws - draws.mean()
    variance = deviations.var()
    if variance <= noise_std**2:
        return scores
    # The added observation leaves a variance of noise_std**2.
    added_variance = noise_std**2 * variance / (variance - noise_std**2)
    gains = deviations @ scores / len(draws) / (variance + added_variance)
    noise = np.sqrt(added_variance) * problem.create_rng("baseline").standard_normal(len(draws))
    return (scores + np.outer(measured + noise - draws, gains)).clip(*problem.score_bounds)
