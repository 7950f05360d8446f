"""Interaction indices as weighted sums of a game's Möbius dividends.

The closed forms are those of Grabisch, Marichal and Roubens (2000), Sundararajan et al. (2020),
Tsai et al. (2023) and Bordt and von Luxburg (2023). As in those papers, a weight function of
`(s, t, k)` gives the fraction of the dividend of a set of size t that its subset of size s
receives, at maximum order k.
"""

from collections.abc import Callable
from math import comb

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_plugins.shapley.coalitions import Coalitions, SetFamily, count_members, is_superset
from xbo_plugins.shapley.settings import SHAPLEY_SETTINGS


def _compute_fsii_weight(s: int, t: int, k: int) -> float:
    if t <= k or s == 0:
        return s == t
    return (-1) ** (k - s) * s / (k + s) * comb(k, s) * comb(t - 1, k) / comb(t + k - 1, k + s)


def _compute_fbii_weight(s: int, t: int, k: int) -> float:
    return s == t if t <= k else (-1) ** (k - s) * comb(t - s - 1, k - s) / 2 ** (t - s)


def _compute_k_sii_weight(s: int, t: int, k: int) -> float:
    from scipy.special import bernoulli

    numbers, orders = bernoulli(k), range(s, min(k, t) + 1)
    return sum(numbers[r - s] * comb(t - s, r - s) / (t - r + 1) for r in orders) if s else 0.0


INDEX_WEIGHTS: dict[str, Callable[[int, int, int], float]] = {
    "FSII": _compute_fsii_weight,
    "k-SII": _compute_k_sii_weight,
    "SII": lambda s, t, k: 1 / (t - s + 1),
    "SV": lambda s, t, k: 1 / (t - s + 1) if s else 0.0,
    "STII": lambda s, t, k: 1 / comb(t, k) if s == k else s == t,
    "Moebius": lambda s, t, k: s == t,
    "FBII": _compute_fbii_weight,
    **dict.fromkeys(("BII", "BV"), lambda s, t, k: 1 / 2 ** (t - s)),
    "CHII": lambda s, t, k: s / t if s else 0.0,
}


def compute_index_values(terms: SetFamily, dividends: Floats, index: str, order: int) -> Floats:
    """Compute an interaction index for every term.

    Args:
        terms: The sets that have a dividend.
        dividends: Möbius dividends in the game's units, shape (n_terms,).
        index: A key of `INDEX_WEIGHTS`.
        order: Maximum interaction order.

    Returns:
        Index values, shape (n_terms,); 0 for terms with more than `order` players.
    """
    sizes = count_members(terms.masks)
    max_size, values = int(sizes.max()), np.zeros(len(sizes))
    for s in range(min(order, max_size) + 1):
        weights = [INDEX_WEIGHTS[index](s, t, order) if t >= s else 0 for t in range(max_size + 1)]
        sums = terms.sum_over_supersets(np.array(weights, float)[sizes] * dividends)
        values[sizes == s] = sums[sizes == s]
    return values


def compute_faithfulness(
    terms: SetFamily, dividends: Floats, order: int, coalitions: Coalitions
) -> float:
    """Compute the Shapley-weighted R² of a game's FSII approximation.

    Args:
        terms: The sets that have a dividend.
        dividends: Möbius dividends, shape (n_terms,).
        order: Maximum interaction order of the approximation.
        coalitions: The coalitions on which the approximation is compared with the game.

    Returns:
        R², from 0 to 1.
    """
    residuals = dividends - compute_index_values(terms, dividends, "FSII", order)
    if np.array_equal(terms.masks, coalitions.masks):
        values, errors = terms.compute_values(dividends), terms.compute_values(residuals)
    else:
        design = is_superset(coalitions.masks, terms.masks)
        values, errors = design @ dividends, design @ residuals
    return compute_r_squared(values, errors, coalitions.kernel_weights)


def compute_r_squared(values: Floats, errors: Floats, weights: Floats) -> float:
    """Compute a weighted coefficient of determination.

    Args:
        values: True values, shape (n,).
        errors: Residuals, in the units of `values`, shape (n,).
        weights: Non-negative weights, shape (n,).

    Returns:
        R², or 0 where it would be negative.
    """
    residual_sum = weights @ errors**2
    if residual_sum <= SHAPLEY_SETTINGS.squared_error_tolerance * np.max(values**2):
        return 1.0
    total_sum = weights @ (values - np.average(values, weights=weights)) ** 2
    return float(1 - residual_sum / total_sum) if residual_sum < total_sum else 0.0
