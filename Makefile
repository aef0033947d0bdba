PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-full lint engines

# Options for the gateway or for pytest go in ARGS, as in: make run ARGS="--port 9000"
run: .venv/has-transformers
	$(BIN)/callgate serve --config config.yaml $(ARGS)

test: .venv/has-test
	$(BIN)/pytest $(ARGS)

test-full: .venv/has-test
	$(BIN)/pytest --full $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

engines: .venv/has-test
	tests/engines/install.sh .engines $(BIN)/python

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	touch $@
