# Each target sets up what it needs in .venv, with the tested versions from constraints.txt.
PYTHON ?= python3
SCENARIO ?= transformer
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: run setup test lint golden benchmark

run: .venv/.base
	$(BIN)/trace run $(SCENARIO)

setup: .venv/.dev

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal --quiet

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the golden files and the sample logs. Read the diff before you commit it.
golden: .venv/.dev
	$(BIN)/pytest --snapshot-update --quiet

# TorchLens is measured beside us. It is no dependency of the package.
benchmark: .venv/.dev
	$(BIN)/python -m pip install --quiet --constraint constraints.txt 'torchlens==2.36.*'
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/script_overhead.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/.base
