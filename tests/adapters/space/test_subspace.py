"""Conversion of a restricted encoding to a ConfigurationSpace."""

import ConfigSpace as cs
import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from xbo_adapters.errors import OptionError
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.space.subspace import build_subspace


def build_constrained_space():
    space = cs.ConfigurationSpace({"a": ["p", "q", "r"], "n": (1, 6), "x": (0.0, 1.0)})
    space.add(
        cs.Categorical("size", [8, 16, 32], ordered=True),
        cs.Integer("stepped", (0, 20), meta={"step": 5}),
        *(cs.Float(name, (0.0, 1.0)) for name in ("u", "v", "w")),
    )
    a, n, x, size, u, v, w = (space[name] for name in ("a", "n", "x", "size", "u", "v", "w"))
    space.add(
        cs.InCondition(n, a, ["p", "q"]),
        cs.GreaterThanCondition(u, n, 2),
        cs.OrConjunction(cs.EqualsCondition(v, a, "r"), cs.LessThanCondition(v, x, 0.5)),
        cs.AndConjunction(cs.NotEqualsCondition(w, n, 3), cs.GreaterThanCondition(w, size, 8)),
        cs.ForbiddenAndConjunction(
            cs.ForbiddenInClause(n, [5, 6]), cs.ForbiddenEqualsClause(size, 32)
        ),
        cs.ForbiddenGreaterThanRelation(u, v),
    )
    return space


FULL_ENCODING = Encoding(build_constrained_space())


def generate_intervals(values):
    return st.tuples(values, values).map(sorted)


@settings(max_examples=60)
@given(
    st.fixed_dictionaries(
        {
            "a": st.sets(st.sampled_from("pqr"), min_size=1),
            "n": generate_intervals(st.integers(1, 6)),
            "x": generate_intervals(st.sampled_from([0, 0.2, 0.6, 1])),
            "size": st.sets(st.sampled_from([8, 16, 32]), min_size=1),
            "stepped": generate_intervals(st.sampled_from([0, 5, 15])),
        }
    )
)
def test_subspace_preserves_conditions_and_forbidden_clauses(ranges):
    region = FULL_ENCODING.restrict_to(ranges)
    try:
        subspace = Encoding(build_subspace(region))
    except OptionError:  # Everything in the region is forbidden.
        assume(False)
    filled = region.map_from_unit_cube(np.random.default_rng(0).random((100, len(region.names))))
    values = [{name: config[name] for name in subspace.names} for config in region.decode(filled)]
    before, after = region.deactivate(filled), subspace.deactivate(subspace.encode(values))
    assert list(map(set, subspace.decode(after))) == list(map(set, region.decode(before)))
    assert subspace.is_allowed(after).tolist() == region.is_allowed(before).tolist()
    samples = [dict(config) for config in subspace.space.sample_configuration(10)]
    assert region.contains(region.encode(samples)).all()
