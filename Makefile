PYTHON ?= python3
BIN := .venv/bin
NATIVE := hatch_build.py $(shell find gpudiag/probe gpudiag/virtual -name '*.[ch]')

.PHONY: demo test test-all lint bench wheel

demo: .venv/.installed
	$(BIN)/gpudiag demo

test: .venv/.installed-dev runtime
	$(BIN)/pytest -n auto -q -m 'not slow'

test-all: .venv/.installed-all runtime
	$(BIN)/pytest -n auto -q $(TESTS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	CFLAGS=-Werror $(BIN)/python hatch_build.py

bench: .venv/.installed-dev runtime
	$(BIN)/python -m benchmarks $(BENCH)

# Fetched here, where its progress bar shows, and not inside the first test that needs it.
.PHONY: runtime
runtime: .venv/.installed-dev
	@$(BIN)/python -c 'from gpudiag.virtual.runtime import install_runtime; install_runtime()'

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.installed

.venv/.installed-all: .venv/.installed-dev
	$(BIN)/pip install -e '.[dev,triton]'
	touch $@
