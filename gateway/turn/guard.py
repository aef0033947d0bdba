"""Holds back whatever a second try could still replace, and judges each try. It does no I/O."""

import re

from backends.errors import UnmetError
from backends.events import NATURAL_ENDS, Arguments, CallEnd, CallStart, Event, Finish, Logprobs, Reasoning, Text
from backends.lexer import repaired
from gateway.turn.conformity import Miss, fault_of, format_schema
from gateway.turn.gate import Gate
from gateway.turn.request import Request

_FENCED = re.compile(r"\A```\w*\s(.*)```\Z", re.DOTALL)


class Guard:
    """Reasoning always passes at once, and so does prose unless it may have to give way to a call or to JSON.

    Beside a strict tool, whole calls wait for the end of the answer: if a second try repeated some of them in other
    words, the client would run them twice.
    """

    def __init__(self, request: Request) -> None:
        self.miss: Miss | None = None  # Of the last try.
        self.is_committed = False  # Something has been sent that no second try can take back.
        self._request = request
        self._holds_calls = any(tool.strict for tool in request.callable_tools)
        self._said_prose = False
        self.begin(None, None)

    @staticmethod
    def is_needed(request: Request) -> bool:
        strict = any(tool.strict for tool in request.callable_tools)
        return strict or request.tool_choice == "required" or request.response_format is not None

    def begin(self, format_hold: int | None, earlier: Miss | None) -> None:
        """`format_hold`: the characters after which JSON content is streamed, since the engine is held to it."""
        self._format_hold = format_hold if self._request.stream else None
        self._must_call = self._request.tool_choice == "required" or bool(earlier and earlier.first_tool)
        self._repeats_prose = self._said_prose
        self._earlier, self.miss = earlier, None
        self._held: list[Event] = []
        self._content: list[str] = []
        self._size = self._calls = self._ended_calls = 0
        self._starts_as_json: bool | None = None
        self._streams_content = False

    def feed(self, events: list[Event], gate: Gate) -> list[Event]:
        """A try that misses ends without a finish, and sets `miss`."""
        out: list[Event] = []
        for event in events:
            if type(event) is Reasoning:
                out.append(event)
            elif type(event) is Finish:
                self._finish(event, gate, out)
            elif type(event) is Text or type(event) is Logprobs:
                self._add_content(event, out)
            elif isinstance(event, CallStart | Arguments | CallEnd):
                self._calls += type(event) is CallStart
                self._ended_calls += type(event) is CallEnd
                self._held.append(event)
        # A call that is still open has been released by the gate, for its length.
        if self._calls > self._ended_calls or (self._calls and (self.is_committed or not self._holds_calls)):
            self._release(out)
        return out

    def _add_content(self, event: Text | Logprobs, out: list[Event]) -> None:
        if self._repeats_prose:
            return
        if self._request.response_format:
            self._add_formatted(event, out)
        elif self._held or (self._request.tool_choice == "required" and not self.is_committed):
            self._held.append(event)
        else:
            self._said_prose |= type(event) is Text
            out.append(event)

    def _add_formatted(self, event: Text | Logprobs, out: list[Event]) -> None:
        self._held.append(event)
        if type(event) is Text:
            self._content.append(event.text)
            self._size += len(event.text)
            if self._starts_as_json is None and event.text.strip():
                self._starts_as_json = event.text.lstrip()[0] in "{["
        if self._starts_as_json and self._format_hold is not None and self._size > self._format_hold:
            self._streams_content |= not (self._calls or self._must_call)
        if self._streams_content:
            self._release(out)

    def _release(self, out: list[Event]) -> None:
        self.is_committed = self.is_committed or bool(self._held)
        for event in self._held:
            if not self._request.response_format or self._streams_content or not isinstance(event, Text | Logprobs):
                out.append(event)
            elif type(event) is Text:  # Clients parse the content, also beside calls.
                out.append(Reasoning(event.text))
        self._held.clear()

    def _finish(self, finish: Finish, gate: Gate, out: list[Event]) -> None:
        is_whole = finish.reason in NATURAL_ENDS
        self.miss = gate.miss
        if self.miss or self._calls:
            pass
        elif self._must_call:
            has_prose = any(type(event) is Text and event.text.strip() for event in self._held)
            if is_whole or (finish.reason == "length" and has_prose and not gate.outcomes["cut_off"]):
                self.miss = self._earlier or Miss.of_choice(self._request.named_tool)
        elif self._request.response_format:
            if not gate.stopped and (is_whole or (finish.reason == "length" and self._is_prose)):
                self._check_format(format_schema(self._request.response_format))
            self._streams_content = True
        if not self.miss:
            self._release(out)
            out.append(finish)

    @property
    def _is_prose(self) -> bool:
        return self._starts_as_json is False and not "".join(self._content).lstrip().startswith(('"', "`"))

    def _check_format(self, schema: dict[str, object]) -> None:
        text = "".join(self._content)
        fault = fault_of(text, schema)
        if fault and not self._streams_content and (mended := repaired(_FENCED.sub(r"\1", text.strip()))):
            fault = fault_of(mended, schema)
            self._held = [Text(mended)]
        self.miss = Miss.of_format(fault) if fault else None

    def verdict(self, *, has_tokens_left: bool) -> UnmetError | None:
        """After a miss: the error for the client, unless the answer is to be tried again."""
        assert self.miss
        if self._earlier:
            return self.miss.error("also at the second try")
        if self.is_committed:
            return self.miss.error("and part of the answer had been sent")
        return None if has_tokens_left else self.miss.error("and the token limit leaves no room for a second try")
