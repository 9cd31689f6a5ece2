ifeq ($(OS),Windows_NT)
$(error steerbot does not run on Windows itself. Use WSL: `wsl --install` sets it up)
endif

PYTHON ?= python3
# PyPI's torch for Linux is the CUDA build. TORCH=pypi takes it even where no GPU is found,
# and TORCH=cu126 takes the build for cards that it has dropped.
TORCH ?= $(shell [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1 && echo cpu || echo pypi)
TORCH_INDEX ?= https://download.pytorch.org/whl/$(TORCH)
TORCH_PIN := $(shell grep ^torch== constraints.txt)
BIN := .venv/bin
TEXTS := engine/texts/en
SHIPPED_MODELS := openai-community/gpt2-medium HuggingFaceTB/SmolLM2-360M \
  HuggingFaceTB/SmolLM2-1.7B-Instruct HuggingFaceTB/SmolLM3-3B

PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 3 --dist worksteal $(if $(DATA),--data=$(DATA))

# The tests start hundreds of processes, and each would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install chat test test-slow gpu heads

install: .venv/installed

# Naming a build installs it, and a later `make` that names none keeps it.
ifeq ($(origin TORCH),command line)
.PHONY: .venv/installed
endif
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
ifeq ($(TORCH),cpu)
	@echo "Installing torch's CPU build."
	@$(PIP) --no-deps $(TORCH_PIN)+cpu 2>/dev/null \
	  || $(PIP) --no-deps --retries 1 --index-url $(TORCH_INDEX) $(TORCH_PIN)+cpu 2>/dev/null \
	  || echo "Neither pip's index nor TORCH_INDEX offers it. Taking PyPI's, of several gigabytes."
else ifneq ($(TORCH),pypi)
	$(BIN)/pip install --quiet --index-url $(TORCH_INDEX) $(TORCH_PIN)+$(TORCH)
endif
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev,eval]'
	touch $@

chat: install
	@$(BIN)/steerbot chat

# DATA is the folder of public data sets that docs/development.md describes. It is optional here.
test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(PYTEST) -m 'not slow'

# The GPU's kernels are tested in Triton's interpreter. It lies apart, so that torch does not find it.
.venv/triton: | .venv/installed-dev
	$(PIP) --no-deps --target $@ triton==3.9.0 || echo "Triton has no build for this system."

test-slow: .venv/installed-dev .venv/triton
	$(PYTEST) -m slow

# Needs only torch, transformers and pytest, and downloads nothing.
gpu:
	$(PYTHON) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "No GPU.")'
	$(PYTHON) -m pytest -o addopts= tests/engine/test_gpu.py tests/engine/test_network.py \
	  tests/engine/test_step.py -k cuda
	$(PYTHON) -m engine.bench --random --device cuda --model SmolLM3-3B

# Trains the shipped heads again.
heads: install
	$(if $(DATA),,$(error Say where the data sets are: make heads DATA=folder))
	set -e; for model in $(SHIPPED_MODELS); do \
	  case $$model in *3B) most=400;; *) most=800;; esac; \
	  train="env STEERBOT_MODEL=$$model $(BIN)/steerbot train --out engine/trained"; \
	  $$train sentiment $(TEXTS)/moods.csv $(DATA)/sentiment/dynasent.csv \
	    $(DATA)/sentiment/uci_sentences.csv --per-class 500; \
	  $$train toxicity $(TEXTS)/civil.csv $(DATA)/toxicity/jigsaw.csv --per-class $$most; \
	  $$train emotion $(TEXTS)/emotions.csv $(DATA)/emotions/goemotions.csv --per-class 500 \
	    --classes joy,sadness,anger,fear,surprise; \
	  $$train style $(DATA)/style/clickbait.csv --per-class $$most; \
	done
