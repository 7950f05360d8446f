"""The commands that print one decision each: `xbo recommend`, `xbo select` and `xbo effect`."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from xbo_adapters.errors import OptionError
from xbo_plugins.cli.options import SOURCE_HELP, FitOptions, OutputPaths, PrintOptions
from xbo_plugins.cli.output import check_output_paths, report_progress, write_result

if TYPE_CHECKING:
    from xbo_plugins.explainer.core import Explainer
    from xbo_plugins.results.base import DisplayMixin

_Source = Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)]
_Study = Annotated[str | None, Option(metavar="NAME", help="Which study of the storage.")]


def run_recommend(
    *,
    source: _Source,
    output: OutputPaths = None,
    study: _Study = None,
    fit: FitOptions,
    printing: PrintOptions,
) -> None:
    """Print the configuration to use, the value to expect, and whether to stop."""
    explainer, paths = _prepare_command(source, study, fit, printing, output)
    write_result(_bind_renderer(explainer.recommend_config()), paths, printing)


def run_select(
    *,
    source: _Source,
    min_gain_fraction: Annotated[
        float, Option(metavar="FRACTION", help="The fraction of the gain to keep.")
    ] = 0.9,
    code: Annotated[
        str | None,
        Option(
            metavar="FRAMEWORK",
            help="Print only the next search's code: optuna, keras_tuner, smac, sklearn, ray_tune.",
        ),
    ] = None,
    output: OutputPaths = None,
    study: _Study = None,
    fit: FitOptions,
    printing: PrintOptions,
) -> None:
    """Print the fewest hyperparameters worth tuning, and the values to fix the rest at."""
    from xbo_plugins.report.codegen import check_framework, generate_code
    from xbo_plugins.report.renderers.formats import TEXT_SUFFIX

    if code is not None and printing.as_json:
        raise OptionError("--code and --json both replace the text. Pass one of them.")
    framework = None if code is None else check_framework(code)
    explainer, paths = _prepare_command(source, study, fit, printing, output)
    selection = explainer.select_hyperparameters(min_gain_fraction)

    def render_format(suffix: str) -> str:
        if framework and suffix == TEXT_SUFFIX:
            return generate_code(selection, framework).rstrip()
        return _bind_renderer(selection)(suffix)

    write_result(render_format, paths, printing)


def run_effect(
    *,
    source: _Source,
    name: Annotated[str, Argument(metavar="NAME", help="The hyperparameter.")],
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE", help="Save as .csv, .json or .md. Repeatable."),
    ] = None,
    study: _Study = None,
    fit: FitOptions,
    printing: PrintOptions,
) -> None:
    """Print the prediction along one hyperparameter, through the recommended configuration."""
    suffixes = (".csv", ".json", ".md")
    explainer, paths = _prepare_command(source, study, fit, printing, output, suffixes)
    write_result(_bind_renderer(explainer.build_effect(name, None)), paths, printing)


def _prepare_command(
    source: str,
    study: str | None,
    fit: FitOptions,
    printing: PrintOptions,
    output: list[Path] | None,
    suffixes: Collection[str] = (),
) -> tuple["Explainer", list[Path]]:
    """Validate the `output` paths, then fit the search."""
    from xbo_plugins.cli import handlers

    paths = check_output_paths(output or [], [source, *handlers.list_option_files(fit)], suffixes)
    with report_progress(printing):
        return handlers.fit_explainer(handlers.Search(source, study), fit), paths


def _bind_renderer(result: "DisplayMixin") -> Callable[[str], str]:
    from xbo_plugins.report.renderers.formats import render_result

    return partial(render_result, result)
