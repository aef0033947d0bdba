"""Arranges a conversation and its tools so that a chat template shows all of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

from backends.generation import Message, Tool
from backends.jsontext import Json
from backends.schemas import restated_tool
from gateway.prompts import managed

BASIC_KEYWORDS: Final = frozenset({"type", "description"})
_SYSTEM_FOR_TOOLS = "You can call the following functions."


@dataclass(frozen=True)
class Layout:
    """What a template has a place for. What it has none for, it would mostly drop in silence."""

    tools: bool = False
    tools_need_system: bool = False
    keywords: frozenset[str] | None = None  # Those of a tool's schema that it shows. None for all.
    system: bool = True
    later_system: bool = False
    calls: bool = False
    parallel_calls: bool = False
    prose_beside_calls: bool = True  # Otherwise the prose would take the place of the calls.
    results: bool = False

    def arrangements(self, messages: list[Message], tools: list[Tool]) -> Iterator[tuple[list[Message], list[Tool]]]:
        """Ever plainer ones, for a template that refuses the one before."""
        if tools and self.tools_need_system and messages[0]["role"] != "system":
            messages = managed.with_instructions(messages, _SYSTEM_FOR_TOOLS)
        arranged = self._arranged(messages)
        yield arranged, tools if self.keywords is None else [_plain_tool(tool, self.keywords) for tool in tools]
        tools = [_plain_tool(tool, BASIC_KEYWORDS) for tool in tools]
        yield _alternating(arranged), tools
        yield _alternating(replace(self, calls=False, later_system=False)._arranged(messages)), tools

    def _arranged(self, messages: list[Message]) -> list[Message]:
        if not self.later_system:
            messages = sorted(messages, key=lambda message: message["role"] != "system")
        if not self.system:
            messages = managed.without_system_role(messages)
        if not self.calls:
            return managed.flattened(messages)
        messages = managed.merged(messages)
        if not self.prose_beside_calls:
            messages = [message | {"content": ""} if "tool_calls" in message else message for message in messages]
        if not self.parallel_calls:
            messages = _one_call_a_turn(messages)
        return messages if self.results else managed.with_plain_results(messages)


def _one_call_a_turn(messages: list[Message]) -> list[Message]:
    arranged: list[Message] = []
    at = 0
    while at < len(messages):
        message, start = messages[at], at + 1
        at = next((index for index in range(start, len(messages)) if messages[index]["role"] != "tool"), len(messages))
        calls = message.get("tool_calls", [])
        if len(calls) < 2:
            arranged += messages[start - 1 : at]
            continue
        results: dict[str, list[Message]] = {}
        for result in messages[start:at]:
            results.setdefault(result["tool_call_id"], []).append(result)
        for call in calls:
            turn: Message = message if call is calls[0] else {"role": "assistant", "content": ""}
            answers = results.get(call["id"], [])
            arranged += [turn | {"tool_calls": [call]}, *answers[:1]]
            del answers[:1]
        arranged += [result for rest in results.values() for result in rest]
    return arranged


def _alternating(messages: list[Message]) -> list[Message]:
    """With a filler wherever users' messages and answers do not take turns. Calls and results are neither."""
    arranged: list[Message] = []
    last = "assistant"
    for message in messages:
        role = message["role"]
        if role == "assistant" == last:
            arranged.append({"role": "user", "content": "Go on."})
            last = "user"
        elif role == "user" == last:
            arranged.append({"role": "assistant", "content": "Done."})
        if role == "user" or (role == "assistant" and "tool_calls" not in message):
            last = role
        arranged.append(message)
    return arranged


def _plain_tool(tool: Tool, keywords: frozenset[str]) -> Tool:
    plain = restated_tool(tool, keywords)
    plain.parameters = _filled(plain.parameters)
    plain.description = plain.description or plain.name
    return plain


def _filled(schema: Json) -> Json:
    """Templates that take a schema apart expect one type, and whatever that type usually comes with."""
    declared = schema.get("type")
    names = [name for name in (declared if isinstance(declared, list) else [declared]) if isinstance(name, str)]
    if not names and "anyOf" in schema:
        return {"description": ""} | schema
    note = f" (one of the types {', '.join(names)})" if len(names) > 1 else "" if names else " (its type is not fixed)"
    schema = schema | {
        "type": next(iter(names), "string"),
        "description": f"{schema.get('description', '')}{note}".strip(),
    }
    if isinstance(properties := schema.get("properties"), dict):
        schema["properties"] = {key: _filled(value) for key, value in properties.items()}
        schema.setdefault("required", [])
    elif parts := {"array": "items", "object": "additionalProperties"}.get(schema["type"]):
        schema.setdefault(parts, {})
    return schema
