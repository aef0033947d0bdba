"""One turn gives the same calls, text and reasoning on every API, whole and streamed."""

import json
from dataclasses import replace

import pytest
from anthropic import beta_tool

from tests.support.apis import (
    anthropic_tool,
    flat,
    message_answer,
    named_events,
    post_message,
    post_response,
    read_message,
    read_response,
    response_answer,
)
from tests.support.forecaster import ANSWER, CITIES, THOUGHT, forecaster
from tests.support.gateway import CLOCK, WEATHER, strict
from tests.support.manual import set_up
from tests.support.raw import means, writes
from tests.support.scripted import STALL, Reply, chunk, says, whole

WORDS = ["Paris", " ", "\n", "é", "😀", '"', "\\", "<", "tool_call", "{", "}", "\u2028", "007", "data: ", "END"]
LAMP = strict("lamp", on={"type": "boolean"})


def model_text(rng):
    def prose(most):
        return "".join(rng.choices(WORDS, k=rng.randint(0, most)))

    pieces = [f"<think>{prose(20)}</think>"] * rng.randint(0, 1)
    for _ in range(rng.randint(1, 4)):
        name, arguments = rng.choice(
            [
                ("get_weather", {"city": prose(rng.choice([5, 200])), "days": rng.choice([3, "4", 10**25])}),
                ("get_time", {}),
                ("undeclared", {"a": 1}),
            ]
        )
        call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=rng.random() < 0.5)
        pieces.append(prose(12) if rng.random() < 0.4 else f"<tool_call>\n{call}\n</tool_call>")
    return "".join(pieces)


def answers(client, *, stream, limit=4000, parallel=True):
    choice = {"type": "auto", "disable_parallel_tool_use": not parallel}
    response = post_response(client, stream=stream, max_output_tokens=limit, parallel_tool_calls=parallel)
    return [
        client.chat(stream=stream, max_tokens=limit, parallel_tool_calls=parallel),
        response_answer(read_response(response)),
        message_answer(read_message(post_message(client, stream=stream, max_tokens=limit, tool_choice=choice))),
    ]


def test_every_api_gives_the_same_answer(raw, seeds):
    (route, client), calls = raw(server={"hold": 100}), 0
    for rng in seeds(60):
        route.model = writes(text := model_text(rng))
        fields = {"limit": rng.choice([4000, 4000, 4000, 25]), "parallel": rng.random() < 0.8}
        first, *rest = (
            replace(answer, texts=answer.calls)
            for stream in (False, True)
            for answer in answers(client, stream=stream, **fields)
        )
        assert rest == [first] * 5, text
        calls += len(first.texts)
    assert calls > 30


