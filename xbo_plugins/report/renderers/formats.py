"""Renders any result in the format that a file suffix selects, and saves it."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from xbo_adapters.errors import OptionError, join_names
from xbo_plugins.report.content import build_content, build_page_views
from xbo_plugins.report.frames import build_frame, frame_to_csv
from xbo_plugins.report.renderers import html, markdown, text
from xbo_plugins.results import storage
from xbo_plugins.results.base import DisplayMixin

# Selects the printed report, which cannot be saved as a file.
TEXT_SUFFIX = ".txt"
FILE_SUFFIXES = (".html", ".json", ".md", ".csv")


def render_result(result: DisplayMixin, suffix: str) -> str:
    """Render `result` in the format of `suffix`: `TEXT_SUFFIX` or one of `FILE_SUFFIXES`."""
    renderers: dict[str, Callable[[], str]] = {
        TEXT_SUFFIX: lambda: text.render_text(*build_content(result)),
        ".html": lambda: html.render_page(build_page_views(result)),
        ".json": lambda: storage.to_json(result),
        ".md": lambda: markdown.render_markdown(*build_content(result)),
        ".csv": lambda: frame_to_csv(build_frame(result)),
    }
    return renderers[suffix.lower()]()


def render_notebook_html(result: DisplayMixin) -> str:
    """Render `result` for display in a notebook."""
    return html.render_fragment(*build_content(result))


def save_result(result: DisplayMixin, path: Path) -> Path:
    """Write `result` atomically to `path` in the format of its suffix, and return the path."""
    path = check_output_path(path)
    storage.write_atomically(path, render_result(result, path.suffix))
    return path


def check_output_path(path: Path, suffixes: Collection[str] = FILE_SUFFIXES) -> Path:
    """Check that a file can be written.

    Args:
        path: The output file.
        suffixes: The accepted suffixes, in lower case.

    Returns:
        `path` with `~` expanded.

    Raises:
        OptionError: If `path` has another suffix, is a directory or is read-only.
        FileNotFoundError: If its directory does not exist.
    """
    path = path.expanduser()
    prefix, directory = f"Cannot save {str(path)!r}", path.resolve().parent
    if path.suffix.lower() not in suffixes:
        raise OptionError(f"{prefix}: the suffix must be {join_names([*suffixes], 'or')}.")
    if path.is_dir():
        raise OptionError(f"{prefix}: it is a directory. Pass a file path.")
    if not directory.is_dir():
        raise FileNotFoundError(f"{prefix}: its directory does not exist. Create it first.")
    if not os.access(directory, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise OptionError(f"{prefix}: it is read-only. Pass another path.")
    return path
