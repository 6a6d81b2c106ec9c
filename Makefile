PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-fast lint

demo: $(VENV)/installed
	$(BIN)/gradeline demo

test: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-fast: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses 2 --dist worksteal tests/unit -m "not slow"

lint: $(VENV)/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

# Every extra, at the versions that CI runs.
$(VENV)/installed-all: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[basler,cluster,lint,modbus,mqtt,opcua,test,train]'
	touch $@ $(VENV)/installed-test
