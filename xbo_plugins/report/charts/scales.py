"""Chart axes for hyperparameters and for the objective."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xbo_adapters.objective import Direction
from xbo_plugins._utils.formatting import format_number, format_values
from xbo_plugins.report.charts import style
from xbo_plugins.report.charts.style import Spec
from xbo_plugins.report.settings import CHART_SETTINGS
from xbo_plugins.results.explanation import Explanation, Hyperparameter
from xbo_plugins.results.rule import NumberRange, Range


@dataclass(frozen=True)
class Scale(Hyperparameter):
    """A hyperparameter on a chart axis: a number's position is its value, a choice's its index."""

    @classmethod
    def from_name(cls, explanation: Explanation, name: str) -> Self:
        """Create the scale of the hyperparameter `name` of `explanation`."""
        return cls(**vars(next(hp for hp in explanation.hyperparameters if hp.name == name)))

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest position."""
        return self.bounds or (-0.5, len(self.choices) - 0.5)

    @property
    def title(self) -> str:
        """The axis title."""
        return self.name + " (log scale)" * self.log

    @property
    def has_room_for_labels(self) -> bool:
        """Whether labels for all choices fit across a phone screen."""
        labels = format_values(*self.choices)
        length = (max(map(len, labels), default=0) + 1) * len(labels)
        return length <= CHART_SETTINGS.max_line_length + 6

    def to_positions(self, values: Sequence[Any]) -> list[float]:
        """Return the axis position of each of the hyperparameter's `values`, shape (n,)."""
        if self.bounds:
            return list(values)
        # Keyed by repr, which distinguishes True from 1.
        indices = {repr(choice): index for index, choice in enumerate(self.choices)}
        return [indices[repr(value)] for value in values]

    def to_jittered_positions(self, values: Sequence[Any], rng: np.random.Generator) -> list[float]:
        """Like `to_positions`, with jitter from `rng` so that equal choices do not overlap."""
        jitter = 0 if self.bounds else 0.3
        return (self.to_positions(values) + rng.uniform(-jitter, jitter, len(values))).tolist()

    def to_spans(self, term: Range) -> list[tuple[float, float]]:
        """Return the (start, end) position of each axis segment that `term` allows."""
        if isinstance(term, NumberRange):
            # Widen a single value so that it is visible.
            margin = self._padding / 2 if term.low == term.high else 0
            if self.log:
                return [(term.low * 10**-margin, term.high * 10**margin)]
            return [(term.low - margin, term.high + margin)]
        indices = self.to_positions(term.chosen)
        starts = [index - 0.45 for index in indices if index - 1 not in indices]
        ends = [index + 0.45 for index in indices if index + 1 not in indices]
        return list(zip(starts, ends, strict=True))

    def build_axis(self, title: str = "", **attributes: Any) -> Spec:
        """Build the axis with `title`; Plotly `attributes` override the default ticks."""
        low, high = self._plotly_range
        max_ticks = CHART_SETTINGS.max_ticks
        ticks: Spec = {"nticks": max_ticks + 2}
        if not self.bounds:
            ticks = self.build_choice_ticks(self.choices)
        elif self.log:
            ticks = build_log_ticks(*self.limits)
        elif all(float(end).is_integer() for end in self.limits) and 1 < high - low <= max_ticks:
            ticks = {"dtick": 1}
        padded_range = [low - self._padding, high + self._padding]
        return style.build_axis(title, range=padded_range, **(ticks | attributes))

    def build_choice_ticks(self, choices: Sequence[Any]) -> Spec:
        """Build the axis attributes that label exactly `choices`."""
        labels = list(map(style.escape_text, format_values(*choices)))
        return {"tickvals": self.to_positions(choices), "ticktext": labels}

    @property
    def _plotly_range(self) -> tuple[float, float]:
        """`limits` as Plotly's `range` takes them: exponents on a logarithmic axis."""
        low, high = self.limits
        return (math.log10(low), math.log10(high)) if self.log else (low, high)

    @property
    def _padding(self) -> float:
        low, high = self._plotly_range
        return CHART_SETTINGS.axis_padding * (high - low)


def build_log_ticks(low: float, high: float) -> Spec:
    """Build the attributes of a log axis from `low` > 0 to `high`, with a few round ticks."""
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for mantissas in ((1,), (1, 3), (1, 2, 5)):
        ticks = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
        ticks = [tick for tick in ticks if low / 1.001 <= tick <= high * 1.001]
        if len(ticks) > 2:
            break
    stride = math.ceil(len(ticks) / CHART_SETTINGS.max_ticks)
    ticks = ticks[::stride] if len(ticks) > 1 else [low, high]
    return {"type": "log", "tickvals": ticks, "ticktext": list(map(format_number, ticks))}


def compute_inlier_range(values: Sequence[float], direction: Direction) -> tuple[float, float]:
    """Compute the range of objective values, excluding outliers on the bad side.

    Args:
        values: Objective values, shape (n,) with n >= 1.
        direction: The optimization direction, which determines the bad side.

    Returns:
        The lower and upper limit in objective units.
    """
    ordered = sorted(values, reverse=direction == "maximize")
    best, worst = ordered[0], ordered[-1]
    quantile = ordered[int(CHART_SETTINGS.inlier_fraction * (len(ordered) - 1))]
    if 0 < 2 * abs(quantile - best) < abs(worst - best):
        worst = quantile + (quantile - best) / 2
    return min(best, worst), max(best, worst)
