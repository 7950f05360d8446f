"""Conversion between one hyperparameter's values and its ConfigSpace vector coordinates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from ConfigSpace import CategoricalHyperparameter, Constant, OrdinalHyperparameter
from ConfigSpace.hyperparameters import Hyperparameter, IntegerHyperparameter

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.space.domains import ChoiceDomain, Domain, NumberDomain
from xbo_adapters.space.settings import SPACE_SETTINGS
from xbo_adapters.space.values import to_builtin


@dataclass(frozen=True)
class Axis(ABC):
    """The encoding of a declared domain, and the subset of its values that is *allowed*.

    Restricting the allowed values leaves every value's coordinate unchanged.

    Attributes:
        name: Hyperparameter name.
    """

    name: str

    @property
    @abstractmethod
    def size(self) -> float:
        """Number of allowed values; infinite for a continuous range."""

    @property
    @abstractmethod
    def is_ordered(self) -> bool:
        """Whether nearby coordinates represent similar values."""

    @property
    @abstractmethod
    def is_restricted(self) -> bool:
        """Whether some declared values are not allowed."""

    @property
    @abstractmethod
    def allowed_domain(self) -> Domain:
        """The allowed values, in the user's units."""

    @property
    @abstractmethod
    def allowed_limits(self) -> tuple[float, float]:
        """Minimum and maximum allowed value; infinite at an unrestricted end of a number range."""

    @property
    def center(self) -> float:
        """Coordinate of the middle of the allowed range, or of the first unordered choice."""
        quantile = 0.5 - SPACE_SETTINGS.coordinate_tolerance * math.isfinite(self.size)
        return float(self.map_from_unit_interval(np.array([quantile * self.is_ordered]))[0])

    @abstractmethod
    def encode(self, values: Sequence[Any]) -> Floats:
        """Convert n `values` to coordinates of shape (n,).

        Raises:
            OptionError: If a value is outside the declared domain.
        """

    @abstractmethod
    def decode(self, coordinates: Floats) -> list[Any]:
        """Convert `coordinates` of shape (n,), without NaN, to n built-in Python values."""

    @abstractmethod
    def map_from_unit_interval(self, uniform: Floats) -> Floats:
        """Map `uniform` in [0, 1] evenly to allowed coordinates of the same shape."""

    @abstractmethod
    def snap_coordinates(self, coordinates: Floats) -> Floats:
        """Return the allowed coordinates nearest to `coordinates`, in the same shape."""

    @abstractmethod
    def build_grid(self, max_points: int) -> Floats:
        """Return sorted allowed coordinates, shape (n,), that include both ends.

        Args:
            max_points: Upper bound on n for numbers. Choices are always all included.
        """

    @abstractmethod
    def to_unit_interval(self, coordinates: Floats) -> Floats:
        """Scale `coordinates` of any shape so that the declared domain spans [0, 1]."""

    @abstractmethod
    def restrict_to(self, allowed: Collection[Any]) -> Self:
        """Return a copy restricted to `allowed`: `(low, high)` or choices, in the user's units."""

    def contains(self, coordinates: Floats) -> Bools:
        """Return which `coordinates` are allowed, in the same shape. NaN is not allowed."""
        distances = np.abs(self.snap_coordinates(coordinates) - coordinates)
        return distances <= SPACE_SETTINGS.coordinate_tolerance

    def is_value_allowed(self, value: Any) -> bool:
        """Return whether `value`, in the user's units, is allowed."""
        try:
            return bool(self.contains(self.encode([value]))[0])
        except OptionError:
            return False


