PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test pytest test-long lint wheel-test bench

demo: .venv/.installed
	$(BIN)/evalcore demo

test: lint pytest

pytest: .venv/.installed-dev
	$(BIN)/python -m compileall -q evalcore flows
	$(BIN)/pytest -n 2 --dist loadgroup -m "not long"

test-long: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup -m long

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A package that is missing from pyproject.toml works in an editable install, and only there.
# It builds a copy, so that it can run beside that install.
wheel-test:
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(PYTHON) -m venv "$$away/venv"; \
	"$$away/venv/bin/pip" install --quiet build; \
	mkdir "$$away/source"; cp -RP pyproject.toml README.md evalcore flows sql "$$away/source"; \
	"$$away/venv/bin/python" -m build --outdir "$$away" "$$away/source" > /dev/null; \
	"$$away/venv/bin/pip" install --quiet "$$away"/*.whl; \
	cd "$$away"; \
	venv/bin/python -c "import evalcore.tasks.detection.task, evalcore.flows.scheduling"; \
	PREFECT_HOME="$$away/prefect" venv/bin/evalcore demo; \
	venv/bin/evalcore query results "select model, slice, shortfall from worst_slices"

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/matrix.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@ .venv/.installed
