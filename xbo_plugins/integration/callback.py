"""The lifecycle that every framework's callback shares."""

import atexit
import logging
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack

from xbo_adapters.errors import SourceError, XboError
from xbo_adapters.sources import load
from xbo_adapters.trial import Status
from xbo_plugins._utils.validation import Options, check_integer, check_options, split_options
from xbo_plugins.integration.scheduler import UpdateScheduler
from xbo_plugins.integration.store import PathLike, ResultStore, create_output_directory

if TYPE_CHECKING:
    from xbo_plugins.explainer.core import Explainer
    from xbo_plugins.results.explanation import Explanation

_logger = logging.getLogger(__name__)

# Not an instance attribute, so that a callback can be copied and pickled.
_STATE_LOCK = threading.Lock()


class ErrorHandler:
    """Suppresses exceptions, logging each distinct one once. `KeyboardInterrupt` propagates."""

    def __init__(self) -> None:
        self._logged_errors: set[tuple[type, str, int | None]] = set()

    @contextmanager
    def suppress(self, action: str) -> Iterator[None]:
        """Run the enclosed block; `action` completes the warning "could not ..."."""
        try:
            yield
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (key := (type(error), frame.filename, frame.lineno)) not in self._logged_errors:
                self._logged_errors.add(key)
                _logger.warning(
                    "xbo-plugins could not %s; the search is not affected. %s: %s",
                    *(action, type(error).__name__, error),
                    exc_info=not isinstance(error, XboError | OSError),
                )


class CallbackState:
    """The state of one live search: its schedule, its last fits and its latest explanation.

    Args:
        store: The search and the destinations of its explanation.
        scheduler: Decides when to update.
        error_handler: Keeps failures from reaching the search.
        options: The options of `Explainer`.
    """

    def __init__(
        self,
        store: ResultStore,
        scheduler: UpdateScheduler,
        error_handler: ErrorHandler,
        options: Options,
    ) -> None:
        self.store, self._scheduler = store, scheduler
        self.latest: Explanation | None = None
        self._error_handler, self._options = error_handler, options
        self._lock = threading.Lock()
        self._explainers: list[Explainer] = []
        self._final_trial_count: int | None = None
        self._needs_final_update = False

    def record_trial(self, trial_count: int, seconds: float | None) -> None:
        """Account for a trial of duration `seconds`, and update if due at `trial_count` trials."""
        self._final_trial_count = None
        # Without `every`, a worker thread starts its next trial instead of waiting for the lock.
        if not self._lock.acquire(blocking=self._scheduler.every is not None):
            return
        try:
            self._register_exit_handler()
            self._scheduler.record_search_time(seconds)
            if self._scheduler.is_update_due(trial_count):
                with self._scheduler.measure_update(trial_count):
                    self._update_explanation(is_final=False)
        finally:
            self._lock.release()

    def run_final_update(self) -> None:
        """Explain without a warm start, as `explain` does, unless that result is up to date."""
        with self._lock:
            trial_count = self.store.count_finished_trials()
            if trial_count and trial_count != self._final_trial_count:
                self._explainers = []
                with (
                    self._error_handler.suppress("explain the search"),
                    self._scheduler.measure_update(trial_count),
                ):
                    self._update_explanation(is_final=True)
                self._final_trial_count = trial_count
            self._needs_final_update = False
            atexit.unregister(self._handle_exit)

    def _update_explanation(self, is_final: bool) -> None:
        from xbo_plugins.explainer.history import extend_history, list_objective_results
        from xbo_plugins.explainer.objectives import add_tradeoff, fit_objectives, merge_objectives

        try:
            explainers = fit_objectives(self.store.source, self._options, self._explainers)
        except SourceError:
            read_options, _ = split_options(self._options)
            if Status.COMPLETE in load(self.store.source, **read_options).counts:
                raise
            return  # There is nothing to explain until a trial completes.
        results = [
            replace(explainer.explain(), history=(explainer.snapshot(),))
            for explainer in explainers
        ]
        logged = self._read_explanation()
        earlier = [*list_objective_results(logged), *list_objective_results(self.latest)]
        self.latest = merge_objectives([extend_history(result, earlier) for result in results])
        with self._error_handler.suppress("explain the trade-off"):
            self.latest = add_tradeoff(self.latest, explainers)
        self._explainers, trial_count = explainers, _get_trial_count(self.latest)
        # Another process may log a newer result during the computation, or during the write.
        if _get_trial_count(logged) <= trial_count:
            self._write_explanation(self.latest, is_final)
            if (logged := self._read_explanation()) and _get_trial_count(logged) > trial_count:
                self._write_explanation(logged, is_final)

    def _read_explanation(self) -> "Explanation | None":
        with self._error_handler.suppress("read the explanation logged earlier"):
            return self.store.read_explanation()
        return None

    def _write_explanation(self, explanation: "Explanation", is_final: bool) -> None:
        for write in self.store.get_writers():
            with self._error_handler.suppress("log the explanation"):
                write(explanation)
            if not (is_final or self._scheduler.can_write_more()):
                return

    def _register_exit_handler(self) -> None:
        was_registered, self._needs_final_update = self._needs_final_update, True
        if not was_registered and self.store.is_persistent():
            # Deferred libraries import these modules, which fails during interpreter shutdown.
            import concurrent.futures.process
            import concurrent.futures.thread  # noqa: F401

            atexit.register(self._handle_exit)

    def _handle_exit(self) -> None:
        """Run the final update of a search whose framework has no end-of-search hook."""
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            return
        with suppress(Exception):  # The user may have deleted the search.
            if not self.store.is_persistent():
                return
            trial_count = self.store.count_finished_trials()
            # Keep another process's explanation of all trials, but replace an interim one.
            is_outdated = _get_trial_count(self.store.read_explanation()) < trial_count
            if is_outdated or _get_trial_count(self.latest) == trial_count:
                self.run_final_update()


