"""The README and the docs: their examples run, their links resolve, and each page is linked."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import xbo_plugins as xbo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def read_page(page):
    return page.read_text(encoding="utf-8")


def extract_script(page):
    """The page's examples, each on its own line numbers so that a traceback fits the page."""
    text, script = read_page(page), ""
    for example in EXAMPLE.finditer(text):
        script += "\n" * (text.count("\n", 0, example.start(1)) - script.count("\n")) + example[1]
    return script


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def extract_links(page):
    """(file, anchor) of each link within the project."""
    for link in re.findall(r"\]\(([^)\s]+)\)", FENCED.sub("", read_page(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", list(filter(extract_script, PAGES)), ids=lambda page: page.name)
def test_page_examples_run_in_order(page, tmp_path):
    script = tmp_path / f"{page.name}.py"
    script.write_text(extract_script(page), encoding="utf-8")
    process = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, timeout=900
    )
    assert process.returncode == 0, process.stderr.decode(errors="replace")[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for path, anchor in extract_links(page):
        assert path.exists()
        assert not anchor or anchor in extract_anchors(path)


def test_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in extract_links(PAGES[0])}


def test_api_reference_lists_every_public_name():
    modules = ("optuna", "keras_tuner", "smac")
    names = {
        name
        for module in modules
        for name in importlib.import_module(f"xbo_plugins.{module}").__all__
    }
    names |= {*xbo.__all__, *xbo.Explanation.__annotations__, *xbo.Rule.__annotations__}
    code = " ".join(re.findall(r"`([^`\n]+)`", read_page(ROOT / "docs" / "api.md")))
    assert names - set(re.findall(r"\w+", code)) == set()
