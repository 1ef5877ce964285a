# PYTHON=path/to/python uses that environment as it is. Without it, .venv is made and filled.
ifeq ($(origin PYTHON),undefined)
PYTHON := .venv/bin/python
DEMO := .venv/.demo
DEV := .venv/.dev
BENCH := .venv/.bench
endif

.PHONY: demo test bench

demo: $(DEMO)
	PYTHONPATH=. $(PYTHON) examples/digits.py

test: $(DEV)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command as main; main()"
	OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -q --numprocesses=2 --dist=loadfile --durations=10

bench: $(BENCH)
	$(PYTHON) -m $(if $(DEVICE),benchmarks.device $(DEVICE),benchmarks) $(ARGS)

.venv/.demo: pyproject.toml
	$(or $(shell command -v python$$(cat .python-version)),python3) -m venv .venv
	$(PYTHON) -m pip install --quiet --editable . scikit-learn
	touch $@

.venv/.dev: .venv/.demo
	$(PYTHON) -m pip install --quiet --editable ".[dev]"
	touch $@

.venv/.bench: .venv/.dev
	$(PYTHON) -m pip install --quiet --editable ".[dev,bench]"
	touch $@
