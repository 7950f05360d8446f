"""The theorems and published results of Wever et al. (2025)."""

import numpy as np
import pytest
from ConfigSpace import Integer
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tasks import load_lcbench_task, load_published_games
from tests.plugins.hypershap.games import (
    build_space,
    create_explainer,
    list_subsets,
    make_binary_space,
    make_unit_cube,
)


@pytest.mark.parametrize("m", [2, 9, 999])
@pytest.mark.parametrize("at_optimum", [False, True])
def test_games_reproduce_paper_table_1(m, at_optimum):
    space = build_space(Integer("a", (0, 1)), Integer("b", (0, m)))
    baseline = {"a": 1, "b": m} if at_optimum else {"a": 0, "b": 0}
    explainer = create_explainer(lambda x: 1.0 * (x.a == 1) + (x.b == m), space, baseline=baseline)
    gain = 0 if at_optimum else 1
    assert explainer.tunability().effects() == {("a",): gain, ("b",): gain, ("a", "b"): 0}
    assert explainer.sensitivity().effects() == pytest.approx(
        {("a",): 1 / 4, ("b",): m / (m + 1) ** 2, ("a", "b"): 0}
    )


def test_sensitivity_is_not_monotone():
    result = create_explainer(
        lambda x: (x.x000 == 0) & (x.x001 == 0), make_binary_space(2)
    ).sensitivity()
    assert [result.value(s) for s in list_subsets(result.players)] == [0, 1 / 4, 1 / 4, 3 / 16]


@given(st.integers(0, 10_000))
def test_tunability_is_monotone_and_non_negative(seed):
    mixing = np.random.default_rng(seed).normal(0, 5, (3, 4))
    result = create_explainer(
        lambda x: np.sin(x.to_numpy() @ mixing).sum(axis=1), make_unit_cube(3)
    ).tunability()
    for coalition in list_subsets(result.players):
        assert all(
            result.value(part) <= result.value(coalition) for part in list_subsets(coalition)
        )
    assert min(result.shapley_values.values()) >= 0


@pytest.mark.parametrize("task_index", [0, 8])
def test_tunability_reaches_published_values(data_directory, task_index):
    published = load_published_games()
    task_id, table = list(published["tasks"].items())[task_index]
    task = load_lcbench_task(task_id)
    result = create_explainer(task.function, task.space).tunability()
    for mask, accuracy in enumerate(table):
        names = [name for bit, name in enumerate(published["players"]) if mask >> bit & 1]
        assert result.value(names) >= accuracy - table[0] - 0.01 * (table[-1] - table[0])