def _get_trial_count(explanation: "Explanation | None") -> int:
    return explanation.history[-1].trials if explanation and explanation.history else 0


class BaseCallback(ABC):
    """Explains a search as it runs and logs the result. It never changes or stops the search.

    Leaving a `with` block logs the final explanation.

    Args:
        every: Trials between updates. By default, updates take at most 5% of the search time.
        folder: Output directory for explanation.json and report.html.
        **options: The options of `Explainer`. Without `objective`, all objectives are explained.
    """

    def __init__(
        self,
        *,
        every: int | None = None,
        folder: PathLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        check_options(options)
        every = None if every is None else check_integer(every, "every", min_value=1)
        self._output_directory = None if folder is None else create_output_directory(folder)
        self._options, self._scheduler = options, UpdateScheduler(every)
        self._error_handler = ErrorHandler()
        self._state: CallbackState | None = None

    @property
    def explanation(self) -> "Explanation | None":
        """The explanation of all trials so far, computed and logged now if it is out of date."""
        self.finish()
        return self.latest

    @property
    def latest(self) -> "Explanation | None":
        """The explanation from the last update, without computation; None before the first."""
        return self._state.latest if self._state else None

    @property
    def seconds_spent(self) -> float:
        """The total duration of explaining and logging, including imports."""
        return self._scheduler.seconds_spent

    def finish(self) -> None:
        """Log the final explanation, whose numbers equal those of `xbo.explain`."""
        if self._state:
            with self._error_handler.suppress("explain the search"):
                self._state.run_final_update()

    def __enter__(self) -> Self:
        self._scheduler.start_search()
        return self

    def __exit__(
        self, error_type: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None or isinstance(error, Exception):  # KeyboardInterrupt exits immediately.
            self.finish()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_state": None,
            "_scheduler": UpdateScheduler(self._scheduler.every),
            "_error_handler": ErrorHandler(),
        }

    @abstractmethod
    def _create_store(self, source: Any) -> ResultStore:
        """Create the store of the live `source`; called once, by the end of its first trial."""

    def _get_state(self, source: Any) -> CallbackState:
        """Return the state of `source`, replacing that of any previous search."""
        with _STATE_LOCK:
            if self._state is None or self._state.store.source is not source:
                if self._state:
                    self._scheduler = UpdateScheduler(self._scheduler.every)
                self._state = CallbackState(
                    self._create_store(source), self._scheduler, self._error_handler, self._options
                )
            return self._state

    def _on_trial_end(self, source: Any, trial_count: int, seconds: float | None = None) -> None:
        """Pass the trial's duration in `seconds` if the search's start time is unknown."""
        with self._error_handler.suppress("explain the search"):
            self._get_state(source).record_trial(trial_count, seconds)
