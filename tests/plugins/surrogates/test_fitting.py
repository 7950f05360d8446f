"""The family registry, the feature encoding and the feasibility model of a fit."""

import numpy as np
import pytest
from ConfigSpace import ConfigurationSpace, EqualsCondition

from xbo_adapters.objective import Objective
from xbo_adapters.run import Run
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.trial import Status, Trial
from xbo_plugins._utils.validation import SURROGATE_NAMES
from xbo_plugins.surrogates.base import detach_executor, is_exact
from xbo_plugins.surrogates.data import encode_features
from xbo_plugins.surrogates.fitting import FAMILIES, fit_surrogate


def fit_with_failures(min_failing_x):
    """Fit 80 random trials that maximize x + y, and fail where x > `min_failing_x`."""
    space = ConfigurationSpace(dict.fromkeys("xyz", (0.0, 1.0)))
    trials = tuple(
        Trial(str(index), {"x": x, "y": y, "z": z}, Status.FAILED)
        if x > min_failing_x
        else Trial(str(index), {"x": x, "y": y, "z": z}, Status.COMPLETE, (x + y,))
        for index, (x, y, z) in enumerate(np.random.default_rng(0).random((80, 3)).tolist())
    )
    run = Run(space, trials, (Objective("value", "maximize"),), "table")
    return fit_surrogate(run, run, "auto", None, 0, None)


def test_every_surrogate_name_has_a_family():
    assert tuple(FAMILIES) == SURROGATE_NAMES


def test_fit_without_failures_has_no_feasibility_model():
    fit = fit_with_failures(1.0)
    assert fit.feasibility is None
    assert not is_exact(fit.surrogate)
    assert detach_executor(fit.surrogate) is fit.surrogate


def test_feasibility_model_flags_the_region_that_the_surrogate_penalizes():
    fit = fit_with_failures(0.7)
    vectors = np.array([[x, 0.5, 0.5] for x in (0.1, 0.5, 0.8, 0.95)])
    assert fit.feasibility.is_unsafe(vectors).tolist() == [False, False, True, True]
    assert fit.feasibility.relevant_columns == (0,)
    assert not fit.feasibility.is_unsafe(fit.training.vectors).any()
    worst = fit.training.scores.min()
    assert fit.surrogate.predict_mean(vectors) == pytest.approx([0.6, 1.0, worst, worst], abs=0.02)


def test_features_are_one_hot_or_unit_interval():
    space = ConfigurationSpace({"a": ["x", "y", "z"], "b": (0.0, 4.0)})
    space.add(EqualsCondition(space["b"], space["a"], "y"))
    encoding = Encoding(space)
    vectors = encoding.encode([{"a": "y", "b": 1.0}, {"a": "z"}])
    assert encode_features(encoding, vectors, (0, 1)).tolist() == [[0, 1, 0, 0.25], [0, 0, 1, -1]]
