# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs sparse

demo: .venv/.base
	$(BIN)/pyg-cqa demo

test: .venv/.dev
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.base
	$(BIN)/python docs/build_api.py

# torch-scatter and torch-sparse come as source only: this compiles for some minutes.
sparse: .venv/.base
	$(PIP) setuptools wheel ninja
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-build-isolation torch-scatter torch-sparse

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(PIP) --editable ".[dev]"
	touch $@
