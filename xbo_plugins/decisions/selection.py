"""The smallest set of hyperparameters that keeps a fraction of the gain, under the uncertainty."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.space.constraints import include_ancestors
from xbo_plugins.decisions.spaces import build_search_space
from xbo_plugins.hypershap.samples import compute_central_intervals
from xbo_plugins.hypershap.tunability import Tunability
from xbo_plugins.results.decisions import Selection
from xbo_plugins.results.history import TrustLevel
from xbo_plugins.search.problem import Problem
from xbo_plugins.shapley.coalitions import ExactCoalitions
from xbo_plugins.uncertainty.estimates import GameEstimator
from xbo_plugins.uncertainty.sampling import add_model_discrepancy


@dataclass(frozen=True)
class SelectionSettings:
    """Constants of the selection.

    Attributes:
        min_gain_fraction: The default of that option.
        tolerance: Floating-point tolerance of a gain fraction.
    """

    min_gain_fraction: float = 0.9
    tolerance: float = 1e-9


SETTINGS = SelectionSettings()


def select_hyperparameters(
    estimator: GameEstimator, trust: TrustLevel, min_gain_fraction: Any = SETTINGS.min_gain_fraction
) -> Selection:
    """Select the smallest coalition whose mean fraction of the gain over the posterior suffices.

    The surrogate's own game would overstate the fraction: it gives no gain to a hyperparameter
    whose good values the search has not visited.

    Args:
        estimator: Provides Tunability and its posterior samples.
        trust: The trust level, which the result carries.
        min_gain_fraction: The fraction of the total gain to keep, in (0, 1].

    Raises:
        OptionError: If `min_gain_fraction` is outside that range.
    """
    is_number = isinstance(min_gain_fraction, Real) and not isinstance(min_gain_fraction, bool)
    if not (is_number and 0 < float(min_gain_fraction) <= 1):
        raise OptionError(
            f"min_gain_fraction must be above 0 and at most 1, got {min_gain_fraction!r}."
        )
    problem, encoding = estimator.problem, estimator.problem.encoding
    if estimator.missing_evidence:
        is_player = np.isin(np.arange(len(encoding.axes)), encoding.players)
        free_mask, fractions, names = is_player[None], np.ones((1, 1)), list(encoding.names)
    else:
        free_mask, fractions = _sample_gain_fractions(estimator)
        names = list(estimator.tunability.shapley_values)
    means = fractions.mean(axis=0)
    is_sufficient = means >= min_gain_fraction - SETTINGS.tolerance
    index = np.lexsort((-means, free_mask.sum(axis=1), ~is_sufficient))[0]
    tuned = tuple(name for name in names if free_mask[index, encoding.get_column(name)])
    baseline = encoding.decode(problem.baseline[None])[0]
    fixed = {name: value for name, value in baseline.items() if name not in tuned}
    ends = [float(means[index]), *compute_central_intervals(fractions[:, [index]])[0].tolist()]
    return Selection(
        objective=problem.objective.name,
        tuned=tuned,
        fixed=fixed,
        gain_fraction=ends[0],
        interval=(min(ends), max(ends)),
        trust=trust,
        space=build_search_space(encoding, fixed),
    )


def _sample_gain_fractions(estimator: GameEstimator) -> tuple[Bools, Floats]:
    """Sample the fraction of the total gain that each candidate coalition achieves.

    Returns:
        The tuned columns, shape (n_candidates, n_columns), and the fractions, shape
        (n_draws, n_candidates). The last candidate has every player that gains.
    """
    evaluated, samples = estimator.tunability_values, estimator.posterior_samples
    # A selection fixes the players that seem certain to gain little, so their errors decide it.
    samples = samples and add_model_discrepancy(
        samples, estimator.problem, Tunability.monotonicity, proportional_fraction=0.0
    )
    design = evaluated.design
    if isinstance(design.coalitions, ExactCoalitions):
        free_mask = design.free_mask & (design.group_fractions > 0)
        values = samples.offset_values if samples else evaluated.values[None]
    else:
        # A sample of coalitions has few small ones, so the candidates are the top k players.
        shapley = (
            samples.shapley_values
            if samples
            else evaluated.compute_shapley_values(evaluated.values)[None]
        ).clip(0)
        order = np.argsort(-shapley.mean(axis=0), kind="stable")
        free_mask = _build_nested_coalitions(estimator.problem, design.player_columns[order])
        values = shapley @ free_mask[:, design.player_columns].T
    is_valid = ~_has_unreachable_member(estimator.problem, free_mask)
    is_valid[-1] = True
    values, totals = values[:, is_valid], values[:, -1:]
    fractions = np.divide(values, totals, out=np.ones_like(values), where=totals > 0)
    return free_mask[is_valid], fractions.clip(0, 1)


def _build_nested_coalitions(problem: Problem, columns: np.ndarray) -> Bools:
    """Return each prefix of `columns`, shape (k,), with the ancestors that activate its members."""
    encoding = problem.encoding
    is_inactive = np.isnan(encoding.deactivate(problem.baseline[None])[0])
    free_mask = np.zeros((len(columns) + 1, len(encoding.axes)), bool)
    for size, column in enumerate(columns.tolist(), 1):
        added = include_ancestors(encoding, {column}) if is_inactive[column] else {column}
        free_mask[size:, sorted(added.intersection(encoding.players))] = True
    return free_mask


def _has_unreachable_member(problem: Problem, free_mask: Bools) -> Bools:
    """Mark the coalitions, shape (n, n_columns), with an inactive member and no free ancestor."""
    encoding, mask = problem.encoding, np.zeros(len(free_mask), bool)
    for column in np.flatnonzero(np.isnan(encoding.deactivate(problem.baseline[None])[0])).tolist():
        ancestors = sorted(include_ancestors(encoding, {column}) - {column})
        mask |= free_mask[:, column] & ~free_mask[:, ancestors].any(axis=1)
    return mask
