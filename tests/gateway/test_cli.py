import subprocess
import sys

import pytest
from click.testing import CliRunner

from gateway.cli import main
from tests.support.gateway import Client
from tests.support.process import COMMAND
from tests.support.real import running
from tests.support.scripted import free_port


def test_serve_needs_nothing_but_an_address(scripted, tmp_path):
    port, log = free_port(), tmp_path / "log"
    command = [COMMAND, "serve", "--upstream", scripted().url, "--port", str(port)]
    with (
        running(command, f"http://127.0.0.1:{port}/readyz", log, cwd=tmp_path),
        Client(f"http://127.0.0.1:{port}") as client,
    ):
        assert client.both(model="real").content == "Hi."
    assert f"Models: real\nexport OPENAI_BASE_URL=http://127.0.0.1:{port}/v1" in log.read_text()
    assert "Traceback" not in log.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--upstream URL"),
        (["--config", "gone.yaml"], "Cannot read gone.yaml"),
        (["--config", "a", "--upstream", "b"], "not both"),
        (["--upstream", "ftp://a"], "it must be an address"),
    ],
)
def test_a_mistake_ends_with_its_cause(monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["serve", *arguments])
    assert (type(result.exception), message in result.output) == (SystemExit, True)


def test_a_port_in_use_is_named(scripted):
    engine = scripted()
    result = CliRunner().invoke(main, ["serve", "--upstream", engine.url, "--port", str(engine.server_port)])
    assert (result.exit_code, f"port {engine.server_port}" in result.output) == (1, True)


def test_the_gateway_does_not_import_torch():
    code = "import sys, gateway.server; sys.exit('torch' in sys.modules or 'transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
