"""Games on a fitted surrogate, anchored to measured scores and with posterior intervals."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_plugins.hypershap.game import Game, build_game_result
from xbo_plugins.hypershap.samples import PosteriorSamples, compute_central_intervals
from xbo_plugins.hypershap.tunability import Tunability
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.rule import RuleSet
from xbo_plugins.search.problem import Problem
from xbo_plugins.shapley.design import CoalitionValues
from xbo_plugins.surrogates.fitting import SurrogateFit
from xbo_plugins.tntrules.mining import find_rules
from xbo_plugins.uncertainty.sampling import (
    add_model_discrepancy,
    compute_consensus,
    sample_inflated_scores,
)
from xbo_plugins.uncertainty.signal import describe_missing_evidence


@dataclass(frozen=True)
class AnchoringSettings:
    """Constants that tie a game's total to measured scores. All are heuristic.

    Attributes:
        selection_bias_sigmas: Expected noise of the extreme trial of many, in standard deviations.
        roughness_fraction: Noise below this fraction of the gain is treated as real detail that
            the model smooths over.
        coordinate_tolerance: Largest difference between coordinates of one configuration.
    """

    selection_bias_sigmas: float = 3.0
    roughness_fraction: float = 0.05
    coordinate_tolerance: float = 1e-7


SETTINGS = AnchoringSettings()


@dataclass(frozen=True, eq=False)
class GameEstimator:
    """Estimates games on one problem, and caches Tunability, which most results depend on.

    Attributes:
        problem: The problem that the games are evaluated on.
        fit: The fit behind its surrogate. If None, the surrogate is exact and intervals have
            zero width.
    """

    problem: Problem
    fit: SurrogateFit | None

    @cached_property
    def missing_evidence(self) -> str | None:
        """Why the trials support no claim; None if they support one."""
        return describe_missing_evidence(self.fit) if self.fit else None

    @cached_property
    def tunability_values(self) -> CoalitionValues:
        """Tunability on the surrogate alone."""
        return self._tunability_game.evaluate()

    @cached_property
    def posterior_samples(self) -> PosteriorSamples | None:
        """Tunability on each posterior sample."""
        return self._sample_values(self._tunability_game, self.tunability_values)

    @cached_property
    def inflated_samples(self) -> PosteriorSamples | None:
        """`posterior_samples` with the model discrepancy added."""
        samples = self.posterior_samples
        return samples and add_model_discrepancy(samples, self.problem, Tunability.monotonicity)

    @cached_property
    def tunability(self) -> GameResult:
        """The Tunability result."""
        game, samples = self._tunability_game, self.inflated_samples
        evaluated = self._anchor_optima(self.tunability_values, self.posterior_samples, 1)
        return self._build_result(game, evaluated, samples)

    @cached_property
    def rules(self) -> RuleSet:
        """The default rules, before they are reconciled with Tunability; none without evidence."""
        return RuleSet() if self.missing_evidence else find_rules(self.problem)

    @cached_property
    def baseline_interval(self) -> tuple[float, float] | None:
        """The 90% interval of the baseline's score; None unless a fitted model predicts it."""
        score, is_measured = self.get_score(self.problem.baseline)
        if is_measured or self.fit is None:
            return None
        scores = sample_inflated_scores(
            self.problem.baseline[None], self.problem, self.fit.posterior
        )
        low, high = compute_central_intervals(scores)[0].tolist()
        return min(low, score), max(high, score)

    @cached_property
    def relative_baseline_width(self) -> float:
        """The baseline's two-sigma band as a fraction of the total gain; 0 if it was measured."""
        problem = self.problem
        if self.fit is None or self.get_score(problem.baseline)[1]:
            return 0.0
        band = self.fit.posterior.predict(problem.encoding.deactivate(problem.baseline[None]))
        return float(band.high[0] - band.low[0]) / (self.tunability.total or np.inf)

    def get_score(self, filled: Floats) -> tuple[float, bool]:
        """Return a configuration's score, and whether it was measured rather than predicted.

        Args:
            filled: An allowed, filled vector, shape (n_columns,).
        """
        problem, tolerance = self.problem, SETTINGS.coordinate_tolerance
        vector = problem.encoding.deactivate(filled[None])
        matches = np.isclose(problem.observed, vector, 0, tolerance, equal_nan=True).all(axis=1)
        if matches.any():
            return float(problem.observed_scores[matches][0]), True
        return float(problem.compute_scores(filled[None])[0]), False

    def estimate_game(self, game: Game) -> GameResult:
        """Evaluate `game`, and return its Shapley values with their intervals."""
        return self._build_result(game, *self.estimate_uncertainty(game, game.evaluate()))

    def estimate_uncertainty(
        self, game: Game, evaluated: CoalitionValues
    ) -> tuple[CoalitionValues, PosteriorSamples | None]:
        """Anchor a game's values to measured scores, and sample their error.

        Args:
            game: Declares its monotonicity, its endpoints and how it is sampled.
            evaluated: Its values on the surrogate.

        Returns:
            The anchored values, and their samples with the model discrepancy added; None if the
            surrogate is exact or the game cannot be sampled.
        """
        if (samples := self._sample_values(game, evaluated)) is None:
            return evaluated, None
        if game.monotonicity:
            evaluated = self._anchor_optima(evaluated, samples, game.monotonicity)
        elif self._is_anchored and (endpoints := game.get_endpoints()):
            start_score, end_score = (self.get_score(vector)[0] for vector in endpoints)
            evaluated = _rescale_total(evaluated, end_score - start_score)
            # The measurements are noisy, so the samples span the whole correction.
            fractions = np.linspace(0, 1, len(samples.values))
            values = np.outer(evaluated.values - samples.evaluated.values, fractions).T
            values += samples.values
            samples = replace(samples, values=values)
        return evaluated, add_model_discrepancy(samples, self.problem, game.monotonicity)

    @cached_property
    def _tunability_game(self) -> Tunability:
        return Tunability(self.problem)

    @property
    def _is_anchored(self) -> bool:
        """An optimizer's native model is reported unchanged, and pure noise anchors nothing."""
        return bool(self.fit and self.fit.family.is_anchored and not self.missing_evidence)

    def _sample_values(self, game: Game, evaluated: CoalitionValues) -> PosteriorSamples | None:
        return game.sample_values(evaluated, self.fit.posterior) if self.fit else None

    def _build_result(
        self, game: Game, evaluated: CoalitionValues, samples: PosteriorSamples | None
    ) -> GameResult:
        names = self.problem.encoding.names
        if samples is None:
            return build_game_result(game, evaluated, names)
        intervals, total_interval = samples.intervals, samples.total_interval
        if game.monotonicity:
            # No value exceeds the distance from the baseline to a score bound.
            baseline_scores = self.baseline_interval or self.get_score(self.problem.baseline)[:1]
            low, high = self.problem.score_bounds
            limits = (
                (0.0, high - min(baseline_scores))
                if game.monotonicity > 0
                else (low - max(baseline_scores), 0.0)
            )
            intervals, total_interval = intervals.clip(*limits), total_interval.clip(*limits)
        return build_game_result(game, evaluated, names, intervals, total_interval)

    def _anchor_optima(
        self, evaluated: CoalitionValues, samples: PosteriorSamples | None, sign: int
    ) -> CoalitionValues:
        """Keep a monotone game's total between the extreme trial's gain and the score bound."""
        if not (self.fit and samples and self._is_anchored):
            return evaluated
        problem, baseline_score = self.problem, self.get_score(self.problem.baseline)[0]
        rows = np.flatnonzero(problem.encoding.contains(problem.observed))
        rows = np.setdiff1d(rows, problem.outlier_indices)
        extreme_row = rows[np.argsort(-sign * problem.observed_scores[rows])[:1]]
        if self.fit.family.uses_posterior_consensus:
            predicted = problem.surrogate.predict_mean(problem.observed[extreme_row])
            predicted_gain = np.max(sign * (predicted - baseline_score), initial=0.0)
            evaluated = compute_consensus(samples, sign, predicted_gain)
        gain = np.max(sign * (problem.observed_scores[extreme_row] - baseline_score), initial=0.0)
        noise_std = max(problem.noise_std - SETTINGS.roughness_fraction * gain, 0.0)
        min_total = max(gain - SETTINGS.selection_bias_sigmas * noise_std, 0.0)
        max_total = np.max(sign * (np.array(self.fit.posterior.score_bounds) - baseline_score))
        total = np.clip(sign * evaluated.values[-1], min_total, max_total)
        return _rescale_total(evaluated, sign * float(total))


def _rescale_total(evaluated: CoalitionValues, total: float) -> CoalitionValues:
    """Set the grand coalition's value. Corrections are proportional, so null players get none."""
    values = evaluated.values
    if not len(evaluated.design.player_columns):
        return evaluated
    if values[-1]:
        fractions = np.minimum(np.abs(values / values[-1]), 1.0)
    else:
        fractions = (np.arange(len(values)) == len(values) - 1).astype(float)
    return replace(evaluated, values=values + (total - values[-1]) * fractions)
