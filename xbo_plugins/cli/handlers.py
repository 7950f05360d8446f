"""Execution of `xbo explain` and `xbo suggest`: parses option values and calls the library."""

import csv
import json
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

from ConfigSpace import ConfigurationSpace

from xbo_adapters.errors import OptionError, XboError
from xbo_adapters.request import NAME_LIST_OPTION_NAMES, READ_OPTION_NAMES
from xbo_adapters.run import Run
from xbo_adapters.sources import load
from xbo_adapters.space.axis import Axis, ChoiceAxis
from xbo_adapters.space.encoding import Encoding
from xbo_plugins._utils.validation import SURROGATE_NAMES, Options
from xbo_plugins.cli.options import AnalysisOptions, FitOptions, GameName
from xbo_plugins.cli.output import Log
from xbo_plugins.explainer.core import OPTIONAL_GAMES, Explainer
from xbo_plugins.explainer.history import history
from xbo_plugins.explainer.multirun import MultiRunExplainer, across, group_by_objective
from xbo_plugins.explainer.objectives import add_tradeoff, fit_objectives, merge_objectives
from xbo_plugins.optimizers import NAMED
from xbo_plugins.report.frames import configs_to_frame, frame_to_csv
from xbo_plugins.report.renderers.text import render_block
from xbo_plugins.report.sections.evidence import build_suggestion_table
from xbo_plugins.report.wording import describe_budget, describe_objective, format_count
from xbo_plugins.results.base import PersistentResult
from xbo_plugins.results.explanation import Explanation, MultiRunExplanation
from xbo_plugins.results.loading import load_result
from xbo_plugins.results.storage import is_saved_result
from xbo_plugins.tntrules.options import RuleOptions

_Result = TypeVar("_Result", Explanation, MultiRunExplanation)


@dataclass(frozen=True)
class ReplaySettings:
    """When and how finely `xbo explain` replays a search. Heuristics: each snapshot costs a fit.

    Attributes:
        requested_snapshots: Number of snapshots with `--history`.
        default_snapshots: Number of snapshots in the HTML report of a small search.
        max_trials: Maximum number of trials in a small search.
        max_players: Maximum number of hyperparameters in a small search.
    """

    requested_snapshots: int = 12
    default_snapshots: int = 4
    max_trials: int = 300
    max_players: int = 8


REPLAY_SETTINGS = ReplaySettings()


@dataclass(frozen=True)
class Search:
    """A search named on the command line.

    Attributes:
        source: Its path or storage URL.
        study: Its name within the source, if given.
    """

    source: str
    study: str | None


@dataclass(frozen=True)
class Suggestions:
    """The result of `xbo suggest`: trials for the user to run.

    Attributes:
        configs: The configurations to evaluate.
        objective: The name of the objective.
        budget: The fidelity to evaluate them at, if the search has budgets.
    """

    configs: list[dict[str, Any]]
    objective: str
    budget: float | None

    def render_format(self, suffix: str) -> str:
        """Render as JSON or CSV if the file `suffix` names one, and otherwise as text."""
        if suffix.lower() == ".json":
            return json.dumps(self.configs, allow_nan=False, indent=2)
        if suffix.lower() == ".csv":
            return frame_to_csv(configs_to_frame(self.configs))
        if not self.configs:
            return "Nothing is left to suggest: every configuration that would help has been run."
        budget_text = "" if self.budget is None else f" {describe_budget(self.budget)}"
        instructions = (
            f"Run these{budget_text}, add the results to the search, and explain "
            f"{describe_objective(self.objective)} again. -o FILE.csv saves them at full precision."
        )
        table = build_suggestion_table(self.configs)
        return "\n".join([*render_block(instructions), "", *render_block(table)])


def suggest_trials(search: Search, fit: FitOptions, count: int, goal: str, log: Log) -> Suggestions:
    """Choose `count` trials for `goal` in `search`, modelled as `fit` specifies."""
    explainer = fit_explainer(search, fit)
    log(f"Choosing {format_count(count, 'configuration')}...")
    configs = explainer.suggest(count, goal=goal)
    return Suggestions(configs, explainer.problem.objective.name, explainer.budget)


