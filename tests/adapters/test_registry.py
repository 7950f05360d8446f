"""Source detection and the source registry."""

import subprocess
import sys

import pytest

from xbo_adapters.errors import SourceError
from xbo_adapters.sources import SOURCES, detect_source


def test_detect_source_matches_url_scheme_without_driver():
    url = "postgresql+psycopg2://database.invalid/studies"
    assert detect_source(url) == (SOURCES["optuna"], url)


def test_detect_source_rejects_unknown_scheme_without_repeating_url():
    with pytest.raises(SourceError, match="https:// address") as error:
        detect_source("https://user:secret@files.invalid/trials.csv")
    assert "secret" not in str(error.value)


def test_detect_source_describes_every_source_for_unknown_input():
    with pytest.raises(SourceError, match="is not a search") as error:
        detect_source(object())
    assert all(record.description in str(error.value) for record in SOURCES.values())


def test_registry_and_utilities_defer_heavy_imports():
    script = (
        "import sys, xbo_adapters.sources, xbo_adapters.trial\n"
        "from xbo_plugins._utils import formatting, imports, runtime, validation\n"
        "heavy = {'ConfigSpace', 'numba', 'optuna', 'pandas', 'pydantic', 'scipy'}\n"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
