import subprocess

import pytest

from tests.support.manual import ROOT
from tests.support.real import server_program

DEPLOY = ROOT / "deploy"


@pytest.fixture
def tool(tmp_path):
    """Runs one of the programs that `make servers` installs, and gives its output."""

    def run(name, *arguments, given=None, **environment):
        command, environment = [server_program(name), *arguments], {"HOME": tmp_path} | environment
        result = subprocess.run(
            command, input=given, env=environment, cwd=DEPLOY, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
