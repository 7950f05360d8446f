"""The limits to which `narrow` confines a study, and their effect on a declared range.

They are stored as JSON: for each restricted parameter, either {"choices": [...]} or any of the
keys "low" and "high". An omitted end is open, so that the objective may widen it.
"""

import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xbo_adapters.space.axis import ChoiceAxis
from xbo_adapters.space.domains import ChoiceDomain, Domain, NumberDomain
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.space.settings import SPACE_SETTINGS
from xbo_adapters.space.values import to_builtin

Limit = Mapping[str, Any]

_IS_TIGHTER = {"low": operator.gt, "high": operator.lt, "choices": operator.ne}


def build_limits(region: Encoding, inherited: Mapping[str, Limit]) -> dict[str, Limit]:
    """Return the limits of the restricted `region` of a study that has the `inherited` limits."""
    limits = dict(inherited)
    for axis in region.axes:
        previous, allowed = inherited.get(axis.name, {}), axis.allowed_domain
        if isinstance(allowed, ChoiceDomain):
            assert isinstance(axis, ChoiceAxis)
            limit = {"choices": list(allowed.choices)} if axis.is_restricted else {}
        else:
            ends = zip(("low", "high"), axis.allowed_limits, strict=True)
            limit = {
                key: getattr(allowed, key)
                for key, end in ends
                if math.isfinite(end) or key in previous
            }
        if limit:
            limits[axis.name] = limit
    return limits


def domain_to_limit(domain: Domain) -> dict[str, Any]:
    """Return the limit that allows exactly the range of `domain`."""
    if isinstance(domain, ChoiceDomain):
        return {"choices": list(domain.choices)}
    return {"low": domain.low, "high": domain.high}


def recover_limits(
    narrowed: Mapping[str, Domain], source: Mapping[str, Domain]
) -> dict[str, Limit]:
    """Return the limits that reduce the `source` domains to the `narrowed` ones, both by name."""
    limits: dict[str, Limit] = {}
    for name in narrowed.keys() & source.keys():
        ends, declared = domain_to_limit(narrowed[name]), domain_to_limit(source[name])
        limit = {
            key: end
            for key, end in ends.items()
            if key in declared and _IS_TIGHTER[key](end, declared[key])
        }
        if limit:
            limits[name] = limit
    return limits


def is_within_limit(value: Any, limit: Limit) -> bool:
    """Return whether `limit` allows `value`."""
    if "choices" in limit:
        return contains_value(ChoiceDomain(to_builtin(limit["choices"])), value)
    return limit.get("low", value) <= value <= limit.get("high", value)


def restrict_domain(domain: Domain, limit: Limit) -> Domain:
    """Return the part of `domain` within `limit`; if they are disjoint, the nearest number."""
    if isinstance(domain, ChoiceDomain):
        allowed = ChoiceDomain(to_builtin(limit.get("choices", ())))
        choices = tuple(item for item in domain.choices if allowed.find_index(item) is not None)
        return ChoiceDomain(choices) if choices else domain
    start, stop, step = domain.low, domain.high, domain.step
    low = min(max(limit.get("low", start), start), stop)
    high = min(max(limit.get("high", stop), start), stop)
    if step is not None:
        first = math.ceil((low - start) / step - SPACE_SETTINGS.step_tolerance)
        last = max(first, math.floor((high - start) / step + SPACE_SETTINGS.step_tolerance))
        low, high = (_get_grid_value(domain, index) for index in (first, last))
    return replace(domain, low=low, high=high)


def find_nearest_value(domain: NumberDomain, value: float) -> float:
    """Return the number in `domain`, and on its grid, that is nearest to `value`."""
    value = min(max(value, domain.low), domain.high)
    if domain.step is None:
        return value
    return _get_grid_value(domain, round((value - domain.low) / domain.step))


def contains_value(domain: Domain, value: Any) -> bool:
    """Return whether `value` is one of the choices of `domain`, or between its bounds."""
    if isinstance(domain, ChoiceDomain):
        return domain.find_index(value) is not None
    return domain.contains_value(value)


def _get_grid_value(domain: NumberDomain, index: int) -> float:
    offset = index * (domain.step or 0)
    if domain.integer:
        return int(domain.low + offset)
    # Rounding relative to the step turns 0.30000000000000004 into 0.3.
    digits = SPACE_SETTINGS.significant_digits - math.floor(math.log10(domain.step or 1))
    return min(max(round(domain.low + offset, digits), domain.low), domain.high)
