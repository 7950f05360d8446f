"""Parsing of table cells into numbers, booleans and text."""

import ast
import math
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from xbo_adapters.arrays import Ints
from xbo_adapters.errors import SourceError
from xbo_adapters.inference.columns import COLUMN_SETTINGS, EMPTY, Column, build_column, is_number
from xbo_adapters.space.values import DistinctFloat, to_builtin

# Distinct values per column that determine the table's decimal mark, which bounds the cost.
_SAMPLE_SIZE = 200
_CURRENCY = r"[$€£¥]"
_NUMERAL = re.compile(
    rf"(?P<sign>[-+−]?)(?P<prefix>{_CURRENCY}?) ?(?P<digits>[.,]?[0-9](?:[0-9.,'’\s]*[0-9])?\.?)"
    rf"(?P<exponent>[eE][-+]?[0-9]+)?(?P<unit>\s?(?:%|°\w?|{_CURRENCY})|\s[^\W\d][\w/]{{0,5}})?"
)
_DIGITS_BY_MARK = {
    mark: re.compile(rf"([0-9]*|[1-9][0-9]{{0,2}}([{separator}'’\s][0-9]{{3}})+)(\{mark}[0-9]*)?")
    for mark, separator in (".,", ",.")
}
_LITERALS = {
    "true": True,
    "false": False,
    **dict.fromkeys(("inf", "+inf", "infinity"), math.inf),
    **dict.fromkeys(("-inf", "-infinity"), -math.inf),
}
_NAN_TOKENS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-", "--", "–", "—", "?", "."}
_NULL_TOKENS = {"none", "null"}
_JSON_CONSTANTS = {"true": True, "false": False, "null": None, "nan": math.nan, "NaN": math.nan}
_DECIMAL_COMMA = re.compile(r"\b0,|,0|,5\b")
_ACCOUNTING_NEGATIVE = re.compile(r"\(([0-9.,]*[0-9])\)|([0-9.,]*[0-9])-")


def is_numeral(text: str) -> bool:
    """Return whether `text` is a number in any supported notation, with an optional unit."""
    return _NUMERAL.fullmatch(text.strip()) is not None


def parse_columns(frame: pd.DataFrame) -> list[Column]:
    """Parse every column of a table.

    Args:
        frame: Cells of any dtype, shape (n_rows, n_columns).

    Returns:
        The columns, in the order of `frame`.

    Raises:
        SourceError: If a column's decimal mark is ambiguous.
    """
    factorized = [(str(name), *_factorize_series(series)) for name, series in frame.items()]
    table_marks = _find_decimal_marks(
        value for _, _, values in factorized for value in values[:_SAMPLE_SIZE]
    )
    return [
        build_column(name, _parse_values(name, values, table_marks), codes)
        for name, codes, values in factorized
    ]


def expand_dict_column(column: Column, *, is_typed: bool) -> list[Column]:
    """Split a column of dicts, which are parsed and never evaluated.

    Args:
        column: Each cell is the repr or the JSON of a dict.
        is_typed: Whether 1 and 1.0 are different values, and nested dicts are values too.

    Returns:
        A column `header.key` for each key; none unless every cell is a dict.
    """
    try:
        nodes = [ast.parse(text, mode="eval").body for text in column.values]
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return []
    is_group = all(isinstance(node, ast.Dict) for node in nodes)
    records = [dict(_iter_items(column.name, node, not is_typed)) for node in nodes if is_group]
    members = []
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name, EMPTY) for record in records]
        integers = {value for value in values if type(value) is int and is_typed}
        values = [DistinctFloat(v) if type(v) is float and v in integers else v for v in values]
        members.append(build_column(name, [v if v == v else EMPTY for v in values], column.codes))
    return members


def _iter_items(name: str, node: Any, is_expanded: bool, depth: int = 0) -> Iterator[Any]:
    """Yield the dotted name and the value of each leaf of the syntax tree `node`."""
    if isinstance(node, ast.Dict) and (is_expanded or not depth):
        for key, value in zip(node.keys, node.values, strict=True):
            key_name = f"{name}.{getattr(key, 'value', '')}"
            yield from _iter_items(key_name, value, is_expanded, depth + 1)
        return
    # NumPy writes a scalar as np.float64(0.1).
    is_scalar = isinstance(node, ast.Call) and node.args and ast.unparse(node).startswith("np.")
    try:
        yield name, to_cell_value(ast.literal_eval(node.args[0] if is_scalar else node))
    except (ValueError, TypeError):
        yield name, _JSON_CONSTANTS.get(text := ast.unparse(node), text)


def _factorize_series(series: pd.Series) -> tuple[Ints, list[Any]]:
    """Return codes of shape (n_rows,), -1 where `series` is empty, and the values they index."""
    if series.dtype == object:
        return np.where(series.isna(), -1, np.arange(len(series))), list(map(to_cell_value, series))
    codes, values = pd.factorize(series)
    if series.dtype == np.float32:  # Converted through text, so that 0.1 stays 0.1.
        return codes, np.asarray(values).astype(str).astype(float).tolist()
    is_builtin = series.dtype.kind in "iufb" or isinstance(series.dtype, pd.StringDtype)
    return codes, values.tolist() if is_builtin else list(map(to_cell_value, values))


