"""The model that an optimizer fitted during its search, as a surrogate."""

from os import PathLike
from typing import Any

from xbo_adapters.protocols import (
    CallableForm,
    MaternForm,
    NativeModel,
    RegressorForm,
    Surrogate,
    TreeEnsembleForm,
    build_no_model_error,
)
from xbo_adapters.run import Run
from xbo_adapters.sources import detect_source
from xbo_plugins.surrogates.external.estimator import BatchedModel, compile_estimator
from xbo_plugins.surrogates.external.radial import RadialKernelModel
from xbo_plugins.surrogates.external.settings import EXTERNAL_SETTINGS
from xbo_plugins.surrogates.trees.ensemble import TreeEnsemble


def get_native_model(source: Any, run: Run) -> NativeModel:
    """Return a snapshot of the optimizer's model.

    Args:
        source: The live study, tuner or facade.
        run: The run that was read from `source`.

    Raises:
        OptionError: If `source` has no fitted model.
    """
    if not isinstance(source, Run | str | PathLike) and (
        describe_model := detect_source(source)[0].describe_native_model
    ):
        return describe_model(source, run)
    raise build_no_model_error(
        "files, tables and loaded runs contain no model; only the live study, tuner or facade does"
    )


def compile_native_model(model: NativeModel) -> Surrogate:
    """Wrap the snapshot `model` as a surrogate that predicts scores."""
    inputs, to_score = model.inputs, model.to_score
    match model.form:
        case RegressorForm(estimator):
            return compile_estimator(estimator, inputs, to_score)
        case TreeEnsembleForm(trees):
            return TreeEnsemble(trees, inputs, to_score)
        case MaternForm(points, weights, length_scales, predict_std):
            return RadialKernelModel(
                points, weights, length_scales, 2.5, inputs, to_score, predict_std=predict_std
            )
        case CallableForm(predict_mean, predict_std):
            return BatchedModel(
                predict_mean, predict_std, inputs, to_score, EXTERNAL_SETTINGS.native_batch_size
            )
