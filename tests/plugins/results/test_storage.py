"""Explanations that earlier releases saved must still open. Never regenerate these files."""

import json
from pathlib import Path

import pytest

import xbo_plugins as xbo
from xbo_adapters.errors import SourceError
from xbo_plugins.results.loading import load_result
from xbo_plugins.results.storage import FORMAT_VERSION, is_saved_result

SAVED_FILES = {
    version: Path(__file__).parents[1] / f"saved_format_{version}.json"
    for version in range(1, FORMAT_VERSION + 1)
}
MULTIRUN_FILE = Path(__file__).parents[1] / "saved_multirun_format_1.json"


def flatten_json(node, path=()):
    if not isinstance(node, dict | list):
        return {path: node}
    children = node.items() if isinstance(node, dict) else enumerate(node)
    return {
        leaf_path: leaf
        for key, child in children
        for leaf_path, leaf in flatten_json(child, (*path, key)).items()
    }


@pytest.fixture
def document():
    return json.loads(SAVED_FILES[FORMAT_VERSION].read_text())


@pytest.mark.parametrize("version", SAVED_FILES)
def test_every_format_version_loads_and_renders(version, tmp_path):
    explanation = xbo.Explanation.load(SAVED_FILES[version])
    assert (explanation.objective, explanation.others[0].objective) == ("accuracy", "size")
    assert explanation.fixed == {"folds": 5}
    assert explanation.history[-1].trials == 30
    assert explanation.rules[0].contains(explanation.best.config)
    game = explanation.tunability
    assert 0 < game.value(["lr"]) < game.total
    assert game.effects(1) == pytest.approx({(n,): v for n, v in game.shapley_values.items()})
    for suffix in (".html", ".md", ".csv"):
        assert "depth" in explanation.save(tmp_path / f"resaved{suffix}").read_text(
            encoding="utf-8"
        )


def test_load_and_save_preserve_every_value(document, tmp_path):
    resaved = xbo.Explanation.load(SAVED_FILES[FORMAT_VERSION]).save(tmp_path / "resaved.json")
    assert flatten_json(document).items() <= flatten_json(json.loads(resaved.read_text())).items()


def test_load_ignores_unknown_key(document, tmp_path):
    (tmp_path / "later.json").write_text(json.dumps(document | {"added_later": 1}))
    assert xbo.Explanation.load(tmp_path / "later.json") == xbo.Explanation.load(
        SAVED_FILES[FORMAT_VERSION]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "Upgrade"),
        ({"format_version": None}, "not a saved explanation"),
        ({"best": {"config": {}, "value": "high"}}, "damaged at best.value"),
    ],
)
def test_load_rejects_newer_or_damaged_file(document, change, message, tmp_path):
    (tmp_path / "changed.json").write_text(json.dumps(document | change))
    with pytest.raises(SourceError, match=message):
        xbo.Explanation.load(tmp_path / "changed.json")


def test_multirun_file_of_format_1_loads_and_renders(tmp_path):
    result = xbo.MultiRunExplanation.load(MULTIRUN_FILE)
    assert [search.trials for search in result.searches] == [25, 25]
    assert str(result).startswith("2 searches.") and repr(result) == str(result)
    resaved = result.save(tmp_path / "resaved.json")
    old, new = (flatten_json(json.loads(path.read_text())) for path in (MULTIRUN_FILE, resaved))
    assert old.items() <= new.items()
    for suffix in (".html", ".md", ".csv"):
        assert "depth" in result.save(tmp_path / f"out{suffix}").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("path", "result_type", "other_type"),
    [
        (SAVED_FILES[1], xbo.Explanation, xbo.MultiRunExplanation),
        (MULTIRUN_FILE, xbo.MultiRunExplanation, xbo.Explanation),
    ],
)
def test_loaders_distinguish_single_and_multirun_files(path, result_type, other_type):
    assert is_saved_result(path)
    assert load_result(path) == result_type.load(path)
    with pytest.raises(SourceError, match=f"xbo.{result_type.__name__}.load"):
        other_type.load(path)


def test_is_saved_result_rejects_other_files(tmp_path):
    (tmp_path / "trials.json").write_text('[{"loss": 1}]')
    assert not is_saved_result(tmp_path / "trials.json")
    assert not is_saved_result(tmp_path / "missing.json")
