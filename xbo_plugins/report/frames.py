"""Results as DataFrames at full precision, and DataFrames as CSV."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from xbo_plugins._utils.formatting import escape_unprintable
from xbo_plugins.report.selection import reconcile_advice
from xbo_plugins.results.comparison import RunComparison
from xbo_plugins.results.decisions import Effect, Recommendation, Selection
from xbo_plugins.results.explanation import Explanation, MultiRunExplanation
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.history import TrustLevel
from xbo_plugins.results.pareto import ParetoExplanation, ParetoRule, ParetoTrial
from xbo_plugins.results.rule import Rule

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_RULE_METRICS = ("coverage", "support", "confidence", "relevance", "interestingness", "fidelity")


def build_frame(result: Any) -> pd.DataFrame:
    """Convert `result`, an explanation or any part of one, to a DataFrame."""
    match result:
        case Explanation():
            return explanation_to_frame(result)
        case ParetoExplanation():
            return result.front.reset_index(allow_duplicates=True)
        case ParetoTrial():
            return configs_to_frame([result.config])
        case ParetoRule():
            return pareto_rule_to_frame(result)
        case RunComparison():
            return comparison_to_frame(result)
        case MultiRunExplanation():
            return multirun_to_frame(result)
        case Recommendation():
            return recommendation_to_frame(result)
        case Selection():
            return selection_to_frame(result)
        case Effect():
            return effect_to_frame(result)
        case GameResult():
            return game_to_frame(result)
    return rules_to_frame([result] if isinstance(result, Rule) else result)


def game_to_frame(game: GameResult) -> pd.DataFrame:
    """Return the Shapley values and intervals of `game`, one row per hyperparameter."""
    rows = [(name, value, *game.intervals[name]) for name, value in game.shapley_values.items()]
    return pd.DataFrame(rows, columns=["hyperparameter", "value", "low", "high"])


def recommendation_to_frame(recommendation: Recommendation) -> pd.DataFrame:
    """Return the configuration of `recommendation`, one row per hyperparameter."""
    rows = list(recommendation.config.items())
    return pd.DataFrame(rows, columns=["hyperparameter", "value"], dtype=object)


def selection_to_frame(selection: Selection) -> pd.DataFrame:
    """Return whether `selection` tunes each hyperparameter, or else its fixed value."""
    rows = [(name, True, pd.NA) for name in selection.tuned]
    rows += [(name, False, value) for name, value in selection.fixed.items()]
    frame = pd.DataFrame(rows, columns=["hyperparameter", "tuned", "value"], dtype=object)
    return frame.astype({"tuned": bool})


def effect_to_frame(effect: Effect) -> pd.DataFrame:
    """Return the curve of `effect`, one row per grid value."""
    values = pd.Series(effect.values, dtype=object)
    # Type inference would convert a choice of None to NaN, and a mix of 1 and 0.5 to floats.
    has_one_type = len(set(map(type, effect.values))) == 1 and effect.values[0] is not None
    return pd.DataFrame(
        {
            "value": values.infer_objects() if has_one_type else values,
            "mean": effect.means,
            "low": effect.lows,
            "high": effect.highs,
            "trial_count": effect.trial_counts,
        }
    )


def rules_to_frame(rules: Sequence[Rule]) -> pd.DataFrame:
    """Return the ranges and metrics of `rules`, one row per rule and hyperparameter."""
    rows = [
        (
            *(number, term.name, term.text, term.allowed, *rule.outcome),
            rule.trials.count if rule.trials else 0,
            *(getattr(rule, metric) for metric in _RULE_METRICS),
        )
        for number, rule in enumerate(rules, 1)
        for term in rule.terms
    ]
    columns = ["rule", "hyperparameter", "range", "allowed", "outcome_low", "outcome_high"]
    return pd.DataFrame(rows, columns=[*columns, "trials", *_RULE_METRICS])


def explanation_to_frame(explanation: Explanation) -> pd.DataFrame:
    """Return the results of `explanation`, one row per objective and hyperparameter."""
    rows = [row for result in (explanation, *explanation.others) for row in _build_rows(result)]
    return configs_to_frame(rows).infer_objects()


def multirun_to_frame(explanation: MultiRunExplanation) -> pd.DataFrame:
    """Return the games of `explanation`, one row per objective and hyperparameter."""
    rows = [
        {"objective": result.objective, "hyperparameter": name, "trust": result.trust_level}
        | _get_game_cells(result, name, result.trust_level)
        for result in (explanation, *explanation.others)
        for name in _sort_names(result, result.trust_level)
    ]
    return configs_to_frame(rows).infer_objects()


def pareto_rule_to_frame(rule: ParetoRule) -> pd.DataFrame:
    """Return the ranges and outcomes of `rule`, one row per objective and hyperparameter."""
    frame = rules_to_frame([rule])
    frames = [
        frame.assign(objective=name, outcome_low=low, outcome_high=high)
        for name, (low, high) in rule.outcomes.items()
    ]
    return pd.concat(frames, ignore_index=True)


def comparison_to_frame(comparison: RunComparison) -> pd.DataFrame:
    """Return the importances and good ranges of `comparison`, one row per hyperparameter."""
    rows = [
        (
            *(name, *change.importances, change.has_importance_changed),
            *(term.text if term else pd.NA for term in change.good_ranges),
            change.has_range_moved,
        )
        for name, change in comparison.hyperparameters.items()
    ]
    columns = ["hyperparameter", "importance_before", "importance_after", "importance_changed"]
    return pd.DataFrame(rows, columns=[*columns, "range_before", "range_after", "range_moved"])


def configs_to_frame(configs: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return `configs` with one row each, values unconverted, and NaN for missing values."""
    return pd.DataFrame(list(configs), dtype=object)


