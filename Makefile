PYTHON ?= python3
BIN := .venv/bin
# Linting loads the settings but reaches no server.
NO_SERVERS := GPUBROKER_SECRET_KEY=unused DATABASE_URL='postgresql:///unused?host=/dev/null' REDIS_URL=unix:///dev/null
# The tests start hundreds of processes, which must not each compile the source.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses=2

.PHONY: install demo test test-slow lint bench chaos

install: .venv/installed

demo: .venv/installed
	@$(BIN)/gpubroker demo

test: .venv/installed-dev
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: .venv/installed-dev
	$(PYTEST) -m slow $(ARGS)

# TRACE is the directory that holds the Alibaba trace's CSV files.
TRACE ?= $(wildcard ../shared/data/alibaba-gpu-v2023)
bench: .venv/installed
	$(if $(TRACE),,$(error give TRACE=DIR; see docs/benchmarks.md))
	$(BIN)/python -m benchmarks.versus $(TRACE) $(ARGS)

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(NO_SERVERS) $(BIN)/mypy
	$(BIN)/lint-imports
	$(NO_SERVERS) $(BIN)/python -W ignore::RuntimeWarning manage.py makemigrations --check --dry-run --skip-checks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "gpubroker needs Python 3.15 or newer; try make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@ .venv/installed
