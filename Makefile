PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
CONDA := micromamba create --yes --quiet --channel conda-forge --prefix
OLDEST := .cache/oldest-transformers

.PHONY: install servers run test test-quick test-oldest test-gpu lint bench accuracy docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt requirements-hub.txt constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# llama-server and Ollama from conda-forge, for the tests.
servers:
	command -v llama-server || test -d .cache/llama.cpp || $(CONDA) $(CURDIR)/.cache/llama.cpp "llama.cpp=*=cpu*"
	command -v ollama || test -d .cache/ollama || $(CONDA) $(CURDIR)/.cache/ollama "ollama=*=cpu*"

run: install
	$(BIN)/workbench serve --open $(ARGS)

test: install
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

# No download, no browser and no server program: tests/conftest.py chooses them.
test-quick: install
	HF_HUB_OFFLINE=1 $(BIN)/python -m pytest -n 2 --quick $(ARGS)

# The quick tests that lean on transformers' internals, with its oldest supported release laid over the installed one.
# Plugins are not loaded by themselves, since the installed huggingface_hub names one that the older lacks.
test-oldest: install
	test -d $(OLDEST) || $(BIN)/python -m pip install --no-deps --target $(OLDEST) \
		"transformers==5.17.0" "huggingface-hub<2"
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=$(OLDEST) $(BIN)/python -m pytest -p xdist -n 2 -k "not smol and not gpt2 and not qwen" $(ARGS) \
		tests/local_engine/test_exactness.py tests/local_engine/test_fast.py tests/checkpoints/test_weights.py tests/checkpoints/test_peaks.py tests/text/test_streamers.py

# Installs nothing, and needs neither a network nor gradio. PYTHON names an interpreter that has the rest.
test-gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch sees no GPU'"
	HF_HUB_OFFLINE=1 $(PYTHON) -m pytest --noconftest -k cuda $(ARGS) tests/local_engine/test_devices.py
	HF_HUB_OFFLINE=1 $(PYTHON) -m benchmarks.speed gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)
	$(BIN)/python benchmarks/audit_memory.py
	$(BIN)/python -m benchmarks.scan
	$(BIN)/python -m benchmarks.many_prompts
	$(BIN)/python -m benchmarks.crowd

accuracy: install
	$(BIN)/python -m benchmarks.accuracy $(ARGS)
	$(BIN)/python -m benchmarks.quiet
	$(BIN)/python -m benchmarks.fine_tunes
	$(BIN)/python -m benchmarks.garbage

docs: install
	$(BIN)/python -m workbench.export.manual docs
	$(BIN)/python -m workbench.inputs.schemas docs/schemas
