"""Problems with known answers, built on exact objective functions."""

from dataclasses import dataclass, replace

import numpy as np
from ConfigSpace import ConfigurationSpace, EqualsCondition

import xbo_plugins as xbo
from xbo_adapters.objective import Objective
from xbo_adapters.protocols import Prediction
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.search.problem import Problem
from xbo_plugins.surrogates.external.function import ObjectiveFunction

UNIT_INTERVAL = (0.0, 1.0)


def make_problem(function, space, direction="minimize", *, trials=0, is_failure=None, seed=0):
    """Build a problem with `trials` random trials, which fail where `is_failure` is true."""
    encoding = Encoding(ConfigurationSpace(space) if isinstance(space, dict) else space)
    objective = Objective("loss", direction)
    surrogate = ObjectiveFunction(function, encoding, objective)
    vectors = encoding.deactivate(encoding.sample(trials + 1, np.random.default_rng(seed)))
    failed = (
        np.asarray(is_failure(encoding.to_frame(vectors)))
        if is_failure
        else np.zeros(len(vectors), bool)
    )
    scores = surrogate.predict_mean(vectors)[1:][~failed[1:]]
    feasibility = None
    if failed.any():
        table = encoding.to_frame(vectors)
        table["loss"] = np.where(failed, np.nan, function(table))
        options = {"objective": "loss", "direction": direction, "space": encoding.space}
        feasibility = xbo.Explainer(table[1:], **options).problem.feasibility
    return Problem(
        encoding=encoding,
        surrogate=surrogate,
        objective=objective,
        baseline=vectors[0] if not encoding.parent_columns else encoding.center,
        observed=vectors[1:][~failed[1:]],
        observed_scores=scores,
        failed=vectors[1:][failed[1:]],
        seed=seed,
        feasibility=feasibility,
    )


def evaluate_quadratic(configs):
    return (configs["x"] - 0.3) ** 2 + (configs["y"] - 0.7) ** 2


def make_quadratic_problem(**options):
    return make_problem(
        evaluate_quadratic,
        {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL, "dummy": UNIT_INTERVAL},
        **options,
    )


def make_conditional_space():
    """`x` exists only under `clf` = b, and `y` only under a."""
    space = ConfigurationSpace(
        {"clf": ["a", "b"], "x": UNIT_INTERVAL, "y": UNIT_INTERVAL, "shared": UNIT_INTERVAL}
    )
    space.add(EqualsCondition(space["x"], space["clf"], "b"))
    space.add(EqualsCondition(space["y"], space["clf"], "a"))
    return space


@dataclass
class _UncertainSurrogate:
    objective_function: ObjectiveFunction
    width: object

    def predict_mean(self, vectors):
        return self.objective_function.predict_mean(vectors)

    def predict(self, vectors):
        mean, width = (
            self.predict_mean(vectors),
            np.asarray(self.width(self.objective_function.encoding.to_frame(vectors))),
        )
        return Prediction(mean, mean - width, mean + width)


def add_uncertainty(problem, width):
    """Keep the means, and add a prediction interval of half-width `width(configs)`."""
    return replace(problem, surrogate=_UncertainSurrogate(problem.surrogate, width))
