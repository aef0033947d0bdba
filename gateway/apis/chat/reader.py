"""Turns a Chat Completions body into a `Request`."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from backends.generation import Tool
from backends.jsontext import Json, loads_exact
from gateway.apis.chat.messages import has_object_arguments, read_messages
from gateway.apis.chat.schema import ChatBody, DeclaredFunction, ResponseFormat, Sampling
from gateway.apis.validation import invalid, parse_object, validated
from gateway.turn.request import Request

_CONSUMED = ChatBody.__annotations__.keys() - Sampling.__annotations__.keys()


@dataclass(slots=True)
class ChatRequest:
    model: str
    turn: Request
    choices: int
    include_usage: bool
    legacy: bool  # It declared `functions`, and expects `function_call`.


@cache
def _adapter() -> TypeAdapter[ChatBody]:
    return TypeAdapter(ChatBody)


def read_request(raw: bytes) -> ChatRequest:
    given = parse_object(raw)
    body = validated(_adapter(), given)
    if has_object_arguments(body["messages"]):  # They become text again, and their numbers must not change.
        body["messages"] = validated(_adapter(), loads_exact(raw))["messages"]
    image_urls: list[str] = []
    stop = body.get("stop") or ()
    fields: Json = dict(body)
    turn = Request(
        messages=read_messages(body["messages"], image_urls),
        parallel_calls=body.get("parallel_tool_calls"),
        response_format=_response_format(body.get("response_format")),
        max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
        stop=(stop,) if isinstance(stop, str) else tuple(filter(None, stop)),
        logprobs=(body.get("top_logprobs") or 0) if body.get("logprobs") else None,
        options={
            key: fields.get(key, value) for key, value in given.items() if key not in _CONSUMED and value is not None
        },
        image_urls=image_urls,
        stream=bool(body.get("stream")),
    )
    legacy = bool(body.get("functions")) and not body.get("tools")
    if legacy:
        turn.tools, turn.parallel_calls = _tools(body["functions"] or [], "functions"), False
        choice: Any = body.get("function_call")
        _choose(turn, {"function": choice} if isinstance(choice, dict) else choice, "function_call")
    else:
        turn.tools = _tools([tool["function"] for tool in body.get("tools") or ()], "tools")
        _choose(turn, body.get("tool_choice"), "tool_choice")
    include_usage = bool((body.get("stream_options") or {}).get("include_usage"))
    return ChatRequest(body["model"], turn, body.get("n") or 1, include_usage, legacy)


def _tools(functions: list[DeclaredFunction], param: str) -> list[Tool]:
    tools: dict[str, Tool] = {}
    for index, function in enumerate(functions):
        schema = function.get("parameters") or function.get("arguments") or {"type": "object", "properties": {}}
        if "type" not in schema:
            schema = {"type": "object", **schema}
        tool = Tool(function["name"], function.get("description") or "", schema, bool(function.get("strict")))
        if tools.setdefault(tool.name, tool) is not tool and tools[tool.name] != tool:
            raise invalid(f"{param}[{index}]", f"another tool is also named '{tool.name}'")
    return list(tools.values())


def _choose(turn: Request, choice: Any, param: str) -> None:
    names: set[str] | None = None
    if isinstance(choice, dict) and "function" in choice:
        turn.tool_choice, turn.named_tool = "required", choice["function"]["name"]
        names = {choice["function"]["name"]}
    elif isinstance(choice, dict):
        turn.tool_choice = choice["allowed_tools"]["mode"]
        names = {tool["function"]["name"] for tool in choice["allowed_tools"]["tools"]}
    elif choice:
        turn.tool_choice = "required" if choice == "any" else choice
    if names is not None:
        if unknown := names - {tool.name for tool in turn.tools}:
            raise invalid(param, f"no tool is named {min(unknown)!r}")
        if not turn.named_tool:
            turn.tools = [tool for tool in turn.tools if tool.name in names]
    if turn.tool_choice == "required" and not turn.tools:
        raise invalid(param, "it demands a call, but there are no tools")


def _response_format(given: ResponseFormat | None) -> Json | None:
    if not given or given["type"] == "text":
        return None
    described = given.get("json_schema")
    if given["type"] == "json_schema" and not described:
        raise invalid("response_format.json_schema", "field required")
    if given["type"] == "json_object" or not described or described.get("schema") is None:
        return {"type": "json_object"}
    if not isinstance(described["schema"], dict):
        raise invalid("response_format.json_schema.schema", "it must be an object")
    return {"type": "json_schema", "json_schema": described}
