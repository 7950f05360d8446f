"""Reports as plain text, for terminals and logs."""

import textwrap
from collections.abc import Iterable, Sequence

from xbo_plugins._utils.formatting import escape_unprintable
from xbo_plugins.report.blocks import (
    Block,
    Bullets,
    Card,
    Facts,
    Figure,
    IfThen,
    Section,
    Table,
    View,
)
from xbo_plugins.report.settings import REPORT_SETTINGS
from xbo_plugins.report.wording import measure_text_width, wrap_parts

_INDENT = "  "


def render_text(views: Iterable[View], blocks: Sequence[Block] = ()) -> str:
    """Render the summary and the printed sections of `views`, then the standalone `blocks`."""
    lines = [line for block in blocks for line in render_block(block)]
    return "\n\n\n".join(map(_render_view, views)) + "\n".join(lines)


def render_block(block: Block) -> list[str]:
    """Render `block` as lines. Code, details and figures without a table give none."""
    match block:
        case str():
            return _wrap_text("", block)
        case Bullets():
            return [line for item in block.items for line in _wrap_text("- ", item)]
        case Facts():
            items = [(escape_unprintable(label), text) for label, text in block.items]
            width = max(len(label) for label, _ in items) + len(_INDENT)
            return [line for label, text in items for line in _wrap_text(label.ljust(width), text)]
        case IfThen():
            # Leave room for the label and the indentation of the card and the section.
            first, *rest = wrap_parts(block.conditions, REPORT_SETTINGS.line_width - 10, " AND ")
            clauses = [("IF", first), *(("AND", line) for line in rest), ("THEN", block.outcome)]
            return render_block(Facts(clauses))
        case (Table() as table) | Figure(table=Table() as table):
            return _render_table(table)
        case Card():
            return _render_group(block)
    return []


def _render_view(view: View) -> str:
    header = [
        escape_unprintable(f"{view.title}. {view.subtitle}."),
        "",
        *render_block(view.summary),
    ]
    sections = [_render_group(section) for section in view.sections if section.is_printed]
    return "\n\n".join(map("\n".join, [header, *sections]))


def _render_group(group: Card | Section) -> list[str]:
    body = [_INDENT + line for block in group.blocks for line in render_block(block)]
    return [escape_unprintable(group.title), *body]


def _wrap_text(label: str, text: str) -> list[str]:
    return textwrap.wrap(
        escape_unprintable(text),
        REPORT_SETTINGS.line_width,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _render_table(table: Table) -> list[str]:
    rows = [list(map(escape_unprintable, row)) for row in (table.header, *table.rows)]
    widths = [max(map(measure_text_width, cells)) for cells in zip(*rows, strict=True)]
    return [_render_row(row, widths, table.numeric_columns) for row in rows]


def _render_row(cells: list[str], widths: list[int], numeric_columns: Sequence[int]) -> str:
    padded_cells = []
    for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        padding = " " * (width - measure_text_width(cell))
        padded_cells.append(padding + cell if index in numeric_columns else cell + padding)
    return _INDENT.join(padded_cells).rstrip()
