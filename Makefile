# make run [SOURCE=PATH] [VALIDATION=PATH] [ARGS="--set seed=1"]    set up, then run the pipeline
# make test [ARGS="-k ledger"]                                      set up, then run the tests
# make lint                                                         ruff, mypy and import-linter
# make docs                                                         build the manual, and check its links
# make gpu-check [ARGS=SCENE_CACHE]                                 check and time the GPU backend
# A PATH may be an s3:// or gs:// address.

PYTHON ?= python3
WITH_CUDA ?= $(if $(shell command -v nvidia-smi),yes,no)
BIN := .venv/bin
INSTALLED := .venv/installed
TOOLS := .venv/tools-installed
PIP := $(BIN)/python -m pip install --constraint constraints.txt --editable
COMMA := ,
USES_CUDA := $(filter yes 1,$(WITH_CUDA))

# Paths reach the shell through the environment, so that no character in them is special.
export MILEMARK_SOURCE := $(value SOURCE)
export MILEMARK_VALIDATION := $(value VALIDATION)
unexport SOURCE VALIDATION
WORKSPACE := workspaces/$(if $(value SOURCE),logs,demo)
STORES := $(foreach s,s3 gs,$(if $(findstring $s://,$(value SOURCE) $(value VALIDATION)),$s))

.PHONY: run test lint docs docs-tables gpu-check setup tools

run: $(INSTALLED) $(STORES:%=.venv/%-extra-installed)
	@$(BIN)/milemark init $(WORKSPACE)
	@root="$$PWD"; \
	whole() { case "$$1" in /* | "~"* | *://*) printf %s "$$1" ;; *) printf %s "$$root/$$1" ;; esac; }; \
	if [ -n "$$MILEMARK_SOURCE" ]; then set -- "$$(whole "$$MILEMARK_SOURCE")"; fi; \
	if [ -n "$$MILEMARK_VALIDATION" ]; then set -- "$$@" --validation "$$(whole "$$MILEMARK_VALIDATION")"; fi; \
	cd $(WORKSPACE) && "$$root/$(BIN)/milemark" run "$$@" $(ARGS)

test: $(TOOLS)
	$(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(TOOLS)
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs
	@! grep -rE --include=*.html '<(script|link|img)[^>]*="(https?:)?//' build/docs  # it must work offline
	@echo "Open build/docs/index.html"

docs-tables: $(TOOLS)
	$(BIN)/python tools/observation_tables.py

# It needs only NumPy, PyTorch and Numba, so it also runs on a host that has no .venv.
gpu-check:
	PYTHONPATH=src $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

setup: $(INSTALLED)

tools: $(TOOLS)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Milemark needs Python 3.11 to 3.14. Name one with PYTHON=.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv  # another Python over the first would break it
	$(if $(USES_CUDA),,@sh tools/install_cpu_torch.sh $(BIN)/python)
	$(PIP) ".[nuplan$(if $(USES_CUDA),$(COMMA)cuda)]"
	touch $@

.venv/%-extra-installed: $(INSTALLED)
	$(PIP) ".[$*]"
	touch $@

$(TOOLS): $(INSTALLED)
	$(PIP) ".[dev,dask,docs,gs,gym,s3,tensorflow]"
	touch $@
