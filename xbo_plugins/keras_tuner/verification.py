"""Runs verification trials through a tuner's `search` method."""

import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial, TrialStatus

from xbo_adapters.errors import SourceError
from xbo_adapters.sources.keras_tuner import internals
from xbo_adapters.sources.keras_tuner.convert import BUDGET_KEY
from xbo_adapters.sources.keras_tuner.native_space import is_same_value, snap_values
from xbo_adapters.trial import VERIFICATION_TAG
from xbo_plugins._utils.validation import Options
from xbo_plugins.explainer.core import explain
from xbo_plugins.integration.verification import (
    DEFAULT_TRIAL_COUNT,
    TrialSetupError,
    VerificationTrial,
    find_framework_error,
    iter_verification_trials,
)
from xbo_plugins.keras_tuner.detached import (
    choose_trial_id,
    restore_detached_trials,
    save_detached_trial,
)
from xbo_plugins.results.explanation import Explanation

_CHIEF_ADDRESS_VARIABLE = "KERASTUNER_ORACLE_IP"
_INITIAL_HYPERBAND_VALUES = {"tuner/initial_epoch": 0, "tuner/bracket": 0, "tuner/round": 0}
# These modules raise if the arguments of a call do not match, or if the objective is not reported.
_TUNER_MODULES = r"keras_tuner.src.engine.(base_tuner|tuner|tuner_utils|objective|oracle)\.py"
_DEFAULT_FIT_FRAME = r'keras_tuner.src.engine.hypermodel\.py", line \d+, in fit'


def verify(
    tuner: Any, *args: Any, n_trials: int = DEFAULT_TRIAL_COUNT, **kwargs: Any
) -> Explanation:
    """Run the trials that most reduce the uncertainty of the explanation.

    The trials do not count towards `max_trials`, and their `message` starts with
    "xbo_verification". Under Hyperband they train from scratch, for the explained epoch count.
    A reloaded tuner lists them in `oracle.trials` only after `verify`, which may have n_trials=0.

    Args:
        tuner: The tuner of a search that is not currently distributed.
        *args: Passed to `tuner.search`.
        n_trials: Maximum number of trials to add.
        **kwargs: Options of `explain`. All other keywords are passed to `tuner.search`.

    Returns:
        The explanation that includes the new trials.
    """
    if not isinstance(tuner, BaseTuner):
        raise SourceError(
            f"verify runs trials through a tuner, not a {type(tuner).__name__}. Build the tuner "
            "as for the search, with overwrite=False."
        )
    if _CHIEF_ADDRESS_VARIABLE in os.environ:
        raise SourceError(
            "verify runs its trials in one process. After the distributed search, build the tuner "
            f"with overwrite=False where {_CHIEF_ADDRESS_VARIABLE} is not set."
        )
    options: Any = {name: kwargs.pop(name) for name in Options.__annotations__ if name in kwargs}
    requests = iter_verification_trials(
        lambda: tuner, n_trials, adjust_config=partial(_adjust_config, tuner.oracle), **options
    )
    restore_detached_trials(tuner.oracle)
    with _TrialDispatcher(tuner, requests, has_data=bool(args) or "x" in kwargs).patch_oracle():
        tuner.search(*args, **kwargs)
    return explain(tuner, **options)


def _adjust_config(oracle: Any, config: dict[str, Any]) -> dict[str, Any]:
    """Replace the values of `config` that `oracle` could not have drawn by the nearest ones."""
    snapped = snap_values(oracle.hyperparameters, config)
    return {
        name: value if is_same_value(value, snapped.get(name, value)) else snapped[name]
        for name, value in config.items()
    }


class _TrialDispatcher:
    """Creates and ends verification trials, bypassing the oracle's strategy and bookkeeping.

    Args:
        tuner: Runs the trials.
        requests: The trials to run.
        has_data: Whether the arguments of `search` contain training data.
    """

    def __init__(self, tuner: Any, requests: Iterator[VerificationTrial], has_data: bool) -> None:
        self._tuner, self._oracle, self._requests = tuner, tuner.oracle, requests
        self._has_data, self._has_succeeded = has_data, False
        self._running_trial: Trial | None = None

    @contextmanager
    def patch_oracle(self) -> Iterator[None]:
        attributes = vars(self._oracle)
        overrides = {"create_trial": self._create_trial, "end_trial": self._end_trial}
        overrides |= internals.build_trial_file_override(self._oracle)
        originals = {name: attributes[name] for name in overrides if name in attributes}
        attributes.update(overrides)
        try:
            yield
        finally:
            for name in overrides:
                del attributes[name]
            attributes.update(originals)
            self._discard_running_trial()

    def _create_trial(self, _tuner_id: str) -> Trial:
        space, request = self._oracle.get_space(), next(self._requests, None)
        if request is None:
            return Trial(space, status=TrialStatus.STOPPED)
        space.values = snap_values(space, request.config)
        if request.budget is not None:
            space.values |= {BUDGET_KEY: round(request.budget), **_INITIAL_HYPERBAND_VALUES}
        trial = Trial(space, choose_trial_id(self._tuner), TrialStatus.RUNNING, VERIFICATION_TAG)
        self._running_trial = self._oracle.trials[trial.trial_id] = trial
        internals.display_trial_start(self._oracle, trial)
        return trial

    def _end_trial(self, trial: Trial) -> None:
        if trial.status == TrialStatus.INVALID and not self._has_succeeded:
            self._check_search_arguments(trial.message)
        if trial.message != VERIFICATION_TAG:  # A failure replaces it with the traceback.
            trial.message = f"{VERIFICATION_TAG}\n{trial.message}"
        if trial.status == TrialStatus.COMPLETED:
            self._oracle.score_trial(trial)
        if trial.status != TrialStatus.COMPLETED or math.isnan(trial.score):
            trial.status = TrialStatus.FAILED
        self._has_succeeded |= trial.status == TrialStatus.COMPLETED
        save_detached_trial(self._tuner, trial)
        self._running_trial = None
        internals.display_trial_end(self._oracle, trial)

    def _check_search_arguments(self, traceback: str) -> None:
        """Raise TrialSetupError if `traceback` shows that the trial was called incorrectly."""
        if error := find_framework_error(traceback, _TUNER_MODULES):
            self._discard_running_trial()
            raise TrialSetupError(error)
        if not self._has_data and re.search(_DEFAULT_FIT_FRAME, traceback):
            self._discard_running_trial()
            raise TrialSetupError("model.fit received no data; pass verify that of tuner.search.")

    def _discard_running_trial(self) -> None:
        trial, self._running_trial = self._running_trial, None
        if trial:
            del self._oracle.trials[trial.trial_id]
            shutil.rmtree(self._tuner.get_trial_dir(trial.trial_id), ignore_errors=True)
