PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal
# Other accounts must be able to read this: a pool does not run as root.
export JOBQUEUE_TEST_TOOLS ?= /var/tmp/jobqueue-test-tools
JOBS ?= 100000
ROUNDS ?= 3
SEEDS ?= 1 10

.PHONY: demo quick test test-schedd lint bench chaos upgrade docs wheel bundle packages htcondor servers

demo: .venv/.installed
	$(BIN)/jobqueue status sample_spools/busy-25/spool
	$(BIN)/jobqueue q sample_spools/busy-25/spool -hold
	$(BIN)/jobqueue shutdown-check sample_spools/busy-25/spool --downtime 20m --now 2026-12-25T17:30:00Z || [ $$? -eq 1 ]

quick: .venv/.installed-dev
	$(PYTEST) -m 'not slow' --ignore tests/schedd --ignore tests/servers $(PYTEST_FLAGS)

test: .venv/.installed-dev
	$(PYTEST) --ignore tests/schedd --ignore tests/servers $(PYTEST_FLAGS)

test-schedd: .venv/.installed-dev htcondor servers
	$(PYTEST) --numprocesses 6 --dist loadgroup tests/schedd tests/servers --no-skips $(PYTEST_FLAGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev htcondor servers
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	$(BIN)/python -m tests.benchmarks.claims
	$(BIN)/python -m tests.benchmarks.months
	$(BIN)/python -m tests.benchmarks.commits
	$(BIN)/python -m tests.benchmarks.following
	$(BIN)/python -m tests.benchmarks.backups
	$(BIN)/python -m tests.benchmarks.failover
	$(BIN)/python -m tests.benchmarks.protection
	$(BIN)/python -m tests.benchmarks.event_logs
	$(BIN)/python -m tests.benchmarks.history
	$(BIN)/python -m tests.benchmarks.fleet
	$(BIN)/python -m tests.benchmarks.merging $(JOBS)
	$(BIN)/python -m tests.benchmarks.commands $(JOBS) $(ROUNDS)

chaos: .venv/.installed-dev htcondor servers
	$(BIN)/python -m tests.chaos.run $(SEEDS)

upgrade: .venv/.installed-dev htcondor servers
	$(BIN)/python -m tests.upgrade.run

docs: .venv/.installed
	$(BIN)/python -m tests.support.reference > docs/commands.md

wheel: .venv/.installed-dev
	$(BIN)/python -m build --wheel

bundle: .venv/.installed
	tools/bundle/build $(BIN)/python dist $(ARCH)

packages: .venv/.installed
	tools/packages/build $(BIN)/python "$$(tools/bundle/build $(BIN)/python dist $(ARCH))" $(CURDIR)/dist

htcondor:
	tests/support/install-htcondor trixie $(JOBQUEUE_TEST_TOOLS)/htcondor-23
	tests/support/install-htcondor forky $(JOBQUEUE_TEST_TOOLS)/htcondor-25

servers:
	tests/support/install-servers $(JOBQUEUE_TEST_TOOLS)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
