"""The text of a raw answer so far, which the gateway may cut back and continue in the model's place."""

from collections.abc import Mapping

from backends.events import CallStart, Event, Finish, Reasoning, Text
from backends.generation import Tool
from gateway.dialects.codecs.draft import Body
from gateway.dialects.ending import EndingFilter
from gateway.dialects.scanner import Scanner
from gateway.dialects.syntax import Syntax


class Transcript:
    def __init__(self, syntax: Syntax, tools: Mapping[str, Tool], *, in_reasoning: bool) -> None:
        self.has_reasoned = in_reasoning
        self._syntax, self._tools, self._in_reasoning = syntax, tools, in_reasoning
        self.rewind("")

    @property
    def text(self) -> str:
        text = "".join(self._pieces)
        return EndingFilter(self._syntax.ending).feed(text, final=True) if self.has_ended else text

    @property
    def before_prose(self) -> str:
        return self.text[: self._scanner.answer_at]

    @property
    def reasoning(self) -> str:
        """Up to the closer of the first block."""
        text = self.text
        return text[: self._syntax.reasoning_close.find(text, 0, final=True)[0]]

    @property
    def is_in_list(self) -> bool:
        """Whether the last call is an item of a list."""
        body = self._scanner.bodies[-1] if self._scanner.bodies else None
        return body is not None and self.text[: body.at].rstrip().endswith(("[", ","))

    def read(self, event: Text | Finish) -> list[tuple[Event, Body | None]]:
        """What the scanner makes of it, each start of a call with the place of its body."""
        known = len(self._scanner.bodies)
        events = self._scanner.feed([event])
        if type(event) is Text:
            self._pieces.append(event.text)
        else:
            self.has_ended = True
            events.pop()
        self.has_reasoned = self.has_reasoned or Reasoning in map(type, events)
        bodies = iter(self._scanner.bodies[known:])
        return [(found, next(bodies) if type(found) is CallStart else None) for found in events]

    def release(self) -> list[Event]:
        return self._scanner.release()

    def rewind(self, text: str) -> list[CallStart]:
        """Makes `text` all that has been written, and gives the calls that start in it."""
        self._scanner = Scanner(self._syntax, self._tools, in_reasoning=self._in_reasoning)
        self._pieces, self.has_ended = [text], False
        return [event for event in self._scanner.feed([Text(text)]) if type(event) is CallStart]
