"""The document model of a report. Blocks contain unescaped text; each renderer escapes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xbo_plugins.results.history import TrustLevel


@dataclass(frozen=True)
class Bullets:
    """An unordered list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    """A definition list of (label, text) pairs."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class IfThen:
    """A conjunction of conditions and its outcome."""

    conditions: Sequence[str]
    outcome: str


@dataclass(frozen=True)
class Table:
    """A table of formatted cells.

    Attributes:
        header: Column titles.
        rows: Cells, shape (n_rows, len(header)).
        numeric_columns: Indices of the right-aligned columns.
        bar_lengths: Per row, a length in [-1, 1] drawn where figures are unavailable.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric_columns: Sequence[int] = ()
    bar_lengths: Sequence[float] = ()


@dataclass(frozen=True)
class Code:
    """Equivalent snippets by framework display name; the search's framework comes first."""

    snippets: dict[str, str]


@dataclass(frozen=True)
class Figure:
    """A chart.

    Attributes:
        build_spec: Returns the Plotly specification; called only for an HTML page. If None,
            the caption and the table belong to the preceding charts.
        caption: Text below the chart.
        table: Replacement for the chart in formats without figures.
        is_small: Whether two such charts fit side by side.
    """

    build_spec: Callable[[], dict[str, Any]] | None
    caption: str
    table: Table | None = None
    is_small: bool = False


@dataclass(frozen=True)
class Card:
    """A group of blocks under a minor heading."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Details:
    """Blocks that are collapsed in HTML and omitted from the printed report."""

    title: str
    blocks: Sequence["Block"]


# A string is a paragraph.
Block = str | Bullets | Facts | IfThen | Table | Code | Figure | Card | Details


@dataclass(frozen=True)
class Section:
    """A titled part of a report; the printed report includes it only if `is_printed`."""

    title: str
    blocks: Sequence[Block]
    is_printed: bool = True


@dataclass(frozen=True)
class Score:
    """A formatted headline `value`, with its `label` and a `detail` on its origin."""

    label: str
    value: str
    detail: str


@dataclass(frozen=True)
class View:
    """The complete report for one objective.

    Attributes:
        title: Name of the search.
        objective: Name of the objective, which labels its tab.
        subtitle: One-line description of the search.
        scores: The headline numbers.
        trust: The trust level.
        verdict: What to tune, and the reasons for the trust level.
        sections: The body, in order.
        headline: The lines above the scores.
    """

    title: str
    objective: str
    subtitle: str
    scores: Sequence[Score]
    trust: TrustLevel
    verdict: Facts
    sections: Sequence[Section]
    headline: Facts | None = None

    @property
    def summary(self) -> Facts:
        """The headline, the scores and the verdict as one list."""
        scores = [(score.label, f"{score.value} ({score.detail})") for score in self.scores]
        return Facts(
            [*(self.headline.items if self.headline else ()), *scores, *self.verdict.items]
        )
