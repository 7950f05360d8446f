"""Rules and advice as frozen results, in the user's units and usable without the search space."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, overload

import pandas as pd

from xbo_adapters.space.domains import ChoiceDomain, NumberDomain
from xbo_adapters.space.values import Value
from xbo_plugins._utils.formatting import (
    EXACT_DIGITS,
    count_distinguishing_digits,
    escape_unprintable,
    format_number,
    format_numbers,
    format_range,
    format_value,
    format_values,
)
from xbo_plugins.results.base import DisplayMixin

Bound = Literal["lower", "upper"]
Framework = Literal["optuna", "keras_tuner", "smac", "sklearn", "ray_tune"]
Verdict = Literal["tune", "already good", "does not matter", "unclear"]


@dataclass(frozen=True)
class RuleDisplaySettings:
    """Thresholds for presenting rules. Both are heuristics, not tuned.

    Attributes:
        max_listed_names: Unconstrained hyperparameters are counted instead of named above this.
        min_contender_relevance: A rule with a lower relevance clearly trails the best rule.
    """

    max_listed_names: int = 6
    min_contender_relevance: float = 0.1


RULE_DISPLAY_SETTINGS = RuleDisplaySettings()


@dataclass(frozen=True, kw_only=True)
class NumberRange:
    """A closed interval that a rule requires of a numerical hyperparameter.

    Attributes:
        kind: Discriminator in the saved JSON.
        name: Hyperparameter name.
        low: Lower end of the interval.
        high: Upper end of the interval.
        lower: Declared lower bound.
        upper: Declared upper bound.
        log: Whether the hyperparameter has a logarithmic scale.
        integer: Whether its values are integers.
        step: Distance between its values; None if it is continuous.
        touches: The declared bound at which the score is best, so that widening it may help.
    """

    kind: Literal["number"] = "number"
    name: str
    low: float
    high: float
    lower: float
    upper: float
    log: bool
    integer: bool
    step: float | None
    touches: Bound | None = None

    @property
    def is_any(self) -> bool:
        """Whether the interval is the full declared range."""
        return (self.low, self.high) == (self.lower, self.upper)

    @property
    def allowed(self) -> tuple[float, float]:
        """`(low, high)` in the hyperparameter's type."""
        return self._domain.cast_number(self.low), self._domain.cast_number(self.high)

    def get_bound(self, side: Bound) -> float:
        """Return the declared bound on `side`."""
        return self._domain.cast_number(self.lower if side == "lower" else self.upper)

    @property
    def text(self) -> str:
        """`any`, `3` or `0.001 to 0.01`."""
        return "any" if self.is_any else self.values_text

    @property
    def values_text(self) -> str:
        """Like `text`, but a full range is written out too."""
        # The rule's ends are already rounded, but a declared bound may be e⁻⁷.
        digits = count_distinguishing_digits(self.allowed, min_digits=4)
        ends = (
            format_value(end, digits if end in (self.lower, self.upper) else EXACT_DIGITS)
            for end in self.allowed
        )
        return " to ".join(dict.fromkeys(ends))

    def contains(self, value: Any) -> bool:
        """Return whether `value`, in the user's units, is in the range."""
        return self._domain.contains_value(value)

    def __str__(self) -> str:
        relation = "=" if self.low == self.high else "is"
        return f"{escape_unprintable(self.name)} {relation} {self.text}"

    @property
    def _domain(self) -> NumberDomain:
        # Not a base class, which would reorder the keys of the saved JSON.
        return NumberDomain(self.low, self.high, self.log, self.integer, self.step)


@dataclass(frozen=True, kw_only=True)
class ChoiceRange:
    """The choices that a rule permits for a categorical or ordinal hyperparameter.

    Attributes:
        kind: Discriminator in the saved JSON.
        name: Hyperparameter name.
        chosen: Permitted choices, in declared order.
        choices: All declared choices.
        ordered: Whether the hyperparameter is ordinal.
        touches: See `NumberRange`. Only ordinal hyperparameters have bounds.
    """

    kind: Literal["choice"] = "choice"
    name: str
    chosen: tuple[Value, ...]
    choices: tuple[Value, ...]
    ordered: bool
    touches: Bound | None = None

    @classmethod
    def from_value(cls, name: str, value: Any) -> "ChoiceRange":
        """Create the range of a hyperparameter `name` that is fixed at `value`."""
        return cls(name=name, chosen=(value,), choices=(value,), ordered=False)

    @property
    def is_any(self) -> bool:
        """Whether every declared choice is permitted."""
        return len(self.chosen) == len(self.choices)

    @property
    def allowed(self) -> set[Any] | list[Any]:
        """The permitted choices as a set, or as a list if one is unhashable."""
        try:
            return set(self.chosen)
        except TypeError:  # For example, a dict of class weights.
            return list(self.chosen)

    def get_bound(self, side: Bound) -> Any:
        """Return the first or the last declared choice, according to `side`."""
        return self.choices[0 if side == "lower" else -1]

    @property
    def text(self) -> str:
        """`any`, `adam`, `adam or sgd`, or `any but sgd` where that is much shorter."""
        if self.is_any:
            return "any"
        texts = format_values(*self.choices, min_digits=6)
        pairs = list(zip(texts, self.choices, strict=True))
        included = [text for text, choice in pairs if self.contains(choice)]
        excluded = [text for text, choice in pairs if not self.contains(choice)]
        if len(included) > 2 * len(excluded) + 2:
            return f"any but {_join_alternatives(excluded)}"
        return _join_alternatives(included)

    def contains(self, value: Any) -> bool:
        """Return whether `value`, in the user's units, is in the range."""
        index = ChoiceDomain(self.choices).find_index(value)
        return index is not None and repr(self.choices[index]) in map(repr, self.chosen)

    def __str__(self) -> str:
        relation = "=" if len(self.chosen) == 1 else "is"
        return f"{escape_unprintable(self.name)} {relation} {self.text}"