@dataclass(frozen=True)
class NumberAxis(NumberDomain, Axis):
    """A float or integer domain, encoded in [0, 1]. See `Axis` for the overridden members.

    Attributes:
        span: The allowed interval of coordinates.
    """

    span: tuple[float, float] = (0.0, 1.0)

    @cached_property
    def size(self) -> float:
        if self.step is None:
            return math.inf if self.span[0] < self.span[1] else 1
        first, last = self._step_range
        return last - first + 1

    @property
    def is_ordered(self) -> bool:
        return True

    @property
    def is_restricted(self) -> bool:
        return any(map(math.isfinite, self.allowed_limits))

    @property
    def allowed_domain(self) -> NumberDomain:
        ends = self.decode(self.build_grid(2))
        return NumberDomain(ends[0], ends[-1], bool(self.log), self.integer, self.step)

    @cached_property
    def allowed_limits(self) -> tuple[float, float]:
        if self.span == (0.0, 1.0):
            return -math.inf, math.inf
        allowed = self.allowed_domain
        declared = self.restrict_to((self.low, self.high)).allowed_domain
        return (
            -math.inf if allowed.low == declared.low else allowed.low,
            math.inf if allowed.high == declared.high else allowed.high,
        )

    def encode(self, values: Sequence[Any]) -> Floats:
        """See `Axis.encode`."""
        if not set(map(type, values)) <= {float, int}:
            values = to_builtin(values)
            for value in values:
                if not isinstance(value, Real):
                    raise self._build_value_error(value)
        try:
            numbers = np.array(values, float)
        except OverflowError:
            raise self._build_value_error(max(values, key=abs)) from None
        with np.errstate(all="ignore"):
            coordinates = self.to_coordinates(numbers)
        tolerance = SPACE_SETTINGS.coordinate_tolerance
        is_valid = (coordinates >= -tolerance) & (coordinates <= 1 + tolerance)
        if self.integer:
            is_valid &= numbers == np.rint(numbers)
        if not is_valid.all():
            raise self._build_value_error(values[int(np.argmin(is_valid))])
        return np.clip(coordinates, 0.0, 1.0)

    def decode(self, coordinates: Floats) -> list[Any]:
        """See `Axis.decode`."""
        return self.decode_array(coordinates).tolist()

    def decode_array(self, coordinates: Floats) -> np.ndarray:
        """Convert `coordinates` to an integer or float array of values of the same shape."""
        numbers = self.to_numbers(coordinates)
        if self.integer:
            return np.rint(numbers).astype(np.int64)
        # Rounding removes the round-trip error, so that 0.001 is not decoded as 0.00100…02.
        magnitude = np.abs(numbers) if self.log else max(abs(self.low), abs(self.high))
        exponent = np.floor(np.log10(np.maximum(magnitude, 1e-295)))  # Keeps `scale` finite.
        scale = 10.0 ** (SPACE_SETTINGS.significant_digits - exponent)
        return np.clip(np.rint(numbers * scale) / scale + 0.0, self.low, self.high)

    def to_coordinates(self, numbers: Floats) -> Floats:
        """Encode `numbers` of any shape without validation, using ConfigSpace's arithmetic."""
        if self.log:
            return (np.log(numbers) - np.log(self.low)) / (np.log(self.high) - np.log(self.low))
        return (numbers - self.low) / (self.high - self.low)

    def to_numbers(self, coordinates: Floats) -> Floats:
        """Invert `to_coordinates` for `coordinates` of any shape, without rounding."""
        if self.log:
            return np.exp(coordinates * (np.log(self.high) - np.log(self.low)) + np.log(self.low))
        return coordinates * (self.high - self.low) + self.low

    def map_from_unit_interval(self, uniform: Floats) -> Floats:
        """See `Axis.map_from_unit_interval`."""
        if self.step is None or self.log:
            return self.snap_coordinates(self.span[0] + uniform * (self.span[1] - self.span[0]))
        first, last = self._step_range
        return self._from_steps(np.minimum(first + np.floor(uniform * self.size), last))

    def snap_coordinates(self, coordinates: Floats) -> Floats:
        """See `Axis.snap_coordinates`."""
        if self.step is None:
            return np.minimum(np.maximum(coordinates, self.span[0]), self.span[1])
        return self._from_steps(np.clip(np.rint(self._to_steps(coordinates)), *self._step_range))

    def build_grid(self, max_points: int) -> Floats:
        """See `Axis.build_grid`."""
        if self.step is not None and self.size <= max_points:
            first, last = self._step_range
            return self._from_steps(np.arange(first, last + 1.0))
        if self.step is None and max_points == 2:
            return np.array(sorted(set(self.span)))
        return np.unique(self.snap_coordinates(np.linspace(*self.span, max_points)))

    def to_unit_interval(self, coordinates: Floats) -> Floats:
        """See `Axis.to_unit_interval`."""
        return coordinates

    def restrict_to(self, allowed: Collection[Any]) -> Self:
        """See `Axis.restrict_to`."""
        numbers = np.clip(np.array([min(allowed), max(allowed)], float), self.low, self.high)
        low, high = self.to_coordinates(numbers)
        return replace(self, span=(float(low), float(high)))

    @cached_property
    def _step_range(self) -> tuple[int, int]:
        """Indices of the first and the last allowed step."""
        start, end = self._to_steps(np.array(self.span))
        first = math.ceil(start - SPACE_SETTINGS.step_tolerance)
        return first, max(first, math.floor(end + SPACE_SETTINGS.step_tolerance))

    def _to_steps(self, coordinates: Floats) -> Floats:
        """Convert `coordinates` of any shape to fractional step indices."""
        return (self.to_numbers(coordinates) - self.low) / (self.step or 1.0)

    def _from_steps(self, steps: Floats) -> Floats:
        """Convert the step indices `steps`, of any shape, to coordinates."""
        return np.minimum(self.to_coordinates(self.low + steps * (self.step or 1.0)), 1.0)

    def _build_value_error(self, value: Any) -> OptionError:
        return OptionError(
            f"{self.name!r} cannot be {to_builtin(value)!r}. Use "
            f"{'an integer' if self.integer else 'a number'} from {self.low:.12g} to "
            f"{self.high:.12g}."
        )


