"""Interfaces between the frameworks and the algorithms: surrogates, native models and optimizers.

A surrogate takes deactivated vectors (see `space.encoding`) and returns scores: objective units,
signed so that higher is better.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from ConfigSpace import ConfigurationSpace

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.space.axis import ChoiceAxis, NumberAxis
from xbo_adapters.space.encoding import Encoding, fill_inactive
from xbo_adapters.space.subspace import build_subspace
from xbo_adapters.space.values import Config

# The documented number of trials per optimizer run in the Optimizer Bias game.
DEFAULT_TRIAL_COUNT = 50


class Prediction(NamedTuple):
    """Predicted scores with a two-sigma interval, which excludes noise and may be asymmetric.

    Attributes:
        mean: Predicted scores, shape (n,).
        low: Lower ends of the intervals, shape (n,).
        high: Upper ends of the intervals, shape (n,).
    """

    mean: Floats
    low: Floats
    high: Floats

    @property
    def std(self) -> Floats:
        """Standard deviations of symmetric intervals of the same width, shape (n,)."""
        return (self.high - self.low) / 4


class Surrogate(Protocol):
    """A model of the objective, as games and rules use it."""

    def predict_mean(self, vectors: Floats) -> Floats:
        """Predict scores of shape (n,) for deactivated `vectors` of shape (n, d)."""

    def predict(self, vectors: Floats) -> Prediction:
        """Predict the same scores with their uncertainty, at a higher cost.

        Args:
            vectors: Deactivated vectors, shape (n, d).
        """


@runtime_checkable
class SupportsAxisSweep(Protocol):
    """A surrogate that predicts along one axis faster than point by point."""

    def predict_along_axis(self, vectors: Floats, column: int, grid: Floats) -> Floats:
        """Predict scores with one column varied and the others unchanged.

        Args:
            vectors: Deactivated vectors, shape (n, d).
            column: The column to vary.
            grid: Coordinates for that column, shape (n_grid,).

        Returns:
            Mean scores, shape (n, n_grid).
        """


class ModelInput(NamedTuple):
    """One input feature of a fitted model.

    A one-hot encoded choice is several inputs on one column. A fixed budget ignores its column.

    Attributes:
        column: The column that the feature is computed from.
        transform: Maps coordinates of shape (n,), NaN where inactive, to features of shape (n,).
    """

    column: int
    transform: Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class RegressorForm:
    """A fitted scikit-learn regressor, `model`."""

    model: Any


@dataclass(frozen=True, eq=False)
class TreeEnsembleForm:
    """Fitted scikit-learn `trees`, whose mean is the prediction."""

    trees: Sequence[Any]


@dataclass(frozen=True, eq=False)
class MaternForm:
    """A Gaussian process whose mean is Σ weight × Matérn-5/2(distance to a point).

    Attributes:
        points: Training inputs, shape (n_points, n_inputs).
        weights: Shape (n_points,).
        length_scales: Shape (n_inputs,).
        predict_std: Maps features of shape (n, n_inputs) to standard deviations of shape (n,).
    """

    points: Floats
    weights: Floats
    length_scales: Floats
    predict_std: Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class CallableForm:
    """Any other model.

    Attributes:
        predict_mean: Maps features of shape (n, n_inputs) to outputs of shape (n,).
        predict_std: Maps the same features to standard deviations of shape (n,).
    """

    predict_mean: Callable[[Floats], Floats]
    predict_std: Callable[[Floats], Floats]


ModelForm = RegressorForm | TreeEnsembleForm | MaternForm | CallableForm


@dataclass(frozen=True, eq=False)
class NativeModel:
    """A picklable snapshot of the model that an optimizer fitted. It never accesses the search.

    Attributes:
        form: The fitted model.
        inputs: Its input features, in order.
        to_score: Inverts the optimizer's sign and scaling of the outputs, elementwise.
        notes: Sentences on the type of the model, and on the trials that it was not fitted to.
    """

    form: ModelForm
    inputs: Sequence[ModelInput]
    to_score: Callable[[Floats], Floats]
    notes: tuple[str, ...]


def build_no_model_error(cause: str) -> OptionError:
    """Build the error for a search without a usable native model; `cause` is a clause."""
    return OptionError(
        f"surrogate='optimizer' cannot be used: {cause}. Omit surrogate to fit a model to the "
        "trials."
    )


def build_model_input(
    encoding: Encoding,
    name: str,
    *,
    encode_choice: Callable[[Any], float],
    encode_numbers: Callable[[Floats], Floats],
    inactive_value: float,
) -> ModelInput:
    """Build a native model's input feature, whichever type of axis encodes the hyperparameter.

    Args:
        encoding: The run's encoding.
        name: Hyperparameter name. If `encoding` lacks it, it is always inactive.
        encode_choice: Maps one choice to its feature.
        encode_numbers: Maps values in the user's units, shape (n,), to features of shape (n,).
        inactive_value: The feature of an inactive hyperparameter.
    """
    if name not in encoding.names:
        return ModelInput(0, partial(np.full_like, fill_value=inactive_value))
    column = encoding.get_column(name)
    axis: Any = encoding.axes[column]
    if isinstance(axis, ChoiceAxis):
        features = np.array([*map(encode_choice, axis.choices), inactive_value])
        return ModelInput(column, partial(_transform_choices, features, axis.offset))
    return ModelInput(column, partial(_transform_numbers, axis, encode_numbers, inactive_value))


def _transform_choices(features: Floats, offset: float, coordinates: Floats) -> Floats:
    """Look up `coordinates`, shape (n,), in `features`, whose last entry is for NaN."""
    return features[np.nan_to_num(coordinates - offset, nan=-1).astype(int)]


def _transform_numbers(
    axis: NumberAxis, encode: Callable[[Floats], Floats], inactive_value: float, coordinates: Floats
) -> Floats:
    """Decode `coordinates`, shape (n,), and `encode` the values as features of shape (n,)."""
    numbers = axis.to_numbers(coordinates)
    features = encode(np.rint(numbers) if axis.integer else numbers)
    return np.where(np.isnan(coordinates), inactive_value, features)


@dataclass(frozen=True, eq=False)
class SubProblem:
    """A loss that an optimizer minimizes over some columns, with the others at the baseline.

    Attributes:
        region: The encoding, with the fixed columns restricted to a single value.
        baseline: Filled vector, shape (d,).
        compute_losses: Maps filled vectors of shape (n, d) to losses of shape (n,), which are
            infinite for forbidden vectors.
        trial_count: Evaluation budget. If None, the optimizer's or `DEFAULT_TRIAL_COUNT` applies.
        seed: Seed for the optimizer.
    """

    region: Encoding
    baseline: Floats
    compute_losses: Callable[[Floats], Floats]
    trial_count: int | None
    seed: int

    def fix_columns(self, columns: Collection[int]) -> Self:
        """Return a copy in which `columns` are also fixed at the baseline."""
        fixed_values = {}
        for column in set(columns).intersection(self.region.players):
            axis = self.region.axes[column]
            fixed_values[axis.name] = axis.decode(axis.snap_coordinates(self.baseline[[column]]))
        return replace(self, region=self.region.restrict_to(fixed_values))

    @cached_property
    def space(self) -> ConfigurationSpace:
        """A seeded space with the baseline as its default, and constants for the fixed columns."""
        default = [
            axis.snap_coordinates(self.baseline[[column]])[0]
            for column, axis in enumerate(self.region.axes)
        ]
        space = build_subspace(self.region, np.array(default))
        space.seed(self.seed)
        return space

    @cached_property
    def free_columns(self) -> list[int]:
        """The columns that are not fixed and can be active."""
        region = self.region
        return [
            column
            for column in region.players
            if not region.parent_columns or region.names[column] in self.space
        ]

    def merge_with_baseline(self, vectors: Floats) -> Floats:
        """Take the free, non-NaN columns of `vectors`, shape (n, d), and the baseline elsewhere."""
        merged, columns = np.tile(self.baseline, (len(vectors), 1)), self.free_columns
        merged[:, columns] = fill_inactive(vectors[:, columns], self.baseline[columns])
        return merged

    def encode_config(self, config: Config) -> Floats:
        """Encode `config` and merge it with the baseline, as a filled vector of shape (d,)."""
        return self.merge_with_baseline(self.region.encode([config]))[0]

    def select_best(self, candidates: Floats | list[Floats]) -> Floats:
        """Select the candidate with the lowest loss.

        Args:
            candidates: Filled vectors, shape (n, d).

        Returns:
            That vector, shape (d,); the baseline if no candidate is allowed.
        """
        vectors = np.reshape(candidates, (-1, len(self.baseline)))
        losses = self.compute_losses(vectors)
        return vectors[losses.argmin()] if np.isfinite(losses).any() else self.baseline

    def compute_loss(self, vector: Floats) -> float:
        """Return the loss of one filled `vector` of shape (d,)."""
        return float(self.compute_losses(vector[None])[0])


# Runs an optimizer, and returns its final filled vector, shape (d,).
Driver = Callable[[SubProblem], Floats]
