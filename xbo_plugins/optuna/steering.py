"""Samplers that steer a study's trials: into a rule's limits, or to one configuration.

Optuna passes a sampler the distribution of each `suggest_*` call, so both stay inside it.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from xbo_adapters.sources.optuna.internals import MappedStudy, get_fixed_params, iter_samplers
from xbo_adapters.sources.optuna.limits import Limit, contains_value, find_nearest_value
from xbo_adapters.sources.optuna.native_space import restrict_distribution
from xbo_adapters.sources.optuna.reader import distribution_to_domain
from xbo_adapters.space.domains import NumberDomain

SearchSpace = dict[str, BaseDistribution]


class NarrowedSampler(BaseSampler):
    """Confines another sampler to limits. That one sees a study of the restricted space.

    Attributes:
        base_sampler: Chooses the values.
        limits: The limits by parameter name.
    """

    def __init__(self, base_sampler: BaseSampler, limits: Mapping[str, Limit]) -> None:
        self.base_sampler, self.limits = base_sampler, limits
        self._finished_trials: dict[int, tuple[FrozenTrial, FrozenTrial]] = {}

    def reseed_rng(self) -> None:
        """See `BaseSampler.reseed_rng`."""
        self.base_sampler.reseed_rng()

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        """See `BaseSampler.before_trial`."""
        self.base_sampler.before_trial(*self._restrict_arguments(study, trial))

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """See `BaseSampler.after_trial`."""
        self.base_sampler.after_trial(*self._restrict_arguments(study, trial), state, values)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> SearchSpace:
        """See `BaseSampler.infer_relative_search_space`."""
        arguments = self._restrict_arguments(study, trial)
        space = dict(self.base_sampler.infer_relative_search_space(*arguments))
        # Optuna requires the relative space to have the choices that the objective declares.
        for name in space.keys() & self.limits.keys():
            if isinstance(space[name], CategoricalDistribution):
                declared = (t.distributions.get(name) for t in study.get_trials(deepcopy=False))
                space[name] = next(filter(None, declared), space[name])
        return space

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: SearchSpace
    ) -> dict[str, Any]:
        """See `BaseSampler.sample_relative`."""
        arguments = self._restrict_arguments(study, trial)
        return self.base_sampler.sample_relative(*arguments, self._restrict_space(search_space))

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        """See `BaseSampler.sample_independent`."""
        allowed = restrict_distribution(param_distribution, self.limits.get(param_name))
        if allowed.single():
            return allowed.choices[0] if hasattr(allowed, "choices") else allowed.low
        arguments = self._restrict_arguments(study, trial)
        return self.base_sampler.sample_independent(*arguments, param_name, allowed)

    def _restrict_arguments(self, study: Study, trial: FrozenTrial) -> tuple[Any, FrozenTrial]:
        return MappedStudy(study, self._restrict_trial), self._restrict_trial(trial)

    def _restrict_space(self, space: SearchSpace) -> SearchSpace:
        return {name: restrict_distribution(d, self.limits.get(name)) for name, d in space.items()}

    def _restrict_trial(self, trial: FrozenTrial) -> FrozenTrial:
        if (cached := self._finished_trials.get(trial.number)) and cached[0] is trial:
            return cached[1]
        restricted = copy.copy(trial)
        restricted.distributions = self._restrict_space(dict(trial.distributions))
        outside = [
            name
            for name, allowed in restricted.distributions.items()
            if name in self.limits
            and not contains_value(distribution_to_domain(allowed), trial.params[name])
        ]
        # Samplers cannot encode the values of an enqueued trial outside the limits.
        for name in outside:
            del restricted.distributions[name]
        restricted.params = {name: trial.params[name] for name in restricted.distributions}
        if trial.state.is_finished():
            restricted.state = TrialState.FAIL if outside else trial.state
            self._finished_trials[trial.number] = trial, restricted
        return restricted


class VerificationSampler(BaseSampler):
    """Returns the values nearest to a configuration that the study's sampler could have drawn.

    Args:
        base_sampler: The study's sampler. It provides the fixed values and the limits, and
            evaluates the constraints, but draws nothing.
        seed: Seeds the values of the parameters that `config` lacks.

    Attributes:
        config: The configuration of the next trial.
    """

    def __init__(self, base_sampler: BaseSampler, seed: int) -> None:
        self.base_sampler = base_sampler
        self.config: Mapping[str, Any] = {}
        self._random_sampler = RandomSampler(seed)
        self._fixed_params = get_fixed_params(base_sampler)
        self._limits = [
            sampler.limits
            for sampler in iter_samplers(base_sampler)
            if isinstance(sampler, NarrowedSampler)
        ]

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        """See `BaseSampler.before_trial`."""
        self.base_sampler.before_trial(study, trial)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """See `BaseSampler.after_trial`."""
        self.base_sampler.after_trial(study, trial, state, values)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> SearchSpace:
        """Return no space, so that every value is drawn with its live distribution."""
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: SearchSpace
    ) -> dict[str, Any]:
        """Return no values; see `infer_relative_search_space`."""
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        """See `BaseSampler.sample_independent`."""
        adjusted = self.adjust_config(self.config, {param_name: param_distribution})
        if param_name in adjusted:
            return adjusted[param_name]
        allowed = self._restrict_distribution(param_name, param_distribution)
        return self._random_sampler.sample_independent(study, trial, param_name, allowed)

    def adjust_config(self, config: Mapping[str, Any], space: SearchSpace) -> dict[str, Any]:
        """Move the values of `config` into `space`, and omit the choices that it does not allow."""
        adjusted = {name: self._fixed_params.get(name, value) for name, value in config.items()}
        for name, distribution in space.items():
            if name in self._fixed_params:
                adjusted[name] = self._fixed_params[name]
            elif name in config:
                allowed = self._restrict_distribution(name, distribution)
                if isinstance(domain := distribution_to_domain(allowed), NumberDomain):
                    adjusted[name] = find_nearest_value(domain, config[name])
                elif (index := domain.find_index(config[name])) is not None:
                    adjusted[name] = allowed.choices[index]
                else:
                    del adjusted[name]
        return adjusted

    def _restrict_distribution(self, name: str, distribution: BaseDistribution) -> Any:
        for limits in self._limits:
            distribution = restrict_distribution(distribution, limits.get(name))
        return distribution
