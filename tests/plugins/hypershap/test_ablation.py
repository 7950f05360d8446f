import numpy as np
import pytest
from ConfigSpace import Categorical, EqualsCondition, Float, Integer

from tests.plugins.hypershap.games import (
    build_space,
    create_explainer,
    forbid_combination,
    make_unit_cube,
    reject_forbidden,
)
from xbo_adapters.errors import OptionError

TARGET = {"x000": 1.0, "x001": 0.5}
PRODUCT = create_explainer(lambda x: x.x000 * x.x001, make_unit_cube(2))
BASELINES = [{"x000": 0.0, "x001": 0.0}, {"x000": 0.5, "x001": 1.0}]


def test_ablation_attributes_product_to_interaction():
    assert PRODUCT.ablation(TARGET).effects() == {("x000", "x001"): 0.5, ("x000",): 0, ("x001",): 0}


@pytest.mark.parametrize(("weights", "fraction"), [(None, 0.5), ([1, 3], 0.75), ([1, 0], 0)])
def test_ablation_averages_weighted_baselines(weights, fraction):
    result = PRODUCT.ablation(TARGET, baselines=BASELINES, weights=weights)
    values = [result.value("x000"), result.value("x001"), result.total]
    assert values == pytest.approx([0.5 * fraction, -0.25 * fraction, 0.5 * (1 - fraction)])


def test_ablation_samples_baseline_distribution():
    result = PRODUCT.ablation(TARGET, baselines=4000)
    assert [result.value("x000"), result.value("x001")] == pytest.approx([0.25, 0], abs=0.015)


@pytest.mark.parametrize("weights", [[1], [0, 0], [-1, 2], [1, np.nan]])
def test_ablation_rejects_invalid_weights(weights):
    with pytest.raises(OptionError, match="weights must be 2"):
        PRODUCT.ablation(TARGET, baselines=BASELINES, weights=weights)


def test_ablation_keeps_parent_that_would_activate_forbidden_child():
    parent, child = Categorical("parent", [0, 1]), Categorical("child", [0, 1])
    other, free = Categorical("other", [0, 1]), Float("free", (0, 1), default=0)
    constraints = EqualsCondition(child, parent, 1), forbid_combination((child, 0), (other, 0))
    space = build_space(parent, child, other, free, *constraints)
    explainer = create_explainer(reject_forbidden(space, lambda x: 4 * x.parent + x.free), space)
    result = explainer.ablation({"parent": 1, "child": 1, "free": 1})
    assert result.value(["parent", "free"]) == 1
    assert result.shapley_values == pytest.approx({"parent": 2, "child": 2, "free": 1, "other": 0})


def test_ablation_attributes_zero_to_child_inactive_in_target():
    model, depth = Categorical("model", ["tree", "linear"]), Integer("depth", (1, 9), default=1)
    space = build_space(model, depth, EqualsCondition(depth, model, "tree"))
    explainer = create_explainer(lambda x: x.depth.fillna(10), space)
    result = explainer.ablation({"model": "linear"}, baselines=[{"depth": 4}, {"depth": 8}])
    assert result.shapley_values == {"model": 4, "depth": 0}
