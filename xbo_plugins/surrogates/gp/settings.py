"""Tuned constants of the built-in GP."""

from dataclasses import dataclass

# The (mean, standard deviation) of a normal prior.
Normal = tuple[float, float]
# Priors on the logarithms of `Warp.upper_margin` and `Warp.lower_margin`.
WarpPrior = tuple[Normal, Normal]


@dataclass(frozen=True)
class GPSettings:
    """Priors, optimizer limits and numerical tolerances of the GP.

    The attributes from `weight_logit_prior` to `inactive_weight` are priors, chosen on the
    claims benchmark. The others state their origin.

    Attributes:
        weight_logit_prior: Prior on the logit of a column's weight.
        sparsity_column_count: With more columns than this, fewer are expected to be relevant.
        sparsity_slopes: Change of `weight_logit_prior` per unit of log(columns / that count).
        log_length_scale_prior: Prior on a column's log length scale.
        input_warp_prior: Prior on a column's input warp rate.
        shared_priors: Priors on the offsets shared by all weight logits and all log length scales.
        scalar_priors: Priors on the log amplitude, log latent noise and log score noise.
        warp_prior: Priors on the output warp's log margins.
        noise_margin_sigmas: Noise standard deviations added to both margins. With a closer
            asymptote, the warp would amplify the noise of the extreme trials without bound.
        mean_variance: Prior variance of the unknown constant mean, on the latent scale.
        inclusion_penalty_range: The log likelihood that a column must add to have even odds, when
            it is active in no trial and in infinitely many. Fitting a column adds some by chance,
            but a rarely active column has had no opportunity to add any.
        inclusion_midpoint_trials: Active trials at which that penalty is at its midpoint.
        inactive_weight: An ensemble member's minimum weight of a column, per fraction of trials in
            which it is inactive. A rarely active column may matter more than the trials show.
        ceiling_raises: For each GP that the posterior samples from, how far its warp's upper
            asymptote is raised, in median regrets. The trials hardly determine the asymptote, and
            no sample can pass it. Chosen on the development families.
        floor_ratio: The lower asymptote drops by this many score ranges per unit of that raise.
            Chosen likewise.
        max_rows: Rows that the GP is conditioned on; the cost is cubic (time bound).
        max_fit_rows: Rows that its parameters are fitted to (time bound).
        cold_start_iterations: L-BFGS-B iterations from the prior mean (time bound).
        warm_start_iterations: L-BFGS-B iterations from an earlier fit (time bound).
        loss_tolerance: Relative decrease of the loss at which L-BFGS-B stops (time bound).
        min_loss_decrease: It also stops when the loss falls by fewer nats than this, far less
            than the trials can resolve, in `convergence_iterations` iterations (time bound).
        convergence_iterations: See `min_loss_decrease`.
        max_z_score: Bound on each parameter, in prior standard deviations (heuristic).
        failure_loss: The loss of parameters whose covariance cannot be factorized. It exceeds any
            real loss, and is finite because L-BFGS-B cannot backtrack from infinity.
        max_weight: Keeps every kernel factor positive, since gradients divide by it (numerical).
        min_length_scale: Keeps exp(position) finite in single precision (numerical).
        inactive_position: The position of an inactive value, so distant from every active one that
            it is an independent level (numerical).
        jitters: Variances added to the diagonal in successive factorization attempts (numerical).
        scalar_step: Finite-difference step of the noise and warp parameters (numerical).
        min_input_warp_rate: Replaces smaller rates, to avoid 0/0 (numerical).
        inversion_block_size: Larger triangular matrices are inverted by blocks (measured).
        batch_elements: Covariances per prediction batch, to stay in the CPU cache (memory bound).
    """

    weight_logit_prior: Normal = (-0.5, 1.2)
    sparsity_column_count: int = 7
    sparsity_slopes: tuple[float, float] = (-1.5, 0.5)
    log_length_scale_prior: Normal = (0.0, 0.4)
    input_warp_prior: Normal = (0.0, 1.0)
    shared_priors: tuple[Normal, ...] = ((0.0, 1.0), (0.0, 0.5))
    scalar_priors: tuple[Normal, ...] = ((0.3, 0.7), (-3.0, 1.5), (-6.0, 2.0))
    warp_prior: WarpPrior = ((-2.3, 1.2), (-3.0, 1.2))
    noise_margin_sigmas: float = 4.0
    mean_variance: float = 4.0
    inclusion_penalty_range: tuple[float, float] = (-1.0, 3.0)
    inclusion_midpoint_trials: int = 33
    inactive_weight: float = 0.6
    ceiling_raises: tuple[float, ...] = (0.0, 0.05, 0.15, 0.5)
    floor_ratio: float = 1.0
    max_rows: int = 1000
    max_fit_rows: int = 300
    cold_start_iterations: int = 40
    warm_start_iterations: int = 15
    loss_tolerance: float = 1e-5
    min_loss_decrease: float = 0.15
    convergence_iterations: int = 3
    max_z_score: float = 4.0
    failure_loss: float = 1e10
    max_weight: float = 0.9999
    min_length_scale: float = 0.03
    inactive_position: float = -40.0
    jitters: tuple[float, ...] = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
    scalar_step: float = 1e-6
    min_input_warp_rate: float = 1e-7
    inversion_block_size: int = 64
    batch_elements: int = 1 << 16


GP_SETTINGS = GPSettings()
