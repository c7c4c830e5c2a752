PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 16 --dist worksteal
NEWEST_TRITON := 3.9.0

.PHONY: test test-all test-gpu demo docs

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST) -m "not slow"

test-all: docs test .newest-triton/$(NEWEST_TRITON)
	$(PYTEST) -m slow

test-gpu: .venv/installed
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'there is no GPU')"
	$(PYTEST) -m gpu $(if $(FAMILY),--family $(FAMILY))

demo: .venv/installed
	$(BIN)/python examples/demo.py

docs: .venv/installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

.venv/installed: requirements-dev.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt -e .
	touch $@

.newest-triton/$(NEWEST_TRITON): | .venv/installed
	rm -rf $(@D)
	mkdir $(@D)
	$(BIN)/python -m pip install --quiet --no-deps --target $(@D) 'triton==$(NEWEST_TRITON); sys_platform == "linux"'
	touch $@
