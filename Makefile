PYTHON ?= python3
# The newest version that we support. `make test-vllm VLLM=0.35` tries another, in a VENV of its own.
VLLM ?= 0.36
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
ENGINE_TESTS := tests/test_vllm_contract.py tests/inference/cpu tests/inference/decoding tests/inference/drafts tests/inference/model tests/inference/serving
PARALLEL ?= --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

.PHONY: demo test test-full test-vllm test-engines lint verify

demo: $(READY)
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest $(PARALLEL) -m "not full"

test-full: lint
	$(BIN)/pytest $(PARALLEL)

test-vllm:
	$(MAKE) test-engines VENV=.venv-$(VLLM)

test-engines: $(READY)
	$(BIN)/pytest $(PARALLEL) -m "not full" $(ENGINE_TESTS) tests/apps/service/test_api.py

# PAGES: PDFs, pictures or folders. FLAGS: see `python -m benchmarks.verify --help`.
PAGES ?= examples/sample.pdf
MODEL ?= deepseek-ai/DeepSeek-OCR
verify: $(READY)
	$(BIN)/python -m benchmarks.verify $(PAGES) --model $(MODEL) $(FLAGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Without bytecode, every vLLM process spends half a minute importing.
$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable ".[dev]" "vllm==$(VLLM).*"
	touch $@
