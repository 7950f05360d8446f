"""Generated code is executed, and what it samples is checked against the original space."""

import random
import warnings
from contextlib import suppress

import optuna
import pytest
from ConfigSpace import (
    AndConjunction,
    ConfigurationSpace,
    EqualsCondition,
    Float,
    ForbiddenAndConjunction,
    ForbiddenEqualsClause,
    ForbiddenGreaterThanRelation,
    GreaterThanCondition,
    InCondition,
    Integer,
)
from sklearn.model_selection import ParameterSampler

from tests.plugins.decisions import searches
from xbo_adapters.space.encoding import Encoding, fill_inactive
from xbo_plugins.decisions.spaces import build_search_space
from xbo_plugins.results.decisions import Selection

SAMPLE_COUNT = 150
UNSAFE_NAME = "'\"\n); raise #"
FIXED = {"momentum": 0.25, "schedule": "constant", "decay": 0.5, "degree": 3}


def build_encoding():
    space = ConfigurationSpace({"kernel": ["rbf", "poly", None], UNSAFE_NAME: [True, False]})
    space.add(ConfigurationSpace({"schedule": ["constant", "linear"], "layers": (1, 3)}).values())
    space.add(
        *(Float(name, (-1, 1)) for name in ("momentum", "decay", "gamma")),
        Float("rate", (1e-4, 1), log=True),
        Integer("units", (1, 4), log=True),
        Integer("degree", (2, 5)),
        Integer("batch", (8, 40), meta={"step": 16}),
    )
    space.add(
        EqualsCondition(space["decay"], space["schedule"], "linear"),
        EqualsCondition(space["degree"], space["kernel"], "poly"),
        AndConjunction(
            InCondition(space["gamma"], space["kernel"], ["rbf", "poly"]),
            GreaterThanCondition(space["gamma"], space["layers"], 1),
        ),
        ForbiddenGreaterThanRelation(space["units"], space["layers"]),
        ForbiddenAndConjunction(
            ForbiddenEqualsClause(space["kernel"], "poly"),
            ForbiddenEqualsClause(space[UNSAFE_NAME], False),
        ),
    )
    return Encoding(space)


def run_code(code, **scope):
    exec(code, scope)
    return scope


def sample_optuna(code):
    study, configs = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)), []
    study.optimize(lambda t: configs.append(run_code(code, trial=t)["params"]) or 0, SAMPLE_COUNT)
    return configs


def sample_keras_tuner(code):
    keras_tuner = pytest.importorskip("keras_tuner")
    hp, rng, configs = keras_tuner.HyperParameters(), random.Random(0), []
    for _ in range(SAMPLE_COUNT):
        hp.values = {item.name: item.random_sample(rng.getrandbits(32)) for item in hp.space}
        with suppress(keras_tuner.errors.FailedTrialError):
            configs.append(run_code(code, hp=hp)["params"])
    return configs


def sample_smac(code):
    space = run_code(code)["space"]
    space.seed(0)
    return list(map(dict, space.sample_configuration(SAMPLE_COUNT)))


def sample_sklearn(code):
    scope = run_code(code)
    configs = ParameterSampler(scope["param_distributions"], SAMPLE_COUNT, random_state=0)
    return [
        config
        for config in configs
        if not ("is_forbidden" in scope and scope["is_forbidden"](config))
    ]


def sample_ray_tune(code):
    with warnings.catch_warnings(action="ignore"):
        generator = pytest.importorskip("ray.tune.search.variant_generator")
    scope = run_code(code)
    configs = [
        next(generator.generate_variants(scope["param_space"], random_state=seed))[1]
        for seed in range(SAMPLE_COUNT)
    ]
    return [
        config
        for config in configs
        if not ("is_forbidden" in scope and scope["is_forbidden"](config))
    ]


SAMPLERS = {
    "optuna": sample_optuna,
    "keras_tuner": sample_keras_tuner,
    "smac": sample_smac,
    "sklearn": sample_sklearn,
    "ray_tune": sample_ray_tune,
}


@pytest.mark.parametrize("framework", SAMPLERS)
def test_selection_code_samples_allowed_configs_with_fixed_values(framework, tmp_path):
    encoding = build_encoding()
    selection = Selection(
        objective="loss",
        tuned=tuple(name for name in encoding.names if name not in FIXED),
        fixed=FIXED,
        gain_fraction=1,
        interval=(1, 1),
        trust="good",
        space=build_search_space(encoding, FIXED),
    )
    loaded = Selection.load(selection.save(tmp_path / "selection.json"))
    configs = SAMPLERS[framework](loaded.generate_code(framework))
    vectors = encoding.deactivate(fill_inactive(encoding.encode(configs), encoding.center))
    assert encoding.is_allowed(vectors).all()
    for config, active in zip(configs, encoding.decode(vectors), strict=True):
        is_flat = framework in ("sklearn", "ray_tune")
        assert config.keys() >= active.keys() if is_flat else config.keys() == active.keys()
        assert "decay" not in config
        assert all(config[name] == FIXED[name] for name in config.keys() & FIXED.keys())
    assert {config["batch"] for config in configs} == {8, 24, 40}
    assert {config["layers"] for config in configs} == {1, 2, 3}
    assert {config["kernel"] for config in configs} == {"rbf", "poly", None}
    assert 0.3 < sum(config["rate"] < 1e-2 for config in configs) / len(configs) < 0.7


@pytest.mark.parametrize("framework", ["sklearn", "ray_tune"])
def test_rule_code_samples_inside_rule(framework):
    rule = searches.explain_search().rules[0]
    configs = SAMPLERS[framework](rule.code(framework))
    assert len(configs) == SAMPLE_COUNT and all(map(rule.contains, configs))
