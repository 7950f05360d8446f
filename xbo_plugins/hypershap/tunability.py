"""Tunability and Mistunability: a coalition's maximum gain and maximum loss."""

from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Floats, Ints
from xbo_plugins._utils.runtime import jit_compile
from xbo_plugins.hypershap.game import (
    Game,
    LineStatistic,
    compute_line_effects,
    remove_rounding_error,
)
from xbo_plugins.hypershap.samples import PosteriorSamples, sample_scores
from xbo_plugins.hypershap.settings import GAME_SETTINGS, SAMPLING_SETTINGS
from xbo_plugins.search.candidates import InitialCandidates
from xbo_plugins.search.coalitions import find_coalition_optima
from xbo_plugins.search.evaluator import ScoreEvaluator
from xbo_plugins.shapley.coalitions import count_members
from xbo_plugins.shapley.design import CoalitionDesign, CoalitionValues
from xbo_plugins.surrogates.base import Posterior


class Tunability(Game):
    """The best score with only a coalition tuned, less the baseline's (Definition 4.3)."""

    name = "tunability"
    monotonicity = 1

    def screen_players(self) -> Floats:
        """See `Game.screen_players`."""
        return self.screen_lines(lambda lines, at_baseline: lines.max(axis=1) - at_baseline)

    def screen_lines(self, statistic: LineStatistic) -> Floats:
        """Average `statistic` near the local optima and at random points; shape (n_columns,)."""
        rng = self.problem.create_rng("sources")
        samples = self.problem.encoding.sample(GAME_SETTINGS.random_source_count, rng)
        sources = np.vstack([self._candidates.local_optima, samples])
        return compute_line_effects(self._candidates.evaluator, sources, statistic)

    def evaluate_coalitions(self, design: CoalitionDesign) -> CoalitionValues:
        """See `Game.evaluate_coalitions`."""
        optima = find_coalition_optima(self._candidates, design)
        gains = remove_rounding_error(optima.scores - optima.scores[0], optima.scores)
        return CoalitionValues(design, self.monotonicity * gains + 0.0, optima.points)

    def sample_values(self, evaluated: CoalitionValues, posterior: Posterior) -> PosteriorSamples:
        """See `Game.sample_values`. Each draw selects its own optima.

        A coalition's predicted optimum competes with alternatives nearby and at the bounds, and
        with those of its subsets. This propagates the uncertainty about where the optima lie.
        """
        assert evaluated.configs is not None
        design, configs = evaluated.design, evaluated.configs
        owners, alternatives = self._sample_alternative_optima(design, configs)
        vectors, scores, indices = sample_scores(
            np.vstack([configs, alternatives]), self.problem, posterior
        )
        gains, optima = _select_optima(
            np.ascontiguousarray(scores.T),
            indices,
            owners,
            *design.coalitions.subset_pairs,
            float(self.monotonicity),
        )
        return PosteriorSamples(evaluated, gains.T, vectors, scores, optima.T)

    @cached_property
    def _candidates(self) -> InitialCandidates:
        return InitialCandidates(ScoreEvaluator(self.problem, self.monotonicity))

    def _sample_alternative_optima(
        self, design: CoalitionDesign, optima: Floats
    ) -> tuple[Ints, Floats]:
        """Copy `optima`, shape (n_coalitions, n_columns), with a few changes.

        A change often moves to a bound or to another branch. Shapley values weight every coalition
        size equally, so every size gets the same number of copies, up to a limit per coalition.

        Returns:
            Each copy's coalition index, shape (n,), and the allowed copies, shape (n, n_columns).
        """
        settings, encoding = SAMPLING_SETTINGS, self.problem.encoding
        rng, sizes = (
            self.problem.create_rng("alternative optima"),
            count_members(design.coalitions.masks),
        )
        size_counts = np.bincount(sizes)
        counts = settings.alternative_count / len(size_counts) / size_counts[sizes] + rng.random(
            len(sizes)
        )
        counts = np.minimum(counts.astype(int), settings.max_alternatives) * (sizes > 0)
        owners = np.repeat(np.arange(len(sizes)), counts)
        optima = optima[owners]
        shape = optima.shape
        # The gain of a column with no fraction of its group would be attributed to another.
        free_mask = design.free_mask[owners] & (design.group_fractions > 0)
        probabilities = np.zeros(shape)
        probabilities[:, list(encoding.parent_columns)] = settings.parent_probability
        probabilities[np.isnan(encoding.deactivate(optima))] = settings.inactive_probability
        free_counts = np.maximum(free_mask.sum(axis=1, keepdims=True), 1)
        probabilities = np.maximum(probabilities, settings.changes_per_alternative / free_counts)
        is_ordered = [axis.is_ordered for axis in encoding.axes]
        unit = rng.random(shape)
        is_at_bound = (rng.random(shape) < settings.bound_probability) & is_ordered
        samples = encoding.map_from_unit_cube(np.where(is_at_bound, unit.round(), unit))
        changed = np.where(free_mask & (rng.random(shape) < probabilities), samples, optima)
        is_allowed = encoding.is_allowed(encoding.deactivate(changed))
        return owners[is_allowed], changed[is_allowed]


class Mistunability(Tunability):
    """The worst score with only a coalition changed, less the baseline's."""

    name = "mistunability"
    monotonicity = -1


@jit_compile(fastmath=True)
def _select_optima(
    scores: Floats, candidates: Ints, owners: Ints, subsets: Ints, supersets: Ints, sign: float
) -> tuple[Floats, np.ndarray]:
    """Find, in each draw, the best of each coalition's own and its subsets' candidates.

    Args:
        scores: Sampled scores, shape (n_vectors, n_draws).
        candidates: Rows of `scores`: one per coalition, then n alternatives.
        owners: The coalition of each alternative, shape (n,).
        subsets: See `Coalitions.subset_pairs`.
        supersets: See `Coalitions.subset_pairs`.
        sign: +1 if the highest score is best, -1 if the lowest is.

    Returns:
        The gains over the empty coalition, and the rows of `scores` that attain them, each of
        shape (n_coalitions, n_draws).
    """
    shape = len(candidates) - len(owners), scores.shape[1]
    best, optima = np.empty(shape), np.empty(shape, np.int32)
    for coalition in range(shape[0]):
        row = candidates[coalition]
        for draw in range(shape[1]):
            best[coalition, draw], optima[coalition, draw] = sign * scores[row, draw], row
    for alternative in range(len(owners)):
        coalition, row = owners[alternative], candidates[shape[0] + alternative]
        for draw in range(shape[1]):
            score, current = sign * scores[row, draw], best[coalition, draw]
            old_row = optima[coalition, draw]
            optima[coalition, draw] = row if score > current else old_row
            best[coalition, draw] = max(score, current)
    for pair in range(len(subsets)):
        subset, superset = subsets[pair], supersets[pair]
        for draw in range(shape[1]):
            score, current = best[subset, draw], best[superset, draw]
            new_row, old_row = optima[subset, draw], optima[superset, draw]
            optima[superset, draw] = new_row if score > current else old_row
            best[superset, draw] = max(score, current)
    for coalition in range(shape[0] - 1, -1, -1):
        for draw in range(shape[1]):
            best[coalition, draw] = sign * (best[coalition, draw] - best[0, draw])
    return best, optima
