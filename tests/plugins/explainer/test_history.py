from dataclasses import replace

import pytest

import xbo_plugins as xbo
from tests.plugins.optuna.studies import create_study, quadratic
from xbo_adapters.errors import OptionError, SourceError
from xbo_plugins.explainer.history import HISTORY_SETTINGS, extend_history
from xbo_plugins.results.history import Snapshot, compute_drift, has_converged
from xbo_plugins.results.storage import to_json


def make_snapshot(trial_count, x=1.0, trust="good"):
    return Snapshot(trial_count, 0.0, {"x": x, "y": 2 - x}, {}, trust)


def test_history_ends_at_the_explanation_and_converges():
    study = create_study(trial_count=60)
    history = xbo.history(study, points=4)
    assert [snapshot.trials for snapshot in history] == [15, 30, 45, 60]
    assert [snapshot.best for snapshot in history] == [
        min(trial.value for trial in study.trials[: snapshot.trials]) for snapshot in history
    ]
    assert history[-1].shapley_values == xbo.explain(study).tunability.shapley_values
    assert has_converged(history)


def test_history_starts_at_the_first_completed_trial_and_skips_waiting_ones():
    study = create_study(lambda trial: quadratic(trial) if trial.number > 8 else float("nan"), 16)
    for _ in range(8):
        study.enqueue_trial({"x": 0.5})
    assert [snapshot.trials for snapshot in xbo.history(study, points=6)] == [12, 16]


def test_history_replays_a_saved_multi_fidelity_run(data_directory):
    history = xbo.history(data_directory / "runs/smac/v2.0-multi-fidelity", points=3)
    assert [snapshot.trials for snapshot in history] == [89, 177, 266]


def test_history_rejects_unordered_runs_and_invalid_options():
    study = create_study(trial_count=8)
    with pytest.raises(SourceError, match="order"):
        xbo.history(replace(xbo.load(study), is_chronological=False))
    with pytest.raises(OptionError, match="points"):
        xbo.history(study, points=0)
    with pytest.raises(OptionError, match="earlier models"):
        xbo.history(study, surrogate="optimizer")


def test_extend_history_stays_bounded_and_spans_the_search():
    base = latest = xbo.explain(create_study(trial_count=8))
    for trial_count in range(1, 10_001):
        latest = extend_history(replace(base, history=(make_snapshot(trial_count),)), [latest])
    trial_counts = [snapshot.trials for snapshot in latest.history]
    assert (len(trial_counts), trial_counts[0], trial_counts[-1]) == (
        HISTORY_SETTINGS.max_snapshots,
        1,
        10_000,
    )
    assert all(any(low <= n < 2 * low for n in trial_counts) for low in (100, 500, 2_000, 4_000))
    assert len(to_json(latest)) < len(to_json(base)) + 5_000


def test_drift_covers_the_last_quarter_of_the_trials():
    early_change = [make_snapshot(10, x=0), make_snapshot(70), make_snapshot(100, x=1.05)]
    assert compute_drift(early_change) == pytest.approx(0.05)
    assert has_converged(early_change)
    assert not has_converged([make_snapshot(70), make_snapshot(90, x=1.5), make_snapshot(100)])
    assert compute_drift([make_snapshot(99), make_snapshot(100)]) is None
    assert compute_drift([make_snapshot(50), make_snapshot(100, trust="none")]) is None
    assert compute_drift([]) is None
