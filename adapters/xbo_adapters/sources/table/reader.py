"""Reading of table files, which may have a title above the header and totals below the trials.

Text and Excel cells are returned as text, for `parsing` to convert.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, groupby, islice, pairwise, takewhile, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from xbo_adapters.errors import (
    MAX_HYPERPARAMETERS,
    OptionError,
    SourceError,
    XboError,
    check_size,
    join_names,
)
from xbo_adapters.request import ReadOptions
from xbo_adapters.run import Run
from xbo_adapters.sources.table import PARQUET_SUFFIXES, TEXT_SUFFIXES, UNSUPPORTED_SUFFIXES
from xbo_adapters.sources.table.convert import convert_frame
from xbo_adapters.sources.table.parsing import is_numeral
from xbo_adapters.sources.table.roles import is_result_name, parse_status


@dataclass(frozen=True)
class ReaderSettings:
    """Thresholds of table file reading.

    Attributes:
        head_row_count: Leading rows that determine the header and delimiter. Heuristic.
        chunk_row_count: Rows held as Python objects at a time. Memory bound.
        max_columns: Wider tables are rejected before they are read. Exports have columns besides
            hyperparameters, but not this many. Heuristic.
        max_listed_rows: Skipped rows that a note lists by number. Chosen for readability.
        min_numeric_fraction: Fraction of numerals above which a column is numeric. Heuristic.
    """

    head_row_count: int = 100
    chunk_row_count: int = 5_000
    max_columns: int = 20 * MAX_HYPERPARAMETERS
    max_listed_rows: int = 5
    min_numeric_fraction: float = 0.75


READER_SETTINGS = ReaderSettings()

Row = Sequence[str]

# On a tie the earlier delimiter is chosen, because commas also occur inside numbers.
_DELIMITERS = "\t;|,"
_SEVERAL_TABLES = (
    "The sheet contains several tables: {}. Copy them into one table with one row per trial and a "
    "column that names each row's table, or export one with pandas.read_excel(path, header=..., "
    "usecols=..., nrows=...).to_csv('trials.csv')."
)
_SUMMARY_LABEL = re.compile(
    r"((grand|sub) ?)?totals?:?|(sum|average|avg|mean|median|min|max|std):?", re.IGNORECASE
)


def read_table(source: Any, options: ReadOptions) -> Run:
    """Read a table with one row per trial.

    Args:
        source: Path of a table file, DataFrame, dict of columns or fitted scikit-learn search.
        options: Read options. `study` names the sheet of a workbook.

    Returns:
        The run, with the requested objective selected.
    """
    if isinstance(source, Path):
        return convert_frame(*_read_file(source, options), options, name=source.stem)
    try:
        frame = pd.DataFrame(getattr(source, "cv_results_", source))
    except (ValueError, TypeError) as error:
        raise SourceError(
            f"The dict is not a table ({error}). Map each column's name to one value per trial."
        ) from error
    return convert_frame(
        frame, [], options, search=source if hasattr(source, "cv_results_") else None
    )


def _read_file(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """Return the trials in the file at `path`, and notes on the skipped rows."""
    suffix, sheet = path.suffix.lower(), options.study
    if suffix in TEXT_SUFFIXES:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 1, 0))
            may_be_truncated = file.read(1) not in b"\r\n"
        return _build_frame(
            _iter_text_rows(path, options.encoding), may_be_truncated=may_be_truncated
        )
    if suffix in UNSUPPORTED_SUFFIXES:
        raise SourceError(f"{suffix} files cannot be read. Save {path.name!r} as .xlsx or .csv.")
    try:
        return _read_parquet(path) if suffix in PARQUET_SUFFIXES else _read_workbook(path, sheet)
    except (XboError, MemoryError):
        raise
    except Exception as error:  # pyarrow and openpyxl propagate arbitrary parser exceptions.
        raise SourceError(
            f"{str(path)!r} cannot be read as a {suffix} file ({error}). Save it again."
        ) from error


def _iter_text_rows(path: Path, encoding: str | None) -> Iterator[Row]:
    with path.open(
        encoding="utf-8-sig" if encoding in (None, "utf-8", "utf8") else encoding, newline=""
    ) as file:
        try:
            lines = list(islice(file, READER_SETTINGS.head_row_count))
            # csv.Sniffer is misled by title lines.
            delimiter = max(_DELIMITERS, key=lambda candidate: _score_delimiter(candidate, lines))
            file.seek(0)
            yield from csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        except UnicodeError as error:
            raise SourceError(
                f"{str(path)!r} is not {encoding or 'UTF-8'} text. Pass its encoding, such as "
                "encoding='cp1252'."
            ) from error
        except csv.Error as error:
            raise SourceError(
                f"{str(path)!r} is not valid CSV ({error}). Check its quotation marks, and that "
                "it is not truncated."
            ) from error


def _score_delimiter(delimiter: str, lines: list[str]) -> tuple[int, int]:
    """Return how many `lines` are as wide as the header under `delimiter`, and that width."""
    rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    header_index = _find_header(rows)
    width = 0 if header_index is None else len(rows[header_index])
    return Counter(map(len, rows))[width] if width > 1 else 0, width


def _read_parquet(path: Path) -> tuple[pd.DataFrame, list[str]]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        check_size(trial_count=file.metadata.num_rows)
        table = file.read(use_pandas_metadata=True)
    table.validate(full=True)
    return table.to_pandas(), []


def _read_workbook(path: Path, sheet: str | None) -> tuple[pd.DataFrame, list[str]]:
    import openpyxl

    with (
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook,
    ):
        names = [worksheet.title for worksheet in workbook.worksheets]
        table_names = [
            name
            for name in names
            if _find_header(_read_head(_iter_sheet_rows(workbook[name]))) is not None
        ]
        if sheet not in names and (sheet is not None or len(table_names) > 1):
            raise OptionError(f"The workbook has the sheets {names!r}. Choose one with study=.")
        return _build_frame(_iter_sheet_rows(workbook[sheet or (table_names or names)[0]]))


def _iter_sheet_rows(worksheet: Any) -> Iterator[Row]:
    worksheet.reset_dimensions()  # Some writers store wrong dimensions.
    width = max(map(len, _read_head(worksheet.iter_rows(values_only=True))), default=1)
    for row in worksheet.iter_rows(values_only=True, max_col=width):
        yield ["" if cell is None else str(cell) for cell in row]


def _read_head(rows: Iterator[Any]) -> list[Any]:
    return list(islice(rows, READER_SETTINGS.head_row_count))


def _find_header(rows: Sequence[Row]) -> int | None:
    """Return the index of the first widest row of names that has a numeral below it, if any."""
    numeral_counts = [sum(map(is_numeral, row)) for row in rows]
    last_numeric = max((index for index, count in enumerate(numeral_counts) if count), default=0)
    # The first column is ignored: an index column has no name, and a title has no other cell.
    widths = [_count_filled(row[1:]) for row in rows]
    text_indices = [
        index
        for index in range(last_numeric)
        if widths[index] and 2 * numeral_counts[index] < _count_filled(rows[index])
    ]
    if not text_indices:
        return None
    first = max(text_indices, key=widths.__getitem__)
    # A title can be as wide as the header, and so can a row of units.
    following = takewhile(lambda index: not numeral_counts[index], range(first + 1, len(rows)))
    candidates = [first, *(index for index in following if widths[index] == widths[first])]
    return max(candidates, key=lambda index: _score_header(rows[index]))


def _score_header(row: Row) -> tuple[bool, bool, bool]:
    """Return whether `row` has no numerals, has no duplicates, and names a result."""
    names = [cell for cell in row if cell.strip()]
    is_unique = len(set(names)) == len(names)
    return not any(map(is_numeral, names)), is_unique, any(map(is_result_name, names))


def _build_frame(
    rows: Iterator[Row], *, may_be_truncated: bool = False
) -> tuple[pd.DataFrame, list[str]]:
    """Return the trials among `rows` as text, and a note on the other rows below the header."""
    head = _read_head(rows)
    header_index = _find_header(head)
    if header_index is None:
        raise SourceError(
            "The table has no header with trials below it. It needs a row of column names, then "
            "one row per trial, separated by commas, semicolons or tabs."
        )
    if len(head[header_index]) > READER_SETTINGS.max_columns:
        check_size(hyperparameter_count=len(head[header_index]))
    names, body_index = _parse_header(head, header_index)
    blocks = [tuple(block) for is_named, block in groupby(names, bool) if is_named]
    if any(len(set(left) & set(right)) > 1 for left, right in pairwise(blocks)):
        raise SourceError(_SEVERAL_TABLES.format("its header repeats from left to right"))
    row_filter = _RowFilter(head[header_index], head[body_index:], may_be_truncated)
    trial_rows = row_filter.iter_trial_rows(chain(head[body_index:], rows), body_index + 1)
    chunks: list[pd.DataFrame] = []
    while chunk := list(islice(trial_rows, READER_SETTINGS.chunk_row_count)):
        chunks.append(pd.DataFrame(chunk, dtype="string[pyarrow]"))
        check_size(trial_count=sum(map(len, chunks)))
    if not chunks:
        raise SourceError("The table has no trials below its header. Add one row per trial.")
    frame = pd.concat(chunks, ignore_index=True).set_axis(names, axis=1)
    return frame, row_filter.describe_skipped_rows()


def _parse_header(head: Sequence[Row], header_index: int) -> tuple[list[str], int]:
    """Return the column names, and the index of the first row below the header."""
    names, next_row = ([cell.strip() for cell in row] for row in head[header_index:][:2])
    # Optuna's multi_index=True export has two header rows; a workbook merges the first one's cells.
    for offset, (upper, lower) in enumerate(((names, next_row), (head[header_index - 1], names))):
        if "params" in upper and "number" in upper and not any(map(is_numeral, lower)):
            groups = pd.Series(upper).replace("", None).ffill().fillna("")
            pairs = zip(groups, chain(lower, [""] * len(upper)), strict=False)
            return ["_".join(filter(None, pair)) for pair in pairs], header_index + 2 - offset
    return names, header_index + 1


class _RowFilter:
    """Separates trials from empty rows, repeated headers, units, totals and comments."""

    def __init__(self, header: Row, sample: Sequence[Row], may_be_truncated: bool) -> None:
        self._header, self._full_rows = header, [row for row in sample if len(row) == len(header)]
        self._skipped_numbers: list[int] = []
        self._numeric_indices = [
            index
            for index, cells in enumerate(islice(zip_longest(*sample, fillvalue=""), len(header)))
            if sum(map(is_numeral, cells))
            > READER_SETTINGS.min_numeric_fraction * _count_filled(cells)
        ]
        self._label_counts = Counter(map(_get_first_cell, sample))
        # If the writer omits trailing empty cells, a short last row is no sign of truncation.
        is_ragged = any(0 < len(row) < len(header) for row in sample[:-1])
        self._may_be_truncated = may_be_truncated and not is_ragged

    def iter_trial_rows(self, rows: Iterable[Row], first_number: int) -> Iterator[Row]:
        """Yield the trials, padded to the header width. Row numbers start at `first_number`."""
        width, trial_number = len(self._header), 0
        for number, (row, next_row) in enumerate(pairwise(chain(rows, [None])), first_number):
            if row is None or not _get_first_cell(row):
                continue
            is_truncated = next_row is None and len(row) < width and self._may_be_truncated
            if self._is_header(row):
                # Concatenated files repeat one header; a table of its own has a title or another.
                is_titled = trial_number and max(self._skipped_numbers, default=0) > trial_number
                if is_titled or (row != self._header and trial_number):
                    raise SourceError(_SEVERAL_TABLES.format(f"row {number} is another header"))
                self._skipped_numbers += [number] * (row != self._header)
            elif is_truncated or not self._is_trial(row, is_first=not trial_number):
                self._skipped_numbers.append(number)
            elif _count_filled(row[width:]) or (len(row) < width and self._is_shifted(row)):
                raise SourceError(
                    f"Row {number} has {len(row)} cells, but the header has {width}. Name every "
                    "column, fill every row, and quote cells that contain the delimiter, such as "
                    "decimal commas."
                )
            else:
                trial_number = number
                yield [*row[:width], *[""] * (width - len(row))]

    def describe_skipped_rows(self) -> list[str]:
        """Return a note that lists the skipped rows, if there are any."""
        numbers, limit = self._skipped_numbers, READER_SETTINGS.max_listed_rows
        labels = [*map(str, numbers[:limit]), *["others"] * (len(numbers) > limit)]
        note = f"Rows left out as units, totals, comments or truncated: {join_names(labels)}."
        return [note] if labels else []

    def _is_shifted(self, row: Row) -> bool:
        """Return whether the short `row` has a number where all full rows have text."""
        return any(
            is_numeral(cell) and all(full[index] and not is_numeral(full[index]) for full in rows)
            for index, cell in enumerate(row)
            if (rows := self._full_rows)
        )

    def _is_header(self, row: Row) -> bool:
        """Return whether `row` has a different name above every numeric column."""
        names = {row[index].strip() for index in self._numeric_indices if index < len(row)} - {""}
        return row == self._header or (
            len(names) == len(self._numeric_indices) > 1
            and not any(is_numeral(cell) or parse_status(cell) for cell in row)
        )

    def _is_trial(self, row: Row, *, is_first: bool) -> bool:
        label = _get_first_cell(row)
        if label.startswith("#") and len(row) < len(self._header):
            return False
        # "max" may also be a choice, as of a pooling layer. It then recurs or fills its row.
        is_recurring = self._label_counts[label] > 1
        if _SUMMARY_LABEL.fullmatch(label) and ("total" in label.lower() or not is_recurring):
            return _count_filled(row) == len(self._header) and 0 not in self._numeric_indices
        if any(is_numeral(row[index]) for index in self._numeric_indices if index < len(row)):
            return True
        # A failed trial may have only text. Units precede the trials, and a remark starts in a
        # numeric column or fills one cell.
        starts_with_text = all(
            label != row[i].strip() for i in self._numeric_indices if i < len(row)
        )
        is_failure = any(map(parse_status, row)) or (starts_with_text and not is_first)
        return (is_recurring and starts_with_text) or (is_failure and _count_filled(row) > 1)


def _get_first_cell(row: Row) -> str:
    """Return the first non-empty cell of `row`, or "" if there is none."""
    return next(filter(None, map(str.strip, row)), "")


def _count_filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip())
