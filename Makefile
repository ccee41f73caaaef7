PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: demo test test-lowest lint benchmark gpu

demo: .venv/.base
	$(BIN)/oct-pipeline demo demo

test: .venv/.all
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests at the lowest versions that pyproject.toml allows. Needs uv, and several GB.
test-lowest:
	uv venv --clear .venv/lowest
	uv pip compile --quiet --python .venv/lowest --resolution lowest-direct pyproject.toml \
		--extra train --extra cluster --extra dicom --extra nifti --output-file .venv/lowest/floors.txt
	uv pip install --python .venv/lowest --constraint .venv/lowest/floors.txt --editable ".[train,dev]"
	OMP_NUM_THREADS=1 .venv/lowest/bin/pytest --numprocesses 2 --dist loadfile

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs the public data, Chromium, and R with lme4 and Amelia: see docs/performance.md.
benchmark: .venv/.all
	$(BIN)/python benchmarks/speed.py "$(OCT_PIPELINE_DATA)/exports/xml"
	$(BIN)/python benchmarks/archive.py --bscans 7 growth
	$(BIN)/python benchmarks/archive.py workers
	$(BIN)/python benchmarks/review.py
	$(BIN)/python benchmarks/verbs.py
	$(BIN)/python benchmarks/forecast.py
	$(BIN)/python benchmarks/trajectory.py
	$(BIN)/python benchmarks/classify.py
	$(BIN)/python benchmarks/libraries.py

# Installs nothing: it uses the torch that $(PYTHON) already has.
gpu:
	$(PYTHON) -m pytest -k cuda tests/test_inference.py tests/test_training.py
	$(PYTHON) benchmarks/gpu.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[train,dev]"
	touch $@ .venv/.base
