"""The update scheduler against a simulated clock."""

import gc
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import xbo_plugins.explainer.objectives  # noqa: F401  Keeps the real imports out of the simulation.
from xbo_plugins.integration import scheduler as scheduler_module
from xbo_plugins.integration.scheduler import SCHEDULER_SETTINGS, UpdateScheduler


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture(scope="module", autouse=True)
def assume_compiled_kernels():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler_module, "are_kernels_compiled", lambda: True)
        yield


def simulate_search(trial_seconds, trial_count, get_cost, every=None, first_trial=1):
    """Return the updates' trial counts, and the peak overhead as a fraction of search time."""
    clock = FakeClock()
    scheduler, updates, max_overhead = UpdateScheduler(every, clock), [], 0.0
    scheduler.start_search()
    for count in range(first_trial, trial_count + 1):
        clock.now += trial_seconds
        scheduler.record_search_time(None)
        if scheduler.is_update_due(count):
            with scheduler.measure_update(count):
                clock.now += get_cost(count)
            updates.append(count)
        max_overhead = max(max_overhead, scheduler.seconds_spent / (count * trial_seconds))
    return updates, max_overhead


# With no import to measure, the first update is allowed twice its expected 0.85 seconds.
@given(st.sampled_from([0.01, 0.1, 1, 600]), st.floats(0.05, 1.7), st.floats(0, 2e-5))
def test_overhead_never_exceeds_five_percent(trial_seconds, fixed_cost, cost_per_trial):
    updates, max_overhead = simulate_search(
        trial_seconds, 20_000, lambda count: fixed_cost + cost_per_trial * count
    )
    assert updates
    assert max_overhead <= 0.05


@pytest.mark.parametrize("slowdown", [1, 3, 5])
def test_first_update_fits_budget_as_soon_as_machine_allows(slowdown, monkeypatch):
    clock, settings = FakeClock(), SCHEDULER_SETTINGS
    import_seconds = {f"fake {name}": seconds for name, seconds in settings.import_seconds}

    def import_module(module):
        clock.now += slowdown * import_seconds[module]
        monkeypatch.setitem(sys.modules, module, None)

    fake_settings = replace(settings, import_seconds=tuple(import_seconds.items()))
    monkeypatch.setattr(scheduler_module, "SCHEDULER_SETTINGS", fake_settings)
    monkeypatch.setattr(scheduler_module, "import_module", import_module)
    scheduler, trial_count = UpdateScheduler(None, clock), 0
    while not scheduler.is_update_due(trial_count):
        assert scheduler.seconds_spent <= 0.05 * trial_count
        trial_count += 1
        clock.now += 1
        scheduler.record_search_time(1)
    with scheduler.measure_update(trial_count):
        clock.now += slowdown * settings.first_update_seconds
    assert trial_count < 60 * slowdown
    assert scheduler.seconds_spent <= 0.05 * trial_count
    assert gc.isenabled()


def test_only_first_update_skips_destinations_beyond_budget():
    clock = FakeClock()
    scheduler = UpdateScheduler(None, clock)
    scheduler.record_search_time(60)
    with scheduler.measure_update(50):
        assert scheduler.can_write_more()
        clock.now += 2.8
        assert not scheduler.can_write_more()
    with scheduler.measure_update(60):
        assert scheduler.can_write_more()


def test_slow_trials_update_immediately_with_bounded_update_count():
    updates, _ = simulate_search(600, 10_000, lambda count: 1)
    assert updates[:3] == [10, 11, 12]
    assert len(updates) < 150
    assert updates[-1] > 9_500


def test_underestimated_cost_delays_next_update():
    updates, _ = simulate_search(1, 3_000, lambda count: 20)
    assert updates[1] * 0.05 > 2 * 20


def test_every_ignores_cost_and_keeps_multiples_after_resuming():
    assert simulate_search(0.01, 35, lambda count: 99, every=10)[0] == [10, 20, 30]
    assert simulate_search(0.01, 45, lambda count: 99, every=10, first_trial=26)[0] == [30, 40]


def test_scheduler_ignores_idle_time():
    clock = FakeClock()
    scheduler = UpdateScheduler(every=None, clock=clock)
    scheduler.record_search_time(max_seconds=0.01)
    clock.now += 3_600
    scheduler.record_search_time(max_seconds=0.01)
    assert not scheduler.is_update_due(trial_count=50)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_scheduler_reserves_time_for_compilation(is_compiled, monkeypatch):
    monkeypatch.setattr(scheduler_module, "are_kernels_compiled", lambda: is_compiled)
    scheduler = UpdateScheduler(None, FakeClock())
    scheduler.record_search_time(60)
    assert scheduler.is_update_due(50) is is_compiled
