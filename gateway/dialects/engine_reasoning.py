"""Scans the reasoning that an engine has taken off the text.

A model that never closes its reasoning makes its call there. The engine sends that as reasoning, and no answer.
"""

from backends.events import CallStart, Event, Finish, Reasoning, Text
from gateway.dialects.cursor import Steps
from gateway.dialects.scanner import Scanner


class _ThoughtScanner(Scanner):
    def _read(self) -> Steps[None]:
        yield from self._thoughts(self._think_consumed, self._syntax.call_starts)


class AnswerScanner(Scanner):
    """Reads all of an engine's answer."""

    _thinking: _ThoughtScanner | None = None

    def feed(self, events: list[Event]) -> list[Event]:
        if self._tools and (self._thinking or Reasoning in map(type, events)):
            events = [result for event in events for result in self._rethought(event)]
        return super().feed(events)

    def _rethought(self, event: Event) -> list[Event]:
        if type(event) is Reasoning:
            self._in_reasoning = False
            self._thinking = self._thinking or _ThoughtScanner(self._syntax, self._tools)
            return self._thinking.feed([Text(event.text)])
        answers = type(event) is CallStart or (type(event) is Text and not event.text.isspace())
        if not (self._thinking and (answers or type(event) is Finish)):
            return [event]
        # An answer shows that the reasoning was closed. Then, as after a cut, whatever it holds is only a thought.
        thinking, self._thinking = self._thinking, None
        is_last = type(event) is Finish and not (self.saw_text or self._out.engine_called)
        return [*thinking.feed([event if is_last else Finish("length")])[:-1], event]
