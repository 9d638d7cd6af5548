PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test benchmark figures

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/attnshare probe --out results/demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q --numprocesses 2

benchmark: install
	$(BIN)/python -m experiments.benchmark $(SECTIONS)

figures: install
	$(BIN)/python -m experiments.paper_figures
