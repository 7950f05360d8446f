"""Keeps verification trials in a project without counting them towards its `max_trials`.

An oracle derives its remaining budget and its next trial id from `len(oracle.trials)`, and reloads
every trial.json. A verification trial therefore has its own id range and file name, and is hidden
from a live oracle while that creates or counts trials. It is still ranked by `get_best_trials`.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial

from xbo_adapters.sources.keras_tuner import VERIFICATION_FILE
from xbo_adapters.sources.keras_tuner.internals import read_project_files, write_project_file
from xbo_adapters.sources.keras_tuner.reader import (
    SETTINGS,
    START_INDEX_KEY,
    VERIFICATION_PATTERN,
    is_detached_trial,
)


def load_detached_trials(oracle: Any) -> dict[str, Trial]:
    """Return the saved verification trials of the project of `oracle`, by id."""
    states = read_project_files(oracle, VERIFICATION_PATTERN)
    return {state["trial_id"]: Trial.from_state(state) for state in states}


def restore_detached_trials(oracle: Any) -> None:
    """Add the saved verification trials to `oracle.trials`, and exclude them from its budget."""
    for name in ("create_trial", "remaining_trials"):
        method = getattr(oracle, name)
        if getattr(method, "func", None) is not _call_without_detached_trials:
            setattr(oracle, name, partial(_call_without_detached_trials, oracle, method))
    for trial_id, trial in load_detached_trials(oracle).items():
        oracle.trials.setdefault(trial_id, trial)


def choose_trial_id(tuner: Any) -> str:
    """Return the first verification trial id that has neither a trial nor a directory."""
    return next(
        trial_id
        for trial_id in map(str, count(SETTINGS.first_verification_id))
        if trial_id not in tuner.oracle.trials
        and not Path(tuner.project_dir, f"trial_{trial_id}").exists()
    )


def save_detached_trial(tuner: Any, trial: Trial) -> None:
    """Save the ended verification `trial` next to its checkpoint."""
    start_index = sum(not is_detached_trial(other) for other in tuner.oracle.trials.values())
    state = trial.get_state() | {START_INDEX_KEY: start_index}
    write_project_file(tuner.get_trial_dir(trial.trial_id), VERIFICATION_FILE, state)


def _call_without_detached_trials(
    oracle: Any, method: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    @keras_tuner.synchronized
    def call_method(oracle: Any) -> Any:
        trials = oracle.trials
        hidden = {key: trials.pop(key) for key in list(trials) if is_detached_trial(trials[key])}
        try:
            return method(*args, **kwargs)
        finally:
            trials.update(hidden)

    return call_method(oracle)
