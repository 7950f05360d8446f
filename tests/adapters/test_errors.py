"""Errors for missing frameworks and unsupported framework versions."""

from types import SimpleNamespace

import pytest

from xbo_adapters.errors import (
    MissingExtraError,
    UnsupportedVersionError,
    get_private_attribute,
    import_extra,
    wrap_parse_errors,
)


def test_import_extra_reports_install_command():
    with pytest.raises(MissingExtraError, match=r'pip install "xbo-plugins\[tuner\]"$'):
        import_extra("absent_tuner.facade", "tuner")


def test_import_extra_names_missing_backend(tmp_path, monkeypatch):
    (tmp_path / "present_tuner.py").write_text("import absent_backend.ops")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingExtraError, match="and install absent_backend"):
        import_extra("present_tuner", "tuner")


def test_get_private_attribute_names_supported_versions():
    facade = SimpleNamespace(_model=SimpleNamespace(_kernel=None))
    versions = {"framework": "Tuner", "supported_versions": "2.1 to 2.4"}
    assert get_private_attribute(facade, "_model._kernel", **versions) is None
    expected = r"'_model\._trees'.*Tuner 2\.1 to 2\.4"
    with pytest.raises(UnsupportedVersionError, match=expected), wrap_parse_errors("The file"):
        get_private_attribute(facade, "_model._trees", **versions)
