"""The gateway as its users run it: the command, in a process of its own."""

import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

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


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not come about."
        time.sleep(0.02)


def metric(client, name, **labels):
    """The sum of the samples that have these labels."""
    page = client.http.get("/metrics", headers={"connection": "close"}).text
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and sample.labels.items() >= labels.items())
