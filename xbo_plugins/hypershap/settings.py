"""Tuned constants of the games."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GameSettings:
    """Constants of screening and of the Sensitivity game's integration.

    Attributes:
        context_count: Random coalitions in which a player is screened. Heuristic, checked against
            exact games on the scale benchmark.
        random_source_count: Random points at which Tunability screens, besides the local optima.
            Heuristic, checked likewise.
        screened_baseline_count: Baselines against which Ablation screens. Run-time bound.
        undetected_effect: Relative effect of a changed column on which Ablation's screening saw
            none. It only has to be positive and negligible.
        relative_tolerance: A difference below this fraction of the scores counts as zero.
            Floating-point tolerance.
        max_exhaustive_evaluations: Up to this many evaluations, Sensitivity enumerates the space.
            Run-time bound.
        sobol_evaluations: Evaluations that Sensitivity spends otherwise. Run-time bound, checked
            on the speed benchmark.
        sobol_size_range: Minimum and maximum Sobol points per coalition. Checked likewise.
        batched_sobol_size: Sobol points when the surrogate predicts all coalitions in one pass.
            Checked likewise.
    """

    context_count: int = 64
    random_source_count: int = 8
    screened_baseline_count: int = 4
    undetected_effect: float = 1e-12
    relative_tolerance: float = 1e-12
    max_exhaustive_evaluations: int = 2**21
    sobol_evaluations: int = 2**19
    sobol_size_range: tuple[int, int] = (256, 8192)
    batched_sobol_size: int = 1024


@dataclass(frozen=True)
class SamplingSettings:
    """Constants of the games' posterior samples. Heuristics, checked on the claims benchmark.

    Attributes:
        baseline_noise_factor: A measured baseline is at most this many times as uncertain as one
            measurement near the best trials. Heuristic.
        draw_count: Functions drawn from the posterior.
        variance_point_count: Approximate number of points at which Sensitivity evaluates them.
            Run-time bound.
        alternative_count: Alternative optima of all coalitions together. Run-time bound.
        max_alternatives: Maximum number of alternative optima per coalition.
        changes_per_alternative: Expected number of columns that an alternative changes.
        bound_probability: Probability that a changed ordered column is set to a bound.
        parent_probability: Minimum probability that a parent changes.
        inactive_probability: The same for an inactive column. The search left other branches'
            values at the baseline, so an alternative there changes most of them.
        baseline_count: Baselines sampled for an Ablation with several.
        min_variance_points: Minimum number of points behind a sampled variance.
    """

    baseline_noise_factor: float = 2.0
    draw_count: int = 256
    variance_point_count: int = 12_000
    alternative_count: int = 2800
    max_alternatives: int = 12
    changes_per_alternative: float = 2.5
    bound_probability: float = 0.6
    parent_probability: float = 0.7
    inactive_probability: float = 0.85
    baseline_count: int = 4
    min_variance_points: int = 4


GAME_SETTINGS = GameSettings()
SAMPLING_SETTINGS = SamplingSettings()
