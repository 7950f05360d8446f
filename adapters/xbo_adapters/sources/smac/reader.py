"""Reads a SMAC run history and its space, live or in any saved layout, into a `Run`."""

import copy
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ConfigSpace import ConfigurationSpace
from ConfigSpace.hyperparameters import FloatHyperparameter

from xbo_adapters.errors import SourceError, check_size, wrap_parse_errors
from xbo_adapters.inference.space import check_space_covers_trials, get_declared_defaults
from xbo_adapters.objective import Objective
from xbo_adapters.request import ReadOptions
from xbo_adapters.run import Run
from xbo_adapters.sources._files import check_stored_space, read_json
from xbo_adapters.sources.smac import RUN_HISTORY_FILE
from xbo_adapters.sources.smac.capping import CappingPolicy, find_capped_rows
from xbo_adapters.sources.smac.internals import get_scenario
from xbo_adapters.sources.smac.rows import TrialRow, parse_row, select_measurement
from xbo_adapters.space.values import Config, to_builtin
from xbo_adapters.trial import Status, Trial

_RENAMED_FIELDS = {"default": "default_value", "probabilities": "weights"}

# ConfigSpace rounds bounds to 13 decimal places, which can leave a value just outside them.
_CONFIGSPACE_BOUND_PRECISION = 1e-13


@dataclass(frozen=True)
class RunHistoryData:
    """The state of a search, independent of the SMAC version.

    Attributes:
        name: Run name; empty if the user gave none.
        space: The search space.
        objectives: Objective names; empty if the scenario is unavailable.
        configs: Configurations by id.
        rows: Trials in the order of the run history.
        capping: None unless the target function received cutoffs.
    """

    name: str
    space: ConfigurationSpace
    objectives: tuple[str, ...]
    configs: dict[int, Config]
    rows: list[TrialRow]
    capping: CappingPolicy | None


def read_live_history(source: Any, space: ConfigurationSpace | None) -> RunHistoryData:
    """Read a live search.

    Args:
        source: A facade, the `SMBO` optimizer that callbacks receive, or a `RunHistory`.
        space: Replaces the search's space unless None.
    """
    runhistory = getattr(source, "runhistory", source)
    if not hasattr(runhistory, "ids_config"):
        raise SourceError(
            f"A SMAC {type(source).__name__} contains no trials. Pass the facade, its runhistory "
            "or its output directory."
        )
    check_size(trial_count=len(runhistory))
    rows = [parse_row(vars(key) | vars(value)) for key, value in list(runhistory.items())]
    configurations = dict(runhistory.ids_config)
    scenario = None if source is runhistory else get_scenario(source)
    if space is None:
        if scenario is None and not configurations:
            raise SourceError("The run history has no trials. Run some trials first.")
        # A copy, because sampling from SMAC's space would advance the random state of its search.
        space = copy.deepcopy(
            scenario.configspace if scenario else next(iter(configurations.values())).config_space
        )
    configs: dict[int, Config] = {key: dict(config) for key, config in configurations.items()}
    fields = vars(scenario) if scenario else {}
    name, objectives = _parse_scenario(fields)
    capping = _parse_capping(fields, lambda: map(vars, source.intensifier.trajectory))
    return RunHistoryData(name, space, objectives, configs, rows, capping)


def read_saved_history(directory: Path, space: ConfigurationSpace | None) -> RunHistoryData:
    """Read a saved search.

    Args:
        directory: The directory that contains runhistory.json.
        space: Replaces the saved space unless None.
    """
    with wrap_parse_errors(repr(str(directory / RUN_HISTORY_FILE))):
        saved = read_json(directory / RUN_HISTORY_FILE)
        check_size(trial_count=len(saved["data"]))
        rows = [parse_row(entry) for entry in saved["data"]]
        configs: dict[int, Config] = {
            row.config_id: dict(saved["configs"][str(row.config_id)]) for row in rows
        }
    name, objectives = _read_scenario(directory)
    space = _read_space(directory, configs.values()) if space is None else space
    directory_name = directory.resolve().name
    name = name or ("" if directory_name.isdecimal() else directory_name)  # A number is the seed.
    return RunHistoryData(name, space, objectives, configs, rows, _read_capping(directory))


def _read_capping(directory: Path) -> CappingPolicy | None:
    scenario_file, file = directory / "scenario.json", directory / "intensifier.json"
    if not scenario_file.is_file():
        return None
    with wrap_parse_errors(repr(str(file))):
        return _parse_capping(read_json(scenario_file), lambda: read_json(file)["trajectory"])


