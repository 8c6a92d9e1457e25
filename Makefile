PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
DEMO := build/demo

.PHONY: install demo test lint test-install test-pinned bench

install: $(VENV)/installed

# Lava pins Python 3.10 and torch 2.3, and SpikingJelly brings torchvision. Neither needs to.
$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	$(BIN)/pip install --quiet -c constraints.txt --no-deps --ignore-requires-python \
		lava-nc lava-dl spikingjelly
	touch $@

demo: install
	$(BIN)/python examples/write_shapes.py $(DEMO)/shapes chair table airplane bottle
	$(BIN)/p2s-compile streamnet-modelnet40 --target loihi2 -o $(DEMO)/streamnet.p2s
	$(BIN)/p2s run $(DEMO)/streamnet.p2s $(DEMO)/shapes --backend lava
	$(BIN)/p2s run $(DEMO)/streamnet.p2s $(DEMO)/shapes --backend fast
	$(BIN)/p2s verify $(DEMO)/streamnet.p2s $(DEMO)/shapes
	$(BIN)/p2s profile $(DEMO)/streamnet.p2s $(DEMO)/shapes --html $(DEMO)/report.html

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile

test-install: install
	PYTHON=$(PYTHON) tests/install.sh

# Intel's own stack needs Python 3.10. Name another than python3.10 with PYTHON310.
test-pinned: install
	tests/pinned.sh

bench: install
	$(BIN)/pip install --quiet -c constraints.txt -e ".[bench]"
	$(BIN)/python -m benchmarks
