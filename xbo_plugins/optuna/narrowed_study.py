"""The study that `narrow` returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, PartialFixedSampler

from xbo_adapters.sources.optuna.internals import get_fixed_params, iter_samplers
from xbo_adapters.sources.optuna.limits import Limit
from xbo_adapters.sources.optuna.native_space import restrict_distribution
from xbo_plugins.optuna.steering import NarrowedSampler


class NarrowedStudy(optuna.Study):
    """A study that confines its sampler to limits, even one that is assigned later.

    Args:
        limits: The limits by parameter name.
        recorded_choices: By parameter name, the choices that the stored trials declared. Version
            0.1.0 recorded only the allowed ones, and Optuna rejects any change to them.
        **settings: The arguments of `optuna.load_study`.
    """

    def __init__(
        self, limits: Mapping[str, Limit], recorded_choices: Mapping[str, Limit], **settings: Any
    ) -> None:
        self.limits, self.recorded_choices = limits, recorded_choices
        super().__init__(**settings)

    @property
    def sampler(self) -> BaseSampler:
        """The sampler, wrapped in a `NarrowedSampler` unless it contains one with these limits."""
        return self._confined_sampler

    @sampler.setter
    def sampler(self, sampler: BaseSampler) -> None:
        if not any(
            isinstance(member, NarrowedSampler) and member.limits == self.limits
            for member in iter_samplers(sampler)
        ):
            sampler = confine_sampler(sampler, self.limits, get_fixed_params(sampler))
        self._confined_sampler = sampler

    def ask(self, fixed_distributions: dict[str, BaseDistribution] | None = None) -> optuna.Trial:
        """See `optuna.Study.ask`."""
        if not self.recorded_choices:
            return super().ask(fixed_distributions)
        trial = super().ask(
            {
                name: restrict_distribution(distribution, self.recorded_choices.get(name))
                for name, distribution in (fixed_distributions or {}).items()
            }
        )
        trial.__class__ = _RecordedChoicesTrial  # Optuna has no hook for the class of its trials.
        return trial


class _RecordedChoicesTrial(optuna.Trial):
    """Declares the study's `recorded_choices` instead of those that the objective passes."""

    study: NarrowedStudy

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        limit = self.study.recorded_choices.get(name)
        allowed = restrict_distribution(CategoricalDistribution(choices), limit)
        return super().suggest_categorical(name, allowed.choices)


def confine_sampler(
    sampler: BaseSampler, limits: Mapping[str, Limit], fixed_params: dict[str, Any]
) -> BaseSampler:
    """Wrap `sampler` so that it returns `fixed_params`, and other values within `limits`."""
    narrowed = NarrowedSampler(sampler, limits)
    return PartialFixedSampler(fixed_params, narrowed) if fixed_params else narrowed
