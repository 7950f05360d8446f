"""The set of values of one hyperparameter, in the user's units.

Readers declare domains, axes extend them with an encoding, and rules extend them with a subrange.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from ConfigSpace import (
    CategoricalHyperparameter,
    Constant,
    UniformFloatHyperparameter,
    UniformIntegerHyperparameter,
)
from ConfigSpace.hyperparameters import FloatHyperparameter, Hyperparameter
from ConfigSpace.hyperparameters.distributions import UnitUniformContinuousDistribution
from ConfigSpace.hyperparameters.hp_components import ROUND_PLACES, UnitScaler

from xbo_adapters.errors import SourceError
from xbo_adapters.space.settings import SPACE_SETTINGS
from xbo_adapters.space.values import Value, to_builtin

# A float64 cannot distinguish larger consecutive integers.
MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class NumberDomain:
    """A closed interval of floats or integers.

    Attributes:
        low: Lower bound, inclusive.
        high: Upper bound, inclusive.
        log: Whether the scale is logarithmic.
        integer: Whether the values are integers.
        step: Spacing of the values, counted from `low`; None if there is no grid.
    """

    low: float
    high: float
    log: bool = False
    integer: bool = False
    step: float | None = None

    def __str__(self) -> str:
        if self.low == self.high:
            return f"fixed at {self.low:.6g}"
        ends = (self.low, self.high)
        if self.step is None and self.high - self.low > 0.1 * max(map(abs, ends)):
            # Four significant digits, as in rules and tables of configurations.
            ends = (float(f"{self.low:.4g}"), float(f"{self.high:.4g}"))
        text = f"{'integers ' if self.integer else ''}{ends[0]:.6g} to {ends[1]:.6g}"
        if self.is_stepped:
            text += f" in steps of {self.step:.6g}"
        return text + (", log scale" if self.log else "")

    @property
    def is_stepped(self) -> bool:
        """Whether there is a step, other than the implicit step of 1 between integers."""
        return self.step is not None and not (self.integer and self.step == 1)

    def cast_number(self, number: float) -> float:
        """Return `number`, rounded to an int if the domain is an integer one."""
        return round(number) if self.integer else number

    def contains_value(self, value: Any) -> bool:
        """Return whether `value` is a number between the bounds. The step is not checked."""
        value = to_builtin(value)
        # Frameworks accumulate steps, so 0.3 arrives as 0.30000000000000004.
        return isinstance(value, Real) and (
            self.low <= float(value) <= self.high
            or any(
                math.isclose(value, self.cast_number(bound), rel_tol=SPACE_SETTINGS.bound_tolerance)
                for bound in (self.low, self.high)
            )
        )

    def to_hyperparameter(self, name: str) -> Hyperparameter:
        """Build the ConfigSpace hyperparameter `name`. The step is stored in `meta["step"]`."""
        low, high = self.low, self.high
        meta: Any = {"step": self.step} if self.is_stepped else None
        if low == high:
            return Constant(name, int(low) if self.integer else float(low))
        if self.integer and max(-low, high) < MAX_EXACT_INTEGER:
            return UniformIntegerHyperparameter(name, int(low), int(high), log=self.log, meta=meta)
        if max(-low, high) > SPACE_SETTINGS.max_float_bound:
            raise SourceError(f"{name!r} spans {self}, which is too wide. Use its logarithm.")
        low, high = float(low), float(high)
        rounding_error = max(abs(round(bound, ROUND_PLACES) - bound) for bound in (low, high))
        scale = min(high - low, low if self.log else math.inf)
        if rounding_error > SPACE_SETTINGS.bound_tolerance * scale:
            return _UnroundedFloatHyperparameter(name, low, high, self.log, meta)
        return UniformFloatHyperparameter(name, low, high, log=self.log, meta=meta)


@dataclass(frozen=True)
class ChoiceDomain:
    """A finite list of values.

    Attributes:
        choices: The values, in declared order. They need not be hashable.
    """

    choices: tuple[Value, ...]

    def __str__(self) -> str:
        if len(self.choices) == 1:
            return f"fixed at {self.choices[0]!r}"
        if len(self.choices) > SPACE_SETTINGS.max_displayed_choices:
            return f"{len(self.choices)} choices"
        return " / ".join(map(repr, self.choices))

    def find_index(self, value: Any) -> int | None:
        """Return the index of `value` in `choices`, or None. An equal repr takes precedence."""
        value = to_builtin(value)
        index = self._index_by_repr.get(repr(value))
        return self.choices.index(value) if index is None and value in self.choices else index

    def to_hyperparameter(self, name: str) -> Hyperparameter:
        """Build the ConfigSpace hyperparameter `name`, without duplicate choices."""
        choices = deduplicate_values(self.choices)
        if len(choices) == 1:
            return Constant(name, choices[0])
        # NaN is a valid choice, but ConfigSpace rejects it as the default.
        default = next(choice for choice in choices if choice == choice)
        return CategoricalHyperparameter(name, choices, default_value=default)

    @cached_property
    def _index_by_repr(self) -> dict[str, int]:
        # A repr distinguishes True from 1, and supports unhashable choices and NaN.
        return {repr(choice): index for index, choice in enumerate(self.choices)}


Domain = NumberDomain | ChoiceDomain


class _UnroundedFloatHyperparameter(UniformFloatHyperparameter):
    """A range such as 1e-16 to 1e-12, which ConfigSpace would round to 13 decimal places."""

    def __init__(self, name: str, lower: float, upper: float, log: bool, meta: Any) -> None:
        self.lower, self.upper, self.log = float(lower), float(upper), log
        scaler = UnitScaler(np.float64(lower), np.float64(upper), log=log, dtype=np.float64)
        distribution = UnitUniformContinuousDistribution(pdf_max_density=1 / (upper - lower))
        FloatHyperparameter.__init__(
            self,
            name=name,
            size=np.inf,
            default_value=float(scaler.to_value(np.array([0.5]))[0]),
            meta=meta,
            transformer=scaler,
            neighborhood=distribution.neighborhood,
            vector_dist=distribution,
            neighborhood_size=np.inf,
            value_cast=float,
        )

    def to_vector(self, value: Any) -> Any:
        """Clip `value` first: a Configuration rounds its values, possibly out of the range."""
        return super().to_vector(np.clip(value, self.lower, self.upper))


def count_varying(hyperparameters: Iterable[Hyperparameter]) -> int:
    """Count the `hyperparameters` with several values; constants are free of the size limit."""
    return sum(hyperparameter.size > 1 for hyperparameter in hyperparameters)


def deduplicate_values(values: Iterable[Any]) -> tuple[Any, ...]:
    """Remove repeats from `values`. As in Optuna and ConfigSpace, 1 equals True, 0 equals False."""
    unique_values: dict[Any, Any] = {}
    for value in values:
        try:
            unique_values.setdefault(value if value == value else "NaN", value)
        except TypeError:
            unique_values.setdefault(("unhashable", repr(value)), value)
    return tuple(unique_values.values())


def merge_domains(name: str, declared: Sequence[Domain], values: Sequence[Any]) -> Domain:
    """Return the smallest domain that contains every declared domain and observed value.

    Args:
        name: Hyperparameter name, for error messages.
        declared: The domains that the trials declared; at least one.
        values: The values that the trials used. Ignored for choices.

    Raises:
        SourceError: If numbers and choices are mixed, or a number is not finite.
    """
    ranges = [domain for domain in declared if isinstance(domain, NumberDomain)]
    if not ranges:
        lists = [domain.choices for domain in declared if isinstance(domain, ChoiceDomain)]
        is_unchanged = len(set(map(repr, lists))) == 1
        return ChoiceDomain(lists[0] if is_unchanged else deduplicate_values(chain(*lists)))
    if len(ranges) < len(declared):
        raise SourceError(
            f"{name!r} is a number in some trials and a choice in others. Rename one of them."
        )
    points = [*values, *(bound for domain in ranges for bound in (domain.low, domain.high))]
    if not all(map(math.isfinite, points)):
        raise SourceError(f"{name!r} has an infinite value or bound. Remove those trials.")
    low, high = min(points), max(points)
    integer = all(domain.integer for domain in ranges)
    # A temporarily fixed value carries no information on the scale or the step.
    ranges = [domain for domain in ranges if domain.low < domain.high] or ranges
    log = low > 0 and all(domain.log for domain in ranges)
    steps = {domain.step or 0 for domain in ranges}
    step = _merge_steps(sorted(set(points)), steps) if all(steps) else None
    return NumberDomain(low, high, log, integer, int(step or 1) if integer else step)


def _merge_steps(points: Sequence[float], steps: set[float]) -> float | None:
    """Return a step that divides all `steps` and whose grid contains the sorted `points`."""
    if is_on_grid(points, min(steps)) and is_on_grid([0, *steps], min(steps)):
        return min(steps)
    step = find_common_step([*points, *(points[0] + step for step in steps)])
    return step if (points[-1] - points[0]) / step <= SPACE_SETTINGS.max_refined_steps else None


def is_on_grid(points: Sequence[float], step: float) -> bool:
    """Return whether all `points` differ from the first by an integer multiple of `step`."""
    multiples = (np.asarray(points, float) - points[0]) / step
    return bool(np.abs(multiples - np.rint(multiples)).max() < SPACE_SETTINGS.step_tolerance)


def find_common_step(points: Sequence[float]) -> float:
    """Return the largest step whose grid contains all `points`. At least two must differ."""
    # Rounding removes the error of sums such as 0.1 + 0.2.
    exponent = math.ceil(math.log10(max(map(abs, points)))) - SPACE_SETTINGS.significant_digits
    multiples = np.rint(np.asarray(points, float) / 10.0**exponent).astype(np.int64)
    return float(max(int(np.gcd.reduce(multiples - multiples[0])), 1) * Fraction(10) ** exponent)
