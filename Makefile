PYTHON ?= python3
BIN := .venv/bin
SERVERS := valkey-server=9.1 kubernetes-server=1.34 kubernetes-client=1.34 etcd kubernetes-helm=4 prometheus docker-compose

.PHONY: run demo test test-full test-clients test-packages lint engines servers

# Options for the gateway or for pytest go in ARGS, as in: make run ARGS="--port 9000"
run: .venv/has-transformers
	$(BIN)/callgate serve --config config.yaml $(ARGS)

demo: .venv/has-demo
	$(BIN)/python examples/agent.py $(ARGS)

test: .venv/has-test
	$(BIN)/pytest $(ARGS)

test-full: .venv/has-test
	$(BIN)/pytest --full $(ARGS)

test-clients: .clients/installed
	$(BIN)/pytest tests/clients $(ARGS)

test-packages: .venv/has-test
	$(BIN)/pytest tests/packages $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

engines: .venv/has-test
	tests/engines/install.sh .engines $(BIN)/python

servers: .engines/servers/bin/helm

.engines/servers/bin/helm:
	micromamba create -qy -p .engines/servers -c conda-forge $(SERVERS)

.clients/installed: tests/clients/requirements.txt tests/clients/package.json | .venv/has-test
	tests/clients/install.sh .clients $(BIN)/uv
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	touch $@
