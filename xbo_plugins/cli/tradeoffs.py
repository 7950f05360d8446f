"""Execution of `xbo pareto` and `xbo compare`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xbo_adapters.errors import OptionError
from xbo_plugins.cli import handlers
from xbo_plugins.cli.handlers import Search
from xbo_plugins.cli.options import FitOptions, ParetoFitOptions, ParetoQuery
from xbo_plugins.cli.output import Log
from xbo_plugins.explainer.comparison import compare_runs
from xbo_plugins.explainer.pareto import explain_runs, load_objectives
from xbo_plugins.results.base import DisplayMixin
from xbo_plugins.results.comparison import RunComparison
from xbo_plugins.results.pareto import ParetoExplanation
from xbo_plugins.results.storage import is_saved_result


def explain_tradeoff(search: Search, fit: ParetoFitOptions, log: Log) -> ParetoExplanation:
    """Explain the trade-off of `search` as `fit` specifies, or load a saved one."""
    if is_saved_result(search.source):
        if search.study or fit != ParetoFitOptions():
            raise OptionError(
                f"{search.source!r} is a saved result, which cannot be fitted with other options. "
                "Pass the search itself."
            )
        return ParetoExplanation.load(search.source)
    read_options = handlers.parse_read_options(fit, search.study)
    objectives, directions = (
        handlers.split_names(read_options.pop(name) or []) for name in ("objective", "direction")
    )
    runs = load_objectives(search.source, objectives, [x or None for x in directions], read_options)
    log(f"Explaining the trade-off of {' and '.join(run.objective for run in runs)}...")
    return explain_runs(runs, handlers.parse_fit_options(replace(fit, objective=None), runs[0]))


def answer_query(result: ParetoExplanation, query: ParetoQuery) -> DisplayMixin:
    """Return the part of `result` that `query` asks for; by default all of it."""
    if query.select is None and (query.bounds or query.min_probability is not None):
        raise OptionError("--bound and --min-probability need --select, the objective to optimize.")
    if query.select is not None and query.weights is not None:
        raise OptionError("--select and --weights each print an answer. Pass only one of them.")
    if query.weights is not None:
        try:
            weights = [float(text) for text in query.weights.split(",")]
        except ValueError:
            raise OptionError(
                f"--weights takes numbers such as 3,1, got {query.weights!r}."
            ) from None
        return result.compute_tunability(weights)
    if query.select is None:
        return result
    bounds = {
        name: handlers.parse_bounds(limits, "--bound NAME=")
        for name, _, limits in (entry.rpartition("=") for entry in query.bounds or [])
    }
    keywords = {} if query.min_probability is None else {"min_probability": query.min_probability}
    return result.select_config(query.select, bounds, **keywords)


def compare_searches(searches: Sequence[Search], fit: FitOptions, log: Log) -> RunComparison:
    """Compare the two `searches`, each read and modelled as `fit` specifies."""
    if len(searches) != 2:
        raise OptionError(
            f"xbo compare takes two searches, got {len(searches)}. Pass two sources, or one "
            "storage and --study twice."
        )
    if saved := [search.source for search in searches if is_saved_result(search.source)]:
        raise OptionError(f"{saved[0]!r} is a saved result, which has no model. Pass its search.")
    labels, (before, after) = zip(*(handlers.load_named_run(x, fit) for x in searches), strict=True)
    if before.name == after.name:
        before, after = replace(before, name=labels[0]), replace(after, name=labels[1])
    # The objective's index may differ between the runs.
    options: dict[str, Any] = {
        **handlers.parse_fit_options(fit, before),
        "objective": fit.objective,
    }
    log("Comparing the searches...")
    return compare_runs(before, after, **options)
