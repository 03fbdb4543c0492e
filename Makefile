PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup demo test lint docs drills bench fuzz

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m cabine.sandbox.servers.programs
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

# Much of it waits for timeouts, so five processes keep two cores busy. Compiling first spares each child doing so.
# PostgreSQL is fetched first too, or several would fetch it at once.
test: lint
	$(BIN)/python -c 'from cabine.sandbox.servers import programs; programs.postgresql()'
	$(BIN)/python -m compileall -q agents cabine pix sandbox schemas spi streams tables
	$(BIN)/pytest --durations=20 --numprocesses=5 --dist=loadgroup --no-loadscope-reorder

bench: setup
	$(BIN)/python -m benchmarks

fuzz: setup
	set -e; for name in message multipart sheet record; do $(BIN)/python -m tests.fuzz $$name -max_total_time=300; done

drills: setup
	$(BIN)/pytest tests/simulation tests/agents/stages/operations/test_evidence.py --histories 2000 --stuck 100000
	set -e; for name in $$($(BIN)/cabine drill --list | cut -d' ' -f1); do $(BIN)/cabine drill $$name; done
