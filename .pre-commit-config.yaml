repos:
  - repo: local  # the tools of the project's own .venv, so that they are those of `make lint`
    hooks:
      - {id: ruff-check, name: ruff check, entry: .venv/bin/ruff check --fix, language: system, types: [python]}
      - {id: ruff-format, name: ruff format, entry: .venv/bin/ruff format, language: system, types: [python]}
      - id: reference
        name: the generated reference
        entry: .venv/bin/python docs/generate.py --check
        language: system
        files: ^src/rayrig/(_cli|_base/settings)/
        pass_filenames: false
