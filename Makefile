PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
UV := .venv/installer/bin/uv
# Putting pip into .venv takes longer than all that the demo needs it for.
WITH_PIP = $$(test -x $(BIN)/pip && echo $(BIN)/python || echo $(PYTHON))
# uv installs several times as fast as pip. It is told of the index that pip has been given.
INSTALL = index=$${PIP_INDEX_URL:-$$($(WITH_PIP) -m pip config get global.index-url 2>/dev/null)}; \
  test -z "$$index" || export UV_DEFAULT_INDEX="$$index"; \
  $(UV) pip install --quiet --system-certs --python $(BIN)/python --constraint constraints.txt --editable
WORKERS ?= 4
BENCH ?= throughput scaling figures flood waiting commands replay startup recovery blocked placement frameworks jobflows webhook originals race fleet verbs

# Tests start hundreds of processes, each of which would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test soak conformance e2e bench lint format generate setup programs

demo: programs
	@$(BIN)/orchestrator demo

# Several control planes share the cores, and spend less of them with one thread each and fewer collections.
test: setup
	GOMAXPROCS=1 GOGC=400 $(BIN)/pytest -n $(WORKERS) --dist worksteal

soak: setup
	$(BIN)/pytest -n 2 --dist worksteal -m thorough --tb=short --show-capture=no

conformance: setup
	@test -n "$(KARPENTER)$(CLUSTER_API)$(CLUSTER_AUTOSCALER)$(FRAMEWORKCONTROLLER)$(VOLCANO)$(CHAOS_MESH)$(KRUISE)" || { \
	  echo "Name a program to test beside; see docs/reference/sandbox.md and docs/reference/originals.md"; exit 1; }
	$(BIN)/pytest -m conformance tests/conformance tests/controllers/disruption/providers

e2e: setup
	@$(BIN)/python -u -m tests.e2e

bench: setup
	@$(INSTALL) '.[bench]'
	@for name in $(BENCH); do echo "== $$name"; $(BIN)/python -m benchmarks.$$name || exit; done

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

generate: setup
	$(BIN)/python -m scripts.generate

setup: $(INSTALLED)

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "Python 3.11 or newer is needed, and '$(PYTHON)' is not."; \
	  echo "Install one and name it: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; }
	@$(PYTHON) -m venv --without-pip .venv
	@$(PYTHON) -c 'import pip' 2>/dev/null || $(BIN)/python -m ensurepip --default-pip >/dev/null

$(BIN)/pip: | .venv/pyvenv.cfg
	@$(BIN)/python -m ensurepip --default-pip >/dev/null

programs: $(RUNNABLE)
	@$(BIN)/python -m orchestrator.sandbox.binaries 2>&1

$(UV): constraints.txt | .venv/pyvenv.cfg
	@echo "Fetching the installer"
	@$(WITH_PIP) -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --no-compile --upgrade \
	  --constraint constraints.txt --target .venv/installer uv
	@touch $@

$(RUNNABLE): pyproject.toml $(UV)
	@echo "Installing the orchestrator"
	@$(INSTALL) .
	@touch $@

$(INSTALLED): pyproject.toml $(UV) | $(BIN)/pip
	@echo "Installing the orchestrator and its development tools"
	@$(INSTALL) '.[dev]'
	@touch $@ $(RUNNABLE)
