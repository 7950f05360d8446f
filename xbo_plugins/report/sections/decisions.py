"""The lines and sections on decisions: what to use, whether to stop, what to tune, and effects."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from xbo_adapters.errors import join_names
from xbo_plugins._utils.formatting import (
    format_number,
    format_percentage,
    format_value,
    format_values,
)
from xbo_plugins.report import selection, wording
from xbo_plugins.report.blocks import Block, Code, Facts, Figure, Score, Section, Table, View
from xbo_plugins.report.charts.effects import build_effect_chart
from xbo_plugins.report.codegen import FRAMEWORK_NAMES, generate_code
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.results.decisions import Effect, Recommendation, Selection
from xbo_plugins.results.explanation import Explanation
from xbo_plugins.results.rule import Rule

NOTHING_TO_TUNE = "Nothing: no change from the baseline shows a gain."

_STOP_WORDS = {True: "Stop", False: "Continue", None: "Undecided"}


def build_recommendation_view(result: Recommendation) -> View:
    """Build the report of a recommendation on its own, with every value of its configuration."""
    facts = [("Search", describe_remaining_gain(result)), ("Trust", f"{result.trust.title()}.")]
    return View(
        "Recommendation",
        result.objective,
        f"{result.direction.capitalize()} {wording.describe_objective(result.objective)}",
        [build_expected_score(result)],
        result.trust,
        Facts(facts),
        [],
        Facts([("Use", describe_config(result, (), math.inf))]),
    )


def build_selection_view(result: Selection) -> View:
    """Build the report of a selection on its own, with every name and fixed value."""
    tuned = join_names(result.tuned) or NOTHING_TO_TUNE
    trust = "None, so nothing is fixed." if result.trust == "none" else f"{result.trust.title()}."
    facts = {"Tune": tuned, "Fix": describe_fixed_values(result, (), math.inf), "Trust": trust}
    return View(
        "Hyperparameters to tune",
        result.objective,
        f"For the gain in {wording.describe_objective(result.objective)}",
        [],
        result.trust,
        Facts([(label, text) for label, text in facts.items() if text]),
        [Section("The next search", [build_code_block(result, "")], is_printed=False)],
    )


def build_code_block(result: Rule | Selection, first_framework: str) -> Code:
    """Generate the code of `result` for every framework, starting with `first_framework`."""
    frameworks = sorted(FRAMEWORK_NAMES, key=lambda name: name != first_framework)
    return Code({FRAMEWORK_NAMES[name]: generate_code(result, name) for name in frameworks})


def describe_config(result: Recommendation, order: Iterable[str], max_width: float) -> str:
    """List the recommended values, starting with the names in `order`, in `max_width` columns."""
    config = {name: result.config[name] for name in order if name in result.config} | result.config
    origin = "" if result.trial is None else f" (trial {result.trial})"
    return f"{_format_assignments(config, max_width)}{origin}"


def build_expected_score(result: Recommendation) -> Score:
    """Build the headline of the value that `result` expects."""
    value, interval = wording.format_estimate(result.expected_value, result.interval)
    parts = [wording.describe_objective(result.objective)]
    if result.budget is not None:
        parts[0] += f" {wording.describe_budget(result.budget)}"
    if interval:
        parts.append(interval)
    if result.noise_std > REPORT_SETTINGS.negligible_fraction * abs(result.expected_value):
        parts.append(f"single runs vary by {format_number(result.noise_std, 2)}")
    return Score("Expect", value, "; ".join(parts))


def describe_remaining_gain(result: Recommendation) -> str:
    """State whether to stop the search, with the gain that remains according to `result`."""
    decision, (low, high) = _STOP_WORDS[result.should_stop], result.remaining_gain
    if math.isinf(high):
        return f"{decision}. The trials do not show how much remains to gain."
    if not high:
        return f"{decision}. Nothing better was found in these ranges."
    ends = [format_number(end, 2) for end in (low, high)]
    is_from_zero = low <= REPORT_SETTINGS.min_visible_fraction * high
    amount = f"up to {ends[1]}" if is_from_zero else " to ".join(dict.fromkeys(ends))
    return f"{decision}. These ranges hold a further gain of {amount} (90% interval)."


def describe_fixed_values(result: Selection, order: Iterable[str], max_width: float) -> str:
    """List the values that `result` fixes, and the gain that remains possible; "" if none.

    Args:
        result: The selection.
        order: The names to list, in order; if empty, all that can be active.
        max_width: Terminal columns after which the list is abbreviated.
    """
    names = [name for name in order or result.fixed if name in result.space.constants]
    if not names:
        return ""
    text = _format_assignments({name: result.fixed[name] for name in names}, max_width)
    if not result.tuned:
        return text
    percentages = [format_percentage(round(x, 2)) for x in (result.gain_fraction, *result.interval)]
    interval = " (90% interval {1} to {2})" * (percentages[1] != percentages[2])
    template = f"A search with these fixed at the baseline keeps {{0}} of the gain{interval}."
    return f"{text}. {template.format(*percentages)}"


def build_effect_section(explanation: Explanation) -> Section | None:
    """Build the section with a curve for each important hyperparameter of `explanation`."""
    effects = explanation.effects[: REPORT_SETTINGS.max_effects]
    if not effects or not explanation.recommendation:
        return None
    introduction = (
        f"Predicted {wording.describe_objective(explanation.objective)} as one hyperparameter of "
        "the recommended configuration changes."
    )
    if explanation.observations.values:
        introduction += " Where no trial completed, the prediction is only an extrapolation."
    blocks: list[Block] = [introduction]
    for effect in effects:
        caption = _describe_effect(explanation, effect)
        blocks.append(Figure(partial(build_effect_chart, explanation, effect), caption, None, True))
    legend = "The diamond is the recommended value."
    if explanation.observations.values:
        legend += (
            " Bands are 90% intervals, and orange marks values without a completed trial. Dots are "
            "trials, whose other values differ; crosses lie outside the axis range."
        )
    header = ("Hyperparameter", "Best prediction", "Worst prediction", "No completed trial")
    rows = [_format_effect_row(explanation, effect) for effect in effects]
    blocks.append(Figure(None, legend, Table(header, rows)))
    return Section("How each hyperparameter acts", blocks, is_printed=False)


def build_effect_table(effect: Effect) -> Table:
    """Tabulate every grid point of `effect`."""
    digits = REPORT_SETTINGS.score_digits
    columns = (
        format_values(*effect.values),
        *(
            [format_number(x, digits) for x in xs]
            for xs in (effect.means, effect.lows, effect.highs)
        ),
        map(str, effect.trial_counts),
    )
    header = (effect.name, "Predicted", "Low", "High", "Trials")
    return Table(header, list(zip(*columns, strict=True)), numeric_columns=range(len(header)))


def _describe_effect(explanation: Explanation, effect: Effect) -> str:
    parts = []
    if unvisited := _format_unvisited(explanation, effect):
        parts.append(f"No completed trial at {unvisited}.")
    if not selection.is_through_recommendation(explanation, effect):
        parts.append(
            "Inactive in the recommendation; shown from the best point where it is active."
        )
    return " ".join(parts)


def _format_unvisited(explanation: Explanation, effect: Effect) -> str:
    spans = [
        " to ".join(dict.fromkeys(format_value(effect.values[index]) for index in span))
        for span in selection.find_unvisited_spans(explanation, effect)
    ]
    return wording.format_names(spans)


def _format_effect_row(explanation: Explanation, effect: Effect) -> Sequence[str]:
    points = sorted(zip(effect.means, range(len(effect.means)), strict=True))
    (best, worst) = (points[0], points[-1])[:: 1 if explanation.direction == "minimize" else -1]
    texts = [format_number(mean, REPORT_SETTINGS.score_digits) for mean, _ in (best, worst)]
    if texts[0] != texts[1]:
        values = [format_value(effect.values[index]) for _, index in (best, worst)]
        texts = [f"{text} at {value}" for text, value in zip(texts, values, strict=True)]
    return effect.name, *texts, _format_unvisited(explanation, effect)


def _format_assignments(config: Mapping[str, Any], max_width: float) -> str:
    """Format `config` as "a=1, b=2", ending with "and N others" beyond `max_width` columns."""
    digits = REPORT_SETTINGS.config_digits
    texts = [f"{name}={format_value(value, digits)}" for name, value in config.items()]
    widths = accumulate(wording.measure_text_width(text) + 2 for text in texts)
    count = max(sum(width <= max_width for width in widths), 1)
    if count >= len(texts) - 1:
        return ", ".join(texts)
    return f"{', '.join(texts[:count])} and {len(texts) - count} others"
