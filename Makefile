PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint docs drills

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m sandbox.programs
	touch $@

demo: setup
	$(BIN)/cabine demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python docs/generate.py

test: lint
	$(BIN)/pytest

drills: setup
	set -e; for name in $$($(BIN)/cabine drill --list | cut -d' ' -f1); do $(BIN)/cabine drill $$name; done
