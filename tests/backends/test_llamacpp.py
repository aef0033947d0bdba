import time

from tests.support.gateway import CLOCK, strict
from tests.support.raw import writes
from tests.support.scripted import says, whole


def test_a_named_choice_is_required_with_that_tool_alone(pair):
    engine, client = pair("llamacpp", model={"tool_mode": "native"})
    engine.script = says('<tool_call>{"name": "get_time"}</tool_call>')
    client.chat(tool_choice=CLOCK)
    assert (engine.sent["tool_choice"], [tool["function"]["name"] for tool in engine.sent["tools"]]) == (
        "required",
        ["get_time"],
    )


def test_only_harmless_fields_reach_it_unless_the_configuration_adds_more(pair):
    engine, client = pair("llamacpp", backend={"extra_fields": ["id_slot"]})
    answer = client.chat(min_p=0.1, id_slot=0, grammar="root ::= x", reasoning_effort="low", **{"é\r\nx: y": 1})
    assert (engine.sent["min_p"], engine.sent["id_slot"], "grammar" in engine.sent) == (0.1, 0, False)
    assert engine.sent["chat_template_kwargs"]["reasoning_effort"] == "low"
    assert answer.headers["x-callgate-dropped"] == "grammar, %C3%A9%0D%0Ax%3A%20y"


def test_a_template_without_tools_gets_our_prompt_even_when_native_is_asked_for(pair):
    engine, client = pair("llamacpp", model={"tool_mode": "native"})
    engine.routes["/props"]["chat_template_caps"] = {"supports_tools": False}
    client.chat()
    assert "tools" not in engine.sent
    assert "get_weather" in engine.sent["messages"][0]["content"]


def test_a_connection_is_not_reused_after_a_stream(pair):
    engine, client = pair("llamacpp")
    client.chat(stream=True)
    assert engine.last_headers["connection"] == "close"


def test_a_continuation_waits_for_its_slot_though_the_server_steps_only_when_left_alone(raw):
    route, client = raw()
    polls, was_free = [], []

    def is_free():
        return bool(polls) and time.monotonic() > polls[0] + 0.04

    def slots(_):
        polls.append(time.monotonic())
        return whole([{"is_processing": not is_free(), "next_token": [{"n_decoded": 9}]}])

    route.engine.routes["/props"]["total_slots"], route.engine.routes["/slots"] = 4, slots
    model = writes('<tool_call>\n{"name": "lamp", "arguments": {"on": 1}}', '{"on": true}')
    route.model = lambda asked: was_free.append(is_free()) or model(asked)
    answer = client.chat(tools=[strict("lamp", on={"type": "boolean"})], parallel_tool_calls=False)
    assert (answer.calls, was_free) == ([("lamp", {"on": True})], [False, True])


def test_a_template_that_only_the_engine_can_compile_does_not_stop_it(pair):
    engine, client = pair("llamacpp")
    engine.routes["/props"]["chat_template"] = "{% unheard_of %}"
    engine.script = says('<tool_call>{"name": "get_time"}</tool_call>')
    assert client.chat().calls == [("get_time", {})]
