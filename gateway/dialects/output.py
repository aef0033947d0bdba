"""The scanner's events, in which calls read from the text and the engine's own calls never overlap."""

from backends.events import Arguments, CallEnd, CallStart, Event, append_text
from gateway.dialects.codecs.draft import Body, Draft, End


class Output:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.engine_called = False
        self.bodies: list[Body | None] = []  # Of each call read from the text. None if it was known only afterwards.
        self.after_call = False  # No prose has come since the last call.
        self._started: Draft | None = None
        self._engine_is_open = False
        self._waiting: list[Event] = []  # Call events of the source that has to wait for the other.

    def take(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def forward(self, event: Event) -> None:
        """Passes on an event of the engine."""
        kind = type(event)
        if kind is CallStart:
            self.engine_called = self.after_call = True
        if kind not in (CallStart, Arguments, CallEnd):
            self.events.append(event)
        elif self._started and not self._engine_is_open:
            self._waiting.append(event)
        else:
            self.events.append(event)
            self._engine_is_open = kind is not CallEnd
            if kind is CallEnd:
                self.events += self._waiting
                self._waiting = []

    def pass_on(self, draft: Draft) -> None:
        """Passes on what has been read of a call."""
        events = self._waiting if self._engine_is_open else self.events
        if self._started is not draft:
            self._started = draft
            self.bodies.append(draft.body)
            events.append(CallStart(draft.name or "", from_text=True))
        append_text(events, Arguments, "".join(draft.arguments))
        draft.arguments.clear()

    def end_call(self, draft: Draft, end: End, source: str, *, at_end: bool) -> None:
        self.pass_on(draft)
        self._started, self.after_call = None, end is not End.BROKEN
        ending = CallEnd(closed=not at_end, readable=end in (End.CLOSED, End.OPEN), source=source)
        ending.repairs = frozenset(draft.repairs)
        if self._engine_is_open:
            self._waiting.append(ending)
            return
        self.events.append(ending)
        waiting, self._waiting = self._waiting, []
        for event in waiting:
            self.forward(event)
