"""Reads a raw answer, and decides where to hang up and how the engine is to go on. It does no I/O.

An answer is made of segments, each one request that continues the text so far. In a free segment the model writes what
it likes. In a value segment it writes one value, under the engine's grammar: a call's arguments, a whole call, or
the answer that `response_format` asks for.
"""

from dataclasses import dataclass, replace

from backends.events import NATURAL_ENDS, CallEnd, CallStart, Event, Finish, Reasoning, Text
from backends.generation import Generation, Tool
from gateway.dialects.codecs.draft import Body
from gateway.dialects.spelling import NAME, Spelling, respaced, up_to_arguments
from gateway.dialects.syntax import Syntax
from gateway.prompts.escapes import spelled_out
from gateway.turn.conformity import format_schema
from gateway.turn.constraints import Constraints, Value
from gateway.turn.request import Request
from gateway.turn.seam import Seam
from gateway.turn.transcript import Transcript

_MAX_PROSE = 1000  # Characters before a formatted answer, in which a call may still come.


@dataclass(frozen=True)
class Course:
    """What is known before the model has written anything."""

    syntax: Syntax
    spelling: Spelling
    constraints: Constraints
    in_reasoning: bool
    may_reason: bool
    first_tool: str | None = None  # What a forced answer starts with, if the choice leaves that open.
    call_temperature: float | None = None
    spelled: tuple[str, ...] = ()  # Control tokens that the model may have copied as plain text.


def needs_steering(request: Request, course: Course) -> bool:
    if request.response_format or request.tool_choice == "required":
        return True
    tools = request.callable_tools
    is_watched = request.parallel_calls is False or course.call_temperature is not None
    return bool(tools) and (is_watched or any(tool.strict for tool in tools))


