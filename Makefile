PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PARALLEL ?= --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

.PHONY: demo test test-full lint verify

demo: $(READY)
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest $(PARALLEL) -m "not full"

test-full: lint
	$(BIN)/pytest $(PARALLEL)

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
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable ".[dev]"
	touch $@
