"""Turns a Messages body into a `Request`."""

import re
from dataclasses import dataclass

from backends.errors import InvalidRequestError
from backends.jsontext import Json, dumps, dumps_text, loads_exact
from gateway.apis.fields import json_format, options_of, own_fields
from gateway.apis.history import ChatMessage, Part, image_part, read_messages, text_part
from gateway.apis.messages.schema import (
    Content,
    DeclaredTool,
    Entry,
    MessagesBody,
    SearchResult,
    SourcedBlock,
    TextBlock,
    ThinkingBlock,
    ToolResult,
    ToolUse,
)
from gateway.apis.tools import DeclaredFunction, choose, read_tools
from gateway.apis.validation import invalid, parse_object, validated
from gateway.turn.request import Request

# These concern Anthropic's service, and change nothing in an answer.
_IGNORED = {"metadata", "cache_control", "service_tier", "speed", "inference_geo", "diagnostics", "betas"}
_SKIPPED = {"container", "context_management", "mcp_servers"}
_OWN = (own_fields(MessagesBody) - {"thinking"}) | _IGNORED | _SKIPPED
_FRACTION = re.compile(rb"[:,\[]-?\d+[.e]")


@dataclass(slots=True)
class MessagesRequest:
    model: str
    turn: Request


def read_request(raw: bytes, skipped: set[str]) -> MessagesRequest:
    """Adds to `skipped` what only Anthropic's own servers could do."""
    given = parse_object(raw)
    if given.get("thread"):  # On this code, the SDK sends the whole conversation.
        raise InvalidRequestError(
            "The gateway keeps no threads. Send the whole conversation.", code="thread_unsupported_request"
        )
    body = validated(MessagesBody, given)
    if _has_fractions(body["messages"]):  # Arguments become text again, and their numbers must not change.
        body["messages"] = validated(MessagesBody, loads_exact(raw))["messages"]
    skipped.update(key for key in _SKIPPED if given.get(key))
    image_urls: list[str] = []
    config, choice = body.get("output_config") or {}, body.get("tool_choice") or {"type": "auto"}
    described = config.get("format") or body.get("output_format")
    turn = Request(
        messages=read_messages(_history(body, skipped), image_urls),
        tools=read_tools(_functions(body.get("tools") or [], skipped), "tools"),
        parallel_calls=False if choice.get("disable_parallel_tool_use") else None,
        response_format=json_format({"name": "answer", "schema": described["schema"]}, "output_config.format")
        if described
        else None,
        max_tokens=body.get("max_tokens"),
        stop=tuple(filter(None, body.get("stop_sequences") or ())),
        names_stop=True,
        options=options_of(given, body, _OWN),
        image_urls=image_urls,
        stream=bool(body.get("stream")),
    )
    if effort := config.get("effort"):
        turn.options["reasoning_effort"] = effort
    if choice["type"] == "tool":
        choose(turn, "required", "tool_choice", named=choice.get("name") or "")
    else:
        choose(turn, "required" if choice["type"] == "any" else choice["type"], "tool_choice")
    return MessagesRequest(body["model"], turn)


def _has_fractions(entries: list[Entry]) -> bool:
    """Or integers so long that they have been read as such."""
    lists = (entry["content"] for entry in entries if entry["role"] == "assistant")
    inputs = [block.get("input") for blocks in lists if isinstance(blocks, list) for block in blocks]
    return bool(_FRACTION.search(dumps(inputs)))


def _functions(tools: list[Json], skipped: set[str]) -> list[DeclaredFunction]:
    functions: list[DeclaredFunction] = []
    for index, entry in enumerate(tools):
        if entry.get("type") not in (None, "custom"):
            skipped.add(str(entry.get("name") or entry["type"]))
            continue
        tool = validated(DeclaredTool, entry, f"tools[{index}]")
        description = tool.get("description") or ""
        if examples := tool.get("input_examples"):
            description = f"{description}\nExamples of arguments: {dumps_text(examples)}".lstrip()
        functions.append(
            {
                "name": tool["name"],
                "description": description,
                "parameters": tool.get("input_schema"),
                "strict": tool.get("strict"),
            }
        )
    return functions


