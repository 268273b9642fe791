PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint lab bench

demo: $(VENV)/installed  ## two real Ray nodes on this machine, with pretend GPUs
	$(BIN)/rayrig run --nodes 2 --rehearse mi250x:4 -- python examples/placement.py

test: $(VENV)/installed  ## unit tests, and real Ray on loopback; needs no root
	$(BIN)/pytest -q -n2 --dist=worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: $(VENV)/installed  ## Slurm, MPI, ssh and AMD's runtime; see docs/development.md
	tests/rig/setup
	tests/rig/wheels $(VENV)
	$(BIN)/pytest -q -n2 --dist=worksteal tests/lab

bench: $(VENV)/installed  ## needs what `lab` needs
	tests/rig/setup
	tests/rig/wheels $(VENV)
	$(BIN)/python benchmarks/run.py

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test,lint]'
	touch $@
