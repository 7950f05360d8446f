"""Separates hyperparameters from measurements and labels, by how the columns relate.

Hyperparameters are chosen on a grid or sampled nearly independently; a measurement is a function
of them. A column for which the table supports both readings is ambiguous, and the user is asked.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse

import numpy as np
import pandas as pd
from scipy.special import betainc, gammaln

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import check_size
from xbo_adapters.inference.columns import (
    COLUMN_SETTINGS,
    Column,
    count_combinations,
    is_crossed,
    label_combinations,
)
from xbo_adapters.inference.scale import find_sampling_scale
from xbo_adapters.sources.table import roles as hints
from xbo_adapters.sources.table.roles import ROLE_SETTINGS, Role


@dataclass(frozen=True)
class EvidenceSettings:
    """Thresholds on the relations between columns. Heuristics, checked on public result files.

    R² is the adjusted coefficient of determination of a column's ranks, or 0 if not significant.

    Attributes:
        min_design_size: Rows needed to recognize a factorial design.
        min_coverage: Fraction of the level combinations that a factorial design contains, and of
            the rows that differ in chosen values if those identify the trials.
        max_imbalance: Ratio of a factor's most frequent level to its least frequent one.
        min_test_rows: Rows needed to take the absence of a relation as evidence.
        max_test_rows: Rows used in a test, which bounds its cost.
        max_test_columns: More columns are not tested against each other, which bounds the cost.
        max_missing_fraction: A column with more empty cells predicts nothing, because the gaps of
            a conditional hyperparameter would predict its parent.
        max_p_value: Significance level of the F-test.
        dependent_r2: R² from which a column depends on others. Adaptive searches stay below it.
        determined_r2: R² from which a column is practically a function of others.
        min_r2_margin: A smaller difference between two sums of R² may be chance.
        min_sampled_digits: Significant digits of a number that a sampler drew, if not rounded.
        min_sampled_ratio: Ratio of the bounds beyond which a log-uniform column is no metric.
        max_chosen_digits: Significant digits of recurring values that a person may have typed.
        max_level_share: Fraction of the rows that one value of a tuned number can fill.
        min_effect_gap: Gap between levels, as a fraction of a result's range, that the effect of
            a setting leaves and a threshold on the result does not.
        max_doubt_p_value: Significance level at which a relation makes a column ambiguous.
    """

    min_design_size: int = 6
    min_coverage: float = 0.8
    max_imbalance: float = 2
    min_test_rows: int = 20
    max_test_rows: int = 500
    max_test_columns: int = 40
    max_missing_fraction: float = 0.05
    max_p_value: float = 1e-3
    dependent_r2: float = 0.55
    determined_r2: float = 0.92
    min_r2_margin: float = 0.1
    min_sampled_digits: int = 8
    min_sampled_ratio: float = 30
    max_chosen_digits: int = 3
    max_level_share: float = 0.75
    min_effect_gap: float = 0.25
    max_doubt_p_value: float = 0.003


SETTINGS = EvidenceSettings()

_PATH = re.compile(r"\w\.[a-z]{2,4}$|[/\\]\w.*[/\\]\w")
_Decisions = Iterator[tuple[Column, Role]]


def resolve_candidates(roles: Mapping[Column, Role], objective: Column) -> dict[Column, Role]:
    """Decide the role of every candidate column.

    Args:
        roles: The role that each column has by itself, or that the user gave it.
        objective: The objective, with numeric values.

    Returns:
        `roles` without `Role.CANDIDATE`.
    """
    resolver = _Resolver(roles, objective)
    for find in (
        resolver.find_labels,
        resolver.find_design_responses,
        resolver.find_measurements,
        resolver.find_data_sets,
    ):
        varying = resolver.select_columns(Role.CANDIDATE, Role.HYPERPARAMETER)
        # A sole varying column is the sweep, unless it lists files.
        if len(varying) > 1 or any(map(_has_paths, varying)):
            resolver.roles |= dict(find(varying))
    return {c: Role.HYPERPARAMETER if r is Role.CANDIDATE else r for c, r in resolver.roles.items()}


class _Resolver:
    """Each `find_` method yields the candidates that one kind of evidence decides, and their roles.

    Its parameter `varying` lists the candidates and the hyperparameters that have several values.
    """

    def __init__(self, roles: Mapping[Column, Role], objective: Column) -> None:
        self.roles, self._objective, self._row_count = dict(roles), objective, len(objective.codes)
        self._rows = np.flatnonzero(np.isfinite(objective.numbers))
        self._is_chosen, self._compute_r2 = cache(self._has_chosen_values), cache(self._fit_ranks)
        self._build_features = cache(_build_features)

    def select_columns(self, *roles: Role) -> list[Column]:
        """Return the columns with one of `roles` that have several values."""
        return [c for c, role in self.roles.items() if role in roles and len(c.values) > 1]

    def find_labels(self, varying: Sequence[Column]) -> _Decisions:
        """Find row numbers, names of trials or configurations, remarks on failures, and files."""
        for column in self.select_columns(Role.CANDIDATE):
            level_count, is_text = len(column.values), not column.is_numeric
            coarser = [
                c for c in varying if is_text and len(c.values) < level_count and self._is_chosen(c)
            ]
            is_counter = self._row_count >= ROLE_SETTINGS.min_pattern_rows and any(
                np.array_equal(np.sort(column.numbers), start + np.arange(self._row_count))
                for start in (0, 1)
            )
            names_configs = len(coarser) > 1 and (
                level_count == count_combinations(coarser) == count_combinations([column, *coarser])
            )
            is_remark = is_text and len(self._rows) and (column.codes[self._rows] < 0).all()
            is_path = _has_paths(column)
            is_label = is_counter or names_configs or (is_path and level_count == self._row_count)
            if is_label or is_remark or hints.is_free_text(column):
                yield column, Role.METADATA if is_remark else Role.INDEX
            elif is_path or (
                is_text and level_count == column.filled_count > 2 and self._is_redundant(column)
            ):
                yield column, Role.AMBIGUOUS

    def find_design_responses(self, varying: Sequence[Column]) -> _Decisions:
        """If some columns form a factorial design, find what varies beside them."""
        blocks = self.select_columns(Role.REPEAT, Role.BUDGET, Role.INSTANCE)
        factors: list[Column] = []
        for column in sorted(
            [*filter(self._is_chosen, varying), *blocks],
            key=lambda c: (not hints.has_round_values(c), _get_imbalance(c), self._has_hint(c)),
        ):
            size = math.prod(len(factor.values) for factor in [*factors, column])
            is_full = count_combinations([*factors, column]) >= SETTINGS.min_coverage * size
            if is_full and _get_imbalance(column) <= SETTINGS.max_imbalance:
                factors.append(column)
        is_design = count_combinations(factors) == self._row_count >= SETTINGS.min_design_size
        for column in set(self.select_columns(Role.CANDIDATE)) - set(factors):
            # A setting beside the factors is conditional, part of an orthogonal array, or in a
            # design so small that it may be chance.
            is_setting = hints.has_round_values(column) and (
                _get_imbalance(column) in (1, math.inf)
                or self._row_count < 2 * SETTINGS.min_design_size
            )
            if is_design and len(set(factors) - set(blocks)) > 1 and not is_setting:
                yield column, Role.DEPENDENT

    def find_measurements(self, varying: Sequence[Column]) -> _Decisions:
        """Decide whether the numbers that nobody chose were sampled or measured."""
        check_size(hyperparameter_count=len(varying))
        chosen = (
            *filter(self._is_chosen, varying),
            *self.select_columns(Role.BUDGET, Role.INSTANCE),
        )
        unknown = [column for column in self.select_columns(Role.CANDIDATE) if column not in chosen]
        if self.select_columns(Role.HYPERPARAMETER):  # The layout marks the sampled ones.
            yield from ((column, Role.OTHER) for column in unknown)
            return
        r2 = {
            column: 1.0
            if any(
                len(other.values) <= min(self._row_count / 2, COLUMN_SETTINGS.max_levels)
                and count_combinations([column, other]) == len(other.values)
                for other in chosen
            )
            else self._compute_best_r2(column, chosen)
            for column in unknown
        }
        free = [column for column in unknown if r2[column] < SETTINGS.dependent_r2]
        is_search = bool(free) and self._is_sampled_search(free, chosen)
        for column in set(unknown) - set(free):
            # In a search, a choice can also set the range of a sampled hyperparameter.
            is_clear = (
                not is_search or self._has_hint(column) or r2[column] > SETTINGS.determined_r2
            )
            yield column, Role.DEPENDENT if is_clear else Role.AMBIGUOUS
        while is_search and (resolved := self._find_most_dependent(free, chosen)):
            yield from resolved.items()
            free = [column for column in free if column not in resolved]
        for column in self.select_columns(Role.RESULT) if is_search else ():
            # Values outrank a metric's name: an `nms_iou` may be sampled, and drive the objective.
            if (
                not hints.has_split_name(column)
                and len(self._rows) >= SETTINGS.min_test_rows
                and _is_sampled(column)
                and not self._compute_best_r2(column, (*free, *chosen))
                and self._compute_r2(self._objective, (column,))
                and self._compute_r2(column, (self._objective,)) < SETTINGS.dependent_r2
            ):
                yield column, Role.AMBIGUOUS
        for column in free if len(free) + len(chosen) > 1 else ():
            yield column, self._classify_free_column(column, free, is_search)

    def find_data_sets(self, varying: Sequence[Column]) -> _Decisions:
        """Find the chosen values that may be data sets, grades of a result, or several settings."""
        for column in filter(self._is_chosen, self.select_columns(Role.CANDIDATE)):
            has_crossing = is_crossed(column, varying)
            is_choice = not column.is_numeric or set(column.values) == {0, 1}
            is_separating = is_choice and (
                # Data sets separate the scores of the same configurations.
                len(self._rows) >= 2 * SETTINGS.min_design_size * (len(column.values) - 1)
                and len(column.values) > 2
                and _compute_separation_p_value(column, self._objective, max_gap=1) < 1
                if has_crossing
                else self._is_redundant(column) and self._is_grade(column, varying)
            )
            # A one-at-a-time log names the hyperparameter in one column, with a `value` beside it.
            is_stacked = hints.matches_words(hints.QUANTITY_NAME, column) and any(
                not other.is_numeric
                and count_combinations([column, other])
                < SETTINGS.min_coverage * len(column.values) * len(other.values)
                for other in varying
                if other is not column
            )
            is_saturated_count = (
                not hints.has_round_values(column)
                and np.bincount(column.codes + 1)[1:].max()
                > SETTINGS.max_level_share * self._row_count
                and self._is_redundant(column)
            )
            is_rounded_metric = (
                hints.has_metric_name(column)
                and np.any(column.finite_numbers % 1)
                and self._compute_result_r2(column) > SETTINGS.dependent_r2
            )
            if hints.matches_words("(data ?set|task|problem|benchmark|env)( name| id)?", column):
                yield column, Role.INSTANCE if has_crossing else Role.AMBIGUOUS
            elif is_separating or is_stacked or is_saturated_count or is_rounded_metric:
                yield column, Role.AMBIGUOUS

    def _is_redundant(self, column: Column) -> bool:
        """Return whether the other candidates tell nearly as many configurations apart."""
        columns = self.select_columns(Role.CANDIDATE, Role.HYPERPARAMETER)
        count = count_combinations([other for other in columns if other is not column])
        return count >= SETTINGS.min_coverage * count_combinations(columns)

    def _is_grade(self, column: Column, varying: Sequence[Column]) -> bool:
        """Return whether `column` flags each new best score, or is a threshold on a result."""
        scores = self._objective.numbers[self._rows]
        if len(scores) < SETTINGS.min_design_size * (len(column.values) - 1):
            return False
        flags = pd.factorize(column.codes[self._rows[1:]])[0]
        records = [np.diff(f.accumulate(scores)) != 0 for f in (np.maximum, np.minimum)]
        results = self.select_columns(Role.RESULT, Role.DEPENDENT)[: COLUMN_SETTINGS.max_levels]
        # Each stage of a search can have its own threshold.
        stages = [c for c in varying if c.has_few_levels][: COLUMN_SETTINGS.max_levels]
        return (
            any(flags.any() and np.array_equal(flags, pd.factorize(r)[0]) for r in records)
            or _compute_separation_p_value(column, self._objective) < 1
            or any(
                _compute_separation_p_value(column, result, stage) < SETTINGS.max_doubt_p_value
                for result in (self._objective, *results)
                for stage in (None, *stages)
            )
        )

    def _has_chosen_values(self, column: Column) -> bool:
        """Return whether the values are text, round, short and recurring, or evenly spaced."""
        if not column.is_numeric or self._has_hint(column):
            is_shared = self._shares_objective_word(column) and not hints.has_levels(column)
            return not column.is_numeric or (hints.has_round_values(column) and not is_shared)
        numbers = np.unique(column.finite_numbers)
        gaps = [np.diff(numbers), np.diff(np.log(numbers[numbers > 0]))]
        # Counts also fill a range of integers.
        is_counted = len(numbers) < self._row_count and (gaps[0] == 1).all()
        # A level of a grid may have any number of digits.
        is_level = column.has_few_levels and (
            _count_digits(column) <= SETTINGS.max_chosen_digits
            or (
                _get_imbalance(column) == 1
                and is_crossed(column, [other for other in self.roles if other.has_few_levels])
            )
        )
        return (
            hints.has_round_values(column)
            or is_level
            or (not is_counted and any(len(g) > 1 and np.allclose(g, g[0], 1e-4, 0) for g in gaps))
        )

    def _is_sampled_search(self, free: Sequence[Column], chosen: Sequence[Column]) -> bool:
        """Return whether some of the `free` columns must be hyperparameters."""
        counts = np.bincount(label_combinations([*chosen, *self.select_columns(Role.REPEAT)]))
        is_identified = len(counts) >= SETTINGS.min_coverage * self._row_count
        is_replicated = len(chosen) > 1 and counts.min() == counts.max()
        plain = [column for column in free if not self._has_hint(column)]
        independent = [c for c in plain if self._compute_result_r2(c) < SETTINGS.dependent_r2]
        precise = [c for c in plain if _count_digits(c) >= SETTINGS.min_sampled_digits]
        is_large = len(self._rows) >= SETTINGS.min_test_rows
        return (
            not (chosen and (is_identified or is_replicated))
            or (is_large and any(map(_is_sampled, independent)))
            or sum(is_large or _is_sampled(c) for c in precise if c in independent) > 1
            or any(_spans_magnitudes(c) and (c in independent or _is_sampled(c)) for c in precise)
        )

    def _classify_free_column(
        self, column: Column, free: Sequence[Column], is_search: bool
    ) -> Role:
        """Return the role of one of the `free` columns, which no other candidate predicts."""
        r2, has_hint = self._compute_result_r2(column), self._has_hint(column)
        if not is_search:
            is_result = has_hint or (r2 > SETTINGS.dependent_r2 and not _spans_magnitudes(column))
            return Role.DEPENDENT if is_result else Role.AMBIGUOUS
        # A dominant setting also tracks the objective, but rarely within the range of a good score.
        is_score = 0.5 < column.finite_numbers.min() < column.finite_numbers.max() <= 1
        is_plausible = _is_sampled(column) or not (has_hint or r2 > SETTINGS.determined_r2)
        max_r2 = SETTINGS.determined_r2 if len(list(filterfalse(self._has_hint, free))) > 1 else 0
        if is_plausible and not (is_score and r2 > max_r2):
            if self._may_be_measured(column):
                return Role.AMBIGUOUS
            is_quantity = hints.matches_words(hints.QUANTITY_NAME, column)
            return Role.AMBIGUOUS if is_quantity else Role.CANDIDATE
        is_result = r2 > SETTINGS.dependent_r2 or column.has_few_levels
        return Role.DEPENDENT if has_hint and is_result else Role.AMBIGUOUS

    def _may_be_measured(self, column: Column) -> bool:
        """Return whether `column` tracks another one, and nothing shows that it was sampled."""
        if len(self._rows) >= SETTINGS.min_test_rows:
            is_count = not np.any(column.finite_numbers % 1) and not _is_sampled(column)
            return is_count and self._compute_result_r2(column) > SETTINGS.dependent_r2
        # Few rows neither show a uniform distribution nor pass the F-test.
        others = {self._objective, *self.select_columns(Role.CANDIDATE, Role.RESULT)} - {column}
        frame = pd.DataFrame(np.transpose([c.numbers[self._rows] for c in (column, *others)]))
        unexplained = 1 - frame.corr("spearman", len(frame))[0][1:].abs().clip(upper=1).max() ** 2
        p_value = betainc(len(frame) / 2 - 1, 0.5, unexplained)
        return p_value < SETTINGS.max_doubt_p_value and not _spans_magnitudes(column)

    def _find_most_dependent(
        self, free: Sequence[Column], chosen: Sequence[Column]
    ) -> dict[Column, Role]:
        """Return the role of the `free` column that the others predict best, if they predict any.

        A measurement depends on several columns, while each of those depends only on it.
        """
        columns, free = (*free, *chosen), free if 1 < len(free) <= SETTINGS.max_test_columns else ()
        summed = {c: sum(self._compute_r2(c, (other,)) for other in columns) for c in free}
        # Hyperparameters under one constraint, such as fractions, predict each other only jointly.
        # Those of a local search drift together.
        dependent = [
            column
            for column in free
            if (joint := self._compute_best_r2(column, columns)) > SETTINGS.dependent_r2
            and (
                self._compute_result_r2(column) > SETTINGS.determined_r2
                or summed[column] > joint * SETTINGS.min_coverage
            )
            and not all(map(_is_drifting, free))
        ]
        if not dependent:
            return {}
        target = max(dependent, key=lambda column: (self._has_hint(column), summed[column]))
        partner = max(free, key=lambda c: (c is not target, self._compute_r2(target, (c,))))
        has_margin = summed[target] > summed[partner] + SETTINGS.min_r2_margin
        if self._has_hint(target) or (
            _is_sampled(partner) and (has_margin or not _is_sampled(target))
        ):
            return {target: Role.DEPENDENT}
        return dict.fromkeys((target, partner), Role.AMBIGUOUS)

    def _has_hint(self, column: Column) -> bool:
        return hints.matches_words(hints.RESULT_HINT, column) or self._shares_objective_word(column)

    def _shares_objective_word(self, column: Column) -> bool:
        return any(len(word) > 1 and word in self._objective.words for word in column.words)

    def _compute_result_r2(self, column: Column) -> float:
        """Return the best R² of `column` given the objective or one other known result."""
        results = [self._objective, *self.select_columns(Role.RESULT)][: SETTINGS.max_test_columns]
        return max(self._compute_r2(column, (result,)) for result in results)

    def _compute_best_r2(self, target: Column, predictors: tuple[Column, ...]) -> float:
        """Return the R² of `target` given all `predictors` or, if that is higher, the best one."""
        predictors = predictors[: 2 * SETTINGS.max_test_columns]
        return max(self._compute_r2(target, group) for group in [predictors, *zip(predictors)])

    def _fit_ranks(self, target: Column, predictors: tuple[Column, ...]) -> float:
        """Return the R² of an additive model of the ranks of `target`."""
        rows = self._rows[np.isfinite(target.numbers[self._rows])]
        rows = rows[:: len(rows) // SETTINGS.max_test_rows + 1]
        max_missing = SETTINGS.max_missing_fraction * len(rows)
        usable = [
            c for c in predictors if c is not target and (c.codes[rows] < 0).sum() <= max_missing
        ]
        # Repeats of one configuration are one observation.
        keys = label_combinations([target, *usable] if target.has_few_levels else [target])
        rows = rows[np.unique(keys[rows], return_index=True)[1]]
        ranks = self._build_features(target)[rows, 0]
        if not usable or len(rows) < SETTINGS.min_design_size or not np.ptp(ranks):
            return 0.0
        features = np.hstack(
            [np.ones((len(rows), 1)), *(self._build_features(c)[rows] for c in usable)]
        )
        weights, _, rank, _ = np.linalg.lstsq(features, ranks)
        unexplained = max(np.var(ranks - features @ weights) / np.var(ranks), 1e-12)
        freedom = len(rows) - rank
        is_significant = rank > 1 < freedom and (
            betainc(freedom / 2, (rank - 1) / 2, min(unexplained, 1)) < SETTINGS.max_p_value
        )
        return float(is_significant and 1 - unexplained * (len(rows) - 1) / freedom)


def _build_features(column: Column) -> Floats:
    """Return a quadratic in the ranks, or indicators of choices, shape (n_rows, n_features)."""
    if column.is_numeric:
        return pd.Series(column.numbers).rank(pct=True).fillna(0.5).to_numpy()[:, None] ** [1, 2]
    return (
        np.equal.outer(column.codes, range(len(column.values))[: COLUMN_SETTINGS.max_levels]) * 1.0
    )


def _has_paths(column: Column) -> bool:
    return all(map(_PATH.search, map(str, column.values)))


def _compute_separation_p_value(
    column: Column,
    result: Column,
    stage: Column | None = None,
    max_gap: float = SETTINGS.min_effect_gap,
) -> float:
    """Return the chance that `result` sorts the levels of `column` apart, or 1 if it does not.

    The rows of each level of `stage` are sorted separately. `max_gap` is the widest gap allowed
    between levels, as a fraction of the range of `result`.
    """
    rows = np.flatnonzero(np.isfinite(result.numbers))
    if not len(rows) or result.has_few_levels:
        return 1.0
    rows = rows[np.lexsort((column.codes[rows], result.numbers[rows]))]
    stages = np.zeros_like(rows) if stage is None else stage.codes[rows]
    log_p_value, span = 0.0, np.ptp(result.numbers[rows])
    for code in np.unique(stages):
        codes, scores = column.codes[rows[stages == code]], result.numbers[rows[stages == code]]
        gaps, counts = np.diff(scores)[np.diff(codes) != 0], np.unique(codes, return_counts=True)[1]
        if len(gaps) >= len(counts) or np.any(gaps > max_gap * span):
            return 1.0
        log_p_value += gammaln([len(counts) + 1, *counts + 1]).sum() - gammaln(len(codes) + 1)
    return math.exp(log_p_value)


def _get_imbalance(column: Column) -> float:
    """Return the ratio of the highest to the lowest frequency of a level; infinite with gaps."""
    counts = np.bincount(column.codes + 1)
    return math.inf if counts[0] else float(counts[1:].max() / counts[1:].min())


def _count_digits(column: Column) -> int:
    return max(map(len, hints.list_significant_digits(column).values()))


def _is_sampled(column: Column) -> bool:
    is_uniform = find_sampling_scale(np.unique(column.finite_numbers)) is not None
    return is_uniform and len(column.values) >= SETTINGS.min_design_size


def _is_drifting(column: Column) -> bool:
    ranks = np.unique(column.finite_numbers, return_inverse=True)[1]
    return bool(np.mean(np.diff(ranks) ** 2) < ranks.var())


def _spans_magnitudes(column: Column) -> bool:
    return (
        0 < column.finite_numbers.min() < column.finite_numbers.max() / SETTINGS.min_sampled_ratio
    )
