"""TGI needs a GPU and a container, so its wire is replayed here, in each of the shapes that it has had."""

import json
import threading

import pytest

from tests.support.gateway import WEATHER
from tests.support.scripted import Reply, chunk, completion, event, says, whole

NATIVE = {"tool_mode": "native"}
OSLO = [("get_weather", {"city": "Oslo", "days": 2})]


def call_body(name, arguments, key="arguments", finish="eos_token"):
    return completion({"tool_calls": [{"id": 0, "function": {"name": name, key: arguments}}]}, finish)


def fragment(text, finish=None):
    call = {"index": 0, "id": "", "type": "function", "function": {"name": None, "arguments": text}}
    return chunk({"role": "assistant", "tool_calls": call}, finish)


def wrapped(text, finish="eos_token"):
    pieces = [fragment(text[at : at + 4]) for at in range(0, len(text), 4)]
    return Reply([*pieces, fragment("" if finish == "length" else "<|eot_id|>", finish)])


def unwrapped(name, *texts):
    calls = [
        {"index": 0, "id": "0", "function": {"name": None if n else name, "arguments": t}} for n, t in enumerate(texts)
    ]
    return Reply([*(chunk({"tool_calls": [call]}) for call in calls), event("[DONE]")])


def either(body, stream):
    return lambda request: stream if request["stream"] else body


WIRES = {
    "1.4.3": either(call_body("tools", OSLO[0][1], "parameters"), wrapped('{"function": {"city": "Oslo", "days": 2}}')),
    "2.0.4": either(call_body(*OSLO[0]), wrapped('{"function": {"_name": "get_weather", "city": "Oslo", "days": 2}}')),
    "2.3.1": either(
        call_body(*OSLO[0]), wrapped('{"function":{"city":"Oslo","_name":"get_weather","days":2}}', "stop")
    ),
    "3.0.1": either(
        call_body(*OSLO[0]), wrapped('{"function":{"_name":"get_weather","city":"Oslo","days":2}}', "stop")
    ),
    "3.3.6": either(
        call_body("get_weather", json.dumps(OSLO[0][1]), finish="stop"),
        unwrapped("get_weather", "{", ', "city"', ': "Oslo"', ', "days": 2}'),
    ),
}


@pytest.mark.parametrize("version", WIRES)
@pytest.mark.parametrize("stream", [False, True])
def test_every_wire_gives_the_same_call(pair, version, stream):
    engine, client = pair("tgi", version=version, model=NATIVE)
    engine.script = WIRES[version]
    answer = client.chat(stream=stream)
    assert (answer.calls, answer.content, answer.finish) == (OSLO, "", "tool_calls")
    assert answer.ids[0].startswith("call_")


def test_without_a_hold_a_call_streams_before_the_engine_has_finished(pair):
    engine, client = pair("tgi", version="2.0.4", model=NATIVE, server={"hold": 0})
    seen, timeouts = [threading.Event(), threading.Event()], []
    engine.script = Reply(
        [
            fragment('{"function": {"_name": "get_weather",'),
            lambda: timeouts.append(not seen[0].wait(10)),
            fragment(' "city": "Os'),
            lambda: timeouts.append(not seen[1].wait(10)),
            fragment('lo"}}'),
            fragment("</s>", "eos_token"),
        ]
    )
    deltas = []
    for piece in client.sdk.chat.completions.create(**client.body(stream=True)):
        deltas += [call for choice in piece.choices for call in choice.delta.tool_calls or ()]
        if deltas:
            seen["Os" in deltas[-1].function.arguments].set()
    first, *rest = deltas
    assert timeouts == [False, False]
    assert (first.id[:5], first.type, first.function.name, first.function.arguments) == (
        "call_",
        "function",
        "get_weather",
        "",
    )
    assert {(delta.index, delta.id, delta.function.name) for delta in rest} == {(0, None, None)}
    assert "".join(delta.function.arguments for delta in rest) == '{"city":"Oslo"}'


def test_its_own_tool_for_declining_becomes_text(pair):
    engine, client = pair("tgi", version="2.2.0", model=NATIVE)
    text = json.dumps({"function": {"_name": "notify_error", "error": 'Say "hi".\n'}})
    engine.script = either(call_body("notify_error", {"error": 'Say "hi".\n'}), wrapped(text))
    for stream in (False, True):
        answer = client.chat(stream=stream)
        assert (answer.content, answer.calls, answer.finish) == ('Say "hi".\n', [], "stop")


def test_a_stream_that_may_have_lost_an_argument_is_asked_for_again(pair):
    engine, client = pair("tgi", model=NATIVE)
    engine.script = either(call_body(*OSLO[0]), unwrapped("get_weather", "{", '"days": 2}'))
    assert client.chat(stream=True).calls == OSLO
    assert [request["stream"] for request in engine.requests] == [True, False]


def test_a_cut_off_call_is_length_in_both_forms(pair):
    engine, client = pair("tgi", version="2.3.1", model=NATIVE)
    refusal = whole({"error": "Tool error: EOF while parsing a string", "error_type": "tool_error"}, 422)
    engine.script = either(refusal, wrapped('{"function": {"_name": "get_weather", "city": "Os', "length"))
    answer = client.both()
    assert (answer.calls, answer.content, answer.finish) == ([], "", "length")


def test_by_default_tools_and_history_go_into_the_prompt(pair):
    engine, client = pair("tgi")
    engine.script = says('<tool_call>{"name": "get_time"}</tool_call><tool_call>{"name": "get_time"}</tool_call>')
    call = {"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
    history = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
    ]
    assert client.both(messages=history).calls == [("get_time", {})] * 2
    system, _, assistant, result = engine.sent["messages"]
    assert "tools" not in engine.sent
    assert json.dumps(WEATHER["function"], separators=(",", ":")) in system["content"]
    assert '{"name": "get_weather", "arguments": {"city": "Oslo"}}' in assistant["content"]
    assert (result["role"], result["content"].startswith("<tool_response>\nRain\n</tool_response>")) == ("user", True)


def test_sampling_values_that_it_refuses_are_rewritten(pair):
    engine, client = pair("tgi", version="2.0.1")
    answer = client.chat(tools=None, top_p=1, temperature=0, seed=-1, presence_penalty=0, stop=list("vwxyz"))
    assert (engine.sent["temperature"], engine.sent["seed"], engine.sent["stop"]) == (0.01, 2**64 - 1, list("vwxy"))
    assert engine.sent["max_tokens"] > 2000
    assert engine.sent.keys().isdisjoint({"top_p", "presence_penalty"})
    assert answer.headers["x-callgate-dropped"] == "presence_penalty"


def test_a_limit_that_does_not_fit_is_lowered_and_a_prompt_that_does_not_is_refused(pair):
    engine, client = pair("tgi")
    text = "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: {} `inputs` tokens and"
    engine.script = lambda body: (
        says("Hi.")(body) if body["max_tokens"] == 96 else whole({"error": text.format(4000)}, 422)
    )
    assert client.chat(max_tokens=32000).content == "Hi."
    engine.script = Reply([event({"error": {"message": text.format(5000), "http_status_code": 422}})])
    answer = client.chat(stream=True)
    assert (answer.status, answer.error["code"]) == (400, "context_length_exceeded")


def test_overload_inside_a_stream_is_a_429(pair):
    engine, client = pair("tgi")
    engine.script = Reply([event({"error": "Model is overloaded", "error_type": "overloaded"})])
    assert client.chat(stream=True).status == 429
