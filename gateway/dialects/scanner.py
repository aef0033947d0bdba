"""Splits a model's text into prose, reasoning and calls of declared tools, while it streams."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from backends.events import NATURAL_ENDS, Event, Finish, Reasoning, Text, append_text
from backends.generation import Tool
from backends.lexer import StringDecoder, Token
from gateway.dialects.calls import SEPARATORS, read_call, read_trail
from gateway.dialects.codecs.draft import Body, Draft, End
from gateway.dialects.cursor import Cursor, Steps
from gateway.dialects.dialect import Form
from gateway.dialects.ending import EndingFilter
from gateway.dialects.markdown import CodeTracker
from gateway.dialects.markers import Hit, Markers
from gateway.dialects.output import Output
from gateway.dialects.syntax import ANSWER, CALL, CLOSER, NOISE, REASONING, REASONING_END, CallSyntax, Syntax, built_in

_NEWLINES = re.compile(r"[\r\n]*")


@cache
def _bare_json() -> tuple[CallSyntax, Markers]:
    """The form of a call with no marker at all, and what may stand between such calls."""
    return CallSyntax(Form(codec="json")), Markers(["```{id}", "`", "[", "]"])


class Scanner:
    """Other events pass through it, the engine's own calls among them."""

    def __init__(
        self, syntax: Syntax, tools: Mapping[str, Tool], *, in_reasoning: bool = False, bare_calls: bool = True
    ) -> None:
        self._syntax, self._tools, self._in_reasoning, self._bare_calls = syntax, tools, in_reasoning, bare_calls
        self._cursor, self._out, self._code = Cursor(), Output(), CodeTracker()
        self._ending = EndingFilter(syntax.ending)
        self._steps: Steps[None] | None = None
        self._live: Draft | None = None  # The draft that is passed on while it is read.
        self._spoke = False
        self._quoted_opener = False  # Until its closer, since an example in backticks may run over several lines.
        self.saw_text = False  # The engine sent text, even if all of it was markup.
        self.answer_at = 0  # Where the first prose starts, or would: past reasoning and the markers of a message.
        self._settled = 0  # Up to here, the text is known to hold no run of calls that ends the output.

    def feed(self, events: list[Event]) -> list[Event]:
        for event in events:
            if type(event) is Text:
                self._scan(self._ending.feed(event.text))
                continue
            if type(event) is Finish and self._steps:
                self._cursor.ended, self._cursor.cut = True, event.reason not in NATURAL_ENDS
                self._scan(self._ending.feed("", final=True))
            elif type(event) is Reasoning:
                self._in_reasoning = False  # The engine has taken the block off the text.
            self._out.forward(event)
        return self._out.take()

    def release(self) -> list[Event]:
        """The text so far does not end the output, whatever it ends with."""
        self._scan(self._ending.release())
        return self._out.take()

    @property
    def bodies(self) -> list[Body | None]:
        return self._out.bodies

    def _scan(self, text: str) -> None:
        self._steps = self._steps or self._read()
        self._cursor.add(text)
        next(self._steps, None)
        if self._live and self._live.tool:
            self._say_consumed() if self._live.skipping else self._out.pass_on(self._live)

    def _read(self) -> Steps[None]:
        cursor = self._cursor
        self.saw_text = bool((yield from cursor.skip()))
        if sign := (yield from cursor.peek(self._syntax.family_signs)):
            self._syntax = built_in(sign.marker.tag)
        if self._in_reasoning:
            yield from cursor.take(self._syntax.reasoning_open)
            yield from self._reasoning()
        while not cursor.exhausted:
            if not (yield from self._message_start()):
                yield from self._prose()
        self._say_consumed()

    def _say(self, text: str) -> None:
        self._code.prose.append(text)
        append_text(self._out.events, Text, text)
        if text and not text.isspace():
            self._spoke, self._out.after_call = True, False

    def _say_consumed(self, _: str = "") -> None:
        self._say(self._cursor.flush())

    def _think_consumed(self, _: str = "") -> None:
        append_text(self._out.events, Reasoning, self._cursor.flush())

    def _consume(self, hit: Hit) -> None:
        self._cursor.at += len(hit.text)

    def _message_start(self) -> Steps[bool]:
        """Reads what can only stand where a message starts. False if prose is next."""
        cursor, syntax = self._cursor, self._syntax
        first = yield from cursor.skip()
        self.answer_at = self.answer_at if self._spoke else cursor.position
        if hit := (yield from cursor.take(syntax.message_start)):
            if hit.marker.tag is REASONING:
                yield from self._reasoning()
            elif hit.marker.tag is ANSWER:
                yield from self._json_answer()
            elif hit.marker.tag is REASONING_END:
                yield from cursor.skip(_NEWLINES)
            cursor.flush()
            return True
        self._say_consumed()
        if not self._tools or not first or self._code.inside():
            return False
        marked = syntax.forms_at(first) if (yield from cursor.peek(syntax.call_starts)) else []
        if (yield from self._calls([*marked, *syntax.anchored])):
            return True
        if self._spoke or not self._bare_calls or first not in "{[`":
            return False
        bare, between = _bare_json()
        if (yield from self._final_calls([bare, *syntax.forms], between, may_be_cut=True)):
            return True
        if first == "{":
            yield from self._calls([bare], skipping=True)
        return False

    def _prose(self) -> Steps[None]:
        """Reads up to the next place where a message may start."""
        cursor, syntax = self._cursor, self._syntax
        markers = syntax.in_prose if self._tools else syntax.in_prose_without_tools
        while hit := (yield from cursor.seek(markers, self._say_consumed)):
            tag, start = hit.marker.tag, cursor.position
            if tag is NOISE or (tag is CLOSER and self._out.after_call):
                self._consume(hit)
                cursor.flush()
                return
            if tag is CLOSER or self._code.inside():
                self._quoted_opener = tag is CALL
                self._consume(hit)
            elif tag is REASONING:  # In the middle of prose it stays prose, but a call inside it is still a draft.
                self._consume(hit)
                self._say_consumed()
                if closer := (yield from self._thoughts(self._say_consumed)):
                    self._consume(closer)
            elif isinstance(tag, CallSyntax):
                if self._code.line_is_blank and not self._quoted_opener and (yield from self._unopened_call(tag)):
                    return
                cursor.at += cursor.position == start
            elif (yield from self._calls(syntax.forms_at(hit.text[0]))):
                return
            elif not (yield from self._calls(syntax.forms_at(hit.text[0]), skipping=True)):
                cursor.at += 1
            self._say_consumed()

    def _reasoning(self) -> Steps[None]:
        cursor = self._cursor
        yield from cursor.skip()
        cursor.flush()
        if closer := (yield from self._thoughts(self._think_consumed)):
            self._consume(closer)
            yield from cursor.skip(_NEWLINES)
            cursor.flush()

    def _thoughts(self, passed: Callable[[str], None], markers: Markers | None = None) -> Steps[Hit | None]:
        """Reads up to the closer of a reasoning block. If there is none, calls that end the output count."""
        cursor, syntax = self._cursor, self._syntax
        markers = markers or (syntax.in_reasoning if self._tools else syntax.reasoning_close)
        while (hit := (yield from cursor.seek(markers, passed))) and hit.marker.tag is CALL:
            if cursor.position >= self._settled and (yield from self._final_calls(syntax.forms, may_be_cut=False)):
                return None
            if cursor.position >= self._settled:
                yield from self._settle_lookalike(syntax.forms_at(hit.text[0]))
            cursor.at += 1
            passed("")
        return hit

    def _settle_lookalike(self, forms: list[CallSyntax]) -> Steps[None]:
        """Finds the end of what has the form of a call but is none, so that nothing inside it is taken for one."""
        cursor, start = self._cursor, self._cursor.position
        for syntax in forms:
            draft = Draft(self._tools, skipping=True)
            yield from read_call(cursor, syntax, draft)
            self._settled = max(self._settled, cursor.position if draft.tool else start)
            cursor.rewind(start)

    def _json_answer(self) -> Steps[None]:
        cursor, strings = self._cursor, StringDecoder()

        def unescaped(tokens: list[Token]) -> None:
            self._say("".join(strings.decode(kind, text) for kind, text, _ in tokens))

        is_string = (yield from cursor.skip()) == '"'
        cursor.flush()
        lexer = yield from cursor.lex(unescaped if is_string else lambda _: self._say_consumed())
        if lexer.done and (yield from cursor.skip()) == "}":
            cursor.at += 1

    def _calls(self, forms: Iterable[CallSyntax], *, skipping: bool = False) -> Steps[bool]:
        """Reads a block in the first form that fits. If none does, it consumes nothing.

        `skipping`: the block starts with what has the form of a call but is none, and is passed on as text.
        """
        for syntax in forms:
            draft = Draft(self._tools, skipping=skipping)
            if end := (yield from self._attempt(syntax, draft)):
                yield from self._block(syntax, draft, end)
                return True
        return False

    def _block(self, syntax: CallSyntax, draft: Draft, end: End | None) -> Steps[None]:
        cursor, marked, has_call = self._cursor, draft.marked, False
        while end and draft.tool:
            if draft.skipping:
                self._say_consumed()
            else:
                has_call = True
                yield from self._end_call(syntax, draft, end)
            if end is End.BROKEN:
                break
            if has_call:  # Around text that is no call at all, the markers are text too.
                marked &= not (yield from read_trail(cursor, syntax))
                cursor.flush()
            in_list = marked and syntax.takes_lists
            if not (has_call or in_list):
                break
            draft = Draft(self._tools, marked=marked)
            end = yield from self._attempt(syntax, draft, opened=True)
            if not end and in_list:
                draft = Draft(self._tools, skipping=True)
                end = yield from self._attempt(syntax, draft, opened=True)
        cursor.flush()

    def _unopened_call(self, syntax: CallSyntax) -> Steps[bool]:
        """After prose, an object without its opener is a call only if a closer follows. Else it is passed over."""
        cursor, start, draft = self._cursor, self._cursor.position, Draft(self._tools)
        end = yield from read_call(cursor, syntax, draft, opened=True)
        stop = cursor.position if draft.tool else start
        is_call = end is End.CLOSED and bool(
            (yield from cursor.skip()) and (yield from cursor.peek(self._syntax.closers))
        )
        cursor.rewind(stop)
        draft.body = None
        if is_call:
            yield from self._block(syntax, draft, end)
        return is_call

    def _attempt(self, syntax: CallSyntax, draft: Draft, *, opened: bool = False) -> Steps[End | None]:
        """Consumes a call, or markup that is to be dropped. Otherwise it goes back and gives None."""
        cursor, start = self._cursor, self._cursor.position
        cursor.starved, self._live = False, draft
        if opened:
            yield from cursor.skip(SEPARATORS)
        end = yield from read_call(cursor, syntax, draft, opened=opened)
        self._live = None
        if draft.tool:
            return end
        if draft.marked and not draft.skipping and not (opened and cursor.position == start):
            if cursor.cut and (end is End.TORN or cursor.starved):  # A call that was cut off before its name.
                cursor.at = len(cursor.text)
                return End.TORN
            # An engine that parses the call itself can leave the opener in the text.
            if self._out.engine_called and (cursor.exhausted or (yield from cursor.peek(syntax.close))):
                return End.CLOSED
        cursor.rewind(start)
        return None

    def _end_call(self, syntax: CallSyntax, draft: Draft, end: End) -> Steps[None]:
        cursor = self._cursor
        self._out.pass_on(draft)
        at_end = end is End.TORN or (end is End.OPEN and cursor.exhausted)
        if end is End.TORN:
            cursor.at = len(cursor.text)
        elif end is End.OPEN:  # The gate may yet release it as text, and then with its closers.
            yield from read_trail(cursor, syntax)
        self._out.end_call(draft, end, cursor.flush(), at_end=at_end)
        # What is left of a broken call may quote another.
        if end is End.BROKEN and syntax.close and (hit := (yield from cursor.seek(syntax.close, self._say_consumed))):
            self._consume(hit)
            self._say_consumed()

    def _final_calls(self, forms: list[CallSyntax], between: Markers | None = None, *, may_be_cut: bool) -> Steps[bool]:
        """Reads calls that count only if the output ends with them. Otherwise it consumes nothing."""
        cursor, start = self._cursor, self._cursor.position
        found: list[tuple[Draft, End, int]] = []
        while (yield from cursor.skip(SEPARATORS)):
            begin, cursor.starved = cursor.position, False
            for syntax in forms:
                draft = Draft(self._tools)
                end = yield from read_call(cursor, syntax, draft)
                if draft.tool:  # Only then is its end the same however the text was split.
                    self._settled = max(self._settled, cursor.position)
                if draft.tool or (found and cursor.cut and end is End.TORN):
                    break
                cursor.rewind(begin)
            else:
                if between and ((yield from cursor.take(between)) or (yield from cursor.take(self._syntax.closers))):
                    continue
                break
            if end is End.BROKEN or (end is End.TORN and not cursor.cut):
                found.clear()
                break
            if end is End.TORN:
                cursor.at = len(cursor.text)
            yield from read_trail(cursor, syntax)
            if draft.tool:
                found.append((draft, end, cursor.position - start))
        counts = bool(found) and cursor.exhausted and (may_be_cut or not cursor.cut)
        if counts and not may_be_cut:  # The closer of the reasoning may lie in what looked like a value.
            counts = not self._syntax.reasoning_close.find(cursor.since(start), 0, final=True)[1]
        if not counts:
            cursor.rewind(start)
            return False
        source, begin = cursor.flush(), 0
        for draft, end, stop in found:
            last, draft.body = draft is found[-1][0], None
            self._out.end_call(
                draft, end, source[begin : None if last else stop], at_end=last and end is not End.CLOSED
            )
            begin = stop
        return True
