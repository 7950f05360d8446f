"""Selects the trials that are most likely to improve on the best one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import erfcx, ndtr

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.protocols import Prediction
from xbo_adapters.space.constraints import include_ancestors
from xbo_adapters.space.encoding import Encoding, fill_inactive, is_among_rows
from xbo_adapters.trial import Status
from xbo_plugins.search.evaluator import ScoreEvaluator
from xbo_plugins.search.local import CandidateBatch, perturb_candidates
from xbo_plugins.search.problem import Problem
from xbo_plugins.surrogates.base import Feasibility, LatentModel, Posterior
from xbo_plugins.uncertainty.estimates import GameEstimator


@dataclass(frozen=True)
class OptimumSettings:
    """Constants of the acquisition. Chosen on the development families unless stated otherwise.

    Attributes:
        strategies: Each trial draws one pair of a `ceiling_raise` (see
            `Posterior.build_latent_model`) and the smallest latent gain that counts as an
            improvement. Low values refine the best region, and high ones search for a better one.
        branch_probability: Fraction of the trials that are confined to a random branch, with the
            improvement measured from that branch's best trial.
        branch_count: Random branches, of which the one with the fewest trials is taken.
        interior_probability: Fraction of those trials that are the best of a few uniform
            candidates. The exact maximum of a sparse branch is a corner, and misses a narrow peak.
        interior_count: The number of those candidates.
        sample_count: Random candidates.
        boundary_probability: Probability that an ordered coordinate of one is at a bound.
        mutation_count: Candidates that are one of the best trials with a few values resampled. As
            many are then derived from the best candidates.
        mutated_column_count: Expected number of resampled values.
        elite_count: The number of those best trials and candidates.
        start_count: Best candidates that the local search refines.
        failure_std: An unexplained failure counts as the median score, with this fraction of the
            predicted score's distance from it as its standard deviation. Heuristic.
        max_failures: The most of those that are used (time bound).
        failure_penalty: Subtracted where a trial is expected to fail. It exceeds the magnitude of
            the log expected improvement of a converged search (numerical).
        min_std: Lower bound of a latent standard deviation (numerical).
        reference_offset: With several objectives, the reference point's distance below the worst
            values of the Pareto front, as a fraction of its extent. Heuristic.
        augmentation: Weight of the mean in the Chebyshev scalarization, as in ParEGO.
    """

    strategies: tuple[tuple[float, float], ...] = ((0.0, 0.0), (0.0, 0.3), (2.0, 0.0))
    branch_probability: float = 0.3
    branch_count: int = 2
    interior_probability: float = 0.4
    interior_count: int = 16
    sample_count: int = 400
    boundary_probability: float = 0.3
    mutation_count: int = 200
    mutated_column_count: float = 1.5
    elite_count: int = 5
    start_count: int = 2
    failure_std: float = 0.5
    max_failures: int = 100
    failure_penalty: float = 1e12
    min_std: float = 1e-6
    reference_offset: float = 0.1
    augmentation: float = 0.05


SETTINGS = OptimumSettings()

# Maps deactivated vectors, shape (n, n_columns), to the values to maximize, shape (n,).
Acquisition = Callable[[Floats], Floats]
# Maps deactivated vectors, shape (n, n_columns), to a mask of shape (n,).
VectorPredicate = Callable[[Floats], Bools]


def suggest_optimum_trials(estimator: GameEstimator, count: int) -> Floats:
    """Select a batch of allowed, untried configurations, which avoids the running trials.

    Args:
        estimator: Gives the space, the trials and the posterior.
        count: The number to select; fewer are returned only if the space has no more.

    Returns:
        Deactivated vectors, shape (count, n_columns); none without trials to improve on.
    """
    problem, fit = estimator.problem, estimator.fit
    if fit is None:
        return np.empty((0, len(problem.baseline)))
    # The stream depends on the trial count, so that successive batches explore differently.
    rng = problem.create_rng(f"optimum {len(fit.run.records)}")
    trials = fit.observations
    is_tried = partial(is_among_rows, others=trials.vectors[trials.is_at_budget])
    is_unexplained = np.isnan(trials.scores) & ~fit.failures.is_config_dependent
    posterior = discount_failures(fit.posterior, problem, trials.vectors[is_unexplained])
    pending = fit.run.vectors[fit.run.statuses == Status.RUNNING]
    pending = pending[~np.isnan(pending).all(axis=1)]
    running_count = len(pending)
    for _ in range(count):
        vector = find_next_trial(problem, [posterior], is_tried, pending, rng)
        if vector is None:
            break
        pending = np.vstack([pending, vector])
    return pending[running_count:]


def discount_failures(posterior: Posterior, problem: Problem, failed: Floats) -> Posterior:
    """Condition on failures that no known failure region explains, as weak evidence of a low score.

    A random failure among good trials then changes little, but repeated ones repel the search.

    Args:
        posterior: The posterior of the valid scores.
        problem: Gives the trials with a valid score.
        failed: Deactivated vectors, shape (n, n_columns). Only the latest ones are used.
    """
    if not len(failed := failed[-SETTINGS.max_failures :]):
        return posterior
    predicted, known = np.split(
        posterior.predict(np.vstack([failed, problem.observed])).mean, [len(failed)]
    )
    assumed = np.minimum(predicted, np.median(known) if len(known) else np.inf)
    return posterior.add_observations(failed, assumed, SETTINGS.failure_std * (predicted - assumed))


def find_next_trial(
    problem: Problem,
    posteriors: Sequence[Posterior],
    is_tried: VectorPredicate,
    pending: Floats,
    rng: np.random.Generator,
) -> Floats | None:
    """Maximize a randomly drawn acquisition function.

    With one objective it is the log expected improvement (Ament et al. 2023) on the latent scale.
    With several, it is a random Chebyshev scalarization of their upper confidence bounds.

    Args:
        problem: Gives the space, the trials with a valid score, and the failure regions.
        posteriors: One per objective.
        is_tried: Marks the configurations that must not be repeated.
        pending: Deactivated vectors of the running trials, shape (n_pending, n_columns).
        rng: Source of randomness.

    Returns:
        A deactivated vector, shape (n_columns,), or None if no untried one was found.
    """
    if not problem.encoding.players:
        return None
    if len(pending):
        posteriors = [_assume_predicted_scores(item, problem, pending) for item in posteriors]

    def is_excluded(vectors: Floats) -> Bools:
        return is_tried(vectors) | is_among_rows(vectors, pending)

    known, regions = np.vstack([problem.observed, pending]), [problem.encoding]
    if rng.random() < SETTINGS.branch_probability:
        branches = [_sample_branch(problem.encoding, rng) for _ in range(SETTINGS.branch_count)]
        regions.insert(0, min(branches, key=lambda branch: branch.contains(known).sum()))
    for index, region in enumerate(regions, 1):
        is_exploring = index < len(regions)
        incumbents = known[region.contains(known)]
        incumbents = incumbents if len(incumbents) else known
        if len(posteriors) > 1:
            acquisition = _build_scalarization(posteriors, known, rng)
            elites = incumbents[np.argsort(-acquisition(incumbents), kind="stable")]
        else:
            ceiling_raise, min_gain = rng.choice(SETTINGS.strategies)
            model = posteriors[0].build_latent_model(ceiling_raise)
            # The posterior mean of the best trial is free of the noise that selected it.
            means = model.predict_latent(incumbents)[0]
            acquisition = partial(_compute_log_improvement, model, means.max() + min_gain)
            elites = incumbents[np.argsort(-means, kind="stable")]
        surrogate = _AcquisitionSurrogate(acquisition, problem.feasibility)
        evaluator = ScoreEvaluator(replace(problem, encoding=region, surrogate=surrogate))
        if is_exploring and rng.random() < SETTINGS.interior_probability:
            points = region.sample(SETTINGS.interior_count, rng)
            scores = evaluator.compute_scores(points)
        else:
            points, scores = _search_candidates(evaluator, elites[: SETTINGS.elite_count], rng)
        order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        for batch in np.split(
            order, [SETTINGS.elite_count]
        ):  # The first few nearly always suffice.
            vectors = region.deactivate(points[batch])
            if len(untried := vectors[~is_excluded(vectors)]):
                return untried[0]
    return None


def compute_log_expected_improvement(mean: Floats, std: Floats, threshold: float) -> Floats:
    """Compute log E[max(X − threshold, 0)] for normal X, without underflow; all of shape (n,)."""
    std = np.maximum(std, SETTINGS.min_std)
    z = (mean - threshold) / std
    above, below = np.maximum(z, 0.0), np.minimum(z, 0.0)
    upper = np.log(above * ndtr(above) + np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi))
    # Mills' ratio factors the density out. Where the difference cancels, its asymptote bounds it.
    factor = 1 + below * np.sqrt(np.pi / 2) * erfcx(-below / np.sqrt(2))
    lower = np.log(np.maximum(factor, 1 / (3 + below**2)) / np.sqrt(2 * np.pi)) - below**2 / 2
    return np.log(std) + np.where(z > 0, upper, lower)


@dataclass(frozen=True, eq=False)
class _AcquisitionSurrogate:
    """An acquisition function, discounted in failure regions, in the form that searches take."""

    acquisition: Acquisition
    feasibility: Feasibility | None

    def predict_mean(self, vectors: Floats) -> Floats:
        """See `Surrogate.predict_mean`."""
        if self.feasibility is None:
            return self.acquisition(vectors)
        safety = self.feasibility.predict_safety(vectors)
        penalties = np.full(len(vectors), -SETTINGS.failure_penalty)
        return self.acquisition(vectors) + np.log(safety, out=penalties, where=safety > 0)

    def predict(self, vectors: Floats) -> Prediction:
        """See `Surrogate.predict`. The function is known exactly."""
        values = self.predict_mean(vectors)
        return Prediction(values, values, values)


def _compute_log_improvement(model: LatentModel, threshold: float, vectors: Floats) -> Floats:
    return compute_log_expected_improvement(*model.predict_latent(vectors), threshold)


def _assume_predicted_scores(posterior: Posterior, problem: Problem, pending: Floats) -> Posterior:
    """Condition on the `pending` vectors (n, n_columns) as if none improved on the best trial."""
    scores = posterior.predict(np.vstack([pending, problem.observed])).mean
    assumed = np.minimum(scores[: len(pending)], scores[len(pending) :].max(initial=scores.min()))
    return posterior.add_observations(pending, assumed, np.zeros(len(pending)))


def _build_scalarization(
    posteriors: Sequence[Posterior], known: Floats, rng: np.random.Generator
) -> Acquisition:
    """Draw a direction through the Pareto front of the `known` vectors (n, n_columns)."""
    scores = np.array([posterior.predict(known).mean for posterior in posteriors])
    # Each objective's best trial is an extreme point of the front.
    ideal, nadir = scores.max(axis=1), scores[:, scores.argmax(axis=1)].min(axis=1)
    extents = np.where(ideal > nadir, ideal - nadir, np.ptp(scores, axis=1))
    extents[extents == 0] = 1.0
    weights = rng.dirichlet(np.ones(len(posteriors)))

    def scalarize(vectors: Floats) -> Floats:
        bands = [posterior.predict(vectors) for posterior in posteriors]
        bounds = np.column_stack([(band.mean + band.high) / 2 for band in bands])
        gains = (bounds - nadir) / extents + SETTINGS.reference_offset
        return (gains / weights).min(axis=1) + SETTINGS.augmentation * gains.mean(axis=1)

    return scalarize


def _sample_branch(encoding: Encoding, rng: np.random.Generator) -> Encoding:
    """Fix a random active parent, and its ancestors, at their values in a random configuration."""
    vector = encoding.deactivate(encoding.sample(1, rng))
    parents = [column for column in sorted(encoding.parent_columns) if vector[0, column] >= 0]
    if not parents:
        return encoding
    config = encoding.decode(vector)[0]
    columns = include_ancestors(encoding, {int(rng.choice(parents))})
    names = {encoding.names[column] for column in columns}
    return encoding.restrict_to({name: [config[name]] for name in names if name in config})


def _search_candidates(
    evaluator: ScoreEvaluator, elites: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Score random and mutated candidates, and refine the best ones.

    Args:
        evaluator: Scores filled vectors with the acquisition function.
        elites: Deactivated vectors of the best trials, shape (n_elites, n_columns).
        rng: Source of randomness.

    Returns:
        Filled vectors, shape (n, n_columns), and their scores, shape (n,).
    """
    settings, encoding = SETTINGS, evaluator.encoding
    columns = zip(encoding.axes, elites.T, strict=True)
    elites = np.column_stack([axis.snap_coordinates(values) for axis, values in columns])
    samples = _sample_points(encoding, settings.sample_count + 2 * settings.mutation_count, rng)
    first, second, samples = np.split(samples, np.array([1, 2]) * settings.mutation_count)
    points = np.vstack(
        [fill_inactive(elites[0], samples[0]), _mutate_vectors(elites, first, rng), samples]
    )
    scores = evaluator.compute_scores(points)
    best = encoding.deactivate(points[np.argsort(-scores, kind="stable")[: settings.elite_count]])
    mutations = _mutate_vectors(best, second, rng)
    points = np.vstack([points, mutations])
    scores = np.append(scores, evaluator.compute_scores(mutations))

    # The best trial is always refined, because a narrow maximum often lies next to it.
    rows = np.append(0, np.argsort(-scores, kind="stable")[: settings.start_count])
    starts = CandidateBatch(points[rows], scores[rows], evaluator.get_active_mask(points[rows]))
    perturb_candidates(evaluator, starts, np.arange(len(rows)), evaluator.refinable_mask, rng)
    return np.vstack([starts.points, points]), np.append(starts.scores, scores)


def _sample_points(encoding: Encoding, count: int, rng: np.random.Generator) -> Floats:
    """Sample filled vectors, shape (count, n_columns), with many ordered values at a bound."""
    unit = rng.random((count, len(encoding.axes)))
    is_at_bound = rng.random(unit.shape) < SETTINGS.boundary_probability
    is_at_bound &= [axis.is_ordered for axis in encoding.axes]
    return encoding.map_from_unit_cube(np.where(is_at_bound, unit.round(), unit))


def _mutate_vectors(vectors: Floats, samples: Floats, rng: np.random.Generator) -> Floats:
    """Copy a few active values, and all inactive ones, from `samples` into `vectors`.

    Args:
        vectors: Deactivated vectors, shape (k, n_columns), which are used in turn.
        samples: Filled vectors, shape (n, n_columns).
        rng: Selects the values.

    Returns:
        Filled vectors, shape (n, n_columns).
    """
    sources = vectors[np.arange(len(samples)) % len(vectors)]
    active_counts = np.maximum((~np.isnan(sources)).sum(axis=1, keepdims=True), 2)
    is_mutated = rng.random(sources.shape) < SETTINGS.mutated_column_count / active_counts
    return np.where(is_mutated, samples, fill_inactive(sources, samples))
