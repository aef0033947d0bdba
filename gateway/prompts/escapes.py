"""Keeps a turn marker that is spelled inside a message from forging a turn.

A tilde goes in after the marker's first character, as in `<~|im_end|>`, and comes out again of what the model writes.
Text that already has tildes there gets one more, so nothing is lost. Models copy ASCII faithfully, and JSON does not
escape it, as it might an invisible character.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from backends.events import Arguments, CallEnd, Event, Logprobs, Reasoning, Text, Usage, append_text
from backends.generation import AS_TEXT, Inquiry, Message, Tool
from backends.jsontext import dumps, dumps_text, loads_exact

Asked = TypeVar("Asked", bound=Inquiry)

_TILDE = "~"
_LONGEST_ESCAPE = 6  # Of one character in JSON.


@lru_cache(maxsize=256)
def _searches(markers: tuple[str, ...]) -> list[tuple[re.Pattern[bytes], dict[bytes, str]]]:
    """One search for each first character, since a search for a literal start is many times faster."""
    groups: dict[str, dict[bytes, str]] = {}
    for marker in markers:
        groups.setdefault(marker[0], {})[dumps(marker)[1:-1]] = marker
    return [(re.compile(b"|".join(map(re.escape, sorted(g, key=len, reverse=True)))), g) for g in groups.values()]


def markers_in(asked: Inquiry, markers: tuple[str, ...]) -> tuple[str, ...]:
    # A template decodes the arguments of past calls, and with them a marker written as \u003c|im_end|\u003e.
    hiding = ("\\u", "\\/", '\\"') if '"' in "".join(markers) else ("\\u", "\\/")
    texts = (call["function"]["arguments"] for message in asked.messages for call in message.get("tool_calls", ()))
    decoded = [loads_exact(text) for text in texts if "\\" in text and any(sign in text for sign in hiding)]
    data = dumps([asked.messages, [tool.as_function() for tool in asked.tools], asked.response_format, decoded])
    return tuple(sorted({known[found] for search, known in _searches(markers) for found in search.findall(data)}))


def escaped(asked: Asked, markers: Iterable[str]) -> Asked:
    places = "|".join(rf"(?<=[{re.escape(marker[0])}{_TILDE}])(?={re.escape(marker[1:])})" for marker in markers)
    return _rewritten(asked, lambda text: re.sub(places, _TILDE, text)) if places else asked


def as_text(asked: Asked, markers: Iterable[str]) -> Asked:
    """For an engine that takes token ids, and so needs no escape that the model would see."""
    markers = tuple(markers)
    return _rewritten(asked, lambda text: spelled_out(text, markers)) if markers else asked


def spelled_out(text: str, markers: Iterable[str]) -> str:
    for marker in markers:
        text = text.replace(marker, marker[0] + AS_TEXT + marker[1:])
    return text


def _rewritten(asked: Asked, change: Callable[[str], str]) -> Asked:
    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {change(key): visit(item) for key, item in value.items()}
        return (
            change(value) if isinstance(value, str) else list(map(visit, value)) if isinstance(value, list) else value
        )

    def message(given: Message) -> Message:
        copy: Message = visit(given | {"role": ""}) | {"role": given["role"]}
        for call, original in zip(copy.get("tool_calls", ()), given.get("tool_calls", ()), strict=True):
            text = original["function"]["arguments"]
            changed = visit(arguments := loads_exact(text))
            call["function"]["arguments"] = text if changed == arguments else dumps_text(changed)
        return copy

    return replace(
        asked,
        messages=[message(given) for given in asked.messages],
        tools=[Tool(tool.name, change(tool.description), visit(tool.parameters), tool.strict) for tool in asked.tools],
        response_format=visit(asked.response_format),
    )


def _as_written(character: str) -> str:
    """An expression for a character in plain text or in JSON."""
    short = rf"|\\{re.escape(character)}" if character in '"/\\' else ""
    return rf"(?:{re.escape(character)}|\\u(?i:{ord(character):04x}){short})"


class Unescaper:
    """Takes the tildes out of a stream of events. Only what follows a tilde ever waits."""

    def __init__(self, markers: tuple[str, ...]) -> None:
        self._tilde = re.compile(
            "|".join(
                rf"~(?:(?<=[{re.escape(marker[0])}~]~)|(?<=\\u(?i:{ord(marker[0]):04x})~))"
                rf"(?={''.join(map(_as_written, marker[1:]))})"
                for marker in markers
            )
        )
        self._reach = _LONGEST_ESCAPE * max(map(len, markers))
        self._kind: type[Text | Reasoning | Arguments] = Text
        self._before = self._held = ""

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            if type(event) not in (self._kind, Logprobs, Usage):
                self._pass(out, final=True)
            if isinstance(event, Text | Reasoning | Arguments):
                self._kind, self._held = type(event), self._held + event.text
                self._pass(out, final=False)
            elif type(event) is CallEnd and event.source:
                out.append(replace(event, source=self._tilde.sub("", event.source)))
            else:
                out.append(event)
        return out

    def _pass(self, out: list[Event], *, final: bool) -> None:
        text, at = self._before + self._held, len(self._before)
        undecided = -1 if final else text.find(_TILDE, max(at, len(text) - self._reach))
        end = len(text) if undecided < 0 else undecided
        for tilde in self._tilde.finditer(text, at):
            if tilde.start() < end:
                append_text(out, self._kind, text[at : tilde.start()])
                at = tilde.end()
        append_text(out, self._kind, text[at:end])
        self._before, self._held = "" if final else text[:end][-_LONGEST_ESCAPE:], text[end:]
