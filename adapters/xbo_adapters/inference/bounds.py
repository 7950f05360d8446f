"""Infers how a range depends on other hyperparameters, from the range that each trial declared.

An objective can compute a range from earlier values, as in `suggest_float("w2", 0, 1 - w1)`. The
recorded bounds are noise-free, so a model must reproduce them exactly. A formula is tried first.
Otherwise the bound is assumed to be monotone in a few parents, and only the values that some
trial's range proves valid are allowed. Failing that, it may be piecewise monotone in one parent.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, product

import numpy as np
from ConfigSpace import ConfigurationSpace

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.errors import join_names
from xbo_adapters.space.axis import NumberAxis
from xbo_adapters.space.domains import Domain, NumberDomain
from xbo_adapters.space.encoding import Encoding, label_unique_rows
from xbo_adapters.space.forbidden import (
    BoundFunction,
    DependentBound,
    ForbiddenBeyondBound,
    to_features,
)
from xbo_adapters.trial import Status, Trial


@dataclass(frozen=True)
class BoundSettings:
    """Constants of the inference of dependent bounds.

    Attributes:
        max_rows: Trials on which the models are searched. Time bound.
        max_parents: Parents of a monotone model. Time bound.
        max_candidates: Monotone models tried per bound. Time bound.
        changes_per_parent: Trials with an atypical bound that a monotone model needs per numeric
            parent. With 30 trials, 3 of them are a parent's extremes by a chance of 1 in 2,000.
        min_sequential_changes: The same count, if the bound never returns to an earlier value, so
            that an edit of the objective also explains it. The chance is then 1 in 70,000.
        min_segment_ratio: Factor by which sorting the trials by a parent must reduce the monotone
            segments of a piecewise monotone bound. Heuristic; an unrelated parent gives about 1.
        min_newest_rows: Fewest newest trials that a formula must fit if the earlier ones
            contradict it. Heuristic.
        relative_tolerance: Residual of an exact formula, relative to the bound. Rounding error.
        batch_size: Vectors compared with a monotone model's anchors at once. Memory bound.
    """

    max_rows: int = 300
    max_parents: int = 3
    max_candidates: int = 5000
    changes_per_parent: int = 3
    min_sequential_changes: int = 5
    min_segment_ratio: int = 3
    min_newest_rows: int = 6
    relative_tolerance: float = 1e-9
    batch_size: int = 2048


BOUND_SETTINGS = BoundSettings()


@dataclass(frozen=True)
class _Formula:
    """A bound that is affine in its parents, possibly on log scales. See `BoundFunction`.

    Attributes:
        weights: The intercept, then one coefficient per parent.
        log_bound: Whether the affine function gives the logarithm of the bound.
        log_parents: Whether it takes the logarithms of the parents.
        limits: The interval to which the bound is clipped.
    """

    weights: tuple[float, ...]
    log_bound: bool
    log_parents: bool
    limits: tuple[float, float] = (-np.inf, np.inf)

    def compute_bounds(self, features: Floats) -> Floats:
        with np.errstate(all="ignore"):
            sums = _build_design(features, self.log_parents) @ np.array(self.weights)
            return np.clip(np.exp(sums) if self.log_bound else sums, *self.limits)

    def describe(self, names: Sequence[str]) -> str:
        intercept, *weights = self.weights
        if self.log_bound or np.isfinite(self.limits).any():
            return f"a function of {join_names(names)}"
        text = f"{intercept:.6g}" if intercept else ""
        for name, weight in zip(names, weights, strict=True):
            factor = f"{abs(weight):.6g} × ".removeprefix("1 × ")
            text += f" {'+' if weight > 0 else '−'} {factor}{name}"
        return text.removeprefix(" + ").strip()


@dataclass(frozen=True)
class _Envelope:
    """The loosest bound of the trials whose parents permit no more. See `BoundFunction`.

    Attributes:
        directions: Per parent, 1 if increasing it loosens the bound, -1 if decreasing it does,
            and 0 if only equal values are comparable.
        anchors: The trials' features, each followed by the trial's bound.
        sign: 1 for an upper bound, -1 for a lower bound.
        fallback: The bound where no anchor is comparable.
    """

    directions: tuple[int, ...]
    anchors: tuple[tuple[float, ...], ...]
    sign: int
    fallback: float

    def compute_bounds(self, features: Floats) -> Floats:
        anchors, features = self._anchor_array, np.nan_to_num(features, nan=-np.inf)
        bounds = np.empty(len(features))
        for start in range(0, len(features), BOUND_SETTINGS.batch_size):
            rows = slice(start, start + BOUND_SETTINGS.batch_size)
            is_covered = _compare_rows(features[rows], anchors[:, :-1], self.directions)
            loosest = np.where(is_covered, self.sign * anchors[:, -1], self.sign * self.fallback)
            bounds[rows] = self.sign * loosest.max(axis=1)
        return bounds

    def describe(self, names: Sequence[str]) -> str:
        return f"a function of {join_names(names)}"

    @cached_property
    def _anchor_array(self) -> Floats:
        return np.array(self.anchors)


@dataclass(frozen=True)
class _Piecewise:
    """A bound of one parent that is constant between the trials. See `BoundFunction`.

    Attributes:
        knots: The parent's m distinct values, ascending.
        knot_bounds: The m bounds at `knots`.
        interval_bounds: The m + 1 bounds before, between and after `knots`.
    """

    knots: tuple[float, ...]
    knot_bounds: tuple[float, ...]
    interval_bounds: tuple[float, ...]

    def compute_bounds(self, features: Floats) -> Floats:
        knots, knot_bounds, interval_bounds = self._arrays
        points = np.nan_to_num(features[:, 0], nan=-np.inf)
        indices = np.searchsorted(knots, points)
        upper = np.minimum(indices, len(knots) - 1)
        return np.where(knots[upper] == points, knot_bounds[upper], interval_bounds[indices])

    def describe(self, names: Sequence[str]) -> str:
        return f"a function of {join_names(names)}"

    @cached_property
    def _arrays(self) -> list[Floats]:
        return list(map(np.array, (self.knots, self.knot_bounds, self.interval_bounds)))


def add_dependent_bounds(
    space: ConfigurationSpace, trials: Sequence[Trial], domains: Sequence[Mapping[str, Domain]]
) -> list[DependentBound]:
    """Forbid the combinations that a dependent range excludes.

    Args:
        space: Covers every trial. It receives the clauses and, as defaults, one trial's values.
        trials: The trials in execution order, each with its values in the order of suggestion.
        domains: For each trial, the ranges that it declared.

    Returns:
        The bounds that were added.
    """
    encoding, bounds = Encoding(space), []
    vectors = encoding.encode([trial.config for trial in trials])
    features = np.column_stack([*map(to_features, encoding.axes, vectors.T)])
    for column, axis in enumerate(encoding.axes):
        if not isinstance(axis, NumberAxis):
            continue
        rows = np.flatnonzero(~np.isnan(vectors[:, column])).tolist()
        ranges = [domains[row][axis.name] for row in rows]
        ends = np.array([(d.low, d.high) for d in ranges if isinstance(d, NumberDomain)], float)
        for sign, recorded in zip((-1, 1), ends.T, strict=True):
            if not np.ptp(recorded):
                continue
            candidates = _find_predecessors(encoding, axis.name, [trials[row] for row in rows])
            is_number = np.array([isinstance(encoding.axes[c], NumberAxis) for c in candidates])
            inputs = features[rows][:, candidates]
            if candidates and (
                model := _fit_bound(inputs, is_number, features[rows, column], recorded, sign)
            ):
                parents = [encoding.axes[candidates[index]] for index in model[0]]
                bounds.append(DependentBound((axis, *parents), sign, model[1]))
    clauses = [ForbiddenBeyondBound(b, [space[axis.name] for axis in b.axes]) for b in bounds]
    # ConfigSpace rejects a clause that the default configuration violates.
    for trial in trials if clauses else ():
        if trial.status is Status.COMPLETE and not any(
            clause.is_forbidden_value(dict(trial.config)) for clause in clauses
        ):
            _set_defaults(space, encoding, trial)
            if not any(clause.is_forbidden_value(_get_defaults(space)) for clause in clauses):
                space.add(clauses)
                return bounds
    return []


def _set_defaults(space: ConfigurationSpace, encoding: Encoding, trial: Trial) -> None:
    for name, value in encoding.decode(encoding.encode([trial.config]))[0].items():
        if encoding.get_column(name) in encoding.players and value == value:
            space[name].default_value = value


def _get_defaults(space: ConfigurationSpace) -> dict[str, object]:
    return dict(space.get_default_configuration())


def _find_predecessors(encoding: Encoding, name: str, trials: Sequence[Trial]) -> list[int]:
    """Return the variable columns that some trial suggested before `name`, nearest first."""
    names: dict[str, None] = {}
    for order in dict.fromkeys(tuple(trial.config) for trial in trials):
        names |= dict.fromkeys(reversed(order[: order.index(name)]))
    return [column for column in map(encoding.get_column, names) if column in encoding.players]


def _fit_bound(
    features: Floats, is_number: Bools, values: Floats, bounds: Floats, sign: int
) -> tuple[list[int], BoundFunction] | None:
    """Model one end of a range.

    Args:
        features: The candidate parents, shape (n, p); NaN where inactive.
        is_number: Which candidates are numbers, shape (p,).
        values: The values of the bounded hyperparameter, shape (n,).
        bounds: The recorded bounds in execution order, shape (n,).
        sign: 1 for an upper bound, -1 for a lower bound.

    Returns:
        The indices of the parents and the function of them; None if no model explains `bounds`.
    """
    rows = np.sort(np.random.default_rng(0).permutation(len(bounds))[: BOUND_SETTINGS.max_rows])
    numbers = np.flatnonzero(is_number)
    for indices, formula in _iter_formulas(features[np.ix_(rows, numbers)], bounds[rows], sign):
        if _is_close(formula.compute_bounds(features[:, numbers[indices]]), bounds):
            return numbers[indices].tolist(), formula
    features = np.nan_to_num(features, nan=-np.inf)
    sample, is_tighter = features[rows], sign * bounds[rows, None] < sign * bounds[rows]
    models = _iter_monotone_models(sample, is_number, bounds)
    for parents, directions in islice(models, BOUND_SETTINGS.max_candidates):
        inputs = sample[:, parents]
        if not (_compare_rows(inputs, inputs, directions) & is_tighter).any():
            envelope = _build_envelope(inputs, bounds[rows], directions, sign)
            # Trials outside the sample become anchors where they would be forbidden otherwise.
            excess = sign * (values - envelope.compute_bounds(features[:, parents]))
            if len(anchors := np.union1d(rows, np.flatnonzero(excess > 0))) > len(rows):
                inputs = features[anchors][:, parents]
                envelope = _build_envelope(inputs, bounds[anchors], directions, sign)
            return parents, envelope
    # The objective may have been edited. The formula of the newest trials is then the valid one.
    count = min(len(bounds) // 2, BOUND_SETTINGS.max_rows)
    while count >= BOUND_SETTINGS.min_newest_rows:
        newest = features[-count:, numbers]
        for indices, formula in _iter_formulas(newest, bounds[-count:], sign):
            if _is_close(formula.compute_bounds(newest[:, indices]), bounds[-count:]):
                return numbers[indices].tolist(), formula
        count = count * 2 // 3
    return _fit_piecewise(features, numbers, bounds, sign)


def _fit_piecewise(
    features: Floats, columns: Ints, bounds: Floats, sign: int
) -> tuple[list[int], BoundFunction] | None:
    """Model `bounds`, shape (n,), as piecewise monotone in one of the `columns` of `features`."""
    # An edited objective has few segments in execution order, so it admits no parent.
    max_count = _count_segments(bounds) // BOUND_SETTINGS.min_segment_ratio
    best = None
    for column in columns.tolist():
        knots, knot_bounds = np.unique(np.column_stack([features[:, column], bounds]), axis=0).T
        is_function = (knots[1:] > knots[:-1]).all()
        if is_function and (count := _count_segments(knot_bounds)) < max_count:
            max_count, best = count, (column, knots, knot_bounds)
    if best is None:
        return None
    column, knots, knot_bounds = best
    arrays = (knots, knot_bounds, sign * _compute_interval_minima(knots, sign * knot_bounds))
    return [column], _Piecewise(*(tuple(array.tolist()) for array in arrays))


def _compute_interval_minima(knots: Floats, values: Floats) -> Floats:
    """Estimate from below a function's minima before, between and after the `knots`.

    `knots` and the function's `values` at them have shape (m,); the result has shape (m + 1,).
    """
    padded = np.pad(values, 1, constant_values=np.inf)
    minima = np.minimum(padded[:-1], padded[1:])
    widths = np.pad(np.diff(knots), 1, constant_values=np.inf)
    steepest = np.max(np.abs(np.diff(values)) / widths[1:-1])
    # Beside a strict local minimum, the function may fall further, at its steepest known slope.
    for index in np.flatnonzero((values < padded[:-2]) & (values < padded[2:])):
        adjacent = slice(index, index + 2)
        minima[adjacent] -= steepest * widths[adjacent] if steepest else np.inf
    return minima


def _count_segments(values: Floats) -> int:
    """Count the monotone segments of `values`, shape (n,)."""
    steps = np.sign(np.diff(values))
    return 1 + int(np.count_nonzero(np.diff(steps[steps != 0])))


def _is_close(predicted: Floats, bounds: Floats) -> bool:
    tolerance = BOUND_SETTINGS.relative_tolerance
    return np.allclose(predicted, bounds, tolerance, tolerance * np.median(np.abs(bounds)))


def _build_design(features: Floats, use_log: bool) -> Floats:
    """Prepend ones to `features`, shape (n, p). An inactive parent contributes nothing."""
    with np.errstate(all="ignore"):
        terms = np.log(features) if use_log else features
    return np.column_stack([np.ones(len(terms)), np.where(np.isfinite(terms), terms, 0.0)])


def _iter_formulas(features: Floats, bounds: Floats, sign: int) -> Iterator[tuple[Ints, _Formula]]:
    """Yield the exact fits of `bounds`, shape (n,), each with its columns of `features`, (n, p)."""
    low, high = float(bounds.min()), float(bounds.max())
    # The extreme bounds may result from min() or max(), so the second pass omits them.
    for rows in (np.ones(len(bounds), bool), (low < bounds) & (bounds < high)):
        for log_bound, log_parents in ((False, False), (True, True), (True, False)):
            if log_bound and low <= 0:
                continue
            targets = np.log(bounds[rows]) if log_bound else bounds[rows]
            if fit := _fit_sparse_weights(_build_design(features[rows], log_parents), targets):
                indices, weights = fit
                yield indices, _Formula(weights, log_bound, log_parents)
                for limits in (*[(low, np.inf), (-np.inf, high)][::sign], (low, high)):
                    yield indices, _Formula(weights, log_bound, log_parents, limits)


def _fit_sparse_weights(design: Floats, targets: Floats) -> tuple[Ints, tuple[float, ...]] | None:
    """Solve `design`, shape (n, 1 + p), for `targets`, shape (n,), by greedy forward selection.

    Returns:
        The selected parents and their weights after the intercept. None unless the fit is exact
        and has fewer weights than `targets` has distinct values.
    """
    selected, residuals = [0], design
    for _ in range(min(design.shape[1] - 1, len(np.unique(targets)) - 2)):
        residuals = design - design[:, selected] @ np.linalg.lstsq(design[:, selected], design)[0]
        norms = np.linalg.norm(residuals, axis=0)
        is_independent = norms > BOUND_SETTINGS.relative_tolerance * np.linalg.norm(design, axis=0)
        gains = np.abs(targets @ residuals) / np.where(is_independent, norms, np.inf)
        selected.append(int(gains.argmax()))
        weights = np.linalg.lstsq(design[:, selected], targets)[0]
        if _is_close(design[:, selected] @ weights, targets):
            terms = np.abs(design[:, selected] * weights).max(axis=0)
            is_used = terms > BOUND_SETTINGS.relative_tolerance * np.abs(targets).max()
            parents = sorted(np.array(selected)[1:][is_used[1:]], reverse=True)
            # Rounding restores the constants of the objective, such as 1 for 0.999…98.
            rounded = {
                index: float(f"{weight:.13g}")
                for index, weight in zip(selected, weights * is_used, strict=True)
            }
            return np.array(parents, int) - 1, tuple(rounded[index] for index in (0, *parents))
    return None


def _iter_monotone_models(
    features: Floats, is_number: Bools, bounds: Floats
) -> Iterator[tuple[list[int], tuple[int, ...]]]:
    """Yield the parents and directions that `bounds` would not fit by chance, simplest first.

    `features` has shape (m, p), `is_number` (p,), and `bounds` (n,), in execution order.
    """
    settings, counts = BOUND_SETTINGS, np.unique(bounds, return_counts=True)[1]
    change_count = len(bounds) - counts.max()
    is_sequential = np.count_nonzero(np.diff(bounds)) < len(counts) <= len(bounds) / 2
    if is_sequential and change_count < settings.min_sequential_changes:
        return
    for size in range(1, 2 if is_sequential else settings.max_parents + 1):
        for parents in map(list, combinations(np.argsort(is_number, stable=True).tolist(), size)):
            options = [(1, -1, 0) if is_number[parent] else (0,) for parent in parents]
            for directions in product(*options):
                keys = features[:, parents][:, np.array(directions) == 0]
                group_count = len(label_unique_rows(keys)[0]) if keys.size else 1
                order_count = np.count_nonzero(directions) * group_count
                term_count = max(order_count + size - 1, is_number[parents].sum())
                if (
                    2 * group_count <= len(features)
                    and change_count >= settings.changes_per_parent * term_count
                ):
                    yield parents, directions


def _compare_rows(features: Floats, anchors: Floats, directions: Sequence[int]) -> Bools:
    """Mark where `features`, (n, k), permit at least as much as `anchors`, (m, k); shape (n, m)."""
    is_covered = np.ones((len(features), len(anchors)), bool)
    for points, references, direction in zip(features.T, anchors.T, directions, strict=True):
        compare = (np.equal, np.greater_equal, np.less_equal)[direction]
        is_covered &= compare(points[:, None], references)
    return is_covered


def _build_envelope(
    features: Floats, bounds: Floats, directions: tuple[int, ...], sign: int
) -> _Envelope:
    """Build the envelope of `bounds`, shape (n,), at `features`, shape (n, k)."""
    anchors = np.unique(np.column_stack([features, bounds]), axis=0)
    looseness = sign * anchors[:, -1]
    # Unless the tightest bound is a plateau, it may tighten further beyond the trials.
    is_plateau = not any(directions) or np.count_nonzero(looseness == looseness.min()) > 1
    fallback = sign * (float(looseness.min()) if is_plateau else -np.inf)
    is_implied = _compare_rows(anchors[:, :-1], anchors[:, :-1], directions)
    is_implied &= (looseness[:, None] <= looseness) & ~np.eye(len(anchors), dtype=bool)
    kept = anchors[~is_implied.any(axis=1)]
    return _Envelope(directions, tuple(map(tuple, kept.tolist())), sign, fallback)
