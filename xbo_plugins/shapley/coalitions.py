"""Enumeration and sampling of coalitions, and the linear maps from their values to attributions.

A set of players is an integer bit mask, in which player i is bit i.
"""

import heapq
import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_plugins.shapley.settings import SHAPLEY_SETTINGS


def to_membership(masks: Ints, player_count: int) -> Bools:
    """Expand bit `masks`, shape (n,), to a membership matrix, shape (n, player_count)."""
    return (masks[:, None] >> np.arange(player_count)) & 1 == 1


def count_members(masks: Ints) -> Ints:
    """Count the players in each of the bit `masks`; both arrays have shape (n,)."""
    return np.bitwise_count(masks).astype(np.intp)


def is_superset(masks: Ints, subsets: Ints) -> Bools:
    """Test each of `masks`, shape (n,), against each of `subsets`, shape (m,); shape (n, m)."""
    return masks[:, None] & subsets == subsets


@dataclass(frozen=True, eq=False)
class SetFamily:
    """A downward-closed family of sets, on which a transform takes one pass per player.

    Attributes:
        masks: Sorted bit masks that include all their subsets, shape (n_sets,).
    """

    masks: Ints

    @cached_property
    def player_edges(self) -> list[tuple[Ints, Ints]]:
        """Per player, the indices of the sets without it, and of the same sets with it."""
        edges = []
        for player in range(int(self.masks[-1]).bit_length()):
            larger = np.flatnonzero(self.masks >> player & 1)
            edges.append((np.searchsorted(self.masks, self.masks[larger] ^ 1 << player), larger))
        return edges

    def compute_dividends(self, values: Floats) -> Floats:
        """Apply the Möbius transform.

        Args:
            values: The game's value on each set, shape (n_sets,).

        Returns:
            What each set adds beyond all of its proper subsets, shape (n_sets,).
        """
        dividends = values.copy()
        for smaller, larger in self.player_edges:
            dividends[larger] -= dividends[smaller]
        return dividends

    def compute_values(self, dividends: Floats) -> Floats:
        """Invert `compute_dividends`; `dividends` and the result have shape (n_sets,)."""
        values = dividends.copy()
        for smaller, larger in self.player_edges:
            values[larger] += values[smaller]
        return values

    def sum_over_supersets(self, addends: Floats) -> Floats:
        """Sum `addends` over each set's supersets; both arrays have shape (n_sets,)."""
        sums = addends.copy()
        for smaller, larger in self.player_edges:
            sums[smaller] += sums[larger]
        return sums


class Coalitions(ABC):
    """The coalitions on which a game is evaluated.

    Attributes:
        player_count: Number of players.
        masks: Sorted bit masks from the empty to the grand coalition, shape (n_coalitions,).
        terms: The sets whose dividends these coalitions determine.
    """

    player_count: int
    masks: Ints
    terms: SetFamily

    @cached_property
    def membership(self) -> Bools:
        """Each coalition's players, shape (n_coalitions, player_count)."""
        return to_membership(self.masks, self.player_count)

    @cached_property
    def kernel_weights(self) -> Floats:
        """Shapley kernel weights, shape (n_coalitions,); 0 for the empty and grand coalitions."""
        sizes = count_members(self.masks)
        denominators = sizes * (self.player_count - sizes) * np.bincount(sizes)[sizes]
        return np.divide(1.0, denominators, out=np.zeros(len(sizes)), where=denominators > 0)

    @cached_property
    def adjacent_pairs(self) -> tuple[Ints, Ints]:
        """Indices (smaller, larger) of coalitions that differ by one player, sorted by larger."""
        larger, player = np.nonzero(self.membership)
        subset_masks = self.masks[larger] ^ 1 << player
        smaller = np.searchsorted(self.masks, subset_masks)
        is_listed = self.masks[smaller] == subset_masks
        return smaller[is_listed], larger[is_listed]

    @property
    @abstractmethod
    def subset_pairs(self) -> tuple[Ints, Ints]:
        """Indices (subset, superset), in an order that carries a maximum to every superset."""

    @abstractmethod
    def compute_shapley_values(self, values: Floats) -> Floats:
        """Compute Shapley values, as a linear map.

        Args:
            values: Coalition values, shape (..., n_coalitions).

        Returns:
            Shapley values in the units of `values`, shape (..., player_count).
        """

    @abstractmethod
    def compute_term_values(self, values: Floats) -> Floats:
        """Compute the game's values on `terms`.

        Args:
            values: Coalition values, shape (n_coalitions,).

        Returns:
            One value per term, shape (n_terms,).
        """

    @abstractmethod
    def find_best_subsets(self, values: Floats) -> Ints:
        """Find each coalition's listed subset with the highest value; it wins ties itself.

        Args:
            values: Coalition values, shape (..., n_coalitions).

        Returns:
            Indices into `masks`, shape (..., n_coalitions).
        """


