"""Calls in Python's syntax or in brace notation. Both are spelled as JSON for the lexer, which checks the structure.

Only literals are read. Nothing is ever evaluated.
"""

import codecs
import re
from collections.abc import Callable
from functools import cache

from backends.jsontext import dumps_text
from backends.lexer import Lexer, escape
from gateway.dialects.codecs.draft import Draft, End
from gateway.dialects.cursor import Cursor, Steps
from gateway.dialects.markers import Marker, Markers
from gateway.dialects.syntax import CallSyntax

_PYTHON_QUOTES = [prefix + quote for prefix in ("", "r") for quote in ('"""', "'''", '"', "'")]
_KEY = re.compile(r"[^:=,(){}\[\]\n]*")
_WORD = re.compile(r"[-+.\w]*")
_BLANKS = re.compile(r"[ \t]*")
_SHORT_FLOAT = re.compile(r"(-?)(?:(\.\d+)|(\d+)\.)")
_ESCAPE = re.compile(
    r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2}|.)", re.S
)
# By the string's quote: from an escape on, what JSON writes alike but for double quotes.
_AS_IN_JSON = {quote: re.compile(rf"(?:\\[\\nrt][^{quote}\\\x00-\x1f]*+)++") for quote in "\"'"}
_LONGEST_ESCAPE = 10


@cache
def _quotes(token: str | None) -> Markers:
    return Markers(Marker(quote, literal=True) for quote in [*_PYTHON_QUOTES, *filter(None, [token])])


@cache
def _string_stops(*stops: str) -> Markers:
    return Markers(Marker(stop, literal=True) for stop in stops)


def read_python(cursor: Cursor, syntax: CallSyntax, draft: Draft) -> Steps[End]:
    end = yield from _Notation(cursor, syntax, draft, "()", "=").read()
    if end is not End.CLOSED or draft.skipping:
        return end
    start = cursor.position
    following = yield from cursor.skip(_BLANKS)
    # In `[ping() for _ in hosts]` or `ping().ok` the call is part of an expression.
    stands_alone = following in ",;])\r\n`" or (yield from cursor.peek(syntax.trail))
    cursor.rewind(start)
    return End.CLOSED if stands_alone else End.BROKEN


def read_braces(cursor: Cursor, syntax: CallSyntax, draft: Draft) -> Steps[End]:
    return (yield from _Notation(cursor, syntax, draft, "{}", ":").read())


class _Notation:
    def __init__(self, cursor: Cursor, syntax: CallSyntax, draft: Draft, brackets: str, assign: str) -> None:
        self._cursor, self._syntax, self._draft = cursor, syntax, draft
        self._brackets, self._assign = brackets, assign
        self._lexer = Lexer()
        self._tuples: dict[int, bool] = {}  # By depth, whether each open parenthesis is known to be a tuple's.

    def read(self) -> Steps[End]:
        cursor, lexer, token = self._cursor, self._lexer, self._syntax.form.quote
        if (yield from cursor.skip(_BLANKS)) != self._brackets[0]:
            cursor.starved |= cursor.exhausted
            return End.BROKEN
        self._draft.claim()
        cursor.at += 1
        self._spell("{")
        while not (lexer.done or lexer.failed):
            character = yield from cursor.skip()
            whole_so_far = lexer.after_value and lexer.depth == 1
            if whole_so_far and (not character or (yield from cursor.peek(self._syntax.close))):
                self._draft.arguments.append(" ")
                return End.OPEN
            if not character:
                return End.TORN
            if quote := (yield from cursor.take(_quotes(token))):
                if not (yield from self._string(quote.text, has_escapes=quote.text != token)):
                    return End.TORN
            elif character in ",:=()[]{}":
                cursor.at += 1
                self._punctuate(character)
            else:
                if whole_so_far and self._assign == "=":  # Some templates leave out the comma, and models learn it.
                    self._spell(",")
                yield from self._word()
                if cursor.exhausted:
                    return End.TORN
        return End.CLOSED if lexer.done else End.BROKEN

    def _spell(self, text: str) -> None:
        self._draft.arguments += [token[1] for token in self._lexer.feed(text)]

    def _punctuate(self, sign: str) -> None:
        lexer = self._lexer
        depth = lexer.depth
        if depth == 1 and sign in (self._assign, self._brackets[1]):
            sign = ":" if sign == self._assign else "}"
        elif sign == "(":
            sign, self._tuples[depth + 1] = "[", False
        elif sign == ")" and depth in self._tuples and (self._tuples.pop(depth) or not lexer.after_value):
            sign = "]"  # Without a comma, `(1)` is no tuple.
        elif sign == "," and depth in self._tuples:
            self._tuples[depth] = True
        self._spell(sign)

    def _word(self) -> Steps[None]:
        cursor, is_key = self._cursor, self._lexer.wants_key
        pieces = []
        while True:
            match = (_KEY if is_key else _WORD).match(cursor.text, cursor.at)
            assert match
            pieces.append(match[0])
            cursor.at = match.end()
            if cursor.at < len(cursor.text) or cursor.ended:
                break
            yield
        word = "".join(pieces).strip()
        if is_key:
            self._spell(dumps_text(word))
        elif not cursor.exhausted:
            short = _SHORT_FLOAT.fullmatch(word)
            self._spell((f"{short[1]}{short[3] or 0}{short[2] or '.0'}" if short else word or "?") + " ")

    def _string(self, opener: str, *, has_escapes: bool) -> Steps[bool]:
        cursor = self._cursor
        is_raw = has_escapes and opener.startswith("r")
        closer = opener[1:] if is_raw else opener
        stops = _string_stops(closer, "\\") if has_escapes else _string_stops(closer)
        passed: Callable[[str], None] = lambda text: self._spell(escape(text))  # noqa: E731
        self._spell('"')
        while (hit := (yield from cursor.seek(stops, passed))) and hit.text != closer:
            while len(cursor.text) - cursor.at < _LONGEST_ESCAPE and not cursor.ended:
                yield
            if not is_raw and (run := _AS_IN_JSON[closer[0]].match(cursor.text, cursor.at)):
                cursor.at = run.end()
                self._spell(run[0].replace('"', '\\"'))
                continue
            sequence = _ESCAPE.match(cursor.text, cursor.at)
            if not sequence:
                cursor.at += 1
                return False
            cursor.at = sequence.end()
            self._spell(escape(sequence[0]) if is_raw else _python_escape(sequence[0]))
        if hit:
            cursor.at += len(closer)
            self._spell('"')
        return bool(hit)


def _python_escape(sequence: str) -> str:
    """The inside of a JSON string for one of Python's escapes."""
    if sequence[1] == "u" and len(sequence) > 2:
        return sequence  # It may be half of a pair.
    if sequence[1] in "\n\\'\"abfnrtv01234567" or len(sequence) > 2:
        return escape(codecs.decode(sequence, "unicode_escape"))
    return escape(sequence)
