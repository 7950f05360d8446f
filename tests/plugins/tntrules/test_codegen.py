import ast

import numpy as np
import optuna
import pytest
from ConfigSpace import ConfigurationSpace, Float, Integer

from tests.plugins.tntrules.problems import UNIT_INTERVAL, make_problem
from xbo_adapters.errors import OptionError
from xbo_plugins.tntrules.mining import find_rules

NAMES = ["<script>alert(1)</script>", "=SUM(A1)", "a|b", "学習率", "'\"\\\n); raise #\x1b[2J"]


@pytest.fixture(scope="module")
def awkward_rule():
    space = ConfigurationSpace({NAMES[0]: [*NAMES, None, 3], NAMES[1]: UNIT_INTERVAL, "fixed": 7})
    space.add(
        Integer(NAMES[2], (16, 512), meta={"step": 16}),
        Float(NAMES[3], (1e-5, 1.0), log=True),
        Float(NAMES[4], (0.0, 1.0), meta={"step": 0.1}),
    )

    def evaluate_objective(configs):
        return (
            1.0 * (configs[NAMES[0]] == NAMES[1])
            + (configs[NAMES[2]] / 512 - 0.5) ** 2
            + (np.log10(configs[NAMES[3]]) / 5 + 0.5) ** 2
            + (configs[NAMES[4]] - 0.45) ** 2
        )

    return find_rules(make_problem(evaluate_objective, space))[0]


def test_optuna_code_samples_inside_rule(awkward_rule):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(20):
        scope = {"trial": study.ask()}
        exec(awkward_rule.code("optuna"), scope)
        assert awkward_rule.contains(scope["params"])
        assert scope["params"].keys() == {*NAMES, "fixed"}
        assert scope["params"][NAMES[2]] % 16 == 0


def test_smac_code_samples_inside_rule(awkward_rule):
    scope = {}
    exec(awkward_rule.code("smac"), scope)
    for config in scope["space"].sample_configuration(20):
        assert awkward_rule.contains(dict(config))
        assert config["fixed"] == 7 and config[NAMES[2]] % 16 == 0


@pytest.mark.parametrize("framework", ["optuna", "keras_tuner", "smac"])
def test_codegen_emits_names_as_literals(awkward_rule, framework):
    code = awkward_rule.code(framework)
    nodes = list(ast.walk(ast.parse(code)))
    assert {node.value for node in nodes if isinstance(node, ast.Constant)} >= set(NAMES)
    assert "\x1b" not in code


def test_rule_text_escapes_unprintable_names(awkward_rule):
    text = "\n".join([str(awkward_rule), *map(str, awkward_rule.advice.values())])
    assert all(name in text for name in NAMES[:4])
    assert all(line.isprintable() for line in text.split("\n"))


def test_codegen_rejects_unknown_framework(awkward_rule):
    with pytest.raises(OptionError, match="keras_tuner"):
        awkward_rule.code("keras")
