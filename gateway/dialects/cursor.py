"""A position in a model's text, for parsers written as generators: `yield` waits for more text."""

import re
from collections.abc import Callable, Generator
from typing import TypeVar

from backends.lexer import Lexer, Token
from gateway.dialects.markers import UNDECIDED, Hit, Markers

Result = TypeVar("Result")
Steps = Generator[None, None, Result]

SPACE = re.compile(r"\s*")


class Cursor:
    """Remembers what was consumed since the last flush, so that it can be read again or released as text."""

    def __init__(self) -> None:
        self.text, self.at = "", 0
        self.ended = False
        self.cut = False  # It ended at the token limit.
        self.starved = False  # It ended where a marker was looked for and could have followed.
        self._offset = 0  # Of `text` in the whole output.
        self._flushed = 0  # Where in `text` the unflushed part begins.
        self._earlier: list[str] = []  # The unflushed part that precedes `text`.

    @property
    def position(self) -> int:
        return self._offset + self.at

    @property
    def exhausted(self) -> bool:
        return self.ended and self.at == len(self.text)

    def add(self, text: str) -> None:
        if self._flushed < self.at:
            self._earlier.append(self.text[self._flushed : self.at])
        self._offset += self.at
        self.text, self.at, self._flushed = self.text[self.at :] + text, 0, 0

    def flush(self) -> str:
        consumed, self._flushed = self.text[self._flushed : self.at], self.at
        if self._earlier:
            consumed = "".join(self._earlier) + consumed
            self._earlier.clear()
        return consumed

    def rewind(self, position: int) -> None:
        """Goes back, but never past the last flush."""
        pieces = [self.text]
        while position < self._offset:
            pieces.append(self._earlier.pop())
            self._offset -= len(pieces[-1])
        self.text, self.at = "".join(reversed(pieces)), position - self._offset

    def since(self, position: int) -> str:
        end = self.position
        self.rewind(position)
        start, self.at = self.at, end - self._offset
        return self.text[start : self.at]

    def next_character(self) -> Steps[str]:
        """Does not consume it. Empty at the end."""
        while self.at == len(self.text) and not self.ended:
            yield
        return self.text[self.at : self.at + 1]

    def skip(self, run: re.Pattern[str] = SPACE) -> Steps[str]:
        """Consumes a run of characters of one class, and returns the character after it."""
        while True:
            match = run.match(self.text, self.at)
            assert match
            self.at = match.end()
            if self.at < len(self.text) or self.ended:
                return self.text[self.at : self.at + 1]
            yield

    def lex(self, passed: Callable[[list[Token]], bool | None]) -> Steps[Lexer]:
        """Consumes a JSON value, reporting its tokens as it goes. It gives up if `passed` returns False."""
        lexer = Lexer()
        while True:
            tokens = lexer.feed(self.text, self.at)
            self.at = lexer.position
            if passed(tokens) is False or lexer.done or lexer.failed or self.ended:
                return lexer
            yield

    def peek(self, markers: Markers) -> Steps[Hit | None]:
        while (hit := markers.match(self.text, self.at, final=False)) is UNDECIDED:
            if self.ended:
                self.starved = True
                return markers.match(self.text, self.at, final=True)
            yield
        return hit

    def take(self, markers: Markers) -> Steps[Hit | None]:
        if hit := (yield from self.peek(markers)):
            self.at += len(hit.text)
        return hit

    def seek(self, markers: Markers, passed: Callable[[str], object]) -> Steps[Hit | None]:
        """Consumes text up to a marker, reporting it as it goes. None at the end."""
        while True:
            start = self.at
            self.at, hit = markers.find(self.text, start, final=self.ended)
            if self.at > start:
                passed(self.text[start : self.at])
            if hit or self.ended:
                return hit
            yield
