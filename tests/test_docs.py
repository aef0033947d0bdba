"""The manual's tables and examples agree with the code."""

import json
import os
import re
import shlex
import subprocess

import pytest

from gateway.dialects.dialect import Dialect, Form
from gateway.dialects.syntax import Syntax
from gateway.dialects.table import DIALECTS
from gateway.loading import Source
from gateway.settings import BackendSettings, ModelSettings, ServerSettings, StoreSettings
from tests.support.gateway import events_of
from tests.support.manual import ROOT, page
from tests.support.process import COMMAND
from tests.support.reading import read, tool
from tests.support.real import running
from tests.support.scripted import Reply, chunk, free_port, says

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def rows(name, heading):
    """The cells of the first table under a heading."""
    table = re.search(r"(?:^\|.*\n)+", page(name).partition(f"# {heading}\n")[2], re.MULTILINE)[0]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]


def example(name):
    return re.search(r"```yaml\n(.*?)```", page(name), re.DOTALL)[1]


def blocks(language):
    return [found for file in PAGES for found in re.findall(rf"```{language}\n(.*?)```", file.read_text(), re.DOTALL)]


def test_the_table_of_dialects_is_the_codes():
    assert rows("dialects", "Built-in dialects") == [
        [f"`{name}`", row.models, ", ".join(dict.fromkeys(form.codec for form in row.forms))]
        for name, row in DIALECTS.items()
    ]


@pytest.mark.parametrize(
    ("name", "heading", "section"),
    [
        ("configuration", "`backends`", BackendSettings),
        ("configuration", "`models`", ModelSettings),
        ("configuration", "`server`", ServerSettings),
        ("configuration", "`store`", StoreSettings),
        ("dialects", "Fields of a dialect", Dialect),
        ("dialects", "Fields of a form", Form),
    ],
)
def test_every_key_is_documented(name, heading, section):
    assert {key for row in rows(name, heading) for key in re.findall(r"\w+", row[0])} == section.model_fields.keys()


def test_the_examples_work(tmp_path):
    (file := tmp_path / "config.yaml").write_text(example("configuration") + example("dialects"))
    syntax = Syntax(Source(file).load().dialects["mine"])
    text = "<plan>Look.</plan>" + re.search(r"reads `(<use.*?)`", page("dialects"))[1]
    result = read(text, [tool("search", query="string")], syntax)
    assert (result.reasoning, result.calls) == ("Look.", [("search", {"query": "tides"})])


def test_every_link_leads_somewhere():
    for file in PAGES:
        for path, anchor in re.findall(
            r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", re.sub(r"`[^`\n]*`", "", file.read_text())
        ):
            headings = re.findall(r"^#+ (.*)", (file.parent / path if path else file).read_text(), re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                file,
                anchor,
            )


def test_every_target_and_module_that_a_page_names_exists():
    text = "".join(file.read_text() for file in PAGES)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|^|=\S+ )make ([\w-]+)", text, re.MULTILINE)) <= set(targets)
    for module in re.findall(r"python -m ((?:benchmarks|tests)[\w.]+)", text):
        assert (ROOT / f"{module.replace('.', '/')}.py").exists()
    assert not re.search(r"install ['\"]?callgate", text)


@pytest.mark.parametrize(
    "line", sorted({line for b in blocks("sh") for line in b.splitlines() if line.startswith("callgate ")})
)
def test_every_command_runs(scripted, tmp_path, line):
    engine, port = scripted(), free_port()
    engine.script = says('<tool_call>{"name": "get_weather", "arguments": {"city": "Paris"}}</tool_call>')
    config = {"backends": {"b": {"url": engine.url}}, "models": {"local": {"backend": "b"}}}
    for name in ("config.yaml", "FILE"):
        (tmp_path / name).write_text(json.dumps(config))
    (tmp_path / "request.json").write_text(re.search(r"-d '(.*?)'", (ROOT / "README.md").read_text(), re.DOTALL)[1])
    (tmp_path / "answer.txt").write_text("Hi.")
    line = re.sub(r"URL|http://127.0.0.1:11434", engine.url, line).replace("0.0.0.0", "127.0.0.1")
    command = [COMMAND, *shlex.split(line, comments=True)[1:]]
    if command[1] == "serve":
        with running(
            [*command, "--port", str(port)], f"http://127.0.0.1:{port}/readyz", tmp_path / "log", cwd=tmp_path
        ):
            assert "export OPENAI_BASE_URL" in (tmp_path / "log").read_text()
    else:
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert ("Error" in result.stderr, "Traceback" in result.stderr, "dialect" in result.stdout) == (
            False,
            False,
            True,
        )


def test_the_readmes_request_turns_its_broken_stream_into_its_repaired_one(scripted, serve):
    readme, engine = (ROOT / "README.md").read_text(), scripted()
    broken, repaired = (
        [json.loads(line) for line in b.splitlines()] for b in re.findall(r"```jsonl\n(.*?)```", readme, re.DOTALL)
    )
    engine.script = Reply([chunk(choice["delta"], choice.get("finish_reason")) for choice in broken])
    client = serve({"backends": {"b": {"url": engine.url}}, "models": {"local": {"backend": "b"}}})
    [command] = [block for block in blocks("sh") if block.startswith("curl")]
    command = command.replace("http://127.0.0.1:8400", client.url)
    text = subprocess.run(
        command, shell=True, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True, check=True
    ).stdout
    choices = [json.loads(event)["choices"][0] for event in events_of(re.sub(r"call_\w{24}", "call_8f2c", text))[1:-1]]
    assert [
        {key: value for key, value in c.items() if value is not None and key != "index"} for c in choices
    ] == repaired
