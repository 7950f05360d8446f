"""Decides when a callback updates its explanation."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module

from xbo_plugins._utils.runtime import are_kernels_compiled, pause_garbage_collection


@dataclass(frozen=True)
class SchedulerSettings:
    """Constants of the update schedule. Durations are from the overhead benchmark's machine.

    Attributes:
        time_fraction: Fraction of the search time available for updates. The rest of the
            documented 5% covers underestimated costs.
        min_trial_count: Trials before the first update. Heuristic, not tuned.
        min_trial_growth: Required ratio of the trial count to that of the last update. Fewer new
            trials change little, and a journal retains every update. Heuristic, not tuned.
        safety_factor: Expected cost of an update relative to the last one. Heuristic, not tuned.
        import_seconds: The deferred modules, each with the cost of importing it after the previous
            ones. They are imported one at a time as the budget allows, and their measured cost
            scales every later estimate to this machine.
        unmeasured_slowdown: That scale until an import has been measured. Heuristic.
        first_import_seconds: The budget that the first import waits for, which covers a machine
            five times slower.
        first_update_seconds: The cost of a first update of few trials, which loads the kernels
            and writes the explanation itself.
        seconds_per_trial: What each trial adds to that cost.
        first_write_seconds: The cost of first writing to one further destination, which loads a
            renderer such as Plotly.
        compilation_seconds: What compiling adds, if the kernels are not in Numba's cache.
    """

    time_fraction: float = 0.048
    min_trial_count: int = 10
    min_trial_growth: float = 1.05
    safety_factor: float = 1.5
    import_seconds: tuple[tuple[str, float], ...] = (
        ("pandas", 0.25),
        ("scipy.optimize", 0.4),
        ("ConfigSpace", 0.45),
        ("xbo_plugins.explainer.objectives", 0.45),
    )
    unmeasured_slowdown: float = 2.0
    first_import_seconds: float = 1.3
    first_update_seconds: float = 0.85
    seconds_per_trial: float = 7e-5
    first_write_seconds: float = 0.4
    compilation_seconds: float = 5.0


SCHEDULER_SETTINGS = SchedulerSettings()


class UpdateScheduler:
    """A token bucket of seconds: search time fills it, and imports and updates drain it.

    Args:
        every: If given, updates are due at multiples of this trial count, regardless of cost.
        clock: Returns the current time in seconds.

    Attributes:
        seconds_spent: Total duration of imports and updates.
    """

    def __init__(self, every: int | None, clock: Callable[[], float] = time.perf_counter) -> None:
        self.every, self.clock = every, clock
        self.seconds_spent = self._search_seconds = self._overhead_start = 0.0
        self._last_timestamp: float | None = None
        self._reserved_update_count, self._expected_import_seconds = 1, 0.0
        self._last_update_seconds: float | None = None
        self._last_update_trial_count: int | None = None

    def start_search(self) -> None:
        """Start timing a search, and reserve time for the final update at its end."""
        self._last_timestamp, self._reserved_update_count = self.clock(), 2

    def record_search_time(self, max_seconds: float | None) -> None:
        """Add the time since the last trial, capped at `max_seconds` to exclude idle time."""
        now = self.clock()
        elapsed = None if self._last_timestamp is None else now - self._last_timestamp
        durations = [seconds for seconds in (elapsed, max_seconds) if seconds is not None]
        self._search_seconds += min(durations, default=0.0)
        self._last_timestamp = now

    def is_update_due(self, trial_count: int) -> bool:
        """Return whether to update after `trial_count` trials; may import deferred modules."""
        if self._last_update_trial_count is None:
            self._last_update_trial_count = trial_count - 1 if self.every else 0
        settings, last_count = SCHEDULER_SETTINGS, self._last_update_trial_count
        if self.every:
            return trial_count // self.every > last_count // self.every
        if trial_count < max(settings.min_trial_count, settings.min_trial_growth * last_count):
            return False
        if self._last_update_seconds is not None:
            update_seconds = settings.safety_factor * self._last_update_seconds
            return self._has_budget(self._reserved_update_count * update_seconds)
        for module, seconds in settings.import_seconds:
            if module not in sys.modules:
                cost = settings.safety_factor * self._slowdown * seconds
                if not self._has_budget(
                    max(cost, settings.first_import_seconds - self.seconds_spent)
                ):
                    return False
                with self._measure_overhead(), pause_garbage_collection():
                    import_module(module)
                self._expected_import_seconds += seconds
        cost = settings.first_update_seconds + settings.seconds_per_trial * trial_count
        factor = self._slowdown
        return self._has_budget(factor * cost) and self._has_budget(
            factor * (cost + self._compilation_seconds)
        )

    def can_write_more(self) -> bool:
        """Return whether the interim update in progress may write to a further destination.

        Only the first update is cut short, so that a short search gets one at all.
        """
        if self.every or self._last_update_seconds is not None:
            return True
        cost = self._slowdown * SCHEDULER_SETTINGS.first_write_seconds
        return self._has_budget(self.clock() - self._overhead_start + cost)

    @contextmanager
    def measure_update(self, trial_count: int) -> Iterator[None]:
        """Time the enclosed update, which covers `trial_count` trials."""
        previous_seconds = self.seconds_spent
        is_first = self._last_update_seconds is None  # It imports further libraries.
        try:
            with (
                self._measure_overhead(),
                pause_garbage_collection() if is_first else nullcontext(),
            ):
                yield
        finally:
            self._last_update_seconds = self.seconds_spent - previous_seconds
            self._last_update_trial_count = trial_count

    def _has_budget(self, seconds: float) -> bool:
        budget = SCHEDULER_SETTINGS.time_fraction * self._search_seconds
        return self.seconds_spent + seconds <= budget

    @property
    def _slowdown(self) -> float:
        """Measured over expected import time; before the first update, all time is import time."""
        if not self._expected_import_seconds:
            return SCHEDULER_SETTINGS.unmeasured_slowdown
        return max(self.seconds_spent / self._expected_import_seconds, 1.0)

    @cached_property
    def _compilation_seconds(self) -> float:
        with self._measure_overhead():
            return 0.0 if are_kernels_compiled() else SCHEDULER_SETTINGS.compilation_seconds

    @contextmanager
    def _measure_overhead(self) -> Iterator[None]:
        self._overhead_start = start = self.clock()
        try:
            yield
        finally:
            self._last_timestamp = self.clock()
            self.seconds_spent += self._last_timestamp - start
