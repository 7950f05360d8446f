"""Chooses a running search's trials in any framework: for the optimum, or for the explanation."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.objective import Objective
from xbo_adapters.run import Run
from xbo_adapters.space.axis import Axis
from xbo_adapters.space.encoding import Encoding, fill_inactive
from xbo_adapters.space.settings import SPACE_SETTINGS
from xbo_adapters.space.values import Config
from xbo_adapters.trial import Status, Trial
from xbo_plugins.explainer.core import Explainer
from xbo_plugins.integration.verification import VERIFICATION_SETTINGS
from xbo_plugins.results.explanation import Trust
from xbo_plugins.surrogates.base import Posterior
from xbo_plugins.surrogates.data import TrainingData
from xbo_plugins.uncertainty.optimum import discount_failures, find_next_trial


@dataclass(frozen=True)
class PlanningSettings:
    """Constants of the search loop. Chosen on the development families unless stated otherwise.

    Attributes:
        startup_count: Finished trials before the first model.
        spread_candidate_count: Random numbers of which a startup trial takes the most isolated.
        min_refit_interval: Fewest new trials after which the kernel parameters are refitted.
        refit_growth: Beyond that, they are refitted when the trials have grown by this fraction.
        round_size: Verification trials that one computation of Tunability selects.
        min_share_factor: With trust "good", the verification share falls in proportion to the
            expected error, down to this fraction of the requested share. Heuristic.
        full_share_error: The expected error at which that reduction starts.
        max_trials: Most trials that the model is fitted to (time bound).
        retained_fractions: Of those, the fractions reserved for the best trials, the latest
            verification trials, the latest trials, and the best trial of each branch. Heuristic.
        max_aliases: Most proposals that the model learns as aliases of trials (time bound).
    """

    startup_count: int = 10
    spread_candidate_count: int = 4
    min_refit_interval: int = 4
    refit_growth: float = 0.15
    round_size: int = 4
    min_share_factor: float = 0.25
    full_share_error: float = 2 * VERIFICATION_SETTINGS.target_error
    max_trials: int = 250
    retained_fractions: tuple[float, float, float, float] = (0.25, 0.25, 0.1, 0.1)
    max_aliases: int = 30


PLANNING_SETTINGS = PlanningSettings()


@dataclass(frozen=True)
class VerificationSchedule:
    """The progress of verification. It is JSON-compatible, so that workers can share it.

    Attributes:
        next_round: The number of the trial at which the next round starts.
        queue: The configurations that remain of the current round.
    """

    next_round: float
    queue: Sequence[Config] = ()

    @classmethod
    def create_initial(cls, fraction: float) -> Self:
        """Schedule the first round for a share `fraction` of the trials."""
        return cls(PLANNING_SETTINGS.round_size / fraction if fraction else math.inf)

    def postpone(self, fraction: float, trial_number: int) -> Self:
        """Return an empty round at `trial_number`, for a share `fraction` of the trials."""
        return type(self)(trial_number + PLANNING_SETTINGS.round_size / fraction)

    def start_round(
        self, configs: Sequence[Config], trust: Trust, fraction: float, trial_number: int
    ) -> Self:
        """Queue `configs` at `trial_number`, and schedule the next round for a share `fraction`."""
        settings = PLANNING_SETTINGS
        if trust.level == "good" and trust.expected_error is not None:
            factor = trust.expected_error / settings.full_share_error
            fraction *= min(max(factor, settings.min_share_factor), 1.0)
        return replace(self.postpone(fraction, trial_number), queue=configs)


class SearchModel:
    """One fit per objective, which takes further trials without a refit.

    Args:
        run: Finished trials, at least one with a valid score in every objective.
        previous: The model of the same search with fewer trials, as a warm start.
        seed: Seed of the fit.
    """

    def __init__(self, run: Run, previous: "SearchModel | None", seed: int) -> None:
        self.run, self._new_trials = run, list[Trial]()
        self._explainers: list[Explainer] = [
            Explainer(
                run,
                objective=index,
                previous=previous._explainers[index] if previous else None,
                seed=seed,
            )
            for index in range(len(run.objectives))
        ]

    @property
    def is_current(self) -> bool:
        """Whether the parameters were fitted to every trial."""
        return not self._new_trials

    def add_trials(self, trials: Sequence[Trial]) -> bool:
        """Take newly finished `trials`; return False if a refit is due or the space has changed."""
        settings, encoding = PLANNING_SETTINGS, self.run.encoding
        interval = max(settings.min_refit_interval, settings.refit_growth * len(self.run.records))
        if len(self._new_trials) + len(trials) >= interval:
            return False
        try:
            vectors = encoding.encode([trial.config for trial in trials])
        except OptionError:
            return False
        if not np.array_equal(encoding.deactivate(vectors), vectors, equal_nan=True):
            return False
        self._new_trials += trials
        return True

    def propose_verification(self, round_index: int) -> tuple[list[dict[str, Any]], Trust]:
        """Select round `round_index`, and assess the trust. Objectives are verified in turn."""
        explainer = self._explainers[round_index % len(self._explainers)]
        return explainer.suggest(PLANNING_SETTINGS.round_size), explainer.trust()

    def propose_improvement(
        self,
        ranges: Mapping[str, Collection[Any]],
        pending: Sequence[Config],
        aliases: Sequence[tuple[Config, Trial]],
        is_tried: Callable[[Config], bool],
        rng: np.random.Generator,
    ) -> dict[str, Any] | None:
        """Select the next configuration for the optimum; None if every one has been tried.

        Args:
            ranges: Restricts the space; see `Encoding.restrict_to`.
            pending: The configurations of the running trials.
            aliases: Proposals, each with the finished trial that it became. The two differ where
                the objective has a range or a condition that the inferred space lacks. The model
                learns the trial's score for both, so it does not repeat such a proposal.
            is_tried: Tests whether a configuration must not be proposed.
            rng: Source of randomness.
        """
        encoding, problem = self.run.encoding, self._explainers[0].problem
        updates = [self._update_posterior(explainer, aliases) for explainer in self._explainers]
        problem = replace(
            problem,
            encoding=encoding.restrict_to(ranges),
            observed=np.vstack([problem.observed, updates[0][1]]),
        )

        def mark_tried(vectors: Floats) -> Bools:
            return np.array([is_tried(config) for config in encoding.decode(vectors)], bool)

        running = fill_inactive(_encode_known_values(encoding, pending), problem.baseline)
        posteriors = [posterior for posterior, _ in updates]
        vector = find_next_trial(problem, posteriors, mark_tried, encoding.deactivate(running), rng)
        return None if vector is None else encoding.decode(vector[None])[0]

    def _update_posterior(
        self, explainer: Explainer, aliases: Sequence[tuple[Config, Trial]]
    ) -> tuple[Posterior, Floats]:
        """Condition a fit on the new trials; also return the new vectors with a valid score."""
        fit, encoding = explainer.estimator.fit, self.run.encoding
        assert fit is not None
        trials, start = fit.observations, len(fit.observations)
        if self._new_trials:
            run = replace(fit.run, records=(*fit.run.records, *self._new_trials))
            trials = TrainingData.from_run(run, None)
        new = trials.select_rows(slice(start, None))
        new = new.select_rows(np.isfinite(new.scores))
        added = new.append_rows(*_encode_aliases(fit.run, aliases))
        posterior = fit.posterior
        if len(added):
            posterior = posterior.add_observations(added.vectors, added.scores, added.score_stds)
        is_unexplained = np.isnan(trials.scores)
        is_unexplained[:start] &= ~fit.failures.is_config_dependent
        posterior = discount_failures(posterior, explainer.problem, trials.vectors[is_unexplained])
        return posterior, new.vectors[new.is_measured & encoding.is_allowed(new.vectors)]


def has_valid_values(trial: Trial) -> bool:
    """Return whether `trial` completed with a finite value in every objective."""
    return trial.status is Status.COMPLETE and all(map(math.isfinite, trial.values))


def sample_spread_value(
    axis: Axis, prefix: Config, others: Sequence[Config], rng: np.random.Generator
) -> Any:
    """Sample a value that other trials have used least, without knowing the rest of the space.

    Args:
        axis: The values to choose from.
        prefix: The values that the trial has so far. Trials that share them count most, so that a
            small discrete space is covered without duplicates.
        others: The other trials' configurations.
        rng: Source of randomness.
    """
    candidates = axis.map_from_unit_interval(rng.random(PLANNING_SETTINGS.spread_candidate_count))
    if not axis.is_ordered or axis.size <= len(others) + 1:
        candidates = np.append(candidates, rng.permutation(axis.build_grid(len(others) + 1)))
    others = [config for config in others if axis.name in config]
    others = [config for config in others if axis.is_value_allowed(config[axis.name])]
    distances = np.abs(candidates[:, None] - axis.encode([config[axis.name] for config in others]))
    has_prefix = np.array([prefix.items() <= config.items() for config in others], bool)
    is_equal = distances < SPACE_SETTINGS.coordinate_tolerance
    gaps = distances.min(axis=1, initial=1.0) * axis.is_ordered
    order = np.lexsort((-gaps, is_equal.sum(axis=1), is_equal[:, has_prefix].sum(axis=1)))
    return axis.decode(candidates[order[:1]])[0]


def select_retained_trials(
    trials: Sequence[Trial], objectives: Sequence[Objective], rng: np.random.Generator
) -> list[int]:
    """Select the trials that the model is fitted to, so that its cost stops growing.

    Args:
        trials: Finished trials, in execution order.
        objectives: The search's objectives.
        rng: Selects the trials that fill the unreserved part.

    Returns:
        At most `max_trials` sorted indices in `trials`.
    """
    settings, indices = PLANNING_SETTINGS, list(range(len(trials)))
    if len(trials) <= settings.max_trials:
        return indices
    valid = np.flatnonzero([has_valid_values(trial) for trial in trials])
    values = np.reshape([trials[index].values for index in valid.tolist()], (-1, len(objectives)))
    rankings = [
        valid[np.argsort(-objective.to_score(values[:, column]))]
        for column, objective in enumerate(objectives)
    ]
    best = list(dict.fromkeys(np.column_stack(rankings).ravel().tolist()))
    best_by_branch: dict[frozenset[str], int] = {}
    for index in best:
        best_by_branch.setdefault(frozenset(trials[index].config), index)
    verification = [index for index in indices if trials[index].verification]
    # The first verification trials include the baseline, and the startup trials span the space.
    selected = indices[: settings.startup_count] + verification[: settings.round_size]
    groups = best, verification[::-1], indices[::-1], list(best_by_branch.values())
    for group, fraction in zip(groups, settings.retained_fractions, strict=True):
        selected += group[: int(fraction * settings.max_trials)]
    selected += rng.permutation(len(trials)).tolist()
    return sorted(list(dict.fromkeys(selected))[: settings.max_trials])


def _encode_known_values(encoding: Encoding, configs: Sequence[Config]) -> Floats:
    """Encode n `configs` as shape (n, n_columns), with NaN for a value outside the space."""
    axes = dict(zip(encoding.names, encoding.axes, strict=True))
    try:
        return encoding.encode(configs)
    except OptionError:
        return encoding.encode(
            [
                {
                    name: value
                    for name, value in config.items()
                    if name in axes and axes[name].is_value_allowed(value)
                }
                for config in configs
            ]
        )


def _encode_aliases(
    run: Run, aliases: Sequence[tuple[Config, Trial]]
) -> tuple[Floats, Floats, Floats]:
    """Return the proposals that differ from their trials in `run`'s space.

    Returns:
        Deactivated vectors, shape (n, n_columns), their scores and zeros, each of shape (n,).
    """
    encoding = run.encoding
    aliases = [alias for alias in aliases if has_valid_values(alias[1])]
    aliases = aliases[-PLANNING_SETTINGS.max_aliases :]
    actual = _encode_known_values(encoding, [trial.config for _, trial in aliases])
    proposed = _encode_known_values(encoding, [config for config, _ in aliases])
    proposed = encoding.deactivate(fill_inactive(proposed, actual))
    is_different = ~np.isclose(proposed, actual, equal_nan=True).all(axis=1)
    values = np.array([trial.values[run.objective_index] for _, trial in aliases])
    scores = run.selected_objective.to_score(values[is_different])
    return proposed[is_different], scores, np.zeros(len(scores))
