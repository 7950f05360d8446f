"""The framework-independent part of `narrow`: rule selection and naming."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.run import Run
from xbo_adapters.sources import load
from xbo_adapters.space.axis import Axis
from xbo_adapters.space.encoding import Encoding
from xbo_plugins._utils.validation import check_all_hyperparameters, split_options
from xbo_plugins.explainer.core import Explainer
from xbo_plugins.explainer.objectives import fit_objectives
from xbo_plugins.pareto.analysis import ParetoAnalysis
from xbo_plugins.results.rule import Rule


class NarrowingPlan(NamedTuple):
    """The specification of a narrowed search.

    Attributes:
        run: The previous search.
        rule: The rule that the new search follows.
        region: The encoding of `run`, restricted to `rule`.
    """

    run: Run
    rule: Rule
    region: Encoding

    @property
    def axes(self) -> dict[str, Axis]:
        """The restricted axes by hyperparameter name."""
        return {name: self.region.axes[self.region.get_column(name)] for name in self.rule.ranges}


def plan_narrowing(
    source: Any, rule: Rule | None, options: Mapping[str, Any], framework: str
) -> NarrowingPlan:
    """Read a search and pair it with a rule.

    Args:
        source: The previous search, live or saved.
        rule: The rule to follow; None selects the best rule of `source`, or with several
            objectives and no `objective` option, the ranges around its whole front.
        options: The options of `Explainer`. Only read options are valid together with `rule`.
        framework: Name of the source that must have run the search.
    """
    if rule is not None and not isinstance(rule, Rule):
        raise OptionError(f"rule must be one Rule, such as rules[0], got {type(rule).__name__}.")
    check_all_hyperparameters(options)
    read_options, fit_options = split_options(options)
    run = load(source, **read_options)
    if run.framework != framework or isinstance(source, Run):
        raise SourceError(
            f"xbo_plugins.{framework}.narrow needs that framework's own search. For any other "
            f"source, use rule.code({framework!r})."
        )
    if rule is None:
        if (rule := _find_default_rule(run, options.get("objective"), fit_options)) is None:
            raise SourceError(
                "The search yields no rule, because its trials show no reliable pattern yet. "
                "Run more trials in the full space."
            )
    elif fit_options:
        raise OptionError(
            f"The options {sorted(fit_options)!r} have no effect when rule is given. Omit them."
        )
    return NarrowingPlan(run, rule, run.encoding.restrict_to(rule.ranges))


def _find_default_rule(run: Run, objective: Any, fit_options: Any) -> Rule | None:
    if len(run.objectives) > 1 and objective is None:
        return ParetoAnalysis([x.estimator for x in fit_objectives(run, fit_options)]).region
    return next(iter(Explainer(run, **fit_options).rules()), None)


def choose_unused_name(directory: Path, old_name: str, requested_name: str | None) -> str:
    """Name the new search's directory, so that no earlier search is overwritten or reloaded.

    Args:
        directory: The parent of the new search's directory.
        old_name: Name of the previous search, from which the default is derived.
        requested_name: The user's choice, which must not exist in `directory`.
    """
    if requested_name is None:
        names = (f"{old_name}_narrowed" + (f"_{index}" if index > 1 else "") for index in count(1))
        return next(name for name in names if not (directory / name).exists())
    if (path := directory / requested_name).exists():
        raise OptionError(f"{str(path)!r} already exists. Choose another name.")
    return requested_name
