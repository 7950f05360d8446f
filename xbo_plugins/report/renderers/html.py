"""Reports as HTML: an offline page with figures, or a notebook fragment without scripts."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from xbo_plugins._utils.formatting import escape_unprintable
from xbo_plugins.report.blocks import Block, View


def render_page(views: Sequence[View]) -> str:
    """Render `views` as one page with a tab each, embedding plotly.js for offline use."""
    # Read as a file, because Plotly's accessor imports much of the package.
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    template = _get_environment().get_template("page.html")
    return template.render(views=views, plotly=plotly, with_figures=True)


def render_fragment(views: Sequence[View], blocks: Sequence[Block]) -> str:
    """Render `views` and `blocks` as HTML without scripts, with tables instead of figures.

    This keeps a notebook small, and displays in untrusted notebooks too.
    """
    template = _get_environment().get_template("fragment.html")
    return template.render(views=views, blocks=blocks, with_figures=False)


@cache
def _get_environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_output,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["type_name"] = lambda block: type(block).__name__
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def _escape_output(value: Any) -> Any:
    """Escape control characters in `str`. Its subclass `Markup` is template output, and passes."""
    return escape_unprintable(value) if type(value) is str else value