def _history(body: MessagesBody, skipped: set[str]) -> list[ChatMessage]:
    history: list[ChatMessage] = []
    if system := body.get("system"):
        history.append({"role": "system", "content": _parts(system, "system")})
    for index, entry in enumerate(body["messages"]):
        role, content, place = entry["role"], entry["content"], f"messages[{index}].content"
        if isinstance(content, str):
            history.append({"role": role, "content": content})
        elif role == "assistant":
            history.append(_answer(content, place, skipped))
        else:
            said: list[Part] = []
            for number, block in enumerate(content):
                if block.get("type") == "tool_result":
                    history.append(_result(block, f"{place}[{number}]"))
                else:
                    said += _block_parts(block, f"{place}[{number}]")
            if said or not content:
                history.append({"role": role, "content": said})
    if history[-1]["role"] == "assistant" and history[-1]["content"] and not history[-1].get("tool_calls"):
        raise invalid("messages", "the last one is the assistant's, but the gateway cannot continue a prefilled answer")
    return history


def _answer(blocks: list[Json], place: str, skipped: set[str]) -> ChatMessage:
    texts: list[str] = []
    thoughts: list[str] = []
    uses: list[ToolUse] = []
    for number, block in enumerate(blocks):
        kind, here = str(block.get("type")), f"{place}[{number}]"
        if kind == "text":
            texts.append(validated(TextBlock, block, here)["text"])
        elif kind == "thinking":
            thoughts.append(validated(ThinkingBlock, block, here)["thinking"])
        elif kind == "tool_use":
            uses.append(validated(ToolUse, block, here))
        elif kind == "redacted_thinking" or kind.endswith(("_tool_use", "_tool_result")):  # Of another provider.
            skipped.add(kind)
        else:
            raise invalid(here, f"the gateway cannot read an assistant's block of the type {kind[:50]!r}")
    return {
        "role": "assistant",
        "content": "".join(texts),
        "reasoning_content": "".join(thoughts) or None,
        "tool_calls": [
            {"id": use.get("id"), "function": {"name": use.get("name"), "arguments": use.get("input")}} for use in uses
        ],
    }


def _result(block: Json, place: str) -> ChatMessage:
    result = validated(ToolResult, block, place)
    parts = _parts(result.get("content") or "", f"{place}.content")
    if result.get("is_error"):  # No chat template has a place for the flag.
        parts.insert(0, text_part("Error:"))
    return {"role": "tool", "tool_call_id": result.get("tool_use_id"), "content": parts}


def _parts(content: Content, place: str) -> list[Part]:
    if isinstance(content, str):
        return [text_part(content)]
    return [part for number, block in enumerate(content) for part in _block_parts(block, f"{place}[{number}]")]


def _block_parts(block: Json, place: str) -> list[Part]:
    kind = block.get("type")
    if kind == "text":
        return [text_part(validated(TextBlock, block, place)["text"])]
    if kind == "tool_reference":  # Every tool is shown from the start.
        return [text_part(str(block.get("tool_name")))]
    if kind == "search_result":
        found = validated(SearchResult, block, place)
        return [text_part(f"{found['title']} ({found['source']})"), *_parts(found["content"], f"{place}.content")]
    if kind not in ("image", "document"):
        raise invalid(place, f"the gateway cannot read a block of the type {str(kind)[:50]!r} here")
    sourced = validated(SourcedBlock, block, place)
    headings = [text_part(text) for text in (sourced.get("title"), sourced.get("context")) if text]
    match kind, sourced["source"]:
        case "image", {"type": "base64", "media_type": media, "data": data}:
            return [image_part(f"data:{media};base64,{data}")]
        case "image", {"type": "url", "url": str(url)}:
            return [image_part(url)]
        case "document", {"type": "text", "data": str(text)}:
            return [*headings, text_part(text)]
        case "document", {"type": "content", "content": str(content) | list(content)}:
            return headings + _parts(content, f"{place}.source.content")
    raise invalid(
        f"{place}.source", "an image needs base64 data with its media_type, or a url, and a document its text"
    )
