"""Bound notes follow from the evidence and the declared values, never from a name."""

import numpy as np
import pytest
from ConfigSpace import ConfigurationSpace, Float, Integer, OrdinalHyperparameter

from tests.plugins.tntrules.problems import add_uncertainty, make_problem
from xbo_plugins.tntrules.mining import find_rules


@pytest.mark.parametrize(
    ("parameter", "bound", "has_note"),
    [
        (Float("min_split_gain", (0.0, 5.0)), "lower", False),
        (Float("x", (0.001, 10.0)), "lower", False),
        (Float("x", (1e-8, 10.0), log=True), "lower", False),
        (Float("x", (0.5, 1.0)), "upper", False),
        (Float("x", (0.1, 0.99)), "upper", False),
        (Integer("x", (1, 8)), "lower", False),
        (Integer("min_samples_split", (2, 20)), "lower", False),
        (OrdinalHyperparameter("x", [0.0, 0.1, 0.2]), "lower", False),
        (Float("dropout", (0.2, 0.5)), "lower", True),
        (Float("subsample", (0.2, 0.8)), "upper", True),
        (Float("x", (-3.0, 0.0)), "lower", True),
        (Float("x", (1e-3, 1.0), log=True), "lower", True),
        (Float("x", (1e-4, 1.0), log=True), "upper", True),
        (Float("x", (1e-9, 1e-7), log=True), "lower", True),
        (Integer("n_estimators", (10, 100)), "upper", True),
        (OrdinalHyperparameter("x", [16, 32, 64]), "lower", True),
    ],
)
def test_bound_note_skips_hard_limits(parameter, bound, has_note):
    def evaluate_objective(configs):
        values = configs[parameter.name].astype(float)
        values = np.log(values) if getattr(parameter, "log", False) else values
        return values if bound == "lower" else -values

    space = ConfigurationSpace()
    space.add(parameter)
    (term,) = find_rules(make_problem(evaluate_objective, space))[0].terms
    assert term.touches == (bound if has_note else None)


@pytest.mark.parametrize(("width", "has_note"), [(0.01, True), (2.0, False)])
def test_bound_note_requires_probable_slope(width, has_note):
    problem = make_problem(lambda configs: configs["x"], {"x": (1.0, 2.0)})
    rule = find_rules(add_uncertainty(problem, lambda configs: width))[0]
    assert bool(rule.bound_notes) == has_note
