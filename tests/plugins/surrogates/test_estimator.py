"""Compiled estimators reproduce scikit-learn's predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from xbo_adapters.errors import OptionError
from xbo_adapters.protocols import ModelInput
from xbo_plugins.surrogates.external.estimator import BatchedModel, compile_estimator

RNG = np.random.default_rng(0)
X, QUERIES = RNG.random((80, 3)), RNG.random((200, 3))
Y = np.sin(5 * X[:, 0]) + X[:, 1] * X[:, 2] + 100
INPUTS = [ModelInput(column, np.asarray) for column in range(3)]


def make_gp(kernel, **options):
    return GaussianProcessRegressor(kernel, optimizer=None, alpha=1e-4, **options)


def compile_on_vectors(model, to_score=np.asarray):
    return compile_estimator(model, INPUTS, to_score)


@pytest.mark.parametrize(
    ("model", "is_compiled"),
    [
        (RandomForestRegressor(7, random_state=0), True),
        (ExtraTreesRegressor(7, max_leaf_nodes=20, random_state=0), True),
        (DecisionTreeRegressor(), True),
        (DecisionTreeRegressor(min_samples_split=1000), True),
        (GradientBoostingRegressor(n_estimators=9), True),
        (make_gp(None), True),
        (make_gp(3 * RBF([0.2, 1, 2]) + WhiteKernel(0.1) + 2, normalize_y=True), True),
        *((make_gp(Matern(0.01 + nu % 1, nu=nu) * 2), True) for nu in (0.5, 1.5, 2.5)),
        (make_gp(Matern(0.02, nu=np.inf)), True),
        (make_gp(Matern(nu=1.0)), False),
        (make_gp(RBF() + DotProduct()), False),
        (Ridge(), False),
    ],
)
def test_compiled_estimator_matches_sklearn(model, is_compiled):
    surrogate, rows = compile_on_vectors(model.fit(X, Y), np.negative), np.vstack([X, QUERIES])
    assert isinstance(surrogate, BatchedModel) != is_compiled
    mean, low, high = surrogate.predict(rows)
    assert surrogate.predict_mean(rows) == pytest.approx(-model.predict(rows), abs=1e-7)
    assert np.array_equal(mean, surrogate.predict_mean(rows))
    assert np.all((low <= mean) & (mean <= high))
    assert surrogate.predict_mean(rows[:0]).shape == (0,)


@pytest.mark.parametrize("trained_with_nan", [False, True])
def test_trees_route_nan_and_ties_like_sklearn(trained_with_nan):
    is_missing = trained_with_nan & (RNG.random(X.shape) < 0.3)
    forest = RandomForestRegressor(5, random_state=0).fit(
        np.where(is_missing, np.nan, X), Y + is_missing[:, 0]
    )
    thresholds = np.concatenate([tree.tree_.threshold for tree in forest.estimators_])
    edges = thresholds[(thresholds > 0) & (thresholds < 1)]
    rows = RNG.choice([*edges, *(edges + 2e-8), *(edges - 2e-8), *[np.nan] * 200], (3000, 3))
    assert compile_on_vectors(forest).predict_mean(rows) == pytest.approx(
        forest.predict(rows), abs=1e-11
    )


def test_prediction_std_matches_sklearn():
    forest = RandomForestRegressor(9, random_state=0).fit(X, Y)
    expected_std = np.std([tree.predict(QUERIES) for tree in forest.estimators_], axis=0)
    assert compile_on_vectors(forest).predict(QUERIES).std == pytest.approx(expected_std, abs=1e-7)

    noisy_gp = make_gp(Matern() + WhiteKernel(0.1), normalize_y=True).fit(X, Y)
    variance = noisy_gp.predict(QUERIES, return_std=True)[1] ** 2 - 0.1 * Y.var()
    assert compile_on_vectors(noisy_gp).predict(QUERIES).std == pytest.approx(np.sqrt(variance))


@pytest.mark.filterwarnings("error")
def test_estimator_fitted_on_dataframe_predicts_without_warning():
    model = Ridge().fit(pd.DataFrame(X, columns=list("abc")), Y)
    assert compile_on_vectors(model).predict_mean(X) == pytest.approx(
        X @ model.coef_ + model.intercept_
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("forest", "must be a fitted"),
        (RandomForestRegressor(), "not fitted"),
        (GaussianProcessRegressor(), "not fitted"),
        (RandomForestClassifier(2).fit(X, Y > 100), "is a classifier"),
        (Ridge().fit(X[:, :2], Y), "takes 2 inputs"),
        (Ridge().fit(X, X), "several outputs"),
        (DecisionTreeRegressor().fit(X, X), "several outputs"),
        (make_gp(None).fit(X, X), "several outputs"),
    ],
)
def test_compile_estimator_rejects_invalid_models(model, message):
    with pytest.raises(OptionError, match=message):
        compile_on_vectors(model).predict_mean(X)


@pytest.mark.parametrize("model", [make_gp(None), Ridge()])
def test_estimator_without_nan_support_rejects_inactive_values(model):
    with pytest.raises(OptionError, match="inactive"):
        compile_on_vectors(model.fit(X, Y)).predict_mean(np.array([[0.5, np.nan, 0.5]]))
