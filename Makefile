PYTHON ?= python3.14
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: sam2 test test-newest matrix lint setup benchmark mutants remedies zoo

sam2: .venv/.suites
	$(BIN)/pytest suites/sam2 --backend webgpu

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

# Not the editable install and constraints of .venv, but what a new user gets today.
# `make test-newest NEWEST='executorch==1.6.*'` tries another version.
test-newest:
	tools/run_newest.sh $(foreach one,$(NEWEST),'$(one)')

matrix: setup
	$(BIN)/pytest examples/models --backend all
	$(BIN)/pytest suites/sam2 --backend xnnpack --backend onnx --backend litert-gpu --backend onnx-web --backend litert-web

benchmark: setup
	$(BIN)/python -m benchmarks

# CI runs these tests too, with the profiles of LiteRT and ONNX Runtime in place of their GPUs.
remedies: setup
	EDGECONFORM_REMEDIES_ON_GPU=1 OMP_NUM_THREADS=1 $(BIN)/pytest tests/remedies

mutants: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m tools.mutants

# It goes on from the results in build/zoo.jsonl. `make zoo ZOO='--again all'` makes them anew.
zoo: .venv/.dev .venv/vulkan
	OMP_NUM_THREADS=1 $(BIN)/python -m tools.zoo --page docs/zoo.md $(ZOO)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests also run a newer LiteRT than the converter's, and the browsers' runtimes, which need npm.
# Where an install fails, they say so.
setup: .venv/.dev .venv/vulkan
	-$(BIN)/edgeconform install litert-gpu==2.5.1 onnx-web==1.31.1 litert-web==2.5.3

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/.suites: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[suites]'
	$(BIN)/python -m compileall -q src suites
	touch $@

# depth-anything-3 asks for an older Python and older packages; only tests and stand-ins use it.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	$(PIP) --no-deps --ignore-requires-python depth-anything-3
	$(BIN)/python -m compileall -q src suites
	touch $@ .venv/.suites

# Software Vulkan, where the plugin looks for it.
.venv/vulkan: | $(BIN)/python
	@if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge mesa-lavapipe=26.2.3; \
	else \
		echo "micromamba is not installed, so there is no software Vulkan; tests that need a GPU will skip"; \
	fi
