"""Tuned constants of the trade-off analysis."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ParetoSettings:
    """Thresholds and sample sizes. Those without a stated origin are time or size bounds.

    Attributes:
        min_log_ratio: A positive, minimized objective whose values span this ratio is modelled on
            a logarithmic scale. Chosen on the development families.
        max_dominated_trials: Dominated trials that a result stores, nearest to the front first.
        max_hypervolume_objectives: The hypervolume's cost is exponential in the objective count.
        weight_steps: Weightings of two objectives at which Tunability is stored.
        anchor_count: Trials of the front over which an effect is averaged.
        grid_size: Values at which a numerical hyperparameter is evaluated.
        max_compared_values: Most choices of one hyperparameter that are compared pairwise.
        min_effect: Smallest reported effect, as a fraction of the front's extent. Heuristic.
        min_effect_probability: Posterior probability that a reported effect has its sign. Chosen
            on the development families.
        rule_count: Rules along a front that lies in at most this many branches. Heuristic.
        max_rule_count: Further rules are kept only to reach `min_front_fraction`. Heuristic.
        min_front_fraction: Fraction of the front's trials that the rules must contain.
        max_clustered_trials: Trials of the front that are clustered.
        config_weight: Weight of the distance between configurations in that clustering, relative
            to the distance between objective ranks. Heuristic.
        growth_sample_count: Samples of a box on which a wider range is tested.
        growth_grid_size: Ends that are tried for a numerical range.
        growth_tolerance: Mean loss in any objective that a wider range may add, as a fraction of
            the front's extent. Chosen on the development families.
        outcome_sample_count: Samples of a box from which its outcomes are estimated.
        outcome_quantile: Tail of the sampled values that an outcome excludes on each side. Chosen
            on the development families, so that it contains 90% of the true values.
    """

    min_log_ratio: float = 5.0
    max_dominated_trials: int = 500
    max_hypervolume_objectives: int = 5
    weight_steps: int = 5
    anchor_count: int = 8
    grid_size: int = 7
    max_compared_values: int = 32
    min_effect: float = 0.05
    min_effect_probability: float = 0.95
    rule_count: int = 4
    max_rule_count: int = 6
    min_front_fraction: float = 0.9
    max_clustered_trials: int = 2000
    config_weight: float = 0.5
    growth_sample_count: int = 32
    growth_grid_size: int = 21
    growth_tolerance: float = 0.03
    outcome_sample_count: int = 128
    outcome_quantile: float = 0.04


SETTINGS = ParetoSettings()
