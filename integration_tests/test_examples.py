import pytest

from integration_tests.processes import ROOT, run_process


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda file: file.stem)
def test_example_prints_a_verdict_and_writes_a_report(example, tmp_path):
    output = run_process([example], tmp_path)
    assert "Trust" in output
    assert "xbo-plugins could not" not in output
    (report,) = tmp_path.rglob("report.html")
    assert report.relative_to(tmp_path).as_posix() in example.read_text()
