"""Every optional surrogate capability agrees with `predict_mean`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import Categorical, Float, Integer
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern

import xbo_plugins as xbo
from tests.plugins.hypershap.games import build_space
from xbo_adapters.protocols import ModelInput
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.shapley.coalitions import to_membership
from xbo_plugins.surrogates.external.estimator import compile_estimator

SPACE = build_space(
    Categorical("a", list("xyz")), Float("b", (0, 1)), Integer("c", (1, 300)), Float("d", (0, 1))
)
ENCODING = Encoding(SPACE)
X, ROWS = np.split(ENCODING.sample(105, np.random.default_rng(0)), [100])
Y = (X[:, 0] == 1) + np.sin(5 * X[:, 1] * X[:, 2]) + X[:, 3]
INPUTS = [
    *(ModelInput(0, lambda values, level=level: 1.0 * (values == level)) for level in range(3)),
    ModelInput(1, lambda values: 3 * values + 1),
    ModelInput(1, np.ones_like),
    ModelInput(2, np.asarray),
    ModelInput(3, np.negative),
]


@cache
def build_surrogate(model_name):
    if model_name in ("gp", "penalized_gp"):
        has_failed = (model_name == "penalized_gp") & (X[:, 3] > 0.7)
        table = pd.concat(
            [ENCODING.to_frame(X), pd.Series(np.where(has_failed, np.nan, Y), name="y")], axis=1
        )
        return xbo.Explainer(
            table, objective="y", direction="maximize", space=SPACE
        ).problem.surrogate
    model = {
        "forest": RandomForestRegressor(8, random_state=0),
        "rbf": GaussianProcessRegressor(RBF(), optimizer=None, alpha=1e-3),
        "matern": GaussianProcessRegressor(Matern(), optimizer=None),
    }[model_name]
    features = np.column_stack([transform(X[:, column]) for column, transform in INPUTS])
    return compile_estimator(model.fit(features, Y), INPUTS, lambda output: -np.exp(output))


@pytest.mark.parametrize("column", range(4))
@pytest.mark.parametrize("model_name", ["forest", "rbf", "matern", "gp", "penalized_gp"])
def test_axis_sweep_matches_point_predictions(model_name, column):
    surrogate, grid = build_surrogate(model_name), ENCODING.axes[column].build_grid(50)
    points = np.repeat(ROWS, len(grid), axis=0)
    points[:, column] = np.tile(grid, len(ROWS))
    assert surrogate.predict_along_axis(ROWS, column, grid).ravel() == pytest.approx(
        surrogate.predict_mean(points)
    )


@pytest.mark.parametrize("group_indices", [[0, 1, 2, 3], [1, -1, 0, 1], [0, -1, -1, -1]])
@pytest.mark.parametrize("model_name", ["forest", "gp", "penalized_gp"])
def test_coalition_predictions_match_point_predictions(model_name, group_indices):
    surrogate, group_indices, group_count = (
        build_surrogate(model_name),
        np.array(group_indices),
        max(group_indices) + 1,
    )
    is_member = to_membership(np.arange(2**group_count), group_count)[:, group_indices] & (
        group_indices >= 0
    )
    expected = [surrogate.predict_mean(np.where(is_member, row, X[0])) for row in ROWS]
    assert surrogate.predict_coalitions(ROWS, X[0], group_indices, group_count) == pytest.approx(
        np.array(expected)
    )


@pytest.mark.parametrize("column", [1, 2, 3])
@pytest.mark.parametrize("is_restricted", [False, True])
def test_forest_step_coordinates_cover_every_prediction(column, is_restricted):
    ranges = {"b": (0.2, 0.6), "c": (50, 200), "d": (0.5, 0.9)} if is_restricted else {}
    forest, axis = build_surrogate("forest"), ENCODING.restrict_to(ranges).axes[column]
    steps = forest.get_step_coordinates(column, axis)
    assert axis.contains(steps).all()
    at_steps, on_dense_grid = (
        forest.predict_along_axis(ROWS[:1], column, grid)[0]
        for grid in (steps, axis.build_grid(20_000))
    )
    assert np.abs(on_dense_grid[:, None] - at_steps).min(axis=1).max() < 1e-9
