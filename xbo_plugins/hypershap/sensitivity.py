"""Sensitivity: the variance of the score when a coalition's values are drawn at random."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.space.axis import Axis, NumberAxis
from xbo_plugins._utils.runtime import track_progress
from xbo_plugins.hypershap.game import Game, compute_line_effects, remove_rounding_error
from xbo_plugins.hypershap.samples import PosteriorSamples, sample_scores
from xbo_plugins.hypershap.settings import GAME_SETTINGS, SAMPLING_SETTINGS
from xbo_plugins.search.evaluator import ScoreEvaluator, build_cartesian_product, iter_batches
from xbo_plugins.shapley.design import DEFAULT_BUDGET, NO_GROUP, CoalitionDesign, CoalitionValues
from xbo_plugins.surrogates.base import Posterior


class Sensitivity(Game):
    """The variance over a coalition's ranges, with the rest at the baseline (Definition 4.2).

    Values are drawn uniformly, on the log scale where a range has one. Forbidden blends are
    excluded, so this is the variance among the allowed ones.
    """

    name = "sensitivity"
    budget = replace(DEFAULT_BUDGET, sample_size=1024)

    def screen_players(self) -> Floats:
        """See `Game.screen_players`."""
        rng = self.problem.create_rng("sources")
        sources = self.problem.encoding.sample(GAME_SETTINGS.context_count, rng)
        return compute_line_effects(self._evaluator, sources, lambda lines, _: lines.var(axis=1))

    def evaluate_coalitions(self, design: CoalitionDesign) -> CoalitionValues:
        """See `Game.evaluate_coalitions`. The values are in squared objective units."""
        evaluator, count = self._evaluator, len(design.free_mask)
        points, weights = self._build_quadrature(design)
        baseline_score = evaluator.compute_scores(evaluator.baseline[None])
        mass, first_moment, second_moment = np.zeros((3, count))
        for batch in track_progress(list(iter_batches(len(points), 4 * count)), "Sensitivity"):
            scores = evaluator.predict_coalitions(points[batch], design)
            is_allowed = np.isfinite(scores)
            gains = np.where(is_allowed, scores - baseline_score, 0.0)
            weighted_gains = weights[batch, None] * gains
            mass += (weights[batch, None] * is_allowed).sum(axis=0)
            first_moment += weighted_gains.sum(axis=0)
            second_moment += (weighted_gains * gains).sum(axis=0)
        mass[mass == 0] = 1.0
        variances = np.maximum(second_moment / mass - (first_moment / mass) ** 2, 0.0)
        variances *= remove_rounding_error(np.sqrt(variances), baseline_score) > 0
        variances[0] = 0.0
        return CoalitionValues(design, variances)

    def sample_values(self, evaluated: CoalitionValues, posterior: Posterior) -> PosteriorSamples:
        """See `Game.sample_values`. Each draw adds its variances' excess over the surrogate's."""
        settings, problem, values = SAMPLING_SETTINGS, self.problem, evaluated.values
        count = max(settings.variance_point_count // len(values), settings.min_variance_points)
        points = problem.encoding.sample(count, problem.create_rng("variances"))
        blends = np.where(evaluated.design.free_mask, points[:, None], problem.baseline)
        vectors, scores, indices = sample_scores(blends, problem, posterior)
        reference = problem.surrogate.predict_mean(vectors)[indices].var(axis=0, ddof=1)
        errors = np.array([draw[indices].var(axis=0, ddof=1) for draw in scores]) - reference
        return PosteriorSamples(evaluated, np.maximum(values + errors, 0.0), vectors, scores)

    @cached_property
    def _evaluator(self) -> ScoreEvaluator:
        return ScoreEvaluator(self.problem)

    def _build_quadrature(self, design: CoalitionDesign) -> tuple[Floats, Floats]:
        """Return filled vectors, shape (n, n_columns), and their weights, shape (n,).

        A small space is enumerated; any other is covered by a Sobol sequence.
        """
        settings, encoding, count = GAME_SETTINGS, self.problem.encoding, len(design.free_mask)
        config_count = math.prod(float(axis.size) for axis in encoding.axes)
        if config_count * count <= settings.max_exhaustive_evaluations:
            grids = [axis.build_grid(int(axis.size)) for axis in encoding.axes]
            weights = build_cartesian_product(list(map(_compute_weights, encoding.axes, grids)))
            return build_cartesian_product(grids), weights.prod(axis=1)

        from scipy.stats import qmc

        # An estimated game has more columns, so each evaluation costs more.
        evaluations = settings.sobol_evaluations / (1 if design.is_exact else 2)
        size = np.clip(evaluations / count, *settings.sobol_size_range)
        if self._evaluator.has_fast_coalitions(design):
            size = settings.batched_sobol_size
        sobol = qmc.Sobol(len(encoding.axes), seed=self.problem.create_rng("sensitivity"))
        unit = sobol.random_base2(round(math.log2(size)))
        # The sequence's first dimensions are the most uniform, so the strongest players get them.
        groups = design.group_indices
        order = np.argsort(np.where(groups == NO_GROUP, len(groups), groups), kind="stable")
        return encoding.map_from_unit_cube(unit[:, np.argsort(order)]), np.ones(len(unit))


def _compute_weights(axis: Axis, grid: Floats) -> Floats:
    """Return the relative probability of each of `axis`'s values `grid`, shape (n_values,)."""
    if isinstance(axis, NumberAxis) and axis.log and len(grid) > 1:
        numbers = axis.to_numbers(grid)
        midpoints = axis.to_coordinates(numbers[1:] / 2 + numbers[:-1] / 2)
        return np.diff([axis.span[0], *midpoints, axis.span[1]])
    return np.ones(len(grid))
