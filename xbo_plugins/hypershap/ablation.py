"""Ablation: what each of a configuration's values gains over the baseline's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.space.constraints import repair_forbidden
from xbo_plugins._utils.runtime import track_progress
from xbo_plugins.hypershap.game import Game, remove_rounding_error, sample_screening_coalitions
from xbo_plugins.hypershap.samples import PosteriorSamples
from xbo_plugins.hypershap.settings import GAME_SETTINGS, SAMPLING_SETTINGS
from xbo_plugins.search.evaluator import iter_batches
from xbo_plugins.shapley.design import CoalitionDesign, CoalitionValues
from xbo_plugins.surrogates.base import Posterior


@dataclass(frozen=True, eq=False)
class Ablation(Game):
    """The score with a coalition set to the target's values, less the baseline's (Definition 4.1).

    With several baselines it is the weighted mean. Changes that would be forbidden are not made.

    Attributes:
        target: An allowed, filled vector, shape (n_columns,).
        baselines: Allowed, filled vectors, shape (n_baselines, n_columns).
        weights: Non-negative weights, shape (n_baselines,); by default, equal.
    """

    target: Floats
    baselines: Floats
    weights: Floats | None = None

    name = "ablation"
    is_screening_exact = True

    def __post_init__(self) -> None:
        count, weights = len(self.baselines), self.weights
        if not count:
            raise OptionError("There are no baselines. Pass at least one in `baselines`.")
        if weights is not None and not (
            weights.shape == (count,) and np.all(weights >= 0) and 0 < weights.sum() < np.inf
        ):
            raise OptionError(
                f"weights must be {count} non-negative numbers, one per baseline and not all 0, "
                f"got {weights}."
            )

    def screen_players(self) -> Floats:
        """See `Game.screen_players`."""
        is_changed = (self.baselines != self.target).any(axis=0) & self._target_mask
        free_mask = sample_screening_coalitions(self.problem)
        by_weight = np.argsort(-self._probabilities, kind="stable")
        baselines = self.baselines[by_weight[: GAME_SETTINGS.screened_baseline_count]]
        before, effects = self._score_blends(free_mask, baselines), np.zeros(len(is_changed))
        for column in np.flatnonzero(is_changed):
            after = self._score_blends(free_mask ^ (np.arange(len(effects)) == column), baselines)
            effects[column] = np.abs(remove_rounding_error(after - before, before)).mean()
        # Only an unchanged column is proven to be a null player.
        return effects + is_changed * GAME_SETTINGS.undetected_effect * (effects.max() or 1.0)

    def evaluate_coalitions(self, design: CoalitionDesign) -> CoalitionValues:
        """See `Game.evaluate_coalitions`."""
        free_mask, baselines = design.free_mask, self.baselines
        values = np.zeros(len(free_mask))
        for batch in track_progress(list(iter_batches(len(baselines), free_mask.size)), "Ablation"):
            scores = self._score_blends(free_mask, baselines[batch])
            gains = remove_rounding_error(scores - scores[:, :1], scores)
            values += (self._probabilities[batch, None] * gains).sum(axis=0)
        configs = self._build_blends(free_mask, baselines) if len(baselines) == 1 else None
        return CoalitionValues(design, values, configs)

    def get_endpoints(self) -> tuple[Floats, Floats] | None:
        """See `Game.get_endpoints`."""
        return (self.baselines[0], self.target) if len(self.baselines) == 1 else None

    def sample_values(
        self, evaluated: CoalitionValues, posterior: Posterior
    ) -> PosteriorSamples | None:
        """See `Game.sample_values`. Several baselines are represented by a sample of them."""
        if len(self.baselines) == 1:
            return super().sample_values(evaluated, posterior)
        rng, count = self.problem.create_rng("baselines"), SAMPLING_SETTINGS.baseline_count
        baselines = rng.choice(self.baselines, count, p=self._probabilities)
        free_mask = evaluated.design.free_mask
        blends = self._build_blends(free_mask, baselines).reshape(count, *free_mask.shape)
        return self._sample_mean_gains(evaluated, blends, posterior)

    @cached_property
    def _probabilities(self) -> Floats:
        weights = np.ones(len(self.baselines)) if self.weights is None else self.weights
        return weights / weights.sum()

    @cached_property
    def _target_mask(self) -> Bools:
        """The columns that the target specifies. In the others, each baseline keeps its value."""
        is_active = ~np.isnan(self.problem.encoding.deactivate(self.target[None])[0])
        return is_active | (self.target != self.problem.baseline)

    def _build_blends(self, free_mask: Bools, baselines: Floats) -> Floats:
        """Set each coalition of each baseline to the target's values.

        Args:
            free_mask: The coalitions, shape (n_coalitions, n_columns).
            baselines: Filled vectors, shape (n, n_columns).

        Returns:
            Allowed, filled vectors, grouped by baseline, shape (n * n_coalitions, n_columns).
        """
        starts = np.repeat(baselines, len(free_mask), axis=0)
        mask = np.tile(free_mask & self._target_mask, (len(baselines), 1))
        return repair_forbidden(self.problem.encoding, np.where(mask, self.target, starts), starts)

    def _score_blends(self, free_mask: Bools, baselines: Floats) -> Floats:
        """Score `_build_blends(free_mask, baselines)`; shape (n, n_coalitions)."""
        blends = self._build_blends(free_mask, baselines)
        return self.problem.compute_scores(blends).reshape(len(baselines), -1)
