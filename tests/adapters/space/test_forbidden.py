"""Every ConfigSpace clause and condition type, against its scalar form."""

import inspect
from itertools import product

import ConfigSpace as cs
import numpy as np
import pytest
from ConfigSpace import conditions, forbidden
from ConfigSpace.types import NotSet

from xbo_adapters.space.encoding import Encoding
from xbo_adapters.space.subspace import build_subspace

# Name → (constructor, values, operand). The first value is the default.
PARENTS = {
    "float": (lambda name: cs.Float(name, (0.0, 1.0)), [0.0, 0.25, 0.5, 1.0], 0.25),
    "log": (lambda name: cs.Float(name, (1e-3, 1.0), log=True), [1e-3, 0.01, 0.1, 1.0], 0.01),
    "integer": (lambda name: cs.Integer(name, (1, 7)), [1, 2, 3, 4, 7], 3),
    "log integer": (lambda name: cs.Integer(name, (1, 70), log=True), [1, 6, 7, 8, 70], 7),
    "ordinal": (lambda name: cs.OrdinalHyperparameter(name, [8, 2, 4]), [8, 2, 4], 2),
    "categorical": (lambda name: cs.Categorical(name, ["a", "b", "c"]), ["a", "b", "c"], "b"),
}


def list_types(module, base):
    members = inspect.getmembers(module, inspect.isclass)
    types = {cls for _, cls in members if issubclass(cls, base) and not inspect.isabstract(cls)}
    return sorted((cls for cls in types if not cls.__subclasses__()), key=str)


def list_cases(module, base):
    return [
        pytest.param(cls, kind, id=f"{cls.__name__}-{kind}")
        for cls, kind in product(list_types(module, base), PARENTS)
        if kind != "categorical" or "Than" not in cls.__name__
    ]


def build_space(kind):
    """Return a space in which p and q are active if switch is "on", and its configurations."""
    create, values, _ = PARENTS[kind]
    space = cs.ConfigurationSpace({"switch": ["off", "on"], "other": ["x", "y"]})
    space.add(create("p"), create("q"))
    space.add([cs.EqualsCondition(space[name], space["switch"], "on") for name in "pq"])
    branches = [{"switch": "on", "p": p, "q": q} for p, q in product(values, values)]
    return space, [c | {"other": o} for c in [{"switch": "off"}, *branches] for o in "xy"]


def build_operand(cls, kind):
    _, values, operand = PARENTS[kind]
    return [operand, values[-1]] if "In" in cls.__name__ else operand


def assert_clause_matches_scalar_form(space, configs, clause):
    space.add(clause)
    active = [config for config in configs if "p" in config]
    expected = [not clause.is_forbidden_value(config) for config in active]
    assert any(expected) and not all(expected)
    encoding = Encoding(space)
    assert encoding.is_allowed(encoding.encode(active)).tolist() == expected
    assert encoding.is_allowed(encoding.encode([{"switch": "off", "other": "x"}])).all()
    # Optimizers sample a subspace with ConfigSpace's own array form.
    subspace = build_subspace(encoding)
    by_column = Encoding(subspace).encode(active).T
    matches = [c.is_forbidden_vector_array(by_column) for c in subspace.forbidden_clauses]
    assert (~np.any(matches, axis=0)).tolist() == expected


@pytest.mark.parametrize(("cls", "kind"), list_cases(forbidden, forbidden.ForbiddenClause))
@pytest.mark.parametrize(
    "conjunction", [None, *list_types(forbidden, forbidden.ForbiddenConjunction)]
)
def test_clause_matches_scalar_form(cls, kind, conjunction):
    space, configs = build_space(kind)
    clause = cls(space["p"], build_operand(cls, kind))
    if conjunction:
        clause = conjunction(clause, cs.ForbiddenEqualsClause(space["other"], "y"))
    assert_clause_matches_scalar_form(space, configs, clause)


@pytest.mark.parametrize(("cls", "kind"), list_cases(forbidden, forbidden.ForbiddenRelation))
def test_relation_matches_scalar_form(cls, kind):
    space, configs = build_space(kind)
    assert_clause_matches_scalar_form(space, configs, cls(space["p"], space["q"]))


@pytest.mark.parametrize(("cls", "kind"), list_cases(conditions, conditions.Condition))
@pytest.mark.parametrize("conjunction", [None, *list_types(conditions, conditions.Conjunction)])
def test_condition_matches_scalar_form(cls, kind, conjunction):
    create, values, _ = PARENTS[kind]
    space = cs.ConfigurationSpace({"other": ["x", "y"], "child": (0.0, 1.0)})
    space.add(create("p"))
    condition = cls(space["child"], space["p"], build_operand(cls, kind))
    if conjunction:
        condition = conjunction(condition, cs.EqualsCondition(space["child"], space["other"], "y"))
    space.add(condition)
    configs = [{"p": p, "other": other, "child": 0.5} for p, other in product(values, "xy")]
    encoding = Encoding(space)
    actual = encoding.decode(encoding.deactivate(encoding.encode(configs)))
    assert ["child" in c for c in actual] == [condition.satisfied_by_value(c) for c in configs]


@pytest.mark.parametrize("cls", list_types(conditions, conditions.Condition))
def test_condition_on_inactive_parent_matches_configspace_validation(cls):
    space = cs.ConfigurationSpace({"switch": ["on", "off"], "p": (1, 7), "child": (0.0, 1.0)})
    condition = cls(space["child"], space["p"], build_operand(cls, "integer"))
    space.add(cs.EqualsCondition(space["p"], space["switch"], "on"), condition)
    encoding = Encoding(space)
    vector = encoding.deactivate(encoding.encode([{"switch": "off", "p": 3, "child": 0.5}]))
    config = encoding.decode(vector)[0]
    assert ("child" in config) == condition.satisfied_by_vector(vector[0])
    # ConfigSpace validates with the vector form, which only for "not equal" differs from this one.
    if cls is not cs.NotEqualsCondition:
        assert ("child" in config) == condition.satisfied_by_value({"p": NotSet})
    cs.Configuration(space, config)
