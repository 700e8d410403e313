# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: example test lint benchmark

example: $(VENV)/has-plot
	"$(BIN)/python" examples/shallow_water.py

# The tests share the cores, and threads that spin while they wait would hold each other up.
test: $(VENV)/has-test
	OMP_WAIT_POLICY=passive "$(BIN)/python" -m pytest -n auto $(TESTS)

lint: $(VENV)/has-test $(VENV)/has-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

benchmark: $(VENV)/has-benchmark
	"$(BIN)/python" benchmarks/steps.py
	"$(BIN)/python" benchmarks/kernels.py

$(BIN)/python:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	"$(BIN)/python" -m pip install --quiet --editable ".[$*]"
	touch "$@"
