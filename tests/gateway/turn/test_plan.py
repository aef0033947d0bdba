"""What an engine is sent, by route."""

from tests.support.gateway import CLOCK
from tests.support.scripted import says, whole

FORMAT = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"properties": {"rain": {"type": "boolean"}}}}}
PICTURE = "http://pictures.invalid/a.png"


def roles(engine):
    return [message["role"] for message in engine.sent["messages"]]


def test_the_managed_prompt_keeps_the_users_own_and_alternates_roles(pair):
    engine, client = pair(model={"tool_mode": "managed"})
    calls = [{"id": name, "function": {"name": "get_time", "arguments": "{}"}} for name in "ab"]
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Time?"},
        {"role": "assistant", "content": "Looking.", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": name, "content": f"result {name}"} for name in "ab"),
        {"role": "user", "content": "And?"},
    ]
    engine.script = says('<tool_call>{"name": "get_time"}</tool_call>')
    client.chat(messages=messages, tool_choice=CLOCK)
    system, _, assistant, last = (message["content"] for message in engine.sent["messages"])
    assert roles(engine) == ["system", "user", "assistant", "user"]
    assert (system.startswith("Be brief.\n\n"), assistant.count("get_time")) == (True, 2)
    assert (
        last.index("result a") < last.index("result b") < last.index("And?") < last.index("call the function get_time")
    )


def test_a_template_without_a_system_role_gets_the_prompt_in_the_first_message(pair):
    engine, client = pair(model={"tool_mode": "managed"})
    refusal = whole({"error": "System role not supported"}, 400)
    engine.script = lambda body: refusal if body["messages"][0]["role"] == "system" else says("Hi.")(body)
    assert (client.chat().content, roles(engine)) == ("Hi.", ["user"])
    assert "get_weather" in engine.sent["messages"][0]["content"]


def test_a_refusal_that_no_change_cures_is_passed_on(pair):
    engine, client = pair()
    engine.script = whole({"error": "tools are not supported"}, 400)
    assert (client.chat().status, len(engine.requests)) == (400, 2)


def test_a_format_beside_tools_is_described_where_its_grammar_would_forbid_calls(pair):
    engine, client = pair("llamacpp")
    engine.script = says('{"rain": true}')
    client.chat(response_format=FORMAT)
    assert ("response_format" in engine.sent, '"rain"' in engine.sent["messages"][0]["content"]) == (False, True)
    client.chat(response_format=FORMAT, tools=None)
    assert ("response_format" in engine.sent, roles(engine)) == (True, ["system", "user"])


def test_with_tools_the_engine_never_sees_the_stop_strings(pair):
    engine, client = pair()
    engine.script = says("one END two")
    assert (client.chat(stop="END").content, client.chat(stop="END", stream=True).content) == ("one ", "one ")
    assert "stop" not in engine.sent


def test_defaults_yield_to_the_client(pair):
    defaults = {"temperature": 0.2, "top_p": 0.5, "max_tokens": 50, "chat_template_kwargs": {"a": 1, "b": 1}}
    engine, client = pair(model={"defaults": defaults})
    client.chat(temperature=0, chat_template_kwargs={"b": 2})
    assert {key: engine.sent[key] for key in defaults} == defaults | {
        "temperature": 0,
        "chat_template_kwargs": {"a": 1, "b": 2},
    }


def test_a_client_can_ask_for_the_reasoning_that_a_default_turns_off(pair):
    engine, client = pair("llamacpp", model={"defaults": {"chat_template_kwargs": {"enable_thinking": False}}})
    for fields, thinks in (({}, False), ({"reasoning_effort": "high"}, True)):
        client.chat(**fields)
        assert engine.sent["chat_template_kwargs"]["enable_thinking"] is thinks


def test_a_template_that_refuses_our_ids_gets_short_ones(pair):
    engine, client = pair()
    refusal = whole({"error": "Tool call IDs should be alphanumeric strings with length 9!"}, 500)
    engine.script = lambda body: says("Hi.")(body) if len(body["messages"][1]["tool_call_id"]) == 9 else refusal
    call = {"id": "call_" + "a" * 24, "function": {"name": "get_time"}}
    history = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call["id"]}]
    assert (client.both(messages=history).content, len(engine.requests)) == ("Hi.", 3)
    assert engine.sent["messages"][0]["tool_calls"][0]["id"] == engine.sent["messages"][1]["tool_call_id"]


def test_an_image_address_reaches_an_engine_only_if_the_configuration_allows_it(pair):
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]}]
    engine, client = pair()
    assert (client.chat(messages=messages).status, engine.requests) == (400, [])
    engine, client = pair(backend={"allow_image_urls": True}, model={"tool_mode": "managed"})
    client.chat(messages=messages)
    assert engine.sent["messages"][1] == messages[0]


def test_an_engine_gets_its_own_key_and_never_the_clients(pair):
    engine, client = pair(backend={"api_key": "engine-key\n"})
    client.sdk.chat.completions.create(**client.body(), extra_headers={"cookie": "a=b"})
    assert (engine.last_headers["authorization"], engine.last_headers["cookie"]) == ("Bearer engine-key", None)
