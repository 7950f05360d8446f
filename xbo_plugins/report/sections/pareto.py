"""The report of a trade-off between objectives."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from xbo_adapters.errors import join_names
from xbo_plugins._utils.formatting import (
    format_numbers,
    format_percentage,
    format_value,
    format_values,
)
from xbo_plugins.report import wording
from xbo_plugins.report.blocks import (
    Block,
    Bullets,
    Card,
    Details,
    Facts,
    Figure,
    IfThen,
    Section,
    Table,
    View,
)
from xbo_plugins.report.charts import pareto as charts
from xbo_plugins.report.sections.decisions import build_code_block
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.results.pareto import ParetoExplanation, ParetoRule, ParetoTrial, TradeoffEffect

_KIND_ORDER = ("conflict", "synergy", "single")


def build_pareto_view(result: ParetoExplanation) -> View:
    """Build the report of `result`."""
    goals = join_names([f"{item.direction} {item.name}" for item in result.objectives])
    configs = wording.format_count(result.config_count, "configuration")
    sections = [
        _build_front_section(result),
        _build_effect_section(result),
        _build_rule_section(result),
        _build_weight_section(result),
        _build_evidence_section(result),
    ]
    return View(
        f"{result.name}: trade-off" if result.name else "Trade-off",
        "Trade-off",
        f"{goals[0].upper()}{goals[1:]}, {configs}, {len(result.front_trials):,} on the front",
        [],
        result.trust_level,
        _build_verdict(result),
        list(filter(None, sections)),
    )


def build_trial_facts(trial: ParetoTrial) -> Facts:
    """List the configuration and the objectives of `trial`."""
    items = [(f"Trial {trial.trial}", _format_config(trial))]
    items += [(name, trial.describe_objective(name)) for name in trial.values]
    if trial.probability is not None:
        items.append(
            ("Bounds", f"met again with probability {format_percentage(trial.probability)}")
        )
    return Facts(items)


def build_pareto_rule_card(rule: ParetoRule, title: str) -> Card:
    """Build a card with the conditions and outcomes of `rule`; its heading starts with `title`."""
    conditions = [str(term) for term in rule.terms if not term.is_any] or ["any values are used"]
    blocks: list[Block] = [IfThen(conditions, rule.outcomes_text)]
    if unconstrained := [term.name for term in rule.terms if term.is_any]:
        blocks.append(f"Unconstrained: {wording.format_minor_names(unconstrained)}.")
    return Card(
        f"{title}, with {wording.format_count(rule.front_count, 'trial')} of the front", blocks
    )


def _format_config(trial: ParetoTrial) -> str:
    digits = REPORT_SETTINGS.config_digits
    return ", ".join(f"{name} = {format_value(x, digits)}" for name, x in trial.config.items())


def _describe_trial(trial: ParetoTrial) -> str:
    values = [f"{name} {wording.format_scores(value)[0]}" for name, value in trial.values.items()]
    return f"Trial {trial.trial}: {', '.join(values)}"


def _build_verdict(result: ParetoExplanation) -> Facts:
    front, both = result.front_trials, "both" if len(result.objectives) == 2 else "several"
    facts = {"Knee" if len(front) > 1 else "Best in all": _describe_trial(result.knee)}
    facts["Its values"] = _format_config(result.knee)
    for objective in result.objectives if len(front) > 1 else ():
        scores = [objective.to_score(trial.values[objective.name]) for trial in front]
        facts[f"Best {objective.name}"] = _describe_trial(front[np.argmax(scores)])
    if unknown := [objective for objective in result.objectives if objective.trust == "none"]:
        reasons = " ".join(f"{item.name}: {' '.join(item.reasons)}" for item in unknown)
        facts["Trust"] = f"None, so the front may be due to chance. {reasons}"
    else:
        no_conflict = "No hyperparameter does beyond the uncertainty."
        facts["Trades off"] = wording.format_names(list(result.conflicts)) or no_conflict
        facts[f"Helps {both}"] = wording.format_names(list(result.synergies))
        for name in result.objective_names:
            singles = [
                x.name for x in result.effects.values() if x.kind == "single" and name in x.improved
            ]
            facts[f"Only {name}"] = wording.format_names(singles)
        levels = [f"{objective.name}: {objective.trust}" for objective in result.objectives]
        is_mixed = len({objective.trust for objective in result.objectives}) > 1
        details = f" ({'; '.join(levels)})" * is_mixed
        facts["Trust"] = f"{result.trust_level.capitalize()}{details}."
    return Facts([(label, text) for label, text in facts.items() if text])


def _build_front_section(result: ParetoExplanation) -> Section:
    front, names = result.front_trials, result.objective_names
    rows = np.linspace(0, len(front) - 1, REPORT_SETTINGS.max_rows).round().astype(int)
    listed = [trial for row, trial in enumerate(front) if row in rows or trial == result.knee]
    introduction = "No trial beats one of these in every objective."
    if len(listed) < len(front):
        introduction += f" The table lists {len(listed)} of the {len(front):,}."
    caption = "Each point is a measured configuration."
    if result.rules:
        caption += " Numbered boxes are the outcomes of the rules below."
    # The conflicts are what changes along the front.
    table = _build_trial_table(result, listed, list(result.conflicts)[: max(5 - len(names), 0)])
    figures = [
        Figure(
            partial(charts.build_front_chart, result, index), caption, table if index == 1 else None
        )
        for index in range(1, len(names))
    ]
    all_names = list(dict.fromkeys(name for trial in listed for name in trial.config))
    details = Details("Their configurations", [_build_trial_table(result, listed, all_names)])
    return Section("The front", [introduction, *figures, details])


def _build_trial_table(
    result: ParetoExplanation, trials: Sequence[ParetoTrial], names: Sequence[str]
) -> Table:
    """Tabulate the objectives and the hyperparameters `names` of `trials`."""
    digits = REPORT_SETTINGS.config_digits
    columns = [
        [trial.trial + " (knee)" * (trial == result.knee) for trial in trials],
        *(format_numbers(*(x.values[name] for x in trials)) for name in result.objective_names),
        *(
            [format_value(x.config[name], digits) if name in x.config else "" for x in trials]
            for name in names
        ),
    ]
    header = ["Trial", *result.objective_names, *names]
    return Table(header, list(zip(*columns, strict=True)), numeric_columns=range(1, len(header)))


def _build_effect_section(result: ParetoExplanation) -> Section | None:
    if not result.effects:
        return None
    effects = sorted(result.effects.values(), key=lambda x: _KIND_ORDER.index(x.kind))
    introduction = (
        "The predicted effect of one change, averaged over the front. Effects within the "
        "uncertainty are left out."
    )
    items = list(map(_describe_effect, effects))
    blocks: list[Block] = [introduction, Bullets(items[: REPORT_SETTINGS.max_rows])]
    if collapsed := items[REPORT_SETTINGS.max_rows :]:
        title = wording.format_count(len(collapsed), "more hyperparameter")
        blocks.append(Details(title, [Bullets(collapsed)]))
    return Section("What moves each objective", blocks)


def _describe_effect(effect: TradeoffEffect) -> str:
    def describe_changes(names: Sequence[str]) -> str:
        changes = [" → ".join(format_numbers(*effect.values[name])) for name in names]
        return join_names([f"{name} ({text})" for name, text in zip(names, changes, strict=True)])

    change = " → ".join(format_values(effect.start, effect.end))
    cost = f" but worsens {describe_changes(effect.worsened)}" if effect.worsened else ""
    return f"{effect.name} {change} improves {describe_changes(effect.improved)}{cost}."


def _build_rule_section(result: ParetoExplanation) -> Section | None:
    if not result.rules:
        return None
    front = result.front_trials
    count = sum(any(rule.contains(trial.config) for rule in result.rules) for trial in front)
    blocks: list[Block] = [
        f"These ranges contain {count:,} of the front's {wording.format_count(len(front), 'trial')}"
        ". Each outcome holds for 90% of the configurations in its rule."
    ]
    for number, rule in enumerate(result.rules, 1):
        card = build_pareto_rule_card(rule, f"Rule {number}")
        code = Details("Code for these ranges", [build_code_block(rule, result.framework)])
        blocks.append(Card(card.title, [*card.blocks, code]))
    return Section("Rules along the front", blocks)


def _build_weight_section(result: ParetoExplanation) -> Section | None:
    if not (names := charts.list_weighted_names(result)[: REPORT_SETTINGS.max_rows]):
        return None
    labels = [charts.format_weights(result, item.weights) for item in result.tunabilities]
    rows = [[name, *(f"{x:.0%}" for x in charts.compute_fractions(result, name))] for name in names]
    table = Table(["Hyperparameter", *labels], rows, numeric_columns=range(1, len(labels) + 1))
    introduction = (
        f"Each hyperparameter's fraction of Tunability, as the weights of "
        f"{join_names(result.objective_names)} move."
    )
    caption = "Each objective is measured in fractions of what tuning it alone can gain."
    figure = Figure(partial(charts.build_weights_chart, result), caption, table)
    return Section("What is worth tuning", [introduction, figure])


def _build_evidence_section(result: ParetoExplanation) -> Section:
    items = [f"{objective.name}: {' '.join(objective.reasons)}" for objective in result.objectives]
    if result.hypervolume:
        items.append(
            f"Hypervolume: the front dominates {format_percentage(result.hypervolume)} of the box "
            "between its best and worst values."
        )
    return Section("Evidence", [Bullets([*items, *result.notes])])
