"""Output methods shared by all result types.

This is the only module of `results` that imports `report`. The imports are deferred, because
`report` imports the result types, and so that pandas and Jinja load only when output is requested.
"""

import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from xbo_adapters.errors import SourceError
from xbo_plugins.results import storage

if TYPE_CHECKING:
    import pandas as pd


def _import_formats() -> ModuleType:
    from xbo_plugins.report.renderers import formats

    return formats


class DisplayMixin:
    """Adds printing, tabular conversion, Markdown output and notebook display to a result."""

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with one row per hyperparameter, at full precision."""
        return _import_formats().build_frame(self)

    def to_csv(self) -> str:
        """Return `to_frame()` as CSV, with text escaped against spreadsheet formula injection."""
        return _import_formats().render_result(self, ".csv")

    def to_markdown(self) -> str:
        """Return the report of this result as Markdown, with tables instead of figures."""
        return _import_formats().render_result(self, ".md")

    def __repr__(self) -> str:
        formats = _import_formats()
        return formats.render_result(self, formats.TEXT_SUFFIX)

    def _repr_html_(self) -> str:
        return _import_formats().render_notebook_html(self)

    def _generate_code(self: Any, framework: Any) -> str:
        """Return the search-space snippet for `framework`; implements `Rule.code`."""
        from xbo_plugins.report.codegen import generate_code

        return generate_code(self, framework)


class PersistentResult(DisplayMixin):
    """A complete result, which prints as a report and can be saved and loaded.

    Subclasses are dataclasses declared with `repr=False`; their field names are the JSON keys.
    """

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the result to a file, replacing an existing one atomically.

        Args:
            path: Output file. Its suffix selects the format: .html, .json, .md or .csv.

        Returns:
            The path written, with `~` expanded.
        """
        return _import_formats().save_result(self, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Load a result of this type.

        Args:
            path: A JSON file written by `save`.

        Raises:
            SourceError: If the file is invalid or has a newer format version.
        """
        return cls.from_json(storage.read_file(path), repr(str(path)))

    @classmethod
    def from_json(cls, text: str | bytes, origin: str) -> Self:
        """Parse a result of this type.

        Args:
            text: The output of `storage.to_json`.
            origin: Description of where `text` came from, for error messages.
        """
        document = storage.parse_document(text, origin)
        if (actual := storage.get_type_name(document)) not in [x.__name__ for x in cls.__mro__]:
            raise SourceError(f"{origin} is a saved {actual}. Open it with xbo.{actual}.load.")
        return storage.validate_document(document, cls, origin)
