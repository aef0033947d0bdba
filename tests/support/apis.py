"""Clients of Responses and Messages that hold the gateway to each protocol, and to its SDK's own types."""

import json

from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.gateway import CLOCK, WEATHER, Answer

_RESPONSE_EVENT, _MESSAGE_EVENT = TypeAdapter(ResponseStreamEvent), TypeAdapter(RawMessageStreamEvent)
_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}


def flat(tool):
    return {"type": "function", **tool["function"]}


def anthropic_tool(tool):
    function = dict(tool["function"])
    return {"input_schema": function.pop("parameters", {"type": "object", "properties": {}}), **function}


def named_events(response):
    events = []
    assert response.text.endswith("\n\n")
    for block in response.text[:-2].split("\n\n"):
        name, data = block.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def post_response(client, headers=None, route="", **fields):
    body = {"model": "m", "input": "Hello.", "tools": [flat(WEATHER), flat(CLOCK)]} | fields
    return client.http.post(f"/v1/responses{route}", content=json.dumps(body), headers=headers)


def post_message(client, headers=None, route="", **fields):
    body = {"model": "m", "max_tokens": 4000, "messages": [{"role": "user", "content": "Hello."}]}
    body |= {"tools": [anthropic_tool(WEATHER), anthropic_tool(CLOCK)]} | fields
    return client.http.post(f"/v1/messages{route}", content=json.dumps(body), headers=headers)


def text_of(item):
    return item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input"))


def read_response(response):
    """The response object, after checking that a stream's events add up to it."""
    assert response.status_code == 200, response.text
    if response.headers["content-type"] == "application/json":
        Response.model_validate(response.json())
        return response.json()
    events, items, open_item, text = named_events(response), [], None, ""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    for event in events:
        _RESPONSE_EVENT.validate_python(event)
        kind = event["type"].removeprefix("response.")
        assert event.get("output_index", len(items)) == len(items)
        assert "item_id" not in event or event["item_id"] == open_item["id"]
        if kind == "output_item.added":
            assert open_item is None
            open_item, text = event["item"], ""
        elif kind.endswith(".delta"):
            text += event["delta"]
        elif kind == "output_item.done":
            assert (event["item"]["id"], text_of(event["item"])) == (open_item["id"], text)
            items.append(event["item"])
            open_item = None
    final = events[-1]["response"]
    assert (events[-1]["type"], final["output"]) == (f"response.{final['status']}", items)
    assert open_item is None or final["status"] == "failed"
    return final


def read_message(response):
    """The message, put together from a stream's events. `input` is kept as text under `text`."""
    assert response.status_code == 200, response.text
    if response.headers["content-type"] == "application/json":
        Message.model_validate(response.json())
        return response.json()
    first, *events = (event for event in named_events(response) if event["type"] != "ping")
    message, is_open = first["message"], False
    for event in (first, *events):
        if event["type"] == "error":
            ErrorResponse.model_validate(event)
            assert event is events[-1]
            return message | {"error": event["error"]}
        _MESSAGE_EVENT.validate_python(event)
        blocks = message["content"]
        if event["type"] == "content_block_start":
            assert (event["index"], is_open) == (len(blocks), False)
            blocks.append(event["content_block"])
            is_open = True
        elif "index" in event:
            assert (event["index"], is_open) == (len(blocks) - 1, True)
            is_open = event["type"] == "content_block_delta"
            for key in event.get("delta", {}).keys() - {"type"}:
                blocks[-1][key] = blocks[-1].get(key, "") + event["delta"][key]
            if not is_open and "partial_json" in blocks[-1]:
                blocks[-1]["input"] = json.loads(blocks[-1].pop("partial_json"))
        elif event["type"] == "message_delta":
            message |= event["delta"] | {"usage": event["usage"]}
    assert ([event["type"] for event in events[-2:]], is_open) == (["message_delta", "message_stop"], False)
    Message.model_validate(message)
    return message


def response_answer(final):
    answer = Answer(usage=(final["usage"]["input_tokens"], final["usage"]["output_tokens"]))
    for item in final["output"]:
        answer.content += text_of(item) if item["type"] == "message" else ""
        answer.reasoning += text_of(item) if item["type"] == "reasoning" else ""
        answer.texts += [[item["name"], text_of(item)]] if "call_id" in item else []
    answer.finish = "length" if final["status"] == "incomplete" else "tool_calls" if answer.texts else "stop"
    return answer


def message_answer(message):
    usage = message["usage"]
    prompt = usage["input_tokens"] + usage["cache_read_input_tokens"]
    answer = Answer(finish=_REASONS[message["stop_reason"]], usage=(prompt, usage["output_tokens"]))
    for block in message["content"]:
        answer.content += block.get("text", "")
        answer.reasoning += block.get("thinking", "")
        answer.texts += [[block["name"], json.dumps(block["input"])]] if "input" in block else []
    return answer
