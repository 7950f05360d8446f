"""The result of a game, by hyperparameter name and in the objective's units."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.errors import LimitError, OptionError
from xbo_plugins._utils.validation import check_integer
from xbo_plugins.results.base import DisplayMixin
from xbo_plugins.shapley.coalitions import (
    ExactCoalitions,
    SetFamily,
    count_members,
    is_superset,
    to_membership,
)
from xbo_plugins.shapley.design import DEFAULT_BUDGET, CoalitionValues
from xbo_plugins.shapley.indices import (
    INDEX_WEIGHTS,
    compute_faithfulness,
    compute_index_values,
    compute_r_squared,
)

if TYPE_CHECKING:
    from shapiq import InteractionValues

# A saved result identifies its game only by name.
_MONOTONE_GAMES = ("tunability", "mistunability")


@dataclass(frozen=True)
class InteractionModel:
    """The game among the hyperparameters that may interact. Every other one is additive.

    Attributes:
        names: The hyperparameters that may interact.
        terms: The sets that have a dividend, as bit masks over `names`; None for all sets.
        values: The game's value on each term.
        fit: The Shapley-weighted R² of these terms on the evaluated coalitions.
    """

    names: tuple[str, ...]
    terms: tuple[int, ...] | None
    values: tuple[float, ...]
    fit: float

    @classmethod
    def from_values(
        cls, evaluated: CoalitionValues, names: tuple[str, ...], shapley_values: Floats
    ) -> Self:
        """Fit the model to an evaluated game.

        Args:
            evaluated: The game's coalition values.
            names: One name per player.
            shapley_values: Shapley values for the model to reproduce, shape (n_players,).

        Returns:
            The model of the players that do not belong to a group of several.
        """
        design, coalitions = evaluated.design, evaluated.design.coalitions
        terms, values = coalitions.terms, coalitions.compute_term_values(evaluated.values)
        is_complete, fit = isinstance(coalitions, ExactCoalitions), 1.0
        if not is_complete:
            fitted = is_superset(coalitions.masks, terms.masks) @ terms.compute_dividends(values)
            errors = evaluated.values - fitted
            fit = compute_r_squared(evaluated.values, errors, coalitions.kernel_weights)
        ungrouped = np.flatnonzero(design.group_fractions[design.player_columns] == 1)
        ungrouped = ungrouped[np.argsort(design.group_indices[design.player_columns][ungrouped])]
        if not design.is_exact:
            # Drop the shared group's terms, and adjust the main effects to the Shapley values.
            terms = SetFamily(terms.masks[terms.masks < 1 << len(ungrouped)])
            dividends = terms.compute_dividends(values[: len(terms.masks)])
            sizes = count_members(terms.masks)
            implied = terms.sum_over_supersets(dividends / np.maximum(sizes, 1))[sizes == 1]
            dividends[sizes == 1] += shapley_values[ungrouped] - implied
            values = terms.compute_values(dividends)
        masks = None if is_complete else tuple(terms.masks.tolist())
        return cls(tuple(names[i] for i in ungrouped), masks, tuple((values + 0.0).tolist()), fit)

    def compute_dividends(self) -> tuple[SetFamily, Floats]:
        """Return the terms and their Möbius dividends, shape (n_terms,)."""
        masks = np.arange(len(self.values)) if self.terms is None else np.array(self.terms)
        terms = SetFamily(masks)
        return terms, terms.compute_dividends(np.array(self.values))

    def compute_value(self, names: frozenset[str]) -> float:
        """Return the value of the coalition of those `names` that the model covers."""
        mask = sum(1 << bit for bit, name in enumerate(self.names) if name in names)
        if self.terms is None:
            return self.values[mask]
        terms, dividends = self.compute_dividends()
        return float(dividends[terms.masks & ~mask == 0].sum())


@dataclass(frozen=True, repr=False)
class GameResult(DisplayMixin):
    """One HyperSHAP game (Wever et al. 2025). Values are gains: positive is better.

    Attributes:
        game: The game's name, such as "tunability".
        players: The hyperparameters that can vary. `interactions` indexes them in this order.
        total: The value of the grand coalition, to which the Shapley values sum.
        exact: Whether every coalition was evaluated. If not, all but `total` is an estimate.
        shapley_values: Each player's Shapley value, by decreasing magnitude.
        intervals: 90% intervals of the Shapley values.
        core: The interaction model from which the methods compute their results.
        total_interval: 90% interval of `total`; None in a result saved without one.
    """

    game: str
    players: tuple[str, ...]
    total: float
    exact: bool
    shapley_values: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    core: InteractionModel = field(repr=False)
    total_interval: tuple[float, float] | None = None

    def value(self, names: Iterable[str] | str) -> float:
        """Return a coalition's value, with the other hyperparameters at the baseline.

        Args:
            names: One or more of `players`.

        Returns:
            The value, in the units of `total`.
        """
        coalition = frozenset([names] if isinstance(names, str) else names)
        if unknown := coalition.difference(self.players):
            raise OptionError(
                f"{min(unknown, key=str)!r} is not a player. Use names from {list(self.players)!r}."
            )
        if len(coalition) == len(self.players):
            return self.total
        value = self.core.compute_value(coalition)
        value += sum(effect for name, effect in self._additive_effects.items() if name in coalition)
        has_one_sign = all(effect * self.total >= 0 for effect in self.shapley_values.values())
        if self.game in _MONOTONE_GAMES and not self.exact and has_one_sign:
            return sorted((0.0, value, self.total))[1]
        return min(value, 0.0) if self.game == "optimizer_bias" else value

    def effects(self, order: int = 2) -> dict[tuple[str, ...], float]:
        """Compute the faithful Shapley interaction index (FSII).

        Args:
            order: Maximum number of hyperparameters in a term.

        Returns:
            The terms by name and by decreasing magnitude, in the units of `total`.
        """
        effects = [
            (tuple(self.players[player] for player in key), value)
            for key, value in self._compute_index("FSII", self._check_order(order)).items()
            if key
        ]
        return dict(sorted(effects, key=lambda effect: -abs(effect[1])))

    def pairs(self) -> dict[tuple[str, ...], float]:
        """Return the second-order FSII terms by decreasing magnitude; negative is redundant."""
        return {names: value for names, value in self.effects(2).items() if len(names) == 2}

    def interactions(self, order: int = 2, index: str = "FSII") -> "InteractionValues":
        """Compute any of shapiq's interaction indices.

        Args:
            order: Maximum number of players in a term; always 1 for "SV" and "BV".
            index: shapiq's name of the index.

        Returns:
            Values in the units of `total`, keyed by tuples of indices into `players`.
        """
        import shapiq

        order = 1 if index in ("SV", "BV") else self._check_order(order)
        if index not in INDEX_WEIGHTS:
            return self._compute_with_shapiq(index, order)
        values = self._compute_index(index, order)
        return shapiq.InteractionValues(
            np.array(list(values.values())),
            index=index,
            max_order=order,
            n_players=len(self.players),
            min_order=0,
            interaction_lookup={key: position for position, key in enumerate(values)},
            estimated=not self.exact,
            baseline_value=self.value([]),
        )

    def faithfulness(self, order: int) -> float:
        """Measure how much of the game the FSII terms explain (the paper's appendix D.2).

        Args:
            order: Maximum number of hyperparameters in a term.

        Returns:
            The Shapley-weighted R², from 0 to 1.
        """
        order, core = self._check_order(order), self.core
        coalitions = DEFAULT_BUDGET.select_coalitions(len(core.names), np.random.default_rng(0))
        return core.fit * compute_faithfulness(*core.compute_dividends(), order, coalitions)

    @property
    def _additive_effects(self) -> dict[str, float]:
        modelled = set(self.core.names)
        return {name: value for name, value in self.shapley_values.items() if name not in modelled}

    def _check_order(self, order: int) -> int:
        return min(check_integer(order, "order", min_value=1), max(len(self.players), 1))

    def _compute_index(self, index: str, order: int) -> dict[tuple[int, ...], float]:
        terms, dividends = self.core.compute_dividends()
        values = compute_index_values(terms, dividends, index, order)
        positions = {name: position for position, name in enumerate(self.players)}
        modelled = np.array([positions[name] for name in self.core.names], int)
        is_within_order = count_members(terms.masks) <= order
        membership = to_membership(terms.masks[is_within_order], len(modelled))
        by_term = {
            tuple(sorted(modelled[members].tolist())): float(value)
            for members, value in zip(membership, values[is_within_order], strict=True)
        }
        by_term |= {(positions[name],): effect for name, effect in self._additive_effects.items()}
        by_term[()] += INDEX_WEIGHTS[index](0, 1, order) * sum(self._additive_effects.values())
        return dict(sorted(by_term.items(), key=lambda item: (len(item[0]), item[0])))

    def _compute_with_shapiq(self, index: Any, order: int) -> "InteractionValues":
        from shapiq import ExactComputer

        if index not in ExactComputer.valid_indices:
            supported = sorted({*INDEX_WEIGHTS, *ExactComputer.valid_indices})
            raise OptionError(f"There is no index {index!r}. Use one of {supported}.")
        names, limit = np.array(self.players, object), DEFAULT_BUDGET.max_exact_players
        if len(names) > limit:
            raise LimitError(
                f"index={index!r} needs every coalition, so it supports at most {limit} "
                f"hyperparameters, got {len(names)}. Use one of {list(INDEX_WEIGHTS)}."
            )

        def evaluate_coalitions(membership: Bools) -> Floats:
            """Map `membership`, shape (n, n_players), to values, shape (n,)."""
            return np.array([self.value(names[members]) for members in np.atleast_2d(membership)])

        result = ExactComputer(game=evaluate_coalitions, n_players=len(names))(index, order)
        result.estimated = not self.exact
        return result
