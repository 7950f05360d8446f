import pytest

from xbo_plugins.optuna import store


@pytest.fixture
def disable_dashboard(monkeypatch):
    """Skip the dashboard writers, whose figures dominate the duration of a small update."""
    monkeypatch.setattr(store, "find_spec", lambda name: None)
