"""No message, traceback or chained exception contains a password. No connection is opened."""

from pathlib import Path

import pytest

import xbo_plugins as xbo
from xbo_adapters.errors import XboError, redact_passwords
from xbo_plugins.cli import main
from xbo_plugins.optuna import narrow

SECRET = "S3cret"
ADDRESSES = [
    f"postgresql:/user:{SECRET}@127.0.0.1/hpo",
    f"postgresql//user:{SECRET}@127.0.0.1/hpo",
    f"postgresql:user:{SECRET}@127.0.0.1/hpo",
    f"postgresql:/user:a {SECRET}@127.0.0.1/hpo",
    f"postgres://user:{SECRET}@127.0.0.1/hpo",
    f"postgresql+nodriver://user:{SECRET}@127.0.0.1/hpo",
    f"postgresql://user:{SECRET}/hpo",
    f"postgresql://user:a@{SECRET}@127.0.0.1/hpo",
    f"user:{SECRET}@127.0.0.1/hpo?next=a://b",
    f"user:/{SECRET}@127.0.0.1/hpo",
    f"sqlite+pysqlcipher://:{SECRET}@/missing.db",
    f"host=127.0.0.1 password={SECRET} dbname=hpo",
    f"postgresql:/127.0.0.1/hpo?password={SECRET}",
]


def list_messages(error):
    """Return the text of `error` and of every exception that it refers to, even if suppressed."""
    if error is None:
        return []
    return [str(error), repr(error), *list_messages(error.__cause__ or error.__context__)]


@pytest.mark.parametrize("address", ADDRESSES)
def test_errors_omit_password(address):
    calls = [
        lambda: xbo.explain(address),
        lambda: xbo.load(Path(address)),
        lambda: xbo.Explanation.load(address),
        lambda: narrow(address),
    ]
    for call in calls:
        with pytest.raises((XboError, FileNotFoundError)) as error_info:
            call()
        assert SECRET not in " ".join(list_messages(error_info.value))


@pytest.mark.parametrize("address", ADDRESSES)
def test_command_line_omits_password(address, capsys):
    for arguments in (["explain", address], [address], ["explain", "a.db", "--seed", address]):
        assert main(arguments) != 0
        output = "".join(capsys.readouterr())
        assert "Error" in output and SECRET not in output


def test_redact_passwords_keeps_other_text():
    assert redact_passwords(f"mysql://me:{SECRET}@host:3306/db") == "mysql://me:***@host:3306/db"
    for text in ("Error: mysql://me@host:3306/db", r"C:\me@work\a.db", "objective: recall@10"):
        assert redact_passwords(text) == text
