PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export MPLBACKEND := agg

# Quarto from PATH if it is there, or else from conda-forge.
QUARTO_ENV := $(abspath .quarto-env)
WITH_QUARTO := $(if $(shell command -v quarto),,micromamba run -p $(QUARTO_ENV))

.PHONY: demo test gpu lint export docs

demo: $(VENV)/.installed
	$(BIN)/mindeye_mem_train --demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/nbdev_test --n_workers 2
	$(BIN)/pytest -n 2 --dist worksteal

gpu: $(VENV)/.installed
	$(BIN)/python benchmarks/gpu.py

lint: $(VENV)/.installed-dev
	$(BIN)/python tools/check_export.py
	$(BIN)/python tools/check_manual.py
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/ruff check --isolated --select F mindeye_mem
	$(BIN)/mypy
	$(BIN)/lint-imports

export: $(VENV)/.installed-dev
	$(BIN)/ruff format
	$(BIN)/nbdev_export

docs: $(VENV)/.installed-dev $(if $(WITH_QUARTO),$(QUARTO_ENV))
	rm -rf _proc  # nbdev's cache misses a page whose content comes from another notebook
	$(WITH_QUARTO) $(BIN)/nbdev_docs
	$(WITH_QUARTO) $(BIN)/nbdev_readme
	$(BIN)/python tools/check_site.py _docs

$(QUARTO_ENV):
	@command -v micromamba >/dev/null || { echo "The docs need Quarto (https://quarto.org), or micromamba to fetch it."; exit 1; }
	micromamba create -q -y -p $@ -c conda-forge quarto

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ $(VENV)/.installed
