"""Gives a conversation the shape that a chat template wants."""

from dataclasses import dataclass
from itertools import product

from backends.generation import Message
from backends.jsontext import Json, loads

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")


@dataclass(frozen=True)
class HistoryStyle:
    """The choices on which templates disagree. Only a trial shows which ones a template needs."""

    named_ids: bool = False  # The id is the only trace of the tool's name.
    arguments_as_text: bool = False
    null_content: bool = False

    def shape(self, messages: list[Message]) -> list[Json]:
        ids: dict[str, str] = {}
        shaped: list[Json] = []
        number = -1
        for message in messages:
            entry: Json = dict(message)
            if message["role"] == "assistant":
                reasoning = message.get("reasoning_content", "")
                entry |= dict.fromkeys(_REASONING_KEYS if reasoning else _REASONING_KEYS[:1], reasoning)
            if calls := message.get("tool_calls"):
                entry["content"] = message["content"] or (None if self.null_content else "")
                entry["tool_calls"] = []
                for call in calls:
                    name, text = call["function"]["name"], call["function"]["arguments"]
                    ids[call["id"]] = self._id(call["id"], name, number := number + 1)
                    function = {"name": name, "arguments": text if self.arguments_as_text else loads(text)}
                    entry["tool_calls"].append({"id": ids[call["id"]], "type": "function", "function": function})
            if "tool_call_id" in message:
                entry["tool_call_id"] = ids.get(message["tool_call_id"], message["tool_call_id"])
            shaped.append(entry)
        return shaped

    def _id(self, given: str, name: str, number: int) -> str:
        if self.named_ids:
            return f"functions.{name}:{number}"
        return given if len(given) == 9 and given.isalnum() else f"call{number:05}"  # As Mistral's templates demand.


STYLES = tuple(HistoryStyle(*choices) for choices in product((False, True), repeat=3))
