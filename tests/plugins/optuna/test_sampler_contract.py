"""The tests that Optuna ships for every sampler."""

import pytest

from xbo_plugins.optuna import ExplainableSampler

cases = pytest.importorskip("optuna.testing.pytest_samplers")


class TestExplainableSampler(
    cases.BasicSamplerTestCase, cases.RelativeSamplerTestCase, cases.MultiObjectiveSamplerTestCase
):
    @pytest.fixture
    def sampler(self, caplog):
        yield lambda: ExplainableSampler(seed=0)
        assert [item.exc_text for item in caplog.get_records("call") if item.exc_info] == []
