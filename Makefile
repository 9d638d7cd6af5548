PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test docs benchmark gpu-check architectures figures results

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/attnshare probe --lengths 256,512 --conditions neutral,competing --needles 6 --trials 60 --out results/demo

test: install docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q --numprocesses 2

# The site is made of the same pages that the repository shows, in the same places.
docs: install
	rm -rf build/pages
	mkdir -p build/pages
	tar -c README.md CHANGELOG.md CITATION.cff docs examples paper_figs data/README.md data/published | tar -x -C build/pages
	$(BIN)/mkdocs build --strict

benchmark: install
	$(BIN)/python -m experiments.benchmark $(SECTIONS)

# This installs nothing, so it runs with no network: in .venv if there is one, and otherwise under $(PYTHON).
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m experiments.benchmark.gpu_check results/gpu-check.json

architectures: install
	$(BIN)/python -m experiments.architectures

figures: install
	$(BIN)/python -m experiments.paper_figures

results: install
	$(BIN)/python -m experiments.results_page
	$(BIN)/python -m experiments.columns_page
