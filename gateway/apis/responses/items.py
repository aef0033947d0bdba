"""Puts a list of items together as messages."""

from base64 import b64decode, b64encode
from contextlib import suppress

from backends.jsontext import Json
from gateway.apis.history import ChatMessage, Part, PastCall, image_part, text_part
from gateway.apis.responses.schema import CallItem, InputPart, MessageItem, OutputItem, ReasoningItem
from gateway.apis.responses.tools import CUSTOM_KEY, Toolbox
from gateway.apis.validation import invalid, validated

TOOL_LISTS = ("additional_tools", "tool_search_output")
_CARRIED = "callgate."


def carried(reasoning: str) -> str:
    """For `encrypted_content`, which is all that some clients send back. Nothing in it is hidden from them."""
    return _CARRIED + b64encode(reasoning.encode(errors="replace")).decode()


class _Answer:
    """The assistant's items in a row, and the results of its calls, wherever in the list those stand."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self.calls: list[PastCall] = []
        self.results: list[ChatMessage] = []

    def messages(self) -> list[ChatMessage]:
        text, reasoning = "".join(self.texts), "".join(self.thoughts) or None
        said: ChatMessage = {
            "role": "assistant",
            "content": text,
            "reasoning_content": reasoning,
            "tool_calls": self.calls,
        }
        return [said, *self.results] if self.texts or reasoning or self.calls else []


class Conversation:
    def __init__(self, instructions: str | None, toolbox: Toolbox, skipped: set[str]) -> None:
        self._toolbox, self._skipped = toolbox, skipped
        # Many templates take one system message, and only at the start.
        self._opening = [instructions] if instructions else []
        self._turns: list[ChatMessage | _Answer] = []
        self._callers: dict[str | None, _Answer] = {}

    def messages(self) -> list[ChatMessage]:
        messages: list[ChatMessage] = (
            [{"role": "system", "content": "\n\n".join(self._opening)}] if self._opening else []
        )
        for turn in self._turns:
            messages += turn.messages() if isinstance(turn, _Answer) else [turn]
        return messages

    def add(self, item: Json, place: str) -> None:
        kind = str(item.get("type") or "message")
        if kind == "message":
            self._add_message(validated(MessageItem, item, place), place)
        elif kind in ("function_call", "custom_tool_call"):
            self._add_call(validated(CallItem, item, place), is_custom=kind == "custom_tool_call")
        elif kind in ("function_call_output", "custom_tool_call_output"):
            output = validated(OutputItem, item, place)
            content = _content(output.get("output"), f"{place}.output")
            result: ChatMessage = {"role": "tool", "tool_call_id": output.get("call_id"), "content": content}
            caller = self._callers.get(output.get("call_id"))
            (caller.results if caller else self._turns).append(result)
        elif kind == "reasoning":
            self._answer().thoughts.append(_reasoning(validated(ReasoningItem, item, place)))
        elif kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_"):  # Of a hosted tool.
            self._skipped.add(kind)
        elif kind not in TOOL_LISTS:
            raise invalid(place, f"the gateway cannot read an item of the type {kind[:50]!r}")

    def _add_message(self, item: MessageItem, place: str) -> None:
        role, content = item["role"], _content(item.get("content"), f"{place}.content")
        parts = [text_part(content)] if isinstance(content, str) else content
        texts = [part["text"] or "" for part in parts if "text" in part]
        if role == "user" or len(texts) < len(parts) or (role != "assistant" and self._turns):
            self._turns.append({"role": role, "content": content})
        elif role == "assistant":
            self._answer().texts += texts
        else:
            self._opening.append("\n".join(texts))

    def _add_call(self, item: CallItem, *, is_custom: bool) -> None:
        self._callers[item.get("call_id")] = answer = self._answer()
        name = self._toolbox.name_of(item.get("name"), item.get("namespace"))
        arguments = {CUSTOM_KEY: item.get("input") or ""} if is_custom else item.get("arguments")
        answer.calls.append({"id": item.get("call_id"), "function": {"name": name, "arguments": arguments}})

    def _answer(self) -> _Answer:
        last = self._turns[-1] if self._turns else None
        if not isinstance(last, _Answer) or last.results:
            self._turns.append(last := _Answer())
        return last


def _reasoning(item: ReasoningItem) -> str:
    if content := "".join(part.get("text") or "" for part in item.get("content") or ()):
        return content
    if (given := item.get("encrypted_content") or "").startswith(_CARRIED):
        with suppress(ValueError):
            return b64decode(given.removeprefix(_CARRIED)).decode()
    return "\n\n".join(part.get("text") or "" for part in item.get("summary") or ())


def _content(given: str | list[InputPart] | None, place: str) -> str | list[Part]:
    if not isinstance(given, list):
        return given or ""
    parts: list[Part] = []
    for index, part in enumerate(given):
        if part["type"] in ("input_text", "output_text", "text", "refusal"):
            parts.append(text_part(part.get("text") or part.get("refusal") or ""))
        elif part["type"] == "input_image" and (url := part.get("image_url")):
            parts.append(image_part(url, detail if (detail := part.get("detail")) in ("low", "high") else None))
        else:
            why = f"a part is text, or an input_image with an image_url, and this one is {part['type'][:50]!r}"
            raise invalid(f"{place}[{index}]", why)
    return parts
