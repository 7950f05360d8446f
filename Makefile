PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint setup browser postgresql

# Run a small real search and explain it.
demo: $(VENV)/.demo
	$(BIN)/xbo demo

# The tests run in two processes, so each keeps its linear algebra to one thread.
test: setup browser postgresql
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(TESTS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Every framework and development tool.
setup: $(VENV)/.setup

# Chromium: the one on PATH, else Debian's where we may install it, else Playwright's own.
browser: setup
	@command -v chromium >/dev/null \
	|| { [ "$$(id -u)" = 0 ] && [ -f /etc/debian_version ] && ! grep -qi ubuntu /etc/os-release \
		&& apt-get update -qq && apt-get install -qq --no-install-recommends chromium >/dev/null; } \
	|| $(BIN)/playwright install chromium \
	|| echo "Chromium could not be installed, so the browser tests will be skipped."

# PostgreSQL's programs: the installed ones, else Debian's. The test starts its own server.
postgresql:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 \
	|| { [ "$$(id -u)" = 0 ] && [ -f /etc/debian_version ] && apt-get update -qq \
		&& DEBIAN_FRONTEND=noninteractive \
			apt-get install -qq --no-install-recommends postgresql >/dev/null; } \
	|| echo "PostgreSQL could not be installed (that needs root on Debian), so its tests will be skipped."

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
	|| { echo "Python 3.11 or later is needed. Name one with: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV). This takes a minute or two, once."
	$(BIN)/python -m pip install --quiet --editable ".[optuna]"
	@touch $@

$(VENV)/.setup: pyproject.toml | $(BIN)/python
	@echo "Installing every framework into $(VENV). This takes a few minutes, once."
	$(BIN)/python -m pip install --quiet --editable ".[optuna,keras-tuner,smac,dev]"
	@touch $@ $(VENV)/.demo