def to_cell_value(cell: Any) -> Any:
    """Convert `cell` to a serializable value; an estimator or other object becomes its text."""
    value = to_builtin(cell)
    if isinstance(value, tuple):
        return tuple(map(to_cell_value, value))
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return math.inf if value > 0 else -math.inf
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, dict):
        return repr(
            {key: v if isinstance(v, dict) else to_cell_value(v) for key, v in value.items()}
        )
    return " ".join(str(getattr(value, "__name__", value)).split())


def _find_decimal_marks(values: Iterable[Any]) -> set[str]:
    """Return each decimal mark that is the only valid one for some of `values`."""
    numerals = (_NUMERAL.fullmatch(value.strip()) for value in values if isinstance(value, str))
    valid_marks = (
        [
            mark
            for mark, pattern in _DIGITS_BY_MARK.items()
            # Thousands are never grouped before an exponent.
            if pattern.fullmatch(numeral["digits"])
            and (not numeral["exponent"] or mark in numeral.string)
        ]
        for numeral in filter(None, numerals)
    )
    return {marks[0] for marks in valid_marks if len(marks) == 1}


def _parse_values(name: str, values: list[Any], table_marks: set[str]) -> list[Any]:
    """Parse the text among a column's `values`, given the decimal marks seen in the table."""
    texts = [value for value in values if isinstance(value, str)]
    if not texts:
        return values
    mark = _choose_decimal_mark(name, texts, table_marks)
    values = [
        _parse_text(value.strip(), mark) if isinstance(value, str) else value for value in values
    ]
    values = _strip_common_unit(values, mark)
    number_count = len(set(filter(is_number, values)))
    tokens = {value.lower() for value in values if isinstance(value, str)}
    # "NA" is a missing value among numbers, but a choice among text. "None" is a missing value
    # only in a numeric range.
    is_range = number_count > COLUMN_SETTINGS.max_levels
    missing_tokens = _NAN_TOKENS | _NULL_TOKENS if is_range else _NAN_TOKENS
    missing = missing_tokens if is_range or (number_count and tokens <= missing_tokens) else ()
    return [EMPTY if isinstance(v, str) and v.lower() in missing else v for v in values]


def _choose_decimal_mark(name: str, texts: list[str], table_marks: set[str]) -> str:
    """Return the column's decimal mark, or "" if its commas separate list items."""
    comma_numerals = [text for text in texts if "," in text and is_numeral(text)]
    if not comma_numerals and "," not in table_marks:
        return "."
    column_marks = _find_decimal_marks(texts)
    has_few_levels = len(set(texts)) <= COLUMN_SETTINGS.max_levels
    if column_marks == {","} and "." in table_marks and has_few_levels:
        # Beside decimal points, a few values such as "64,32" are lists; "0,5" is not one.
        return "," if any(map(_DECIMAL_COMMA.search, comma_numerals)) else ""
    marks = column_marks or table_marks
    example = next((text for text in texts if is_numeral(text) and {*text} & {*".,"}), None)
    if len(marks) != 1 and example:
        raise SourceError(
            f"The decimal mark of column {name!r} could be a point or a comma, as in "
            f"{example!r}. Use one mark throughout, and no thousands separators."
        )
    return min(marks, default=".")


def _parse_text(text: str, mark: str) -> Any:
    # A spreadsheet-safe export, such as MLflow's, writes -1 as '-1.
    text = text[1:] if text.startswith("'-") else text
    if not text:
        return EMPTY
    if mark != "," and text[-1].isdigit() and text.isascii() and "_" not in text:
        try:  # Fast path, several times faster than the regular expressions. 18 digits fit int64.
            return int(text) if len(text) < 19 and text.lstrip("-").isdigit() else float(text)
        except ValueError:
            pass
    numeral = _NUMERAL.fullmatch(text)
    if not numeral and _ACCOUNTING_NEGATIVE.fullmatch(text):
        numeral = _NUMERAL.fullmatch("-" + text.strip("()-"))
    if numeral and not numeral["prefix"] and not numeral["unit"]:
        return _parse_numeral(numeral, mark)
    return _LITERALS.get(text.lower(), unicodedata.normalize("NFC", text))


def _parse_numeral(numeral: re.Match[str], mark: str) -> Any:
    """Return the number in `numeral`, or its text if it is invalid with the decimal `mark`."""
    if not mark or not _DIGITS_BY_MARK[mark].fullmatch(numeral["digits"]):
        return numeral.string
    digits = re.sub(rf"[^0-9{mark}]", "", numeral["digits"]).replace(mark, ".")
    text = numeral["sign"].replace("−", "-") + digits + (numeral["exponent"] or "")
    return _parse_text(text.rstrip("."), ".")


def _strip_common_unit(values: list[Any], mark: str) -> list[Any]:
    """Convert "85%" or "20 mm" to numbers, if every number in `values` has that same unit."""
    numerals = [_NUMERAL.fullmatch(value) if isinstance(value, str) else None for value in values]
    units = {(match["prefix"], (match["unit"] or "").strip()) for match in numerals if match}
    if len(units) != 1 or any(map(is_number, values)):
        return values
    return [
        _parse_numeral(numeral, mark) if numeral else value
        for numeral, value in zip(numerals, values, strict=True)
    ]
