"""Reads a history in the form of Chat Completions, into which the other APIs put theirs.

A flaw in a past turn never fails the present one.
"""

from typing import Any, Literal, Required

from typing_extensions import TypedDict

from backends.generation import Message, ToolCall
from backends.jsontext import Json, dumps_text, loads
from gateway.apis.validation import invalid
from gateway.dialects.arguments import ArgumentsText


class ImageUrl(TypedDict, total=False):
    url: Required[str]
    detail: str | None


class Part(TypedDict, total=False):
    type: Required[str]
    text: str | None
    refusal: str | None
    image_url: ImageUrl | str | None


class CalledFunction(TypedDict, total=False):
    name: str | None
    arguments: Any


class PastCall(TypedDict, total=False):
    id: str | int | None
    function: Required[CalledFunction]


class ChatMessage(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool", "function"]]
    content: str | list[Part] | None
    name: str | None
    refusal: str | None
    reasoning_content: str | None
    reasoning: Any
    tool_calls: list[PastCall] | None
    tool_call_id: str | int | None
    function_call: CalledFunction | None


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def image_part(url: str, detail: str | None = None) -> Part:
    return {"type": "image_url", "image_url": {"url": url, "detail": detail}}


def read_messages(given: list[ChatMessage], image_urls: list[str]) -> list[Message]:
    messages: list[Message] = []
    names: dict[str, str] = {}
    unanswered: dict[str, None] = {}  # The ids of the last calls, for results that give none.
    for index, entry in enumerate(given):
        role, content = entry["role"], entry.get("content") or entry.get("refusal") or ""
        text = content if isinstance(content, str) else _content(content, f"messages[{index}].content", image_urls)
        if role == "tool" or role == "function":
            stated = entry.get("tool_call_id")
            call_id = (
                str(stated) if stated is not None else unanswered.popitem()[0] if unanswered else _made_up_id(index, 0)
            )
            message: Message = {"role": "tool", "content": text, "tool_call_id": call_id}
            name = names.get(call_id) or entry.get("name")
        else:
            message, name = {"role": "system" if role == "developer" else role, "content": text}, entry.get("name")
        if name:
            message["name"] = name
        if role == "assistant":
            if isinstance(reasoning := entry.get("reasoning_content") or entry.get("reasoning"), str):
                message["reasoning_content"] = reasoning
            if calls := _calls(entry, index):
                message["tool_calls"], unanswered = calls, dict.fromkeys(call["id"] for call in reversed(calls))
                names.update((call["id"], call["function"]["name"]) for call in calls)
        messages.append(message)
    return _with_images_after_results(messages) if image_urls else messages


def _with_images_after_results(messages: list[Message]) -> list[Message]:
    """Many engines and templates take images only from the user."""
    arranged: list[Message] = []
    images: list[Json] = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if message["role"] == "tool" and isinstance(parts := message["content"], list):
            images += [part for part in parts if "text" not in part]
            message["content"] = "\n".join(part.get("text", "[An image, which follows.]") for part in parts)
        arranged.append(message)
        if images and not (following and following["role"] == "tool"):
            arranged.append({"role": "user", "content": images})
            images = []
    return arranged


def has_object_arguments(given: list[ChatMessage]) -> bool:
    calling = (entry for entry in given if entry["role"] == "assistant")
    return any(type(function.get("arguments")) is dict for entry in calling for _, function in _functions(entry))


def _functions(entry: ChatMessage) -> list[tuple[str | int | None, CalledFunction]]:
    if calls := entry.get("tool_calls"):
        return [(call.get("id"), call["function"]) for call in calls]
    return [(None, legacy)] if (legacy := entry.get("function_call")) else []


def _calls(entry: ChatMessage, index: int) -> list[ToolCall]:
    return [
        {
            "id": _made_up_id(index, number) if call_id in (None, "") else str(call_id),
            "type": "function",
            "function": {"name": function.get("name") or "unknown", "arguments": _arguments(function.get("arguments"))},
        }
        for number, (call_id, function) in enumerate(_functions(entry))
    ]


def _made_up_id(message: int, call: int) -> str:
    """The same on every turn, so that the engine keeps its cache, and of the length that Mistral's templates demand."""
    return f"m{message:05}c{call:02}"


def _arguments(given: Any) -> str:
    """The JSON text of an object, which is all that engines and templates take."""
    text = given if isinstance(given, str) else "" if given is None else dumps_text(given)
    try:
        if type(loads(text)) is dict:
            return text
    except ValueError:
        pass
    reader = ArgumentsText()
    repaired = "".join(token[1] for token in reader.feed(text + " "))
    if reader.done and not reader.failed:
        return repaired
    return "{}" if reader.is_blank else dumps_text({"invalid_json": text})


def _content(parts: list[Part], param: str, image_urls: list[str]) -> str | list[Json]:
    read: list[Json] = []
    known = len(image_urls)
    for index, part in enumerate(parts):
        if part["type"] in ("text", "input_text", "output_text", "refusal"):
            read.append({"type": "text", "text": part.get("text") or part.get("refusal") or ""})
        elif part["type"] == "image_url" and (image := part.get("image_url")):
            fields = {"url": image} if isinstance(image, str) else {k: v for k, v in image.items() if v is not None}
            image_urls.append(str(fields["url"]))
            read.append({"type": "image_url", "image_url": fields})
        else:
            raise invalid(f"{param}[{index}]", f"a part is text or an image_url, and this one is {part['type']!r}")
    return read if len(image_urls) > known else "\n".join(part["text"] for part in read)
