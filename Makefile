PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: help install demo cluster-up cluster-down test test-unit test-gpu lint generate

help:
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/make \1: \2/p' Makefile

install: $(INSTALLED) ## set up .venv, which every other target does too

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "gpuprofile needs Python 3.11 or later. Name one: make PYTHON=python3.12 ..." >&2; exit 1; }
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv/. With CUDA, torch is a download of several GB." >&2
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[agent,operator,dev]'
	@touch $@

demo: $(INSTALLED) ## measure three nodes of a throw-away local cluster
	@$(BIN)/python -m dev demo

cluster-up: $(INSTALLED) ## start that cluster and leave it running
	@$(BIN)/python -m dev up

cluster-down: $(INSTALLED) ## stop it
	@$(BIN)/python -m dev down

test: $(INSTALLED) ## run the unit and integration tests
	$(BIN)/pytest

test-unit: $(INSTALLED) ## run the tests that need no cluster
	$(BIN)/pytest tests/unit

test-gpu: $(INSTALLED) ## run the tests that need a GPU
	$(BIN)/pytest tests/gpu

lint: $(INSTALLED) ## check style, types, layers and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m dev.generate --check

generate: $(INSTALLED) ## write the CRDs, the values schema and the reference pages
	$(BIN)/python -m dev.generate
