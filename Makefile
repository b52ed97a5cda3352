PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
OLDEST := .cache/oldest-transformers

.PHONY: install run test test-oldest lint bench accuracy docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: install
	$(BIN)/workbench serve --open $(ARGS)

test: install
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The quick tests that lean on transformers' internals, with its oldest supported release laid over the installed one.
# Plugins are not loaded by themselves, since the installed huggingface_hub names one that the older lacks.
test-oldest: install
	test -d $(OLDEST) || $(BIN)/python -m pip install --no-deps --target $(OLDEST) \
		"transformers==5.17.0" "huggingface-hub<2"
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=$(OLDEST) $(BIN)/python -m pytest -p xdist -n 2 -k "not smol and not gpt2 and not qwen" $(ARGS) \
		tests/local_engine/test_exactness.py tests/local_engine/test_fast.py tests/checkpoints/test_weights.py tests/checkpoints/test_peaks.py tests/text/test_streamers.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)
	$(BIN)/python benchmarks/audit_memory.py
	$(BIN)/python -m benchmarks.scan
	$(BIN)/python -m benchmarks.crowd

accuracy: install
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

docs: install
	$(BIN)/workbench explain --markdown > docs/findings.md
	$(BIN)/python -m workbench.inputs.schemas docs/schemas
