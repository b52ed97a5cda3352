PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
OLDEST := .cache/oldest-transformers

.PHONY: install run test test-oldest lint bench accuracy docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

run: install
	$(BIN)/workbench serve --open $(ARGS)

test: install
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The engine's tests again, with the oldest supported transformers laid over the installed one.
test-oldest: install
	test -d $(OLDEST) || $(BIN)/python -m pip install --no-deps --target $(OLDEST) \
		"transformers==5.17.0" "huggingface-hub<2"
	PYTHONPATH=$(OLDEST) $(BIN)/python -m pytest -n 2 tests/engine tests/audit tests/text -k "not tables_zeros" $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/exact_lane.py $(ARGS)
	$(BIN)/python benchmarks/audit_memory.py

accuracy: install
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

docs: install
	$(BIN)/workbench explain --markdown > docs/findings.md
