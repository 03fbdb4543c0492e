PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-drills test-rest lint docs drills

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

# The drills mostly wait, so they run beside the rest.
test: lint
	$(MAKE) --jobs=2 --output-sync test-drills test-rest

test-drills:
	$(BIN)/pytest --durations=5 tests/sandbox/test_drills.py

test-rest:
	$(BIN)/pytest --durations=5 --ignore tests/sandbox/test_drills.py

drills: setup
	set -e; for name in $$($(BIN)/cabine drill --list | cut -d' ' -f1); do $(BIN)/cabine drill $$name; done
