"""Stores the explanation of a Keras Tuner search in its project directory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xbo_adapters.sources.keras_tuner import SOURCE
from xbo_plugins.integration.store import DirectoryStore, Writer, load_logged_explanation

if TYPE_CHECKING:
    from xbo_plugins.results.explanation import Explanation


def logged(source: Any, *, study: str | None = None) -> "Explanation":
    """Load the explanation that `attach` last logged. Nothing is computed.

    Args:
        source: A tuner or a project directory.
        study: Selects a project if the directory contains several.
    """
    return load_logged_explanation(getattr(source, "project_dir", source), SOURCE, study)


def count_ended_trials(oracle: Any) -> int:
    """Return the number of trials of `oracle` that are not running."""
    return len(oracle.trials) - len(oracle.ongoing_trials)


class ProjectStore(DirectoryStore):
    """The result store of a tuner.

    Attributes:
        tensorboard_directory: `log_dir` of the search's TensorBoard callback, if it has one.
    """

    tensorboard_directory: str | None = None

    def count_finished_trials(self) -> int:
        """See `ResultStore.count_finished_trials`."""
        return count_ended_trials(self.source.oracle)

    def get_writers(self) -> Sequence[Writer]:
        """See `ResultStore.get_writers`."""
        return [*super().get_writers(), self._write_tensorboard_events]

    def _write_tensorboard_events(self, explanation: "Explanation") -> None:
        if self.tensorboard_directory:
            from xbo_plugins.keras_tuner.tensorboard import write_events

            write_events(explanation, self.tensorboard_directory)
