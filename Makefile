PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-drills test-rest lint docs drills bench fuzz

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

# Much of it waits for timeouts, so three processes keep two cores busy. Compiling first spares each child doing so.
test: lint
	$(BIN)/python -m compileall -q agents cabine pix sandbox schemas spi streams tables
	$(MAKE) --jobs=2 --output-sync test-drills test-rest

test-drills:
	$(BIN)/pytest --durations=5 --numprocesses=2 tests/sandbox/test_drills.py

test-rest:
	$(BIN)/pytest --durations=15 --ignore tests/sandbox/test_drills.py

bench: setup
	$(BIN)/python -m benchmarks

fuzz: setup
	set -e; for name in message multipart sheet record; do $(BIN)/python -m tests.fuzz $$name -max_total_time=300; done

drills: setup
	set -e; for name in $$($(BIN)/cabine drill --list | cut -d' ' -f1); do $(BIN)/cabine drill $$name; done
