"""The report in a real browser."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.plugins.report import searches

LAPTOP_WIDTH, PHONE_WIDTH = 1280, 390

FIND_EMPTY_PLOTS = """() => [...document.querySelectorAll(".xbo-plot")].filter((plot) =>
    plot.checkVisibility() && ![...plot.querySelectorAll(".point, .js-line, image")].some(
        (mark) => mark.getBoundingClientRect().width > 0)
).map((plot) => plot.ariaLabel)"""

FIND_CLIPPED_TEXT = """() => [...document.querySelectorAll(".xbo-plot text")].filter((text) => {
    const [inner, outer] = [text, text.closest(".xbo-plot")].map((e) => e.getBoundingClientRect());
    return inner.width && (inner.left < outer.left - 2 || inner.right > outer.right + 2
        || inner.top < outer.top - 3 || inner.bottom > outer.bottom + 3);
}).map((text) => text.textContent)"""

COUNT_OVERLAPPING_LEGENDS = """() => [...document.querySelectorAll(".legend")].filter((legend) =>
    legend.getBoundingClientRect().bottom
        > legend.closest(".xbo-plot").querySelector(".nsewdrag").getBoundingClientRect().top + 4
).length"""


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a report; on exit, assert that it logged no message and made no network request."""

    @contextmanager
    def open_page(explanation, width=LAPTOP_WIDTH, scheme="light"):
        page_url = explanation.save(tmp_path / "report.html").as_uri()
        size = {"width": width, "height": 800}
        with browser.new_context(viewport=size, color_scheme=scheme, offline=True) as context:
            page, console_messages, requests = context.new_page(), [], []
            page.on("console", lambda message: console_messages.append(message.text))
            page.on("pageerror", lambda error: console_messages.append(str(error)))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(page_url)
            yield page
        assert console_messages == []
        assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [page_url]

    return open_page


def assert_readable(page):
    assert page.evaluate(FIND_EMPTY_PLOTS) == []
    assert page.evaluate(FIND_CLIPPED_TEXT) == []
    assert page.evaluate(COUNT_OVERLAPPING_LEGENDS) == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(("width", "scheme"), [(LAPTOP_WIDTH, "light"), (PHONE_WIDTH, "dark")])
def test_page_draws_every_figure_offline_without_errors(open_report, width, scheme):
    with open_report(searches.explain_complete_search(), width, scheme) as page:
        assert page.locator(".xbo-plot:visible").count() == 14
        assert_readable(page)
        text_color = page.evaluate("getComputedStyle(document.body).color")
        assert (
            page.evaluate("getComputedStyle(document.querySelector('.xtick text')).fill")
            == text_color
        )
        assert (int(text_color[4:].split(",")[0]) > 128) == (scheme == "dark")


def test_page_fits_long_names_and_numbers_on_phone(open_report):
    explanation = searches.explain_long_names()
    best = replace(explanation.best, value=123456789.0)
    with open_report(replace(explanation, best=best), PHONE_WIDTH) as page:
        assert_readable(page)
        first_plot = page.locator(".xbo-plot").first
        assert first_plot.bounding_box()["width"] < PHONE_WIDTH
        assert set(searches.IMPORTANT_NAMES) <= set(first_plot.locator("text").all_text_contents())


def test_page_escapes_user_text(open_report):
    explanation = searches.explain_special_characters()
    with open_report(explanation) as page:
        assert_readable(page)
        first_plot = page.locator(".xbo-plot").first
        assert set(searches.SPECIAL_NAMES) <= set(first_plot.locator("text").all_text_contents())
        assert f"Gain in {explanation.objective}" in first_plot.text_content()
        assert page.title().startswith(explanation.name)
        assert page.evaluate("window.ran") is None
        assert page.locator("img, a").count() == 0
        assert page.locator("pre:visible").text_content() == explanation.rules[0].code("optuna")


def test_tabs_switch_panels_and_print_shows_all_objectives(open_report):
    explanation = searches.explain_two_objectives()
    with open_report(explanation) as page:
        assert "The front" in page.locator("article:visible").inner_text()
        assert_readable(page)
        page.get_by_role("button", name="size").click()
        assert "Minimize size" in page.locator("article:visible").inner_text()
        assert_readable(page)
        page.get_by_role("button", name="SMAC").click()
        code = explanation.others[0].rules[0].code("smac")
        assert page.locator("pre:visible").text_content() == code
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator("article:visible").count() == 3
        assert page.locator("details:not([open])").count() == 0
        assert_readable(page)


def test_page_shows_only_evidence_without_trust(open_report):
    with open_report(searches.explain_noise()) as page:
        assert "nothing is ranked" in page.locator(".xbo-verdict").inner_text()
        assert page.locator("h2").all_text_contents() == ["Evidence"]
        assert page.locator(".xbo-plot").count() == 1
        assert_readable(page)
