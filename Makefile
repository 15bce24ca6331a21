PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
LIVE := build/live
LIVE_MODEL ?= SmolLM2-135M-Instruct
LLAMA_SERVER ?= llama-server

.PHONY: demo test test-frameworks lint docs live install constraints

demo: $(INSTALLED)
	$(BIN)/thinwire demo

test: $(INSTALLED)
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

# The agent frameworks and the receiver of spans are large, so they get an environment of their own. It needs Linux.
test-frameworks: $(INSTALLED)
	$(PYTHON) -m venv .venv/frameworks
	.venv/frameworks/bin/python -m pip install --quiet --editable . --requirement tests/frameworks/requirements.txt
	FRAMEWORKS_PYTHON=.venv/frameworks/bin/python $(BIN)/pytest tests/frameworks $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for platform in linux darwin win32; do $(BIN)/mypy --platform $$platform || exit 1; done

docs: $(INSTALLED)
	$(BIN)/python docs/make_reference.py

# A trial against a real model on this machine. It needs llama.cpp, and downloads the model once.
live: $(INSTALLED) $(LIVE)/$(LIVE_MODEL).gguf
	$(BIN)/python benchmarks/live/run.py $(LIVE)/$(LIVE_MODEL).gguf --server $(LLAMA_SERVER) $(ARGS)

$(LIVE)/%.gguf:
	$(PYTHON) -m venv $(LIVE)/venv
	$(LIVE)/venv/bin/python -m pip install --quiet --requirement benchmarks/live/requirements.txt
	$(LIVE)/venv/bin/python benchmarks/live/convert.py HuggingFaceTB/$* $@

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "thinwire needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable '.[dev]'
	touch $@

# Pins the newest versions that pyproject.toml allows. It needs uv.
constraints:
	uv pip compile --quiet --upgrade --universal --python-version 3.11 --extra dev \
		--no-header --no-annotate --output-file constraints.txt pyproject.toml
