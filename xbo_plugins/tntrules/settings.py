"""The tuned constants of rule mining, one settings object per algorithm.

"Scale" is the gap between the best score and a typical one; see `RuleEvaluator.compute_scale`.
Unless a value names another origin, it is a heuristic: the values were checked together on the
rules benchmark (docs/benchmarks.md), but not optimized one by one.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScaleSettings:
    """Settings of the score scale.

    Attributes:
        negligible_effect: Score changes below this fraction of the scale are ignored.
        n_uniform_samples: Size of the explanation set, and of other uniform samples of a box.
        quantiles: The scale is the largest weighted gap from the best score to these quantiles.
            If most of the space is as good as the best, the median alone would give no gap.
        quantile_weights: Weight of the gap to each quantile.
        trial_gap_factor: The tolerance scale is this multiple of the gap between the best and the
            median trial, but at most the scale.
        min_tolerance_scale: Lower limit of the tolerance scale, as a fraction of the scale.
        flat_rtol: A scale below this fraction of the best score is floating-point error.
        relevance_width: Standard deviation of the Gaussian relevance, as a fraction of the scale.
    """

    negligible_effect: float = 0.02
    n_uniform_samples: int = 1000
    quantiles: tuple[float, ...] = (0.5, 0.25, 0.1, 0.01)
    quantile_weights: tuple[float, ...] = (1.0, 0.2, 0.05, 0.002)
    trial_gap_factor: float = 5.0
    min_tolerance_scale: float = 0.3
    flat_rtol: float = 1e-11
    relevance_width: float = 0.1


@dataclass(frozen=True)
class ClusteringSettings:
    """Settings of the hierarchical clustering. All are floating-point tolerances.

    Attributes:
        min_feature_std: Features with a smaller standard deviation are constant.
        min_eigenvalue_ratio: Whitening drops eigenvalues below this fraction of the largest.
        distance_decimals: Squared distances are rounded to this many decimals.
    """

    min_feature_std: float = 1e-9
    min_eigenvalue_ratio: float = 1e-8
    distance_decimals: int = 9


@dataclass(frozen=True)
class BoxSettings:
    """Settings for excluding infeasible regions from a box.

    Attributes:
        coordinate_atol: Floating-point tolerance on coordinates and volume fractions.
        max_infeasible_fraction: Accepted fraction of a box that is predicted to fail.
        max_failed_fraction: Accepted fraction of failures among the trials in a box.
        min_failure_distance_ratio: A point is unsafe unless the nearest failure is this many times
            as distant as the nearest success.
        max_guarded_columns: That test is skipped if failure depends on more columns, where all
            distances are similar.
        max_failed_trials: More failed trials are subsampled; a time bound.
        max_lattice_points: Points on which one constraint is tested; a memory bound.
        max_points_per_axis: Lattice points along one axis; a memory bound.
    """

    coordinate_atol: float = 1e-9
    max_infeasible_fraction: float = 0.005
    max_failed_fraction: float = 0.2
    min_failure_distance_ratio: float = 2.0
    max_guarded_columns: int = 3
    max_failed_trials: int = 1000
    max_lattice_points: int = 20_000
    max_points_per_axis: int = 1100


@dataclass(frozen=True)
class GrowthSettings:
    """Settings for growing a box around an anchor.

    Attributes:
        quantiles: Score quantiles of a box that are tested.
        loss_factors: The loss accepted at each quantile, in multiples of `max_score_loss`: 80% of
            a box within 1, 98% within 3, and no sample beyond a steep drop.
        min_loss_fraction: The anchor's uncertainty leaves at least this much of `max_score_loss`.
        n_samples: Latin hypercube samples per tested box.
        n_bisections: Bisection steps on the loss per hyperparameter.
        n_band_samples: Samples around each quantile whose uncertainty is predicted; a time bound.
        line_stride: The uncertainty is predicted at one in this many points of a numerical line.
        max_free_loss: An unconstrained hyperparameter may lose this fraction of `max_score_loss`.
        max_total_free_loss: All unconstrained hyperparameters may lose this fraction on average.
        n_parent_samples: Samples on which a parent hyperparameter's effect is tested.
        n_parent_values: Values of a numerical parent that are tested.
        min_unchanged_fraction: A parent value has no effect if this many samples keep their score.
    """

    quantiles: tuple[float, ...] = (0.2, 0.02, 0.0)
    loss_factors: tuple[float, ...] = (1, 3, 10)
    min_loss_fraction: float = 0.5
    n_samples: int = 256
    n_bisections: int = 4
    n_band_samples: int = 6
    line_stride: int = 4
    max_free_loss: float = 0.5
    max_total_free_loss: float = 0.3
    n_parent_samples: int = 64
    n_parent_values: int = 16
    min_unchanged_fraction: float = 0.95


@dataclass(frozen=True)
class AnchorSettings:
    """Settings of the search for anchors. The counts are time bounds.

    Attributes:
        n_clustered_samples: Best uniform samples that are clustered.
        n_clustered_trials: Best trials that join them.
        max_candidates: Clusters, the most isolated first, that are tested for a new basin.
        max_branch_anchors: Best branches that provide a candidate.
        n_path_points: Points on the segment from a candidate to the nearest better one.
        min_start_count: Best candidates that are refined even if they share a basin.
        round_count: Rounds of random moves.
        initial_step: Standard deviation of a move in the first round, as a fraction of the range.
        step_decay: Factor on that step per round.
        move_count: Moves per anchor and round.
        max_gain_per_step: An anchor is dropped when it trails the best by more than this many
            scales per unit of step.
        moved_column_count: Expected number of columns that a move changes.
        resample_probability: Probability that a selected unordered column is resampled.
        ascent_iterations: Maximum iterations of coordinate ascent, used only without trials.
    """

    n_clustered_samples: int = 80
    n_clustered_trials: int = 60
    max_candidates: int = 30
    max_branch_anchors: int = 8
    n_path_points: int = 6
    min_start_count: int = 2
    round_count: int = 7
    initial_step: float = 0.1
    step_decay: float = 0.65
    move_count: int = 10
    max_gain_per_step: float = 10
    moved_column_count: int = 4
    resample_probability: float = 0.1
    ascent_iterations: int = 3


@dataclass(frozen=True)
class RefinedSettings:
    """Settings of the refined method.

    Attributes:
        threshold: Default pruning threshold of the cluster tree.
        max_rules: Maximum number of rules.
        max_basin_gap: Fraction of the scale by which a basin may trail the best one.
        max_branch_gap: The same for the best basin of a new categorical branch.
        shallow_dip: A dip below this fraction of the scale never separates two basins.
        deep_dip: A dip above this fraction always does. One in between does if it exceeds the
            predictive standard deviation.
        n_path_points: Points on the straight path between two anchors.
        n_overlap_samples: Samples that estimate the overlap of two boxes.
        max_overlap: A box is redundant if it overlaps an earlier one by more than this fraction.
        n_box_samples: Samples that estimate the scores in a box.
        corner_quantile: Score quantile that represents the corners of a box.
        max_corner_loss: Accepted loss at that quantile, in multiples of `max_score_loss`.
        max_required_trials: Best trials of a branch that a box may be required to contain.
        min_trials_for_median: Trials that a box needs for their median to affect its rank.
        noise_sigmas: Noise standard deviations by which a trial's score may be too high.
        worse_sigmas: Standard deviations by which a region's prediction must trail the first
            one's to count as clearly worse. The normal 95% quantile.
    """

    threshold: float = 0.01
    max_rules: int = 5
    max_basin_gap: float = 0.1
    max_branch_gap: float = 0.5
    shallow_dip: float = 0.015
    deep_dip: float = 0.05
    n_path_points: int = 18
    n_overlap_samples: int = 128
    max_overlap: float = 0.2
    n_box_samples: int = 200
    corner_quantile: float = 0.02
    max_corner_loss: float = 4
    max_required_trials: int = 20
    min_trials_for_median: int = 5
    noise_sigmas: float = 2
    worse_sigmas: float = 1.645


@dataclass(frozen=True)
class PaperSettings:
    """Settings of the published method.

    Attributes:
        min_interestingness: Default of the option with this name.
        min_cluster_size: Smaller clusters do not become rules.
        min_counted_cluster_size: Smaller clusters do not count when tuning the threshold, which
            would otherwise fall until every cluster has one point.
        population_size: NSGA-II population size.
        n_generations: NSGA-II generations.
        min_log_threshold: Base-10 logarithm of the smallest threshold searched.
    """

    min_interestingness: float = 0.4
    min_cluster_size: int = 4
    min_counted_cluster_size: int = 10
    population_size: int = 25
    n_generations: int = 10
    min_log_threshold: float = -4.0


@dataclass(frozen=True)
class EvidenceSettings:
    """Settings of the supported ranges. Chosen on the development families.

    Attributes:
        max_regret: A trial supports its values if it trails the best by less than this fraction of
            the tolerance scale.
        good_fraction: So does one among this fraction of the best trials, on two conditions.
        max_shortfall: It scores within this fraction of the tolerance scale, plus the noise, of
            its held-out prediction.
        min_neighbor_count: This many trials that do so, of any rank, lie within `margin` of it.
        margin: Fraction of the declared range by which a range may pass the supporting trials.
        max_count_ratio: Factor by which an integer range may pass below them.
    """

    max_regret: float = 0.25
    good_fraction: float = 0.5
    max_shortfall: float = 0.1
    min_neighbor_count: int = 3
    margin: float = 0.05
    max_count_ratio: float = 1.3


@dataclass(frozen=True)
class ProfileSettings:
    """Sizes of the posterior samples along each hyperparameter. Both are time bounds.

    Attributes:
        n_points: Evenly spaced values of a numerical hyperparameter.
        n_draws: Posterior samples.
    """

    n_points: int = 11
    n_draws: int = 64


@dataclass(frozen=True)
class BoundSettings:
    """Settings of the bound notes. The first four were chosen on the development families.

    Attributes:
        window: Fraction of the declared range, next to the bound, over which the score must rise.
        min_window_gain: Smallest rise over that window, as a fraction of the tolerance scale.
        min_slope: Smallest slope at the bound, in tolerance scales per declared range.
        min_probability: Lowest posterior probability that this slope is positive.
        max_min_count: An integer range that starts at or below this has at most one more value.
        min_room: A bound within this fraction of the range from 0 or 1 is at that limit.
        min_log_value: A logarithmic range that starts at or below this stands for zero...
        min_log_ratio: ...if that is also below this fraction of its upper bound.
        min_log_fraction: A logarithmic range that starts below this is not one of fractions.
    """

    window: float = 0.3
    min_window_gain: float = 0.03
    min_slope: float = 0.03
    min_probability: float = 0.7
    max_min_count: int = 2
    min_room: float = 0.02
    min_log_value: float = 1e-7
    min_log_ratio: float = 1e-5
    min_log_fraction: float = 0.01


@dataclass(frozen=True)
class AdviceSettings:
    """Settings of the tune / no-tune advice. The first five are fractions of the scale.

    Attributes:
        min_gain: Smallest gain for which tuning is advised.
        max_regret: Largest gain that a value called "already good" may forgo.
        max_band_growth: The verdict is "unclear" if the upper prediction bound rises by more.
        max_effect: "Does not matter" needs predictions whose range is below this. Chosen on the
            development families, like the next three.
        max_plausible_effect: The same for the range of a posterior sample.
        effect_quantile: The quantile of the samples that is tested.
        max_uncovered: Fraction of the declared range that this verdict may omit at each end.
        n_candidates: Evenly spaced values, or best choices, that are evaluated.
        target_rounding: Fraction of the range by which rounding may move a target.
    """

    min_gain: float = 0.01
    max_regret: float = 0.05
    max_band_growth: float = 0.1
    max_effect: float = 0.035
    max_plausible_effect: float = 0.075
    effect_quantile: float = 0.8
    max_uncovered: float = 0.04
    n_candidates: int = 5
    target_rounding: float = 0.01


@dataclass(frozen=True)
class BuildSettings:
    """Settings for turning a box into a rule.

    Attributes:
        inward_rounding: Fraction of a range's width by which rounding may move an end inwards.
        outward_rounding: The same, outwards.
        rounding_slack: Fraction of the declared range by which an end may pass the evidence.
        n_face_samples: Samples on which the effect of rounding an end is tested.
        max_rounding_loss: Fraction of the scale that outward rounding may lose at any of them.
        n_test_samples: Samples that give the typical score and the fidelity.
        n_mean_samples: Samples whose predicted means determine the outcome.
        n_band_samples: Samples whose prediction intervals determine the outcome.
        band_quantile: Tail fraction of the interval ends that the outcome may exclude.
        n_top_trials: Best trials whose score range widens the outcome of an untested box.
        n_sufficient_trials: A box with this many trials is fully tested.
        lower_widening: Fraction of that score range by which the outcome is widened downwards.
    """

    inward_rounding: float = 0.1
    outward_rounding: float = 0.04
    rounding_slack: float = 0.005
    n_face_samples: int = 24
    max_rounding_loss: float = 0.1
    n_test_samples: int = 300
    n_mean_samples: int = 700
    n_band_samples: int = 60
    band_quantile: float = 0.05
    n_top_trials: int = 10
    n_sufficient_trials: int = 20
    lower_widening: float = 0.5


SCALE_SETTINGS = ScaleSettings()
CLUSTERING_SETTINGS = ClusteringSettings()
BOX_SETTINGS = BoxSettings()
GROWTH_SETTINGS = GrowthSettings()
ANCHOR_SETTINGS = AnchorSettings()
REFINED_SETTINGS = RefinedSettings()
PAPER_SETTINGS = PaperSettings()
EVIDENCE_SETTINGS = EvidenceSettings()
PROFILE_SETTINGS = ProfileSettings()
BOUND_SETTINGS = BoundSettings()
ADVICE_SETTINGS = AdviceSettings()
BUILD_SETTINGS = BuildSettings()
