"""Stores the explanation of a SMAC run in its output directory."""

from typing import TYPE_CHECKING, Any

from xbo_adapters.sources.smac import SOURCE
from xbo_plugins.integration.store import DirectoryStore, load_logged_explanation

if TYPE_CHECKING:
    from xbo_plugins.results.explanation import Explanation


def logged(source: Any, *, study: str | None = None) -> "Explanation":
    """Load the explanation that `ExplainCallback` last logged. Nothing is computed.

    Args:
        source: A facade or an output directory.
        study: Selects a run if the directory contains several.
    """
    directory = source.scenario.output_directory if hasattr(source, "scenario") else source
    return load_logged_explanation(directory, SOURCE, study)


class RunStore(DirectoryStore):
    """The result store of an `SMBO` optimizer."""

    def count_finished_trials(self) -> int:
        """See `ResultStore.count_finished_trials`."""
        return self.source.runhistory.finished
