import csv
import io
import re
from dataclasses import replace
from html.parser import HTMLParser

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import xbo_plugins as xbo
from tests.plugins.report import searches
from xbo_plugins.report.wording import format_scaled_gain

SECTIONS = [
    "What is worth tuning",
    "How each hyperparameter acts",
    "What tuning gained",
    "Where to search next",
    "Other good regions",
    "Interactions",
    "Convergence",
    "Evidence",
]


class ParsedHtml(HTMLParser):
    """The start tags of an HTML document, and its text grouped by the preceding tag."""

    def __init__(self, document):
        super().__init__()
        self.tags, self.texts = [], {}
        self.feed(document)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        if data.strip():
            self.texts.setdefault(self.tags[-1], []).append(data.strip())

    @property
    def text(self):
        visible = (texts for tag, texts in self.texts.items() if tag not in ("script", "style"))
        return " ".join(text for texts in visible for text in texts)


def parse_markdown(text):
    return ParsedHtml(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))


@pytest.fixture
def save_and_read(tmp_path):
    return lambda result, suffix: result.save(tmp_path / f"out{suffix}").read_text(encoding="utf-8")


def test_html_and_markdown_have_all_sections_in_order(save_and_read):
    explanation = searches.explain_complete_search()
    assert ParsedHtml(save_and_read(explanation, ".html")).texts["h2"] == SECTIONS
    assert parse_markdown(save_and_read(explanation, ".md")).texts["h2"] == SECTIONS


def test_report_omits_empty_sections(save_and_read):
    explanation = searches.explain_complete_search()
    minimal = replace(explanation, history=(), rules=explanation.rules[:1])
    omitted = {"Other good regions", "Convergence"}
    assert set(SECTIONS) - set(ParsedHtml(save_and_read(minimal, ".html")).texts["h2"]) == omitted


def test_text_report_starts_with_scores_and_verdict():
    explanation = searches.explain_complete_search()
    printed = str(explanation)
    facts = dict(re.findall(r"^(\w+)  +(.*)", printed, re.MULTILINE))
    values = {name: float(facts[name].split()[0]) for name in ("Baseline", "Best", "Gain")}
    assert values["Baseline"] == pytest.approx(explanation.baseline.value, rel=1e-3)
    assert values["Best"] == pytest.approx(explanation.best.value, rel=1e-3)
    assert values["Gain"] == pytest.approx(values["Baseline"] - values["Best"], rel=1e-2)
    assert "rate" in facts["Tune"] and "unused" in facts["Fix"]
    assert facts["Trust"].lower().startswith(explanation.trust.level)
    unwrapped = " ".join(printed.split())
    assert all(
        sentence in unwrapped
        for sentence in (explanation.rules[0].outcome_text, *explanation.notes)
    )
    assert "Used all 120 trials." in printed
    assert max(map(len, printed.splitlines())) <= 100


def test_rule_card_marks_inferior_rule():
    rule = searches.explain_complete_search().rules[0]
    assert "worse than" not in rule.to_markdown()
    assert "clearly worse than rule 1" in replace(rule, relevance=0).to_markdown()


def test_report_attributes_excess_gain_to_noise():
    explanation = searches.explain_complete_search()
    for gain_fraction, expects_note in ((0.9, False), (1.1, True)):
        value = explanation.baseline.value - gain_fraction * explanation.tunability.total
        changed = replace(explanation, best=replace(explanation.best, value=value))
        assert ("attributes to noise" in changed.to_markdown()) == expects_note


def test_report_compares_gain_at_explained_budget():
    explanation = searches.explain_complete_search()
    best = replace(explanation.best, value=0.5, budget=3)
    printed = " ".join(str(replace(explanation, best=best, budget=9, recommendation=None)).split())
    assert f"Gain {explanation.ablation.total:+.3g} (in loss, with both at budget 9" in printed
    assert "at budget 9; the best trial measured 0.5." in printed


def test_no_format_ranks_without_trust(save_and_read):
    explanation = searches.explain_noise()
    assert explanation.trust.level == "none"
    page, document = (
        ParsedHtml(save_and_read(explanation, ".html")),
        parse_markdown(save_and_read(explanation, ".md")),
    )
    for parsed in (page, document, ParsedHtml(explanation._repr_html_())):
        assert parsed.texts["h2"] == ["Evidence"]
    for text in (page.text, document.text, " ".join(str(explanation).split())):
        assert "nothing is ranked" in text and explanation.trust.reasons[0] in text
        assert "Tune" not in text and "Gain" not in text
    assert explanation.to_frame()[["tier", "tunability", "ablation"]].isna().all(axis=None)


def test_report_has_one_view_per_objective(save_and_read):
    explanation = searches.explain_two_objectives()
    assert re.findall(r"^Tune +(.*)", str(explanation), re.MULTILINE) == ["x", "y"]
    assert ParsedHtml(save_and_read(explanation, ".html")).texts["button"][:3] == [
        "Trade-off",
        "error",
        "size",
    ]
    top_names = explanation.to_frame().groupby("objective").hyperparameter.first()
    assert top_names.to_dict() == {"error": "x", "size": "y"}