@dataclass(frozen=True)
class ChoiceAxis(ChoiceDomain, Axis):
    """A categorical, ordinal or constant domain. See `Axis` for the overridden members.

    Attributes:
        ordinal: Whether the order of the choices is meaningful.
        levels: Sorted indices of the allowed choices.
        offset: A choice's coordinate is its index plus this.
    """

    ordinal: bool
    levels: tuple[int, ...]
    offset: float = 0.0

    @property
    def size(self) -> float:
        return len(self.levels)

    @property
    def is_ordered(self) -> bool:
        return self.ordinal

    @property
    def is_restricted(self) -> bool:
        return self.size < len(self.choices)

    @property
    def allowed_domain(self) -> ChoiceDomain:
        return ChoiceDomain(tuple(self.decode(self._allowed_coordinates)))

    @property
    def allowed_limits(self) -> tuple[float, float]:
        return min(self.allowed_domain.choices), max(self.allowed_domain.choices)

    def encode(self, values: Sequence[Any]) -> Floats:
        """See `Axis.encode`."""
        return np.array([self._get_index(value) for value in values], float) + self.offset

    def decode(self, coordinates: Floats) -> list[Any]:
        """See `Axis.decode`."""
        return [self.choices[index] for index in np.rint(coordinates - self.offset).astype(int)]

    def map_from_unit_interval(self, uniform: Floats) -> Floats:
        """See `Axis.map_from_unit_interval`."""
        indices = np.minimum((uniform * self.size).astype(int), len(self.levels) - 1)
        return self._allowed_coordinates[indices]

    def snap_coordinates(self, coordinates: Floats) -> Floats:
        """See `Axis.snap_coordinates`."""
        allowed = self._allowed_coordinates
        nearest = np.searchsorted((allowed[1:] + allowed[:-1]) / 2, coordinates)
        return np.where(np.isnan(coordinates), np.nan, allowed[nearest])

    def build_grid(self, max_points: int) -> Floats:
        """See `Axis.build_grid`."""
        return self._allowed_coordinates

    def to_unit_interval(self, coordinates: Floats) -> Floats:
        """See `Axis.to_unit_interval`."""
        return (coordinates - self.offset) / max(len(self.choices) - 1, 1)

    def restrict_to(self, allowed: Collection[Any]) -> Self:
        """See `Axis.restrict_to`."""
        return replace(self, levels=tuple(sorted({self._get_index(value) for value in allowed})))

    @cached_property
    def _allowed_coordinates(self) -> Floats:
        return np.array(self.levels, float) + self.offset

    def _get_index(self, value: Any) -> int:
        if (index := self.find_index(value)) is None:
            raise OptionError(
                f"{self.name!r} cannot be {to_builtin(value)!r}. Use one of {list(self.choices)!r}."
            )
        return index


def build_axis(hyperparameter: Hyperparameter) -> Axis:
    """Build the axis of `hyperparameter`. ConfigSpace has no steps; they are in `meta["step"]`."""
    name = hyperparameter.name
    if isinstance(hyperparameter, Constant):
        offset = float(hyperparameter.upper_vectorized)
        return ChoiceAxis(name, (to_builtin(hyperparameter.value),), False, (0,), offset)
    if isinstance(hyperparameter, CategoricalHyperparameter):
        choices = to_builtin(hyperparameter.choices)
        return ChoiceAxis(name, choices, False, tuple(range(len(choices))))
    if isinstance(hyperparameter, OrdinalHyperparameter):
        choices = to_builtin(hyperparameter.sequence)
        return ChoiceAxis(name, choices, True, tuple(range(len(choices))))
    numeric: Any = hyperparameter
    integer = isinstance(hyperparameter, IntegerHyperparameter)
    step = (hyperparameter.meta or {}).get("step") or (1 if integer else None)
    return NumberAxis(name, float(numeric.lower), float(numeric.upper), numeric.log, integer, step)
