"""Writes a value that has no syntax of its own as JSON. Only its schema or a type tag tells `007` from 7."""

from backends.lexer import OPEN, Lexer, escape
from gateway.dialects.shapes import Shape, read_as, type_named, type_of

_STRING = frozenset({"string"})
_ANY_JSON = frozenset({"null", "integer", "number", "boolean", "object", "array"})
# A tag may also answer the question whether the value is a string.
_TAGS = {"true": _STRING, "false": _ANY_JSON, "any": _STRING, "number": frozenset({"integer", "number"})}
_DECIDE_AFTER = 256


def types_for(shape: Shape, tag: str | None) -> frozenset[str]:
    """A single declared type wins. A tag chooses within a union, or decides where the schema is silent."""
    name = type_named((tag or "").partition("[")[0])
    tagged = _TAGS.get(name) or (_ANY_JSON | _STRING) & {name}
    if shape.types:
        return shape.types & tagged or shape.types
    return (tagged | {"number"} if "integer" in tagged else tagged) or _STRING


class RawValue:
    def __init__(self, types: frozenset[str], out: list[str], trim: str, *, nests: bool) -> None:
        self._types, self._out, self._trim, self._nests = types, out, trim, nests
        self._tail = ""  # Held back in case it is what `trim` removes from the end.
        self._undecided: list[str] | None = []
        self._size = 0
        self._lexer: Lexer | None = None  # Set while a long array or object streams.
        self._failed = False
        if types == _STRING:
            self._begin_string("")

    def write(self, text: str) -> None:
        if self._trim:
            text = self._tail + text
            text, self._tail = text[: -len(self._trim)], text[-len(self._trim) :]
        self._add(text)

    def would_trim(self, more: str) -> bool:
        return (self._tail + more).endswith(self._trim)

    def close(self) -> bool:
        self._add(self._tail.removesuffix(self._trim))
        if self._lexer:
            return self._lexer.done and not self._failed
        if self._undecided is not None:
            text = "".join(self._undecided)
            if self._nests and not text.strip() and "string" not in self._types:  # A container without children.
                text = "[]" if "array" in self._types else "{}" if "object" in self._types else text
            if tokens := read_as(text, self._types):
                self._out += [token[1] for token in tokens]
                return True
            self._begin_string(text)
        self._out.append('"')
        return True

    def _add(self, text: str) -> None:
        if self._lexer:
            self._out += [token[1] for token in self._lexer.feed(text)]
            self._failed |= self._lexer.failed or bool(text[self._lexer.position :].strip())
        elif self._undecided is None:
            self._out.append(escape(text))
        else:
            self._undecided.append(text)
            self._size += len(text)
            if self._size - len(text) < _DECIDE_AFTER <= self._size:
                self._decide("".join(self._undecided))

    def _decide(self, text: str) -> None:
        """A long value starts to stream as soon as its beginning leaves one reading."""
        lexer, head = Lexer(), text[:_DECIDE_AFTER]
        tokens = lexer.feed(head)
        found = type_of(tokens[0]) if tokens else "number"  # A number gives no token until it ends.
        if lexer.failed or head[lexer.position :].strip() or found not in self._types - _STRING | {"number"}:
            self._begin_string(text)
        elif tokens and tokens[0][0] is OPEN and "string" not in self._types:
            self._lexer, self._undecided = Lexer(), None
            self._add(text)

    def _begin_string(self, text: str) -> None:
        self._undecided = None
        self._out.append('"' + escape(text))