def fit_explainer(search: Search, fit: FitOptions) -> Explainer:
    """Read `search` and fit its surrogate, as `fit` specifies."""
    run = _load_run(search, fit)
    return Explainer(run, **parse_fit_options(fit, run))


def explain_searches(
    searches: Sequence[Search],
    fit: FitOptions,
    analysis: AnalysisOptions,
    jobs: int,
    has_figures: bool,
    log: Log,
) -> PersistentResult:
    """Explain one search or several as one, or load a saved result.

    Args:
        searches: The searches, or one saved result.
        fit: How to read and model each search.
        analysis: What to compute beyond the default explanation.
        jobs: Number of worker processes; 1 uses none.
        has_figures: Whether an output has figures, in which case a small search is replayed.
        log: Receives progress messages.

    Returns:
        The first objective's result, with the other objectives' in `others`.
    """
    _check_analysis_options(analysis, is_multi_run=len(searches) > 1)
    if saved := [search for search in searches if is_saved_result(search.source)]:
        has_options = saved[0].study or (fit, analysis) != (FitOptions(), AnalysisOptions())
        if len(searches) > 1 or has_options:
            raise OptionError(
                f"{saved[0].source!r} is a saved explanation, which can only be shown or saved "
                "again. To change or combine explanations, pass the searches themselves."
            )
        return load_result(saved[0].source)
    # A forked worker would inherit the locks of libraries that have started threads.
    with ProcessPoolExecutor(jobs, get_context("spawn")) if jobs > 1 else nullcontext() as executor:
        if len(searches) > 1:
            return _explain_multiple_runs(searches, fit, analysis, executor, log)
        run = _load_run(searches[0], fit)
        options = parse_fit_options(fit, run)
        explainers = fit_objectives(run, options | Options(executor=executor))
        results = [
            _explain_objective(explainer, options, analysis, has_figures, log)
            for explainer in explainers
        ]
        return add_tradeoff(merge_objectives(results), explainers)


def pair_searches(sources: Sequence[str], studies: Sequence[str]) -> list[Search]:
    """Pair `sources` with `studies`; a single source or study is paired with all of the others."""
    count = max(len(sources), len(studies))
    if len(sources) not in (1, count) or len(studies) not in (0, 1, count):
        raise OptionError(
            f"There are {len(sources)} sources and {len(studies)} studies. Give one --study for "
            "all the sources, or one for each."
        )
    return [
        Search(sources[index % len(sources)], studies[index % len(studies)] if studies else None)
        for index in range(count)
    ]


def list_option_files(fit: FitOptions) -> list[str]:
    """Return the paths of the files that the options in `fit` read."""
    return [*filter(_is_json_path, fit.baseline or []), *([str(fit.space)] if fit.space else [])]


def _check_analysis_options(analysis: AnalysisOptions, *, is_multi_run: bool) -> None:
    rule_options = _parse_assignments("--rule-option", analysis.rule_options)
    has_bias_game = GameName.OPTIMIZER_BIAS in (analysis.games or [])
    needs_optimizer = has_bias_game or analysis.optimizer_trials or analysis.optimizer
    if needs_optimizer and analysis.optimizer not in NAMED:
        raise OptionError(f"Optimizer bias needs --optimizer with one of {', '.join(NAMED)}.")
    if "method" in rule_options:
        raise OptionError("Choose the method with --rules, not with --rule-option.")
    RuleOptions.from_keywords(analysis.rules or "refined", rule_options)
    if is_multi_run and (analysis.rules or rule_options or analysis.history):
        raise OptionError("Rules and --history are for one search. Explain each separately.")
    if not is_multi_run and (analysis.aggregate or analysis.normalize):
        raise OptionError("--aggregate and --normalize need several searches. Pass another SOURCE.")


