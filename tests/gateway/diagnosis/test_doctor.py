import json
import re

import pytest
from click.testing import CliRunner

from gateway.cli import main
from gateway.diagnosis.replies import read_reply
from tests.support.scripted import Reply, chunk, event, free_port, usage, whole


def model_text(body):
    """A model that does what it is asked."""
    question, last = str(body["messages"]), body["messages"][-1]
    if last["role"] == "tool" or "tools" not in body or body.get("tool_choice") == "none":
        return last["content"][:50], []
    if "lamp" in question:
        return "", [("set_lamp", {"colour": "red"})]
    name = body["tool_choice"]["function"]["name"] if isinstance(body.get("tool_choice"), dict) else "get_weather"
    return "", [(name, {"city": city}) for city in ("Paris", "Tokyo") if city in question]


def engine_script(*, parses=True, model=model_text, sees=lambda body: body):
    def script(body):
        text, calls = model(body := sees(body))
        message, finish = {"content": text}, "tool_calls" if calls and parses else "stop"
        for index, (name, arguments) in enumerate(calls):
            function = {"name": name, "arguments": json.dumps(arguments)}
            if parses:
                message.setdefault("tool_calls", []).append({"index": index, "id": f"c{index}", "function": function})
            else:
                message["content"] += f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"
        counted = {"usage": usage(len(str([body["messages"], body.get("tools")]).split()))}
        if body.get("stream"):
            return Reply([chunk(message, finish), event(counted), event("[DONE]")])
        return whole({"choices": [{"message": message, "finish_reason": finish}], **counted})

    return script


def doctor(*arguments):
    result = CliRunner().invoke(main, ["doctor", *arguments])
    assert type(result.exception) in (SystemExit, type(None)), result.exception
    return result


def verdicts(result, side):
    return {row["check"]: row[side] for row in json.loads(result.stdout)["models"][0]["checks"]}


def failed(result, side):
    return {
        check: verdict["outcome"] for check, verdict in verdicts(result, side).items() if verdict["outcome"] != "ok"
    }


def test_a_sound_engine_passes_on_both_sides(scripted):
    (engine := scripted()).script = engine_script()
    result = doctor("--upstream", engine.url, "--json")
    assert (result.exit_code, failed(result, "alone"), failed(result, "through")) == (0, {}, {})
    assert "[18/18] through callgate: a long prompt" in result.stderr


def test_calls_left_in_the_text_are_a_fault_that_the_gateway_mends(scripted):
    (engine := scripted()).script = engine_script(parses=False)
    result = doctor("--upstream", engine.url)
    assert result.exit_code == 0
    assert re.search(r"a call +FAULT +ok\n", result.stdout)
    assert ("left in the text" in result.stdout, "OPENAI_BASE_URL" in result.stdout) == (True, True)
    assert max(map(len, result.output.splitlines())) <= 80


def test_a_dialect_that_is_not_recognised_is_suggested(scripted):
    (engine := scripted()).script = engine_script(model=lambda _: ('[get_weather(city="Paris")]', []))
    result = doctor("--upstream", engine.url)
    assert (result.exit_code, "> Set `dialect: " in result.stdout) == (1, True)


def test_a_model_that_never_calls_is_told_from_an_engine_that_drops_things(scripted):
    (engine := scripted()).script = engine_script(model=lambda _: ("No.", []))
    result = doctor("--upstream", engine.url, "--json")
    assert (result.exit_code, set(failed(result, "through").values()), failed(result, "alone")["a call"]) == (
        3,
        {"model"},
        "model",
    )
    assert verdicts(result, "alone")["tool_choice: required"]["detail"] == "it ignores tool_choice"

    def lossy(body):
        return {
            "messages": [{"role": "user", "content": body["messages"][0]["content"][:999]}],
            "stream": body.get("stream"),
        }

    engine.script = engine_script(sees=lossy)
    alone = verdicts(result := doctor("--upstream", engine.url, "--json"), "alone")
    assert (result.exit_code, alone["a call"]["detail"]) == (1, "the tools never reach the model")
    assert ("never reaches" in alone["a tool result"]["detail"], "in silence" in alone["a long prompt"]["detail"]) == (
        True,
        True,
    )


@pytest.mark.parametrize(
    ("calls", "breach"),
    [
        ({"index": 0, "id": "a", "function": {"name": "f", "arguments": "{}"}}, "no list"),
        ([{"id": "a", "function": {"name": "f", "arguments": "{}"}}], "no index"),
        ([{"index": 0, "function": {"name": "f", "arguments": "{}"}}], "no id"),
        ([{"index": 0, "id": "a", "function": {"name": "f", "arguments": {"a": 1}}}], "not a string"),
        ([{"index": 0, "id": "a", "function": {"name": "f", "arguments": "{'a'"}}], "no JSON object"),
        ([{"index": 0, "id": "a", "function": {"name": "f", "arguments": "{}"}}], "end with the reason 'stop'"),
        ([7], "shape"),
    ],
)
def test_each_breach_of_the_protocol_is_named(calls, breach):
    assert breach in read_reply([{"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}]}]).breaches[0]


def test_each_backend_of_a_model_is_examined_and_mistakes_name_their_cause(scripted, tmp_path):
    ollama, down = scripted("ollama"), f"127.0.0.1:{free_port()}"
    del ollama.routes["/api/show"]
    backends = {"a": {"type": "ollama", "url": ollama.url}, "b": {"url": down}}
    config = {"backends": backends, "models": {"m": {"backend": "a", "model": "qwen", "fallbacks": ["b"]}}}
    (file := tmp_path / "config.yaml").write_text(json.dumps(config | {"server": {"host": "0.0.0.0"}}))
    result = doctor("--config", str(file), "--json")
    first, second = (model["error"] for model in json.loads(result.stdout)["models"])
    assert (result.exit_code, "ollama pull qwen" in first, down in second) == (1, True, True)
    for arguments, cause in ((["--upstream", down], down), (["--config", str(file), "other"], "The models are: m")):
        result = doctor(*arguments)
        assert (result.exit_code, cause in result.output) == (1, True)


@pytest.mark.parametrize(("name", "model"), [("llamacpp-plain", "small"), ("ollama-plain", "ollama-plain:latest")])
def test_it_shows_the_difference_on_a_real_engine(lab, monkeypatch, name, model):
    """With a few of the checks and short answers, since this model is slow and rambles."""
    from gateway.diagnosis.checks import CHECKS

    monkeypatch.setattr("gateway.diagnosis.doctor._MAX_TOKENS", 50)
    for check in CHECKS.keys() - {"tool_choice: named", "strict"}:
        monkeypatch.delitem(CHECKS, check)
    result = doctor("--upstream", lab.url(name), "--json", model)
    facts = json.loads(result.stdout)["models"][0]["facts"]
    assert (set(failed(result, "alone").values()), failed(result, "through"), result.exit_code) == ({"fault"}, {}, 0)
    assert re.fullmatch(r"(llama-server|Ollama) \S+", facts["engine"]["value"])
    assert (facts["route"]["value"], "no place for tools" in facts["template"]["reason"]) == ("raw", True)
