import numpy as np
import pytest
import shapiq
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from tests.plugins.hypershap.games import (
    create_explainer,
    evaluate_table_game,
    list_subsets,
    make_unit_cube,
)
from xbo_adapters.errors import OptionError
from xbo_plugins import GameResult
from xbo_plugins.shapley.coalitions import to_membership
from xbo_plugins.shapley.indices import INDEX_WEIGHTS

SIZE = 5
VALUES = np.append(0, np.random.default_rng(0).normal(size=2**SIZE - 1))
seeds, sizes = st.integers(0, 10_000), st.integers(2, 6)


def compute_with_shapiq(index, order):
    def evaluate_coalitions(coalitions):
        return VALUES[np.atleast_2d(coalitions) @ 2 ** np.arange(SIZE)]

    return shapiq.ExactComputer(game=evaluate_coalitions, n_players=SIZE)(index, order)


@pytest.mark.parametrize("order", [1, 2, 3, SIZE])
@pytest.mark.parametrize("index", [*INDEX_WEIGHTS, "JointSV", "SGV"])
def test_interactions_match_shapiq(index, order):
    actual = evaluate_table_game(VALUES).interactions(order, index)
    expected = compute_with_shapiq(index, actual.max_order)
    keys = [key for key in list_subsets(range(SIZE)) if len(key) <= actual.max_order]
    assert isinstance(actual, shapiq.InteractionValues)
    assert (actual.index, actual.estimated) == (expected.index, False)
    assert [actual[key] for key in keys] == pytest.approx([expected[key] for key in keys], abs=1e-5)


def test_faithfulness_equals_weighted_r_squared_of_fsii():
    from scipy.special import comb
    from sklearn.metrics import r2_score

    proper = list_subsets(range(SIZE))[1:-1]
    values = [VALUES[sum(2**player for player in coalition)] for coalition in proper]
    weights = [1 / comb(SIZE - 2, len(coalition) - 1) for coalition in proper]
    for order in range(2, SIZE + 1):
        fsii = compute_with_shapiq("FSII", order)
        fitted = [sum(fsii[part] for part in list_subsets(coalition)) for coalition in proper]
        expected = r2_score(values, fitted, sample_weight=weights)
        assert evaluate_table_game(VALUES).faithfulness(order) == pytest.approx(expected, abs=1e-5)


def test_moebius_index_detects_third_order_product():
    result = create_explainer(lambda x: x.prod(axis=1), make_unit_cube(3)).tunability()
    assert result.interactions(3, "Moebius").dict_values == dict.fromkeys(
        list_subsets(range(3)), 0
    ) | {(0, 1, 2): 1}
    assert (result.faithfulness(2), result.faithfulness(3)) == (0, 1)


@given(seeds, sizes)
def test_shapley_values_satisfy_efficiency(seed, size):
    values = np.random.default_rng(seed).normal(size=2**size)
    result = evaluate_table_game(values)
    assert result.total == pytest.approx(values[-1] - values[0])
    assert sum(result.shapley_values.values()) == pytest.approx(result.total)
    assert sum(result.effects(2).values()) == pytest.approx(result.total)


@given(seeds, sizes)
def test_shapley_value_of_null_player_is_zero(seed, size):
    values = np.random.default_rng(seed).normal(size=2 ** (size - 1)).repeat(2)
    assert evaluate_table_game(values).shapley_values["x000"] == 0


@given(seeds, sizes)
def test_shapley_values_satisfy_symmetry(seed, size):
    membership = to_membership(np.arange(2**size), size)
    swapped = membership[:, [1, 0, *range(2, size)]] @ 2 ** np.arange(size)
    values = np.random.default_rng(seed).normal(size=2**size)
    shapley = evaluate_table_game(values + values[swapped]).shapley_values
    assert shapley["x000"] == pytest.approx(shapley["x001"])


@pytest.mark.parametrize("size", [4, 20])
def test_game_result_round_trips_through_json(size):
    explainer = create_explainer(lambda x: np.sqrt(x.sum(axis=1)), make_unit_cube(size))
    result, schema = (
        explainer.ablation(dict.fromkeys(make_unit_cube(size), 1)),
        TypeAdapter(GameResult),
    )
    assert schema.validate_json(schema.dump_json(result)) == result


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda result: result.value(["x000", "typo"]), "'typo' is not a player"),
        (lambda result: result.interactions(0), "order must be"),
        (lambda result: result.faithfulness(1.5), "order must be"),
        (lambda result: result.interactions(index="typo"), "no index 'typo'.*FSII"),
    ],
)
def test_game_result_rejects_invalid_arguments(query, message):
    with pytest.raises(OptionError, match=message):
        query(evaluate_table_game(VALUES))
