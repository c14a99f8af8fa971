PYTHON ?= python3
VENV ?= .venv
BUILD_INPUTS := pyproject.toml setup.py $(wildcard scripts/*) $(wildcard src/hopmap/native/*.[ch])

.PHONY: run test lint clean

# A verdict of "warn" or "fail" (status 1) is an answer, not a broken build.
run: $(VENV)/.run
	@$(VENV)/bin/hopmap check $(ARGS) || test $$? -eq 1

test: $(VENV)/.test
	$(VENV)/bin/python -m pytest $(ARGS)

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hopmap needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: $(BUILD_INPUTS) | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -e .
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(BUILD_INPUTS) | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -e '.[$*]'
	@touch $@ $(VENV)/.run

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/hopmap/native/*.so
