PYTHON ?= python3
PYTHON310 ?= python3.10
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
RUNNABLE := $(VENV)/.runnable
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder
INSTALLED_FROM := pyproject.toml constraints.txt

.DEFAULT_GOAL := help
.PHONY: help install run test test-all collect test-py310 lint format chaos bench agreement homophones tasks soak fairness pins clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Make .venv with the pinned versions

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "The pinned versions need Python 3.11 or newer: make PYTHON=python3.11 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): $(INSTALLED_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ $(RUNNABLE)

$(RUNNABLE): $(INSTALLED_FROM) | $(BIN)/pip
	scripts/cpu_torch.sh $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[gateway,trace,otel]'
	@touch $@

run: $(RUNNABLE) ## Trace if needed, and serve on port 8080 [MODEL=name or folder] [TRACE_FLAGS=…]
	@exec scripts/run.sh $(BIN)/anaume "$(MODEL)" $(TRACE_FLAGS)

test: $(INSTALLED) ## Run the tests, except those with large models or a Ray cluster [ARGS=pytest's]
	$(PYTEST) -m 'not large' $(ARGS)

test-all: $(INSTALLED) ## Run all the tests [ARGS=pytest's]
	$(PYTEST) $(ARGS)

collect: $(INSTALLED)
	$(BIN)/pytest --collect-only --quiet --quiet

lint: $(INSTALLED) ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(INSTALLED) ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# What Inf1 allows. That build of torch brings about 2 GB of CUDA libraries, so CI leaves this out.
.venv-py310/.installed: pyproject.toml constraints-py310.txt
	$(PYTHON310) -m venv .venv-py310
	.venv-py310/bin/pip install --quiet --constraint constraints-py310.txt \
	    --editable '.[gateway,trace-torch]' hypothesis psutil pytest
	@touch $@

test-py310: .venv-py310/.installed ## Trace and serve on Python 3.10 with torch 1.13.1 [PYTHON310=python3.10]
	.venv-py310/bin/pytest tests/test_neuron.py tests/test_real_models.py tests/tracing/architectures tests/tracing/test_layouts.py \
	    -k '(neuron or torchscript or when_saved) and not cpu_bundle' $(ARGS)

chaos: $(INSTALLED) ## Inflict faults under load, and check every answer and the memory [ANSWERS=300000]
	CHAOS_ANSWERS=$(or $(ANSWERS),300000) $(BIN)/pytest tests/test_chaos.py -s

bench: $(INSTALLED) ## Compare with other servers [ARGS=--corpus FILE …]
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	@# Without its dependencies, one of which reports to its makers.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps openvino
	$(BIN)/python -m benchmarks.compare $(ARGS)

.PHONY: bench-interfaces
bench-interfaces: $(INSTALLED) ## Time every task through every interface, against the bare backend [ARGS=--corpus FILE …]
	$(BIN)/python -m benchmarks.interfaces $(ARGS)

.PHONY: bench-batch
bench-batch: $(INSTALLED) ## Compare `anaume batch` with the service, and measure how it scales [ARGS=--corpus FILE …]
	$(BIN)/python -m benchmarks.batch $(ARGS)

.PHONY: bench-gpu
bench-gpu: $(INSTALLED) ## Compare with the pipeline on a CUDA device, in fp32 and fp16 [ARGS=--corpus FILE …]
	$(BIN)/python -m benchmarks.gpu $(ARGS)

.PHONY: bench-sparse
bench-sparse: $(INSTALLED) ## Compare sparse vectors with sentence-transformers, and measure a job's memory [ARGS=…]
	$(BIN)/python -m benchmarks.sparse $(ARGS)

.PHONY: bench-long
bench-long: $(INSTALLED) ## Measure the time and memory of one long text [ARGS=--model … --tokens …]
	$(BIN)/python -m benchmarks.long_text $(ARGS)

agreement: $(INSTALLED) ## Measure how closely int16 or int8 follows fp32 [ARGS=--precision … --corpus FILE]
	$(BIN)/python -m benchmarks.agreement $(ARGS)

MODELS ?= google-bert/bert-base-multilingual-cased FacebookAI/xlm-roberta-base
EVAL = $(BIN)/anaume eval $(addprefix --model ,$(MODELS)) $(ARGS)

# The file is model-written and model-labelled.
homophones: $(INSTALLED) ## Measure how often `targets` picks the right homophone [MODELS=…]
	$(EVAL) benchmarks/homophones.tsv

tasks: $(INSTALLED) ## Measure fill, rank and score, each in its variants [BLANKS=FILE PAIRS=FILE SENTENCES=FILE MODELS=…]
	$(if $(BLANKS)$(PAIRS)$(SENTENCES),,$(error Give BLANKS, PAIRS or SENTENCES, as docs/performance.md describes))
	$(if $(BLANKS),$(EVAL) $(BLANKS))
	$(if $(BLANKS),$(EVAL) $(BLANKS) --whole-word)
	$(if $(PAIRS),$(EVAL) $(PAIRS) --task rank)
	$(if $(PAIRS),$(EVAL) $(PAIRS) --task rank --approximate)
	$(if $(SENTENCES),$(EVAL) $(SENTENCES) --task score --approximate --sample 100)

.PHONY: bench-score
bench-score: $(INSTALLED) ## Compare the speed of `score` with minicons [ARGS=--corpus FILE …]
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks.score_speed $(ARGS)

soak: $(INSTALLED) ## Measure goodput under overload, and memory over time [ARGS=…]
	$(BIN)/python -m benchmarks.soak $(ARGS)

fairness: $(INSTALLED) ## Measure how short requests fare beside huge arrays, and a light caller beside a flood [ARGS=…]
	$(BIN)/python -m benchmarks.fairness $(ARGS)

pins: $(INSTALLED) ## Rewrite constraints.txt from what .venv holds
	{ echo '# The versions that are tested. Written by "make pins".'; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt

include deploy/cdk/cdk.mk deploy/images.mk

clean: ## Remove the environments and the traced bundles
	rm -rf .venv .venv-* bundles build dist
