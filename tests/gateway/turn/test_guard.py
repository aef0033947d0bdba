"""The second try and the 422, on a chat route that enforces nothing."""

import json

import pytest

from tests.support.gateway import CLOCK, closed, named, strict
from tests.support.scripted import says, whole

LAMP = strict("lamp", colour={"enum": ["red", "green"]})
PLACE = {"type": "json_schema", "json_schema": {"name": "p", "schema": closed(city={"type": "string"})}}
TIME = '<tool_call>{"name": "get_time", "arguments": {}}</tool_call>'

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def call(colour):
    return f'<tool_call>{{"name": "lamp", "arguments": {{"colour": {json.dumps(colour)}}}}}</tool_call>'


def in_turn(engine, *scripts):
    engine.requests.clear()
    engine.script = lambda body: scripts[len(engine.requests) - 1](body)


def test_a_second_try_repeats_neither_prose_nor_calls(pair, stream):
    engine, client = pair()
    in_turn(engine, says(f"On it. {TIME}{call('pink')}"), says(f"Sorry. {TIME}{call('red')}"))
    answer = client.chat(tools=[LAMP, CLOCK], stream=stream, max_tokens=50)
    assert (answer.content, answer.calls) == ("On it. ", [("get_time", {}), ("lamp", {"colour": "red"})])
    assert (answer.usage, engine.sent["max_tokens"]) == ((11, 14), 43)
    assert '/colour, "pink" is not one of' in engine.sent["messages"][-1]["content"]


@pytest.mark.parametrize("text", [call("pink"), call("red").replace('"red"', "red red"), TIME + call(None)])
def test_a_strict_call_that_fails_twice_is_a_422_and_no_call_is_sent(pair, stream, text):
    engine, client = pair()
    engine.script = says(text)
    answer = client.chat(tools=[LAMP, CLOCK], stream=stream)
    assert (answer.status, answer.error["code"], answer.calls, len(engine.requests)) == (
        422,
        "invalid_tool_call",
        [],
        2,
    )


def test_prose_under_a_forced_choice_gives_way_to_the_call(pair, stream):
    engine, client = pair()
    for first in ("I would rather not.", TIME):
        in_turn(engine, says(first), says('{"name": "lamp", "arguments": {"colour": "red"}}'))
        answer = client.chat(tools=[LAMP, CLOCK], tool_choice=named(LAMP), stream=stream)
        assert (answer.content, answer.calls) == ("", [("lamp", {"colour": "red"})])
        assert engine.sent["response_format"]["json_schema"]["schema"]["properties"]["name"] == {"const": "lamp"}


def test_a_miss_that_has_spent_the_limit_is_not_tried_again_but_a_cut_call_is_no_miss(pair, stream):
    engine, client = pair()
    in_turn(engine, says("Let me think about", "length"))
    answer = client.chat(tool_choice="required", max_tokens=7, stream=stream)
    assert (answer.status, "token limit" in answer.error["message"]) == (422, True)
    in_turn(engine, says('Now <tool_call>{"name": "get_weather", "arguments": {"ci', "length"))
    assert client.chat(tool_choice="required", max_tokens=7, stream=stream).finish == "length"


def test_a_second_try_that_the_engine_refuses_still_names_the_miss(pair, stream):
    engine, client = pair()
    in_turn(engine, says("No."), lambda _: whole({"error": "response_format is unknown"}, 400))
    assert client.chat(tool_choice="required", stream=stream).error["code"] == "tool_choice_unmet"


def test_a_format_is_repaired_tried_again_or_refused(pair, stream):
    engine, client = pair()
    for texts in (["```json\n{'city': 'Oslo'}\n```"], ['{"city": 5}', '{"city":"Oslo"}'], ["Oslo.", '{"city":"Oslo"}']):
        in_turn(engine, *map(says, texts))
        assert client.chat(response_format=PLACE, stream=stream).content == '{"city":"Oslo"}'
    for response_format in (PLACE, {"type": "json_object"}):
        engine.script = says("[1]")
        answer = client.chat(response_format=response_format, stream=stream)
        assert (answer.status, answer.error["code"]) == (422, "invalid_response_format")


def test_a_format_that_the_limit_cuts_off_ends_with_length(pair, stream):
    engine, client = pair()
    engine.script = says('{"city": "Os', "length")
    answer = client.chat(response_format=PLACE, stream=stream)
    assert (answer.content, answer.finish) == ('{"city": "Os', "length")


def test_a_long_format_streams_and_can_then_only_fail(pair, stream):
    engine, client = pair(server={"hold": 10})
    engine.script = says('{"city": "A long name", "more": 1}')
    answer = client.chat(response_format=PLACE, stream=stream)
    assert (answer.error["code"], bool(answer.content)) == ("invalid_response_format", stream)
    assert len(engine.requests) == (1 if stream else 2)


@pytest.mark.parametrize("schema", [{"type": "text"}, {"$ref": "http://schemas.invalid/a"}, {"pattern": "("}])
def test_a_strict_schema_that_cannot_be_checked_is_refused_at_once(pair, stream, schema):
    engine, client = pair()
    answer = client.chat(tools=[strict("lamp", colour=schema)], stream=stream)
    assert (answer.status, "'lamp' has an invalid schema" in answer.error["message"], engine.requests) == (
        400,
        True,
        [],
    )


def test_a_pattern_that_backtracks_without_end_is_only_a_miss(pair, stream):
    engine, client = pair()
    engine.script = says(call("a" * 80 + "!"))
    tool = strict("lamp", colour={"type": "string", "pattern": r"^(a|aa)+(?=b)\1$"})
    assert client.chat(tools=[tool], stream=stream).status == 422
