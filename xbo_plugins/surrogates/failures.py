"""Tests whether trials without a valid score depend on their configuration or occur at random."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import hypergeom

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.run import Run
from xbo_adapters.space.axis import Axis
from xbo_adapters.space.encoding import Encoding, is_among_rows
from xbo_adapters.trial import Status
from xbo_plugins._utils.formatting import format_number, format_value
from xbo_plugins.surrogates.data import TrainingData


@dataclass(frozen=True)
class FailureTestSettings:
    """Constants of the test for failure regions. All are heuristics, not tuned.

    Attributes:
        significance_level: Family-wise false positive rate, with a Bonferroni correction.
        tests_per_range: Effective number of tests on an ordered axis. Neighboring thresholds give
            nearly the same test, so they are not counted individually.
        poor_score_quantile: Pruned trials below this quantile of last scores are tested separately.
        min_fill: The fraction of a region's trials that must be poor for it to be a cliff.
    """

    significance_level: float = 0.02
    tests_per_range: int = 8
    poor_score_quantile: float = 0.25
    min_fill: float = 0.75


FAILURE_TEST_SETTINGS = FailureTestSettings()

_PENALTY_NOTE = "A region where most trials have this outcome is assigned the worst valid score."
_STATUSES_BY_OUTCOME = {
    "failed or diverged": (Status.FAILED, Status.NON_FINITE, Status.DIVERGED),
    "violated a constraint": (Status.INFEASIBLE,),
    "were pruned": (Status.PRUNED,),
}


@dataclass(frozen=True, eq=False)
class FailureDiagnosis:
    """The result of `diagnose_failures`.

    Attributes:
        is_config_dependent: A mask of the aggregated trials that mark a failure region, shape (n,).
        has_pattern: Whether failures concentrate in some range or choice.
        notes: One sentence for the report per tested outcome.
        failure_score: The measured score in the failure regions, if trials there have one.
    """

    is_config_dependent: Bools
    has_pattern: bool
    notes: tuple[str, ...]
    failure_score: float | None = None


@dataclass(frozen=True)
class _Region:
    """One side of a threshold, or one choice, with the counts of the trials inside it."""

    log_probability: float
    axis: Axis
    relation: str
    coordinate: float
    failure_count: int
    trial_count: int


def diagnose_failures(run: Run, has_score: Bools) -> FailureDiagnosis:
    """Test each unsuccessful outcome for a range or choice in which it concentrates.

    Args:
        run: The search.
        has_score: The aggregated trials with a measured or extrapolated score, shape (n,).
    """
    trials = run.evidence
    is_config_dependent = np.zeros(len(trials.scores), bool)
    has_pattern, notes = False, []
    # A capped trial is only known to trail the incumbent of its time, which marks no region.
    is_censored = np.array([run.records[index].is_censored for index in trials.trial_indices])
    for outcome, statuses in _STATUSES_BY_OUTCOME.items():
        is_failure = np.any([trials.statuses == status for status in statuses], axis=0)
        is_failure &= ~(has_score | is_censored)
        if not is_failure.any():
            continue
        rows = is_failure | has_score
        if Status.PRUNED in statuses:
            # Verification trials are never pruned, so they say nothing about where trials are.
            rows &= [not run.records[index].verification for index in trials.trial_indices]
        region = _find_failure_region(run.encoding, trials.vectors[rows], is_failure[rows])
        if Status.PRUNED in statuses:
            # A strict pruner stops most trials everywhere, but their last scores still differ.
            last_scores = run.selected_objective.to_score(run.values[trials.trial_indices])
            is_poor = _select_poor_scores(is_failure & np.isfinite(last_scores), last_scores)
            poor_region = _find_failure_region(run.encoding, trials.vectors[rows], is_poor[rows])
            if (
                poor_region
                and poor_region.failure_count > poor_region.trial_count / 2
                and poor_region.log_probability < (region.log_probability if region else 0.0)
            ):
                is_failure, region, outcome = is_poor, poor_region, "were pruned with a poor score"
        if region is not None:
            note = _describe_region(region, outcome, is_failure[rows])
        else:
            note = _describe_failure_corner(
                run.encoding, trials.vectors[rows], is_failure[rows], outcome
            )
        if note:
            has_pattern = True
            notes.append(note)
        if note or Status.INFEASIBLE in statuses:
            is_config_dependent |= is_failure
        else:
            notes.append(
                f"The trials that {outcome} show no dependence on the hyperparameters, so they are "
                "excluded."
            )
    return FailureDiagnosis(is_config_dependent, has_pattern, tuple(notes))


def find_concentrated_rows(training: TrainingData, mask: Bools) -> Bools:
    """Find the rows of a mask that fill most of one range or choice.

    Args:
        training: The n observations.
        mask: The rows to test, shape (n,).

    Returns:
        The part of `mask` inside the most significant region, if there is one; shape (n,).
    """
    region = _find_outlier_region(training, mask)
    if not region or region.failure_count < FAILURE_TEST_SETTINGS.min_fill * region.trial_count:
        return np.zeros_like(mask)
    compare = {"≤": np.less_equal, "≥": np.greater_equal, "=": np.equal}[region.relation]
    column = training.encoding.get_column(region.axis.name)
    return mask & compare(training.vectors[:, column], region.coordinate)


def add_extreme_region(
    failures: FailureDiagnosis, run: Run, training: TrainingData, is_outlier: Bools
) -> FailureDiagnosis:
    """Add the outliers in the compressed tail to `failures`, if they depend on the configuration.

    Args:
        failures: The diagnosis of the trials without a score.
        run: The search.
        training: The n observations that the GP was offered.
        is_outlier: Those that it does not explain, shape (n,).
    """
    is_extreme = is_outlier & (training.scores < training.tail_score)
    if not (region := _find_outlier_region(training, is_extreme)):
        return failures
    scores, trials = training.scores[is_extreme], run.evidence
    score = float(np.median(scores))
    condition = _describe_condition(region.axis, region.relation, region.coordinate)
    note = (
        f"Scores around {format_number(run.selected_objective.to_value(score))} concentrate where "
        f"{condition}. That region is modeled separately."
    )
    is_failure = failures.is_config_dependent | (trials.scores <= scores.max())
    is_failure |= is_among_rows(trials.vectors, training.vectors[is_extreme])
    return FailureDiagnosis(is_failure, True, (*failures.notes, note), score)


def _find_outlier_region(training: TrainingData, mask: Bools) -> _Region | None:
    """Find the region, if any, in which the rows of `mask`, shape (n,), concentrate."""
    if mask.sum() < 2:
        return None
    # A search avoids the region of an early outlier, so its crowded trials would prove nothing.
    rows = np.union1d(np.flatnonzero(mask), training.representative_rows)
    return _find_failure_region(training.encoding, training.vectors[rows], mask[rows])


def _select_poor_scores(mask: Bools, scores: Floats) -> Bools:
    """Restrict `mask` to the rows with its lowest `scores`; all have shape (n,)."""
    if not mask.any():
        return mask
    return mask & (scores < np.quantile(scores[mask], FAILURE_TEST_SETTINGS.poor_score_quantile))


def _describe_region(region: _Region, outcome: str, is_failure: Bools) -> str:
    """Compare `region` with the rest of the tested trials, whose `is_failure` has shape (n,)."""
    condition = _describe_condition(region.axis, region.relation, region.coordinate)
    return (
        f"Where {condition}, {region.failure_count} of "
        f"{region.trial_count} configurations {outcome}, against "
        f"{is_failure.sum() - region.failure_count} of {len(is_failure) - region.trial_count} "
        f"elsewhere. {_PENALTY_NOTE}"
    )


def _describe_failure_corner(
    encoding: Encoding, vectors: Floats, is_failure: Bools, outcome: str
) -> str:
    """Test whether all failures share two conditions, such as a wide and deep network.

    Neither condition alone need be significant, because most trials that meet only one succeed.

    Args:
        encoding: The search space.
        vectors: Deactivated vectors, shape (n, d).
        is_failure: Their labels, shape (n,).
        outcome: What happened to the failures, as a verb phrase.

    Returns:
        A sentence on the most significant pair; empty if there is none.
    """
    conditions, masks = [], []
    for column in encoding.players:
        axis, values = encoding.axes[column], vectors[:, column]
        if not is_failure.any() or np.isnan(failed := values[is_failure]).any():
            continue
        if axis.is_ordered:
            conditions += [(axis, "≥", failed.min()), (axis, "≤", failed.max())]
            masks += [values >= failed.min(), values <= failed.max()]
        elif not np.ptp(failed):
            conditions.append((axis, "=", failed[0]))
            masks.append(values == failed[0])
    if len(masks) < 2:
        return ""
    sizes = np.array(masks, float) @ np.transpose(masks)
    count, size = int(is_failure.sum()), int(sizes.min())
    # Any of the failures could have set either threshold.
    test_count = count**2 * len(masks) * (len(masks) - 1) / 2
    log_probability = hypergeom.logpmf(count, len(vectors), count, size)
    if log_probability >= np.log(FAILURE_TEST_SETTINGS.significance_level / test_count):
        return ""
    pair = (conditions[index] for index in np.unravel_index(sizes.argmin(), sizes.shape))
    return (
        f"Where {' and '.join(dict.fromkeys(_describe_condition(*item) for item in pair))}, "
        f"{count} of {size} configurations {outcome}, against none elsewhere. {_PENALTY_NOTE}"
    )


def _describe_condition(axis: Axis, relation: str, coordinate: float) -> str:
    value = format_value(axis.decode(axis.snap_coordinates(np.array([coordinate])))[0])
    return f"{axis.name} {relation} {value}"


def _find_failure_region(encoding: Encoding, vectors: Floats, is_failure: Bools) -> _Region | None:
    """Find the most significant region, if any, from `vectors` (n, d) and labels of shape (n,)."""
    settings = FAILURE_TEST_SETTINGS
    regions: list[_Region] = []
    test_count = 0.0
    for column in encoding.players:
        axis, is_active = encoding.axes[column], ~np.isnan(vectors[:, column])
        test_count += min(axis.size, settings.tests_per_range) if axis.is_ordered else axis.size
        if is_active.any():
            regions += _iter_axis_regions(axis, vectors[is_active, column], is_failure[is_active])
    region = min(regions, key=lambda candidate: candidate.log_probability, default=None)
    if region and region.log_probability < np.log(settings.significance_level / test_count):
        return region
    return None


def _iter_axis_regions(axis: Axis, coordinates: Floats, is_failure: Bools) -> Iterator[_Region]:
    """Yield the most significant region per relation; both arrays have shape (n,)."""
    levels, level_indices = np.unique(coordinates, return_inverse=True)
    counts = np.array([np.bincount(level_indices, is_failure), np.bincount(level_indices)], int)
    counts_by_relation = (
        {"≤": counts.cumsum(axis=1), "≥": counts[:, ::-1].cumsum(axis=1)[:, ::-1]}
        if axis.is_ordered
        else {"=": counts}
    )
    for relation, (failures, sizes) in counts_by_relation.items():
        # The probability of exactly this split approximates the tail, which is barely larger.
        log_probabilities = hypergeom.logpmf(failures, len(is_failure), is_failure.sum(), sizes)
        log_probabilities[failures / sizes <= is_failure.mean()] = 0.0
        index = int(np.argmin(log_probabilities))
        yield _Region(
            log_probabilities[index], axis, relation, levels[index], failures[index], sizes[index]
        )
