# The hooks run the tools of the active environment, so their versions are those of the lock file.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types_or: [python, jupyter]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^causalreg/
        pass_filenames: false
      - id: import-layers
        name: import layers
        entry: lint-imports
        language: system
        files: ^causalreg/
        pass_filenames: false
