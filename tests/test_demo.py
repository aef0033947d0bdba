import subprocess
import sys

from tests.support.manual import ROOT
from tests.support.raw import means
from tests.support.scripted import free_port


def demo(url, folder):
    environment = {"OPENAI_BASE_URL": f"{url}/v1"}
    command = [sys.executable, ROOT / "examples/agent.py"]
    return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, check=False)


def test_the_demo_runs_its_tools_and_prints_their_calls(raw, tmp_path):
    route, client = raw()
    (work := tmp_path / "work").mkdir()
    (work / "README.md").write_text("a\nb\nc\n")
    calls = [
        ("list_files", "{}"),
        ("count_lines", '{"name": "../template.jinja"}'),
        ("count_lines", '{"name": "README.md"}'),
    ]
    turns = [
        *(f'<tool_call>\n{{"name": "{name}", "arguments": {given}}}\n</tool_call>' for name, given in calls),
        "Three.",
    ]
    route.model = lambda asked: means(turns[asked.prompt.count("<tool_response>")])(asked)
    assert [line for line in demo(client.url, work).stdout.splitlines() if line] == [
        "-> list_files {}",
        "<- README.md",
        '-> count_lines {"name":"../template.jinja"}',
        "<- Error: That is outside the current folder.",
        '-> count_lines {"name":"README.md"}',
        "<- README.md has 3 lines.",
        "Three.",
    ]


def test_without_a_gateway_it_says_so(tmp_path):
    result = demo(f"http://127.0.0.1:{free_port()}", tmp_path)
    assert (result.returncode, "Is callgate running" in result.stderr, "Traceback" in result.stderr) == (1, True, False)
