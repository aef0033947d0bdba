"""Reads a Chat Completions answer as a strict client does. It repairs nothing, and notes each breach."""

from contextlib import suppress
from dataclasses import dataclass, field

from backends.jsontext import Json, loads


@dataclass
class Call:
    id: str = ""
    name: str = ""
    text: str = ""

    @property
    def arguments(self) -> Json | None:
        with suppress(ValueError):
            return parsed if isinstance(parsed := loads(self.text), dict) else None
        return None


@dataclass
class Reply:
    content: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str | None = None
    prompt_tokens: int | None = None
    breaches: list[str] = field(default_factory=list)


def read_reply(records: list[Json]) -> Reply:
    reply = Reply()
    try:
        for record in records:
            reply.prompt_tokens = (record.get("usage") or {}).get("prompt_tokens") or reply.prompt_tokens
            for choice in record.get("choices") or ():
                message = choice.get("delta") or choice.get("message") or {}
                reply.content += message.get("content") or ""
                reply.finish = choice.get("finish_reason") or reply.finish
                _add_calls(reply, message.get("tool_calls") or [], is_delta="delta" in choice)
    except (AttributeError, TypeError):
        reply.breaches.append("the answer is not in OpenAI's shape")
    ids = [call.id for call in reply.calls]
    for is_breached, breach in (
        (not all(call.name for call in reply.calls), "a call has no name"),
        (not all(ids) or len(set(ids)) < len(ids), "a call has no id of its own"),
        (any(call.arguments is None for call in reply.calls), "a call's arguments are no JSON object"),
        (reply.calls and reply.finish not in ("tool_calls", "length"), f"calls end with the reason {reply.finish!r}"),
        (not reply.finish, "the answer has no finish reason"),
    ):
        reply.breaches += [breach] if is_breached else []
    return reply


def _add_calls(reply: Reply, entries: list[Json], *, is_delta: bool) -> None:
    if not isinstance(entries, list):
        reply.breaches.append("tool_calls is no list")
        entries = [entries]
    for entry in entries:
        index, function = entry.get("index") if is_delta else len(reply.calls), entry.get("function") or {}
        if type(index) is not int or index not in range(len(reply.calls) + 1):
            reply.breaches.append("a call's delta has no index, or one out of order")
            index = max(len(reply.calls) - 1, 0)
        if index == len(reply.calls):
            reply.calls.append(Call(entry.get("id") or "", function.get("name") or ""))
        elif function.get("name"):
            reply.breaches.append("a name comes after a call's first delta")
        if isinstance(arguments := function.get("arguments") or "", str):
            reply.calls[index].text += arguments
        else:
            reply.breaches.append("arguments are an object, not a string")
