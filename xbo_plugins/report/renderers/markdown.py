"""Reports as Markdown, with tables instead of figures."""

import re
from collections.abc import Iterable, Sequence

from xbo_plugins._utils.formatting import escape_unprintable
from xbo_plugins.report.blocks import (
    Block,
    Bullets,
    Card,
    Code,
    Details,
    Facts,
    Figure,
    IfThen,
    Table,
    View,
)

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# An underscore inside a word is not markup. An unescaped URL would become a link.
_MARKUP = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=\s)")


def render_markdown(views: Iterable[View], blocks: Sequence[Block]) -> str:
    """Render `views`, then the standalone `blocks`."""
    return "\n".join(map(_render_view, views)) + (_render_blocks(blocks) + "\n" if blocks else "")


def _render_blocks(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_render_block, blocks)))


def _render_view(view: View) -> str:
    parts = [f"# {_escape_text(view.title)}", _render_blocks([f"{view.subtitle}.", view.summary])]
    for section in view.sections:
        if body := _render_blocks(section.blocks):
            parts += [f"## {_escape_text(section.title)}", body]
    return "\n\n".join(parts) + "\n"


def _render_block(block: Block) -> str:
    match block:
        case str():
            return _escape_text(block)
        case Bullets():
            return "\n".join(f"- {_escape_text(item)}" for item in block.items)
        case Facts():
            return "\n".join(
                f"- **{_escape_text(label)}** {_escape_text(text)}" for label, text in block.items
            )
        case IfThen():
            clauses = [("IF", " AND ".join(block.conditions)), ("THEN", block.outcome)]
            return _render_block(Facts(clauses))
        case Table():
            return _render_table(block)
        case Figure():
            return _render_table(block.table) if block.table else ""
        case Card() | Details():
            return f"**{_escape_text(block.title)}**\n\n{_render_blocks(block.blocks)}"
        case Code():
            code = next(iter(block.snippets.values()))
            fence = "```" + max(re.findall("`+", code), key=len, default="")
            return f"{fence}python\n{code}{fence}"


def _render_table(table: Table) -> str:
    alignments = "|".join(
        "--:" if index in table.numeric_columns else "---" for index in range(len(table.header))
    )
    return "\n".join([_render_row(table.header), f"|{alignments}|", *map(_render_row, table.rows)])


def _render_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escape_text, cells))} |"


def _escape_text(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", escape_unprintable(text)).translate(_ENTITIES)
    return _LIST_MARKER.sub(r"\1\\\2", text)
