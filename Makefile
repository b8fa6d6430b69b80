# `make help` lists the targets; docs/workbook.md describes the variables.
PYTHON ?= python3
DEVICE ?= cpu
PROFILE ?=
NOTEBOOKS ?=
PARAMS ?=
ARGS ?=
BUDGET ?=
TORCH ?= torch

BIN := .venv/bin
INSTALLED := .venv/.installed
PIP_INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check
# A target that needs tools names their extras of pyproject.toml, as in $(call with,lint).
with = $(INSTALLED) $(addprefix .venv/.extra-,$(1))
RUN_OPTIONS = $(NOTEBOOKS) --device $(DEVICE) $(if $(PROFILE),--profile $(PROFILE)) \
	$(foreach parameter,$(PARAMS),-p '$(subst ','"'"',$(parameter))') $(ARGS)

.PHONY: help figures measure check-device lab report study publish trajectories peers torch install tools wheel test test-kernel test-cuda test-browser \
	sanitize test-compilers kernel-coverage planted-faults lint clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' Makefile
	@echo 'Variables: PROFILE=tiny|quick|full DEVICE=cpu|gpu|tpu NOTEBOOKS="04 05" PARAMS="repeats=3" ARGS=...'

figures: $(INSTALLED) ## Run the stale notebooks; then open build/html/index.html
	@$(BIN)/returnscan figures $(RUN_OPTIONS)

measure: $(INSTALLED) ## Record this device's timings in data/timings (BUDGET=600, CORES=1, ISA=avx2, GRID_ONLY=1)
	@$(BIN)/returnscan measure $(RUN_OPTIONS) $(if $(BUDGET),--budget $(BUDGET)) \
		$(if $(CORES),--cores $(CORES)) $(if $(ISA),--isa $(ISA)) $(if $(GRID_ONLY),--grid-only)

check-device: ## Build, test and time on DEVICE with the active Python and no network, within BUDGET=540 seconds
	@bash benchmarks/check-device.sh '$(PYTHON)' $(DEVICE) $(or $(BUDGET),540) $(RUN_OPTIONS)

lab: $(call with,lab) ## Open the notebooks in JupyterLab
	JUPYTER_PREFER_ENV_PATH=1 $(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks/01_start.ipynb $(ARGS)

study: $(INSTALLED) ## Write an HTML page about the loop in FILE=..., which is run as code
	$(if $(FILE),,$(error Name the file: make study FILE=data/recurrences/gae.py))
	@$(BIN)/returnscan study "$(FILE)" $(RUN_OPTIONS)

report: $(INSTALLED) ## Write an HTML page about the trajectory file FILE=...
	$(if $(FILE),,$(error Name the file: make report FILE=episodes.csv))
	@$(BIN)/returnscan report "$(FILE)" $(ARGS)

publish: figures ## Refresh the executed notebooks and the figures under docs/
	@$(BIN)/returnscan publish $(NOTEBOOKS)

trajectories: $(call with,test) ## Record the Gymnasium episodes in data/trajectories again
	$(BIN)/returnscan record $(ARGS)

peers: $(call with,test peers) ## Install the peer libraries (several GB) and test against them
	$(BIN)/pytest tests/peers $(ARGS)

torch: $(INSTALLED) ## Install PyTorch (TORCH=torch==2.13.0 picks one), so that `make test` covers returnscan.torch
	$(PIP_INSTALL) --constraint constraints.txt '$(TORCH)'

install: $(INSTALLED) ## Only make .venv and build the kernel, which every other target does as needed

tools: $(call with,test lint lab browser wheel) ## Install every development tool now, instead of with the target that uses it

wheel: $(call with,wheel) ## Build both wheels into dist/, each with the kernel inside
	bash .ci/build-wheels $(BIN)/python dist

# Compiling is most of the tests' time. `make check-device` and the notebooks run fully optimised code.
test test-cuda: export JAX_DISABLE_MOST_OPTIMIZATIONS ?= $(if $(filter cpu,$(DEVICE)),1,0)
test: $(call with,test) ## Run the tests, on DEVICE
	$(BIN)/pytest tests --ignore tests/peers --ignore tests/browser --ignore tests/cuda/test_compilation.py \
		--device $(DEVICE) $(if $(filter cpu,$(DEVICE)),-n 2 --dist worksteal) $(ARGS)

test-kernel: ## Sweep the CPU kernel over every size at which it takes another path
	bash tests/kernel/run.sh cpu

test-cuda: $(call with,test) ## Test the CUDA kernel without a GPU: emulated, and compiled if there is an nvcc
	bash tests/kernel/run.sh cuda cuda-address
	bash tests/cuda/run.sh $(BIN)/python -n 2 --dist worksteal $(ARGS)

test-browser: $(call with,test lab browser) figures ## Test the pages and JupyterLab in Chromium
	$(BIN)/pytest tests/browser

sanitize: ## Test the kernel under the compiler's sanitizers
	bash tests/kernel/run.sh address thread

test-compilers: ## Test the kernel built with Clang, and for Arm under qemu-user
	bash tests/kernel/run.sh clang aarch64

kernel-coverage: ## Check that the sweeps take every branch of both kernels
	PYTHON='$(PYTHON)' bash tests/kernel/run.sh coverage cuda-coverage

planted-faults: ## Plant small faults in both kernels, one at a time, and check that the sweeps catch each
	$(PYTHON) tests/kernel/plant.py $(ARGS)

lint: $(call with,lint) ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean: ## Delete build/, with this machine's quick timings
	rm -rf build

.venv/.requirements: requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("returnscan needs Python 3.11 or newer: make PYTHON=python3.12 ...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP_INSTALL) --requirement requirements.txt
	@touch $@

.venv/.extra-%: .venv/.requirements constraints.txt pyproject.toml
	$(BIN)/python -c 'import tomllib; extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; print(*extras["$*"], sep="\n")' >$@.txt
	$(PIP_INSTALL) --constraint constraints.txt --requirement $@.txt
	@touch $@

$(INSTALLED): .venv/.requirements pyproject.toml $(shell find lib/native)
	$(PIP_INSTALL) --no-deps --editable .
	@touch $@