Range = NumberRange | ChoiceRange


@dataclass(frozen=True, kw_only=True)
class Advice:
    """Tune / no-tune advice for one hyperparameter of a configuration, with the others fixed.

    Attributes:
        verdict: `"unclear"` if no other verdict is significant given the surrogate's uncertainty.
        value: The hyperparameter's value in the configuration.
        within: Its range in the rule. The verdict holds for this range only.
        target: For `"tune"`, the value to try first.
        gain: For `"tune"`, the predicted gain in objective units; positive is better.
    """

    verdict: Verdict
    value: Value
    within: Range
    target: Value = None
    gain: float = 0.0

    @property
    def text(self) -> str:
        """The advice as a phrase, without the hyperparameter's name."""
        value, target = format_values(self.value, self.target)
        if self.verdict == "tune":
            scope = "" if self.within.is_any else f" within {self.within.text}"
            return f"tune{scope}: {value} → {target} gains about {format_number(self.gain, 2)}"
        if self.verdict == "does not matter":
            if isinstance(self.within, NumberRange):
                return f"does not matter from {self.within.values_text}"
            return f"does not matter among {len(self.within.chosen)} choices"
        return f"already good at {value}" if self.verdict == "already good" else self.verdict

    def __str__(self) -> str:
        return f"{escape_unprintable(self.within.name)}: {self.text}"


@dataclass(frozen=True, kw_only=True)
class TrialsInside:
    """Summary of the evaluated configurations inside a rule.

    Attributes:
        count: Number of distinct configurations.
        best: Their best objective value.
        median: Their median objective value.
        worst: Their worst objective value.
    """

    count: int
    best: float
    median: float
    worst: float

    def __str__(self) -> str:
        best, median = format_numbers(self.best, self.median)
        if self.count == 1:
            return f"1 trial inside: {best}"
        return f"{self.count} trials inside: best {best}, median {median}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Rule(DisplayMixin):
    """IF every hyperparameter is in its range THEN the objective is within `outcome`.

    The ranges contain no forbidden combination. The metrics are those of TNTRules (Chakraborty,
    Wirth and Seifert), each between 0 and 1.

    Attributes:
        terms: One range per non-constant hyperparameter that is active in the rule's branch.
        objective: Name of the objective.
        outcome: Lowest and highest expected objective value. Includes the surrogate's
            uncertainty and excludes measurement noise.
        typical: Median predicted objective value over the ranges.
        anchor: The configuration that the rule was grown around, constants included.
        coverage: Fraction of the space inside the ranges.
        support: Fraction of the space inside the ranges and predicted within `outcome`.
        confidence: `support / coverage`.
        relevance: 1 for the best region; decays to 0 as a region's best score trails it.
        interestingness: Weighted sum of coverage, support, confidence and relevance.
        fidelity: Fraction of independent samples from the ranges predicted within `outcome`.
        trials: Summary of the trials inside the ranges; None if there are none.
        advice: Advice by name, for the best trial inside the ranges or else for the anchor.
    """

    terms: tuple[Range, ...]
    objective: str
    outcome: tuple[float, float]
    typical: float
    anchor: dict[str, Value]
    coverage: float
    support: float
    confidence: float
    relevance: float
    interestingness: float
    fidelity: float
    trials: TrialsInside | None
    advice: dict[str, Advice]

    @property
    def ranges(self) -> dict[str, Any]:
        """Name → `(low, high)`, or a set of choices."""
        return {term.name: term.allowed for term in self.terms}

    @property
    def outcome_text(self) -> str:
        """The outcome as text: `0.91 to 0.95, typically 0.94`."""
        text = format_range(*self.outcome)
        if self.outcome[0] == self.outcome[1]:
            return text
        digits = count_distinguishing_digits(self.outcome)
        return f"{text}, typically {format_number(self.typical, digits)}"

    @property
    def bound_notes(self) -> tuple[str, ...]:
        """For the best region, one sentence per declared bound at which the score is best."""
        return tuple(
            f"{escape_unprintable(term.name)} is best at its {term.touches} bound, "
            f"{format_value(term.get_bound(term.touches), 4)}: widen that bound if you can."
            for term in self.terms
            if term.touches
        )

    @property
    def is_contender(self) -> bool:
        """False for a region that clearly trails the best one, such as a weaker model's."""
        return self.relevance >= RULE_DISPLAY_SETTINGS.min_contender_relevance

    def contains(self, config: Mapping[str, Any]) -> bool:
        """Return whether `config` is inside. It may omit unconstrained hyperparameters."""
        return all(
            term.contains(config[term.name])
            if term.name in config and not _is_nan(config[term.name])
            else term.is_any
            for term in self.terms
        )

    def code(self, framework: Framework) -> str:
        """Return the ranges as Python.

        Args:
            framework: "optuna", "keras_tuner", "smac", "sklearn" or "ray_tune".
        """
        return self._generate_code(framework)

    def __str__(self) -> str:
        clauses = [str(term) for term in self.terms if not term.is_any]
        unconstrained = [escape_unprintable(term.name) for term in self.terms if term.is_any]
        if len(unconstrained) > RULE_DISPLAY_SETTINGS.max_listed_names:
            clauses.append(f"the other {len(unconstrained)} hyperparameters are any")
        elif unconstrained:
            verb = "is" if len(unconstrained) == 1 else "are"
            clauses.append(f"{', '.join(unconstrained)} {verb} any")
        consequent = f"THEN {escape_unprintable(self.objective)} is {self.outcome_text}"
        if self.trials:
            consequent += f" ({self.trials})"
        notes = self.bound_notes if self.is_contender else ["This clearly trails the best region."]
        return "\n".join(["IF   " + "\nAND  ".join(clauses), consequent, *notes])

    __repr__ = __str__


