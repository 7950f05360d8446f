"""Formatting of numbers, values and names."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xbo_plugins._utils.formatting import (
    escape_unprintable,
    format_gain,
    format_number,
    format_numbers,
    format_percentage,
    format_range,
    format_value,
    format_values,
)

FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (0.012345, "0.0123"),
        (1234.6, "1235"),
        (100.0, "100"),
        (0.99996, "1"),
        (-0.0, "0"),
        (1.2e-7, "1.2e-7"),
        (3e12, "3e12"),
        (float("inf"), "inf"),
    ],
)
def test_format_number_uses_three_digits_and_keeps_integer_part(number, text):
    assert format_number(number) == text


def test_format_numbers_adds_digits_for_close_numbers():
    assert format_numbers(0.976312, 0.976451) == ("0.97631", "0.97645")
    assert format_range(0.3, 0.1 + 0.2) == "0.3"


@given(FINITE_FLOATS, st.floats(1e-9, 1))
def test_format_numbers_distinguishes_unequal_numbers(number, relative_gap):
    other = number * (1 - relative_gap)
    first, second = format_numbers(number, other)
    assert (first == second) == (number == other)


def test_gains_are_signed_and_percentages_never_round_to_extremes():
    assert [format_gain(gain) for gain in (0.5, -0.5, 0)] == ["+0.5", "-0.5", "0"]
    percentages = [format_percentage(fraction) for fraction in (0, 1e-9, 0.0031, 0.424, 0.999, 1)]
    assert percentages == ["0%", "<0.01%", "0.31%", "42%", ">99%", "100%"]


def test_format_value_supports_every_value_type():
    values = [None, True, np.int64(123456), np.float64(0.12345), "adam", "", (64, 32)]
    expected = ["None", "True", "123456", "0.123", "adam", "''", "(64, 32)"]
    assert [format_value(value) for value in values] == expected
    assert format_values(None, "None", 1, "1") == ("None", "'None'", "1", "'1'")


def test_escape_unprintable_escapes_terminal_controls():
    assert escape_unprintable("a\x1b[2J\n\u202eb\x9b") == r"a\x1b[2J\n\u202eb\x9b"
    assert escape_unprintable("学習率 <b>|") == "学習率 <b>|"
