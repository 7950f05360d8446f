"""Games with too many hyperparameters to evaluate every coalition."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.plugins.hypershap.games import create_explainer, make_binary_space, make_unit_cube
from xbo_adapters.errors import LimitError
from xbo_plugins.hypershap.tunability import Tunability
from xbo_plugins.shapley.coalitions import ExactCoalitions, SampledCoalitions, is_superset


@pytest.mark.parametrize("size", [40, 200])
def test_screening_finds_three_relevant_players(size):
    explainer = create_explainer(lambda x: x.x007 + 2 * x.x021 * x.x033, make_unit_cube(size))
    result = explainer.tunability()
    assert not result.exact
    expected = dict.fromkeys(result.players, 0) | {"x007": 1, "x021": 1, "x033": 1}
    assert result.shapley_values == pytest.approx(expected)
    assert next(iter(result.pairs().items())) == (("x021", "x033"), pytest.approx(2))
    assert result.value(["x021", "x033", "x000"]) == pytest.approx(2)
    assert result.interactions().estimated
    assert result.faithfulness(1) < result.faithfulness(2) == 1
    assert explainer.mistunability().total == 0
    assert set(list(explainer.sensitivity().shapley_values)[:3]) == {"x007", "x021", "x033"}
    with pytest.raises(LimitError, match="at most 12"):
        result.interactions(index="JointSV")


@settings(max_examples=3)
@given(st.integers(0, 10_000))
def test_estimates_approximate_exact_shapley_values(seed):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(16, 6)) * 0.85 ** rng.permutation(16)[:, None]

    def evaluate_objective(x):
        return np.tanh(np.asarray(x, float) @ mixing).sum(axis=1)

    coalitions = ExactCoalitions(16)
    values = evaluate_objective(coalitions.membership)
    exact = coalitions.compute_shapley_values(values[coalitions.find_best_subsets(values)])
    result = create_explainer(evaluate_objective, make_binary_space(16)).tunability()
    estimate = np.array([result.shapley_values[name] for name in result.players])
    assert estimate.min() >= 0
    assert estimate.sum() == pytest.approx(result.total)
    assert np.abs(estimate - exact).sum() <= 0.03 * exact.sum()


def test_grouped_players_receive_their_additive_effects():
    weights = np.linspace(1, 2, 60)
    result = create_explainer(lambda x: x.to_numpy() @ weights, make_binary_space(60)).tunability()
    assert [result.shapley_values[name] for name in result.players] == pytest.approx(weights)
    assert result.value(result.players[::2]) == pytest.approx(weights[::2].sum())
    assert sum(result.effects(2).values()) == pytest.approx(weights.sum())


def test_ablation_is_exact_when_few_values_differ():
    explainer = create_explainer(lambda x: np.sqrt(x.sum(axis=1)), make_unit_cube(50))
    result = explainer.ablation({f"x{i:03}": 1 for i in range(10, 19)})
    assert result.exact
    assert sorted(result.shapley_values.values()) == pytest.approx([0] * 41 + [1 / 3] * 9)
    assert not explainer.ablation(dict.fromkeys(make_unit_cube(13), 1)).exact


def test_estimate_is_linear_and_monotone():
    problem = create_explainer(lambda x: np.sqrt(x.sum(axis=1)), make_binary_space(15)).problem
    evaluated = Tunability(problem).evaluate()
    assert np.array_equal(evaluated.compute_subset_maxima(evaluated.values), evaluated.values)
    draws = np.random.default_rng(0).normal(size=(2, len(evaluated.values)))
    assert evaluated.compute_shapley_values(draws.sum(axis=0)) == pytest.approx(
        evaluated.compute_shapley_values(draws).sum(axis=0)
    )


@pytest.mark.parametrize(
    "coalitions", [ExactCoalitions(5), SampledCoalitions(14, 200, np.random.default_rng(0))]
)
def test_find_best_subsets_matches_brute_force(coalitions):
    values = np.random.default_rng(0).normal(size=(3, len(coalitions.masks)))
    subset = is_superset(coalitions.masks, coalitions.masks)
    expected = np.where(subset, values[:, None], -np.inf).argmax(axis=2)
    assert np.array_equal(coalitions.find_best_subsets(values), expected)


def test_estimation_does_not_import_shapiq():
    script = """
import sys
from tests.plugins.hypershap.games import make_binary_space, create_explainer
result = create_explainer(lambda x: x.sum(axis=1) ** 2, make_binary_space(14)).tunability()
assert result.pairs() and result.faithfulness(2) and not result.exact
assert "shapiq" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