def _parse_capping(
    scenario: dict[str, Any], read_trajectory: Callable[[], Iterable[dict[str, Any]]]
) -> CappingPolicy | None:
    """Return the policy of the `scenario` fields, reading the trajectory only if there is one."""
    cutoff = scenario.get("runtime_cutoff")
    intensifier_settings = scenario.get("_meta", {}).get("intensifier", {})
    is_successive_halving = "eta" in intensifier_settings  # It passes no cutoffs.
    if is_successive_halving or (cutoff is None and not scenario.get("adaptive_capping")):
        return None
    return CappingPolicy(
        math.inf if cutoff is None else float(cutoff),
        float(scenario.get("adaptive_capping_slackfactor") or 1),
        [(int(item["trial"]), int(item["config_ids"][0])) for item in read_trajectory()],
    )


def _read_scenario(directory: Path) -> tuple[str, tuple[str, ...]]:
    """Return the run name and the objective names; each is empty if it was not saved."""
    if (file := directory / "scenario.json").is_file():
        with wrap_parse_errors(repr(str(file))):
            return _parse_scenario(read_json(file))
    if (file := directory / "scenario.txt").is_file():
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        settings = dict(re.findall(r"^(\w+) *= *(.*?)\s*$", text, re.MULTILINE))
        if settings.get("run_obj") == "runtime":
            return "", ("runtime",)
        names = [name.strip(" []'\"") for name in settings.get("multi_objectives", "").split(",")]
        return "", tuple(filter(None, names))
    return "", ()


def _parse_scenario(fields: dict[str, Any]) -> tuple[str, tuple[str, ...]]:
    name, objectives = fields.get("name"), fields.get("objectives", [])
    # SMAC names a scenario by a hash if the user did not name it.
    name = "" if name is None or re.fullmatch("[0-9a-f]{32}", name) else name
    return name, (objectives,) if isinstance(objectives, str) else tuple(map(str, objectives))


def _read_space(directory: Path, configs: Collection[Config]) -> ConfigurationSpace:
    """Read the saved space. `configs` determine the range of unbounded hyperparameters."""
    if (file := directory / "configspace.json").is_file():
        with wrap_parse_errors(repr(str(file))):
            return _parse_json_space(read_json(file), configs)
    for file in sorted(directory.glob("*.pcs")):
        with wrap_parse_errors(repr(str(file))):
            return _parse_pcs_space(file.read_text(encoding="utf-8-sig").splitlines())
    raise SourceError(
        f"{str(directory)!r} has no configspace.json. Copy it there from SMAC's output directory, "
        "or pass the ConfigurationSpace as space=."
    )


def _parse_json_space(saved: dict[str, Any], configs: Collection[Config]) -> ConfigurationSpace:
    check_size(hyperparameter_count=len(saved["hyperparameters"]))
    return ConfigurationSpace.from_serialized_dict(
        {
            "name": None if saved.get("name") is None else str(saved["name"]),
            "hyperparameters": [_upgrade_entry(e, configs) for e in saved["hyperparameters"]],
            "conditions": [_restore_tuples(entry) for entry in saved.get("conditions", [])],
            "forbiddens": [_restore_tuples(entry) for entry in saved.get("forbiddens", [])],
        }
    )


def _upgrade_entry(saved: dict[str, Any], configs: Collection[Config]) -> dict[str, Any]:
    """Convert one serialized hyperparameter to the layout of ConfigSpace 1."""
    entry = {_RENAMED_FIELDS.get(key, key): value for key, value in _restore_tuples(saved).items()}
    if step := entry.pop("q", None):
        entry["meta"] = {**(entry.get("meta") or {}), "step": step}
    if entry["type"] in ("constant", "unparametrized"):
        entry["type"] = "constant"
        entry.pop("default_value", None)
    if entry["type"].startswith("normal") and entry.get("lower") is None:
        name = entry["name"]
        values = [entry["default_value"], *(config[name] for config in configs if name in config)]
        low, high = min(values), max(values)
        del entry["mu"], entry["sigma"]
        uniform_type = entry["type"].replace("normal", "uniform")
        entry |= {"type": uniform_type, "lower": low, "upper": high if high > low else low + 1}
    return entry


