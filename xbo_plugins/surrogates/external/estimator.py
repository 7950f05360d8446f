"""A fitted scikit-learn regressor as a surrogate: compiled if supported, otherwise batched."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import ModelInput, Prediction, Surrogate
from xbo_plugins.surrogates.base import (
    ScoreTransform,
    build_inactive_input_error,
    build_prediction,
    compute_features,
)
from xbo_plugins.surrogates.external.radial import MATERN_COEFFICIENTS, RadialKernelModel
from xbo_plugins.surrogates.external.settings import EXTERNAL_SETTINGS
from xbo_plugins.surrogates.trees.ensemble import TreeEnsemble

_MULTIPLE_OUTPUTS_MESSAGE = "The model predicts several outputs. Fit it on one objective."


def compile_estimator(
    estimator: Any, inputs: Sequence[ModelInput], to_score: ScoreTransform
) -> Surrogate:
    """Wrap a fitted regressor as a surrogate.

    Args:
        estimator: A fitted, single-output scikit-learn regressor.
        inputs: The definition of each of its features.
        to_score: The map from its predictions to scores.

    Raises:
        OptionError: If `estimator` is not such a regressor, or has another number of features.
    """
    _check_estimator(estimator, len(inputs))
    match _get_sklearn_class_name(estimator):
        case "GaussianProcessRegressor":
            return _compile_gp(estimator, inputs, to_score)
        case "RandomForestRegressor" | "ExtraTreesRegressor":
            return TreeEnsemble(estimator.estimators_, inputs, to_score)
        case "DecisionTreeRegressor" | "ExtraTreeRegressor":
            return TreeEnsemble([estimator], inputs, to_score)
        case "GradientBoostingRegressor" if estimator.init is None:
            boosting = estimator.init_.constant_.item(), estimator.learning_rate
            return TreeEnsemble(estimator.estimators_[:, 0], inputs, to_score, boosting)
    return BatchedModel(partial(_predict_outputs, estimator), None, tuple(inputs), to_score)


@dataclass(frozen=True, eq=False)
class BatchedModel:
    """Any model, evaluated in batches through its prediction functions.

    Attributes:
        predict_outputs: Maps features, shape (n, len(inputs)), to outputs, shape (n,).
        predict_std: Maps features to the outputs' standard deviations; None if they are unknown.
        inputs: The definition of each feature.
        to_score: The map from outputs to scores.
        batch_size: Maximum rows per call.
    """

    predict_outputs: Callable[[Floats], Floats]
    predict_std: Callable[[Floats], Floats] | None
    inputs: Sequence[ModelInput]
    to_score: ScoreTransform
    batch_size: int = EXTERNAL_SETTINGS.estimator_batch_size

    def predict_mean(self, vectors: Floats) -> Floats:
        """See `Surrogate.predict_mean`."""
        features = compute_features(self.inputs, vectors)
        return self.to_score(_map_batches(self.predict_outputs, self.batch_size, features))

    def predict(self, vectors: Floats) -> Prediction:
        """See `Surrogate.predict`."""
        features = compute_features(self.inputs, vectors)
        outputs, std = (
            _map_batches(function, self.batch_size, features)
            if function
            else np.zeros(len(vectors))
            for function in (self.predict_outputs, self.predict_std)
        )
        return build_prediction(outputs, std, self.to_score)


def _map_batches(function: Callable[[Floats], Floats], batch_size: int, features: Floats) -> Floats:
    """Apply `function` to batches of `features` (n, k), and join the results to shape (n,)."""
    starts = range(0, len(features), batch_size)
    return np.concatenate([[], *(function(features[i : i + batch_size]) for i in starts)])


def _predict_outputs(estimator: Any, features: Floats) -> Floats:
    """Call `estimator.predict` on `features` (n, k), and validate its outputs, shape (n,)."""
    names = getattr(estimator, "feature_names_in_", None)
    try:
        table = features if names is None else pd.DataFrame(features, columns=names)
        outputs = np.ravel(estimator.predict(table)).astype(float)
    except ValueError as error:
        if np.isnan(features).any():
            raise build_inactive_input_error(f"The {type(estimator).__name__}") from error
        raise
    if len(outputs) != len(features):
        raise OptionError(_MULTIPLE_OUTPUTS_MESSAGE)
    if not np.isfinite(outputs).all():
        raise OptionError("The model predicts NaN or infinity. Fit it on finite values.")
    return outputs


def _check_estimator(estimator: Any, input_count: int) -> None:
    name = type(estimator).__name__
    if isinstance(estimator, type) or not hasattr(estimator, "predict"):
        raise OptionError(f"model must be a fitted scikit-learn regressor, got a {name}.")
    if hasattr(estimator, "classes_"):
        raise OptionError(f"{name} is a classifier. Use a regressor of the objective.")
    if _get_sklearn_class_name(estimator) and not _is_fitted(estimator):
        raise OptionError(f"The {name} is not fitted. Call its fit method first.")
    if (expected := getattr(estimator, "n_features_in_", input_count)) != input_count:
        raise OptionError(
            f"The {name} takes {expected} inputs, but the space has {input_count}. "
            "Fit it on config.get_array() of this space's configurations."
        )
    if getattr(estimator, "n_outputs_", 1) != 1:
        raise OptionError(_MULTIPLE_OUTPUTS_MESSAGE)


def _is_fitted(estimator: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    # An unfitted GP passes scikit-learn's check, because it can predict its prior.
    if _get_sklearn_class_name(estimator) == "GaussianProcessRegressor":
        return hasattr(estimator, "X_train_")
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _get_sklearn_class_name(instance: Any) -> str | None:
    """Return the exact scikit-learn class; None for a subclass, which may predict differently."""
    return type(instance).__name__ if type(instance).__module__.startswith("sklearn.") else None


def _compile_gp(gp: Any, inputs: Sequence[ModelInput], to_score: ScoreTransform) -> Surrogate:
    """Compile a `GaussianProcessRegressor` if its kernel has a single RBF or Matérn term."""
    if gp.alpha_.size != len(gp.X_train_):
        raise OptionError(_MULTIPLE_OUTPUTS_MESSAGE)
    terms, predict_std = _expand_signal_kernel(gp.kernel_), partial(_predict_gp_std, gp)
    match [(factor, kernels) for factor, kernels in terms if kernels]:
        case [(amplitude, [kernel])] if (
            _get_sklearn_class_name(kernel) in ("RBF", "Matern")
            and (smoothness := getattr(kernel, "nu", math.inf)) in MATERN_COEFFICIENTS
        ):
            weights = gp.alpha_.ravel() * np.ravel(gp._y_train_std)[0]
            constant = sum(factor for factor, kernels in terms if not kernels) * weights.sum()
            return RadialKernelModel(
                np.asarray(gp.X_train_, float),
                amplitude * weights,
                kernel.length_scale,
                smoothness,
                inputs,
                to_score,
                offset=constant + np.ravel(gp._y_train_mean)[0],
                predict_std=partial(
                    _map_batches, predict_std, EXTERNAL_SETTINGS.estimator_batch_size
                ),
            )
    return BatchedModel(partial(_predict_outputs, gp), predict_std, tuple(inputs), to_score)


def _expand_signal_kernel(kernel: Any) -> list[tuple[float, list[Any]]]:
    """Expand `kernel` into a sum of (constant factor, multiplied kernels), without white noise."""
    match _get_sklearn_class_name(kernel):
        case "WhiteKernel":
            return []
        case "ConstantKernel":
            return [(kernel.constant_value, [])]
        case "Sum":
            return _expand_signal_kernel(kernel.k1) + _expand_signal_kernel(kernel.k2)
        case "Product":
            return [
                (left_factor * right_factor, left_kernels + right_kernels)
                for left_factor, left_kernels in _expand_signal_kernel(kernel.k1)
                for right_factor, right_kernels in _expand_signal_kernel(kernel.k2)
            ]
    return [(1.0, [kernel])]


def _predict_gp_std(gp: Any, features: Floats) -> Floats:
    """Predict the posterior standard deviation, shape (n,), at `features` (n, k).

    It excludes white noise, which scikit-learn's `return_std` includes.
    """
    whitened = solve_triangular(gp.L_, gp.kernel_(gp.X_train_, features), lower=True)
    prior_variance = sum(
        factor * math.prod(kernel.diag(features) for kernel in kernels)
        for factor, kernels in _expand_signal_kernel(gp.kernel_)
    )
    variance = np.maximum(prior_variance - (whitened**2).sum(axis=0), 0.0)
    return np.sqrt(variance) * np.ravel(gp._y_train_std)[0]
