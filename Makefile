# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
EXTRA ?= cuda13
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: example test lint benchmark device-report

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

device-report: $(VENV)/has-test,$(EXTRA)
	"$(BIN)/python" benchmarks/device_report.py

$(BIN)/python:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	"$(BIN)/python" -m pip install --quiet --editable ".[$*]"
	touch "$@"
