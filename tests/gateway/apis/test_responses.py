import json

import pytest

from tests.support.apis import flat, post_response, read_response
from tests.support.gateway import CLOCK, WEATHER
from tests.support.raw import means
from tests.support.scripted import DIE, Reply, chunk, completion, ending, says

IMAGE = "data:image/png;base64,AAAA"
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}}


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def space(name, *tools):
    return {"type": "namespace", "name": name, "description": f"About {name}.", "tools": list(tools)}


@pytest.mark.parametrize("stream", [False, True])
def test_a_custom_tool_gets_its_raw_input_and_the_model_sees_it_again(raw, stream):
    (route, client), text = raw(), '*** "Begin"\n\t\\ é 😀\n' * 40
    route.model = means(call("patch", input=text))
    [item] = read_response(post_response(client, stream=stream, tools=[PATCH]))["output"]
    assert (item["type"], item["name"], item["input"]) == ("custom_tool_call", "patch", text)
    assert "start: X" in route.prompt
    result = {"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "Applied."}
    post_response(client, tools=[PATCH], input=[{"role": "user", "content": "Go."}, item, result])
    assert json.dumps({"input": text}, ensure_ascii=False) in route.prompt.partition("Applied.")[0]


@pytest.mark.parametrize("arguments", [{"text": "12"}, {"input": "12", "more": 1}, {"input": "12x"}])
def test_a_custom_call_that_does_not_fit_is_an_error(pair, arguments):
    engine, client = pair()
    engine.script = says(call("patch", **arguments))
    digits = PATCH | {"format": {"type": "grammar", "syntax": "regex", "definition": r"\d+|none"}}
    assert post_response(client, tools=[digits]).status_code == 422


@pytest.mark.parametrize("stream", [False, True])
def test_namespaces_and_additional_tools_keep_their_names_apart(pair, stream):
    engine, client = pair()
    engine.script = says(call("b__get_time") + call("get_weather", city="Oslo") + call("get_time"))
    more = {"type": "additional_tools", "role": "developer", "tools": [space("b", flat(CLOCK), flat(WEATHER))]}
    fields = {"tools": [flat(CLOCK), {"type": "web_search"}], "input": [more, {"role": "user", "content": "Go."}]}
    output = read_response(response := post_response(client, stream=stream, **fields))["output"]
    assert [(item["name"], item.get("namespace")) for item in output] == [
        ("get_time", "b"),
        ("get_weather", "b"),
        ("get_time", None),
    ]
    assert (response.headers["x-callgate-dropped"], str(engine.sent).count("About b.")) == ("web_search", 1)
    choice = {"type": "function", "name": "get_time", "namespace": "b"}
    post_response(client, tools=fields["tools"], input=fields["input"] + output, tool_choice=choice)
    past = [past["function"]["name"] for past in engine.sent["messages"][1]["tool_calls"]]
    assert (past, engine.sent["tool_choice"]["function"]["name"]) == (
        ["b__get_time", "get_weather", "get_time"],
        past[0],
    )


def test_the_engine_gets_one_system_message_and_only_fields_of_its_own_api(pair):
    engine, client = pair()
    items = [{"role": role, "content": role} for role in ("developer", "system", "user", "developer")]
    fields = {"store": False, "include": [], "metadata": {"a": "b"}, "client_metadata": {}, "prompt_cache_key": "k"}
    response = post_response(
        client,
        instructions="First.",
        input=items,
        tools=[],
        reasoning={"effort": "low"},
        top_k=3,
        truncation="auto",
        **fields,
    )
    assert (read_response(response)["metadata"], response.headers["x-callgate-dropped"]) == ({"a": "b"}, "truncation")
    messages = [("system", "First.\n\ndeveloper\n\nsystem"), ("user", "user"), ("system", "developer")]
    assert [tuple(message.values()) for message in engine.sent.pop("messages")] == messages
    assert engine.sent == {"model": "real", "stream": False, "reasoning_effort": "low", "top_k": 3}


def test_an_image_in_a_result_follows_it_as_the_users(pair):
    engine, client = pair()
    calls = [{"type": "function_call", "call_id": name, "name": "get_time", "arguments": "{}"} for name in "ab"]
    outputs = [[{"type": "input_image", "image_url": IMAGE, "detail": "original"}], "Noon."]
    results = [{"type": "function_call_output", "call_id": n, "output": o} for n, o in zip("ab", outputs, strict=True)]
    read_response(post_response(client, input=[*calls, *results]))
    assert [message["role"] for message in engine.sent["messages"]] == ["assistant", "tool", "tool", "user"]
    assert engine.sent["messages"][-1]["content"] == [{"type": "image_url", "image_url": {"url": IMAGE}}]


def test_reasoning_comes_back_from_its_encrypted_content_alone(pair):
    engine, client = pair()
    engine.script = says("<think>Grüße.</think>Hi.")
    thought, said = read_response(post_response(client, include=["reasoning.encrypted_content"]))["output"]
    post_response(client, input=[thought | {"content": None}, said, {"role": "user", "content": "And?"}])
    assert engine.sent["messages"][0] == {"role": "assistant", "content": "Hi.", "reasoning_content": "Grüße."}


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_answer_is_incomplete(pair, stream):
    engine, client = pair()
    engine.script = says("Once upon", "length")
    final = read_response(post_response(client, stream=stream))
    assert (final["status"], final["output"][0]["status"]) == ("incomplete", "incomplete")
    assert final["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_call_that_breaks_off_fails_the_response_and_is_never_done(pair):
    engine, client = pair()
    engine.script = Reply([chunk({"content": "Now " + call("get_weather", city="x" * 400)[:-30]}), DIE])
    final = read_response(response := post_response(client, stream=True))
    assert (final["status"], [item["type"] for item in final["output"]]) == ("failed", ["message"])
    assert ("arguments.delta" in response.text, "arguments.done" in response.text) == (True, False)
    assert client.http.get(f"/v1/responses/{final['id']}").status_code == 404


def test_logprobs_and_a_missing_usage(pair):
    engine, client = pair()
    token = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105], "top_logprobs": []}
    engine.script = Reply([chunk({"content": "Hi"}, logprobs={"content": [token]}), ending()[0]])
    for stream in (False, True):
        final = read_response(post_response(client, stream=stream, include=["message.output_text.logprobs"]))
        assert final["output"][0]["content"][0]["logprobs"] == [token]
        assert (final["usage"]["input_tokens"] > 20, final["usage"]["output_tokens"]) == (True, 1)
    engine.script = completion({"content": ""}, spent=1)
    assert client.sdk.responses.create(model="m", input="Hm.").output[0].content[0].text == ""


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": []}, "input"),
        ({"input": [{"role": "robot", "content": "a"}]}, "input[0].role"),
        ({"input": [{"type": "compaction", "encrypted_content": "a"}]}, "input[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}, "input[0].content[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "http://a/b"}]}]}, "messages"),
        ({"tools": [{"type": "function", "function": {"name": "a"}}]}, "tools[0].name"),
        ({"tools": [flat(CLOCK), flat(CLOCK) | {"description": "Another."}]}, "tools"),
        ({"tools": [space("a", space("b"))]}, "tools[0].tools[0]"),
        ({"tool_choice": {"type": "web_search_preview"}}, "tool_choice"),
        ({"tool_choice": {"type": "function", "name": "other"}}, "tool_choice"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
    ],
)
def test_a_bad_request_names_its_field(pair, fields, param):
    engine, client = pair()
    response = post_response(client, **fields)
    assert (response.status_code, response.json()["error"]["param"], engine.requests) == (400, param, [])
