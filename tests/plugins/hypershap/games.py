"""Small spaces and functions with known games, and brute-force reference values."""

import itertools

import numpy as np
import pandas as pd
from ConfigSpace import (
    Categorical,
    ConfigurationSpace,
    EqualsCondition,
    Float,
    ForbiddenAndConjunction,
    ForbiddenEqualsClause,
    Integer,
)

import xbo_plugins as xbo
from xbo_adapters.space.encoding import Encoding


def build_space(*components):
    space = ConfigurationSpace()
    space.add(*components)
    return space


def make_unit_cube(size, default=0.0):
    return build_space(*(Float(f"x{i:03}", (0, 1), default=default) for i in range(size)))


def make_binary_space(size):
    return build_space(*(Integer(f"x{i:03}", (0, 1), default=0) for i in range(size)))


def create_explainer(function, space, **options):
    return xbo.Explainer.from_function(function, space, direction="maximize", **options)


def list_subsets(names):
    return [s for size in range(len(names) + 1) for s in itertools.combinations(names, size)]


def evaluate_table_game(values):
    """Return the result in which bit mask s has the value `values[s] - values[0]`."""
    size = len(values).bit_length() - 1
    explainer = create_explainer(
        lambda x: values[x.to_numpy() @ 2 ** np.arange(size)], make_binary_space(size)
    )
    return explainer.ablation(dict.fromkeys(make_binary_space(size), 1))


def forbid_combination(*pairs):
    return ForbiddenAndConjunction(*(ForbiddenEqualsClause(*pair) for pair in pairs))


def make_random_discrete_task(seed, levels=3):
    """Return a nested space with a forbidden pair, and a random lookup table as its function."""
    rng = np.random.default_rng(seed)
    a, b, c, d = (Categorical(name, list(range(levels))) for name in "abcd")
    e = Integer("e", (0, levels - 1), default=0)
    components = [
        EqualsCondition(b, a, int(rng.integers(levels))),
        EqualsCondition(c, b, int(rng.integers(levels))),
        forbid_combination(
            (rng.choice([a, b]), int(rng.integers(levels))), (d, int(rng.integers(1, levels)))
        ),
    ]
    space = build_space(
        a, b, c, d, e, *(component for component in components if rng.random() < 0.7)
    )
    table = rng.normal(size=(levels + 1,) * 5)
    return space, reject_forbidden(space, lambda x: table[tuple(x.fillna(levels).to_numpy(int).T)])


def reject_forbidden(space, function):
    """Wrap `function` to assert that `space` allows every configuration."""
    encoding = Encoding(space)

    def evaluate_allowed(frame):
        vectors = np.full(frame.shape, np.nan)
        for column, axis in enumerate(encoding.axes):
            is_present = frame[axis.name].notna().to_numpy()
            vectors[is_present, column] = axis.encode(frame[axis.name][is_present].tolist())
        assert encoding.is_allowed(vectors).all()
        return function(frame)

    return evaluate_allowed


def enumerate_gains(space, function, coalition):
    """Return the gain of every allowed blend of `coalition`, using ConfigSpace's conditions."""
    choices = [
        getattr(hyperparameter, "choices", None)
        or range(hyperparameter.lower, hyperparameter.upper + 1)
        for hyperparameter in (space[name] for name in coalition)
    ]
    rows = []
    for values in [(), *itertools.product(*choices)]:
        config = {name: hyperparameter.default_value for name, hyperparameter in space.items()}
        config |= dict(zip(coalition, values, strict=False))
        for name in space:
            if not all(c.satisfied_by_value(config) for c in space.parent_conditions_of[name]):
                config[name] = np.nan
        if not any(clause.is_forbidden_value(config) for clause in space.forbidden_clauses):
            rows.append(config)
    scores = function(pd.DataFrame(rows))
    return scores[1:] - scores[0]
