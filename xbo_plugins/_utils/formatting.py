"""Formatting of numbers, hyperparameter values and names for display."""

import math
import unicodedata
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from xbo_adapters.space.values import to_builtin, to_text

# Significant digits: the default, and the number beyond which differences are rounding errors.
DEFAULT_DIGITS = 3
EXACT_DIGITS = 12

_FIXED_POINT_EXPONENTS = range(-4, 9)
# Control characters, format characters such as direction overrides, surrogates, and line breaks.
_UNPRINTABLE_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # Part of the spelling of Persian and Indic words, and of emoji.


def escape_unprintable(text: str) -> str:
    """Escape the line breaks and terminal control characters in user-supplied `text`."""
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in _UNPRINTABLE_CATEGORIES and char not in _JOINERS
        else char
        for char in text
    )


def format_number(number: float, digits: int = DEFAULT_DIGITS) -> str:
    """Format `number` to `digits` significant digits: 0.0123, 1235, 1.2e-7.

    In fixed-point notation, all digits of the integer part are retained.
    """
    if number == 0 or not math.isfinite(number):
        return f"{number + 0.0:g}"
    mantissa, exponent = f"{number:.{digits - 1}e}".split("e")
    if int(exponent) not in _FIXED_POINT_EXPONENTS:
        return f"{_strip_trailing_zeros(mantissa)}e{int(exponent)}"
    return _strip_trailing_zeros(f"{number:.{max(digits - 1 - int(exponent), 0)}f}")


def count_distinguishing_digits(numbers: Iterable[float], min_digits: int = DEFAULT_DIGITS) -> int:
    """Count the significant digits that resolve the smallest gap between numbers to about 10%.

    Args:
        numbers: Non-finite numbers, and gaps that are only rounding errors, are ignored.
        min_digits: Lower bound on the result.
    """
    unique_numbers = sorted({float(number) for number in numbers if math.isfinite(number)})
    digit_counts = [
        math.floor(math.log10(magnitude)) - math.floor(math.log10(high - low)) + 2
        for low, high in pairwise(unique_numbers)
        if (magnitude := max(abs(low), abs(high))) * 10.0**-EXACT_DIGITS < high - low < math.inf
    ]
    return max([min_digits, *digit_counts])


def format_numbers(*numbers: float, min_digits: int = DEFAULT_DIGITS) -> tuple[str, ...]:
    """Format `numbers` with enough digits, at least `min_digits`, to distinguish them."""
    digits = count_distinguishing_digits(numbers, min_digits)
    return tuple(format_number(number, digits) for number in numbers)


def format_range(low: float, high: float) -> str:
    """Format an interval as "0.91 to 0.934", or as one number if `low` equals `high`."""
    return " to ".join(dict.fromkeys(format_numbers(low, high)))


def format_gain(gain: float, digits: int = DEFAULT_DIGITS) -> str:
    """Format the difference `gain` with its sign and `digits` significant digits: +0.0123."""
    return ("+" if gain > 0 else "") + format_number(gain, digits)


def format_percentage(fraction: float) -> str:
    """Format `fraction` as 42%, 0.31%, <0.01% or >99%, never rounding it to 0% or 100%."""
    if 0 < fraction < 1e-4:
        return "<0.01%"
    return ">99%" if 0.995 <= fraction < 1 else f"{format_number(100 * fraction, 2)}%"


def format_value(value: Any, digits: int = DEFAULT_DIGITS) -> str:
    """Format a hyperparameter `value`, with `digits` significant digits if it is a float.

    A string is quoted only if it is empty, or has leading or trailing whitespace.
    """
    value = to_builtin(value)
    if isinstance(value, float):
        return format_number(value, digits)
    needs_quotes = isinstance(value, str) and (not value or value != value.strip())
    return escape_unprintable(repr(value) if needs_quotes else to_text(value))


def format_values(*values: Any, min_digits: int = DEFAULT_DIGITS) -> tuple[str, ...]:
    """Format `values` so that different ones look different, floats with at least `min_digits`."""
    values = to_builtin(values)
    floats = [value for value in values if isinstance(value, float)]
    digits = count_distinguishing_digits(floats, min_digits)
    texts = [format_value(value, digits) for value in values]
    non_string_texts = {
        text for text, value in zip(texts, values, strict=True) if not isinstance(value, str)
    }
    return tuple(
        escape_unprintable(repr(value))
        if isinstance(value, str) and text in non_string_texts
        else text
        for text, value in zip(texts, values, strict=True)
    )


def _strip_trailing_zeros(decimal: str) -> str:
    return decimal.rstrip("0").rstrip(".") if "." in decimal else decimal
