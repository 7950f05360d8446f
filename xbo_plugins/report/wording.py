"""Text and text formatting shared by several parts of a report."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from xbo_adapters.errors import join_names
from xbo_plugins._utils.formatting import (
    EXACT_DIGITS,
    count_distinguishing_digits,
    format_gain,
    format_number,
    format_numbers,
    format_values,
)
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.results.explanation import Explanation


@dataclass(frozen=True)
class GameWording:
    """The text that introduces a game.

    Attributes:
        title: Section heading.
        quantity: What the game's values measure.
        description: Template with the fields `objective`, `baseline`, `total`, `interval` (of
            the total) and `magnitude` (= |total|).
    """

    title: str
    quantity: str
    description: str


GAME_WORDING = {
    "tunability": GameWording(
        "What is worth tuning",
        "Gain",
        "Tuning everything should gain {total} in {objective} over {baseline}{interval}.",
    ),
    "ablation": GameWording(
        "What tuning gained",
        "Gain",
        "The changes from {baseline} gain {total} in {objective}{interval}.",
    ),
    "mistunability": GameWording(
        "What can degrade the objective",
        "Gain",
        "The worst values would make {objective} worse by {magnitude}.",
    ),
    "sensitivity": GameWording(
        "What moves the objective",
        "Variance",
        "Random values give {objective} a variance of {total}{interval}.",
    ),
    "optimizer_bias": GameWording(
        "What the optimizer misses",
        "Gain",
        "It leaves {objective} worse by {magnitude} than the best result found.",
    ),
}


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`: "1,200 trials"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_names(names: Sequence[str]) -> str:
    """Join `names` as "a, b and c", ending a long list with "N others"."""
    if len(names) <= REPORT_SETTINGS.max_names:
        return join_names(names)
    return _abbreviate_names(names, REPORT_SETTINGS.max_names - 2)


def format_minor_names(names: Sequence[str]) -> str:
    """Like `format_names`, but also limit the total width of these unimportant `names`."""
    widths = accumulate(map(measure_text_width, names))
    shown_count = max(sum(width <= REPORT_SETTINGS.max_minor_names_width for width in widths), 1)
    if shown_count >= min(len(names) - 1, REPORT_SETTINGS.max_names - 2):
        return format_names(names)
    return _abbreviate_names(names, shown_count)


def _abbreviate_names(names: Sequence[str], shown_count: int) -> str:
    return join_names([*names[:shown_count], f"{len(names) - shown_count} others"])


def describe_objective(name: str) -> str:
    """Return the objective `name` for use in a sentence, where "value" would be ambiguous."""
    return "the objective" if name == "value" else name


def describe_direction(explanation: Explanation) -> str:
    """Return "higher is better" or "lower is better" for the objective of `explanation`."""
    return "higher is better" if explanation.direction == "maximize" else "lower is better"


def format_objective_label(explanation: Explanation) -> str:
    """Return the axis label for the objective of `explanation`: "loss (lower is better)"."""
    return f"{explanation.objective} ({describe_direction(explanation)})"


def describe_quantity(game_name: str, objective: str) -> str:
    """Return what the game `game_name` measures of `objective`: "Gain in accuracy"."""
    return f"{GAME_WORDING[game_name].quantity} in {describe_objective(objective)}"


def describe_budget(budget: float) -> str:
    """Return the phrase "at budget 9" for a `budget` of 9."""
    return f"at budget {format_number(budget)}"


def describe_change(explanation: Explanation, name: str) -> str:
    """Return the baseline and best values of `name` in `explanation`: "0.1 → 0.003"."""
    configs = (explanation.baseline.config, explanation.best.config)
    texts = format_values(*(config.get(name) for config in configs))
    return " → ".join(
        text if name in config else "inactive" for text, config in zip(texts, configs, strict=True)
    )


def format_scores(*values: float) -> tuple[str, ...]:
    """Format objective `values` with enough digits to distinguish them."""
    return format_numbers(*values, min_digits=REPORT_SETTINGS.score_digits)


def format_estimate(value: float, interval: tuple[float, float]) -> tuple[str, str]:
    """Format `value`, and "90% interval 0.11 to 0.12" with the same decimals; "" at width 0."""
    if not (width := interval[1] - interval[0]) > abs(value) * 10.0**-EXACT_DIGITS:
        return format_scores(value)[0], ""
    magnitude = max(map(abs, interval))
    low, high = REPORT_SETTINGS.fixed_point_range
    if low <= magnitude < high:
        decimals = max(1 - math.floor(math.log10(width)), 0)
        texts = [f"{round(number, decimals) + 0.0:.{decimals}f}" for number in (value, *interval)]
    else:
        digits = count_distinguishing_digits(interval)
        texts = [format_number(number, digits) for number in (value, *interval)]
    return texts[0], f"90% interval {texts[1]} to {texts[2]}"


def format_scaled_gain(value: float, scale: float) -> str:
    """Format the gain `value` with a sign, and the decimals of the largest gain, `scale`."""
    digits, (low, high) = REPORT_SETTINGS.gain_digits, REPORT_SETTINGS.fixed_point_range
    if not low <= abs(scale) < high:
        return format_gain(value) if abs(value) > abs(scale) / 10**digits else "0"
    decimals = max(digits - 1 - math.floor(math.log10(abs(scale))), 0)
    return f"{value:+.{decimals}f}" if round(value, decimals) else "0"


def format_interval(interval: tuple[float, float] | None, scale: float) -> str:
    """Format `interval` as "+0.1 to +0.3" with the decimals of `scale`; None gives ""."""
    return " to ".join(dict.fromkeys(format_scaled_gain(end, scale) for end in interval or ()))


def wrap_parts(parts: Sequence[str], width: int, separator: str = " ") -> list[str]:
    """Join `parts` with `separator` into lines of up to `width` characters, splitting no part."""
    lines = [parts[0]]
    for part in parts[1:]:
        if len(lines[-1] + separator + part) <= width:
            lines[-1] += separator + part
        else:
            lines.append(part)
    return lines


def measure_text_width(text: str) -> int:
    """Return the width of `text` in terminal columns."""
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else not unicodedata.combining(char)
        for char in text
    )
