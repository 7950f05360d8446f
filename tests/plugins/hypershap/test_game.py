import numpy as np
import pandas as pd
import pytest
from ConfigSpace import (
    ConfigurationSpace,
    Constant,
)

import xbo_plugins as xbo
from tests.plugins.hypershap.games import (
    build_space,
    create_explainer,
    make_unit_cube,
)

GAMES = ("tunability", "mistunability", "sensitivity", "ablation")


@pytest.mark.parametrize("game", GAMES)
def test_games_are_invariant_to_direction(game):
    def compute_accuracy(x):
        return np.sin(5 * x.x000 * x.x001) - (x.x002 - 0.3) ** 2

    loss = xbo.Explainer.from_function(
        lambda x: -compute_accuracy(x), make_unit_cube(3), direction="minimize"
    )
    assert (
        getattr(loss, game)()
        == getattr(create_explainer(compute_accuracy, make_unit_cube(3)), game)()
    )


@pytest.mark.parametrize("game", GAMES)
def test_games_handle_zero_and_one_player(game):
    fixed = create_explainer(lambda x: np.ones(len(x)), build_space(Constant("fixed", 3)))
    result = getattr(fixed, game)()
    assert (result.shapley_values, result.total, result.faithfulness(1)) == ({}, 0, 1)

    space = ConfigurationSpace({"x": (0.0, 1.0), "fixed": 3})
    expected = {"tunability": 0.5, "mistunability": -0.5, "sensitivity": 1 / 12, "ablation": 0.5}
    result = getattr(create_explainer(lambda x: x.x, space), game)()
    assert result.shapley_values == pytest.approx({"x": expected[game]}, rel=1e-3)
    assert result.interactions()[(0,)] == result.total


def test_restricted_games_evaluate_only_within_rule():
    evaluated_frames = []

    def evaluate_objective(x):
        evaluated_frames.append(x)
        return -10 * (x.x000 - 0.8) ** 2 - (x.x001 - 0.4) ** 2

    explainer = create_explainer(evaluate_objective, make_unit_cube(2))
    rule = explainer.rules()[0]
    low, high = rule.ranges["x000"]
    restricted = explainer.within(rule)
    evaluated_frames.clear()
    results = {game: getattr(restricted, game)() for game in GAMES}
    restricted.optimizer_bias("random")
    assert pd.concat(evaluated_frames).x000.between(low - 1e-9, high + 1e-9).all()
    assert results["tunability"].value("x000") == pytest.approx(10 * (low - 0.8) ** 2, abs=1e-8)
