PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel-test

demo: .venv/installed
	$(BIN)/python examples/demo.py

# Many tests start Python, so the source is compiled first. Three workers, since clusters wait.
test: .venv/installed
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 3 --dist worksteal -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the plain package in a fresh environment. It must judge a script without PyTorch, and
# say what a track needs.
wheel-test:
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && $(PYTHON) -m venv "$$folder/venv" && \
	"$$folder/venv/bin/pip" install --quiet --no-compile --constraint constraints.txt . && \
	cd "$$folder" && export PATH="$$folder/venv/bin:$$PATH" && ! python -c "import torch" 2>/dev/null && \
	fairtrial new script && fairtrial run trial.py --seeds 2 --out result && test -s result/report.html && \
	fairtrial run accumulator-mlp 2>&1 | grep -F "pip install '.[torch]'"

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
