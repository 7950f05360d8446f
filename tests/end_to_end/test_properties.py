"""What must hold for any space and any history."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from ConfigSpace import Configuration

import xbo_plugins as xbo
from tests.end_to_end.random_searches import make_random_run
from xbo_adapters.objective import Objective

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def rescale_objective(run, factor):
    records = tuple(replace(t, values=tuple(factor * v for v in t.values)) for t in run.records)
    direction = "minimize" if factor > 0 else "maximize"
    return replace(run, records=records, objectives=(Objective("loss", direction),))


def assert_valid_config(space, config):
    """ConfigSpace itself refuses illegal, inactive, missing and forbidden values."""
    Configuration(space, config).check_valid_configuration()


# 216 has a rule on a child of either of two parents, and 326 has nothing that varies.
@pytest.mark.parametrize("seed", [*range(40), 216, 326])
def test_explain_returns_finite_efficient_valid_and_serializable_results(seed, tmp_path):
    run = make_random_run(seed)
    explainer = xbo.Explainer(run, surrogate="forest" if seed % 5 == 4 else "auto")
    explanation = explainer.explain(games=("mistunability", "sensitivity"))

    for game in (explanation.tunability, explanation.ablation, *explanation.games.values()):
        assert math.fsum(game.shapley_values.values()) == pytest.approx(game.total, abs=1e-9)
        assert game.value([]) == 0
        for name, (low, high) in game.intervals.items():
            assert -math.inf < low <= game.shapley_values[name] <= high < math.inf
    assert all(value >= -1e-9 for value in explanation.tunability.shapley_values.values())
    assert explanation.games["mistunability"].total <= 0 <= explanation.games["sensitivity"].total

    for config in (explanation.baseline.config, explanation.best.config, *explanation.suggestions):
        assert_valid_config(run.space, config)
    assert not (explanation.trust.level == "none" and explanation.rules)
    for rule in explanation.rules:
        assert_valid_config(run.space, rule.anchor)
        assert rule.contains(rule.anchor)
        assert -math.inf < rule.outcome[0] <= rule.outcome[1] < math.inf
        region = run.encoding.restrict_to(rule.ranges)
        points = region.map_from_unit_cube(np.random.default_rng(0).random((50, len(run.space))))
        for config in region.decode(region.deactivate(points)):
            assert_valid_config(run.space, config)
            assert rule.contains(config)

    path = explanation.save(tmp_path / "saved.json")
    json.loads(path.read_text(), parse_constant=pytest.fail)
    loaded = xbo.Explanation.load(path)
    assert (loaded, str(loaded)) == (explanation, str(explanation))


@pytest.mark.parametrize("factor", [-1, 1000, -1e-6])
@pytest.mark.parametrize("seed", range(100, 112))
def test_explain_is_equivariant_to_scaling_the_objective(seed, factor):
    run = make_random_run(seed)
    original, scaled = xbo.explain(run), xbo.explain(rescale_objective(run, factor))
    assert (scaled.trust.level, scaled.best.config) == (original.trust.level, original.best.config)
    for before, after in (
        (original.tunability, scaled.tunability),
        (original.ablation, scaled.ablation),
    ):
        values = {name: value / abs(factor) for name, value in after.shapley_values.items()}
        assert values == pytest.approx(before.shapley_values, abs=1e-3 * abs(before.total) + 1e-9)
    assert [rule.ranges for rule in scaled.rules] == [rule.ranges for rule in original.rules]
