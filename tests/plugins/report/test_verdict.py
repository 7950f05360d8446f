import re
from dataclasses import replace

import pytest
from ConfigSpace import ConfigurationSpace, Float, Integer

import xbo_plugins as xbo
from tests.plugins.decisions import searches
from tests.plugins.report.searches import explain_long_names
from tests.plugins.results.test_storage import SAVED_FILES
from xbo_adapters.errors import OptionError
from xbo_plugins import figures
from xbo_plugins.optuna import dashboard
from xbo_plugins.optuna.store import build_summary
from xbo_plugins.report.wording import format_estimate


def parse_verdict(explanation):
    block = str(explanation).split("\n\n")[1]
    lines = re.sub(r"\n +", " ", block).splitlines()
    return dict(re.split("  +", line, maxsplit=1) for line in lines)


def test_verdict_states_decisions_in_order():
    explanation = searches.explain_search()
    verdict = parse_verdict(explanation)
    expected = ["Use", "Expect", "Best", "Baseline", "Gain", "Search", "Tune", "Fix", "Trust"]
    assert [label for label in verdict if label in expected] == expected
    assert verdict["Use"].endswith(f"(trial {explanation.recommendation.trial})")
    assert verdict["Search"].startswith("Stop.")
    assert verdict["Tune"] == "major; then minor"
    assert verdict["Fix"].startswith("unused=0.5.")
    assert (
        format_estimate(explanation.baseline.value, explanation.baseline.interval)[1]
        in verdict["Baseline"]
    )
    assert float(verdict["Gain"].split()[0]) == pytest.approx(1.23, abs=0.1)


@pytest.mark.parametrize("space", [None, searches.SPACE])
def test_verdict_has_no_gain_without_real_baseline(space):
    explanation = searches.fit_table(searches.build_table(30), baseline=None, space=space).explain()
    verdict = parse_verdict(explanation)
    assert "Gain" not in verdict and "What tuning gained" not in explanation.to_markdown()
    assert "90% interval" in verdict["Baseline"] and "baseline=" in verdict["Baseline"]


def test_verdict_of_format_1_file_lacks_only_decisions():
    explanation = xbo.Explanation.load(SAVED_FILES[1])
    assert {"Best", "Baseline", "Tune", "Trust"} <= set(parse_verdict(explanation))
    assert (explanation.recommendation, explanation.selection) == (None, None)
    assert "No curve is stored" in figures.effect(explanation).layout.annotations[0].text


def test_report_never_says_that_tuned_hyperparameter_does_not_matter():
    explanation = searches.explain_search()
    rule = explanation.rules[0]
    advice = {name: replace(item, verdict="does not matter") for name, item in rule.advice.items()}
    rules = replace(explanation.rules, rules=(replace(rule, advice=advice),))
    changed = replace(explanation, rules=rules)
    assert re.findall(r"\| (\w+) \|.*does not matter", changed.to_markdown()) == ["unused"]
    assert changed.to_frame().query("advice == 'does not matter'").tuned.tolist() == [False]


def test_game_prints_as_table():
    game = searches.explain_search().tunability
    header, *rows = str(game).splitlines()[2:]
    assert header.split() == ["Hyperparameter", "Gain", "90%", "interval"]
    assert [row.split()[0] for row in rows[:2]] == ["major", "minor"]


def test_effect_figure_shades_unvisited_range():
    explanation = searches.fit_search(30, max_major=0.35).explain()
    figure = figures.effect(explanation, "major")
    assert figure.layout.shapes[-1].x0 == pytest.approx(0.35, abs=0.05)
    assert figure.layout.shapes[-1].x1 == 1
    assert sum(len(trace.x) for trace in figure.data[:2]) == 30
    with pytest.raises(OptionError, match="no hyperparameter 'depth'"):
        figures.effect(explanation, "depth")


def test_dashboard_figures_fit_their_box_and_state_trust():
    explanation = explain_long_names()
    for figure in dashboard._build_figures(explanation).values():
        assert figure.layout.height <= 450
        assert f"trust: {explanation.trust.level}" in figure.layout.title.text


def test_study_summary_has_decisions():
    explanation = searches.explain_search()
    (summary,) = build_summary(explanation)["objectives"]
    assert summary["recommended_trial"] == explanation.recommendation.trial
    assert (summary["should_stop"], summary["tuned"]) == (True, ["major", "minor"])


def test_baseline_maps_zero_on_log_range_and_names_all_invalid_values():
    space = ConfigurationSpace({"kind": ["a", "b"], "depth": (2, 8)})
    space.add(Float("penalty", (1e-6, 1), log=True), Integer("leaves", (2, 64), log=True))

    def create_explainer(**baseline):
        return xbo.Explainer.from_function(
            lambda configs: configs["depth"], space, direction="maximize", baseline=baseline
        )

    baseline = create_explainer(penalty=0, leaves=0).baseline
    assert (baseline["penalty"], baseline["leaves"]) == (1e-6, 2)
    with pytest.raises(OptionError, match=r"'typo'.*'depth' cannot be -1.*'kind' cannot be 'c'"):
        create_explainer(depth=-1, kind="c", typo=1, penalty=0)


@pytest.mark.parametrize(
    ("value", "interval", "expected"),
    [
        (0.08412, (0.0761, 0.09), ("0.084", "90% interval 0.076 to 0.090")),
        (1520.4, (1400.2, 1700.9), ("1520", "90% interval 1400 to 1701")),
        (0.5, (0.5, 0.5), ("0.5", "")),
    ],
)
def test_format_estimate_uses_one_precision(value, interval, expected):
    assert format_estimate(value, interval) == expected
