PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test types quick-tests test-slow test-lowest bench calibrate

demo: .venv/installed
	$(BIN)/bayesfold update examples/challenger.toml examples/challenger.csv --prob "b < 0"
	$(BIN)/python examples/challenger.py

test: .venv/installed-dev .venv/stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m compileall -q src
	$(MAKE) -j 2 types quick-tests

types: .venv/installed-dev .venv/stubs
	$(BIN)/mypy

quick-tests: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m slow

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/pytest -q -n 2

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks speed mixed drift ordinary groups tables checks planning streams files breadth

calibrate: .venv/installed-dev
	$(BIN)/python -m benchmarks.calibration

# The peers are large and hold NumPy back, so they get an environment of their own.
.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable ".[bench]"
	touch $@

# Each "name>=version" in pyproject.toml is held at that version.
.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	sed -nE 's/.*"([a-z-]+)(\[[a-z,]+\])?>=([0-9.]+)".*/\1==\3/p' $< > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt --editable ".[dev]"
	touch $@

# The tests run on the latest NumPy, but mypy reads the types of 2.5. From 2.6 a ufunc has up to
# 79 overloads, nested calls multiply them, and the check takes ten minutes.
.venv/stubs: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ "numpy==2.5.*"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
