"""A call's arguments as strict JSON of the declared types, written out as they arrive."""

from backends.events import Repair
from backends.lexer import CLOSE, COMMA, KEY, OPEN, SCALAR, STRING_END, Lexer, StringDecoder, Token, key_of
from gateway.dialects.shapes import Shape, read_as, type_of

_STRAY = " \t\r\n]})"
_EMPTY: list[Token] = [(OPEN, "{", 0), (CLOSE, "}", 0)]


class ObjectLexer:
    """Lexes a value that has to be an object, and sees through the ways in which models wrap or omit one."""

    def __init__(self) -> None:
        self.failed = self.done = False
        self._depth: int | None = None
        self._inner: ArgumentsText | None = None  # The object was encoded twice.
        self._strings = StringDecoder()

    def repairs(self, lexer: Lexer) -> set[Repair]:
        """`lexer`: the one whose tokens it was given."""
        kinds: set[Repair] = {"syntax"} if lexer.mended else set()
        return {"encoding", *kinds, *self._inner.repairs} if self._inner else kinds

    def push(self, tokens: list[Token]) -> list[Token]:
        """Takes the value's tokens, at any depth, and gives the object's."""
        if tokens and self._depth is None:
            self._depth = tokens[0][2]
            found = type_of(tokens[0])
            if found == "null":
                self.done = True
                return list(_EMPTY)
            self._inner = ArgumentsText() if found == "string" else None
            self.failed = found not in ("string", "object")
        if self.failed or not tokens:
            return []
        if self._inner is None:
            self.done = tokens[-1][0] is CLOSE and tokens[-1][2] == self._depth
            return tokens
        unwrapped = self._inner.feed("".join(self._strings.decode(kind, text) for kind, text, _ in tokens))
        if tokens[-1][0] is STRING_END:
            unwrapped += _EMPTY if self._inner.is_blank else []
            self.done = self._inner.done or self._inner.is_blank
            self.failed = not self.done
        self.failed |= self._inner.failed
        return unwrapped


class ArgumentsText:
    """Lexes a text that is a call's arguments and nothing else, but for stray brackets after them."""

    def __init__(self) -> None:
        self.lexer, self._object = Lexer(), ObjectLexer()
        self.is_blank = True
        self._trailing_junk = False

    @property
    def done(self) -> bool:
        return self._object.done

    @property
    def failed(self) -> bool:
        return self.lexer.failed or self._object.failed or self._trailing_junk

    @property
    def repairs(self) -> set[Repair]:
        return self._object.repairs(self.lexer)

    def feed(self, text: str) -> list[Token]:
        self.is_blank = self.is_blank and not text.strip()
        tokens = self.lexer.feed(text)
        if self.lexer.done and text[self.lexer.position :].strip(_STRAY):
            self._trailing_junk = True
        return self._object.push(tokens)


class TypedWriter:
    """Writes tokens as text, converting a value to the type that its schema declares where that loses nothing."""

    def __init__(self, shape: Shape) -> None:
        self.keys: list[str] = []  # Of the outermost object.
        self.has_converted = False
        self._shape = shape  # Of the next value.
        self._containers: list[tuple[Shape, int | None]] = []  # With the index of an array's current item.
        self._in_string = False
        self._held: list[str] | None = None  # A string in a place that takes none.

    @property
    def depth(self) -> int:
        return len(self._containers)

    def write(self, tokens: list[Token], out: list[str]) -> None:
        for token in tokens:
            kind, text, _ = token
            if kind is KEY:
                key = key_of(text)
                self._shape = self._containers[-1][0].member(key)
                if len(self._containers) == 1:
                    self.keys.append(key)
            elif kind is COMMA:
                shape, index = self._containers[-1]
                if index is not None:
                    self._containers[-1], self._shape = (shape, index + 1), shape.item(index + 1)
            elif kind is OPEN:
                self._containers.append((self._shape, 0 if text == "[" else None))
                self._shape = self._shape.item(0) if text == "[" else self._shape
            elif kind is CLOSE:
                self._containers.pop()
            elif kind is SCALAR:
                text = self._scalar(token)
            else:
                if not self._in_string and (types := self._shape.types) and "string" not in types:
                    self._held = []
                self._in_string = kind is not STRING_END
                if self._held is not None:
                    self._held.append(text)
                    if kind is STRING_END:
                        self._convert("".join(self._held), out)
                    continue
            out.append(text)

    def _scalar(self, token: Token) -> str:
        types, found = self._shape.types, type_of(token)
        if "string" not in types or found == "null" or found in types or read_as(token[1], types):
            return token[1]
        self.has_converted = True
        return f'"{token[1]}"'

    def _convert(self, string: str, out: list[str]) -> None:
        self._held = None
        if tokens := read_as(StringDecoder().decode(STRING_END, string), self._shape.types):
            self.has_converted = True
            TypedWriter(self._shape).write(tokens, out)
        else:
            out.append(string)
