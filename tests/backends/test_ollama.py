import json

import pytest

from tests.support.scripted import Reply, whole


def line(message=None, **fields):
    return (
        json.dumps({"message": {"role": "assistant", "content": ""} | (message or {}), "done": False} | fields).encode()
        + b"\n"
    )


def done(message=None, spent=7):
    return line(message, done=True, done_reason="stop", prompt_eval_count=11, eval_count=spent)


def test_calls_and_thinking_are_translated_with_numbers_intact(pair):
    engine, client = pair("ollama")
    call = b'{"function": {"name": "get_weather", "arguments": {"city": "Oslo", "days": 123456789012345678901234}}}'
    engine.script = Reply([line({"thinking": "Hm."}), b'{"message": {"tool_calls": [%b]}}\n' % call, done()])
    answer = client.both()
    assert answer.texts == [["get_weather", '{"city":"Oslo","days":123456789012345678901234}']]
    assert (answer.reasoning, answer.finish, answer.usage) == ("Hm.", "tool_calls", (11, 7))


def test_the_request_is_rewritten_for_its_native_api(pair):
    engine, client = pair("ollama", model={"defaults": {"options": {"num_ctx": 9000}}})
    engine.script = Reply([done({"content": "Hi."})])
    engine.routes["/api/show"]["capabilities"] += ["vision", "thinking"]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "See."}, image]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": ""}}]},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "Done."}]},
    ]
    schema = {
        "properties": {"n": {"$ref": "#/$defs/N"}, "any": True},
        "$defs": {"N": {"type": "integer", "maximum": 9}},
    }
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    answer = client.chat(
        messages=messages, tools=tools, max_tokens=5, top_k=3, reasoning_effort="none", options={"num_ctx": 1}
    )
    sent = engine.sent
    assert sent["messages"] == [
        {"role": "user", "content": "See.", "images": ["AAAA"]},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {}}}]},
        {"role": "tool", "content": "Done.", "tool_name": "f", "tool_call_id": "1"},
    ]
    properties = sent["tools"][0]["function"]["parameters"]["properties"]
    assert properties == {"n": {"type": "integer", "description": '{"maximum":9}'}, "any": {}}
    assert sent["options"] == {"num_predict": 5, "top_k": 3, "num_ctx": 9000, "repeat_penalty": 1}
    assert (sent["think"], sent["truncate"], answer.headers["x-callgate-dropped"]) == (False, False, "options")


@pytest.mark.parametrize(
    ("parameters", "fields", "expected"),
    [("top_k 20", {}, 1), ("top_k 20\nrepeat_penalty     1.05", {}, None), ("", {"repetition_penalty": 1.2}, 1.2)],
)
def test_repetition_is_penalised_only_if_the_modelfile_or_the_client_asks(pair, parameters, fields, expected):
    engine, client = pair("ollama")
    engine.routes["/api/show"]["parameters"] = parameters
    client.chat(**fields)
    assert engine.sent["options"].get("repeat_penalty") == expected


def test_tools_are_withheld_under_none_and_its_own_stops_are_kept(pair):
    engine, client = pair("ollama")
    engine.script = Reply([done({"content": "Hi."})])
    client.chat(tool_choice="none", stop="END")
    assert ("tools" in engine.sent, engine.sent["options"]["stop"]) == (False, ["END", "<|im_end|>"])


def test_a_model_that_refuses_tools_moves_to_our_prompt_for_good(pair):
    engine, client = pair("ollama")
    call = Reply([done({"content": '<tool_call>{"name": "get_time", "arguments": {}}</tool_call>'})])
    engine.script = lambda body: whole({"error": "real does not support tools"}, 400) if "tools" in body else call
    assert client.both().calls == [("get_time", {})]
    assert ["tools" in request for request in engine.requests] == [True, False, False]


def test_an_answer_that_it_swallowed_or_never_finished_is_an_error(pair):
    engine, client = pair("ollama")
    engine.script = Reply([done(spent=25)])
    assert client.both().status == 502
    engine.script = Reply([line({"content": "a a a"})])
    assert "without `done`" in client.chat(stream=True).error["message"]


def test_a_model_that_is_not_pulled_says_how_to_get_it(pair):
    engine, client = pair("ollama")
    del engine.routes["/api/show"]
    answer = client.chat()
    assert (answer.status, "ollama pull real" in answer.error["message"]) == (404, True)
