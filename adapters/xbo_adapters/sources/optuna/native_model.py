"""The Gaussian process of Optuna's GPSampler, rebuilt in NumPy from its kernel parameters."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution
from optuna.samplers import GPSampler

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import join_names
from xbo_adapters.protocols import (
    MaternForm,
    ModelInput,
    NativeModel,
    build_model_input,
    build_no_model_error,
)
from xbo_adapters.run import Run
from xbo_adapters.sources.optuna.internals import FittedKernel, get_base_sampler, get_fitted_kernel
from xbo_adapters.space.values import to_builtin

# GPSampler's floor on the standard deviation by which it standardizes scores.
_MIN_STD = 1e-10
# With this scale, two different one-hot vectors are at distance 1, as choices are in Optuna.
_ONE_HOT_SCALE = math.sqrt(0.5)


def read_native_model(study: Any, run: Run) -> NativeModel:
    """Snapshot the model that the GPSampler of the live `study` last fitted.

    Args:
        study: The study, with the sampler that ran the search.
        run: The same study as a `Run`, which selects the objective and defines the encoding.

    Raises:
        OptionError: If the sampler has no model of this study.
    """
    sampler = get_base_sampler(study.sampler)
    if not isinstance(sampler, GPSampler):
        raise build_no_model_error(
            f"the study's sampler is a {type(sampler).__name__}, and only the GPSampler that ran "
            "the search has a model"
        )
    if (kernel := get_fitted_kernel(sampler, run.objective_index)) is None:
        raise build_no_model_error(
            "GPSampler has not fitted its model, which it does after its startup trials, and does "
            "not save"
        )
    space = {name: item for name, item in kernel.distributions.items() if not item.single()}
    if len(kernel.length_scales) != len(space):
        raise build_no_model_error(
            "the search space has changed since the sampler fitted its model"
        )
    trials = _find_training_trials(study, kernel.training_inputs, space)

    blocks = [
        _expand_column(distribution, _normalize_param(name, distribution, trials))
        for name, distribution in space.items()
    ]
    length_scales = np.repeat(kernel.length_scales, [block.shape[1] for block in blocks])
    values = np.array([trial.values[run.objective_index] for trial in trials])
    scores = run.selected_objective.to_score(values)
    finite = scores[np.isfinite(scores)]
    scores = np.clip(scores, finite.min(), finite.max()) if len(finite) else np.zeros(len(scores))
    mean, std = scores.mean(), max(scores.std(), _MIN_STD)
    form = _build_posterior(np.hstack(blocks), (scores - mean) / std, length_scales, kernel)

    notes = [
        f"This explains GPSampler's own Gaussian process, last fitted on {len(trials)} trials."
    ]
    player_names = [run.encoding.names[column] for column in run.encoding.players]
    if omitted_names := [name for name in player_names if name not in space]:
        notes.append(
            f"It leaves out {join_names(omitted_names)}, which not all trials share with one "
            "range, so they get no credit."
        )
    inputs = [item for name in space for item in _build_inputs(run, name, space[name])]
    return NativeModel(form, inputs, partial(_undo_standardization, mean, std), tuple(notes))


def _undo_standardization(mean: float, std: float, outputs: Floats) -> Floats:
    """Map standardized `outputs`, shape (n,), to scores."""
    return mean + std * outputs


def _find_training_trials(study: Any, inputs: Floats | None, space: dict[str, Any]) -> list[Any]:
    """Return the trials of the last fit, by matching its normalized `inputs`, shape (n, d)."""
    trials = study.get_trials(deepcopy=False)
    complete_trials = [
        trial
        for trial in trials
        if trial.state.name == "COMPLETE" and space.keys() <= trial.params.keys()
    ]
    if inputs is None:  # The last fit used the trials that were complete at the last suggestion.
        last_start = max(trial.datetime_start for trial in trials if trial.datetime_start)
        return [trial for trial in complete_trials if trial.datetime_complete <= last_start]
    rows = np.column_stack([_normalize_param(name, space[name], complete_trials) for name in space])
    matches: list[Any] = []
    for trial, row in zip(complete_trials, rows, strict=True):
        if len(matches) < len(inputs) and np.abs(row - inputs[len(matches)]).max() < 1e-9:
            matches.append(trial)
    if len(matches) < len(inputs):
        raise build_no_model_error(
            "the sampler's model was fitted on other trials than this study's"
        )
    return matches


def _build_posterior(
    points: Floats, targets: Floats, length_scales: Floats, kernel: FittedKernel
) -> MaternForm:
    """Condition `kernel` on the training data.

    Args:
        points: Normalized inputs with one-hot choices, shape (n, d).
        targets: Standardized scores, shape (n,).
        length_scales: One per column of `points`, shape (d,).
        kernel: Supplies the signal and noise variances.
    """
    from scipy.linalg import cho_solve, cholesky
    from sklearn.gaussian_process.kernels import Matern

    variance, correlation = kernel.signal_variance, Matern(length_scales, nu=2.5)
    noise = kernel.noise_variance * np.eye(len(points))
    factor = cholesky(variance * correlation(points) + noise, lower=True)
    weights = variance * cho_solve((factor, True), targets)
    predict_std = partial(_predict_std, variance * correlation, points, factor)
    return MaternForm(points, weights, length_scales, predict_std)


def _predict_std(covariance: Any, points: Floats, factor: Floats, queries: Floats) -> Floats:
    """Return the standardized posterior standard deviation at `queries`, shape (m, d).

    `factor`, shape (n, n), is the Cholesky factor for the training `points`, shape (n, d).
    """
    from scipy.linalg import solve_triangular

    whitened = solve_triangular(factor, covariance(points, queries), lower=True)
    return np.sqrt(np.maximum(covariance.diag(queries) - (whitened**2).sum(axis=0), 0.0))


def _normalize_param(name: str, distribution: Any, trials: Sequence[Any]) -> Floats:
    """Return GPSampler's input per trial: a choice's index, or a number scaled to [0, 1]."""
    values = [trial.params[name] for trial in trials]
    if isinstance(distribution, CategoricalDistribution):
        return np.array([distribution.to_internal_repr(value) for value in values], float)
    return _to_unit_interval(distribution, np.array(values, float))


def _to_unit_interval(distribution: Any, numbers: Floats) -> Floats:
    """Scale `numbers`, shape (n,), from the range of `distribution` to [0, 1]."""
    margin = (distribution.step or 0) / 2
    transform: Any = np.log if distribution.log else np.positive
    low, high = transform(distribution.low - margin), transform(distribution.high + margin)
    return np.asarray((transform(numbers) - low) / (high - low))


def _expand_column(distribution: Any, column: Floats) -> Floats:
    """Expand `column`, shape (n,), to one-hot shape (n, n_choices), or else to shape (n, 1)."""
    if isinstance(distribution, CategoricalDistribution):
        return _ONE_HOT_SCALE * (column[:, None] == np.arange(len(distribution.choices)))
    return column[:, None]


def _build_inputs(run: Run, name: str, distribution: Any) -> list[ModelInput]:
    encoders: list[Any] = [partial(_to_unit_interval, distribution)]
    inactive_value = 0.5
    if isinstance(distribution, CategoricalDistribution):
        encoders = [partial(_encode_one_hot, choice) for choice in to_builtin(distribution.choices)]
        inactive_value = 0.0
    build_input = partial(build_model_input, run.encoding, name, inactive_value=inactive_value)
    return [build_input(encode_choice=encoder, encode_numbers=encoder) for encoder in encoders]


def _encode_one_hot(choice: Any, values: Any) -> Any:
    return _ONE_HOT_SCALE * (values == choice)
