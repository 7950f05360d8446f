"""Rules along the front: its trials are clustered, enclosed in boxes, and the boxes widened."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Bools, Floats, Ints
from xbo_adapters.space.constraints import get_forbidden_columns
from xbo_adapters.space.encoding import Encoding, label_unique_rows
from xbo_plugins.pareto.front import RankedTrials
from xbo_plugins.pareto.models import ObjectiveModel
from xbo_plugins.pareto.settings import SETTINGS
from xbo_plugins.results.pareto import ParetoRule
from xbo_plugins.results.rule import Range, TrialsInside
from xbo_plugins.search.evaluator import ScoreEvaluator
from xbo_plugins.surrogates.data import encode_features
from xbo_plugins.tntrules.boxes import (
    compute_volume,
    enclose_coordinates,
    exclude_infeasible_regions,
    is_unrestricted,
)
from xbo_plugins.tntrules.options import RuleOptions
from xbo_plugins.tntrules.rounding import build_range
from xbo_plugins.tntrules.scale import RuleEvaluator


@dataclass(frozen=True, eq=False)
class FrontRuleMiner:
    """Finds rules that contain the front.

    Attributes:
        models: One for each of k objectives.
        trials: The ranked trials.
        extents: The front's extent in model scores, shape (k,); infinite to ignore an objective.
    """

    models: Sequence[ObjectiveModel]
    trials: RankedTrials
    extents: Floats

    @property
    def encoding(self) -> Encoding:
        """The full space."""
        return self.models[0].problem.encoding

    @property
    def front(self) -> Floats:
        """The deactivated vectors of the front, shape (front_count, d)."""
        return self.trials.vectors[: self.trials.front_count]

    def find_rules(self) -> tuple[ParetoRule, ...]:
        """Return the rules, from best to worst in the first objective."""
        is_covered = np.zeros(len(self.front), bool)
        boxes: dict[int, Encoding] = {}
        # Excluding failures from a box can also exclude trials, which are then clustered again.
        while is_covered.mean() < SETTINGS.min_front_fraction:
            previous_count = is_covered.sum()
            cluster_count = max(SETTINGS.rule_count - len(boxes), 2)
            for rows in self._cluster_rows(np.flatnonzero(~is_covered), cluster_count):
                is_enough = is_covered.mean() >= SETTINGS.min_front_fraction
                if is_covered[rows].all() or (is_enough and len(boxes) >= SETTINGS.max_rule_count):
                    continue
                anchor_row = int(rows[len(rows) // 2])
                boxes[anchor_row] = self._build_box(rows, anchor_row)
                is_covered |= boxes[anchor_row].contains(self.front)
            if is_covered.sum() == previous_count:
                break
        return tuple(self._build_rule(boxes[row], row) for row in sorted(boxes))

    def enclose_rules(self, rules: Sequence[ParetoRule], anchor_row: int) -> ParetoRule:
        """Build the smallest rule that contains the front and `rules`, anchored at a front row."""
        encoding = self.encoding
        coordinates = {column: self._get_active_coordinates(column) for column in encoding.players}
        for rule in rules:
            box = encoding.restrict_to(rule.ranges)
            for column in map(encoding.get_column, rule.ranges):
                coordinates[column] = np.append(coordinates[column], box.axes[column].build_grid(2))
        tried = {column: points for column, points in coordinates.items() if len(points)}
        return self._build_rule(enclose_coordinates(encoding, encoding, tried), anchor_row)

    @cached_property
    def _evaluators(self) -> list[ScoreEvaluator]:
        return [ScoreEvaluator(model.problem) for model in self.models]

    @cached_property
    def _constrained_columns(self) -> frozenset[int]:
        """Columns whose wider range could enter another branch or a forbidden combination."""
        return self.encoding.parent_columns | get_forbidden_columns(self.encoding)

    def _get_active_coordinates(
        self, column: int, rows: Ints | Bools | slice = slice(None)
    ) -> Floats:
        coordinates = self.front[rows, column]
        return coordinates[~np.isnan(coordinates)]

    def _fill_row(self, row: int) -> Floats:
        return self.trials.fill_rows(np.array([row]), self.models[0].problem)[0]

    def _cluster_rows(self, rows: Ints, cluster_count: int) -> list[Ints]:
        """Group the front's `rows` by branch, objectives and configuration, largest first."""
        from scipy.cluster.hierarchy import fcluster, linkage

        if len(rows := rows[:: -(-len(rows) // SETTINGS.max_clustered_trials)]) == 1:
            return [rows]
        encoding, vectors = self.encoding, self.front[rows]
        ranks = self.trials.scores[rows].argsort(axis=0).argsort(axis=0) / len(rows)
        features = encode_features(encoding, vectors, encoding.players)
        features *= SETTINGS.config_weight / np.sqrt(len(encoding.players))
        first_rows, branches = label_unique_rows(np.isnan(vectors).astype(float))
        # Branches are so distant that they merge last.
        points = np.column_stack([ranks, features, 1e3 * branches])
        count = max(min(cluster_count, len(rows) // 2), len(first_rows))
        labels = fcluster(linkage(points, "ward"), count, "maxclust")
        return sorted((rows[labels == label] for label in np.unique(labels)), key=len, reverse=True)

    def _build_box(self, rows: Ints, anchor_row: int) -> Encoding:
        """Enclose the front's `rows`, which share a branch, and widen the box."""
        encoding, anchor = self.encoding, self._fill_row(anchor_row)
        columns = [c for c in encoding.players if not np.isnan(self.front[anchor_row, c])]
        box = enclose_coordinates(encoding, encoding, {c: self.front[rows, c] for c in columns})
        evaluator = RuleEvaluator(self.models[0].problem)
        box = exclude_infeasible_regions(evaluator, box, anchor)
        widened = box
        for column in set(columns) - self._constrained_columns:
            widened = self._widen_range(widened, column, anchor)
        return exclude_infeasible_regions(evaluator, widened, anchor)

    def _widen_range(self, box: Encoding, column: int, anchor: Floats) -> Encoding:
        """Add the tried values of `column` that are no worse in any objective than the box's."""
        axis, full_axis = box.axes[column], self.encoding.axes[column]
        rng = self.models[0].problem.create_rng("front rules: growth")
        samples = box.sample(SETTINGS.growth_sample_count, rng)
        samples = np.vstack([anchor, samples[~np.isnan(box.deactivate(samples)[:, column])]])
        grid = np.union1d(full_axis.build_grid(SETTINGS.growth_grid_size), axis.build_grid(2))
        scores = np.column_stack(
            [
                item.predict_along_axis(samples, column, grid).mean(axis=0)
                for item in self._evaluators
            ]
        )
        is_inside = axis.contains(grid)
        losses = (scores[is_inside].min(axis=0) - scores) / self.extents
        is_accepted = (losses <= SETTINGS.growth_tolerance).all(axis=1)
        tried = self.trials.vectors[:, column]
        if axis.is_ordered:
            positions = full_axis.to_unit_interval(grid)
            low, high = full_axis.to_unit_interval(np.array([np.nanmin(tried), np.nanmax(tried)]))
            margin = 1 / (SETTINGS.growth_grid_size - 1)
            is_accepted &= (low - margin <= positions) & (positions <= high + margin)
            segments = np.cumsum(~(is_accepted | is_inside))
            is_accepted &= segments == segments[is_inside][0]
        else:
            is_accepted &= np.isin(grid, tried)
        return enclose_coordinates(box, self.encoding, {column: grid[is_accepted | is_inside]})

    def _build_term(self, box: Encoding, column: int, is_inside: Bools) -> Range:
        """Round `column` of `box` to a range that keeps the front's trials `is_inside` it."""
        axis, full_axis = box.axes[column], self.encoding.axes[column]
        if is_unrestricted(axis, full_axis):
            return build_range(full_axis, full_axis.build_grid(2), full_axis)
        has_failures = len(self.models[0].problem.failed) > 0
        outer_axis = axis if has_failures or column in self._constrained_columns else full_axis
        return build_range(axis, self._get_active_coordinates(column, is_inside), outer_axis)

    def _build_rule(self, box: Encoding, anchor_row: int) -> ParetoRule:
        """Round `box`, and estimate each objective's outcome in it."""
        encoding, first_model = self.encoding, self.models[0]
        rng = first_model.problem.create_rng("front rules: outcome")
        is_member = box.contains(self.front)
        branches = box.deactivate(box.sample(SETTINGS.outcome_sample_count, rng))
        is_active = ~np.isnan(np.vstack([branches, self.front[is_member]]))
        columns = [column for column in encoding.players if is_active[:, column].any()]
        terms = tuple(self._build_term(box, column, is_member) for column in columns)
        box = encoding.restrict_to({term.name: term.allowed for term in terms})
        samples = box.sample(SETTINGS.outcome_sample_count, rng)
        levels = [SETTINGS.outcome_quantile, 0.5, 1 - SETTINGS.outcome_quantile]
        outcomes, typical_values, is_within = {}, {}, np.ones(len(samples), bool)
        for model in self.models:
            draws = model.sample_scores(samples)
            quantiles, medians = np.quantile(draws, levels), np.median(draws, axis=0)
            is_within &= (quantiles[0] <= medians) & (medians <= quantiles[-1])
            low, typical, high = np.sort(model.to_values(quantiles)).tolist()
            outcomes[model.objective.name] = low, high
            typical_values[model.objective.name] = typical
        scores = self.trials.scores[box.contains(self.trials.vectors), 0]
        best, median, worst = first_model.objective.to_value(np.quantile(scores, [1, 0.5, 0]))
        coverage, confidence = min(compute_volume(box, encoding), 1.0), float(is_within.mean())
        metrics = np.array([coverage, coverage * confidence, confidence, 1.0])
        options, name = RuleOptions.from_keywords("refined", {}), first_model.objective.name
        return ParetoRule(
            terms=terms,
            objective=name,
            outcome=outcomes[name],
            typical=typical_values[name],
            anchor=encoding.decode(self.front[[anchor_row]])[0],
            coverage=coverage,
            support=coverage * confidence,
            confidence=confidence,
            relevance=1.0,
            interestingness=float(options.compute_interestingness(metrics)),
            fidelity=confidence,
            trials=TrialsInside(
                count=len(scores), best=float(best), median=float(median), worst=float(worst)
            ),
            advice={},
            outcomes=outcomes,
            typical_values=typical_values,
            front_count=int(box.contains(self.front).sum()),
            conditional_names=tuple(
                encoding.names[c] for c in columns if not is_active[:, c].all()
            ),
        )
