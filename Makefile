PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test benchmark

demo: .venv/installed
	$(BIN)/cellgym demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist worksteal

benchmark: .venv/installed .venv-peers/installed
	$(BIN)/python scripts/benchmark.py --data $(DATA) --peers .venv-peers/bin/python $(OPTIONS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[test]"
	touch $@

.venv-peers/installed: scripts/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r scripts/peers/requirements.txt
	.venv-peers/bin/pip install --quiet --no-deps velovae==0.1.2  # it pins a tqdm that is too old
	touch $@
