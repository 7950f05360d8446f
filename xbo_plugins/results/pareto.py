"""The trade-off between the objectives of one search, as frozen results."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import NormalDist
from typing import Annotated, Any, Literal

import pandas as pd

from xbo_adapters.errors import OptionError, join_names
from xbo_adapters.objective import Direction, Objective
from xbo_adapters.space.values import Value
from xbo_plugins._utils.formatting import (
    escape_unprintable,
    format_number,
    format_percentage,
    format_range,
    format_value,
)
from xbo_plugins.results.base import DisplayMixin, PersistentResult
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.history import TrustLevel, find_lowest_trust
from xbo_plugins.results.rule import Rule

Bounds = Mapping[str, tuple[float | None, float | None]]
GameFunction = Callable[[tuple[float, ...]], GameResult]

# The half-width of a central 90% interval, in standard deviations.
_INTERVAL_SIGMAS = NormalDist().inv_cdf(0.95)


class _LoadsAsNone:
    """Pydantic metadata of a field that is not saved. It defers importing pydantic."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import PlainValidator

        return handler.generate_schema(Annotated[Any, PlainValidator(lambda _: None)])


@dataclass(frozen=True, kw_only=True)
class ParetoObjective:
    """One objective of a trade-off.

    Attributes:
        name: Name of the metric.
        direction: "minimize" or "maximize".
        trust: The trust level of its own explanation.
        reasons: Sentences that justify `trust`.
        scale: The gain, in objective units, that counts as 1 in `compute_tunability`: from the
            baseline, or from the front's worst value if that is worse, to the front's best.
        log: Whether its values are modelled on a logarithmic scale.
    """

    name: str
    direction: Direction
    trust: TrustLevel
    reasons: tuple[str, ...]
    scale: float
    log: bool

    def to_score(self, value: float) -> float:
        """Sign `value` so that higher is better."""
        return Objective(self.name, self.direction).to_score(value)


@dataclass(frozen=True, kw_only=True, repr=False)
class ParetoTrial(DisplayMixin):
    """A configuration that was measured in every objective.

    Attributes:
        trial: Identifier of its first complete trial.
        config: The active hyperparameters.
        values: The measured value of each objective, averaged over repeats.
        expected_values: The median value of each objective if it is trained again.
        intervals: 90% intervals of those values, including the noise of one measurement.
        is_on_front: Whether no other trial dominates `values`.
        probability: From `select_config`, the probability that training again meets the bounds.
    """

    trial: str
    config: dict[str, Value]
    values: dict[str, float]
    expected_values: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    is_on_front: bool
    probability: float | None = None

    def compute_probability(self, bounds: Bounds) -> float:
        """Compute a lower bound on the probability that training again meets all `bounds`."""
        risks = [
            self._compute_tail_probability(name, limit, side)
            for name, limits in bounds.items()
            for side, limit in enumerate(limits)
            if limit is not None
        ]
        return max(1.0 - sum(risks), 0.0)

    def is_measured_within(self, bounds: Bounds) -> bool:
        """Return whether the measured values meet all `bounds`."""
        return all(
            (low is None or low <= self.values[name])
            and (high is None or self.values[name] <= high)
            for name, (low, high) in bounds.items()
        )

    def describe_objective(self, name: str) -> str:
        """Describe the objective `name`: "0.95 measured; 0.94 to 0.96 if trained again"."""
        measured, interval = (
            format_number(self.values[name], 4),
            format_range(*self.intervals[name]),
        )
        return f"{measured} measured; {interval} if trained again"

    def _compute_tail_probability(self, name: str, limit: float, side: int) -> float:
        """Return the mass below (`side` 0) or above (1) `limit`, under a split normal."""
        median = self.expected_values[name]
        half_width = abs(self.intervals[name][limit > median] - median)
        margin = limit - median if side else median - limit
        if not half_width:
            return float(margin < 0)
        return NormalDist().cdf(-_INTERVAL_SIGMAS * margin / half_width)

    def __repr__(self) -> str:
        config = ", ".join(f"{name} = {format_value(x, 4)}" for name, x in self.config.items())
        lines = [f"Trial {self.trial}: {config}"]
        lines += [f"  {name}: {self.describe_objective(name)}" for name in self.values]
        if self.probability is not None:
            lines.append(
                f"  Meets the bounds with probability {format_percentage(self.probability)}"
            )
        return "\n".join(map(escape_unprintable, lines))


