PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: run test test-live lint docs recipes

# For real models: make run ARGS="-t openai:gpt-6-luna"
run: .venv/installed
	$(BIN)/evalmatrix run $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto $(ARGS)

test-live: .venv/installed-dev
	$(BIN)/pytest -m live -rs tests/live

# Renews the manual's tables of keys and options, and then the output of its examples.
docs: .venv/installed-dev
	RENEW_DOCS=1 $(BIN)/pytest -q tests/test_docs.py -k tables
	RENEW_DOCS=1 $(BIN)/pytest -q -n auto tests/test_docs.py -k 'not tables' $(ARGS)

# Installs the frameworks of the recipes in examples/. Without them, those tests are skipped.
recipes: examples/.venv/installed examples/node_modules/installed

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "evalmatrix needs Python 3.11+: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed

examples/.venv/installed: examples/requirements.txt
	$(PYTHON) -m venv examples/.venv
	examples/.venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

examples/node_modules/installed: examples/package.json
	cd examples && npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts
	@touch $@
