"""The `xbo` command. No numerical library is imported until a command runs."""

from xbo_plugins.cli.app import main

__all__ = ["main"]
