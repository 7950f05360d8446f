"""`python -m xbo_plugins` is the `xbo` command."""

from xbo_plugins.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
