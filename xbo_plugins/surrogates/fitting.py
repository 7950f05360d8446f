"""The registry of surrogate families, and the fit of one family to a run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.protocols import Surrogate
from xbo_adapters.run import Run
from xbo_adapters.space.encoding import is_among_rows
from xbo_plugins.surrogates.base import Posterior
from xbo_plugins.surrogates.bounds import resolve_score_bounds
from xbo_plugins.surrogates.data import TrainingData, select_budget
from xbo_plugins.surrogates.external.native import compile_native_model, get_native_model
from xbo_plugins.surrogates.external.regression import fit_forest, fit_regressor
from xbo_plugins.surrogates.failures import FailureDiagnosis, add_extreme_region, diagnose_failures
from xbo_plugins.surrogates.feasibility import FeasibilityModel, fit_feasibility_model
from xbo_plugins.surrogates.gp.ensemble import GPEnsemble
from xbo_plugins.surrogates.gp.fit import GPParameters
from xbo_plugins.surrogates.gp.robust import fit_robust_gp
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS


@dataclass(frozen=True)
class SurrogateFamily:
    """The capabilities of one value of the `surrogate` option.

    Attributes:
        is_anchored: Whether game totals are corrected to agree with measured scores. An
            optimizer's native model is reported uncorrected.
        uses_posterior_consensus: Whether the point estimate of a game of optima combines the
            posterior samples instead of using the surrogate alone.
        requires_live_source: Whether the surrogate is the native model of the live study, tuner or
            facade, which a `Run` does not contain.
        fit_estimator: Fits a regressor that replaces the GP as the surrogate; see `fit_regressor`.
    """

    is_anchored: bool = True
    uses_posterior_consensus: bool = False
    requires_live_source: bool = False
    fit_estimator: Callable[..., tuple[Surrogate, TrainingData, Floats]] | None = None


FAMILIES = {
    "auto": SurrogateFamily(uses_posterior_consensus=True),
    "gp": SurrogateFamily(),
    "forest": SurrogateFamily(fit_estimator=fit_forest),
    "optimizer": SurrogateFamily(is_anchored=False, requires_live_source=True),
}
_REGRESSOR_FAMILY = SurrogateFamily(fit_estimator=fit_regressor)


def get_family(surrogate: Any) -> SurrogateFamily:
    """Return the family of a validated `surrogate` option: a name or a scikit-learn regressor."""
    return FAMILIES[surrogate] if isinstance(surrogate, str) else _REGRESSOR_FAMILY


@dataclass(frozen=True, eq=False)
class SurrogateFit:
    """A surrogate fitted to a run, with its data and its uncertainty.

    Attributes:
        run: The search.
        name: The `surrogate` option's name, or the regressor's class name. For display only.
        family: The surrogate's capabilities.
        surrogate: The model that games and rules explain.
        posterior: The source of uncertainty, whichever surrogate is explained.
        gp_parameters: The warm start for a later fit.
        budget: The budget that predictions refer to, or None if the search has no budgets.
        failures: Which trials without a valid score mark a failure region.
        feasibility: The model of the failure regions, or None if there are none.
        observations: Every aggregated trial, with NaN if it has no score or estimate.
        valid_observations: The observations with a measured score.
        training: What `posterior` is conditioned on: a subsample of the observations with a
            measured or extrapolated score, without `outliers`.
        outliers: The measured observations that their configurations do not explain.
        validation: The n observations that have a held-out prediction.
        held_out_predictions: Their scores as predicted without their own trials, shape (n,).
        notes: Sentences on the assumed score bounds, and on a native model.
    """

    run: Run
    name: str
    family: SurrogateFamily
    surrogate: Surrogate
    posterior: Posterior
    gp_parameters: GPParameters
    budget: float | None
    failures: FailureDiagnosis
    feasibility: FeasibilityModel | None
    observations: TrainingData
    valid_observations: TrainingData
    training: TrainingData
    outliers: TrainingData
    validation: TrainingData
    held_out_predictions: Floats
    notes: tuple[str, ...] = ()


def fit_surrogate(
    run: Run,
    source: Any,
    surrogate: Any,
    budget: float | None,
    seed: int,
    previous: SurrogateFit | None,
    *,
    score_bounds: tuple[float | None, float | None] | None = None,
    baseline: Floats | None = None,
) -> SurrogateFit:
    """Fit the posterior and the requested surrogate.

    Args:
        run: The search, with at least one valid score.
        source: The object that `run` was read from. Only a native model needs it.
        surrogate: The validated `surrogate` option.
        budget: The `budget` option.
        seed: Seed of all random choices.
        previous: A fit of the same search with fewer trials, used as a warm start.
        score_bounds: The `score_bounds` option.
        baseline: A filled vector, shape (d,), whose measured score is never taken for an outlier.

    Raises:
        OptionError: If `surrogate` or `budget` does not suit the search.
        FactorizationError: If the GP's covariance cannot be factorized.
    """
    family, trials = get_family(surrogate), run.evidence
    # Read first, so that a source without a native model fails before the expensive fit.
    native_model = get_native_model(source, run) if family.requires_live_source else None
    budget = select_budget(trials, budget)
    observations = TrainingData.from_run(run, budget)
    has_score = np.isfinite(observations.scores)
    valid = observations.select_rows(trials.has_valid_score)
    is_verification = [run.records[index].verification for index in trials.trial_indices[has_score]]
    scored = observations.select_rows(has_score)
    training = scored.subsample_rows(GP_SETTINGS.max_rows, seed, np.flatnonzero(is_verification))
    bounds, bounds_note = resolve_score_bounds(
        run.selected_objective,
        valid.scores,
        training.scores[training.representative_rows],
        score_bounds,
    )
    training = replace(training, scores=training.scores.clip(*bounds)).estimate_scales()

    baselines = (
        training.vectors[:0] if baseline is None else run.encoding.deactivate(baseline[None])
    )
    warm_start = previous.gp_parameters if previous else None
    gp, parameters, is_outlier = fit_robust_gp(training, baselines, bounds, warm_start)
    failures = add_extreme_region(diagnose_failures(run, has_score), run, training, is_outlier)
    is_failure, outliers = failures.is_config_dependent, training.select_rows(is_outlier)
    feasibility = (
        fit_feasibility_model(observations, failures, gp, seed) if is_failure.any() else None
    )
    ensemble = GPEnsemble(gp, parameters, feasibility, seed)

    if family.fit_estimator:
        failed = observations.select_rows(is_failure)
        is_inlier = has_score & ~is_failure & ~is_among_rows(observations.vectors, outliers.vectors)
        inliers = observations.select_rows(is_inlier)
        model, validation, predictions = family.fit_estimator(surrogate, inliers, failed, gp, seed)
    else:
        model = compile_native_model(native_model) if native_model else ensemble.surrogate
        validation, predictions = gp.training, gp.predict_leave_one_out()
    return SurrogateFit(
        run=run,
        name=surrogate if isinstance(surrogate, str) else type(surrogate).__name__,
        family=family,
        surrogate=model,
        posterior=ensemble,
        gp_parameters=parameters,
        budget=budget,
        failures=failures,
        feasibility=feasibility,
        observations=observations,
        valid_observations=valid,
        training=gp.training,
        outliers=outliers.select_rows(~is_among_rows(outliers.vectors, trials.vectors[is_failure])),
        validation=validation,
        held_out_predictions=predictions,
        notes=(*(native_model.notes if native_model else ()), *filter(None, [bounds_note])),
    )
