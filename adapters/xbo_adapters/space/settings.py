"""Tolerances and limits of the search-space representation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SpaceSettings:
    """Constants of domains, axes, encodings and subspaces.

    Attributes:
        coordinate_tolerance: Distance below which two coordinates are equal. Floating-point
            tolerance.
        step_tolerance: Fraction of a step by which a grid value may be off. Floating-point
            tolerance.
        bound_tolerance: Relative error accepted in a bound. Floating-point tolerance.
        significant_digits: Digits that survive encoding and decoding. Floating-point tolerance.
        max_float_bound: ConfigSpace overflows when it rounds a larger bound.
        max_refined_steps: A grid that needs more steps to contain every value is treated as
            continuous. Heuristic, not tuned.
        max_displayed_choices: Longer choice lists are described by their length. Presentation.
        max_sampling_rounds: Rejection-sampling rounds before samples are reused. Heuristic, not
            tuned.
        min_sampling_batch: Minimum number of samples per round. Heuristic, not tuned.
        default_candidates: Samples from which a subspace's default is selected. Heuristic, not
            tuned.
    """

    coordinate_tolerance: float = 1e-9
    step_tolerance: float = 1e-6
    bound_tolerance: float = 1e-11
    significant_digits: int = 12
    max_float_bound: float = 1e290
    max_refined_steps: int = 10_000
    max_displayed_choices: int = 5
    max_sampling_rounds: int = 200
    min_sampling_batch: int = 64
    default_candidates: int = 64


SPACE_SETTINGS = SpaceSettings()
