"""Tuned constants of the searches on a surrogate.

Unless an entry says otherwise, a value is a heuristic, checked against the speed benchmark and
the HyperSHAP paper's published games.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class EvaluatorSettings:
    """Constants of batched scoring and of the line search grids.

    Attributes:
        max_batch_elements: Maximum size of a temporary array. Memory bound.
        relative_error: Rounding error as a fraction of the scores. Floating-point tolerance.
        cancellation_error: Rounding error as a fraction of the score range, because a model sums
            terms far larger than its result. Floating-point tolerance.
        negligible_gain: Fraction of the score range below which a gain ends a search.
        grid_size: Points in a continuous column's line search grid.
        lattice_size: Points per column to which a surrogate's own ascent rounds its steps.
        max_enumerated_values: A stepped range with at most this many values is tried at each.
        max_dense_search_players: Up to this many players, a true function is searched densely.
        boundary_exponents: A dense grid has points at 0.5**exponent from each bound, because a
            range that should have been logarithmic has all its features near one bound.
        profile_size: Evenly spaced points on a `Line`. Chosen on the rules benchmark.
        profile_offsets: A `Line` also has points at these fractions of the range on both sides of
            its start, to resolve a peak that the even grid would miss. Chosen likewise.
        max_stacked_lines: Up to this many `Line`s on a kernel model are faster as one batch of
            points than as one sweep each. Measured.
        duplicate_distance: Closer coordinates count as equal. Floating-point tolerance.
    """

    max_batch_elements: int = 2**19
    relative_error: float = 1e-13
    cancellation_error: float = 1e-11
    negligible_gain: float = 1e-4
    grid_size: int = 17
    lattice_size: int = 2049
    max_enumerated_values: int = 40
    max_dense_search_players: int = 9
    boundary_exponents: tuple[float, ...] = (6, 7.5, 9)
    profile_size: int = 25
    profile_offsets: tuple[float, ...] = tuple(0.025 / 2.5**power for power in range(5))
    max_stacked_lines: int = 12
    duplicate_distance: float = 1e-12


@dataclass(frozen=True)
class LocalSearchSettings:
    """Constants of the local optimizers. Lengths are in grid spacings unless stated otherwise.

    Attributes:
        max_branches: Alternative values of a parent that are optimized, best first.
        joint_move_count: Joint moves per candidate and round.
        perturbation_radii: Standard deviations of the successive random joint moves.
        gradient_iterations: Maximum number of conjugate gradient iterations.
        exploratory_iterations: Initial iterations in which a predicted gain suffices to continue.
        initial_probe: Finite difference width in the first iteration.
        probe_decay: Divisor of that width per iteration.
        min_probe: Minimum finite difference width.
        max_step: Maximum Newton step.
        max_momentum: Upper limit of the Polak-Ribière coefficient.
        step_multipliers: Multiples of the search direction that are tried.
    """

    max_branches: int = 4
    joint_move_count: int = 64
    perturbation_radii: tuple[float, ...] = (2.0, 0.7, 0.2, 0.05)
    gradient_iterations: int = 8
    exploratory_iterations: int = 3
    initial_probe: float = 0.5
    probe_decay: float = 3.0
    min_probe: float = 1e-3
    max_step: float = 2.0
    max_momentum: float = 2.0
    step_multipliers: tuple[float, ...] = (0.4, 1.0, 2.5)


@dataclass(frozen=True)
class CandidateSettings:
    """Constants of the initial points. Effort is the work per coalition; its mean is about 1.

    Attributes:
        baseline_sample_size: Random neighbours tried to repair a forbidden baseline. Not tuned.
        sample_size: Random points in the initial sample.
        boundary_stretch: How far a uniform sample is stretched beyond the bounds before clipping.
        inset_exponents: A dense search moves clipped values inward by 0.5**exponent, with a
            uniform exponent in this range, to cover every order of magnitude.
        elite_count: Best points of the initial sample that seed every search.
        max_branches: Branches in which a local optimum is searched.
        sweep_count: Coordinate ascent sweeps per local optimum.
        max_kernel_centers: Kernel centers that are added to the seeds.
        center_grid_size: Resolution at which a kernel center is located.
        seed_count: Random seeds per unit of effort.
        dense_seed_count: The same in a dense search.
        batched_seed_count: Random seeds when the surrogate predicts all coalitions in one pass.
        ascent_seed_count: The same when it also has its own ascent, which runs to convergence.
        ascent_blend_count: Replaces `seed_count` when such a surrogate scores the blends of more
            than `min_effort` coalitions one by one.
        max_seed_effort: Upper limit of the effort that is spent on seeds.
        start_count: Starting points per unit of effort.
        exact_start_count: The same for large coalitions when line searches are exact.
        max_small_coalition: Largest coalition that keeps `start_count` in that case.
        max_starts: Maximum number of starting points per coalition.
        min_effort: A game with fewer coalitions still gets the total effort of this many.
        min_exact_effort: The same when line searches are exact.
        min_dense_effort: The same in a dense search.
        min_start_distance: Root mean square distance between starts, as a fraction of the ranges.
    """

    baseline_sample_size: int = 2000
    sample_size: int = 256
    boundary_stretch: float = 0.3
    inset_exponents: tuple[float, float] = (5, 12)
    elite_count: int = 8
    max_branches: int = 16
    sweep_count: int = 3
    max_kernel_centers: int = 96
    center_grid_size: int = 129
    seed_count: int = 32
    dense_seed_count: int = 128
    batched_seed_count: int = 128
    ascent_seed_count: int = 40
    ascent_blend_count: int = 4
    max_seed_effort: float = 8
    start_count: float = 2.0
    exact_start_count: float = 0.5
    max_small_coalition: int = 3
    max_starts: int = 10
    min_effort: int = 256
    min_exact_effort: int = 128
    min_dense_effort: int = 1024
    min_start_distance: float = 0.3


@dataclass(frozen=True)
class CoalitionSearchSettings:
    """Constants of the search for every coalition's optimum.

    Attributes:
        max_enumerated_configs: A space with at most this many configurations is enumerated.
            Run-time bound.
        max_precise_size: Coalitions up to this size are refined down to rounding error, because
            they are reported directly, as main effects and pairs.
        basin_radius: Converged optima within this many grid spacings in every column are taken
            to lie in one basin.
    """

    max_enumerated_configs: int = 20_000
    max_precise_size: int = 2
    basin_radius: float = 2.5


EVALUATOR_SETTINGS = EvaluatorSettings()
LOCAL_SEARCH_SETTINGS = LocalSearchSettings()
CANDIDATE_SETTINGS = CandidateSettings()
COALITION_SEARCH_SETTINGS = CoalitionSearchSettings()
