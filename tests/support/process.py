"""The gateway as its users run it: the command, in a process of its own."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.gateway import Client
from tests.support.real import running
from tests.support.scripted import free_port

COMMAND = Path(sys.executable).with_name("callgate")


def config_for(engine, kind="openai", **sections):
    return {"backends": {"lab": {"type": kind, "url": engine.url}}, "models": {"m": {"backend": "lab"}}} | sections


@contextmanager
def launched(config, folder, *flags, **options):
    """A client, which also has the `process`, its config `file` and its `log`. `config` may be a file already."""
    port = free_port()
    file, log = config if isinstance(config, Path) else folder / f"{port}.yaml", folder / f"{port}.log"
    if file is not config:
        file.write_text(json.dumps(config))
    command, url = [COMMAND, "serve", "--config", file, "--port", str(port), *flags], f"http://127.0.0.1:{port}"
    with running(command, f"{url}/healthz", log, **options) as process, Client(url) as client:
        client.process, client.file, client.log = process, file, log
        yield client
    assert "Traceback" not in log.read_text()