class ExactCoalitions(Coalitions):
    """Every coalition of `player_count` players."""

    def __init__(self, player_count: int) -> None:
        self.player_count, self.masks = player_count, np.arange(2**player_count)
        self.terms = SetFamily(self.masks)

    def compute_shapley_values(self, values: Floats) -> Floats:
        """See `Coalitions.compute_shapley_values`."""
        shapley_values = values @ self._shapley_matrix
        # A null player gets exactly 0, not the rounding error of the sum.
        scales = np.abs(shapley_values).max(axis=-1, keepdims=True, initial=0.0)
        scales += np.abs(values[..., :1]) + np.abs(values[..., -1:])
        is_null = np.abs(shapley_values) <= SHAPLEY_SETTINGS.relative_tolerance * scales
        return np.where(is_null, 0.0, shapley_values)

    @property
    def subset_pairs(self) -> tuple[Ints, Ints]:
        """See `Coalitions.subset_pairs`."""
        return self.adjacent_pairs

    @cached_property
    def _shapley_matrix(self) -> Floats:
        """Maps values to Shapley values, shape (n_coalitions, player_count)."""
        count, sizes = self.player_count, count_members(self.masks)[:, None]
        weights = np.array(
            [1 / (count * math.comb(count - 1, size)) for size in range(count)] + [0]
        )
        return np.where(self.membership, weights[sizes - 1], -weights[sizes])

    def compute_term_values(self, values: Floats) -> Floats:
        """See `Coalitions.compute_term_values`."""
        return values

    def find_best_subsets(self, values: Floats) -> Ints:
        """See `Coalitions.find_best_subsets`."""
        maxima, indices = values.copy(), np.broadcast_to(self.masks, values.shape).copy()
        for player in range(self.player_count):
            shape = (*values.shape[:-1], -1, 2, 2**player)
            value_pairs, index_pairs = maxima.reshape(shape), indices.reshape(shape)
            is_better = value_pairs[..., 0, :] > value_pairs[..., 1, :]
            np.copyto(value_pairs[..., 1, :], value_pairs[..., 0, :], where=is_better)
            np.copyto(index_pairs[..., 1, :], index_pairs[..., 0, :], where=is_better)
        return indices