@dataclass(frozen=True, kw_only=True, repr=False)
class TradeoffEffect:
    """What changing one hyperparameter does to each objective, averaged along the front.

    Attributes:
        name: Hyperparameter name.
        kind: "conflict" if the change improves one objective and worsens another, "synergy" if
            it improves several and worsens none, and "single" if only one objective responds.
        start: The value before the change.
        end: The value after it.
        improved: The objectives that improve beyond the uncertainty.
        worsened: Those that worsen beyond it.
        values: Each objective's predicted value at `start` and at `end`.
    """

    name: str
    kind: Literal["conflict", "synergy", "single"]
    start: Value
    end: Value
    improved: tuple[str, ...]
    worsened: tuple[str, ...]
    values: dict[str, tuple[float, float]]

    def __repr__(self) -> str:
        text = f"{self.name} {format_value(self.start)} → {format_value(self.end)}"
        text += f" improves {join_names(self.improved)}"
        text += f" and worsens {join_names(self.worsened)}" if self.worsened else ""
        return escape_unprintable(text)


@dataclass(frozen=True, kw_only=True, repr=False)
class ParetoRule(Rule):
    """A rule around a part of the front. The inherited outcome is the first objective's.

    Attributes:
        outcomes: For each objective, the 90% interval of the noise-free value of a configuration
            drawn uniformly from the ranges.
        typical_values: For each objective, the median of that value.
        front_count: Number of the front's trials inside the ranges.
        conditional_names: The hyperparameters that are inactive in a part of the ranges.
    """

    outcomes: dict[str, tuple[float, float]]
    typical_values: dict[str, float]
    front_count: int
    conditional_names: tuple[str, ...] = ()

    @property
    def outcomes_text(self) -> str:
        """The outcomes as text: `accuracy is 0.91 to 0.95 and duration is 2 to 7`."""
        return join_names(
            [f"{name} is {format_range(*outcome)}" for name, outcome in self.outcomes.items()]
        )

    def contains(self, config: Mapping[str, Any]) -> bool:
        """See `Rule.contains`. `config` may also omit the `conditional_names`."""
        substitutes = {
            term.name: next(iter(term.allowed))
            for term in self.terms
            if term.name in self.conditional_names and _is_inactive(config, term.name)
        }
        return super().contains({**config, **substitutes})

    def __str__(self) -> str:
        clauses = [str(term) for term in self.terms if not term.is_any] or ["any values are used"]
        consequent = f"THEN {self.outcomes_text} ({self.front_count} of the front's trials inside)"
        return "\n".join(["IF   " + "\nAND  ".join(clauses), escape_unprintable(consequent)])

    __repr__ = __str__


@dataclass(frozen=True)
class WeightedTunability:
    """Tunability at one weighting of the objectives.

    Attributes:
        weights: One weight for each objective; they sum to 1.
        game: See `ParetoExplanation.compute_tunability`.
    """

    weights: tuple[float, ...]
    game: GameResult


