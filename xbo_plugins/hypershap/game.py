"""The base class of the games, player screening, and the conversion to a `GameResult`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.constraints import repair_forbidden
from xbo_plugins.hypershap.samples import PosteriorSamples, compute_medians, sample_scores
from xbo_plugins.hypershap.settings import GAME_SETTINGS
from xbo_plugins.results.game import GameResult, InteractionModel
from xbo_plugins.search.evaluator import ScoreEvaluator
from xbo_plugins.search.problem import Problem
from xbo_plugins.shapley.design import (
    DEFAULT_BUDGET,
    CoalitionBudget,
    CoalitionDesign,
    CoalitionValues,
    build_design,
)
from xbo_plugins.shapley.settings import SHAPLEY_SETTINGS
from xbo_plugins.surrogates.base import Posterior

# Maps scores along lines, shape (n, n_points), and the scores at the baseline's coordinate,
# shape (n,), to one effect per line, shape (n,).
LineStatistic = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True, eq=False)
class Game(ABC):
    """A value for every coalition of a problem's hyperparameters.

    Attributes:
        problem: The surrogate, the space and the baseline.
        name: Identifies the game in results.
        budget: Limits on the coalitions that are evaluated.
        monotonicity: +1 if a value is the coalition's maximum score, so that adding a player
            never lowers it; -1 if it is the minimum; otherwise 0.
        is_screening_exact: Whether a screened effect of 0 proves that the player is null.
    """

    problem: Problem

    name: ClassVar[str]
    budget: ClassVar[CoalitionBudget] = DEFAULT_BUDGET
    monotonicity: ClassVar[int] = 0
    is_screening_exact: ClassVar[bool] = False

    @abstractmethod
    def screen_players(self) -> Floats:
        """Estimate each column's absolute Shapley value, shape (n_columns,); 0 if it is null."""

    @abstractmethod
    def evaluate_coalitions(self, design: CoalitionDesign) -> CoalitionValues:
        """Compute the value of each of `design`'s coalitions on the surrogate."""

    @property
    def player_mask(self) -> Bools:
        """The columns that can vary, shape (n_columns,)."""
        return np.array([axis.size > 1 for axis in self.problem.encoding.axes], bool)

    def build_design(self, player_mask: Bools, screen: Callable[[], Floats]) -> CoalitionDesign:
        """See `shapley.design.build_design`; the game supplies the other arguments."""
        rng = self.problem.create_rng("coalitions")
        return build_design(player_mask, screen, rng, self.budget, self.is_screening_exact)

    def evaluate(self) -> CoalitionValues:
        """Select the coalitions and compute their values."""
        return self.evaluate_coalitions(self.build_design(self.player_mask, self.screen_players))

    def get_endpoints(self) -> tuple[Floats, Floats] | None:
        """Return the (start, end) filled vectors whose score difference is the total, if any."""
        return None

    def sample_values(
        self, evaluated: CoalitionValues, posterior: Posterior
    ) -> PosteriorSamples | None:
        """Re-evaluate the game on functions drawn from the posterior.

        By default, a value is taken to be the gain of its row of `evaluated.configs`.

        Args:
            evaluated: The result of `evaluate_coalitions`.
            posterior: The distribution of the objective, given the trials.

        Returns:
            The samples, or None if the game cannot propagate uncertainty.
        """
        if evaluated.configs is None:
            return None
        return self._sample_mean_gains(evaluated, evaluated.configs[None], posterior)

    def _sample_mean_gains(
        self, evaluated: CoalitionValues, blends: Floats, posterior: Posterior
    ) -> PosteriorSamples:
        """Sample values that are mean gains of `blends`, shape (n, n_coalitions, n_columns)."""
        vectors, scores, indices = sample_scores(blends, self.problem, posterior)
        means = scores.T[indices].mean(axis=0) if len(indices) > 1 else scores.T[indices[0]]
        means -= means[0].copy()
        medians = compute_medians(scores)[indices].mean(axis=0)
        means += (evaluated.values - (medians - medians[0]))[:, None]
        values = means.T
        return PosteriorSamples(evaluated, values, vectors, scores)


