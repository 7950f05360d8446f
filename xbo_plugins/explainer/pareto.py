"""`explain_pareto`: reads each objective of a search, and explains their trade-off."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from xbo_adapters.errors import OptionError
from xbo_adapters.run import Run
from xbo_adapters.sources import detect_source, load
from xbo_plugins._utils.validation import Options, check_options, split_options
from xbo_plugins.explainer.core import Explainer
from xbo_plugins.pareto.analysis import ParetoAnalysis
from xbo_plugins.results.pareto import ParetoExplanation
from xbo_plugins.surrogates.fitting import get_family

Directions = Sequence[str | None] | Mapping[str, str]


def explain_pareto(
    source: Any,
    *,
    objectives: Sequence[str | int] | None = None,
    directions: Directions | None = None,
    **options: Unpack[Options],
) -> ParetoExplanation:
    """Explain what one objective costs in another.

    Args:
        source: See `Explainer`.
        objectives: Names or indices of the search's objectives, "duration", or names of recorded
            metrics; by default the search's own. A single one is paired with the search's first.
        directions: "minimize" or "maximize" for each of `objectives`, or by name. None or an
            omitted name takes the direction that the source records.
        **options: See `Explainer`, except `objective` and `direction`. `score_bounds` applies to
            the first objective.

    Raises:
        OptionError: If there are fewer than two distinct objectives, or a direction is missing.
    """
    check_options(options)
    read_options, fit_options = split_options(options)
    for name in ("objective", "direction"):
        if read_options.pop(name, None) is not None:
            raise OptionError(f"explain_pareto takes a list of {name}s, not the option {name}.")
    if get_family(options.get("surrogate", "auto")).requires_live_source:
        raise OptionError("A trade-off needs a model of each objective. Omit surrogate=.")
    return explain_runs(load_objectives(source, objectives, directions, read_options), fit_options)


def explain_runs(runs: Sequence[Run], fit_options: Mapping[str, Any]) -> ParetoExplanation:
    """Explain the trade-off of `runs`, from `load_objectives`, with `Explainer`'s `fit_options`."""
    first = Explainer(runs[0], **fit_options)
    fit_options = {**fit_options, "budget": first.budget, "score_bounds": None}
    explainers = [first, *(Explainer(run, **fit_options) for run in runs[1:])]
    return ParetoAnalysis([explainer.estimator for explainer in explainers]).explain()


def load_objectives(
    source: Any,
    objectives: Sequence[str | int] | None,
    directions: Directions | None,
    read_options: Mapping[str, Any],
) -> list[Run]:
    """Read one run for each objective, all in one space.

    Args:
        source: See `Explainer`.
        objectives: See `explain_pareto`.
        directions: See `explain_pareto`.
        read_options: The keywords of `load`, without `objective` and `direction`.
    """
    keys = _to_list(objectives, "objectives")
    if not keys:
        try:
            source, read_options = load(source, **read_options), {}
        except OptionError as error:
            if "objective=" not in str(error) and "direction=" not in str(error):
                raise
            raise OptionError(
                "The source does not record its objectives and their directions. Name them, in "
                "the form objectives=['accuracy', 'seconds'] directions=['maximize', 'minimize']."
            ) from error
        keys = [objective.name for objective in source.objectives]
        if len(keys) < 2:
            raise OptionError(
                f"The search has only the objective {keys[0]!r}. Name a second one, such as "
                f"objectives={[keys[0], 'duration']!r}; any recorded metric will do."
            )
    requests = list(zip(keys, _align_directions(directions, keys), strict=True))
    if len(requests) == 1:
        requests.insert(0, (None, None))
    is_table = not isinstance(source, Run) and detect_source(source)[0].has_columns
    runs = []
    for key, direction in requests:
        options = {**read_options, "objective": key, "direction": direction}
        if is_table:  # Otherwise one objective's column could be a hyperparameter of another.
            others = [name for name in keys if name != key and not str(name).isdigit()]
            ignored = _to_list(options.get("ignore_columns"), "ignore_columns")
            options["ignore_columns"] = [*ignored, *others]
            options["direction"] = direction or ("minimize" if key == "duration" else None)
        try:
            runs.append(load(source, **options))
        except OptionError as error:
            if key is None or direction is not None or "direction=" not in str(error):
                raise
            # The reader's remedy names the option of `load`, which has a single objective.
            examples = [known or "minimize" for known in _align_directions(directions, keys)]
            raise OptionError(
                f"The source does not say whether a higher or a lower {key!r} is better. Give "
                f"'minimize' or 'maximize' for each of {keys}, in the form directions={examples}."
            ) from error
    if len(set(names := [run.objective for run in runs])) < len(runs):
        raise OptionError(f"A trade-off needs distinct objectives, got {names}. Name another one.")
    return [_adopt_space(run, runs[0]) for run in runs]


def _adopt_space(run: Run, reference: Run) -> Run:
    """Return `run` with the space, defaults and configurations of `reference`.

    An inferred space depends on which trials have a value, and a live search can grow between
    two reads.
    """
    if run.space is reference.space:
        return run
    configs = {trial.id: trial.config for trial in reference.records}
    has_unique_ids = len(configs) == len(reference.records)
    records = tuple(
        replace(trial, config=configs[trial.id]) if has_unique_ids else trial
        for trial in run.records
        if trial.id in configs
    )
    return replace(run, space=reference.space, records=records, defaults=reference.defaults)


def _align_directions(directions: Directions | None, keys: list[Any]) -> list[Any]:
    """Return one direction or None for each of the objectives `keys`."""
    if isinstance(directions, Mapping):
        if unknown := [name for name in directions if name not in keys]:
            raise OptionError(f"directions names {unknown}, but the objectives are {keys}.")
        return [directions.get(key) for key in keys]
    aligned = _to_list(directions, "directions") or [None] * len(keys)
    if len(aligned) != len(keys):
        raise OptionError(f"Give one direction for each of the objectives {keys}, got {aligned}.")
    return aligned


def _to_list(value: Any, name: str) -> list[Any]:
    if value is None or isinstance(value, str):
        return [] if value is None else [value]
    try:
        return list(value)
    except TypeError:
        raise OptionError(f"{name} must be a list, got {value!r}.") from None
