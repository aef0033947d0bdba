import os
import subprocess

import pytest

from tests.support.manual import ROOT

INSTALLED = ROOT / ".clients"


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work").mkdir()
    return folder


@pytest.fixture
def run(tmp_path, work):
    """Runs an installed program with an empty home folder, and with none of the user's environment."""

    def start(program, *arguments, **environment):
        environment |= {"HOME": tmp_path, "PATH": f"{INSTALLED / 'node/bin'}:{os.defpath}", "OPENAI_API_KEY": "unused"}
        options = {"env": environment, "cwd": work, "stdin": subprocess.DEVNULL, "timeout": 120}
        return subprocess.run([INSTALLED / program, *arguments], capture_output=True, text=True, check=False, **options)

    return start