def _explain_objective(
    explainer: Explainer, options: Options, analysis: AnalysisOptions, has_figures: bool, log: Log
) -> Explanation:
    run = explainer.run
    assert run is not None
    trial_count = format_count(len(run.records), "trial")
    log(f"Explaining {describe_objective(run.objective)} over {trial_count}...")
    rule_options = _parse_assignments("--rule-option", analysis.rule_options)
    rules = explainer.rules(analysis.rules or "refined", **rule_options)
    explanation = explainer.explain(games=_list_optional_games(analysis), rules=rules)
    explanation = _add_optimizer_bias(explanation, explainer, analysis)
    if analysis.history:
        snapshot_count = REPLAY_SETTINGS.requested_snapshots
    elif analysis.history is None and has_figures and _is_replayed_by_default(run, explanation):
        snapshot_count = REPLAY_SETTINGS.default_snapshots
    else:
        return explanation
    log("Replaying the search...")
    return replace(explanation, history=history(run, snapshot_count, **options))


def _is_replayed_by_default(run: Run, explanation: Explanation) -> bool:
    return (
        run.is_chronological
        and explanation.trust.level != "none"
        and len(run.records) <= REPLAY_SETTINGS.max_trials
        and len(explanation.tunability.players) <= REPLAY_SETTINGS.max_players
    )


def _explain_multiple_runs(
    searches: Sequence[Search],
    fit: FitOptions,
    analysis: AnalysisOptions,
    executor: Executor | None,
    log: Log,
) -> MultiRunExplanation:
    names, runs = zip(*(load_named_run(search, fit) for search in searches), strict=True)
    explainers = [fit_objectives(run, parse_fit_options(fit, run)) for run in runs]
    results = []
    for group in group_by_objective(explainers):
        log(f"Explaining {len(group)} searches as one...")
        explainer = across(
            group, analysis.aggregate or "mean", normalize=analysis.normalize, executor=executor
        )
        result = explainer.explain(games=_list_optional_games(analysis), names=names)
        results.append(_add_optimizer_bias(result, explainer, analysis))
    return merge_objectives(results)


def _list_optional_games(analysis: AnalysisOptions) -> list[str]:
    names = (game.name.lower() for game in analysis.games or [])
    return [name for name in names if name in OPTIONAL_GAMES]


def _add_optimizer_bias(
    result: _Result, explainer: Explainer | MultiRunExplainer, analysis: AnalysisOptions
) -> _Result:
    if not analysis.optimizer:
        return result
    bias = explainer.optimizer_bias(analysis.optimizer, n_trials=analysis.optimizer_trials)
    return replace(result, games={**result.games, bias.game: bias})


def _load_run(search: Search, fit: FitOptions) -> Run:
    return load(search.source, **parse_read_options(fit, search.study))


def parse_read_options(fit: FitOptions, study: str | None) -> dict[str, Any]:
    """Convert the read flags in `fit`, and `study`, to the keywords of `load`."""
    options = {name: value for name, value in vars(fit).items() if name in READ_OPTION_NAMES}
    for name in filter(options.get, NAME_LIST_OPTION_NAMES):
        options[name] = split_names(options[name])
    return options | {"study": study, "space": _load_space(fit.space) if fit.space else None}


def split_names(entries: Sequence[str]) -> list[str]:
    """Split `entries` at commas. As in a CSV file, a name that contains a comma is quoted."""
    return [name for row in csv.reader(entries, skipinitialspace=True) for name in row]


def load_named_run(search: Search, fit: FitOptions) -> tuple[str, Run]:
    """Return a label for `search`, and its run.

    A URL can contain a password and a path a user name, so the label has neither in full.
    """
    short_path = "" if "://" in search.source else "/".join(Path(search.source).parts[-2:])
    try:
        run = _load_run(search, fit)
    except XboError as error:
        raise OptionError(f"{short_path or 'A storage URL'}: {error}") from error
    return ": ".join(filter(None, [short_path, search.study])) if short_path else run.name, run


