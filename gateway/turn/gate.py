"""The one place that decides what is a call, and how a turn ends. It does no I/O."""

import secrets
from collections import Counter

from backends.errors import BackendError, CallgateError
from backends.events import (
    NATURAL_ENDS,
    Arguments,
    CallEnd,
    CallStart,
    Event,
    Finish,
    FinishReason,
    Logprobs,
    Reasoning,
    Text,
    Usage,
    append_text,
)
from gateway.turn.candidate import Candidate
from gateway.turn.conformity import Miss, fault_of
from gateway.turn.content import Content
from gateway.turn.request import Request

_FEW_TOKENS = 3  # An answer that is truly empty spends a line break and an end-of-turn token at most.


class Gate:
    """Its calls are of declared tools, and have arguments that are strict JSON of the declared types.

    Once `failure` is set, the events so far are to be sent and the turn is to fail. Once `miss` is set, a strict call
    has been refused, and nothing but the finish follows.
    """

    def __init__(self, request: Request, *, hold: int, max_tokens: int | None, context: int | None) -> None:
        self.failure: CallgateError | None = None
        self.miss: Miss | None = None
        self.outcomes: Counter[str] = Counter()  # What became of each thing that looked like a call.
        self.repairs: list[str] = []  # Of the calls that were delivered.
        self._usage: Usage | None = None
        self._request, self._tools = request, request.callable_by_name
        self._hold, self._max_tokens, self._context = hold, max_tokens, context
        self._content = Content(request.stop, request.logprobs)
        self._open: Candidate | None = None
        self._may_release = False
        self._delivered: list[Candidate] = []
        self._unpaired: dict[tuple[str, bool], list[Candidate]] = {}  # By name and source.
        self._later: list[Event] = []  # What came while a call was open.
        self._had_output = False

    @property
    def stopped(self) -> bool:
        """A stop string has ended the answer."""
        return self._content.stop is not None

    def feed(self, events: list[Event], *, saw_text: bool = False) -> list[Event]:
        """`saw_text`: the engine sent text, even if none of it is left."""
        out: list[Event] = []
        self._had_output |= saw_text
        for event in events:
            if self.failure:
                break
            if type(event) is Usage:
                self._usage = event
            elif type(event) is Finish:
                self._finish(event.reason, out)
            else:
                self._read(event, out)
        return out

    def _read(self, event: Event, out: list[Event]) -> None:
        if self._content.stop or self.miss:
            return
        call = self._open
        if type(event) is Arguments and call:
            call.add(event.text)
            self._stream(call, out)
        elif type(event) is Logprobs:
            self._content.add_tokens(event.tokens)
        elif type(event) is CallStart:
            if call:  # Another call has followed, so it was not cut off.
                self._settle(call, out)
            if not self.miss:
                self._begin(event, out)
        elif type(event) is CallEnd and call:
            call.end = event
            if event.closed:  # Otherwise only the finish tells whether the model stopped or was stopped.
                self._settle(call, out)
        elif call:
            self._later.append(event)
        elif type(event) is Text:
            self._content.write(event.text, out)
        elif type(event) is Reasoning:
            self._had_output = True
            self._content.drop_tokens()
            append_text(out, Reasoning, event.text)

    def _begin(self, start: CallStart, out: list[Event]) -> None:
        self._had_output = True
        tool = self._tools.get(start.name)
        self._open = call = Candidate(start.name, tool, from_text=start.from_text)
        may_repeat = self._unpaired.get((call.name, not call.from_text))
        needs_check = tool is None or (tool.strict and not start.enforced)
        self._may_release = self._request.stream and not (needs_check or may_repeat or self._is_full)
        self._stream(call, out)

    @property
    def _is_full(self) -> bool:
        return self._request.parallel_calls is False and bool(self._delivered)

    def _stream(self, call: Candidate, out: list[Event]) -> None:
        if not call.released and self._may_release and (call.size > self._hold or not self._hold):
            self._release(call, out)
        if call.released:
            append_text(out, Arguments, call.take())

    def _release(self, call: Candidate, out: list[Event]) -> None:
        self._content.pause(out)
        if not self._content.stop:
            call.released = True
            out.append(CallStart(call.name, f"call_{secrets.token_hex(12)}"))

    def _settle(self, call: Candidate, out: list[Event], *, cut: bool = False) -> None:
        is_whole = not cut and call.complete()
        if call.tool and call.tool.strict and not cut and (call.released or not self._is_full):
            fault = fault_of(call.arguments, call.tool.parameters) if is_whole else "its arguments cannot be read"
            if fault:
                self._refuse(call, fault)
                return
        if is_whole:
            self._deliver(call, out)
        elif call.released:  # Some clients complete partial JSON and run it, unless the stream ends in an error.
            self.outcomes["failed"] += 1
            fault = "was cut off by the token limit" if cut else "turned out to be malformed"
            self.failure = BackendError(
                f"The model's call to '{call.name}' {fault} after part of it had been sent. Do not run it.",
                code="incomplete_tool_call",
            )
            return
        elif cut:
            self.outcomes["cut_off"] += 1
        else:
            self.outcomes["text"] += 1
            self._content.write(call.as_text(), out)
        self._open, later, self._later = None, self._later, []
        for event in later:
            self._read(event, out)

    def _refuse(self, call: Candidate, fault: str) -> None:
        self.outcomes["failed" if call.released else "invalid"] += 1
        first = self._delivered[0] if self._delivered else call
        self._open, self.miss = None, Miss.of_call(call.name, fault, first_tool=first.name)
        if call.released:
            self.failure = self.miss.error("after part of the call had been sent. Do not run it")

    def _deliver(self, call: Candidate, out: list[Event]) -> None:
        if not call.released:
            if self._is_full or self._is_echo(call):
                self.outcomes["surplus"] += 1
                return
            self._release(call, out)
        if call.released:
            append_text(out, Arguments, call.take(final=True))
            out.append(CallEnd())
            self._content.drop_tokens()
            self._delivered.append(call)
            self._unpaired.setdefault((call.name, call.from_text), []).append(call)
            self.outcomes["delivered"] += 1
            self.repairs += sorted(call.repairs)

    def _is_echo(self, call: Candidate) -> bool:
        """Some engines send a call and also leave it in the text."""
        others = self._unpaired.get((call.name, not call.from_text), [])
        original = next((other for other in others if call.has_arguments_of(other)), None)
        if original:
            others.remove(original)
        return original is not None

    def _finish(self, reason: FinishReason, out: list[Event]) -> None:
        if (call := self._open) and not self.stopped:
            if reason in NATURAL_ENDS and self._is_at_limit():
                reason = "length"  # Some engines report a cut call as a finished one.
            self._settle(call, out, cut=reason not in NATURAL_ENDS)
            if self.failure:
                return
        self._content.close(out, has_calls=bool(self._delivered))
        if self.stopped or reason in NATURAL_ENDS:
            if self._has_lost_output(reason):
                self.failure = BackendError("The engine spent tokens on an answer but sent none of it.")
                return
            reason = "tool_calls" if self._delivered else "stop"
        out.append(Finish(reason, stop=self._content.stop if reason == "stop" else None))

    def _is_at_limit(self) -> bool:
        if not (usage := self._usage):
            return False
        limits = ((usage.completion, self._max_tokens), (usage.prompt + usage.completion, self._context))
        return any(limit and spent >= limit for spent, limit in limits)

    def _has_lost_output(self, reason: FinishReason) -> bool:
        if self._had_output or self._content.spoke or self.stopped:
            return False
        if reason == "tool_calls":
            return True
        engine_cuts_stops = bool(self._request.stop) and not (self._tools or self._request.names_stop)
        return self._usage is not None and self._usage.completion > _FEW_TOKENS and not engine_cuts_stops