class Steering:
    saw_text = True  # What it drops was not lost by the engine.

    def __init__(self, request: Request, course: Course, first: Generation) -> None:
        self.interrupts = False  # The present segment is to be hung up on. Unless a finish has come, another follows.
        self._request, self._course, self._first = request, course, first
        self._tools, self._is_forced = request.callable_by_name, request.tool_choice == "required"
        self._transcript = Transcript(course.syntax, self._tools, in_reasoning=course.in_reasoning)
        self._out: list[Event] = []
        self._value: Value | None = None
        self._seam: Seam | None = None
        self._calls = self._prose = self._segments = self._value_at = 0
        self._is_prefilled = self._in_call = self._at_call_temperature = False
        if course.in_reasoning or course.may_reason:
            return
        if self._is_forced:
            self._prefill_call()
        elif request.response_format and not self._tools:
            self._begin_answer("")

    def next_generation(self) -> Generation:
        first, course = self._first, self._course
        self.interrupts, self._segments = False, self._segments + 1
        written = self._seam.start if self._seam else self._transcript.text
        text = spelled_out(written, course.spelled) + (self._value.start if self._value else "")
        return replace(
            first,
            prompt=f"{first.prompt}{text}",
            continues=self._segments > 1,
            schema=self._value.schema if self._value else None,
            grammar=self._value.grammar if self._value else None,
            options=first.options | ({"temperature": course.call_temperature} if self._at_call_temperature else {}),
            stream=True,
            stop=(),
        )

    def feed(self, events: list[Event]) -> list[Event]:
        for event in events:
            if self.interrupts:
                break
            if type(event) is Text and self._seam:
                self._read_seam(self._seam, event.text)
            elif type(event) is Text:
                self._read_value(self._value, event.text) if self._value else self._watch(event)
            elif type(event) is Finish:
                self._finish(event)
            else:
                self._out.append(event)
        out, self._out = self._out, []
        return out

    def cut(self) -> list[Event]:
        """Ends an answer that has no tokens left for its next segment."""
        self.interrupts = False
        return self.feed([Finish("length")])

    def _finish(self, finish: Finish) -> None:
        if finish.by_grammar and self._value:
            self._complete(self._value)
            return
        self._watch(finish)
        if self.interrupts:
            return
        may_continue = finish.reason in NATURAL_ENDS and not (self._calls or self._value or self._is_prefilled)
        if may_continue and self._is_forced:
            self._prefill_call()
        elif may_continue and self._request.response_format:
            self._begin_answer(self._transcript.text)
        else:
            self._out.append(finish)

    def _end(self) -> None:
        self.interrupts = True
        self._out += [CallEnd(readable=False), Finish("stop")] if self._in_call else [Finish("stop")]

    def _watch(self, written: Text | Finish) -> None:
        is_cut = type(written) is Finish and written.reason not in NATURAL_ENDS
        for event, body in self._transcript.read(written):
            if self.interrupts:
                break
            if type(event) is CallStart:
                self._watch_call(event, None if is_cut else body)
            elif type(event) is Text:
                self._watch_prose(event, is_cut=is_cut)
            else:
                self._in_call &= type(event) is not CallEnd
                self._out.append(event)

    def _watch_call(self, start: CallStart, body: Body | None) -> None:
        tool = self._tools[start.name]
        needs_switch = self._course.call_temperature is not None and not self._at_call_temperature
        if self._calls and self._request.parallel_calls is False:
            self._end()
        elif body and not self._value and ((value := self._arguments(tool, body)) or needs_switch):
            self._continue_at_body(self._transcript.text, tool, body, value)
        else:
            self._start_call(start)

    def _arguments(self, tool: Tool, body: Body) -> Value | None:
        return self._course.constraints.arguments(tool, body.form) if tool.strict or self._is_forced else None

    def _start_call(self, start: CallStart) -> None:
        self._calls, self._in_call = self._calls + 1, True
        start.enforced = bool(self._value and start.name in self._value.exact_for)
        self._out.append(start)

    def _watch_prose(self, text: Text, *, is_cut: bool) -> None:
        speaks = not text.text.isspace()
        if self._is_forced:  # A forced answer is calls alone.
            if speaks and not is_cut:
                self._end() if self._calls or self._is_prefilled else self._prefill_call()
        elif self._request.response_format:
            if speaks or self._prose:
                self._watch_unformatted(text.text, may_answer=not (is_cut or self._calls))
        else:
            self._out.append(text)
            if speaks and self._at_call_temperature and not self._transcript.has_ended:
                self._at_call_temperature, self.interrupts = False, True

    def _watch_unformatted(self, text: str, *, may_answer: bool) -> None:
        """Prose may lead up to a call, so the model is not made to answer before it has had room for one."""
        if may_answer and not self._prose and (not self._tools or text.lstrip()[0] in "{[`"):
            self._begin_answer(self._transcript.before_prose)
            return
        self._prose += len(text)
        self._out.append(Reasoning(text))
        # As many characters as the limit has tokens are about a quarter of it.
        if may_answer and self._prose > min(_MAX_PROSE, self._first.max_tokens or _MAX_PROSE):
            self._begin_answer(self._transcript.text)

    def _prefill_call(self) -> None:
        spelling, transcript = self._course.spelling, self._transcript
        self._is_prefilled, self._at_call_temperature = True, self._course.call_temperature is not None
        pinned = self._course.first_tool
        tools = [self._tools[pinned]] if pinned else list(self._tools.values())
        thought = transcript.reasoning.rstrip() if transcript.has_reasoned else ""
        opening = spelling.after_reasoning if transcript.has_reasoned else spelling.opening
        if choice := self._course.constraints.choice(tools, opening):
            self._continue_from(thought + choice.start, replace(choice, start=""))
        elif len(tools) == 1:
            head, members = (text.replace(NAME, tools[0].name) for text in (opening, spelling.members))
            body = Body(spelling.form, len(thought + head))
            self._continue_at_body(thought + head + members, tools[0], body, self._arguments(tools[0], body))
        else:
            self._continue_from(thought + (opening + spelling.members).partition(NAME)[0], None)

    def _continue_at_body(self, written: str, tool: Tool, body: Body, value: Value | None) -> None:
        text, rest, codec = written[: body.at], written[body.at :], body.form.codec
        if codec == "json" and not (value and value.holds_name):
            text += up_to_arguments(body.form, rest, tool.name, self._course.spelling)
        elif codec == "json_arguments":  # A last space would belong to the next token.
            text += rest[: len(rest) - len(rest.lstrip())].rstrip(" ")
        self._at_call_temperature = self._course.call_temperature is not None
        self._continue_from(text, value)

    def _begin_answer(self, text: str) -> None:
        assert self._request.response_format
        answer = self._course.constraints.answer(format_schema(self._request.response_format))
        if self._transcript.has_reasoned and self._transcript.reasoning == text:
            text = text.rstrip() + self._course.spelling.reasoning_end
        self._continue_from(text.rstrip() + "\n\n" if self._prose else text, answer)
        if answer.start:
            self._read_value(answer, answer.start)

    def _continue_from(self, text: str, value: Value | None) -> None:
        self._value, self._value_at, self.interrupts = value, len(text), True
        for start in self._transcript.rewind(text)[self._calls :]:
            self._start_call(start)

    def _read_value(self, value: Value, text: str) -> None:
        """It hangs up where the value ends: a model that may write nothing more pads it with whitespace."""
        if lexer := value.lexer:
            value.tokens += lexer.feed(text)
            text = text[: lexer.position] if lexer.done else text
        self._out.append(Text(text)) if value.is_answer else self._watch(Text(text))
        if lexer and lexer.failed and not self.interrupts:
            self._end()
        elif lexer and lexer.done and not self.interrupts:
            self._complete(value)

    def _complete(self, value: Value) -> None:
        if self._in_call:  # Whatever the model goes on to write cannot undo the call.
            self._out += [*self._transcript.release(), CallEnd()]
        self._value, self._in_call, self.interrupts = None, False, True
        request = self._request
        if value.is_answer or request.parallel_calls is False or (request.named_tool and not request.parallel_calls):
            self._end()
        else:
            self._leave_call(value)

    def _leave_call(self, value: Value) -> None:
        """A model that is shown a call unlike its template's repeats calls, or leaves out the next."""
        assert value.form
        spelling, text = self._course.spelling, self._transcript.text
        if value.lexer:  # The next turn's prompt has this spacing too, so the engine would read it again in any case.
            body = respaced(value.tokens, value.form, spelling.example, holds_name=value.holds_name)
            text = text[: self._value_at] + body
        if spelling.line_end and value.form == spelling.form and not self._transcript.is_in_list:
            text = text[: text.rindex("}") + 1] + value.closing + spelling.line_end
        else:
            self._seam = Seam(text, value.closing)
        self._transcript.rewind(text)

    def _read_seam(self, seam: Seam, text: str) -> None:
        new = seam.read(text)
        if new is None or seam.is_passed:
            self._seam = None
            self._watch(Text(seam.closing if new is None else new))
            self.interrupts |= new is None
