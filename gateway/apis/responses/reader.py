"""Turns a Responses body into a `Request`."""

from dataclasses import dataclass

from backends.jsontext import Json
from gateway.apis.fields import json_format, options_of, own_fields
from gateway.apis.history import read_messages
from gateway.apis.responses.items import TOOL_LISTS, Conversation
from gateway.apis.responses.schema import ResponsesBody, TextFormat, ToolsItem
from gateway.apis.responses.tools import Identity, Toolbox
from gateway.apis.tools import choose, read_tools
from gateway.apis.validation import invalid, parse_object, validated
from gateway.turn.request import Request

# These concern OpenAI's service, and change nothing in an answer.
_IGNORED = {
    *("user", "safety_identifier", "service_tier", "client_metadata", "stream_options", "max_tool_calls"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
}
_SKIPPED = {"context_management", "moderation"}
_REFUSED = {
    "background": "the gateway answers only while the client waits",
    "conversation": "the gateway keeps no conversations, so use previous_response_id",
    "prompt": "the gateway keeps no prompts, so send instructions",
}
_OWN = own_fields(ResponsesBody) | _IGNORED | _SKIPPED | _REFUSED.keys()


@dataclass(slots=True)
class ResponsesRequest:
    body: ResponsesBody
    turn: Request
    identities: dict[str, Identity]  # Of the tools, by the names that the model knows.
    items: list[Json]  # All that precedes the answer.


def read_body(raw: bytes, skipped: set[str]) -> tuple[ResponsesBody, Json]:
    """With the fields for the engine. Adds to `skipped` what only OpenAI's own servers could do."""
    given = parse_object(raw)
    body = validated(ResponsesBody, given)
    for key, why in _REFUSED.items():
        if given.get(key):
            raise invalid(key, why)
    skipped.update(key for key in _SKIPPED if given.get(key))
    if body.get("truncation") == "auto":  # The start of a prompt is never dropped.
        skipped.add("truncation")
    if (body.get("text") or {}).get("verbosity"):
        skipped.add("text.verbosity")
    options = options_of(given, body, _OWN)
    if effort := (body.get("reasoning") or {}).get("effort"):
        options["reasoning_effort"] = effort
    return body, options


def input_items(body: ResponsesBody) -> list[Json]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else given or []


def read_request(
    body: ResponsesBody, options: Json, earlier: list[Json], items: list[Json], skipped: set[str]
) -> ResponsesRequest:
    """`earlier`: the items of the previous response. `items`: the request's own, with no reference left."""
    placed = [("previous_response_id", item) for item in earlier] + [(f"input[{n}]", i) for n, i in enumerate(items)]
    lists = [("tools", body.get("tools") or [])]
    for place, item in placed:
        if item.get("type") in TOOL_LISTS:
            lists.append((f"{place}.tools", validated(ToolsItem, item, place)["tools"]))
    toolbox = Toolbox(lists, skipped)
    conversation = Conversation(body.get("instructions"), toolbox, skipped)
    for place, item in placed:
        conversation.add(item, place)
    image_urls: list[str] = []
    wants_logprobs = body.get("top_logprobs") or "message.output_text.logprobs" in (body.get("include") or ())
    turn = Request(
        messages=read_messages(conversation.messages(), image_urls),
        tools=read_tools(toolbox.functions, "tools"),
        parallel_calls=body.get("parallel_tool_calls"),
        response_format=_response_format((body.get("text") or {}).get("format")),
        max_tokens=body.get("max_output_tokens"),
        logprobs=(body.get("top_logprobs") or 0) if wants_logprobs else None,
        options=options,
        image_urls=image_urls,
        stream=bool(body.get("stream")),
    )
    if not turn.messages:
        raise invalid("input", "it has no message")
    choice = body.get("tool_choice") or "auto"
    if isinstance(choice, str):
        choose(turn, choice, "tool_choice")
    else:
        toolbox.apply(choice, turn)
    return ResponsesRequest(body, turn, toolbox.identities, earlier + items)


def _response_format(given: TextFormat | None) -> Json | None:
    if not given or given["type"] == "text":
        return None
    if given["type"] == "json_object":
        return {"type": "json_object"}
    if given.get("schema") is None:
        raise invalid("text.format.schema", "field required")
    described = {key: value for key, value in given.items() if key != "type" and value is not None}
    return json_format({"name": "answer"} | described, "text.format")