def test_every_api_gives_the_engine_the_same_prompt(raw):
    (route, client), arguments = raw(), '{"city": "Oslo", "days": 12345678901234567890123}'
    question = {"role": "user", "content": "Weather?"}
    call = {"id": "c1", "function": {"name": "get_weather", "arguments": arguments}}
    asking = {"role": "assistant", "content": "I will look.", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "c1", "content": "Rain."}
    tools = [WEATHER, CLOCK]
    client.chat(messages=[{"role": "system", "content": "Be brief."}, question, asking, result], tools=tools)
    items = [  # With the message between the call and its output.
        {"type": "function_call", "call_id": "c1", **call["function"]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "I will look."}]},
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "Rain."}]},
    ]
    post_response(client, instructions="Be brief.", input=[question, *items], tools=list(map(flat, tools)))
    use = {"type": "tool_use", "id": "c1", "name": "get_weather", "input": json.loads(arguments)}
    turns = [
        {"role": "assistant", "content": [{"type": "text", "text": "I will look."}, use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Rain."}]},
    ]
    post_message(client, system="Be brief.", messages=[question, *turns], tools=list(map(anthropic_tool, tools)))
    assert [asked.prompt for asked in route.asked] == [route.prompt] * 3
    assert arguments in route.prompt


@pytest.mark.parametrize("stream", [False, True])
def test_forced_choices_and_formats_hold(raw, stream):
    (route, client), schema = raw(), LAMP["function"]["parameters"]
    route.model = means("No.", {"on": True})
    flat_tools, tools = [flat(WEATHER), flat(LAMP)], [anthropic_tool(WEATHER), anthropic_tool(LAMP)]
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "lamp"}]}
    for choice, given in (
        ({"type": "function", "name": "lamp"}, flat_tools),
        (allowed, flat_tools),
        ("required", [flat(LAMP)]),
    ):
        response = post_response(client, stream=stream, tools=given, tool_choice=choice, parallel_tool_calls=False)
        assert response_answer(read_response(response)).calls == [("lamp", {"on": True})]
    for choice, given in (({"type": "tool", "name": "lamp"}, tools), ({"type": "any"}, tools[1:])):
        response = post_message(
            client, stream=stream, tools=given, tool_choice=choice | {"disable_parallel_tool_use": True}
        )
        assert message_answer(read_message(response)).calls == [("lamp", {"on": True})]
    described = {"format": {"type": "json_schema", "schema": schema}}
    for answer in (
        response_answer(read_response(post_response(client, stream=stream, tools=[], text=described))),
        message_answer(read_message(post_message(client, stream=stream, tools=[], output_config=described))),
    ):
        assert json.loads(answer.content) == {"on": True}
    route.model = writes(text := '<tool_call>{"name": "get_time", "arguments": {}}</tool_call>')
    assert response_answer(read_response(post_response(client, stream=stream, tool_choice="none"))).content == text
    assert (
        message_answer(read_message(post_message(client, stream=stream, tool_choice={"type": "none"}))).content == text
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_prompt_gets_the_error_that_agents_compact_on(pair, stream):
    engine, client = pair()
    engine.script = whole({"error": {"message": "This model's maximum context length is 8 tokens."}}, 400)
    response, message = post_response(client, stream=stream), post_message(client, stream=stream)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert (message.status_code, message.json()["error"]["message"][:18]) == (400, "prompt is too long")


@pytest.mark.parametrize(
    ("context", "limit", "refusal"),
    [
        (4096, 32000, None),
        (4096, 4090, "'max_tokens' or 'max_completion_tokens' is too large: 4090. This model's maximum context length"),
        (None, 32000, "maximum context length is 4096 tokens. (11 in the messages, 32000 in the completion)"),
    ],
)
def test_a_limit_that_does_not_fit_is_clamped(pair, context, limit, refusal):
    engine, client = pair()
    engine.routes["/v1/models"]["data"][0]["max_model_len"] = context
    engine.script = lambda body: whole({"message": refusal}, 400) if "max_tokens" in body else says("Hi.")(body)
    assert [answer.content for answer in answers(client, stream=True, limit=limit)] == ["Hi."] * 3
    assert len(engine.requests) == (6 if refusal else 3)


def test_a_raw_route_is_asked_for_no_more_than_its_context(raw):
    route, client = raw()
    answers(client, stream=False, limit=32000)
    assert [asked.limit for asked in route.asked] == [4096] * 3


def test_silence_is_filled_with_events_and_a_stall_is_a_failure(pair):
    engine, client = pair(server={"heartbeat": 0.05}, backend={"silence_timeout": 0.4})
    engine.script = Reply([chunk({"content": "Well"}), STALL])
    response, message = post_response(client, stream=True), post_message(client, stream=True)
    assert [event["type"] for event in named_events(response)].count("response.in_progress") > 2
    assert read_response(response)["error"]["code"] == "server_error"
    assert [event.get("delta") for event in named_events(message)].count({"type": "text_delta", "text": ""}) > 1
    assert read_message(message)["error"]["type"] == "timeout_error"


def test_tokens_are_counted_exactly_or_said_to_be_estimated(raw, pair):
    route, client = raw("tgi")
    prompt = client.chat().usage[0] + route.adds_bos
    for gateway, kind in ((client, "exact"), (pair()[1], "estimate")):
        response = post_response(gateway, route="/input_tokens")
        message = post_message(gateway, route="/count_tokens", tools=[anthropic_tool(WEATHER)])
        assert (response.headers["x-callgate-count"], message.headers["x-callgate-count"]) == (kind, kind)
        counted = response.json()["input_tokens"]
        assert 0 < message.json()["input_tokens"] < counted
        assert counted == prompt if kind == "exact" else prompt / 4 < counted < prompt
    assert len(route.asked) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_both_sdks_complete_a_loop_as_the_manual_sets_them_up(raw, stack, stream):
    route, gateway = raw()
    route.model = forecaster(route)

    def sdk(name):
        exec(set_up(name, gateway.url), names := {})
        return stack.enter_context(names["client"])

    responses, items = sdk("OpenAI's SDK").responses, [{"role": "user", "content": "Weather?"}]
    for _ in range(2):
        fields = {"model": "m", "input": items, "tools": [flat(WEATHER)], "store": False}
        response = (
            stack.enter_context(responses.stream(**fields)).get_final_response()
            if stream
            else responses.create(**fields)
        )
        calls = [item for item in response.output if item.type == "function_call"]
        items += response.output + [
            {
                "type": "function_call_output",
                "call_id": c.call_id,
                "output": f"sunny in {json.loads(c.arguments)['city']}",
            }
            for c in calls
        ]
    assert (response.output_text, items[1].content[0].text.strip()) == (ANSWER, THOUGHT)
    asked = []

    @beta_tool
    def get_weather(city: str) -> str:
        """Weather in a city."""
        asked.append(city)
        return f"sunny in {city}"

    fields = {"model": "m", "max_tokens": 999, "messages": items[:1], "tools": [get_weather], "stream": stream}
    last = sdk("Anthropic's SDK").beta.messages.tool_runner(**fields).until_done()
    assert (sorted(asked), last.content[0].text) == (CITIES, ANSWER)