def test_csv_and_frame_keep_full_precision(save_and_read):
    explanation = searches.explain_complete_search()
    converters = {"tunability": float, "ablation_low": float}
    csv_frame = pd.read_csv(io.StringIO(save_and_read(explanation, ".csv")), converters=converters)
    for frame in (csv_frame, explanation.to_frame()):
        rows = frame.set_index("hyperparameter")
        assert rows.tunability.to_dict() == explanation.tunability.shapley_values
        assert rows.ablation_low["rate"] == explanation.ablation.intervals["rate"][0]
        assert float(rows.best["rate"]) == explanation.best.config["rate"]


def test_games_and_rules_convert_to_all_formats():
    explanation = searches.explain_complete_search()
    game, rules = explanation.tunability, explanation.rules
    assert list(game.to_frame().value) == list(game.shapley_values.values())
    first = rules.to_frame().query("rule == 1")
    assert dict(zip(first.hyperparameter, first.allowed, strict=True)) == rules[0].ranges
    for result in (explanation, game, rules, rules[0]):
        fragment = ParsedHtml(result._repr_html_())
        assert "script" not in fragment.tags
        for text in (fragment.text, parse_markdown(result.to_markdown()).text, result.to_csv()):
            assert "rate" in text


def test_empty_rule_set_converts():
    rules = searches.explain_noise().rules
    assert rules.to_frame().empty and rules.to_csv().startswith("rule,")
    assert rules.to_markdown() == "No rules.\n"


def test_html_and_markdown_escape_user_text(save_and_read):
    explanation = searches.explain_special_characters()
    page, document = (
        ParsedHtml(save_and_read(explanation, ".html")),
        parse_markdown(save_and_read(explanation, ".md")),
    )
    for parsed in (page, document, ParsedHtml(explanation._repr_html_())):
        assert not {"img", "a", "em"} & set(parsed.tags)
        assert parsed.texts["h1"] == [explanation.name]
        assert set(searches.SPECIAL_NAMES) <= set(parsed.texts["td"])
        assert searches.IMAGE in parsed.text and searches.MARKUP in parsed.text
    assert "script" not in document.tags
    assert "window.ran=1" not in page.texts["script"]


def test_csv_escapes_formulas():
    explanation = searches.explain_special_characters()
    for result in (explanation, explanation.ablation, explanation.rules):
        cells = {cell for row in csv.reader(io.StringIO(result.to_csv())) for cell in row}
        assert {f"'{searches.FORMULA}", searches.SCRIPT, searches.PIPE, searches.KANJI} <= cells
        assert not [cell for cell in cells if re.match(r"[=+@]|-\D", cell)]


def test_text_report_escapes_control_codes_and_aligns_wide_characters():
    printed = str(searches.explain_special_characters())
    assert all(name in printed for name in searches.SPECIAL_NAMES)
    assert "\x1b" not in printed and r"\x1b[2Jwiped\nline" in printed
    section = printed.split("\n\n")[2].splitlines()
    rows = section[-5:]
    assert rows[0].split()[0] == "Hyperparameter"
    assert len({len(row.replace(searches.KANJI, "sixcol")) for row in rows}) == 1


def test_markdown_code_runs_with_special_names(save_and_read):
    explanation = searches.explain_special_characters()
    code = MarkdownIt().parse(save_and_read(explanation, ".md"))
    *_, snippet = (token.content for token in code if token.type == "fence")
    study = searches.create_study(lambda trial: exec(snippet, {"trial": trial}) or 0, 1)
    assert set(study.best_params) == set(searches.SPECIAL_NAMES)
    assert explanation.rules[0].contains(study.best_params)


def test_text_report_is_short_for_forty_hyperparameters():
    printed = str(searches.explain_long_names())
    assert all(name in printed for name in searches.IMPORTANT_NAMES)
    without_columns = re.sub(r"^Columns.*\n( .*\n)*", "", printed, flags=re.MULTILINE)
    assert len(without_columns.partition("Evidence")[0].splitlines()) < 70


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("report.pdf", xbo.XboError, r"\.html, \.json, \.md or \.csv"),
        ("missing/report.html", FileNotFoundError, "directory does not exist"),
    ],
)
def test_save_rejects_invalid_path(name, error, message, tmp_path):
    with pytest.raises(error, match=message):
        searches.explain_noise().save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("value", "scale", "text"),
    [
        (0.01234, 0.05, "+0.0123"),
        (-1234.5, 5000, "-1234"),
        (1e-6, 0.5, "0"),
        (2.5e-7, 3e-7, "+2.5e-7"),
        (0.0, 0.0, "0"),
    ],
)
def test_format_scaled_gain_uses_decimals_of_scale(value, scale, text):
    assert format_scaled_gain(value, scale) == text
