# What needs no root. The lab and the workloads are in .ci/run.
name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test
      - run: make coverage docs
      - run: .venv/bin/pre-commit run --all-files
      - run: .venv/bin/lint-imports
