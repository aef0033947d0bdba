import json

import pytest
from click.testing import CliRunner

from gateway.cli import main
from tests.support.apis import anthropic_tool, flat
from tests.support.gateway import WEATHER, strict

HELLO = [{"role": "user", "content": "Hello."}]


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, content in files.items():
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8-sig")
        result = CliRunner().invoke(main, ["explain", *map(str, arguments), *files])
        assert type(result.exception) in (SystemExit, type(None)), result.exception
        return result

    return run


@pytest.mark.parametrize("kind", ["llamacpp", "ollama", "tgi"])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("chat/completions", {"messages": HELLO, "tools": [WEATHER], "tool_choice": "required", "grammar": "x"}),
        ("responses", {"input": "Hello.", "tools": [flat(WEATHER), {"type": "web_search"}]}),
        ("messages", {"messages": HELLO, "tools": [anthropic_tool(WEATHER)], "max_tokens": 9}),
    ],
)
def test_it_prints_exactly_what_the_engine_gets_and_runs_no_model(raw, explain, kind, path, body):
    route, client = raw(kind, backend={"api_key": "engine-key"})
    text = explain("--config", client.file, request=body | {"model": "m"}).output
    assert (route.asked, "engine-key" in text, f"this {path.partition('/')[0]} request" in text) == ([], False, True)
    client.http.post(f"/v1/{path}", json=body | {"model": "m"})
    shown, _, prompt = text.partition("would get POST")[2].partition("\n")[2].partition("\n\nIts prompt, as text\n")
    assert (json.loads(shown), prompt) == (route.asked[0].body, route.asked[0].prompt + "\n")
    assert ("dropped" in text) == (path != "messages")


def test_it_prints_the_calls_of_a_text_and_each_repair(explain):
    call = {"name": "get_weather", "arguments": {"city": "Oslo", "days": "3"}}
    text = f"<think>Hm.</think>So:\x1b[2J<tool_call>{call}</tool_call>"
    alone, typed = explain(text=text).output, explain(text=text, request={"messages": HELLO, "tools": [WEATHER]}).output
    assert ('{"city":"Oslo","days":"3"}' in alone, alone.count("repaired"), "\x1b" in alone) == (True, 1, False)
    assert ('{"city":"Oslo","days":3}' in typed, typed.count("repaired"), "reasoning  'Hm.'" in typed) == (
        True,
        2,
        True,
    )
    assert '{"a":1}' in explain("--dialect", "pythonic", text="[look(a=1)]").output


def test_it_says_why_something_is_no_call(explain):
    request = {"messages": HELLO, "tools": [strict("lamp", on={"type": "boolean"})]}
    for call, cause in (
        ('"lamp", "arguments": {"on": 7}', "breaks its strict schema"),
        ('"lamp", "arguments": {"on": 2 * 3}', "its arguments cannot"),
        ('"other", "arguments": {}', "no call"),
    ):
        assert cause in explain(text=f'<tool_call>{{"name": {call}}}</tool_call>', request=request).output


@pytest.mark.parametrize(
    ("arguments", "files", "cause"),
    [
        (["gone.json"], {}, "gone.json"),
        ([], {"request": {"model": "m", "messages": HELLO}}, "--upstream"),
        ([], {"request": {"model": "m", "messages": []}}, "'messages'"),
        ([], {"request": '{"messages": [{"role": "user",}]}'}, "not valid JSON"),
        (["--dialect", "klingon"], {"text": "Hi."}, "Choose from hermes"),
    ],
)
def test_a_mistake_names_its_cause(explain, arguments, files, cause):
    result = explain(*arguments, **files)
    assert (result.exit_code > 0, cause in result.output) == (True, True)
