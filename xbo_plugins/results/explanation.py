"""Explanations of one search and of several: frozen, self-contained, saved as strict JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from xbo_adapters.objective import Direction, Objective
from xbo_adapters.space.values import Value
from xbo_adapters.trial import BestTrial
from xbo_plugins.results.base import PersistentResult
from xbo_plugins.results.decisions import Effect, Recommendation, Selection
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.history import Snapshot, TrustLevel
from xbo_plugins.results.pareto import ParetoExplanation
from xbo_plugins.results.rule import RuleSet

# Parts of `Baseline.origin`.
GIVEN_ORIGIN = "the values you gave"
CENTER_ORIGIN = "the centre of the space"


@dataclass(frozen=True)
class Baseline(Mapping[str, Any]):
    """The configuration that gains are measured from.

    It is a mapping of `config`, so it can be passed back as `baseline=`.

    Attributes:
        config: Values of the active hyperparameters.
        value: Objective value of `config`.
        measured: Whether `value` was measured rather than predicted.
        origin: Description of where `config` came from.
        interval: 90% interval of a predicted `value`; None if it was measured.
    """

    config: dict[str, Value]
    value: float
    measured: bool
    origin: str
    interval: tuple[float, float] | None = None

    def __getitem__(self, name: str) -> Any:
        return self.config[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.config)

    def __len__(self) -> int:
        return len(self.config)


@dataclass(frozen=True)
class Trust:
    """The reliability of an explanation.

    Attributes:
        level: "good", "rough" or "none".
        reasons: Sentences that justify `level`.
        remedies: Sentences that say what would raise `level`.
        held_out_correlation: Rank correlation between scores and their held-out predictions.
        expected_error: Fraction of the total gain that Tunability is expected to misattribute.
        tiers: The hyperparameters worth tuning, by decreasing importance. The order within a
            tier is uncertain.
    """

    level: TrustLevel
    reasons: tuple[str, ...]
    remedies: tuple[str, ...] = ()
    held_out_correlation: float | None = None
    expected_error: float | None = None
    tiers: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Hyperparameter:
    """The saved description of one dimension of the search space.

    Attributes:
        name: Name in the search.
        bounds: Lower and upper bound of a numeric range; None if it has `choices`.
        log: Whether the range is log-scaled.
        choices: The possible values if it is not a range; exactly one if it is constant.
        parents: Names of the hyperparameters that its activation condition depends on.
    """

    name: str
    bounds: tuple[float, float] | None
    log: bool
    choices: tuple[Value, ...]
    parents: tuple[str, ...]


@dataclass(frozen=True)
class Observations:
    """Distinct configurations with a valid score; a subsample in a large search.

    Attributes:
        configs: Values of the active hyperparameters.
        values: Objective value of each configuration.
        held_out: Prediction of each value from the other trials; empty if unavailable.
    """

    configs: tuple[dict[str, Value], ...] = ()
    values: tuple[float, ...] = ()
    held_out: tuple[float, ...] = ()


@dataclass(frozen=True)
class SurrogateSlice:
    """The surrogate's predictions over the two most relevant hyperparameters.

    Attributes:
        names: The two hyperparameters.
        grids: The grid values of each.
        values: Predictions in objective units, shape (len(grids[1]), len(grids[0])); None
            where the pair is forbidden.
        at: The configuration at which the other hyperparameters are fixed.
    """

    names: tuple[str, str]
    grids: tuple[tuple[Value, ...], tuple[Value, ...]]
    values: tuple[tuple[float | None, ...], ...]
    at: dict[str, Value]


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(PersistentResult):
    """Hyperparameter importance, good ranges and their reliability for one search.

    Gains are in objective units, and positive is better in either direction.

    Attributes:
        name: Name of the search; may be empty.
        framework: Name of the source, "function" or "model".
        objective: Name of the explained objective.
        direction: "minimize" or "maximize".
        baseline: The configuration that gains are measured from.
        best: The best trial or configuration, at the explained budget.
        tunability: Attribution of the gain that tuning can achieve.
        ablation: Attribution of the gain from `baseline` to `best`.
        rules: Good regions of the space, best first.
        trust: Reliability of these results.
        notes: What was inferred or excluded, as sentences.
        counts: Number of trials per status.
        hyperparameters: The search space.
        budget: The explained budget in a multi-fidelity search.
        surrogate: Name of the surrogate.
        seed: Random seed of the computation.
        observations: The trials shown in figures.
        landscape: Predictions over the two most relevant hyperparameters, if there are two.
        suggestions: The verification trials that would reduce the uncertainty most.
        games: Additional requested games, by name.
        history: Snapshots in order of increasing trial count.
        others: Explanations of the same search for its other objectives.
        recommendation: The configuration to use, and whether to stop. None in a file from 0.1.
        selection: The hyperparameters that keep 90% of the gain. None in a file from 0.1.
        effects: The curves of the most important hyperparameters through `recommendation`.
        pareto: The trade-off between this objective and `others`.
    """

    name: str
    framework: str
    objective: str
    direction: Direction
    baseline: Baseline
    best: BestTrial
    tunability: GameResult
    ablation: GameResult
    rules: RuleSet
    trust: Trust
    notes: tuple[str, ...]
    counts: dict[str, int]
    hyperparameters: tuple[Hyperparameter, ...]
    budget: float | None
    surrogate: str
    seed: int
    observations: Observations
    landscape: SurrogateSlice | None
    suggestions: tuple[dict[str, Value], ...]
    games: dict[str, GameResult] = field(default_factory=dict)
    history: tuple[Snapshot, ...] = ()
    others: tuple["Explanation", ...] = ()
    recommendation: Recommendation | None = None
    selection: Selection | None = None
    effects: tuple[Effect, ...] = ()
    pareto: ParetoExplanation | None = None

    @property
    def gain(self) -> float:
        """The gain of the best configuration over the baseline, both at the explained budget."""
        if self.best.budget not in (None, self.budget):
            return self.ablation.total
        to_score = Objective(self.objective, self.direction).to_score
        return to_score(self.best.value) - to_score(self.baseline.value)

    @property
    def fixed(self) -> dict[str, Value]:
        """The values of the constant hyperparameters, by name."""
        return {hp.name: hp.choices[0] for hp in self.hyperparameters if len(hp.choices) == 1}


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """One search of a `MultiRunExplanation`.

    Attributes:
        name: Label of the search.
        objective: Name of its objective.
        direction: "minimize" or "maximize".
        trials: Number of trials.
        budget: The explained budget in a multi-fidelity search.
        baseline: The configuration that its gains are measured from.
        best: Its best trial or configuration.
        trust: Reliability of its own explanation.
    """

    name: str
    objective: str
    direction: Direction
    trials: int
    budget: float | None
    baseline: Baseline
    best: BestTrial
    trust: Trust


@dataclass(frozen=True, kw_only=True, repr=False)
class MultiRunExplanation(PersistentResult):
    """The multi-dataset games of several searches.

    Attributes:
        searches: The aggregated searches.
        aggregate: Name of the statistic that combines their gains.
        normalize: Whether each search's gains were divided by its largest gain.
        hyperparameters: The search space.
        tunability: Attribution of the gain that tuning can achieve.
        ablation: Attribution of the gain from the baselines to the best configurations.
        games: Additional requested games, by name.
        others: Explanations of the same searches for their other objectives.
    """

    searches: tuple[RunSummary, ...]
    aggregate: str
    normalize: bool
    hyperparameters: tuple[Hyperparameter, ...]
    tunability: GameResult
    ablation: GameResult
    games: dict[str, GameResult]
    others: tuple["MultiRunExplanation", ...] = ()

    @property
    def objective(self) -> str:
        """The objective name common to all searches; "value" if they differ."""
        names = {search.objective for search in self.searches}
        return names.pop() if len(names) == 1 else "value"

    @property
    def trust_level(self) -> TrustLevel:
        """The trust level common to all searches; "rough" if they differ."""
        levels = {search.trust.level for search in self.searches}
        return levels.pop() if len(levels) == 1 else "rough"
