"""Tests which importances and good ranges differ between the posteriors of two searches."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_plugins.comparison import spaces
from xbo_plugins.comparison.pooling import PooledModel
from xbo_plugins.comparison.settings import SETTINGS
from xbo_plugins.comparison.side import FittedSearch
from xbo_plugins.hypershap.samples import compute_central_intervals
from xbo_plugins.results.comparison import HyperparameterChange, RegretCurve, TransferredBest
from xbo_plugins.uncertainty.estimates import GameEstimator


@dataclass(frozen=True)
class ObjectiveComparison:
    """How the objectives of two searches differ.

    Attributes:
        has_changed: Whether they differ by more than a constant; None if they cannot be pooled.
        common_model: The model of both searches, if they differ at most by an affine map.
        moved_names: The hyperparameters whose good range moved.
    """

    has_changed: bool | None = None
    common_model: PooledModel | None = None
    moved_names: frozenset[str] = frozenset()


def compare_objectives(before: FittedSearch, after: FittedSearch) -> ObjectiveComparison:
    """Test whether the objectives of two searches differ, and which good ranges moved."""
    model = PooledModel.from_searches(before, after)
    is_consistent = model is not None and (
        model.log_bayes_factor < SETTINGS.min_log_bayes_factor
        or model.compute_disagreement() < SETTINGS.min_disagreement * after.scale
    )
    error_rate = SETTINGS.consistent_error_rate if is_consistent else SETTINGS.range_error_rate
    reversed_names, excluded_names = _test_ranges(
        before, after, model.locate_change() if model else None, error_rate
    )
    moved_names = frozenset(reversed_names | excluded_names)
    if model is None:
        return ObjectiveComparison(moved_names=moved_names)
    if reversed_names or not is_consistent:
        return ObjectiveComparison(True, None, moved_names)
    is_rescaled = max(model.score_factor, 1 / model.score_factor) > SETTINGS.min_score_factor
    return ObjectiveComparison(is_rescaled, model, moved_names)


def compare_hyperparameters(
    before: FittedSearch, after: FittedSearch, objectives: ObjectiveComparison
) -> dict[str, HyperparameterChange]:
    """Compare each hyperparameter that varies in both searches, most important first.

    Args:
        before: The earlier search.
        after: The later search.
        objectives: From `compare_objectives`. With a common model, no importance has changed.
    """
    players = [[x.encoding.names[column] for column in x.encoding.players] for x in (before, after)]
    if not (names := [name for name in players[0] if name in players[1]]):
        return {}
    (old_values, old_draws), (new_values, new_draws) = (
        _estimate_importances(estimator, names) for estimator in _align_estimators(before, after)
    )
    fractions = [_to_fractions(values) for values in (old_values, new_values)]
    fraction_draws = [_to_fractions(draws) for draws in (old_draws, new_draws)]
    intervals = [compute_central_intervals(draws).tolist() for draws in fraction_draws]
    # A fraction also moves when only another hyperparameter changed, and a Shapley value when the
    # objective was rescaled. So both must move.
    signs = np.sign(fractions[1] - fractions[0])
    sigmas = np.minimum(
        _compute_sigmas(signs * fraction_draws[1], -signs * fraction_draws[0]),
        _compute_sigmas(signs * new_draws, -signs * old_draws),
    )
    is_changed = sigmas > _compute_threshold(SETTINGS.importance_error_rate, len(names))
    is_changed &= np.abs(fractions[1] - fractions[0]) >= SETTINGS.min_importance_change
    changes = [
        HyperparameterChange(
            name=name,
            importances=(float(fractions[0][index]), float(fractions[1][index])),
            importance_intervals=(tuple(intervals[0][index]), tuple(intervals[1][index])),
            curves=(_get_curve(before, name), _get_curve(after, name)),
            has_importance_changed=not objectives.common_model and bool(is_changed[index]),
            has_range_moved=name in objectives.moved_names,
        )
        for index, name in enumerate(names)
    ]
    return {x.name: x for x in sorted(changes, key=lambda change: -max(change.importances))}


def transfer_best(
    before: FittedSearch, after: FittedSearch, common_model: PooledModel | None
) -> TransferredBest | None:
    """Evaluate the earlier best trial on the later objective; None if it is outside that space.

    Args:
        before: The earlier search.
        after: The later search.
        common_model: From `compare_objectives`; it also knows the earlier measurements.
    """
    encoding, problem = after.encoding, after.estimator.problem
    active = before.encoding.deactivate(before.best[None])
    if not spaces.is_nearly_inside(active, before.encoding, encoding)[0]:
        return None
    transferred = spaces.transfer_vectors(active, before.encoding, encoding)[0]
    filled = np.where(np.isnan(transferred), problem.baseline, transferred)
    if not encoding.is_allowed(vector := encoding.deactivate(filled[None]))[0]:
        return None
    pair = np.array([after.best, filled])
    score, is_measured = after.estimator.get_score(filled)
    scores = (
        common_model.sample_scores(pair, problem)
        if common_model
        else after.sample_groups([pair])[0]
    )
    low, loss, high = np.quantile(scores[:, 0] - scores[:, 1], [0.05, 0.5, 0.95]).tolist()
    if not (common_model or is_measured):
        factor, max_loss = SETTINGS.transfer_inflation, scores[:, 0].max() - problem.score_bounds[0]
        # The lower end moves geometrically, so that a certain loss remains one.
        low = loss * (low / loss) ** factor if low > 0 else factor * low
        high = min(loss + factor * (high - loss), float(max_loss))
    return TransferredBest(
        config=encoding.decode(vector)[0],
        value=problem.objective.to_value(score if is_measured else float(np.median(scores[:, 1]))),
        measured=is_measured,
        loss=loss,
        interval=(low, high),
    )


def _get_curve(search: FittedSearch, name: str) -> RegretCurve | None:
    return search.curves[name].result if name in search.curves else None


def _align_estimators(before: FittedSearch, after: FittedSearch) -> list[GameEstimator]:
    """Give both searches the same ranges and baseline, on which Tunability depends."""
    estimators, baseline = [], before.estimator.problem.baseline
    for search, other in ((before, after), (after, before)):
        problem = search.estimator.problem
        region = spaces.restrict_to_shared(search.encoding, other.encoding)
        transferred = spaces.transfer_vectors(baseline[None], before.encoding, search.encoding)[0]
        filled = spaces.fill_allowed(region, transferred, problem.baseline)
        baseline = filled if search is before else baseline
        is_unchanged = region is search.encoding and np.allclose(filled, problem.baseline)
        aligned = replace(problem, encoding=region, baseline=filled)
        estimators.append(
            search.estimator if is_unchanged else GameEstimator(aligned, search.estimator.fit)
        )
    return estimators


def _estimate_importances(estimator: GameEstimator, names: list[str]) -> tuple[Floats, Floats]:
    """Return the Shapley values of `names`, shape (n,), and their samples, shape (n_draws, n)."""
    game, samples = estimator.tunability, estimator.inflated_samples
    assert samples is not None
    # The appended column stands for a hyperparameter with a single shared value.
    draws = np.pad(samples.shapley_values, ((0, 0), (0, 1)))
    indices = [game.players.index(name) if name in game.players else -1 for name in names]
    return np.array([game.shapley_values.get(name, 0.0) for name in names]), draws[:, indices]


def _to_fractions(values: Floats) -> Floats:
    """Normalize Shapley `values`, shape (..., n), to sum to 1 unless all are 0."""
    values = np.maximum(values, 0.0)
    totals = values.sum(axis=-1, keepdims=True)
    return values / np.where(totals > 0, totals, 1.0)


def _compute_threshold(error_rate: float, test_count: int) -> float:
    """Return the Bonferroni threshold of a two-sided test, in standard deviations."""
    return NormalDist().inv_cdf(1 - error_rate / (2 * test_count))


def _compute_sigmas(*samples: Floats) -> Floats:
    """Compute how far a sum of independent variables exceeds 0, in standard deviations.

    Args:
        *samples: Draws of each variable, shape (n_draws, ...). They are skewed, so only the
            spread towards 0 counts.
    """
    lows, medians = np.array(
        [np.quantile(draws, [0.05, 0.5], axis=0) for draws in samples]
    ).swapaxes(0, 1)
    stds = np.linalg.norm(medians - lows, axis=0) / NormalDist().inv_cdf(0.95)
    totals = medians.sum(axis=0)
    return totals / np.maximum(stds, np.maximum(1e-9 * np.abs(totals), np.finfo(float).tiny))


def _test_ranges(
    before: FittedSearch, after: FittedSearch, located_name: str | None, error_rate: float
) -> tuple[set[str], set[str]]:
    """Test whether each search prefers its own best value to the other's.

    Both posteriors are asked about the same changes of the same configurations. If the objectives
    are equal up to an affine map, only one preference can be positive, whatever the interactions.

    Args:
        before: The earlier search.
        after: The later search.
        located_name: From `PooledModel.locate_change`. It is a single hypothesis, so its threshold
            has no Bonferroni correction, and each search may also be asked at its own best trial.
        error_rate: Nominal probability of a false reversal.

    Returns:
        The names whose preference is reversed, and those whose best value in one search is clearly
        better than any that the other's space allows.
    """
    names = [name for name in before.curves if name in after.curves]
    old_gains = _sample_preferences(before, after, names)
    new_gains = _sample_preferences(after, before, names)
    reversed_names, excluded_names = set(), set()
    for name, old, new in zip(names, old_gains, new_gains, strict=True):
        # Each search's own best configuration comes first, so the same one is in opposite columns.
        pairs, test_count = [(old[:, 0], new[:, 1]), (old[:, 1], new[:, 0])], len(names)
        if name == located_name:
            pairs, test_count = [*pairs, (old[:, 0], new[:, 0])], 1
        for pair in pairs:
            medians = np.median(pair, axis=1)
            is_material = medians.min() > 0 and medians.max() >= SETTINGS.min_preference
            if is_material and _compute_sigmas(*pair) > _compute_threshold(error_rate, test_count):
                reversed_names.add(name)
        threshold = _compute_threshold(SETTINGS.range_error_rate, len(names))
        for gains in (old[:, 2], new[:, 2]):
            is_material = np.median(gains) >= SETTINGS.min_preference
            if is_material and _compute_sigmas(gains) > threshold:
                excluded_names.add(name)
    return reversed_names, excluded_names


def _sample_preferences(
    search: FittedSearch, other: FittedSearch, names: list[str]
) -> list[Floats]:
    """Sample what `search` gains from its own best value of each of `names`, per `search.scale`.

    Returns:
        For each name, gains of shape (n_draws, 3): over the other's best value, within the shared
        range, first at `search.best` and then at `other.best`; and over the nearest value that
        the other's space allows. A comparison that is impossible gains 0.
    """
    encoding, groups = search.encoding, []
    other_best = search.adopt_vector(other.best, other)
    # A changed parent then leads to the other search's best values in that branch.
    own_best = spaces.fill_allowed(encoding, encoding.deactivate(search.best[None])[0], other_best)
    contexts = np.array([own_best, other_best, own_best])
    for name in names:
        axis, other_axis = search.get_axis(name), other.get_axis(name)
        own = search.curves[name].optimum
        other_optimum = spaces.transfer_coordinates(other.curves[name].optimum, other_axis, axis)
        shared = spaces.transfer_coordinates(own, axis, other_axis)
        shared = (
            other_optimum
            if np.isnan(shared[0])
            else spaces.transfer_coordinates(shared, other_axis, axis)
        )
        pairs = np.array([[shared, other_optimum], [shared, other_optimum], [own, shared]])[..., 0]
        points = np.repeat(contexts[:, None], 2, axis=1)
        points[..., encoding.get_column(name)] = np.where(np.isnan(pairs), own, pairs)
        is_valid = encoding.is_allowed(encoding.deactivate(points.reshape(6, -1))).reshape(3, 2)
        points[~(is_valid & ~np.isnan(pairs)).all(axis=1)] = search.best
        groups.append(points.reshape(6, -1))
    blocks = search.sample_groups(groups)
    return [(scores[:, ::2] - scores[:, 1::2]) / search.scale for scores in blocks]
