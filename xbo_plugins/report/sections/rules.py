"""The sections on rules: where to search next, and other good regions."""

from collections.abc import Sequence
from functools import partial

from xbo_adapters.errors import join_names
from xbo_plugins._utils.formatting import format_number, format_percentage, format_values
from xbo_plugins.report import wording
from xbo_plugins.report.blocks import (
    Block,
    Bullets,
    Card,
    Details,
    Figure,
    IfThen,
    Section,
    Table,
)
from xbo_plugins.report.charts.rules import (
    build_landscape_chart,
    build_range_chart,
    list_rules_without_box,
)
from xbo_plugins.report.sections.decisions import build_code_block
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.results.explanation import Explanation
from xbo_plugins.results.rule import Rule

_TRIALS_CAPTION = " Dots are observed trials, the best 20% in bold."


def build_best_rule_section(explanation: Explanation) -> Section | None:
    """Build the section on the first rule of `explanation`; None if it has no rules."""
    if not explanation.rules:
        return None
    rule = explanation.rules[0]
    advice_rows = [(name, advice.within.text, advice.text) for name, advice in rule.advice.items()]
    advice_table = Table(("Hyperparameter", "Range", "Advice"), advice_rows)
    blocks: list[Block] = [
        build_rule_card(rule, "Rule 1"),
        *_build_recommendations(rule),
        *_describe_moved_constants(explanation, rule),
        _build_range_figure(explanation, rule),
        build_code_block(rule, explanation.framework),
        Details("Advice for every hyperparameter", [advice_table]),
    ]
    if len(explanation.rules) == 1:
        blocks += _build_landscape_blocks(explanation)
    return Section("Where to search next", blocks)


def build_other_rules_section(explanation: Explanation) -> Section | None:
    """Build the section on the remaining rules of `explanation`; None if there are none."""
    cards = build_rule_cards(explanation.rules)[1:]
    if not cards:
        return None
    blocks: list[Block] = [*cards[: REPORT_SETTINGS.expanded_rule_count]]
    if collapsed := cards[REPORT_SETTINGS.expanded_rule_count :]:
        blocks.append(Details(wording.format_count(len(collapsed), "more rule"), collapsed))
    return Section("Other good regions", [*blocks, *_build_landscape_blocks(explanation)])


def build_rule_cards(rules: Sequence[Rule]) -> list[Card]:
    """Build one card for each of `rules`, numbered from 1."""
    return [build_rule_card(rule, f"Rule {number}") for number, rule in enumerate(rules, 1)]


def build_rule_card(rule: Rule, title: str) -> Card:
    """Build a card with the conditions and outcome of `rule`; its heading starts with `title`."""
    conditions = [str(term) for term in rule.terms if not term.is_any] or ["any values are used"]
    outcome = f"{wording.describe_objective(rule.objective)} is {rule.outcome_text}"
    evidence = rule.trials or "no trial inside, so only a prediction"
    blocks: list[Block] = [IfThen(conditions, f"{outcome} ({evidence})")]
    if not rule.is_contender:
        blocks.append("This region is clearly worse than rule 1.")
    if unconstrained := [term.name for term in rule.terms if term.is_any]:
        blocks.append(f"Unconstrained: {wording.format_minor_names(unconstrained)}.")
    return Card(f"{title}, covering {format_percentage(rule.coverage)} of the space", blocks)


def _describe_reference_point(rule: Rule) -> str:
    return "the best trial in this rule" if rule.trials else "this rule's best prediction"


def _build_recommendations(rule: Rule) -> list[Block]:
    changes = [
        f"Try {name} {' → '.join(format_values(advice.value, advice.target))}: from "
        f"{_describe_reference_point(rule)}, that should gain about "
        f"{format_number(advice.gain, 2)}."
        for name, advice in rule.advice.items()
        if advice.verdict == "tune"
    ]
    return [Bullets([*changes, *rule.bound_notes])] if changes or rule.bound_notes else []


def _build_range_figure(explanation: Explanation, rule: Rule) -> Figure:
    caption = (
        f"Boxes are the rule's ranges, and the diamond is {_describe_reference_point(rule)}. "
        "Each verdict is about changing that one value from there."
    )
    if any(advice.verdict == "tune" for advice in rule.advice.values()):
        caption += " A star is a value to try."
    if explanation.observations.values:
        caption += _TRIALS_CAPTION
    if len(rule.terms) > REPORT_SETTINGS.max_rows:
        caption += f" These are the {REPORT_SETTINGS.max_rows} most important of {len(rule.terms)}."
    return Figure(partial(build_range_chart, explanation, rule), caption)


def _describe_moved_constants(explanation: Explanation, rule: Rule) -> list[Block]:
    """Explain why `rule` moves values that the verdict fixes, if it does."""
    fixed = explanation.selection.fixed if explanation.selection else {}
    to_tune = {name for name, advice in rule.advice.items() if advice.verdict == "tune"}
    names = [
        term.name
        for term in rule.terms
        if term.name in fixed and (term.name in to_tune or not term.contains(fixed[term.name]))
    ]
    if not names:
        return []
    return [
        f"This also moves {wording.format_minor_names(names)}, for the small part of the gain that "
        "the verdict's fixed values give up."
    ]


def _build_landscape_blocks(explanation: Explanation) -> list[Block]:
    if (surface := explanation.landscape) is None:
        return []
    caption = "Stronger blue is better."
    if len(surface.at) > len(surface.names):
        caption += " Colours fix the other hyperparameters at rule 1's best; dots and boxes do not."
    if explanation.observations.values:
        caption += _TRIALS_CAPTION
    if numbers := list_rules_without_box(explanation, surface):
        caption += f" There is no box for rule {join_names(numbers, 'or')}, which lacks this pair."
    return [Figure(partial(build_landscape_chart, explanation, surface), caption)]