class SampledCoalitions(Coalitions):
    """Coalitions stratified by size, each paired with its complement.

    The game is fitted by Shapley-weighted least squares, as in KernelSHAP, but with the strong
    players' interactions as further terms. They would otherwise be noise on every player.

    Args:
        player_count: Number of players, which must be ordered by decreasing effect.
        sample_size: Approximate number of coalitions.
        rng: Source of the sample.
    """

    def __init__(self, player_count: int, sample_size: int, rng: np.random.Generator) -> None:
        self.player_count, self.masks = player_count, _sample_masks(player_count, sample_size, rng)
        term_count = len(self.masks) // SHAPLEY_SETTINGS.coalitions_per_term
        self.terms = SetFamily(_select_terms(player_count, term_count))

    def compute_shapley_values(self, values: Floats) -> Floats:
        """See `Coalitions.compute_shapley_values`."""
        return values @ self._shapley_matrix.T

    def compute_term_values(self, values: Floats) -> Floats:
        """See `Coalitions.compute_term_values`."""
        return self.terms.compute_values(np.append(0.0, self._regression_matrix @ values))

    def find_best_subsets(self, values: Floats) -> Ints:
        """See `Coalitions.find_best_subsets`."""
        by_coalition = np.ascontiguousarray(np.moveaxis(values, -1, 0))
        best = [subsets[by_coalition[subsets].argmax(axis=0)] for subsets in self._subset_indices]
        return np.stack(best, axis=-1)

    @cached_property
    def subset_pairs(self) -> tuple[Ints, Ints]:
        """See `Coalitions.subset_pairs`."""
        smaller = [subsets[1:] for subsets in self._subset_indices]
        return np.concatenate(smaller), np.repeat(np.arange(len(smaller)), list(map(len, smaller)))

    @cached_property
    def _subset_indices(self) -> list[Ints]:
        # Reversed, so that a coalition wins a tie with its subsets.
        return [np.flatnonzero(self.masks & mask == self.masks)[::-1] for mask in self.masks]

    @cached_property
    def _regression_matrix(self) -> Floats:
        """Maps values to dividends that sum to the total, shape (n_terms - 1, n_coalitions)."""
        design = is_superset(self.masks, self.terms.masks[1:]).astype(float)
        # The efficiency constraint eliminates the first term: it is the total less the others.
        first, others = design[:, 0], design[:, 1:] - design[:, :1]
        weighted = others.T * self.kernel_weights
        ridge = SHAPLEY_SETTINGS.ridge * np.eye(len(weighted))
        solution = np.linalg.solve(weighted @ others + ridge, weighted)
        solution[:, -1] = -solution @ first
        remainder = -solution.sum(axis=0)
        remainder[-1] += 1
        return np.vstack([remainder, solution])

    @cached_property
    def _shapley_matrix(self) -> Floats:
        """Maps values to Shapley values, shape (player_count, n_coalitions)."""
        terms = self.terms.masks[1:]
        fractions = to_membership(terms, self.player_count).T / count_members(terms)
        return fractions @ self._regression_matrix


def _sample_masks(player_count: int, sample_size: int, rng: np.random.Generator) -> Ints:
    """Sample about `sample_size` sorted masks, with every singleton and every complement."""
    grand_mask = 2**player_count - 1
    masks = {0, grand_mask}
    for size in range(1, player_count // 2 + 1):
        # The quota that small sizes cannot use passes to the larger ones.
        quota = max((sample_size - len(masks)) // (player_count - 2 * size + 1), 1)
        if size == 1 or math.comb(player_count, size) <= quota:
            players = np.array(list(itertools.combinations(range(player_count), size)))
        else:
            sort_keys = rng.random((SHAPLEY_SETTINGS.oversampling * quota, player_count))
            players = sort_keys.argsort(axis=1)[:, :size]
        selected = list(dict.fromkeys((1 << players).sum(axis=1).tolist()))
        if size > 1:
            selected = selected[: quota // 2 if 2 * size == player_count else quota]
        masks.update(selected, (grand_mask ^ mask for mask in selected))
    return np.array(sorted(masks))


def _select_terms(player_count: int, term_count: int) -> Ints:
    """Select every singleton, then the smallest sets of the strongest players, as sorted masks."""
    terms = {0, *(1 << player for player in range(player_count))}
    offset = SHAPLEY_SETTINGS.rank_offset
    heap = [(offset, 1)] if player_count else []
    while heap and len(terms) < term_count:
        cost, mask = heapq.heappop(heap)
        terms.add(mask)
        # Every set is reached once, by adding the next player or by swapping the last one for it.
        if (player := mask.bit_length()) < player_count:
            heapq.heappush(heap, (cost * (player + offset), mask | 1 << player))
            swapped_cost = cost // (player - 1 + offset) * (player + offset)
            heapq.heappush(heap, (swapped_cost, mask ^ 3 << player - 1))
    return np.array(sorted(terms))
