"""The options of rule mining, validated on entry."""

import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_plugins.tntrules.settings import PAPER_SETTINGS

METHODS = ("refined", "paper")
LINKAGES = ("ward", "complete", "average", "weighted", "single", "centroid", "median")
DISTANCES = ("mahalanobis", "euclidean")
PRUNINGS = ("variance", "distance")


@dataclass(frozen=True, kw_only=True)
class RuleOptions:
    """Validated options of rule mining. See `mining.find_rules` for the attributes."""

    method: str = "refined"
    tolerance: float = 0.1
    linkage: str = "ward"
    distance: str = "mahalanobis"
    pruning: str = "variance"
    threshold: float | None = None
    weights: tuple[float, float, float, float] = (0.2, 0.2, 0.1, 0.5)
    min_interestingness: float = 0.0

    @classmethod
    def from_keywords(cls, method: str, keywords: dict[str, Any]) -> Self:
        """Return the defaults of `method`, overridden by `keywords`, or raise OptionError."""
        for name in keywords:
            _check_choice("A rule option", name, [field.name for field in fields(cls)])
        if method == "paper":
            if "tolerance" in keywords:
                raise OptionError(
                    "tolerance sets the refined method's tightness. With method='paper', "
                    "pass a smaller threshold for tighter rules."
                )
            keywords = {"min_interestingness": PAPER_SETTINGS.min_interestingness} | keywords
        return cls(method=method, **keywords)

    def __post_init__(self) -> None:
        _check_choice("method", self.method, METHODS)
        _check_choice("linkage", self.linkage, LINKAGES)
        _check_choice("distance", self.distance, DISTANCES)
        _check_choice("pruning", self.pruning, PRUNINGS)
        if not _is_fraction(self.tolerance) or self.tolerance == 0:
            raise OptionError(f"tolerance must be > 0 and <= 1, got {self.tolerance!r}.")
        if self.threshold is not None and not _is_fraction(self.threshold):
            raise OptionError(f"threshold must be in [0, 1], got {self.threshold!r}.")
        if not _is_fraction(self.min_interestingness):
            raise OptionError(
                f"min_interestingness must be in [0, 1], got {self.min_interestingness!r}."
            )
        if not _is_weight_vector(self.weights):
            raise OptionError(
                "weights must be four numbers that add up to 1, for coverage, support, "
                f"confidence and relevance, got {self.weights!r}."
            )

    def compute_interestingness(self, metrics: Floats) -> Floats:
        """Compute the weighted sum of the rule metrics.

        Args:
            metrics: Coverage, support, confidence and relevance, shape (..., 4).

        Returns:
            Interestingness between 0 and 1, shape (...).
        """
        return metrics @ list(self.weights)


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name} must be one of {list(choices)!r}, got {value!r}.")


def _is_fraction(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1


def _is_weight_vector(weights: Any) -> bool:
    return (
        isinstance(weights, Collection)
        and len(weights) == 4
        and all(map(_is_fraction, weights))
        and math.isclose(sum(weights), 1, abs_tol=1e-6)
    )