def frame_to_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV, escaping spreadsheet formulas and writing None as "None"."""
    cells = [list(map(_escape_cell, row)) for row in frame.to_numpy(object)]
    escaped = pd.DataFrame(cells, columns=list(map(_escape_cell, frame.columns)), dtype=object)
    return escaped.to_csv(index=False, lineterminator="\n")


def _build_rows(explanation: Explanation) -> list[dict[str, Any]]:
    trust = explanation.trust
    tiers = {name: number for number, tier in enumerate(trust.tiers, 1) for name in tier}
    advice = reconcile_advice(explanation).rules[0].advice if explanation.rules else {}
    is_ranked = trust.level != "none"
    recommended = explanation.recommendation.config if explanation.recommendation else {}
    selection = explanation.selection if is_ranked else None
    return [
        {
            "objective": explanation.objective,
            "hyperparameter": name,
            "trust": trust.level,
            "tier": tiers.get(name, pd.NA),
            **_get_game_cells(explanation, name, trust.level),
            "baseline": explanation.baseline.config.get(name, pd.NA),
            "best": explanation.best.config.get(name, pd.NA),
            "good_range": advice[name].within.text if name in advice else pd.NA,
            "advice": advice[name].verdict if name in advice else pd.NA,
            "recommended": recommended.get(name, pd.NA) if is_ranked else pd.NA,
            "tuned": name in selection.tuned if selection else pd.NA,
        }
        for name in _sort_names(explanation, trust.level)
    ]


def _sort_names(result: Explanation | MultiRunExplanation, trust: TrustLevel) -> list[str]:
    """Order hyperparameters by Tunability; in the order of the space if `trust` is "none"."""
    ranked = {} if trust == "none" else result.tunability.shapley_values
    return list(dict.fromkeys([*ranked, *(hp.name for hp in result.hyperparameters)]))


def _get_game_cells(
    result: Explanation | MultiRunExplanation, name: str, trust: TrustLevel
) -> dict[str, float]:
    cells: dict[str, float] = {}
    for game in (result.tunability, result.ablation, *result.games.values()):
        is_known = trust != "none" and name in game.shapley_values
        values = (game.shapley_values[name], *game.intervals[name]) if is_known else [math.nan] * 3
        cells |= zip([game.game, f"{game.game}_low", f"{game.game}_high"], values, strict=True)
    return cells


def _escape_cell(value: Any) -> Any:
    if value is None:
        return "None"
    if not isinstance(value, str):
        return value
    text = escape_unprintable(value)
    return "'" + text if text.lstrip().startswith(_FORMULA_PREFIXES) else text
