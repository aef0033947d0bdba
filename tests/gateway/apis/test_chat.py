import json
import time

import pytest

from tests.support.gateway import CLOCK, WEATHER, events_of
from tests.support.scripted import Reply, chunk, ending, says

CALL = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'
USER = {"role": "user", "content": "Hi."}


def past(arguments):
    return [USER, {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": arguments}}]}]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot"}]}, "messages[0].role"),
        ({"messages": [USER, {"content": "x"}]}, "messages[1].role"),
        ({"messages": [{"role": "user", "content": [{"text": "x"}]}]}, "messages[0].content[0].type"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "messages[0].content[0]"),
        ({"tools": [{"type": "custom", "function": {"name": "f"}}]}, "tools[0].type"),
        ({"tools": [{"function": {"name": "two words"}}]}, "tools[0].function.name"),
        ({"tools": [WEATHER, {"function": {"name": "get_weather"}}]}, "tools[1]"),
        ({"tool_choice": {"type": "function", "function": {"name": "ghost"}}}, "tool_choice"),
        ({"tool_choice": "required", "tools": []}, "tool_choice"),
        ({"tool_choice": "sometimes"}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": 129}, "n"),
        ({"model": None}, "model"),
    ],
)
def test_a_bad_request_names_its_field(pair, fields, param):
    engine, client = pair()
    answer = client.chat(**fields)
    assert (answer.status, answer.error["param"], answer.error["type"]) == (400, param, "invalid_request_error")
    assert engine.requests == []


def test_a_body_that_cannot_be_read_is_refused(pair):
    _, client = pair(server={"max_body_mb": 0.1})
    deep = json.dumps(client.body(extra="DEEP")).replace('"DEEP"', "[" * 400 + "]" * 400)
    for body, status in (
        ("{", 400),
        ("[]", 400),
        (b"\xff", 400),
        ("[" * 50_000, 400),
        (deep, 400),
        (" " * 200_000, 413),
    ):
        response = client.http.post("/v1/chat/completions", content=body)
        assert (response.status_code, response.json()["error"]["type"]) == (status, "invalid_request_error")


def test_an_unknown_model_lists_the_known_ones(pair):
    answer = pair()[1].chat(model="gpt")
    assert (answer.status, answer.error["code"]) == (404, "model_not_found")
    assert answer.error["message"].endswith("The models are: m.")


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ('{"a":  1.50}', '{"a":  1.50}'),
        ({"a": 10**30}, f'{{"a":{10**30}}}'),
        ("", "{}"),
        (None, "{}"),
        ("{'a': True}", '{"a":true}'),
        ('{"a": "cut', json.dumps({"invalid_json": '{"a": "cut'}, separators=(",", ":"))),
    ],
)
def test_past_arguments_reach_the_engine_as_the_text_of_an_object(pair, given, sent):
    engine, client = pair()
    client.chat(messages=past(given))
    assert engine.sent["messages"][1]["tool_calls"][0]["function"]["arguments"] == sent


def test_what_clients_leave_in_their_history_is_taken_out(pair):
    engine, client = pair()
    call = {
        "index": 0,
        "id": "1",
        "type": "function",
        "function": {"name": "f", "arguments": "{}", "parsed_arguments": {}},
    }
    assistant = {"role": "assistant", "content": None, "refusal": None, "audio": None, "parsed": None}
    messages = [{"role": "user", "content": "half \ud83d"}, assistant | {"function_call": None, "tool_calls": [call]}]
    client.chat(messages=messages, tools=[], tool_choice="auto", response_format={"type": "text"}, seed=None, vendor=1)
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert engine.sent == {
        "model": "real",
        "messages": [
            {"role": "user", "content": "half \ufffd"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
        ],
        "stream": False,
        "vendor": 1,
    }


def test_allowed_tools_narrow_the_list(pair):
    engine, client = pair()
    engine.script = says(CALL)
    answer = client.chat(tool_choice={"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [CLOCK]}})
    assert ([tool["function"]["name"] for tool in engine.sent["tools"]], answer.calls) == (["get_time"], [])


def test_legacy_functions_get_a_function_call(pair):
    engine, client = pair()
    engine.script = says(CALL + CALL)
    history = [
        USER,
        {"role": "assistant", "content": None, "function_call": {"name": "get_weather", "arguments": "{}"}},
        {"role": "function", "name": "get_weather", "content": "Rain"},
    ]
    fields = {"tools": None, "functions": [WEATHER["function"]], "messages": history}
    [choice] = client.post(**fields).json()["choices"]
    assert choice["message"]["function_call"] == {"name": "get_weather", "arguments": '{"city":"Oslo"}'}
    assert engine.sent["messages"][1]["tool_calls"][0]["id"] == engine.sent["messages"][2]["tool_call_id"]
    choices = [json.loads(text)["choices"][0] for text in events_of(client.post(stream=True, **fields).text)[:-2]]
    assert [c["delta"]["function_call"] for c in choices[1:-1]] == [
        {"name": "get_weather", "arguments": ""},
        {"arguments": '{"city":"Oslo"}'},
    ]
    assert choices[-1]["finish_reason"] == choice["finish_reason"] == "function_call"


def test_several_choices_are_separate_turns_with_one_prompt(pair):
    engine, client = pair()

    def second_choice_first(body):
        return Reply([lambda: time.sleep(0.05), *says(CALL)(body).pieces]) if body["seed"] == 1 else says("No.")(body)

    engine.script = second_choice_first
    whole = client.sdk.chat.completions.create(**client.body(n=2, seed=1))
    with client.sdk.chat.completions.stream(
        **client.body(n=2, seed=1), stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()
    for answer in (whole, streamed):
        assert [(c.finish_reason, c.message.content or None) for c in answer.choices] == [
            ("tool_calls", None),
            ("stop", "No."),
        ]
        assert (answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.model) == (11, 14, "m")


def test_usage_is_streamed_only_on_request(pair):
    _, client = pair()
    assert (client.chat(stream=True).usage, client.chat(stream=True, stream_options=None).usage) == ((11, 7), None)


def test_a_character_split_between_deltas_is_joined(pair):
    engine, client = pair()
    halves = [b'data: {"choices": [{"delta": {"content": "%b"}}]}\n\n' % half for half in (rb"\ud83d", rb"\ude42")]
    engine.script = Reply([chunk({"content": "a"}), *halves, *ending()])
    assert client.chat(stream=True).content == "a🙂"


def test_a_lone_surrogate_in_a_models_arguments_does_not_break_the_answer(pair):
    engine, client = pair()
    engine.script = says(CALL.replace("Oslo", r"\ud83d"))
    assert client.both().texts == [["get_weather", r'{"city":"\ud83d"}']]
