PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint hooks coverage docs reference lab bench

help:  ## list these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "%-10s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/installed  ## two real Ray nodes on this machine, with pretend GPUs
	$(BIN)/rayrig run --nodes 2 --rehearse mi250x:4 -- python examples/placement.py

test: $(VENV)/installed  ## unit tests, and real Ray on loopback; needs no root
	$(BIN)/pytest -q -n2 --dist=worksteal

lint: $(VENV)/installed  ## ruff, mypy and the layers; mypy needs the workloads' and Azure's extras
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

hooks: $(VENV)/installed  ## have git run ruff before each commit
	$(BIN)/pre-commit install

coverage: $(VENV)/installed  ## how much of the pure core its tests reach
	$(BIN)/pytest -q -n2 $(patsubst %,tests/unit/test_%.py,policy long_jobs scaling recovery ranks) \
		--cov=rayrig._agent.policy --cov=rayrig._run.recovery --cov-branch --cov-fail-under=90

docs: $(VENV)/installed  ## build the manual into build/site; a warning is an error
	$(BIN)/python docs/generate.py --check
	$(BIN)/mkdocs build

reference: $(VENV)/installed  ## write the pages of commands and settings from the code
	$(BIN)/python docs/generate.py

lab: $(VENV)/installed  ## Slurm, MPI, ssh and AMD's runtime; needs root, see CONTRIBUTING.md
	tests/rig/setup
	tests/rig/wheels $(VENV)
	$(BIN)/pytest -q -n2 --dist=worksteal tests/lab

bench: $(VENV)/installed  ## the benchmarks; needs strace, and what `lab` needs
	tests/rig/setup
	tests/rig/wheels $(VENV)
	$(BIN)/python benchmarks/run.py

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test,lint]'
	touch $@
