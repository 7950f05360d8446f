"""Explains each objective of a search, and merges the results."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, TypeVar, Unpack

from xbo_adapters.sources import load
from xbo_plugins._utils.validation import Options, check_options, split_options
from xbo_plugins.explainer.core import Explainer
from xbo_plugins.pareto.analysis import ParetoAnalysis
from xbo_plugins.results.explanation import Explanation, MultiRunExplanation
from xbo_plugins.surrogates.fitting import get_family

_Result = TypeVar("_Result", Explanation, MultiRunExplanation)


def fit_objectives(
    source: Any, options: Options, previous: Sequence[Explainer] = ()
) -> list[Explainer]:
    """Fit an explainer for the selected objective or, if none is selected, for each.

    Args:
        source: See `Explainer`. It is read once, unless the surrogate needs the live search.
        options: See `Explainer`.
        previous: This function's result for the same search with fewer trials.
    """
    check_options(options)
    read_options, fit_options = split_options(options)
    run = load(source, **read_options)
    if get_family(options.get("surrogate", "auto")).requires_live_source:
        fit_options = {**fit_options, "space": options.get("space")}
    else:
        source = run
    is_selected = options.get("objective") is not None
    indices = [run.objective_index] if is_selected else range(len(run.objectives))
    return [
        Explainer(source, objective=index, previous=explainer, **fit_options)
        for index, explainer in zip_longest(indices, previous[: len(indices)])
    ]


def merge_objectives(results: Sequence[_Result]) -> _Result:
    """Return the first of `results`, one for each objective, with the rest in its `others`."""
    return replace(results[0], others=tuple(results[1:]))


def add_tradeoff(explanation: Explanation, explainers: Sequence[Explainer]) -> Explanation:
    """Return `explanation` with the trade-off of `explainers`, if a trial has all values."""
    analysis = ParetoAnalysis([explainer.estimator for explainer in explainers])
    if len(explainers) < 2 or not analysis.has_trials:
        return explanation
    return replace(explanation, pareto=analysis.explain())


def explain_each(
    source: Any, *, games: Sequence[str] = (), **options: Unpack[Options]
) -> Explanation:
    """Call `explain` on every objective; the result has the rest in `others`, and `pareto`."""
    explainers = fit_objectives(source, options)
    results = [explainer.explain(games=games) for explainer in explainers]
    return add_tradeoff(merge_objectives(results), explainers)
