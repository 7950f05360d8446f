"""Axes, domains and limits as Optuna distributions."""

from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from xbo_adapters.sources.optuna.limits import Limit, contains_value, restrict_domain
from xbo_adapters.sources.optuna.reader import distribution_to_domain
from xbo_adapters.space.axis import Axis
from xbo_adapters.space.domains import ChoiceDomain, Domain


def axis_to_distribution(axis: Axis) -> BaseDistribution:
    """Return the distribution of the values that `axis` allows."""
    return domain_to_distribution(axis.allowed_domain)


def domain_to_distribution(domain: Domain) -> BaseDistribution:
    """Return the distribution with the same values and scale as `domain`."""
    if isinstance(domain, ChoiceDomain):
        return CategoricalDistribution(domain.choices)
    if domain.integer:
        return IntDistribution(int(domain.low), int(domain.high), domain.log, int(domain.step or 1))
    return FloatDistribution(domain.low, domain.high, domain.log, domain.step)


def restrict_distribution(distribution: Any, limit: Limit | None) -> Any:
    """Return the part of `distribution` within `limit`; all of it if `limit` is None."""
    if limit is None:
        return distribution
    allowed = restrict_domain(distribution_to_domain(distribution), limit)
    if isinstance(distribution, CategoricalDistribution):  # The objective gets its own objects.
        choices = distribution.choices
        return CategoricalDistribution([item for item in choices if contains_value(allowed, item)])
    return domain_to_distribution(allowed)