def _load_space(path: Path) -> ConfigurationSpace:
    remedy = "Save one with ConfigurationSpace.to_json or to_yaml."
    if (suffix := path.suffix.lower()) not in (".json", ".yaml", ".yml"):
        raise OptionError(f"--space takes a .json or .yaml file, got {str(path)!r}. {remedy}")
    read = ConfigurationSpace.from_json if suffix == ".json" else ConfigurationSpace.from_yaml
    try:
        space = read(path.expanduser())
    except OSError:
        raise
    except Exception as error:  # ConfigSpace and both parsers raise unrelated exception types.
        raise OptionError(f"{str(path)!r} is not a saved space ({error}). {remedy}") from error
    if not len(space):
        raise OptionError(f"{str(path)!r} declares no hyperparameters. {remedy}")
    return space


def parse_fit_options(fit: FitOptions, run: Run) -> Options:
    """Convert `fit` to the Python options for `run`, which was loaded with the read options."""
    return Options(
        objective=None if fit.objective is None else run.objective_index,
        baseline=_parse_baseline(fit.baseline, run.encoding) if fit.baseline else None,
        budget=fit.budget,
        score_bounds=parse_bounds(fit.score_bounds, "--score-bounds ")
        if fit.score_bounds
        else None,
        surrogate=_parse_surrogate(fit.surrogate),
        seed=fit.seed,
    )


def parse_bounds(text: str, prefix: str) -> tuple[float | None, float | None]:
    """Parse `text` as LOW,HIGH, either of which may be empty; it followed the flag `prefix`."""
    try:
        low, high = (
            None if part.strip().lower() in ("", "none") else float(part)
            for part in text.split(",")
        )
    except ValueError:
        raise OptionError(
            f"Expected {prefix}LOW,HIGH, such as '0,1' or '0,', got {text!r}."
        ) from None
    return low, high


def _parse_surrogate(name: str) -> Any:
    if name in SURROGATE_NAMES:
        return name
    from sklearn.utils import all_estimators

    try:
        return dict(all_estimators("regressor"))[name]()
    except (KeyError, TypeError) as error:
        raise OptionError(
            f"There is no surrogate {name!r}. Use {', '.join(SURROGATE_NAMES)}, or a scikit-learn "
            "regressor that needs no arguments, such as ExtraTreesRegressor."
        ) from error


def _parse_baseline(entries: Sequence[str], encoding: Encoding) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for entry in entries:
        # A hyperparameter name may contain "=", so match the longest name in the space.
        if axes := [axis for axis in encoding.axes if entry.startswith(f"{axis.name}=")]:
            axis = max(axes, key=lambda candidate: len(candidate.name))
            config[axis.name] = _parse_axis_value(axis, entry[len(axis.name) + 1 :])
        elif entry.lstrip().startswith("{"):
            config |= _parse_json_object(entry, "--baseline")
        elif _is_json_path(entry):
            config |= _parse_json_object(Path(entry).expanduser().read_bytes(), repr(entry))
        else:
            config |= _parse_assignments("--baseline", [entry])
    return config


def _is_json_path(entry: str) -> bool:
    return entry.lower().endswith(".json")


def _parse_assignments(flag: str, entries: Sequence[str] | None) -> dict[str, Any]:
    pairs = [entry.partition("=") for entry in entries or []]
    if invalid := [name for name, separator, _ in pairs if not separator]:
        raise OptionError(f"{flag} takes NAME=VALUE, got {invalid[0]!r}.")
    return {name: _parse_literal(text) for name, _, text in pairs}


def _parse_json_object(text: str | bytes, origin: str) -> dict[str, Any]:
    remedy = 'Write it like {"learning_rate": 0.01, "optimizer": "adam"}.'
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{origin} is not JSON ({error}). {remedy}") from error
    if not isinstance(document, dict):
        raise OptionError(f"{origin} is not a JSON object. {remedy}")
    return document


def _parse_axis_value(axis: Axis, text: str) -> Any:
    """Prefer the choice that prints as `text`, so that `1` can be a string and `None` a choice."""
    choices = axis.choices if isinstance(axis, ChoiceAxis) else ()
    matches = [choice for choice in choices if str(choice) == text]
    return matches[0] if len(matches) == 1 else _parse_literal(text)


def _parse_literal(text: str) -> Any:
    """Parse `text` as JSON or as a float, or else return it unchanged."""
    for parse in (json.loads, float):
        with suppress(ValueError, RecursionError):
            return parse(text)
    return text
