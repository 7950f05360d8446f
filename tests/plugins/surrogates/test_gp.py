"""The built-in GP against reference computations, and its handling of failed factorizations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

import xbo_plugins as xbo
from tests.plugins.optuna.studies import create_study
from xbo_adapters.errors import XboError
from xbo_plugins.search.evaluator import ScoreEvaluator
from xbo_plugins.surrogates.gp import posterior
from xbo_plugins.surrogates.gp.fit import compute_loss_and_gradient, minimize_loss
from xbo_plugins.surrogates.gp.paths import PathSampler
from xbo_plugins.surrogates.gp.posterior import (
    FactorizationError,
    GaussianProcess,
    factorize_covariance,
)
from xbo_plugins.surrogates.gp.prior import Prior
from xbo_plugins.surrogates.gp.settings import GP_SETTINGS
from xbo_plugins.surrogates.warp import Warp


def evaluate_mixed_objective(trial):
    x, depth = trial.suggest_float("x", 0, 1), trial.suggest_int("depth", 1, 6)
    if trial.suggest_categorical("kind", ["a", "b", "c"]) == "a":
        return np.sin(5 * x) + trial.suggest_float("rate", 1e-3, 1, log=True) ** 0.3
    return x * depth / 3


@pytest.fixture(scope="module")
def explainer():
    return xbo.Explainer(create_study(evaluate_mixed_objective, 30))


@pytest.fixture(scope="module")
def gp(explainer):
    return explainer.estimator.fit.posterior.gp


def sample_vectors(explainer, count):
    return explainer.problem.encoding.sample(count, np.random.default_rng(1))


def test_loss_gradient_matches_finite_differences(gp):
    prior = Prior(gp.layout.is_unordered, GP_SETTINGS.warp_prior)
    z_scores = np.random.default_rng(0).normal(0, 0.5, prior.parameter_count)
    arguments = gp.training, gp.layout, prior
    expected = approx_fprime(z_scores, lambda x: compute_loss_and_gradient(x, *arguments)[0], 1e-6)
    assert compute_loss_and_gradient(z_scores, *arguments)[1] == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("column", range(3))
def test_conditional_axis_sweep_matches_point_predictions(explainer, gp, column):
    vectors = explainer.problem.encoding.deactivate(sample_vectors(explainer, 5))
    grid = sample_vectors(explainer, 4)[:, column]
    points = np.repeat(vectors, len(grid), axis=0)
    points[:, column] = np.tile(grid, len(vectors))
    assert gp.predict_along_axis(vectors, column, grid).ravel() == pytest.approx(
        gp.predict_mean(points)
    )


def test_conditional_coalitions_match_point_predictions(explainer, gp):
    target, baseline = sample_vectors(explainer, 2)
    is_member = (np.arange(16)[:, None] >> np.arange(4)) & 1
    expected = gp.predict_mean(np.where(is_member, target, baseline))
    assert gp.predict_coalitions(target[None], baseline, np.arange(4), 4)[0] == pytest.approx(
        expected
    )


def test_samples_have_posterior_mean_and_covariance(explainer, gp):
    scalars = gp.scalars._replace(latent_noise=-1.0)
    noisy_gp = GaussianProcess(gp.training, gp.layout, gp.kernel, scalars)
    vectors, rng = (
        explainer.problem.encoding.deactivate(sample_vectors(explainer, 6)),
        np.random.default_rng(0),
    )
    draws = noisy_gp.warp.to_latent(
        np.vstack([PathSampler([noisy_gp]).sample_scores(vectors, 50, rng) for _ in range(200)])
    )
    covariance = noisy_gp.compute_covariance(vectors, vectors)
    max_variance = covariance.diagonal().max()
    assert draws.mean(axis=0) == pytest.approx(
        noisy_gp.warp.to_latent(noisy_gp.predict_mean(vectors)), abs=0.05 * max_variance**0.5
    )
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.12 * max_variance)


@pytest.mark.parametrize("sign", [1, -1])
def test_ascent_ends_at_optimum_of_every_free_line(explainer, gp, sign):
    evaluator = ScoreEvaluator(explainer.problem, sign)
    starts = sample_vectors(explainer, 20)
    free_mask = evaluator.ascent_mask & (np.random.default_rng(0).random(starts.shape) < 0.7)
    optima = evaluator.ascend(starts, free_mask)
    assert np.array_equal(optima[~free_mask], starts[~free_mask])
    scores, is_free = (
        evaluator.compute_scores(optima),
        free_mask & evaluator.get_active_mask(optima),
    )
    assert is_free.any()
    for row, column in zip(*np.nonzero(is_free), strict=True):
        grid = evaluator.encoding.axes[column].build_grid(200)
        line = evaluator.predict_along_axis(optima[[row]], column, grid)
        assert line.max() - scores[row] < 1e-3


def test_sampler_shares_functions_between_calls_with_equal_seeds(explainer, gp):
    vectors, sampler = gp.training.vectors, PathSampler([gp])
    whole = sampler.sample_scores(vectors, 8, np.random.default_rng(0))
    part = sampler.sample_scores(vectors[5:9], 8, np.random.default_rng(0))
    assert part == pytest.approx(whole[:, 5:9], abs=1e-4)
    assert not np.allclose(sampler.sample_scores(vectors, 8, np.random.default_rng(1)), whole)


def test_constant_model_loss_matches_dense_likelihood(gp):
    layout = replace(gp.layout, axes={})
    prior = Prior(layout.is_unordered, GP_SETTINGS.warp_prior)
    z_scores = np.random.default_rng(0).normal(0, 0.5, prior.parameter_count)
    dense = GaussianProcess(gp.training, layout, *prior.unpack_parameters(z_scores))
    loss = compute_loss_and_gradient(z_scores, gp.training, layout, prior)[0]
    assert loss == pytest.approx(dense.negative_log_likelihood + z_scores @ z_scores / 2)


@given(st.integers(0, 1000), st.floats(1e-3, 10), st.floats(1e-3, 10))
def test_warp_round_trips_scores(seed, upper_margin, lower_margin):
    scores = np.random.default_rng(seed).lognormal(size=12)
    warp = Warp.from_scores(scores, upper_margin, lower_margin)
    assert warp.to_scores(warp.to_latent(scores)) == pytest.approx(scores)
    assert warp.compute_inverse_derivative(scores) * warp.compute_derivative(
        scores
    ) == pytest.approx(warp.score_range)


def test_factorization_retries_with_larger_jitter():
    signal = np.array([[1.0, 1.0005], [1.0005, 1.0]])  # The smallest eigenvalue is -5e-4.
    factor, jitter = factorize_covariance(signal, np.zeros(2))
    assert jitter == 1e-3
    assert factor @ factor.T == pytest.approx(
        signal + GP_SETTINGS.mean_variance + jitter * np.eye(2)
    )


@pytest.mark.parametrize("off_diagonal", [2.0, np.nan])
def test_factorization_raises_after_largest_jitter(off_diagonal):
    signal = np.array([[1.0, off_diagonal], [off_diagonal, 1.0]])
    with pytest.raises(XboError, match=r"Cholesky.*2 observations.*jitter up to 0\.01"):
        factorize_covariance(signal, np.zeros(2))


@pytest.mark.parametrize("failing_call", [2, 3, 6])
def test_loss_minimization_recovers_from_failed_factorization(gp, monkeypatch, failing_call):
    prior = Prior(gp.layout.is_unordered, GP_SETTINGS.warp_prior)
    arguments, initial = (gp.training, gp.layout, prior), np.zeros(prior.parameter_count)
    best_loss = minimize_loss(*arguments, initial, 40)[1]
    calls = []

    def factorize_or_fail(signal, noise_variances):
        calls.append(None)
        if len(calls) == failing_call:
            raise FactorizationError("Simulated failure.")
        return factorize_covariance(signal, noise_variances)

    monkeypatch.setattr(posterior, "factorize_covariance", factorize_or_fail)
    z_scores, loss = minimize_loss(*arguments, initial, 40)
    assert len(calls) > failing_call
    assert loss == pytest.approx(compute_loss_and_gradient(z_scores, *arguments)[0])
    assert loss == pytest.approx(best_loss, abs=1.0)


def test_explainer_reports_persistent_factorization_failure(monkeypatch):
    monkeypatch.setattr(posterior.lapack, "dpotrf", lambda matrix, **options: (matrix, 1))
    with pytest.raises(FactorizationError, match="cannot be fitted"):
        xbo.Explainer(create_study(evaluate_mixed_objective, 10))
