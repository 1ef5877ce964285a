# PYTHON=path/to/python uses that environment as it is. Without it, .venv is made and filled.
ifeq ($(origin PYTHON),undefined)
PYTHON := .venv/bin/python
DEMO := .venv/.demo
DEV := .venv/.dev
BENCH := .venv/.bench
endif

# Python compiles the few modules that are imported, and keeps them. For all that pip installs it takes two minutes.
INSTALL := $(PYTHON) -m pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint suite bench

demo: $(DEMO)
	PYTHONPATH=. $(PYTHON) examples/digits.py

test: $(DEV)
	$(MAKE) --jobs=2 --no-print-directory lint suite

lint: $(DEV)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command as main; main()"

suite: $(DEV)
	OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -q --numprocesses=2 --dist=loadfile --durations=10

bench: $(BENCH)
	$(PYTHON) -m $(if $(DEVICE),benchmarks.device $(DEVICE),benchmarks) $(ARGS)

.venv/bin/python:
	$(or $(shell command -v python$$(cat .python-version)),python3) -m venv .venv

.venv/.demo: pyproject.toml | .venv/bin/python
	$(INSTALL) . scikit-learn
	touch $@

.venv/.dev: pyproject.toml | .venv/bin/python
	$(INSTALL) ".[dev]"
	touch $@

.venv/.bench: pyproject.toml | .venv/bin/python
	$(INSTALL) ".[dev,bench]"
	touch $@
