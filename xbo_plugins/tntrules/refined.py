"""The default method: one rule per basin, grown around its best configuration, the anchor."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.results.rule import RULE_DISPLAY_SETTINGS, RuleSet
from xbo_plugins.tntrules.anchors import compute_dips, find_anchors
from xbo_plugins.tntrules.boxes import exclude_infeasible_regions
from xbo_plugins.tntrules.build import Region, build_rule
from xbo_plugins.tntrules.clustering import (
    build_explanation_set,
)
from xbo_plugins.tntrules.evidence import find_supported_box, intersect_boxes, move_into_box
from xbo_plugins.tntrules.growth import grow_box, include_equivalent_branches
from xbo_plugins.tntrules.options import RuleOptions
from xbo_plugins.tntrules.scale import RuleEvaluator, compute_relevance
from xbo_plugins.tntrules.settings import REFINED_SETTINGS, SCALE_SETTINGS


def mine_refined_rules(evaluator: RuleEvaluator, options: RuleOptions) -> RuleSet:
    """Mine rules from `evaluator` with the refined method; see `find_rules` for `options`."""
    threshold = float(
        REFINED_SETTINGS.threshold if options.threshold is None else options.threshold
    )
    anchors, scores = find_anchors(evaluator, options, threshold)
    if not len(anchors):
        return RuleSet()
    if not (scale := evaluator.compute_scale(evaluator.compute_scores(anchors[:1])[0])):
        return RuleSet()
    finder = _RegionFinder(evaluator, scale, options.tolerance)
    regions = finder.rank_regions(finder.find_regions(anchors, scores[0] - scores))
    rules = [build_rule(evaluator, region, scale, options) for region in regions]
    rules = [rule for rule in rules if rule.interestingness >= options.min_interestingness]
    return RuleSet(tuple(rules), len(evaluator.encoding.players), threshold)


@dataclass(frozen=True)
class _RegionFinder:
    """Turns anchors into ranked regions, one per basin. All vectors are filled.

    Attributes:
        evaluator: Provides scores and trials.
        scale: The score scale.
        tolerance: The option with this name.
    """

    evaluator: RuleEvaluator
    scale: float
    tolerance: float

    def find_regions(self, anchors: Floats, gaps: Floats) -> list[Region]:
        """Grow a region around each anchor that is good enough and in a new basin.

        Args:
            anchors: Candidate anchors, best first, shape (n, d).
            gaps: Score gap from each anchor to the first, shape (n,).
        """
        evaluator, settings = self.evaluator, REFINED_SETTINGS
        regions: list[Region] = []
        for anchor, gap in zip(anchors, gaps, strict=True):
            is_new = self._has_new_choice(regions, anchor)
            max_gap = settings.max_branch_gap if is_new else settings.max_basin_gap
            if len(regions) == settings.max_rules or gap > max_gap * self.scale:
                continue
            peers = [region for region in regions if self._is_in_branch(region, anchor)]
            if any(self._is_in_basin(peer, anchor) for peer in peers):
                continue
            supported = find_supported_box(evaluator, anchor, self.scale)
            start = move_into_box(evaluator, anchor, supported)
            required = np.vstack([start, *self._iter_required_trials(start)])
            best_trial = evaluator.encoding.deactivate(required[1:2])
            if any(peer.box.contains(best_trial).any() for peer in peers):
                continue
            region = self._grow_region(required, supported)
            if not any(self._has_overlap(region.box, peer.box) for peer in peers):
                regions.append(region)
        if len(evaluator.trials) and not any(map(self._contains_best_trial, regions)):
            best = build_explanation_set(evaluator, evaluator.fill_inactive(evaluator.trials[:1]))
            gap = self._score_anchors(regions)[0] - self._best_trial_bound
            if len(best.vectors) and gap <= settings.max_basin_gap * self.scale:
                required = np.vstack([best.vectors, *self._iter_required_trials(best.vectors[0])])
                supported = find_supported_box(evaluator, required[0], self.scale)
                regions[settings.max_rules - 1 :] = [self._grow_region(required, supported)]
        return regions

    def rank_regions(self, regions: list[Region]) -> list[Region]:
        """Sort `regions` by their anchors' lower confidence bounds, and set their relevance.

        The best trial's observed score counts for its region. A region that clearly trails is
        dropped, unless it contains the best trial or a new categorical branch.
        """
        if len(regions) == 1:
            return regions
        scores = self._score_anchors(regions)
        margin = SCALE_SETTINGS.negligible_effect * self.scale
        for index, region in enumerate(regions):
            if self._contains_best_trial(region):
                # The margin lets it win a near tie.
                scores[index] = max(scores[index], self._best_trial_bound) + margin
            scores[index] -= self._compute_excess_loss(region)
        has_trials = np.array(
            [region.box.contains(self.evaluator.trials).any() for region in regions]
        )
        if has_trials.any():  # A region without trials never ranks first.
            scores[~has_trials] = np.minimum(scores[~has_trials], scores[has_trials].max() - margin)
        relevances = compute_relevance(scores.max() - scores, self.scale).tolist()
        ranked: list[Region] = []
        for index in np.argsort(-scores, kind="stable"):
            region = regions[index]._replace(relevance=relevances[index])
            if (
                region.relevance >= RULE_DISPLAY_SETTINGS.min_contender_relevance
                or self._has_new_choice(ranked, region.anchor)
                or self._contains_best_trial(region)
            ):
                ranked.append(region)
        min_relevance = RULE_DISPLAY_SETTINGS.min_contender_relevance
        return [
            region if is_worse else region._replace(relevance=max(region.relevance, min_relevance))
            for region, is_worse in zip(ranked, self._find_worse_regions(ranked), strict=True)
        ]

    def _find_worse_regions(self, ranked: list[Region]) -> Bools:
        """Mark the regions whose anchor trails the first one's beyond the uncertainty, shape (n,).

        The ranking credits the best trial's measured score, whose noise is no evidence of that.
        """
        prediction = self.evaluator.predict(np.array([region.anchor for region in ranked]))
        stds = np.hypot(prediction.std[0], prediction.std)
        return prediction.mean[0] - prediction.mean > REFINED_SETTINGS.worse_sigmas * stds

    @property
    def _noise_margin(self) -> float:
        return REFINED_SETTINGS.noise_sigmas * self.evaluator.problem.noise_std

    @property
    def _best_trial_bound(self) -> float:
        """The score that the best trial shows to be attainable, allowing for noise."""
        return float(self.evaluator.trial_scores[0] - self._noise_margin)

    def _get_max_score_loss(self, anchor: Floats) -> float:
        """Return the loss, in objective units, accepted in a box around `anchor`, shape (d,)."""
        return self.tolerance * self.evaluator.get_tolerance_scale(anchor, self.scale)

    def _grow_region(self, required: Floats, supported: Encoding) -> Region:
        """Grow a region in `supported` around `required`, shape (n, d): the anchor, then trials."""
        evaluator, anchor = self.evaluator, required[0]
        lines, max_loss = evaluator.compute_lines(anchor), self._get_max_score_loss(anchor)
        box = grow_box(evaluator, required, lines, max_loss, self.scale)
        box = exclude_infeasible_regions(
            evaluator, intersect_boxes(box, supported, required), anchor
        )
        if evaluator.is_feasible(required)[1:2].any():
            # A box cannot follow a curved ridge. If it cannot span both ends, the trial stays.
            anchor_score = evaluator.compute_scores(anchor[None])[0]
            reference = min(anchor_score, evaluator.get_observed_score(required[1]))
            corner = np.quantile(self._sample_scores(box, anchor), REFINED_SETTINGS.corner_quantile)
            if corner < reference - REFINED_SETTINGS.max_corner_loss * max_loss:
                return self._grow_region(required[1:2], supported)
        if evaluator.encoding.parent_columns:
            box = include_equivalent_branches(evaluator, box, anchor, self.scale)
            box = intersect_boxes(box, supported, required)
        return Region(box, anchor, supported)

    def _iter_required_trials(self, anchor: Floats) -> Iterator[Floats]:
        """Yield the trials in the basin of `anchor`, shape (d,), that its rule must contain.

        Observed scores take precedence over predicted ones. The basin's best trial need only be
        close to the anchor's score; the others must exceed it by more than the noise.
        """
        evaluator = self.evaluator
        anchor_score = evaluator.compute_scores(anchor[None])[0]
        min_score = anchor_score - self._get_max_score_loss(anchor)
        for row in evaluator.find_branch_trials(anchor)[: REFINED_SETTINGS.max_required_trials]:
            if row and evaluator.trial_scores[row] < min_score:
                return
            trial = evaluator.fill_inactive(evaluator.trials[row])
            if self._is_connected(trial, anchor):
                min_score = anchor_score + self._noise_margin
                yield trial

    def _sample_scores(self, box: Encoding, anchor: Floats) -> Floats:
        """Return the score of `anchor`, shape (d,), then those of feasible samples from `box`."""
        rng = self.evaluator.problem.create_rng("rules: box")
        samples = box.sample(REFINED_SETTINGS.n_box_samples, rng)
        return self.evaluator.compute_finite_scores(np.vstack([anchor, samples]))

    def _compute_excess_loss(self, region: Region) -> float:
        """Return how far a box's median score, predicted or observed, is below the accepted one."""
        evaluator = self.evaluator
        scores = self._sample_scores(region.box, region.anchor)
        trial_scores = evaluator.trial_scores[region.box.contains(evaluator.trials)]
        median = np.median(scores)
        if len(trial_scores) >= REFINED_SETTINGS.min_trials_for_median:
            median = min(median, np.median(trial_scores) + evaluator.problem.noise_std)
        return float(max(scores[0] - self._get_max_score_loss(region.anchor) - median, 0))

    def _score_anchors(self, regions: list[Region]) -> Floats:
        anchors = np.array([region.anchor for region in regions])
        return self.evaluator.predict_lower_confidence_bound(anchors)

    def _contains_best_trial(self, region: Region) -> bool:
        return bool(region.box.contains(self.evaluator.trials[:1]).any())

    def _is_in_branch(self, region: Region, vector: Floats) -> bool:
        """Return whether `vector`, shape (d,), is in a branch that `region` includes."""
        is_active = self.evaluator.get_active_mask(vector)
        return np.array_equal(is_active, self.evaluator.get_active_mask(region.anchor)) or all(
            region.box.axes[column].contains(vector[[column]])[0]
            for column in self.evaluator.encoding.parent_columns
            if is_active[column]
        )

    def _has_new_choice(self, regions: list[Region], vector: Floats) -> bool:
        """Return whether `vector`, shape (d,), has a parent value that no region permits.

        Only categorical parents count: a model choice does, a number of layers does not.
        """
        encoding, is_active = self.evaluator.encoding, self.evaluator.get_active_mask(vector)
        return any(
            not any(region.box.axes[column].contains(vector[[column]])[0] for region in regions)
            for column in encoding.parent_columns
            if is_active[column] and not encoding.axes[column].is_ordered
        )

    def _is_in_basin(self, region: Region, vector: Floats) -> bool:
        """Return whether `vector`, shape (d,), is inside `region` or connected to its anchor."""
        is_inside = region.box.contains(self.evaluator.encoding.deactivate(vector[None]))[0]
        return is_inside or self._is_connected(vector, region.anchor)

    def _has_overlap(self, first: Encoding, second: Encoding) -> bool:
        """Return whether so much of either box is in the other that a second rule is redundant."""
        rng, settings = self.evaluator.problem.create_rng("rules: overlap"), REFINED_SETTINGS
        return any(
            other.contains(box.deactivate(box.sample(settings.n_overlap_samples, rng))).mean()
            > settings.max_overlap
            for box, other in ((first, second), (second, first))
        )

    def _is_connected(self, vector: Floats, anchor: Floats) -> bool:
        """Return whether no dip lies on the segment from `vector` to `anchor`, both shape (d,)."""
        evaluator, settings = self.evaluator, REFINED_SETTINGS
        dip = compute_dips(evaluator, vector[None], anchor[None], settings.n_path_points)[0]
        if not settings.shallow_dip * self.scale < dip <= settings.deep_dip * self.scale:
            return dip <= settings.shallow_dip * self.scale
        return dip <= evaluator.predict(np.array([vector, anchor])).std.max()
