"""Tables with one row per trial: a DataFrame, `cv_results_`, or a CSV, Parquet or Excel file."""

import sys
from pathlib import Path
from typing import Any

from xbo_adapters.sources.record import Source, lazy_function

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
PARQUET_SUFFIXES = (".parquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
# Detected only so that the error can say how to convert them.
UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers")


def is_table(source: Any) -> bool:
    """Return whether `source` is a table file, DataFrame, dict or fitted scikit-learn search."""
    if isinstance(source, Path):
        suffixes = TEXT_SUFFIXES + PARQUET_SUFFIXES + EXCEL_SUFFIXES + UNSUPPORTED_SUFFIXES
        return source.is_file() and source.suffix.lower() in suffixes
    # A DataFrame can exist only after pandas has been imported.
    is_frame = "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)
    return is_frame or isinstance(source, dict) or hasattr(source, "cv_results_")


SOURCE = Source(
    name="table",
    display_name="Table",
    description="a table of trials",
    detect=is_table,
    read=lazy_function("xbo_adapters.sources.table.reader", "read_table"),
    selects_objective=True,
    has_columns=True,
)
