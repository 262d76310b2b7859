PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: install demo test promises check generate lock bench

install: $(READY)

$(READY): requirements.lock pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/pytest -n 2 $(ARGS)

promises: $(READY)
	$(BIN)/pytest -n 2 -m promise

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/python scripts/generate.py --check

generate: $(READY)
	$(BIN)/python scripts/generate.py

bench: $(READY)
	$(BIN)/python benchmarks/exec_latency.py
	$(BIN)/python benchmarks/python_start.py

# Needs uv. Keeps the versions already locked; ARGS=--upgrade moves them on.
lock:
	uv pip compile pyproject.toml --quiet --all-extras --group dev --universal \
		--python-version 3.11 --custom-compile-command "make lock" -o requirements.lock $(ARGS)
