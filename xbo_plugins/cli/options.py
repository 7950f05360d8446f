"""Declarations of the command-line options, grouped so that commands can share them."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from xbo_adapters.sources import SOURCES

_SOURCE_NAMES = ", ".join(source.display_name for source in SOURCES.values())
SOURCE_HELP = f"The file, directory or storage URL of a saved search ({_SOURCE_NAMES})."
_FRAMEWORK_OPTIMIZERS = [name for source in SOURCES.values() for name in source.named_optimizers]

OutputPaths = Annotated[
    list[Path] | None,
    Option("--output", "-o", metavar="FILE", help="Save as .html, .json, .md or .csv. Repeatable."),
]
Seed = Annotated[
    int, Option(metavar="N", min=0, max=2**32 - 1, help="Equal seeds give equal results.")
]


class GameName(StrEnum):
    """The values of `--game`. A member's lower-cased name is the game's name in Python."""

    TUNABILITY = "tunability"
    ABLATION = "ablation"
    MISTUNABILITY = "mistunability"
    SENSITIVITY = "sensitivity"
    OPTIMIZER_BIAS = "optimizer-bias"


class Goal(StrEnum):
    """The values of `--goal`."""

    EXPLANATION = "explanation"
    OPTIMUM = "optimum"


@dataclass(frozen=True)
class PrintOptions:
    """What is printed to stdout and stderr. Each field's help text documents it."""

    as_json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False
    quiet: Annotated[bool, Option("--quiet", "-q", help="Suppress progress messages.")] = False


@dataclass(frozen=True)
class FitOptions:
    """How a search is read and modelled, before parsing. Each field's help text documents it."""

    objective: Annotated[
        str | None,
        Option(metavar="NAME", help="The objective's name or index, if there are several."),
    ] = None
    direction: Annotated[
        str | None,
        Option(metavar="minimize|maximize", help="Required if the source does not record it."),
    ] = None
    space: Annotated[
        Path | None,
        Option(metavar="FILE", help="A ConfigSpace .json or .yaml file that replaces the space."),
    ] = None
    hyperparameters: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The hyperparameters to explain; by default all. Repeatable."),
    ] = None
    ignore_columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="A table's columns to leave out. Repeatable.")
    ] = None
    budget_column: Annotated[
        str | None, Option(metavar="NAME", help="A table's column of fidelities, such as epochs.")
    ] = None
    repeat_column: Annotated[
        str | None, Option(metavar="NAME", help="A table's column of seeds or folds.")
    ] = None
    instance_column: Annotated[
        str | None, Option(metavar="NAME", help="A table's column of instances or data sets.")
    ] = None
    status_column: Annotated[
        str | None, Option(metavar="NAME", help="A table's column of trial statuses.")
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="A text table's encoding; UTF-8 by default.")
    ] = None
    baseline: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="A value to measure gains from, or a JSON object or file of them. Repeatable.",
        ),
    ] = None
    budget: Annotated[
        float | None,
        Option(metavar="NUMBER", help="The fidelity; by default the highest with enough evidence."),
    ] = None
    score_bounds: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", help="Values that the metric cannot pass; either may be empty."),
    ] = None
    surrogate: Annotated[
        str,
        Option(metavar="NAME", help="auto, gp, forest, or a scikit-learn regressor such as SVR."),
    ] = "auto"
    seed: Seed = 0


@dataclass(frozen=True)
class AnalysisOptions:
    """What `xbo explain` computes beyond the default. Each field's help text documents it."""

    games: Annotated[
        list[GameName] | None,
        Option(
            "--game",
            metavar="NAME",
            help="Besides tunability and ablation, evaluate mistunability, sensitivity or "
            "optimizer-bias. Repeatable.",
        ),
    ] = None
    optimizer: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The optimizer for optimizer-bias: random, one-at-a-time, "
            f"{', '.join(_FRAMEWORK_OPTIMIZERS)}.",
        ),
    ] = None
    optimizer_trials: Annotated[
        int | None, Option(metavar="N", min=1, help="The optimizer's trials per coalition.")
    ] = None
    rules: Annotated[
        str | None,
        Option(metavar="refined|paper", help="The rule mining method; refined by default."),
    ] = None
    rule_options: Annotated[
        list[str] | None,
        Option(
            "--rule-option", metavar="NAME=VALUE", help="For example tolerance=0.2. Repeatable."
        ),
    ] = None
    history: Annotated[
        bool | None,
        Option(
            "--history/--no-history",
            show_default=False,
            help="Replay the search, to show how the explanation converged. By default, only for "
            "the .html report of a small search.",
        ),
    ] = None
    aggregate: Annotated[
        str | None,
        Option(metavar="mean|median", help="How to aggregate several searches; mean by default."),
    ] = None
    normalize: Annotated[
        bool, Option("--normalize", help="Scale each of several searches by its own gain.")
    ] = False


@dataclass(frozen=True)
class ParetoFitOptions(FitOptions):
    """`FitOptions` with several objectives. Each field's help text documents it."""

    objective: Annotated[
        list[str] | None,
        Option(
            "--objectives",
            "--objective",
            metavar="A,B",
            help="Objectives, recorded metrics or duration; by default the search's objectives.",
        ),
    ] = None  # type: ignore[assignment]
    direction: Annotated[
        list[str] | None,
        Option(
            "--directions",
            "--direction",
            metavar="A,B",
            help="minimize or maximize for each objective; empty where the source records it.",
        ),
    ] = None  # type: ignore[assignment]


@dataclass(frozen=True)
class ParetoQuery:
    """What `xbo pareto` prints instead of the report. Each field's help text documents it."""

    select: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Print the trial that is best in this objective, within bounds."
        ),
    ] = None
    bounds: Annotated[
        list[str] | None,
        Option(
            "--bound",
            metavar="NAME=LOW,HIGH",
            help="For --select; either may be empty. Repeatable.",
        ),
    ] = None
    min_probability: Annotated[
        float | None,
        Option(metavar="P", help="That training again meets the bounds; 0.95 by default."),
    ] = None
    weights: Annotated[
        str | None,
        Option(metavar="A,B", help="Print Tunability at these weights of the objectives."),
    ] = None
