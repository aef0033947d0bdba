"""The Dockerfile's steps, replayed without a container engine, and the compose file."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.gateway import Client
from tests.support.manual import ROOT
from tests.support.real import running
from tests.support.scripted import free_port

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


def steps(stage):
    return re.findall(r"^([A-Z]+) (.*)", DOCKERFILE.partition(f" AS {stage}\n")[2].partition("\nFROM")[0], re.MULTILINE)


def test_the_install_steps_give_a_gateway_that_runs_without_root(scripted, stack, tool):
    if not shutil.which("micromamba"):
        pytest.skip("The base image's Python comes from conda-forge: install micromamba.")
    root, runtime = Path(stack.enter_context(tempfile.TemporaryDirectory())), dict(steps("runtime"))
    root.chmod(0o777)
    version = re.search(r"FROM python:([\d.]+)", DOCKERFILE)[1]
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", root / "base", "-c", "conda-forge", f"python={version}"], check=True
    )
    # Only what pip needs to reach its index is kept of the environment.
    environment = {
        name: value for name, value in os.environ.items() if re.search("^PIP_|CERT|CA_BUNDLE|(?i:_proxy)", name)
    }
    environment |= {"PATH": f"{root}/opt/callgate/bin:{root}/base/bin:{os.defpath}", "HOME": str(root)}
    user = (
        {"user": int(runtime["USER"]), "group": int(runtime["USER"]), "extra_groups": []} if os.geteuid() == 0 else {}
    )
    (source := root / "src").mkdir()
    for instruction, line in steps("build"):
        if instruction == "COPY":
            *names, target = line.split()
            for name in names:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
        elif instruction == "RUN":
            subprocess.run(
                line.replace("/opt/", f"{root}/opt/"), shell=True, cwd=source, env=environment, check=True, **user
            )
    shutil.rmtree(source)
    assert not list(root.glob("opt/callgate/lib/*/site-packages/torch"))

    engine = scripted()
    (root / "config.yaml").write_text(json.dumps({"backends": {"b": {"url": engine.url}}}))
    composed = json.loads(tool("docker-compose", "config", "--format=json", CALLGATE_API_KEYS="client-key"))
    service = composed["services"]["callgate"]
    assert Path(service["build"]["context"], service["build"]["dockerfile"]).samefile(ROOT / "deploy/Dockerfile")
    for arguments in (json.loads(runtime["CMD"]), service["command"]):
        line = json.dumps([*json.loads(runtime["ENTRYPOINT"]), *arguments, "--port", str(port := free_port())])
        line = line.replace("/etc/callgate", str(root)).replace("http://ollama:11434", engine.url)
        command, url = json.loads(line.replace("0.0.0.0", "127.0.0.1")), f"http://127.0.0.1:{port}"
        options = {"env": environment | service["environment"], "cwd": root, **user}
        with running(command, f"{url}/readyz", root / "log", **options), Client(url) as client:
            assert client.sdk.responses.create(model="real", input="Hello.").output_text == "Hi."
            assert client.chat(model="real").status == 401
