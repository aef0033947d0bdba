import anthropic
import pytest

from tests.support.apis import anthropic_tool, post_message, read_message
from tests.support.gateway import CLOCK
from tests.support.raw import writes
from tests.support.scripted import DIE, Reply, chunk, says, usage, whole


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("tools", [[], [anthropic_tool(CLOCK)]])
def test_the_stop_sequence_is_named_on_every_route(pair, raw, stream, tools):
    (engine, chat), (route, prompted) = pair(), raw()
    engine.script, route.model = says("One, two; three."), writes("One, two; three.")
    for client in (chat, prompted):
        for stops, text, reason in (
            ([";", "hree"], "One, two", "stop_sequence"),
            (["!"], "One, two; three.", "end_turn"),
        ):
            message = read_message(post_message(client, stream=stream, tools=tools, stop_sequences=stops))
            assert (message["content"][0]["text"], message["stop_reason"]) == (text, reason)
            assert (message["stop_sequence"], message["usage"]["output_tokens"] > 0) == (
                ";" if len(stops) > 1 else None,
                True,
            )


def test_every_block_reaches_the_engine(pair):
    engine, client = pair()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    document = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Tides."}}
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "get_time", "input": {"zone": 1.5}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "is_error": True, "content": "No clock."}
    messages = [
        user(image, document),
        {"role": "assistant", "content": [thinking, {"type": "redacted_thinking", "data": "x"}, use]},
        user({"type": "text", "text": "Try again.", "cache_control": {"type": "ephemeral"}}, result),
    ]
    tools = [anthropic_tool(CLOCK), {"type": "web_search_20250305", "name": "web_search"}]
    fields = {"system": [{"type": "text", "text": "Be brief."}], "metadata": {"user_id": "u"}, "tools": tools}
    response = post_message(client, messages=messages, output_config={"effort": "low"}, **fields)
    assert response.headers["x-callgate-dropped"] == "redacted_thinking, web_search"
    system, asking, answer, failure, again = engine.sent["messages"]
    assert (system["content"], failure["content"], again["content"]) == ("Be brief.", "Error:\nNo clock.", "Try again.")
    assert [part.get("text") or part["image_url"]["url"] for part in asking["content"]] == [
        "data:image/png;base64,AAAA",
        "Notes",
        "Tides.",
    ]
    assert (answer["reasoning_content"], answer["tool_calls"][0]["function"]["arguments"]) == ("Hm.", '{"zone":1.5}')
    assert (engine.sent["reasoning_effort"], "metadata" in engine.sent) == ("low", False)


def test_numbers_keep_their_digits_and_thinking_has_a_signature(pair):
    engine, client = pair()
    engine.script = says('<think>Hm.</think><tool_call>{"name": "get_time", "arguments": {"a": 1.10}}</tool_call>')
    assert '"input":{"a":1.10}' in post_message(client).text
    assert [read_message(post_message(client, stream=s))["content"][0]["signature"] for s in (False, True)] == [
        "callgate"
    ] * 2


def test_cached_tokens_are_not_counted_twice(pair):
    engine, client = pair()
    choice = {"message": {"content": "Hi."}, "finish_reason": "stop"}
    engine.script = whole({"choices": [choice], "usage": usage() | {"prompt_tokens_details": {"cached_tokens": 8}}})
    counted = read_message(post_message(client))["usage"]
    assert (counted["input_tokens"], counted["cache_read_input_tokens"], counted["output_tokens"]) == (3, 8, 7)


def test_the_sdk_knows_each_error_and_the_models(pair):
    engine, client = pair()
    fields = {"max_tokens": 9, "messages": [user({"type": "text", "text": "Hello."})]}
    assert [model.id for model in client.anthropic.models.list()] == [
        client.anthropic.models.retrieve("m").display_name
    ]
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        client.anthropic.messages.create(model="other", **fields)
    engine.script = whole({"error": "Busy."}, 429, retry_after="3")
    with pytest.raises(anthropic.RateLimitError, match="rate_limit_error") as caught:
        client.anthropic.messages.create(model="m", **fields)
    assert caught.value.response.headers["retry-after"] == "3"
    engine.script = Reply([chunk({"content": "Well"}), DIE])
    with pytest.raises(anthropic.APIStatusError, match="api_error"):
        list(client.anthropic.messages.create(model="m", stream=True, **fields))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"messages": []}, "'messages'"),
        ({"messages": [user({"type": "text"})]}, "messages[0].content[0].text"),
        ({"messages": [user({"type": "document", "source": {"type": "base64", "data": "A"}})]}, "content[0].source"),
        ({"messages": [user({"type": "image", "source": {"type": "url", "url": "http://a/b"}})]}, "allow_image_urls"),
        ({"messages": [user(), {"role": "assistant", "content": "{"}]}, "prefilled"),
        ({"tools": [{"input_schema": {}}]}, "tools[0].name"),
        ({"tool_choice": {"type": "tool", "name": "other"}}, "tool_choice"),
        ({"max_tokens": 0}, "max_tokens"),
    ],
)
def test_a_bad_request_names_its_field(pair, fields, named):
    response = post_message(pair()[1], **fields)
    error = response.json()["error"]
    assert (response.status_code, response.json()["type"], error["type"]) == (400, "error", "invalid_request_error")
    assert named in error["message"]
