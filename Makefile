PYTHON ?= python3
BIN := .venv/bin
PYTEST_OPTIONS := -n 2 --dist loadfile
# The pins were resolved for Python 3.11 and later on every platform.
INSTALL := $(BIN)/pip install --constraint constraints.txt

.PHONY: demo test lint coverage test-lowest constraints

demo: .venv/.core
	$(BIN)/rangesight demo

test: .venv/.everything
	$(BIN)/pytest $(PYTEST_OPTIONS)

lint: .venv/.everything node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	npm run --silent lint

coverage: .venv/.everything
	$(BIN)/pytest $(PYTEST_OPTIONS) --cov --cov-report=term:skip-covered --cov-report=html

test-lowest: .venv/.everything
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct --editable ".[all,dev]"
	.venv-lowest/bin/pytest $(PYTEST_OPTIONS)

constraints: .venv/.everything
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --all-extras \
		--no-header --no-annotate pyproject.toml --output-file constraints.txt

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.everything: .venv/.core
	$(INSTALL) --quiet --editable ".[all,dev]"
	touch $@
