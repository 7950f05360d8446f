"""Reads the JSON files of a Ray Tune experiment, without importing Ray or unpickling.

The state file lists the trials with their statuses, and is rewritten every few seconds. Each trial
directory has the configuration and a log of results. Either kind of file may be missing.
"""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from pyarrow import fs

from xbo_adapters.errors import (
    OptionError,
    SeveralStudiesError,
    SourceError,
    check_size,
    wrap_parse_errors,
)
from xbo_adapters.objective import Direction
from xbo_adapters.sources._files import parse_json
from xbo_adapters.sources.ray_tune import (
    CONFIG_FILE,
    RESULT_FILE,
    STATE_PATTERN,
    internals,
    is_experiment_directory,
)

ITERATION = "training_iteration"
TOTAL_TIME = "time_total_s"
# The objective that means `TOTAL_TIME`, unless the trials report a metric of this name.
DURATION = "duration"

_DIRECTIONS: dict[str, Direction] = {"min": "minimize", "max": "maximize"}
_PICKLE_TYPE = "CLOUDPICKLE_FALLBACK"
# The other values of a trial's state are large, and most are pickles.
_STATE_KEYS = (
    *("trial_id", "status", "start_time", "relative_logdir", "logdir", "experiment_tag"),
    *("config", "evaluated_params", "stopping_criterion", "last_result"),
)


@dataclass
class StoredTrial:
    """One trial, without Ray's classes.

    Attributes:
        id: Ray's trial ID, or the name of the directory if no file has it.
        config: The nested configuration.
        state: The trial's entry in the state file; empty if there is none.
        has_error_file: Whether some attempt of the trial raised an exception.
        curve: The values of the requested metric, by increasing iteration.
        last_result: The last entry of the log, flattened.
        previous_result: The entry before that.
        start_time: Unix time; infinite if it is unknown.
    """

    id: str
    config: dict[str, Any]
    state: dict[str, Any]
    has_error_file: bool = False
    curve: dict[int, float] = field(default_factory=dict)
    last_result: dict[str, Any] = field(default_factory=dict)
    previous_result: dict[str, Any] = field(default_factory=dict)
    start_time: float = math.inf

    @property
    def iteration_count(self) -> int:
        """The number of results that the trial reported."""
        return int(self.last_result.get(ITERATION, 0))


@dataclass
class Experiment:
    """An experiment's location and state file.

    Attributes:
        filesystem: The PyArrow filesystem that stores the experiment.
        path: The experiment directory in `filesystem`.
        states: Maps the name of each trial's directory to its entry in the state file.
        excluded_names: The trial directories of other searches that used the same directory.
        metric: The metric of `TuneConfig`, if one was given.
        direction: Its direction, which Ray stores only in a pickle and in live objects.
        has_plateau_stopper: Whether trials were stopped once their metric converged.
        metric_names: The numbers that `read_trials` found in the results.
    """

    filesystem: Any
    path: PurePosixPath
    states: dict[str, dict[str, Any]] = field(default_factory=dict)
    excluded_names: set[str] = field(default_factory=set)
    metric: str | None = None
    direction: Direction | None = None
    has_plateau_stopper: bool = False
    metric_names: set[str] = field(default_factory=set)

    def list_names(self, *parts: str) -> list[str]:
        """Return the sorted names in the subdirectory `parts`; none if it does not exist."""
        selector = fs.FileSelector(str(self.path.joinpath(*parts)), allow_not_found=True)
        with suppress(NotADirectoryError):
            return sorted(info.base_name for info in self.filesystem.get_file_info(selector))
        return []

    def read_bytes(self, *parts: str) -> bytes:
        """Return the content of the file at the relative path `parts`."""
        with self.filesystem.open_input_stream(str(self.path.joinpath(*parts))) as stream:
            return bytes(stream.read())

    def parse_json(self, content: bytes, *parts: str) -> Any:
        """Parse `content`, from the file at the relative path `parts`."""
        return parse_json(content, str(self.path.joinpath(*parts)))


def open_experiment(source: Any, study: str | None) -> Experiment:
    """Locate an experiment and read its state file.

    Args:
        source: A live result object, or the `Path` of a state file, of an experiment directory or
            of its parent.
        study: Selects among the experiments in a parent directory.
    """
    if isinstance(source, Path):
        directory = _locate_directory(source, study).resolve()
        experiment = Experiment(fs.LocalFileSystem(), PurePosixPath(directory.as_posix()))
        _read_states(experiment, file_name=None if source.is_dir() else source.name)
        return experiment
    analysis = internals.get_analysis(source)
    path = PurePosixPath(analysis.experiment_path)
    experiment = Experiment(internals.get_filesystem(analysis), path)
    if not experiment.list_names():
        raise SourceError(
            f"The experiment directory {str(path)!r} no longer exists. Restore it, or pass "
            "results.get_dataframe(), which has only the last result of each trial."
        )
    _read_states(experiment, trial_ids={trial.trial_id for trial in analysis.trials})
    experiment.metric = analysis.default_metric or experiment.metric
    experiment.direction = _DIRECTIONS.get(analysis.default_mode)
    return experiment


def _locate_directory(path: Path, study: str | None) -> Path:
    if not path.is_dir():
        return path.parent
    if is_experiment_directory(path):
        return path
    names = sorted(child.name for child in path.glob("*/") if is_experiment_directory(child))
    if study is None and len(names) > 1:
        raise SeveralStudiesError(names)
    if study not in (None, *names):
        raise OptionError(f"There is no study {study!r}. Use one of {names!r}.")
    return path / (study or names[0])


