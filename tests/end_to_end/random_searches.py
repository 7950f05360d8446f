"""Seeded random spaces of every kind of hyperparameter, and random histories on them."""

import ConfigSpace as cs
import numpy as np

from xbo_adapters.objective import Objective
from xbo_adapters.run import Run
from xbo_adapters.space.values import to_builtin
from xbo_adapters.trial import Status, Trial

HYPERPARAMETER_FACTORIES = (
    lambda name: cs.Float(name, (-2.0, 3.0)),
    lambda name: cs.Float(name, (1e-5, 0.1), log=True),
    lambda name: cs.Float(name, (0.0, 1.0), distribution=cs.Normal(0.4, 0.3)),
    lambda name: cs.Integer(name, (0, 4)),
    lambda name: cs.Integer(name, (1, 1000), log=True),
    lambda name: cs.Categorical(name, ["a", "b", "c"]),
    lambda name: cs.Categorical(name, [False, True]),
    lambda name: cs.Categorical(name, [None, 2, "text"]),
    lambda name: cs.Categorical(name, [16, 32, 64, 128], ordered=True),
    lambda name: cs.Constant(name, "fixed"),
)


def make_random_space(rng):
    space = cs.ConfigurationSpace(seed=int(rng.integers(2**31)))
    count = rng.choice([1, 2, 3, 4, 5, 6, 8, 15])
    parameters = [
        HYPERPARAMETER_FACTORIES[rng.integers(len(HYPERPARAMETER_FACTORIES))](f"p{index}")
        for index in range(count)
    ]
    space.add(parameters)
    for index, child in enumerate(parameters):
        parents = [parameter for parameter in parameters[:index] if parameter.size > 1]
        if parents and rng.random() < 0.5:
            parts = [
                _make_condition(child, parents[i], rng) for i in rng.permutation(len(parents))[:2]
            ]
            conjunction = (cs.AndConjunction, cs.OrConjunction)[rng.integers(2)]
            space.add(conjunction(*parts) if len(parts) > 1 and rng.random() < 0.3 else parts[0])
    discrete = [parameter for parameter in parameters if 1 < parameter.size < 10]
    for _ in range(2 if len(discrete) > 1 else 0):
        pair = [discrete[index] for index in rng.permutation(len(discrete))[:2]]
        values = [_get_levels(parameter)[rng.integers(parameter.size)] for parameter in pair]
        if values != [parameter.default_value for parameter in pair]:
            space.add(cs.ForbiddenAndConjunction(*map(cs.ForbiddenEqualsClause, pair, values)))
    return space


def _get_levels(hyperparameter):
    if isinstance(hyperparameter, cs.CategoricalHyperparameter):
        return list(hyperparameter.choices)
    if isinstance(hyperparameter, cs.OrdinalHyperparameter):
        return list(hyperparameter.sequence)
    return list(range(hyperparameter.lower, hyperparameter.upper + 1))


def _make_condition(child, parent, rng):
    if parent.size >= 10:
        condition_type = (cs.GreaterThanCondition, cs.LessThanCondition)[rng.integers(2)]
        return condition_type(child, parent, parent.default_value)
    levels = [_get_levels(parent)[index] for index in rng.permutation(parent.size)]
    if len(levels) > 2 and rng.random() < 0.5:
        return cs.InCondition(child, parent, levels[:2])
    return cs.EqualsCondition(child, parent, levels[0])


def make_random_run(seed):
    """A search with noise, repeats, unsuccessful trials and, sometimes, budgets or instances."""
    rng = np.random.default_rng(seed)
    space = make_random_space(rng)
    weights, optima = rng.random(len(space)) ** 3, rng.random(len(space))
    noise_std, failure_rate = rng.choice([0, 0.01, 0.3]), rng.choice([0, 0.1, 0.5])
    budgets = [1.0, 3.0, 9.0] if rng.random() < 0.25 else [None]
    instances = ["easy", "hard"] if rng.random() < 0.15 else [None]
    failure_statuses = [Status.PRUNED, Status.FAILED, Status.INFEASIBLE, Status.RUNNING]
    records, config = [], space.sample_configuration()
    for number in range(rng.choice([1, 3, 12, 40, 40, 90])):
        config = config if rng.random() < 0.15 else space.sample_configuration()
        budget, instance = (options[rng.integers(len(options))] for options in (budgets, instances))
        loss = weights @ (np.nan_to_num(config.get_array(), nan=0.7) - optima) ** 2
        loss += 1 / (budget or 1) + (instance == "hard") + noise_std * abs(rng.normal())
        values = {name: to_builtin(value) for name, value in config.items()}
        status = (
            failure_statuses[rng.integers(4)]
            if number and rng.random() < failure_rate
            else Status.COMPLETE
        )
        if status is Status.FAILED:
            values = dict(list(values.items())[: rng.integers(len(values) + 1)])
        measured = (float(loss),) if status in (Status.COMPLETE, Status.INFEASIBLE) else ()
        records.append(Trial(str(number), values, status, measured, budget, instance))
    return Run(space, tuple(records), (Objective("loss", "minimize"),), "table")
