"""Extracts the random forest or Gaussian process of a SMAC facade."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ConfigSpace.hyperparameters import Hyperparameter
from smac.constants import VERY_SMALL_NUMBER
from smac.model.gaussian_process import GaussianProcess, MCMCGaussianProcess
from smac.model.random_forest import RandomForest

from xbo_adapters.arrays import Floats
from xbo_adapters.protocols import (
    CallableForm,
    MaternForm,
    ModelForm,
    ModelInput,
    NativeModel,
    TreeEnsembleForm,
    build_model_input,
    build_no_model_error,
)
from xbo_adapters.run import Run
from xbo_adapters.sources.smac import internals
from xbo_adapters.space.axis import NumberAxis, build_axis
from xbo_adapters.space.encoding import fill_inactive

# An elementwise map that preserves the shape (n,).
_Transform = Callable[[Floats], Floats]


def _invert_sqrt_scaling(output: Floats) -> Floats:
    """Return the signed square of `output`, shape (n,)."""
    return output * np.abs(output)


def _invert_reciprocal_scaling(output: Floats) -> Floats:
    """Invert 1 - 1 / x for `output`, shape (n,)."""
    return 1 / np.maximum(1 - output, VERY_SMALL_NUMBER)


# Each inverse stays monotone outside its encoder's range, where interval bounds can lie.
_ENCODER_INVERSES: dict[str, _Transform] = {
    "RunHistoryEncoder": np.positive,
    "RunHistoryLogEncoder": np.exp,
    "RunHistoryScaledEncoder": np.positive,
    "RunHistoryLogScaledEncoder": np.exp,
    "RunHistorySqrtScaledEncoder": _invert_sqrt_scaling,
    "RunHistoryInverseScaledEncoder": _invert_reciprocal_scaling,
}


def read_native_model(source: Any, run: Run) -> NativeModel:
    """Return a snapshot of the surrogate model of a SMAC search.

    Args:
        source: A live facade or `SMBO` optimizer.
        run: The run read from `source`, whose encoding defines the model's inputs.

    Raises:
        OptionError: If there is no fitted, supported model of a single objective.
    """
    if not hasattr(source, "intensifier"):
        raise build_no_model_error("a run history has no model; pass the facade")
    if len(run.objectives) > 1:
        raise build_no_model_error(
            "SMAC merges several objectives into one model, which is in the units of none of them"
        )
    scenario = internals.get_scenario(source)
    if [run.objective] != np.ravel(scenario.objectives).tolist():
        raise build_no_model_error(f"SMAC models {scenario.objectives!r}, not {run.objective!r}")
    live_model, encoder, budgets = internals.get_selector_state(source)
    model = copy.deepcopy(live_model)
    if isinstance(model, RandomForest):
        forest = _require_fitted(internals.get_fitted_forest(model))
        description = f"forest, last fitted on {len(forest.trainY)} trials"
        form, denormalize = _build_forest_form(model, forest.estimators_), np.positive
    elif isinstance(model, GaussianProcess | MCMCGaussianProcess):
        gp = _require_fitted(internals.get_fitted_gp(model))
        description = f"Gaussian process, last fitted on {len(gp.X_train_)} trials"
        form, denormalize = _build_gp_form(model, gp)
    else:
        raise build_no_model_error(
            f"SMAC's {type(model).__name__} is neither its scikit-learn forest nor a Gaussian "
            "process"
        )
    hyperparameters = internals.get_model_space(model).values()
    inactive_values = internals.get_inactive_values(model)
    inputs = [
        _build_input(run, *pair) for pair in zip(hyperparameters, inactive_values, strict=True)
    ]
    suffix = "" if budgets[0] is None else f" at budget {budgets[0]:.4g}"
    to_score = partial(_to_score, denormalize, *_get_cost_decoding(encoder))
    return NativeModel(
        form, inputs, to_score, (f"This explains SMAC's own {description}{suffix}.",)
    )


def _require_fitted(estimator: Any) -> Any:
    if estimator is None:
        raise build_no_model_error(
            "SMAC has not fitted its model, which it does after its initial design, and does not "
            "save"
        )
    return estimator


def _build_input(run: Run, hyperparameter: Hyperparameter, inactive_value: Any) -> ModelInput:
    axis: Any = build_axis(hyperparameter)
    if axis in run.encoding.axes:
        column = run.encoding.get_column(axis.name)
        return ModelInput(column, partial(fill_inactive, fallback=inactive_value))
    return build_model_input(
        run.encoding,
        axis.name,
        encode_choice=lambda choice: axis.encode([choice])[0],
        encode_numbers=partial(NumberAxis.to_coordinates, axis),
        inactive_value=inactive_value,
    )


def _get_cost_decoding(encoder: Any) -> tuple[_Transform, float, float]:
    """Return (inverse, offset, scale), such that cost = offset + scale × inverse(model output)."""
    name = type(encoder).__name__
    if name not in _ENCODER_INVERSES:
        raise build_no_model_error(f"the scaling of SMAC's {name} cannot be inverted")
    if "Scaled" not in name:
        return _ENCODER_INVERSES[name], 0.0, 1.0
    min_cost, max_cost, percentile = internals.get_cost_statistics(encoder)
    offset = min_cost - (percentile - min_cost) - VERY_SMALL_NUMBER
    return _ENCODER_INVERSES[name], offset, max_cost - offset


def _to_score(
    denormalize: _Transform, inverse: _Transform, offset: float, scale: float, output: Floats
) -> Floats:
    """Convert a form's `output`, shape (n,), to scores: negated costs in the objective's units."""
    return -(offset + scale * inverse(denormalize(output)))


def _build_forest_form(model: Any, trees: list[Any]) -> ModelForm:
    features = internals.get_instance_features(model)
    if not features.size:
        return TreeEnsembleForm(trees)
    predict = partial(_predict_forest, trees, internals.reduce_instance_features(model, features))
    return CallableForm(partial(predict, np.mean), partial(predict, np.std))


def _predict_forest(
    trees: list[Any], features: Floats, statistic: Callable[..., Any], inputs: Floats
) -> Floats:
    """Marginalize over instances. SMAC's implementation fails on PCA-reduced features.

    Args:
        trees: Fitted scikit-learn trees.
        features: Instance features, shape (n_instances, n_features).
        statistic: Reduction over trees, applied to each tree's mean over instances.
        inputs: Model inputs, shape (n, n_hyperparameters).

    Returns:
        The statistic in encoded cost units, shape (n,).
    """
    rows = np.empty((len(inputs), inputs.shape[1] + features.shape[1]), np.float32)
    rows[:, : inputs.shape[1]] = inputs
    sums = np.zeros((len(trees), len(inputs)))
    for instance in features:
        rows[:, inputs.shape[1] :] = instance
        sums += [tree.predict(rows, check_input=False) for tree in trees]
    return statistic(sums / len(features), axis=0)


def _build_gp_form(model: Any, gp: Any) -> tuple[ModelForm, Any]:
    """Return the fastest form of `model`, and the map from that form's output to the model's."""
    if not _has_numeric_matern_kernel(model, gp):
        form = CallableForm(partial(_predict_gp_mean, model), partial(_predict_gp_std, model))
        return form, np.positive
    amplitude, matern = gp.kernel_.k1.k1, gp.kernel_.k1.k2
    weights = gp.alpha_.ravel() * amplitude.constant_value
    return (
        MaternForm(gp.X_train_, weights, matern.length_scale, partial(_predict_normalized_std, gp)),
        internals.get_output_denormalizer(model),
    )


def _has_numeric_matern_kernel(model: Any, gp: Any) -> bool:
    """Test for the black-box facade's kernel on numeric inputs: constant × Matérn-5/2 + noise."""
    kernel = gp.kernel_
    return (
        type(model) is GaussianProcess
        and not internals.get_instance_features(model).size
        and not internals.get_model_space(model).conditions
        and _get_kernel_name(kernel) == "Sum"
        and _get_kernel_name(kernel.k1) == "Product"
        and [*map(_get_kernel_name, (kernel.k1.k1, matern := kernel.k1.k2, kernel.k2))]
        == ["Constant", "Matern", "White"]
        and matern.nu == 2.5
        and (matern.operate_on is None or [*matern.operate_on] == [*range(gp.X_train_.shape[1])])
    )


