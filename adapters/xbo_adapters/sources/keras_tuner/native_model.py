"""Extracts the Gaussian process of Keras Tuner's Bayesian oracle."""

import copy
from functools import partial
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.protocols import (
    NativeModel,
    RegressorForm,
    build_model_input,
    build_no_model_error,
)
from xbo_adapters.run import Run
from xbo_adapters.sources.keras_tuner.reader import SETTINGS, get_oracle


def read_native_model(source: Any, run: Run) -> NativeModel:
    """Return a snapshot of the oracle's Gaussian process.

    Args:
        source: A live tuner or oracle.
        run: The run read from `source`, whose encoding defines the model's inputs.

    Raises:
        OptionError: If the oracle has no fitted model of `run.objective`.
    """
    oracle = get_oracle(source)
    if not hasattr(oracle, "gpr"):
        raise build_no_model_error(
            f"{type(oracle).__name__} has no model; only the Bayesian oracle does"
        )
    if not hasattr(oracle.gpr, "X_train_"):
        raise build_no_model_error(
            "the oracle has not fitted its Gaussian process, which it does for each trial after "
            "its initial points, and does not save"
        )
    if run.objective != oracle.objective.name:
        raise build_no_model_error(
            f"the oracle models {oracle.objective.name!r}, not {run.objective!r}"
        )
    gp = copy.deepcopy(oracle.gpr)
    trial_count, column_count = gp.X_train_.shape
    # Entries are only appended, so the first columns are those present at the last fit.
    entries = [e for e in oracle.get_space().space if type(e).__name__ != "Fixed"][:column_count]
    if len({entry.name for entry in entries}) < len(entries):
        raise build_no_model_error(
            "several scopes declare one name, and the oracle models each separately"
        )
    inputs = [
        build_model_input(
            run.encoding,
            entry.name,
            encode_choice=entry.value_to_prob,
            encode_numbers=partial(_to_probabilities, entry),
            inactive_value=entry.value_to_prob(entry.default),
        )
        for entry in entries
    ]
    note = f"This explains Keras Tuner's own Gaussian process, last fitted on {trial_count} trials."
    # The oracle minimizes, and negates a maximized objective to do so.
    return NativeModel(RegressorForm(gp), inputs, np.negative, (note,))


def _to_probabilities(entry: Any, numbers: Floats) -> Floats:
    """Vectorize `entry.value_to_prob`: map `numbers`, shape (n,), from user units to [0, 1]."""
    low, high = entry.min_value, entry.max_value
    if entry.sampling == "linear":
        if entry.step is not None:
            # Its floor division is sensitive to the last digit, so pass its exact grid values.
            grid = low + np.rint((numbers - low) / entry.step) * entry.step
            tolerance = SETTINGS.step_tolerance * entry.step
            numbers = np.where(np.abs(grid - numbers) < tolerance, grid, numbers)
        return entry.value_to_prob(numbers)
    if type(entry).__name__ == "Int":
        numbers, high = numbers + 0.5, high + 1
    if entry.sampling == "log":
        return np.log(numbers / low) / np.log(high / low)
    return 1 - np.log((high + low - numbers) / low) / np.log(high / low)
