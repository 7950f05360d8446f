"""Fits the built-in random forest, or the user's regressor, to the observations."""

from functools import partial
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import ModelInput, Surrogate
from xbo_plugins.surrogates.base import ScoreBounds, compute_features
from xbo_plugins.surrogates.data import TrainingData, build_feature_inputs
from xbo_plugins.surrogates.external.estimator import compile_estimator
from xbo_plugins.surrogates.external.settings import EXTERNAL_SETTINGS
from xbo_plugins.surrogates.gp.posterior import GaussianProcess


def fit_forest(
    _option: str, valid: TrainingData, failed: TrainingData, gp: GaussianProcess, seed: int
) -> tuple[Surrogate, TrainingData, Floats]:
    """Fit a random forest to the scores as warped by `gp`. See `fit_regressor`."""
    from sklearn.ensemble import RandomForestRegressor

    valid, inputs, features, scores = _build_dataset(valid, failed, seed)
    forest = RandomForestRegressor(
        EXTERNAL_SETTINGS.tree_count, oob_score=len(scores) > 2, random_state=seed % 2**32
    ).fit(features, gp.warp.to_latent(scores))
    held_out = gp.warp.to_scores(getattr(forest, "oob_prediction_", np.zeros(len(scores))))
    return compile_estimator(forest, inputs, gp.warp.to_scores), valid, held_out[: len(valid)]


def fit_regressor(
    regressor: Any, valid: TrainingData, failed: TrainingData, gp: GaussianProcess, seed: int
) -> tuple[Surrogate, TrainingData, Floats]:
    """Fit a clone of `regressor` to standardized scores.

    Args:
        regressor: The `surrogate` option, a scikit-learn regressor. It is not modified.
        valid: The observations with a valid score.
        failed: The configuration-dependent failures, which are assigned the worst valid score.
        gp: The GP of the valid scores, which provides the warp and the score bounds.
        seed: Seed of the subsampling, the folds and any unseeded `random_state`.

    Returns:
        The surrogate, the n valid observations that it was fitted to, and their held-out
        predictions in objective units, shape (n,).

    Raises:
        OptionError: If `regressor` cannot be fitted.
    """
    from sklearn.base import clone
    from sklearn.model_selection import KFold, cross_val_predict

    valid, inputs, features, scores = _build_dataset(valid, failed, seed)
    mean, std = scores.mean(), scores.std() or 1.0
    targets, held_out = (scores - mean) / std, np.zeros(len(scores))
    try:
        estimator = clone(regressor)
        seeds = {
            name: seed % 2**32
            for name, value in estimator.get_params().items()
            if "random_state" in name and value is None
        }
        estimator.set_params(**seeds)
        if len(targets) >= 2 * EXTERNAL_SETTINGS.fold_count:
            folds = KFold(EXTERNAL_SETTINGS.fold_count, shuffle=True, random_state=seed % 2**32)
            held_out = cross_val_predict(estimator, features, targets, cv=folds).ravel()
        estimator.fit(features, targets)
    except (TypeError, ValueError) as error:
        raise OptionError(
            f"surrogate={type(regressor).__name__} could not be fitted to the trials ({error}). "
            "Use another scikit-learn regressor, or surrogate='auto'."
        ) from error
    to_score = partial(_unstandardize_targets, mean, std, gp.score_bounds)
    return compile_estimator(estimator, inputs, to_score), valid, to_score(held_out[: len(valid)])


def _build_dataset(
    valid: TrainingData, failed: TrainingData, seed: int
) -> tuple[TrainingData, list[ModelInput], Floats, Floats]:
    """Subsample the observations and stack them, the valid ones first.

    Returns:
        The valid subsample; the model's inputs, with the fidelity last; the features, shape
        (n, len(inputs)); and the scores, shape (n,).
    """
    valid, failed = (
        data.subsample_rows(EXTERNAL_SETTINGS.max_rows, seed) for data in (valid, failed)
    )
    inputs = build_feature_inputs(valid.encoding, valid.encoding.players)
    features = compute_features(inputs, np.vstack([valid.vectors, failed.vectors]))
    fidelities = np.append(valid.fidelities, failed.fidelities)
    # A regressor needs at least one feature, even if no hyperparameter varies.
    if not inputs or (fidelities != valid.target_fidelity).any():
        inputs.append(ModelInput(0, partial(np.full_like, fill_value=valid.target_fidelity)))
        features = np.column_stack([features, fidelities])
    scores = np.append(valid.scores, np.full(len(failed), valid.scores.min()))
    return valid, inputs, features, scores


def _unstandardize_targets(mean: float, std: float, bounds: ScoreBounds, targets: Floats) -> Floats:
    """Map standardized `targets` of any shape to scores within `bounds`."""
    return np.clip(mean + std * targets, *bounds)
