"""Decisions as frozen results: what to ship, what to tune, and how each hyperparameter acts."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from xbo_adapters.objective import Direction
from xbo_adapters.space.values import Value
from xbo_plugins.results.base import DisplayMixin, PersistentResult
from xbo_plugins.results.history import TrustLevel
from xbo_plugins.results.rule import Framework, Range

Operator = Literal["and", "or", "in", "==", "!=", "<", "<=", ">", ">="]


class _UpperLimitSchema:
    """Pydantic metadata that saves infinity, which strict JSON lacks, as null."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import BeforeValidator, PlainSerializer

        validator = BeforeValidator(lambda limit: math.inf if limit is None else limit)
        serializer = PlainSerializer(lambda limit: None if limit == math.inf else limit)
        return handler.generate_schema(Annotated[float, validator, serializer])


UpperLimit = Annotated[float, _UpperLimitSchema()]


@dataclass(frozen=True, kw_only=True, repr=False)
class Recommendation(PersistentResult):
    """The configuration to use, the value to expect from it, and whether to stop the search.

    Attributes:
        objective: Name of the objective.
        direction: "minimize" or "maximize".
        config: Values of the active hyperparameters.
        expected_value: The mean value of new runs of `config`. Unlike the best trial's value, it
            is not biased by selection among noisy measurements.
        interval: 90% interval of `expected_value`. One run also varies by `noise_std`.
        noise_std: Standard deviation of one measurement near the best trials, in objective units.
            Without repeats it includes variation that is too rough for the surrogate.
        remaining_gain: 90% interval of the gain from `config` to the optimum of the space, in
            objective units. It is (0, inf) if the trials support no claim.
        should_stop: True if little of the total gain remains, False if much probably does, and
            None if the trials do not decide it.
        trust: The trust level of the explanation.
        trial: Identifier of the first trial that ran `config`; None if none did.
        measured_value: The mean value that its trials measured; None if there are none.
        budget: The budget that the values refer to in a multi-fidelity search.
    """

    objective: str
    direction: Direction
    config: dict[str, Value]
    expected_value: float
    interval: tuple[float, float]
    noise_std: float
    remaining_gain: tuple[float, UpperLimit]
    should_stop: bool | None
    trust: TrustLevel
    trial: str | None = None
    measured_value: float | None = None
    budget: float | None = None


@dataclass(frozen=True)
class Predicate:
    """An activation condition or a forbidden clause, as an expression tree.

    Attributes:
        operator: "and" or "or" combines `parts`; the others compare hyperparameter `names[0]`.
        names: The compared hyperparameter, or the two sides of a relation.
        values: The values of "in", or the one value of another comparison with a constant.
        parts: The operands of "and" and "or".
    """

    operator: Operator
    names: tuple[str, ...] = ()
    values: tuple[Value, ...] = ()
    parts: tuple["Predicate", ...] = ()


@dataclass(frozen=True)
class SearchSpace:
    """A search space in the form that code is generated from.

    Attributes:
        terms: One range per hyperparameter that can be active, parents first.
        constants: The names of the terms that are written as plain values.
        conditions: The activation condition of each conditional hyperparameter, by name.
        forbidden: The forbidden clauses.
        defaults: An allowed configuration, if there are forbidden clauses.
    """

    terms: tuple[Range, ...]
    constants: tuple[str, ...] = ()
    conditions: dict[str, Predicate] = field(default_factory=dict)
    forbidden: tuple[Predicate, ...] = ()
    defaults: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, repr=False)
class Selection(PersistentResult):
    """The smallest set of hyperparameters that is expected to keep most of the gain of tuning.

    Attributes:
        objective: Name of the objective.
        tuned: The hyperparameters to tune, most important first; all if the trials support no
            claim.
        fixed: The baseline value of every other hyperparameter, active or not.
        gain_fraction: Expected fraction of the total gain that tuning only `tuned` achieves.
        interval: 90% interval of that fraction.
        trust: The trust level of the explanation.
        space: The space of `tuned`, with the fixed values that can be active in it.
    """

    objective: str
    tuned: tuple[str, ...]
    fixed: dict[str, Value]
    gain_fraction: float
    interval: tuple[float, float]
    trust: TrustLevel
    space: SearchSpace

    def generate_code(self, framework: Framework) -> str:
        """Return Python that tunes `tuned` and fixes the rest; see `Rule.code` for `framework`."""
        return self._generate_code(framework)


@dataclass(frozen=True, repr=False)
class Effect(DisplayMixin):
    """The predicted objective along one hyperparameter, with the others fixed.

    Attributes:
        name: The hyperparameter.
        values: Its grid values, without those that are forbidden.
        means: The prediction at each, in objective units.
        lows: Lower ends of their 90% intervals.
        highs: Upper ends of their 90% intervals.
        trial_counts: Completed configurations whose value is nearest to each grid value.
        config: The configuration that the curve passes through.
    """

    name: str
    values: tuple[Value, ...]
    means: tuple[float, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    trial_counts: tuple[int, ...]
    config: dict[str, Value]
