"""A true objective function in the role of a surrogate."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.plugins.hypershap.games import create_explainer, make_unit_cube
from xbo_adapters.errors import OptionError
from xbo_plugins.surrogates.base import detach_executor, is_exact


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("loss", "must be a function"),
        (lambda x: None, "returned None"),
        (lambda x: 1.0, r"one number for each.*shape \(\)"),
        (lambda x: x, "one number for each"),
        (lambda x: ["good"] * len(x), "not numeric"),
        (lambda x: np.where(x.x000 > 0.5, np.nan, 0), r"returned nan for \{'x000'"),
        (lambda x: np.where(x.x000 > 0.5, np.inf, 0), "returned inf"),
    ],
)
def test_objective_function_rejects_invalid_results(function, message):
    with pytest.raises(OptionError, match=message):
        create_explainer(function, make_unit_cube(2)).tunability()


@pytest.mark.parametrize("convert", [list, np.asarray, lambda values: values.to_frame()])
def test_objective_function_accepts_array_like_results(convert):
    assert create_explainer(lambda x: convert(x.x000), make_unit_cube(1)).predict(
        {"x000": 0.25}
    ).tolist() == [0.25]


def test_executor_receives_batches_and_preserves_results():
    batch_sizes = []

    def record_and_evaluate(x):
        batch_sizes.append(len(x))
        return np.sqrt(x.sum(axis=1))

    target = dict.fromkeys(make_unit_cube(6), 1)
    with ThreadPoolExecutor(2) as executor:
        result = create_explainer(
            record_and_evaluate, make_unit_cube(6), executor=executor
        ).ablation(target)
    assert sum(batch_sizes) == 2**6 > 8 * max(batch_sizes)
    assert result == create_explainer(record_and_evaluate, make_unit_cube(6)).ablation(target)


def test_objective_function_declares_exactness_and_detaches_executor():
    with ThreadPoolExecutor(1) as executor:
        explainer = create_explainer(lambda x: x.x000, make_unit_cube(1), executor=executor)
        surrogate = explainer.problem.surrogate
        assert is_exact(surrogate)
        assert detach_executor(surrogate).executor is None
        assert surrogate.executor is executor