def _restore_tuples(saved: dict[str, Any]) -> dict[str, Any]:
    """Convert choices that JSON stored as lists, such as (64, 32), back to tuples."""
    entry = dict(saved)
    for key, value in saved.items():
        if key in ("conditions", "clauses"):
            entry[key] = [_restore_tuples(part) for part in value]
        elif key in ("choices", "sequence", "values"):
            entry[key] = [to_builtin(item) for item in value]
        elif key in ("value", "default", "default_value"):
            entry[key] = to_builtin(value)
    return entry


def _parse_pcs_space(lines: list[str]) -> ConfigurationSpace:
    """Parse the text format of SMAC 0.x, which has two dialects."""
    with warnings.catch_warnings(action="ignore"):  # ConfigSpace has deprecated both.
        from ConfigSpace.read_and_write import pcs, pcs_new

        for dialect in (pcs_new, pcs):
            with suppress(NotImplementedError):  # Raised for a line that it cannot parse.
                return dialect.read(lines)
    raise ValueError("it is in neither PCS dialect")


def read_run(source: Any, options: ReadOptions) -> Run:
    """Read a SMAC search.

    Args:
        source: A facade, an `SMBO` optimizer, a `RunHistory`, or the `Path` of a run's directory.
        options: Read options.

    Returns:
        The run, with one minimized objective per cost, or with the other recorded number that
        `options.objective` names.
    """
    read_history = read_saved_history if isinstance(source, Path) else read_live_history
    history, notes = _censor_capped_rows(read_history(source, options.space))
    space = history.space
    with wrap_parse_errors("The run history"):
        configs = {key: _normalize_config(config, space) for key, config in history.configs.items()}
    objectives, trial_values = _select_objectives(history, options)
    records = tuple(
        Trial(
            str(index),
            configs[row.config_id],
            row.status,
            values,
            row.budget,
            row.instance,
            row.is_verification,
            is_censored=row.status is Status.PRUNED,
        )
        for index, (row, values) in enumerate(zip(history.rows, trial_values, strict=True))
    )
    defaults = get_declared_defaults(space)
    run = Run(space, records, objectives, "smac", history.name, defaults, notes=notes)
    if options.space is None:
        check_stored_space(run)
    else:
        check_space_covers_trials(space, records)
    return run


def _censor_capped_rows(history: RunHistoryData) -> tuple[RunHistoryData, tuple[str, ...]]:
    """Mark the rows that ended at their cutoff as pruned, and return a note if there are any."""
    indices = find_capped_rows(history.rows, history.capping) if history.capping else []
    if not indices:
        return history, ()
    rows = list(history.rows)
    for index in indices:
        rows[index] = rows[index]._replace(status=Status.PRUNED, costs=())
    note = (
        f"Adaptive capping stopped {len(indices)} of the trials at their cutoff. SMAC stores these "
        "as successes, but their costs are lower bounds, so they count as pruned."
    )
    return replace(history, rows=rows), (note,)


def _normalize_config(config: Config, space: ConfigurationSpace) -> dict[str, Any]:
    normalized = {}
    for name, stored in config.items():
        value, declared = to_builtin(stored), space.get(name)
        if value is None and declared is not None and not declared.legal_value(None):
            continue  # Old versions wrote None for an inactive hyperparameter.
        if isinstance(declared, FloatHyperparameter) and isinstance(value, float):
            clipped = float(min(max(value, declared.lower), declared.upper))
            value = clipped if abs(clipped - value) <= _CONFIGSPACE_BOUND_PRECISION else value
        normalized[name] = value
    return normalized


def _select_objectives(
    history: RunHistoryData, options: ReadOptions
) -> tuple[tuple[Objective, ...], list[tuple[float, ...]]]:
    """Return the run's objectives, and their values in each row."""
    objectives, requested = _build_objectives(history), options.objective
    names = [objective.name for objective in objectives]
    if not isinstance(requested, str) or requested in names or requested.isdecimal():
        return objectives, [row.costs for row in history.rows]
    objective, values = select_measurement(history.rows, requested, options.direction, names)
    return (objective,), values


def _build_objectives(history: RunHistoryData) -> tuple[Objective, ...]:
    names = history.objectives
    cost_counts = {len(row.costs) for row in history.rows if row.costs}
    if len(cost_counts) > 1:
        raise SourceError(
            f"The trials have different numbers of costs. Restore {RUN_HISTORY_FILE} from a copy."
        )
    count = cost_counts.pop() if cost_counts else len(names) or 1
    if len(names) != count:
        names = ("cost",) if count == 1 else tuple(f"cost_{index}" for index in range(count))
    return tuple(Objective(name, "minimize") for name in names)
