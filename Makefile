PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
# `make install NETWORKS=gpu` in a new environment takes TensorFlow's CUDA build.
NETWORKS ?= networks
OUT ?= runs/quick

INSTALLED := $(VENV)/.installed
# Tests run side by side, so each keeps to one thread.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m pytest

.PHONY: install run test test-slow lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	@$(VENV)/bin/python -c 'import sys; sys.exit(sys.version_info < (3, 14) and "topodask needs Python 3.14, and $(VENV) has an older one: delete that folder")'
	$(VENV)/bin/python -m pip install --constraint constraints.txt --editable '.[$(NETWORKS),dev,docs]'
	touch $@

run: $(INSTALLED)
	$(VENV)/bin/topodask run quick --out "$(OUT)"

test: $(INSTALLED)
	$(PYTEST) --numprocesses 2 --dist worksteal -m 'not slow'

test-slow: $(INSTALLED)
	$(PYTEST) --numprocesses 2 --dist loadgroup -m slow

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
