import pandas as pd

import xbo_plugins as xbo


def test_recommend_prints_and_saves_python_result(run_cli, database):
    result = run_cli("recommend", database, "-o", "result.json")
    expected = xbo.Explainer(database).recommend_config()
    assert result.out == f"{expected}\n"
    assert xbo.Recommendation.load("result.json") == expected


def test_select_prints_code_for_requested_fraction(run_cli, database):
    result = run_cli("select", database, "--min-gain-fraction", 0.5, "--code", "sklearn")
    scope = {}
    exec(result.out, scope)
    distributions = scope["param_distributions"]
    assert len(distributions["y"]) == 1 and distributions["x"].support() == (0, 1)
    assert "framework must be one of" in run_cli("select", database, "--code", "keras").err


def test_effect_saves_curve(run_cli, database):
    assert run_cli("effect", database, "x", "-o", "curve.csv").out.split()[:2] == ["x", "Predicted"]
    expected = xbo.Explainer(database).compute_effect("x")
    pd.testing.assert_frame_equal(pd.read_csv("curve.csv"), expected)
