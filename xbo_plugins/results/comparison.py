"""What changed between two searches, as frozen results."""

from dataclasses import dataclass

from xbo_adapters.space.values import Value
from xbo_plugins._utils.formatting import escape_unprintable, format_percentage
from xbo_plugins.results.base import PersistentResult
from xbo_plugins.results.explanation import Explanation
from xbo_plugins.results.history import TrustLevel, find_lowest_trust
from xbo_plugins.results.rule import Range


@dataclass(frozen=True, kw_only=True)
class RegretCurve:
    """The loss along one hyperparameter, with the others at one search's best configuration.

    Attributes:
        values: The hyperparameter's values.
        regrets: The predicted loss against the best of `values`, in objective units.
        lows: Lower ends of their 90% intervals.
        highs: Upper ends of those intervals.
        good_range: The values around the best one whose loss is small.
    """

    values: tuple[Value, ...]
    regrets: tuple[float, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    good_range: Range


@dataclass(frozen=True, kw_only=True, repr=False)
class HyperparameterChange:
    """One hyperparameter in two searches. Each pair holds the earlier search's entry first.

    Attributes:
        name: Hyperparameter name.
        importances: Its fraction of Tunability in the ranges that both searches share.
        importance_intervals: 90% intervals of those fractions.
        curves: Its effect; None where it is inactive in that search's best configuration.
        has_importance_changed: Whether its importance moved beyond the uncertainty.
        has_range_moved: Whether its good range moved beyond the uncertainty.
    """

    name: str
    importances: tuple[float, float]
    importance_intervals: tuple[tuple[float, float], tuple[float, float]]
    curves: tuple[RegretCurve | None, RegretCurve | None]
    has_importance_changed: bool
    has_range_moved: bool

    @property
    def good_ranges(self) -> tuple[Range | None, Range | None]:
        """The good range in each search; None where there is no curve."""
        before, after = (curve.good_range if curve else None for curve in self.curves)
        return before, after

    @property
    def text(self) -> str:
        """What moved, as a phrase without the hyperparameter's name."""
        ranges = " → ".join(term.text if term else "inactive" for term in self.good_ranges)
        importances = " → ".join(format_percentage(round(x, 2)) for x in self.importances)
        parts = [f"good range {ranges}"] * self.has_range_moved
        parts += [f"importance {importances}"] * self.has_importance_changed
        return "; ".join(parts) or "no change beyond the uncertainty"

    def __repr__(self) -> str:
        return escape_unprintable(f"{self.name}: {self.text}")


@dataclass(frozen=True, kw_only=True)
class TransferredBest:
    """The earlier search's best configuration, evaluated on the later search's objective.

    Attributes:
        config: That configuration in the later space. New hyperparameters have baseline values.
        value: Its objective value now.
        measured: Whether the later search measured `value`.
        loss: What it loses against the later search's best trial, in objective units, with the
            noise of both removed. Negative if it is still the better one.
        interval: 90% interval of `loss`.
    """

    config: dict[str, Value]
    value: float
    measured: bool
    loss: float
    interval: tuple[float, float]


@dataclass(frozen=True, kw_only=True, repr=False)
class RunComparison(PersistentResult):
    """The differences between two searches that their uncertainty does not explain.

    Attributes:
        before: The explanation of the earlier search.
        after: The explanation of the later search.
        has_objective_changed: Whether the measurements show that the two objectives differ by
            more than a constant. None if their trials cannot be pooled in one model.
        hyperparameters: By name, each that varies in both; empty if either has trust "none".
        old_best: What the earlier best configuration loses now. None if the later space excludes
            it, or the later search has trust "none".
        notes: How the spaces and objectives differ, as sentences.
    """

    before: Explanation
    after: Explanation
    has_objective_changed: bool | None
    hyperparameters: dict[str, HyperparameterChange]
    old_best: TransferredBest | None
    notes: tuple[str, ...]

    @property
    def changed(self) -> dict[str, HyperparameterChange]:
        """The hyperparameters whose good range or importance moved beyond the uncertainty."""
        return {
            name: change
            for name, change in self.hyperparameters.items()
            if change.has_range_moved or change.has_importance_changed
        }

    @property
    def trust_level(self) -> TrustLevel:
        """The lower trust level of the two searches."""
        return find_lowest_trust([self.before.trust.level, self.after.trust.level])
