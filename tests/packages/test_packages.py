"""The wheel, the source archive and a git URL each install outside the checkout, and serve a call."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.gateway import CLOCK, Client, named
from tests.support.manual import ROOT
from tests.support.real import running
from tests.support.scripted import free_port, says
from tests.support.tiny import save_tiny_model

UV = Path(sys.executable).with_name("uv")
# So that a build of torch which pip finds on the machine is taken here too.
ENVIRONMENT = os.environ | {"UV_FIND_LINKS": ",".join(os.environ.get("PIP_FIND_LINKS", "").split())}


def run(*command, **options):
    subprocess.run(command, check=True, env=ENVIRONMENT, **options)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    shutil.copytree(ROOT, copy := folder / "copy", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run(
        UV, "build", "-q", "--python", sys.executable, "--out-dir", folder, copy
    )  # The wheel is built from the archive.
    for arguments in ("init -q", "add .", "-c user.name=test -c user.email=test commit -qm Test"):
        run("git", *arguments.split(), cwd=copy)
    wheel, archive = next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))
    return {"wheel": wheel.as_uri(), "archive": archive.as_uri(), "git": f"git+{copy.as_uri()}"}


@pytest.mark.parametrize("extra", ["", "[transformers]"])
@pytest.mark.parametrize("kind", ["wheel", "archive", "git"])
def test_it_installs_and_serves_beside_a_users_folders_of_its_own_names(sources, scripted, tmp_path, kind, extra):
    venv, port = tmp_path / "venv", free_port()
    run(UV, "venv", "-q", "--python", sys.executable, venv)
    torch = [f"torch=={version('torch')}"] if extra else []
    run(UV, "pip", "install", "-q", "--python", venv, f"callgate{extra} @ {sources[kind]}", *torch, cwd=tmp_path)
    assert bool(list(venv.glob("lib/*/site-packages/torch"))) == bool(extra)
    assert list(venv.glob("lib/*/site-packages/callgate-*/licenses/LICENSE"))
    for name in ("gateway", "backends"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('Shadowed.')")
    (engine := scripted()).script = says('<tool_call>{"name": "get_time"}</tool_call>')
    backend = {"type": "transformers", "threads": 1} if extra else {"url": engine.url}
    model = {"backend": "b", "model": str(save_tiny_model(tmp_path / "tiny")) if extra else "real"}
    config = {"backends": {"b": backend}, "models": {"m": model}, "server": {"workers": 1 if extra else 2}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    command, url = [venv / "bin/callgate", "serve", "--port", str(port)], f"http://127.0.0.1:{port}"
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path)}}
    with running(command, f"{url}/readyz", tmp_path / "log", **options), Client(url) as client:
        assert client.chat(tool_choice=named(CLOCK), max_tokens=60, temperature=0).calls == [("get_time", {})]
    if not extra:
        (tmp_path / "config.yaml").write_text(
            json.dumps({"backends": {"b": {"type": "transformers"}}, "models": {"m": model}})
        )
        result = subprocess.run(
            [venv / "bin/python", "-m", "callgate", "doctor"], capture_output=True, text=True, check=False, **options
        )
        assert (result.returncode, "[transformers]" in result.stderr, "Traceback" in result.stderr) == (1, True, False)