@dataclass(frozen=True, kw_only=True, repr=False)
class ParetoExplanation(PersistentResult):
    """The front of a search with several objectives, and what moves a configuration along it.

    The fitted models are not saved. A loaded result answers everything as the original does,
    except `compute_tunability` at weights that are not in `tunabilities`.

    Attributes:
        name: Name of the search; may be empty.
        framework: Name of its source.
        objectives: The objectives, in order.
        trials: The front from best to worst in the first objective, then the dominated trials
            nearest to it.
        config_count: Number of distinct configurations that were measured in every objective.
        knee: The trial of the front beyond which each objective becomes expensive to improve.
        hypervolume: The fraction of the box between the front's best and worst values that the
            front dominates; None if that box is empty or there are too many objectives.
        effects: By hyperparameter, the effects that exceed the uncertainty, largest first.
        rules: Ranges along the front, from best to worst in the first objective.
        region: The smallest ranges that enclose the front and all `rules`, which `narrow`
            searches. None without evidence.
        tunabilities: Tunability at a few weightings, as the weight leaves the first objective.
        budget: The explained budget in a multi-fidelity search.
        notes: What was inferred or excluded, as sentences.
    """

    name: str
    framework: str
    objectives: tuple[ParetoObjective, ...]
    trials: tuple[ParetoTrial, ...]
    config_count: int
    knee: ParetoTrial
    hypervolume: float | None
    effects: dict[str, TradeoffEffect]
    rules: tuple[ParetoRule, ...]
    region: ParetoRule | None
    tunabilities: tuple[WeightedTunability, ...]
    budget: float | None
    notes: tuple[str, ...]
    _compute_game: Annotated[GameFunction | None, _LoadsAsNone()] = field(
        default=None, compare=False, metadata={"exclude": True}
    )

    @property
    def objective_names(self) -> list[str]:
        """The names of `objectives`."""
        return [objective.name for objective in self.objectives]

    @property
    def front_trials(self) -> tuple[ParetoTrial, ...]:
        """The trials that no other trial dominates."""
        return tuple(trial for trial in self.trials if trial.is_on_front)

    @property
    def front(self) -> pd.DataFrame:
        """The front's hyperparameters and measured objectives, indexed by trial."""
        trials = self.front_trials
        index = pd.Index([trial.trial for trial in trials], name="trial")
        frame = pd.DataFrame([trial.config for trial in trials], index, dtype=object)
        # Type inference would convert a choice of None to NaN.
        inferable = [name for name in frame if not any(value is None for value in frame[name])]
        frame = frame.astype(frame[inferable].infer_objects().dtypes.to_dict())
        values = pd.DataFrame([trial.values for trial in trials], index)
        return frame.join(values.rename(columns={name: f"trial_{name}" for name in frame}))

    @property
    def conflicts(self) -> dict[str, TradeoffEffect]:
        """The hyperparameters that improve one objective at the cost of another."""
        return {name: effect for name, effect in self.effects.items() if effect.kind == "conflict"}

    @property
    def synergies(self) -> dict[str, TradeoffEffect]:
        """The hyperparameters that improve several objectives at no cost."""
        return {name: effect for name, effect in self.effects.items() if effect.kind == "synergy"}

    @property
    def trust_level(self) -> TrustLevel:
        """The lowest trust level of the objectives."""
        return find_lowest_trust([objective.trust for objective in self.objectives])

    def compute_tunability(self, weights: Sequence[float] | Mapping[str, float]) -> GameResult:
        """Compute Tunability of a weighted sum of the objectives.

        Args:
            weights: Non-negative numbers, one for each objective or by name; an omitted name has
                weight 0. They are normalized to sum to 1.

        Returns:
            The game of Σ weight × gain / scale, with each objective's `ParetoObjective.scale`.

        Raises:
            OptionError: If `weights` is invalid, or a loaded result lacks that weighting.
        """
        normalized = self._parse_weights(weights)
        for saved in self.tunabilities:
            if all(map(math.isclose, saved.weights, normalized)):
                return saved.game
        if self._compute_game is None:
            raise OptionError(
                f"A loaded result has no model, so it has Tunability only at the weights "
                f"{[saved.weights for saved in self.tunabilities]}, got {normalized}. For other "
                "weights, call xbo.explain_pareto on the search."
            )
        return self._compute_game(normalized)

    def select_config(
        self, objective: str, bounds: Bounds | None = None, *, min_probability: float = 0.95
    ) -> ParetoTrial:
        """Select the tried configuration that is best in one objective within bounds on others.

        A configuration qualifies if its measured values meet the bounds, and are expected to
        meet them again. The best trial that merely passed a bound often did so through noise.

        Args:
            objective: Name of the objective to optimize.
            bounds: Objective name → inclusive `(low, high)`; either may be None.
            min_probability: Required probability that training again meets all bounds.

        Returns:
            The qualifying trial with the best expected value, with its `probability`.

        Raises:
            OptionError: If an argument is invalid, or no trial qualifies.
        """
        target, bounds = self._get_objective(objective), self._parse_bounds(bounds)
        if not (isinstance(min_probability, Real) and 0 <= min_probability < 1):
            raise OptionError(f"min_probability must be in [0, 1), got {min_probability!r}.")
        candidates = [
            replace(trial, probability=trial.compute_probability(bounds))
            for trial in self.trials
            if trial.is_measured_within(bounds)
        ]
        if not candidates:
            ranges = [
                f"{name} from {format_range(min(values), max(values))}"
                for name in bounds
                for values in [[trial.values[name] for trial in self.trials]]
            ]
            raise OptionError(
                f"No trial meets the bounds {bounds}. The trials have {join_names(ranges)}. "
                "Relax the bounds, or run more trials."
            )
        if qualified := [x for x in candidates if (x.probability or 0.0) >= min_probability]:
            return max(
                qualified, key=lambda trial: target.to_score(trial.expected_values[objective])
            )
        nearest = max(candidates, key=lambda trial: trial.probability or 0.0)
        details = "; ".join(f"{name}: {nearest.describe_objective(name)}" for name in bounds)
        raise OptionError(
            f"No trial meets the bounds {bounds} with probability {min_probability:g} if trained "
            f"again. Trial {nearest.trial} is likeliest, at {nearest.probability:.2f} ({details}). "
            "Relax the bounds, run more trials, or lower the minimum probability."
        )

    def _get_objective(self, name: str) -> ParetoObjective:
        if name not in self.objective_names:
            raise OptionError(f"There is no objective {name!r}. Use one of {self.objective_names}.")
        return self.objectives[self.objective_names.index(name)]

    def _parse_weights(self, weights: Any) -> tuple[float, ...]:
        numbers = list(weights) if isinstance(weights, Iterable) else []
        if isinstance(weights, Mapping):
            by_name = {self._get_objective(name).name: weight for name, weight in weights.items()}
            numbers = [by_name.get(name, 0.0) for name in self.objective_names]
        is_valid = all(
            isinstance(number, Real) and 0 <= float(number) < math.inf for number in numbers
        )
        if not (is_valid and len(numbers) == len(self.objectives) and any(numbers)):
            raise OptionError(
                f"weights must be a non-negative number for each of {self.objective_names}, not "
                f"all 0, got {weights!r}."
            )
        return tuple(float(number / sum(numbers)) for number in numbers)

    def _parse_bounds(self, bounds: Any) -> Bounds:
        if not isinstance(bounds := {} if bounds is None else bounds, Mapping):
            raise OptionError(f"bounds must map objective names to (low, high), got {bounds!r}.")
        return {
            self._get_objective(name).name: _parse_limits(name, limits)
            for name, limits in bounds.items()
        }


def _parse_limits(name: str, limits: Any) -> tuple[float | None, float | None]:
    match limits:
        case (Real() | None as low, Real() | None as high):
            ends = (
                -math.inf if low is None else float(low),
                math.inf if high is None else float(high),
            )
            if ends[0] <= ends[1]:
                return (None if low is None else ends[0], None if high is None else ends[1])
    raise OptionError(
        f"The bounds of {name!r} must be (low, high) with low <= high, each a number or None, "
        f"got {limits!r}."
    )


def _is_inactive(config: Mapping[str, Any], name: str) -> bool:
    """Return whether `config` omits `name` or has a table's marker for it. None is a choice."""
    value = config.get(name, math.nan)
    return value is pd.NA or (isinstance(value, float) and math.isnan(value))
