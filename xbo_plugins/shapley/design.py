"""Player grouping, which bounds the cost of a game of any size, and the evaluated coalitions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_plugins.shapley.coalitions import Coalitions, ExactCoalitions, SampledCoalitions
from xbo_plugins.shapley.settings import SHAPLEY_SETTINGS

NO_GROUP = -1


@dataclass(frozen=True)
class CoalitionBudget:
    """Limits on the coalitions of one game. The defaults are heuristic run-time bounds.

    Attributes:
        max_exact_players: Up to this many players or groups, every coalition is evaluated.
        sample_size: Approximate number of coalitions that are sampled beyond that.
        max_groups: Maximum number of player groups.
    """

    max_exact_players: int = 12
    sample_size: int = 2048
    max_groups: int = 32

    def select_coalitions(self, player_count: int, rng: np.random.Generator) -> Coalitions:
        """Enumerate the coalitions of `player_count` players, or sample them from `rng`."""
        if player_count <= self.max_exact_players:
            return ExactCoalitions(player_count)
        return SampledCoalitions(player_count, self.sample_size, rng)


DEFAULT_BUDGET = CoalitionBudget()


@dataclass(frozen=True, eq=False)
class CoalitionDesign:
    """Coalitions of player groups. Each player is a group, except that the weakest form one.

    Attributes:
        coalitions: The coalitions of groups to evaluate.
        group_indices: Each column's group, or `NO_GROUP` if it cannot vary, shape (n_columns,).
            Only the last group can have several columns.
        group_fractions: Each column's fraction of its group's attribution, shape (n_columns,).
        is_exact: Whether every coalition whose value can differ from the others is listed.
    """

    coalitions: Coalitions
    group_indices: Ints
    group_fractions: Floats
    is_exact: bool

    @cached_property
    def player_columns(self) -> Ints:
        """The indices of the columns that can vary, shape (n_players,)."""
        return np.flatnonzero(self.group_indices != NO_GROUP)

    @cached_property
    def free_mask(self) -> Bools:
        """The columns that may leave the baseline, shape (n_coalitions, n_columns)."""
        mask = np.zeros((len(self.coalitions.masks), len(self.group_indices)), bool)
        columns = self.player_columns
        mask[:, columns] = self.coalitions.membership[:, self.group_indices[columns]]
        return mask

    @cached_property
    def search_mask(self) -> Bools:
        """The free columns that local search moves, shape (n_coalitions, n_columns).

        Grouped columns, which may be hundreds, move only in their group's singleton coalition and
        in the grand coalition.
        """
        sizes = self.coalitions.membership.sum(axis=1, keepdims=True)
        is_grand = sizes == self.coalitions.player_count
        return self.free_mask & ((self.group_fractions == 1) | (sizes == 1) | is_grand)


@dataclass(frozen=True, eq=False)
class CoalitionValues:
    """A game's values on a design's coalitions, from the empty to the grand coalition.

    Attributes:
        design: The coalitions and the player groups.
        values: Each coalition's gain over the baseline, shape (n_coalitions,).
        configs: The filled vector behind each value, shape (n_coalitions, n_columns), in games
            where a value is one configuration's.
    """

    design: CoalitionDesign
    values: Floats
    configs: Floats | None = None

    @property
    def membership(self) -> Bools:
        """Each coalition's players, shape (n_coalitions, n_players)."""
        return self.design.free_mask[:, self.design.player_columns]

    @property
    def scale(self) -> float:
        """The divisor that makes runs with different objective units comparable."""
        return float(np.abs(self.values).max())

    def compute_shapley_values(self, values: Floats) -> Floats:
        """Compute per-player Shapley values on this design, as a linear map.

        Args:
            values: Coalition values, shape (..., n_coalitions).

        Returns:
            Shapley values that sum to the grand coalition's value, shape (..., n_players).
        """
        design, columns = self.design, self.design.player_columns
        by_group = design.coalitions.compute_shapley_values(values)
        return by_group[..., design.group_indices[columns]] * design.group_fractions[columns]

    def compute_subset_maxima(self, values: Floats) -> Floats:
        """Maximize `values`, shape (..., n_coalitions), over each coalition's listed subsets."""
        return np.take_along_axis(values, self.design.coalitions.find_best_subsets(values), axis=-1)


def build_design(
    player_mask: Bools,
    screen: Callable[[], Floats],
    rng: np.random.Generator,
    budget: CoalitionBudget = DEFAULT_BUDGET,
    is_screening_exact: bool = False,
) -> CoalitionDesign:
    """Group the players and select the coalitions to evaluate.

    Args:
        player_mask: The columns that can vary, shape (n_columns,).
        screen: Returns approximate non-negative effects, shape (n_columns,). It is called only if
            there are too many players for an exact game.
        rng: Source of the coalition sample.
        budget: Limits on the groups and coalitions.
        is_screening_exact: Whether a screened effect of 0 proves that the player is null.

    Returns:
        The design. After screening, its groups are ordered by decreasing effect.
    """
    columns = np.flatnonzero(player_mask)
    group_indices, fractions = np.full(len(player_mask), NO_GROUP), player_mask.astype(float)
    if len(columns) <= budget.max_exact_players:
        group_indices[columns] = np.arange(len(columns))
        return CoalitionDesign(ExactCoalitions(len(columns)), group_indices, fractions, True)

    effects = screen()[columns]
    order = np.argsort(-effects, kind="stable")
    columns, effects = columns[order], effects[order]
    count = _count_groups(effects, budget)
    group_indices[columns] = np.minimum(np.arange(len(columns)), count - 1)
    grouped = effects[count - 1 :]
    fractions[columns[count - 1 :]] = grouped / grouped.sum() if grouped.any() else 1 / len(grouped)
    if count > SHAPLEY_SETTINGS.max_groups_at_full_budget:
        budget = replace(budget, sample_size=budget.sample_size // 2)
    is_exact = is_screening_exact and bool(np.count_nonzero(effects) <= budget.max_exact_players)
    return CoalitionDesign(budget.select_coalitions(count, rng), group_indices, fractions, is_exact)


def _count_groups(effects: Floats, budget: CoalitionBudget) -> int:
    """Choose the number of groups from `effects` in decreasing order, shape (n_players,)."""
    nonzero_count = int(np.count_nonzero(effects))
    if nonzero_count <= budget.max_exact_players:
        return max(nonzero_count, 1)
    tail_sums = np.cumsum(effects[::-1])[::-1]
    is_major = tail_sums > SHAPLEY_SETTINGS.minor_effect_fraction * tail_sums[0]
    return min(int(is_major.sum()) + 1, nonzero_count, budget.max_groups)
