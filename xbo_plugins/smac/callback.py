"""Explains a SMAC run while it is in progress."""

from typing import Any

from smac import Callback
from smac.main.smbo import SMBO
from smac.runhistory import TrialInfo, TrialValue

from xbo_adapters.sources.smac.internals import get_scenario
from xbo_plugins.integration.callback import BaseCallback
from xbo_plugins.integration.store import SUBDIRECTORY
from xbo_plugins.smac.store import RunStore


class ExplainCallback(BaseCallback, Callback):
    """Pass it in a facade's `callbacks`. It writes to the run's output directory, under xbo/.

    `optimize` ends with the final explanation. With ask and tell, use the callback in a `with`
    block, or read its `explanation`. See `BaseCallback` for the options.
    """

    def on_start(self, smbo: SMBO) -> None:
        """See `smac.Callback.on_start`."""
        self._initialize_state(smbo)
        self._scheduler.start_search()

    def on_tell_start(self, smbo: SMBO, info: TrialInfo, value: TrialValue) -> None:
        """See `smac.Callback.on_tell_start`."""
        self._initialize_state(smbo)

    def on_tell_end(self, smbo: SMBO, info: TrialInfo, value: TrialValue) -> None:
        """See `smac.Callback.on_tell_end`."""
        self._on_trial_end(smbo, smbo.runhistory.finished)

    def on_end(self, smbo: SMBO) -> None:
        """See `smac.Callback.on_end`."""
        self.finish()

    def _initialize_state(self, smbo: SMBO) -> None:
        with self._error_handler.suppress("find the run's output directory"):
            self._get_state(smbo)

    def _create_store(self, source: Any) -> RunStore:
        default_directory = get_scenario(source).output_directory.absolute() / SUBDIRECTORY
        directory = self._output_directory or default_directory
        return RunStore(source, directory, source.runhistory.finished)
