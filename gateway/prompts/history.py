"""Gives a conversation the shape that a chat template wants."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, product

from backends.generation import Function, Message, ToolCall
from backends.jsontext import Json

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")


@dataclass(frozen=True)
class HistoryStyle:
    """The choices on which templates disagree. Only a trial shows which ones a template needs."""

    named_ids: bool = False  # The id is the only trace of the tool's name.
    arguments_as_text: bool = False
    null_content: bool = False

    def shape(self, messages: list[Message]) -> list[Json]:
        shaped: list[Json] = []
        for message in with_ids(messages, _named_id if self.named_ids else short_id):
            entry: Json = dict(message)
            if message["role"] == "assistant":
                reasoning = message.get("reasoning_content", "")
                entry |= dict.fromkeys(_REASONING_KEYS if reasoning else _REASONING_KEYS[:1], reasoning)
            if calls := message.get("tool_calls"):
                entry["content"] = message["content"] or (None if self.null_content else "")
                entry["tool_calls"] = [{**call, "function": self._function(call["function"])} for call in calls]
            shaped.append(entry)
        return shaped

    def _function(self, function: Function) -> Json:
        text = function["arguments"]
        # Not orjson, which rounds long integers.
        return {"name": function["name"], "arguments": text if self.arguments_as_text else json.loads(text)}


def short_id(call: ToolCall, number: int) -> str:
    """Nine letters and digits, as Mistral's templates demand."""
    return call["id"] if len(call["id"]) == 9 and call["id"].isalnum() else f"call{number:05}"


def _named_id(call: ToolCall, number: int) -> str:
    return f"functions.{call['function']['name']}:{number}"


def with_ids(messages: list[Message], new_id: Callable[[ToolCall, int], str]) -> list[Message]:
    """The conversation with other ids, alike in calls and results."""
    ids: dict[str, str] = {}
    numbers, renamed = count(), [message.copy() for message in messages]
    for message in renamed:
        if "tool_calls" in message:
            message["tool_calls"] = [call.copy() for call in message["tool_calls"]]
            for call in message["tool_calls"]:
                given, call["id"] = call["id"], new_id(call, next(numbers))
                ids[given] = call["id"]
        if "tool_call_id" in message:
            message["tool_call_id"] = ids.get(message["tool_call_id"], message["tool_call_id"])
    return renamed


STYLES = tuple(HistoryStyle(*choices) for choices in product((False, True), repeat=3))
