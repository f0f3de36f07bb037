PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
NOTEBOOKS ?= $(sort $(wildcard notebooks/*.ipynb))

.PHONY: book test lint notebooks colab bench clean

book: $(READY)
	rm -rf _build/html _build/.doctrees
	$(BIN)/jupyter-book build . --warningiserror --keep-going

test: $(READY)
	$(BIN)/pytest --nbval --numprocesses 2 --dist loadscope

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(READY)
	$(if $(FIG_DIR),FIG_DIR="$(abspath $(FIG_DIR))") \
	$(BIN)/jupyter nbconvert --to notebook --execute --inplace $(NOTEBOOKS) \
		--ExecutePreprocessor.record_timing=False --CoalesceStreamsPreprocessor.enabled=True

# Colab runs Python 3.13. Name one with COLAB_PYTHON if python3.13 is not on PATH.
COLAB_PYTHON ?= python3.13
colab: book
	$(BIN)/python tests/book/imitate_colab.py $(COLAB_PYTHON)

bench: $(READY)
	$(BIN)/python benchmarks/compare.py $(if $(CONCRETE),--concrete "$(CONCRETE)")

clean:
	rm -rf _build figures

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@
