PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: install demo test test-hosts test-models test-agent test-toolchains test-profiles promises broken-guards check generate lock bench bench-peers soak crashes fuzz fuzz-rules

install: $(READY)

$(READY): requirements.lock pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

# A worker more than CI has cores, since the tests spend a quarter of their time waiting.
test: $(READY)
	$(BIN)/pytest -n 3 $(ARGS)

promises: $(READY)
	$(BIN)/pytest -n 2 -m promise

# Switches off each guard of tests/broken_guards.toml in turn. ARGS="-k V3" chooses one.
broken-guards: $(READY)
	ALL_GUARDS=1 $(BIN)/pytest tests/faults/test_the_tests_can_fail.py $(ARGS)

# With the projects that need Cargo and Maven. docs/toolchains.md lists what to install.
test-toolchains: $(READY)
	$(BIN)/pytest -n 2 tests/toolchains -m "opt_in or not opt_in" $(ARGS)

# With real embedders, which it downloads (460 MB), and a kernel that is killed.
test-agent: $(READY)
	$(BIN)/pytest tests/agent/test_retrieval.py tests/agent/test_cli_resume.py -m opt_in $(ARGS)

# With all five coding agents, where `make test` runs two. Needs npm, and 2 GB of disk.
test-profiles: $(READY)
	$(BIN)/pytest tests/profiles -m "opt_in or not opt_in" $(ARGS)

# Real model servers, and an agent's run through every provider's mock. Needs micromamba.
test-models: $(READY)
	$(BIN)/pytest tests/agent/test_real_servers.py tests/agent/test_swaps.py -m opt_in $(ARGS)

# In an emulated Debian, as root. docs/testing.md explains HOSTS, ALL and ARGS.
test-hosts: $(READY)
	VENV=$(VENV) tests/hosts/run.sh $(ARGS)

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/python scripts/breaking.py
	$(BIN)/python scripts/generate.py --check

generate: $(READY)
	$(BIN)/python scripts/generate.py

bench: $(READY)
	$(BIN)/python benchmarks/compare.py $(ARGS)

# The other sandboxes that `make bench` measures, if they are there. Needs npm.
bench-peers: $(READY)
	$(BIN)/pip install --quiet nono-py sandlock
	npm install --silent --no-save --prefix $(VENV)/peers @anthropic-ai/sandbox-runtime

# The tests of tests/model at full size. SOAK_SEED=N takes another walk.
SOAK = $(BIN)/pytest -q -s --timeout 0
soak: $(READY)
	SOAK_STEPS=250000 $(SOAK) tests/model/test_agreement.py
	SOAK_TREES=1000 $(SOAK) tests/model/test_enforcers.py
	SOAK_RACES=10000 $(SOAK) tests/model/test_races.py

# Kills a busy kernel. CRASHES=N says how often.
CRASHES ?= 500
crashes: $(READY)
	CRASHES=$(CRASHES) $(BIN)/pytest -q -s tests/faults/test_crashes.py

# Network rules against real servers. FUZZ_SEED=N takes another walk.
fuzz-rules: $(READY)
	FUZZ_SECONDS=12 $(BIN)/pytest -q -s -rs tests/egress/test_readings.py

# Ten minutes for each parser. atheris is not in the lock file, since it has few wheels.
FUZZERS ?= $(patsubst fuzz/fuzz_%.py,%,$(wildcard fuzz/fuzz_*.py))
fuzz: $(READY) fuzz-rules
	$(BIN)/pip install --quiet atheris
	failed=0; for name in $(FUZZERS); do \
		$(BIN)/python fuzz/run.py $$name 600 || failed=1; done; exit $$failed

# Needs uv. Keeps the versions already locked; ARGS=--upgrade moves them on.
lock:
	uv pip compile pyproject.toml --quiet --all-extras --group dev --universal \
		--python-version 3.11 --custom-compile-command "make lock" -o requirements.lock $(ARGS)