@dataclass(frozen=True, kw_only=True)
class ParetoPoint:
    """A pruning threshold with its values of the paper's three tuning objectives.

    Attributes:
        threshold: Pruning threshold, from 0 to 1.
        support: Mean support of the rules at this threshold.
        relevance: Their mean relevance.
        clusters: Number of clusters, not counting very small ones.
    """

    threshold: float
    support: float
    relevance: float
    clusters: int


@dataclass(frozen=True, repr=False)
class RuleSet(Sequence[Rule], DisplayMixin):
    """A sequence of rules, best first.

    Attributes:
        rules: The rules.
        hyperparameters: Number of non-constant hyperparameters in the space.
        threshold: The threshold at which the cluster tree was pruned.
        pareto_front: Non-dominated thresholds, if the paper's method tuned the threshold.
    """

    rules: tuple[Rule, ...] = ()
    hyperparameters: int = 0
    threshold: float | None = None
    pareto_front: tuple[ParetoPoint, ...] = ()

    @property
    def correctness(self) -> float:
        """The mean fidelity; 0 without rules."""
        return fmean(rule.fidelity for rule in self) if self else 0.0

    @property
    def completeness(self) -> float:
        """The fraction of the hyperparameters that appear in the longest rule."""
        return max((len(rule.terms) / self.hyperparameters for rule in self), default=0.0)

    @property
    def compactness(self) -> int:
        """The number of rules."""
        return len(self)

    def __len__(self) -> int:
        return len(self.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    @overload
    def __getitem__(self, index: int) -> Rule: ...
    @overload
    def __getitem__(self, index: slice) -> "RuleSet": ...
    def __getitem__(self, index: int | slice) -> "Rule | RuleSet":
        if isinstance(index, slice):
            return replace(self, rules=self.rules[index])
        return self.rules[index]

    def __str__(self) -> str:
        numbered = [f"Rule {number}\n{rule}" for number, rule in enumerate(self, 1)]
        return "\n\n".join(numbered) or "No rules."

    __repr__ = __str__


@dataclass(frozen=True, kw_only=True, repr=False)
class Guidance:
    """Tune / no-tune advice for one configuration.

    Attributes:
        rule: The best rule that covers the configuration, or else the rule to move towards.
            None if there are no rules.
        covered: Whether `rule` covers the configuration.
        advice: Advice by hyperparameter name, largest gain first.
    """

    rule: Rule | None
    covered: bool
    advice: dict[str, Advice]

    def __str__(self) -> str:
        if self.rule is None:
            return "There are no rules, so there is no advice."
        heading = "This rule covers it:" if self.covered else "No rule covers it. Recommended rule:"
        return "\n".join([heading, str(self.rule), "", *map(str, self.advice.values())])

    __repr__ = __str__


def _is_nan(value: Any) -> bool:
    """Return whether `value` is a table's marker for inactive. None is a valid choice."""
    return value is pd.NA or (isinstance(value, float) and value != value)


def _join_alternatives(texts: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))