def _read_states(
    experiment: Experiment, *, file_name: str | None = None, trial_ids: set[str] | None = None
) -> None:
    """Read the state file `file_name`, or the newest that has `trial_ids`, or the newest."""
    for name in experiment.list_names():  # The names end with their creation time.
        if not fnmatch(name, STATE_PATTERN):
            continue
        with wrap_parse_errors(repr(str(experiment.path / name))):
            content = experiment.parse_json(experiment.read_bytes(name), name)
            entries = content["trial_data" if "trial_data" in content else "checkpoints"]
            states = {_get_directory_name(state): state for state in map(_parse_state, entries)}
            experiment.excluded_names.update(states)
            known_ids = {state["trial_id"] for state in states.values()}
            if file_name in (None, name) and (trial_ids is None or trial_ids & known_ids):
                runner = content["runner_data"]
                metric, stopper = runner.get("_metric"), runner.get("_stopper") or {}
                experiment.states = states
                experiment.metric = metric if isinstance(metric, str) else None
                # The stopper is a hexadecimal pickle, which is only searched for a class name.
                experiment.has_plateau_stopper = b"TrialPlateauStopper".hex() in str(stopper)
    experiment.excluded_names.difference_update(experiment.states)


def _parse_state(entry: Any) -> dict[str, Any]:
    """Parse a trial's entry: two JSON strings, or in older versions one string or an object."""
    state: dict[str, Any] = {}
    for part in entry if isinstance(entry, list) else [entry]:
        state |= json.loads(part) if isinstance(part, str) else part
    return {key: state[key] for key in _STATE_KEYS if state.get(key) is not None}


def _get_directory_name(state: Mapping[str, Any]) -> str:
    path = state.get("relative_logdir") or state.get("logdir") or state["trial_id"]
    return PureWindowsPath(path).name  # This class splits at both kinds of separator.


def read_trials(experiment: Experiment, metric: str | None) -> list[StoredTrial]:
    """Read the trials in the order in which they started, with the learning curves of `metric`."""
    names = sorted({*experiment.list_names(), *experiment.states} - experiment.excluded_names)
    trials: list[StoredTrial] = []
    for name in names:
        files, state = experiment.list_names(name), experiment.states.get(name, {})
        if state or CONFIG_FILE in files:
            check_size(trial_count=len(trials) + 1)
            with wrap_parse_errors(f"The trial {str(experiment.path / name)!r}"):
                trials.append(_read_trial(experiment, name, files, metric))
    return sorted(trials, key=lambda trial: trial.start_time)


def _read_trial(
    experiment: Experiment, name: str, files: list[str], metric: str | None
) -> StoredTrial:
    """Read the trial whose directory `name` contains `files`."""
    state = experiment.states.get(name, {})
    config = state.get("config", {})
    # Ray truncates the file before it writes a configuration.
    if CONFIG_FILE in files and (content := experiment.read_bytes(name, CONFIG_FILE)):
        config = experiment.parse_json(content, name, CONFIG_FILE)
    trial = StoredTrial(name, dict(config.items()), state, "error.txt" in files)
    for index, result in enumerate(_iter_results(experiment, name, files)):
        result = flatten_dict({key: value for key, value in result.items() if key != "config"})
        iteration = int(result.setdefault(ITERATION, index + 1))
        # Ray writes a NumPy NaN as the string "null".
        numbers = {
            key: math.nan if value == "null" else float(value)
            for key, value in result.items()
            if isinstance(value, int | float) or value == "null"
        }
        # A retry repeats the iterations since its last checkpoint.
        while trial.curve and next(reversed(trial.curve)) >= iteration:
            trial.curve.popitem()
        if metric == DURATION and TOTAL_TIME in numbers and DURATION not in numbers:
            trial.curve[iteration] = numbers[TOTAL_TIME]
        elif metric in numbers:
            trial.curve[iteration] = numbers[metric]
        if not index and "timestamp" in numbers:
            trial.start_time = numbers["timestamp"] - numbers.get(TOTAL_TIME, 0)
        experiment.metric_names.update(numbers)
        trial.previous_result, trial.last_result = trial.last_result, result
    trial.id = str(state.get("trial_id") or trial.last_result.get("trial_id") or name)
    trial.start_time = float(state.get("start_time", trial.start_time))
    return trial


def _iter_results(experiment: Experiment, name: str, files: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the results of the trial `name`: its log, and then a newer one in the state file."""
    content = experiment.read_bytes(name, RESULT_FILE) if RESULT_FILE in files else b""
    *lines, unterminated = content.split(b"\n")
    with suppress(ValueError):  # A running trial may have written only a part of its last line.
        json.loads(unterminated)
        lines.append(unterminated)
    result = {}
    for line in filter(bytes.strip, lines):
        result = experiment.parse_json(line, name, RESULT_FILE)
        yield result
    latest = experiment.states.get(name, {}).get("last_result", {})
    if latest.get(ITERATION, 0) > result.get(ITERATION, 0):
        yield latest


def flatten_dict(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Join the keys of `nested` with "/", as Ray does, after `prefix`. Pickles are omitted."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if not isinstance(value, dict):
            flat[f"{prefix}{key}"] = value
        elif value.get("_type") != _PICKLE_TYPE:
            flat |= flatten_dict(value, f"{prefix}{key}/")
    return flat
