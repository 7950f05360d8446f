"""Explains a Keras Tuner search while it is in progress."""

from functools import wraps
from pathlib import Path
from typing import Any, Unpack

from keras_tuner.engine.base_tuner import BaseTuner

from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.sources.keras_tuner.internals import is_distributed_worker
from xbo_plugins._utils.validation import Options
from xbo_plugins.integration.callback import BaseCallback
from xbo_plugins.integration.store import SUBDIRECTORY, PathLike
from xbo_plugins.keras_tuner.store import ProjectStore, count_ended_trials


def attach(
    tuner: Any,
    *,
    every: int | None = None,
    folder: PathLike | None = None,
    **options: Unpack[Options],
) -> BaseCallback:
    """Explain the tuner's searches as they run, and once more when `search` ends.

    Results also go to TensorBoard if `search` is given that callback. In a distributed search the
    chief computes them and workers do nothing. Attaching again replaces the options.

    Args:
        tuner: Any Keras Tuner tuner.
        every: Number of trials between updates; by default, updates are scheduled by elapsed time.
        folder: Output directory; by default xbo/ in the project directory.
        **options: Options of `explain`.

    Returns:
        The callback, which provides the latest explanation. See `BaseCallback`.
    """
    if not isinstance(tuner, BaseTuner):
        raise SourceError(f"attach takes a Keras Tuner tuner, not a {type(tuner).__name__}.")
    if folder is None and "://" in str(tuner.directory):
        raise OptionError("The project is not on a local disk. Pass a local folder=.")
    callback = _TunerCallback(every=every, folder=folder, **options)
    if not is_distributed_worker(tuner):
        callback.attach_to(tuner)
    return callback


def remove_copied_hooks(tuner: Any) -> None:
    """Detach `tuner`, a shallow copy of a tuner that may be attached, whose oracle is replaced."""
    if vars(tuner).pop("_xbo_attachment", None):
        vars(tuner).pop("search", None)


class _TunerCallback(BaseCallback):
    def attach_to(self, tuner: Any) -> None:
        store = self._get_state(tuner).store
        if not hasattr(tuner, "_xbo_attachment"):
            _install_hooks(tuner)
        tuner._xbo_attachment = self, store

    def _create_store(self, source: Any) -> ProjectStore:
        directory = self._output_directory or Path(source.project_dir).absolute() / SUBDIRECTORY
        return ProjectStore(source, directory, count_ended_trials(source.oracle))


def _install_hooks(tuner: Any) -> None:
    """Wrap `search` and `oracle.end_trial`, because a chief calls none of the tuner's hooks."""
    search, end_trial = tuner.search, tuner.oracle.end_trial

    @wraps(end_trial)
    def end_trial_and_explain(*args: Any, **kwargs: Any) -> Any:
        result = end_trial(*args, **kwargs)
        callback, store = tuner._xbo_attachment
        callback._on_trial_end(tuner, store.count_finished_trials())
        return result

    @wraps(search)
    def search_and_explain(*args: Any, **kwargs: Any) -> Any:
        callback, store = tuner._xbo_attachment
        store.tensorboard_directory = _find_tensorboard_directory(kwargs.get("callbacks"))
        with callback:
            return search(*args, **kwargs)

    tuner.search, tuner.oracle.end_trial = search_and_explain, end_trial_and_explain


def _find_tensorboard_directory(callbacks: Any) -> str | None:
    for callback in callbacks if isinstance(callbacks, list | tuple) else ():
        if any(base.__name__ == "TensorBoard" for base in type(callback).__mro__):
            return str(callback.log_dir)
    return None
