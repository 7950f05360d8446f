"""Explains an Optuna study as it runs."""

import random
from contextlib import suppress
from typing import Any, Unpack

import optuna
from optuna.trial import FrozenTrial

from xbo_adapters.errors import OptionError
from xbo_adapters.sources.optuna.internals import get_frozen_trial
from xbo_plugins._utils.validation import Options
from xbo_plugins.integration.callback import BaseCallback
from xbo_plugins.integration.store import PathLike
from xbo_plugins.optuna.store import StudyStore

# Importing `rich.style` draws once from the global generator, and an update imports it through
# scikit-learn, which would shift a seeded objective's draws. Importing it here, before the search
# starts, lets that one draw be undone with certainty.
_random_state = random.getstate()
with suppress(ImportError):
    import rich.style  # noqa: F401
random.setstate(_random_state)


class ExplainCallback(BaseCallback):
    """Pass it in `optimize`'s `callbacks`, or call `callback(study, study.tell(trial, value))`.

    It logs to the study, and to optuna-dashboard if that is installed. Optuna has no end-of-study
    hook, so the final explanation is logged on leaving a `with` block, on reading `explanation`,
    or else at interpreter exit.

    Args:
        every: Trials between updates. By default, updates take at most 5% of the search time.
        folder: Output directory for explanation.json and report.html.
        artifact_store: A store from `optuna.artifacts` that receives the same two files.
        **options: The options of `Explainer`. Without `objective`, all objectives are explained.
    """

    def __init__(
        self,
        *,
        every: int | None = None,
        folder: PathLike | None = None,
        artifact_store: Any = None,
        **options: Unpack[Options],
    ) -> None:
        if artifact_store is not None and not hasattr(artifact_store, "open_reader"):
            raise OptionError(
                f"artifact_store must be a store from optuna.artifacts, got {artifact_store!r}. "
                "For a path, use folder=."
            )
        super().__init__(every=every, folder=folder, **options)
        self._artifact_store = artifact_store

    def __call__(self, study: optuna.Study, trial: FrozenTrial) -> None:
        """Record that `trial` of `study` has finished, and update the explanation if due."""
        with self._error_handler.suppress("read the finished trial"):
            if not isinstance(trial, FrozenTrial):  # The live trial that `study.ask` returned.
                trial = get_frozen_trial(study, trial)
            seconds = trial.duration.total_seconds() if trial.duration else 0.0
            self._on_trial_end(study, trial.number + 1, seconds)

    def _create_store(self, source: Any) -> StudyStore:
        return StudyStore(source, self._output_directory, self._artifact_store)
