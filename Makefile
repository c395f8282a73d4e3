PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel-test

demo: .venv/installed
	$(BIN)/fairtrial run examples/nadam.py

test: .venv/installed
	$(BIN)/pytest -n 2 -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the wheel outside the checkout, and runs a trial from there.
wheel-test: .venv/installed
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	$(BIN)/pip install --quiet --no-deps --target "$$folder/site" . && cd "$$folder" && \
	export PYTHONPATH="$$folder/site" && site/bin/fairtrial new script && \
	site/bin/fairtrial run trial.py --seeds 2 --out result && test -s result/report.html

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
