PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint bench speed

demo: .venv/core
	$(BIN)/python docs/examples/demo.py

quick: .venv/dev
	$(BIN)/pytest -n auto -m "not slow" tests/domain tests/evidence tests/record tests/store tests/verifier tests/writer

test: .venv/dev
	$(BIN)/pytest -n auto

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/dev
	$(BIN)/python -m tests.benchmarks

speed: .venv/dev
	$(BIN)/python -m tests.benchmarks turns frameworks memory

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/dev: .venv/core
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@# The tests read its chat templates and never import it, which spares them torch.
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps trl
	touch $@
