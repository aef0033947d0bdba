"""Turns a Chat Completions body into a `Request`."""

from dataclasses import dataclass
from typing import Any

from backends.jsontext import Json, loads_exact
from gateway.apis.chat.schema import ChatBody, ResponseFormat
from gateway.apis.fields import json_format, options_of, own_fields
from gateway.apis.history import has_object_arguments, read_messages
from gateway.apis.tools import choose, read_tools
from gateway.apis.validation import invalid, parse_object, validated
from gateway.turn.request import Request

_OWN = own_fields(ChatBody)


@dataclass(slots=True)
class ChatRequest:
    model: str
    turn: Request
    choices: int
    include_usage: bool
    legacy: bool  # It declared `functions`, and expects `function_call`.


def read_request(raw: bytes) -> ChatRequest:
    given = parse_object(raw)
    body = validated(ChatBody, given)
    if has_object_arguments(body["messages"]):  # They become text again, and their numbers must not change.
        body["messages"] = validated(ChatBody, loads_exact(raw))["messages"]
    image_urls: list[str] = []
    stop = body.get("stop") or ()
    turn = Request(
        messages=read_messages(body["messages"], image_urls),
        parallel_calls=body.get("parallel_tool_calls"),
        response_format=_response_format(body.get("response_format")),
        max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
        stop=(stop,) if isinstance(stop, str) else tuple(filter(None, stop)),
        logprobs=(body.get("top_logprobs") or 0) if body.get("logprobs") else None,
        options=options_of(given, body, _OWN),
        image_urls=image_urls,
        stream=bool(body.get("stream")),
    )
    legacy = bool(body.get("functions")) and not body.get("tools")
    if legacy:
        turn.tools, turn.parallel_calls = read_tools(body["functions"] or [], "functions"), False
        choice: Any = body.get("function_call")
        _choose(turn, {"function": choice} if isinstance(choice, dict) else choice, "function_call")
    else:
        turn.tools = read_tools([tool["function"] for tool in body.get("tools") or ()], "tools")
        _choose(turn, body.get("tool_choice"), "tool_choice")
    include_usage = bool((body.get("stream_options") or {}).get("include_usage"))
    return ChatRequest(body["model"], turn, body.get("n") or 1, include_usage, legacy)


def _choose(turn: Request, choice: Any, param: str) -> None:
    if not isinstance(choice, dict):
        choose(turn, "required" if choice == "any" else choice or "auto", param)
    elif "function" in choice:
        choose(turn, "required", param, named=choice["function"]["name"])
    else:
        allowed = choice["allowed_tools"]
        choose(turn, allowed["mode"], param, allowed=[tool["function"]["name"] for tool in allowed["tools"]])


def _response_format(given: ResponseFormat | None) -> Json | None:
    if not given or given["type"] == "text":
        return None
    described = given.get("json_schema")
    if given["type"] == "json_schema" and not described:
        raise invalid("response_format.json_schema", "field required")
    return json_format(described if described and given["type"] == "json_schema" else {}, "response_format.json_schema")
