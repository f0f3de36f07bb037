ifeq ($(OS),Windows_NT)
$(error Native Windows is not supported. Use WSL, Linux, or macOS on Apple silicon, with Python 3.11 to 3.14)
endif

PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
NOTEBOOKS ?= $(sort $(wildcard notebooks/*.ipynb))
# Two test processes share the cores, and what either has compiled. Most of their time is compilation.
TESTING := OPENBLAS_NUM_THREADS=1 JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0.05 \
	JAX_COMPILATION_CACHE_DIR="$${JAX_COMPILATION_CACHE_DIR:-$(CURDIR)/.jax_cache}"
PYTEST := $(TESTING) $(BIN)/pytest --numprocesses 2 --dist loadscope

.PHONY: newest-jax book test test-package lint notebooks figures colab mutants bench clean

book: $(READY)
	rm -rf _build/html _build/.doctrees
	$(BIN)/jupyter-book build . --warningiserror --keep-going

test: book
	$(PYTEST) --nbval

test-package: $(READY)
	$(PYTEST) tests src docs --ignore tests/book

# The pins are those that Python 3.11 can have. Later Pythons get a later JAX from a plain install.
newest-jax: $(READY)
	$(BIN)/python -m pip install --quiet --upgrade jax jaxlib gpjax

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Figures that are set for print must never be stored in a chapter.
ifeq ($(origin FIG_DIR) $(origin LATEXIFY),undefined undefined)
notebooks: $(READY)
	$(BIN)/jupyter nbconvert --to notebook --execute --inplace $(NOTEBOOKS) \
		--ExecutePreprocessor.record_timing=False
	$(BIN)/jupyter nbconvert --coalesce-streams --inplace $(NOTEBOOKS)
else
notebooks: figures
endif

figures: $(READY)
	FIG_DIR="$$($(BIN)/python -c 'import os; print(os.path.abspath(os.getenv("FIG_DIR") or "figures"))')" \
		$(BIN)/jupyter execute $(NOTEBOOKS)

colab: book
	$(BIN)/python tests/book/imitate_colab.py $(if $(COLAB_PYTHON),--python "$(COLAB_PYTHON)") $(NOTEBOOKS)

mutants: $(READY)
	$(BIN)/python tests/book/mutants.py $(NOTEBOOKS)

bench: $(READY)
	$(BIN)/python benchmarks/compare.py $(if $(CONCRETE),--concrete "$(CONCRETE)")

clean:
	rm -rf _build figures .jax_cache

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) .ci/supported.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -r requirements.txt
	touch $@
