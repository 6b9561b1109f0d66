# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmarks paper
.PRECIOUS: .venv/%.installed

demo: .venv/core.installed
	$(BIN)/matperm examples/particles.mtx --method modified_bethe

# Compiling first keeps the two test processes from each compiling the same kernels.
test: .venv/test.installed
	$(BIN)/matperm precompile
	$(BIN)/pytest -q -n 2 --dist loadfile

# The adapters are checked against the types of the libraries that they adapt.
lint: .venv/lint.installed .venv/torch.installed .venv/jax.installed .venv/dask.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/docs.installed docs/index.md
	PATH=$(BIN):$$PATH python -m zensical build --clean --strict

# The site's front page is the README, with its links made relative to docs/.
docs/index.md: README.md
	sed 's|](docs/|](|g' $< >$@

benchmarks: .venv/benchmarks.installed .venv/torch.installed .venv/dask.installed
	$(BIN)/python -m benchmarks

paper: .venv/core.installed
	$(BIN)/python -m reproduce

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e ".$(if $(filter core,$*),,[$*])"
	touch $@