def build_game_result(
    game: Game | type[Game],
    evaluated: CoalitionValues,
    column_names: tuple[str, ...],
    intervals: Floats | None = None,
    total_interval: Floats | None = None,
) -> GameResult:
    """Compute an evaluated game's Shapley values and interactions, and name its players.

    Args:
        game: Provides the name and the monotonicity.
        evaluated: The coalition values.
        column_names: One name per column of the design.
        intervals: Intervals of the Shapley values, shape (n_players, 2); by default, of width 0.
        total_interval: The interval of the total, shape (2,); by default, of width 0.

    Returns:
        The result, whose intervals are extended to contain the Shapley values.
    """
    design, values = evaluated.design, evaluated.values
    names = tuple(column_names[column] for column in design.player_columns)
    # Adding 0.0 turns -0.0 into 0.0.
    total, shapley = float(values[-1]) + 0.0, evaluated.compute_shapley_values(values)
    shapley[np.abs(shapley) <= SHAPLEY_SETTINGS.relative_tolerance * np.abs(values).max()] = 0.0
    if game.monotonicity and not design.is_exact and _is_monotone(evaluated):
        # In a monotone game, a value of the opposite sign is estimation error (Theorem 4.4).
        shapley = np.where(shapley * total > 0, shapley, 0.0)
        shapley = shapley * (total / shapley.sum()) if shapley.any() else shapley
    low, high = (shapley, shapley) if intervals is None else intervals.T
    low, high = np.minimum(low, shapley) + 0.0, np.maximum(high, shapley) + 0.0
    total_ends = [total] if total_interval is None else [total, *total_interval.tolist()]
    ranking = np.argsort(-np.abs(shapley), kind="stable")
    return GameResult(
        game.name,
        names,
        total,
        design.is_exact,
        {names[player]: float(shapley[player]) + 0.0 for player in ranking},
        {names[player]: (float(low[player]), float(high[player])) for player in ranking},
        InteractionModel.from_values(evaluated, names, shapley),
        (min(total_ends) + 0.0, max(total_ends) + 0.0),
    )


def _is_monotone(evaluated: CoalitionValues) -> bool:
    """Test the values, because a user's aggregate of monotone games need not be monotone."""
    values = evaluated.values * np.sign(evaluated.values[-1])
    violations = evaluated.compute_subset_maxima(values) - values
    return bool(np.all(violations <= SHAPLEY_SETTINGS.relative_tolerance * values[-1]))


def sample_screening_coalitions(problem: Problem) -> Bools:
    """Sample coalitions of `problem`'s columns, shape (n_contexts, n_columns).

    Their sizes rise evenly from empty to full, which is how a Shapley value weights them.
    """
    count = GAME_SETTINGS.context_count
    uniform = problem.create_rng("screening").random((count, len(problem.baseline)))
    return uniform < np.linspace(0, 1, count)[:, None]


def compute_line_effects(
    evaluator: ScoreEvaluator, sources: Floats, statistic: LineStatistic
) -> Floats:
    """Screen each column along lines through random blends of `sources` with the baseline.

    Args:
        evaluator: Scores the lines.
        sources: Allowed, filled vectors, shape (n_sources, n_columns).
        statistic: Computes a line's effect.

    Returns:
        Mean effects, shape (n_columns,). A line whose column is inactive counts as 0.
    """
    encoding, baseline = evaluator.encoding, evaluator.baseline
    free_mask = sample_screening_coalitions(evaluator.problem)[::-1]
    blends = np.where(free_mask, sources[np.arange(len(free_mask)) % len(sources)], baseline)
    # Unblended sources are included, because a deeply nested column is rarely active in a blend.
    contexts = np.vstack([repair_forbidden(encoding, blends, baseline), sources[: len(blends)]])
    active_mask, effects = evaluator.get_active_mask(contexts), np.zeros(len(baseline))
    for column in encoding.players:
        if len(points := contexts[active_mask[:, column]]):
            grid = np.union1d(evaluator.grids[column], baseline[column])
            lines = evaluator.predict_along_axis(points, column, grid)
            is_allowed = np.isfinite(lines)
            minima = np.where(is_allowed, lines, np.inf).min(axis=1, keepdims=True)
            lines = remove_rounding_error(np.where(is_allowed, lines, minima) - minima, minima)
            at_baseline = lines[:, np.searchsorted(grid, baseline[column])]
            effects[column] = statistic(lines, at_baseline).sum() / len(contexts)
    return effects


def remove_rounding_error(differences: Floats, scores: Floats) -> Floats:
    """Zero the `differences` that are floating-point error of `scores`; the shapes broadcast."""
    is_significant = np.abs(differences) > GAME_SETTINGS.relative_tolerance * np.abs(scores)
    return np.where(is_significant, differences, 0.0)
