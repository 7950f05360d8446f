"""Command declarations. Each command imports its handler when it runs, so --help stays fast."""

import atexit
import gc
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from xbo_plugins._version import __version__
from xbo_plugins.cli import decisions
from xbo_plugins.cli.options import (
    SOURCE_HELP,
    AnalysisOptions,
    FitOptions,
    Goal,
    OutputPaths,
    ParetoFitOptions,
    ParetoQuery,
    PrintOptions,
    Seed,
)
from xbo_plugins.cli.output import (
    check_output_paths,
    format_error,
    print_message,
    report_progress,
    write_result,
)


@dataclass(frozen=True)
class ProcessSettings:
    """Interpreter settings of the `xbo` process.

    Attributes:
        gc_threshold: Allocations between garbage collections. With Python's default, scanning the
            libraries' objects during import and at exit took a fifth of a short run.
    """

    gc_threshold: int = 50_000


PROCESS_SETTINGS = ProcessSettings()

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run an `xbo` command.

    Args:
        arguments: The command line without the program name. If None, `sys.argv` is used and the
            process is assumed to exit afterwards, so garbage collection is made less frequent.
            Otherwise no process-wide state is changed.

    Returns:
        The exit status.
    """
    if arguments is None:
        arguments = sys.argv[1:]
        gc.set_threshold(PROCESS_SETTINGS.gc_threshold)
        atexit.register(gc.freeze)
    command = typer.main.get_command(app)  # Calling `app` would replace sys.excepthook.
    try:
        return command(list(arguments) or ["--help"], prog_name="xbo", standalone_mode=False) or 0
    except Exception as error:
        # A usage error quotes its argument, which may be a URL with a password.
        if os.environ.get("XBO_TRACEBACK") and not hasattr(error, "format_message"):
            raise
        print_message(f"Error: {format_error(error)}")
        return getattr(error, "exit_code", 1)


def _register_command(name: str, function: Callable[..., None]) -> None:
    """Register `function` as a command, with one option per field of its dataclass parameters."""
    parameters = inspect.signature(function).parameters
    groups = {
        key: inspect.signature(parameter.annotation).parameters  # type: ignore[arg-type]
        for key, parameter in parameters.items()
        if is_dataclass(parameter.annotation)
    }

    def run_command(**values: Any) -> None:
        for key, fields in groups.items():
            values[key] = parameters[key].annotation(*map(values.pop, fields))
        function(**values)

    run_command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for key, parameter in parameters.items()
            for member in groups.get(key, {key: parameter}).values()
        ]
    )
    app.command(name, help=function.__doc__)(run_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"xbo-plugins {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Explain a hyperparameter search: what was worth tuning, and where to search next."""


@partial(_register_command, "explain")
def _run_explain(
    *,
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE",
            help=f"{SOURCE_HELP} Several are explained as one. A saved explanation is shown again.",
        ),
    ],
    output: OutputPaths = None,
    study: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Which study of the storage. Repeat to explain several."),
    ] = None,
    fit: FitOptions,
    analysis: AnalysisOptions,
    jobs: Annotated[
        int, Option(metavar="N", min=1, help="Processes for several searches and optimizer bias.")
    ] = 1,
    printing: PrintOptions,
) -> None:
    """Explain a saved search, without changing it."""
    from xbo_plugins.cli import handlers
    from xbo_plugins.report.renderers.formats import render_result

    paths = check_output_paths(output or [], [*sources, *handlers.list_option_files(fit)])
    has_figures = any(path.suffix.lower() == ".html" for path in paths)
    with report_progress(printing) as log:
        searches = handlers.pair_searches(sources, study or [])
        result = handlers.explain_searches(searches, fit, analysis, jobs, has_figures, log)
    write_result(partial(render_result, result), paths, printing)


@partial(_register_command, "pareto")
def _run_pareto(
    *,
    source: Annotated[str, Argument(metavar="SOURCE", help=f"{SOURCE_HELP} Or a saved trade-off.")],
    output: OutputPaths = None,
    study: Annotated[str | None, Option(metavar="NAME", help="Which study of the storage.")] = None,
    query: ParetoQuery,
    fit: ParetoFitOptions,
    printing: PrintOptions,
) -> None:
    """Explain what one objective costs in another."""
    from xbo_plugins.cli import handlers, tradeoffs
    from xbo_plugins.report.renderers.formats import render_result

    paths = check_output_paths(output or [], [source, *handlers.list_option_files(fit)])
    with report_progress(printing) as log:
        result = tradeoffs.explain_tradeoff(handlers.Search(source, study), fit, log)
        answer = tradeoffs.answer_query(result, query)
    for path in paths:
        log(f"Saved {result.save(path)}.")
    write_result(partial(render_result, answer), [], printing)


@partial(_register_command, "compare")
def _run_compare(
    *,
    sources: Annotated[
        list[str], Argument(metavar="BEFORE AFTER", help=f"{SOURCE_HELP} The earlier one first.")
    ],
    output: OutputPaths = None,
    study: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Which study of the storage. Repeat to name one for each."),
    ] = None,
    fit: FitOptions,
    printing: PrintOptions,
) -> None:
    """Show which importances and good ranges changed between two searches."""
    from xbo_plugins.cli import handlers, tradeoffs
    from xbo_plugins.report.renderers.formats import render_result

    paths = check_output_paths(output or [], [*sources, *handlers.list_option_files(fit)])
    with report_progress(printing) as log:
        result = tradeoffs.compare_searches(handlers.pair_searches(sources, study or []), fit, log)
    write_result(partial(render_result, result), paths, printing)


@partial(_register_command, "suggest")
def _run_suggest(
    *,
    source: Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)],
    count: Annotated[
        int, Option("--count", "-n", metavar="N", min=1, help="How many trials to suggest.")
    ] = 8,
    goal: Annotated[
        Goal, Option(help="What the trials should improve: the explanation, or the best value.")
    ] = Goal.EXPLANATION,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE", help="Save as .csv or .json. Repeatable."),
    ] = None,
    study: Annotated[str | None, Option(metavar="NAME", help="Which study of the storage.")] = None,
    fit: FitOptions,
    printing: PrintOptions,
) -> None:
    """List the trials that would reduce the uncertainty most, or improve on the best one."""
    from xbo_plugins.cli import handlers

    inputs = [source, *handlers.list_option_files(fit)]
    paths = check_output_paths(output or [], inputs, (".csv", ".json"))
    with report_progress(printing) as log:
        suggestions = handlers.suggest_trials(handlers.Search(source, study), fit, count, goal, log)
    write_result(suggestions.render_format, paths, printing)


_register_command("recommend", decisions.run_recommend)
_register_command("select", decisions.run_select)
_register_command("effect", decisions.run_effect)


@partial(_register_command, "demo")
def _run_demo(
    *,
    output: OutputPaths = None,
    trials: Annotated[int, Option(metavar="N", min=1, help="The number of trials.")] = 80,
    seed: Seed = 0,
    printing: PrintOptions,
) -> None:
    """Run a small real Optuna search, and explain it."""
    from xbo_plugins.cli.demo import explain_demo_search, run_demo_search
    from xbo_plugins.report.renderers.formats import render_result

    paths = check_output_paths(output or [], [])
    with report_progress(printing) as log:
        log(f"Tuning a classifier of handwritten digits, in {trials} trials...")
        study = run_demo_search(trials, seed)
        log("Explaining the search...")
        result = explain_demo_search(study, seed)
    write_result(partial(render_result, result), paths, printing)
    if not paths:
        log("For the report with its figures, run: xbo demo -o report.html")
