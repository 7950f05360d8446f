import shutil

import pytest

INVALID_COMMANDS = [
    ("explain", "Missing argument"),
    ("explian DB", "No such command"),
    ("explain DB --colour", "No such option"),
    ("explain missing.db", "There is no file or directory 'missing.db'"),
    ("explain broken.json", "not a search"),
    ("explain cut.json", "not complete JSON"),
    ("explain table.csv --objective y", "--direction"),
    ("explain DB --study other", "other"),
    ("explain DB --objective other", "other"),
    ("explain DB --direction maximize", "was run to minimize"),
    ("explain DB --direction up", "up"),
    ("explain DB --budget 3", "budget"),
    ("explain DB --budget much", "--budget"),
    ("explain DB --seed -1", "--seed"),
    ("explain DB --surrogate best", "There is no surrogate 'best'"),
    ("explain DB --surrogate optimizer", "contain no model"),
    ("explain DB --baseline x", "NAME=VALUE"),
    ("explain DB --baseline z=1", "'z'"),
    ("explain DB --baseline x=big", "big"),
    ("explain DB --baseline {x}", "is not JSON"),
    ("explain DB --baseline missing.json", "missing.json"),
    ("explain DB --space broken.json", "not a saved space"),
    ("explain DB --space table.csv", ".json or .yaml"),
    ("explain DB --game chess", "chess"),
    ("explain DB --game optimizer-bias", "needs --optimizer"),
    ("explain DB --rules best", "refined"),
    ("explain DB --rule-option tolerance=7", "tolerance must be"),
    ("explain DB --rule-option method=paper", "--rules"),
    ("explain DB --normalize", "several searches"),
    ("explain DB DB --aggregate most", "most"),
    ("explain DB DB --history", "for one search"),
    ("explain DB DB --study a --study b --study c", "2 sources and 3 studies"),
    ("explain DB broken.json", "broken.json"),
    ("explain DB -o report.pdf", ".html, .json, .md or .csv"),
    ("explain DB -o missing/report.html", "directory does not exist"),
    ("explain table.csv --objective y --direction maximize -o table.csv", "replace an input"),
    ("explain DB -o smac/runhistory.json", "replace an input"),
    ("explain cut.json --seed 1", "is a saved explanation"),
    ("suggest DB -n 0", "--count"),
    ("suggest DB -o next.html", ".csv or .json"),
    ("demo --trials 0", "--trials"),
    ("demo --seed 99999999999", "--seed"),
]


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize(
    ("command", "cause"), INVALID_COMMANDS, ids=[command for command, _ in INVALID_COMMANDS]
)
def test_invalid_command_prints_one_line_and_changes_no_file(
    run_cli, database, tmp_path, command, cause
):
    shutil.copy(database, "DB")
    (tmp_path / "broken.json").write_text("[1, ")
    (tmp_path / "cut.json").write_text('{"format_version":1,"name":')
    (tmp_path / "smac").mkdir()
    (tmp_path / "smac" / "runhistory.json").write_text("{}")
    (tmp_path / "table.csv").write_text("x,y\n0.1,2\n0.5,3\n0.3,1\n")
    original_tree = read_tree(tmp_path)
    result = run_cli(*command.split(), "--quiet")
    assert result.status != 0 and result.out == ""
    (line,) = result.err.splitlines()
    assert line.startswith("Error: ") and cause in line and "Unexpected" not in line
    assert read_tree(tmp_path) == original_tree


def test_error_message_escapes_control_characters(run_cli):
    result = run_cli("explain", "--\x1b[2J")
    assert result.status == 2 and "\x1b" not in result.err
