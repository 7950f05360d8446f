"""Tuned constants of Shapley value estimation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ShapleySettings:
    """Constants of coalition sampling, player grouping and the interaction indices.

    Attributes:
        coalitions_per_term: Sampled coalitions per regression term. Heuristic, checked against
            exact games on the scale benchmark.
        rank_offset: A regression term's cost is the product of its players' ranks, each plus
            this offset; a larger one favours low orders. Heuristic, checked likewise.
        oversampling: Draws per requested coalition, to replace duplicates. Heuristic, not tuned.
        minor_effect_fraction: The weakest players form one group while their effects sum to less
            than this fraction of all effects. Heuristic, checked on the scale benchmark.
        max_groups_at_full_budget: With more groups, a coalition costs so much more that only half
            as many are sampled. Heuristic run-time bound.
        ridge: Regularizes the regression's normal equations. Floating-point tolerance.
        squared_error_tolerance: A squared error below this fraction of the squared values counts
            as zero. Floating-point tolerance.
        relative_tolerance: A Shapley value or a difference below this fraction of the game's
            values counts as zero. Floating-point tolerance.
    """

    coalitions_per_term: int = 4
    rank_offset: int = 4
    oversampling: int = 4
    minor_effect_fraction: float = 0.005
    max_groups_at_full_budget: int = 20
    ridge: float = 1e-12
    squared_error_tolerance: float = 1e-20
    relative_tolerance: float = 1e-13


SHAPLEY_SETTINGS = ShapleySettings()
