"""One try at an answer: the stages from an engine's events to a client's, and what they have cost. It does no I/O."""

from dataclasses import replace

from backends.backend import ModelInfo
from backends.errors import BackendError
from backends.events import Event, Finish, Logprobs, Usage
from backends.generation import Generation
from gateway.dialects.scanner import Scanner
from gateway.prompts.escapes import Unescaper
from gateway.turn.gate import Gate
from gateway.turn.plan import Plan
from gateway.turn.request import Request
from gateway.turn.steering import Steering

# Whatever is held, by the scanner, the gate or a writer, is part of the answer. So this bounds all of them.
MAX_ANSWER_CHARACTERS = 8 << 20
_LOGPROB_WEIGHT = 64


class Attempt:
    def __init__(self, request: Request, plan: Plan, info: ModelInfo, hold: int, escaped: tuple[str, ...]) -> None:
        self.plan = plan
        self.gate = Gate(request, hold=hold, max_tokens=plan.generation.max_tokens, context=info.context)
        self.reader: Scanner | Steering | None = None  # On a chat route, the dialect may be learned only later.
        self.interrupts = False  # The engine is to be hung up on, unless it has ended.
        self.has_begun = False
        self.finish: Finish | None = None
        self.usage: Usage | None = None  # Of all its requests.
        self._unescaper = Unescaper(escaped) if escaped else None
        self._size = 0
        self._earlier: Usage | None = None

    def next_generation(self) -> Generation:
        self.interrupts, self._earlier = False, self.usage
        if not isinstance(self.reader, Steering):
            return self.plan.generation
        generation = self.reader.next_generation()
        if generation.max_tokens and self.usage:
            generation.max_tokens -= self.usage.completion
        return generation

    def read(self, batch: list[Event]) -> list[Event]:
        """The events for `judge`, up to the finish, which `close` passes to the gate."""
        reader = self.reader
        assert reader
        self.has_begun = True
        for event in batch:
            self._size += (
                len(event.tokens) * _LOGPROB_WEIGHT if type(event) is Logprobs else len(getattr(event, "text", "."))
            )
        if self._size > MAX_ANSWER_CHARACTERS:
            limit = f"{MAX_ANSWER_CHARACTERS:,} characters"
            raise BackendError(f"The model's answer is longer than {limit}.", code="answer_too_long")
        if batch and (type(batch[0]) is Usage or type(batch[-1]) is Finish):
            batch = self._counted(batch)
        events = reader.feed(batch)
        if type(reader) is Steering and reader.interrupts:
            self.interrupts = True
            if not self.has_tokens_left and not (events and type(events[-1]) is Finish):
                events += reader.cut()
        if self._unescaper:
            events = self._unescaper.feed(events)
        if events and type(last := events[-1]) is Finish:
            self.finish, self.interrupts = last, True
            events.pop()
        return events

    def judge(self, events: list[Event]) -> list[Event]:
        """The client's events."""
        reader = self.reader
        assert reader
        events = self.gate.feed(events, saw_text=reader.saw_text)
        # An engine that knows the stop strings ends by itself. On a chat route, only its end has the usage.
        is_stopped = self.gate.stopped and (type(reader) is Steering or not self.plan.generation.stop)
        if not self.finish and (is_stopped or (self.gate.miss and self.plan.route == "raw")):
            self.finish, self.interrupts = Finish("stop"), True
        return events

    def close(self) -> list[Event]:
        assert self.finish
        return self.gate.feed([self.usage, self.finish] if self.usage else [self.finish])

    @property
    def has_tokens_left(self) -> bool:
        limit = self.plan.generation.max_tokens
        return not (limit and self.usage and self.usage.completion >= limit)

    def _counted(self, batch: list[Event]) -> list[Event]:
        for event in batch:
            if type(event) is Usage:
                self.usage = added(self._earlier, event)
        return [event for event in batch if type(event) is not Usage]


def added(earlier: Usage | None, later: Usage) -> Usage:
    """The prompt counts once. A later one also holds the text that has been written since."""
    if not earlier:
        return later
    prompt = earlier.prompt or max(later.prompt - earlier.completion, 0)
    reasoning = (earlier.reasoning or 0) + (later.reasoning or 0) if later.reasoning is not None else earlier.reasoning
    return replace(earlier, prompt=prompt, completion=earlier.completion + later.completion, reasoning=reasoning)
