"""A metric and its direction. No other module converts between values and scores."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar, get_args

from xbo_adapters.errors import OptionError

if TYPE_CHECKING:  # `xbo --help` imports this module and must not import NumPy.
    from xbo_adapters.arrays import Floats

Direction = Literal["minimize", "maximize"]
_Numbers = TypeVar("_Numbers", float, "Floats")


def parse_direction(direction: object) -> Direction:
    """Return `direction` if it is "minimize" or "maximize"; otherwise raise OptionError."""
    if direction not in get_args(Direction):
        raise OptionError(f"direction must be 'minimize' or 'maximize', got {direction!r}.")
    return "minimize" if direction == "minimize" else "maximize"


@dataclass(frozen=True)
class Objective:
    """A metric. A *value* is a measurement; a *score* is a value signed so that higher is better.

    Attributes:
        name: Name of the metric.
        direction: Whether the search minimizes or maximizes the values.
    """

    name: str
    direction: Direction

    def to_score(self, value: _Numbers) -> _Numbers:
        """Convert `value`, a scalar or an array of any shape, to scores of the same shape."""
        return value if self.direction == "maximize" else 0.0 - value

    def to_value(self, score: _Numbers) -> _Numbers:
        """Convert `score`, a scalar or an array of any shape, to values of the same shape."""
        return self.to_score(score)

    def to_range(self, low_score: float, high_score: float) -> tuple[float, float]:
        """Convert the score interval [`low_score`, `high_score`] to (low, high) values."""
        low, high = sorted((self.to_value(float(low_score)), self.to_value(float(high_score))))
        return low, high