def _get_kernel_name(kernel: Any) -> str:
    return type(kernel).__name__.removesuffix("Kernel")


def _predict_normalized_std(gp: Any, inputs: Floats) -> Floats:
    """Return the normalized standard deviation at `inputs`: shape (n, d) to (n,)."""
    return gp.predict(inputs, return_std=True)[1]


def _append_instance_features(model: Any, inputs: Floats) -> list[Floats]:
    """Extend `inputs`, shape (n, d), to one array of shape (n, d + n_features) per instance."""
    features = internals.get_instance_features(model)
    return [np.hstack([inputs, np.tile(row, (len(inputs), 1))]) for row in features]


def _predict_gp_mean(model: Any, inputs: Floats) -> Floats:
    """Return the encoded cost at `inputs`, averaged over instances: shape (n, d) to (n,)."""
    # Only GaussianProcess can skip the variance, which dominates the run time.
    covariance = None if type(model) is GaussianProcess else "diagonal"
    means = [model.predict(x, covariance)[0] for x in _append_instance_features(model, inputs)]
    return np.mean(means, axis=0).ravel()


def _predict_gp_std(model: Any, inputs: Floats) -> Floats:
    """Return the standard deviation of `_predict_gp_mean`: shape (n, d) to (n,)."""
    variances = [model.predict(rows)[1] for rows in _append_instance_features(model, inputs)]
    return np.sqrt(np.sum(variances, axis=0).ravel()) / len(variances)
