"""Starts real engines on loopback, with the small model that `make engines` builds."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.scripted import free_port

TESTS = Path(__file__).parents[1]
TEMPLATES = TESTS / "engines"
ENGINES = Path(os.environ.get("CALLGATE_ENGINES") or TESTS.parent / ".engines")
WEIGHTS = ENGINES / "model.gguf"
# An engine's threads spin while they wait for each other. Two engines that share the cores then take seconds a token.
THREADS = "1" if "PYTEST_XDIST_WORKER" in os.environ else str(min(os.cpu_count(), 2))
HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _installed(program):
    if not ((ENGINES / program).exists() and WEIGHTS.exists()):
        pytest.skip(f"{Path(program).name} is not installed. Run: make engines")
    return ENGINES / program


def server_program(name):
    if not (program := ENGINES / "servers/bin" / name).exists():
        pytest.skip(f"{name} is not installed. Run: make servers")
    return program


def wait_for(url, process, log, verify, seconds=120):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(url, trust_env=False, verify=verify).status_code == 200:
                return
        time.sleep(0.1)
    pytest.fail(f"{url} did not come up:\n{log.read_text(errors='replace')[-3000:]}")


@contextmanager
def running(command, ready_url, log, verify=False, **options):
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:
        try:
            wait_for(ready_url, process, log, verify)
            yield process
        finally:
            process.terminate()


@contextmanager
def valkey(port, *flags):
    command = [server_program("valkey-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", "", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("Ready to accept" in line for line in process.stdout)
            yield process
        finally:
            process.kill()


@contextmanager
def llama_server_process(folder, *flags):
    port = free_port()
    command = [_installed("llama/bin/llama-server"), "--offline", "--no-ui", "--host", "127.0.0.1", "--port", str(port)]
    command += ["-m", WEIGHTS, "-a", "small", "-c", "2048", "-t", THREADS, "--cache-ram", "512", "--metrics", *flags]
    with running(command, f"http://127.0.0.1:{port}/health", folder / f"llama-{port}.log") as process:
        yield f"http://127.0.0.1:{port}", process


@contextmanager
def ollama(folder, templates, context=2048):
    """`templates`: for each model to create, its Go template, or None for the one that Ollama chooses."""
    program, host = _installed("ollama/bin/ollama"), f"127.0.0.1:{free_port()}"
    environment = {"PATH": os.environ["PATH"], "HOME": folder, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    environment["OLLAMA_DEBUG"] = "1"  # Only then does its log show how much of a prompt was cached.
    with running([program, "serve"], f"http://{host}/api/version", folder / "ollama.log", env=environment):
        for name, template in templates.items():
            lines = [f"FROM {WEIGHTS}", f"PARAMETER num_thread {THREADS}", f"PARAMETER num_ctx {context}"]
            lines += [f'TEMPLATE """{(TEMPLATES / template).read_text()}"""'] if template else []
            (file := folder / f"{name}.modelfile").write_text("\n".join(lines))
            subprocess.run([program, "create", name, "-f", file], env=environment, check=True, capture_output=True)
        yield f"http://{host}"
