"""Calls whose keys are in tags and whose values are raw text, flat or nested."""

from functools import cache

from backends.jsontext import dumps_text
from backends.lexer import MAX_DEPTH
from gateway.dialects.codecs.draft import Draft, End
from gateway.dialects.codecs.raw_value import RawValue, types_for
from gateway.dialects.cursor import Cursor, Steps
from gateway.dialects.markers import Hit, Marker, Markers
from gateway.dialects.shapes import Shape
from gateway.dialects.syntax import CALL, CLOSER, KEY, VALUE_END, CallSyntax


@cache
def _literal(text: str) -> Markers:
    return Markers([Marker(text, literal=True)] if text else [])


def read_pairs(cursor: Cursor, syntax: CallSyntax, draft: Draft) -> Steps[End]:
    return (yield from _Pairs(cursor, syntax, draft).read())


class _Pairs:
    def __init__(self, cursor: Cursor, syntax: CallSyntax, draft: Draft) -> None:
        self._cursor, self._syntax, self._form, self._draft = cursor, syntax, syntax.form, draft
        self._out = draft.arguments
        self._unseen: set[str] = set()

    def read(self) -> Steps[End]:
        cursor, syntax, draft = self._cursor, self._syntax, self._draft
        first = yield from cursor.skip()
        if not ((yield from cursor.peek(syntax.key)) or (yield from cursor.peek(syntax.close))):
            if not first and draft.marked:
                draft.claim()
                return End.OPEN
            return End.BROKEN
        tool = draft.claim()
        self._unseen = set(tool.properties)
        return (yield from self._container(Shape(tool.parameters), parent=None, depth=0))

    def _container(self, shape: Shape, parent: str | None, depth: int) -> Steps[End]:
        """Reads the pairs of the call, or with a parent those of a nested value."""
        cursor, syntax = self._cursor, self._syntax
        keys: list[str] = []
        seen: set[str] = set()
        is_list = False
        while True:
            following = yield from cursor.skip()
            if parent is None and (not following or (yield from self._pairs_end())):
                self._out.append("}" if keys else "{}")
                return End.CLOSED if following else End.OPEN
            cursor.starved = False
            if parent is not None and (closer := (yield from cursor.take(syntax.value_close))):
                self._out.append("]" if is_list else "}")
                return End.CLOSED if closer.holes.get("key", parent) == parent else End.BROKEN
            hit = yield from cursor.take(syntax.key)
            if not hit:
                return End.TORN if cursor.starved else End.BROKEN
            key = hit.holes["key"].strip()
            if not keys:
                is_list = parent is not None and key == self._form.item and shape.types != {"object"}
            if not key or (key != self._form.item if is_list else key in seen):
                return End.BROKEN
            self._out.append("," if keys else "[" if is_list else "{")
            if not is_list:
                self._out.append(dumps_text(key) + ":")
            child = shape.item(len(keys)) if is_list else shape.member(key)
            keys.append(key)
            seen.add(key)
            self._unseen.discard(key)
            if self._form.encoded:
                end = yield from self._json_value()
            elif self._form.item and depth < MAX_DEPTH - 1 and (yield from self._nests(child)):
                end = yield from self._container(child, key, depth + 1)
            else:
                end = yield from self._value(key, types_for(child, hit.holes.get("type")), may_be_last=parent is None)
            if end is not End.CLOSED:
                return end

    def _pairs_end(self) -> Steps[bool]:
        """Whether a closer or the next call follows. Where calls and keys are both bare tags, the names decide."""
        hit = yield from self._cursor.peek(self._syntax.pairs_end)
        if hit and "name" in hit.holes and (yield from self._cursor.peek(self._syntax.key)):
            return hit.holes["name"] in self._draft.tools and hit.holes["name"] not in self._unseen
        return hit is not None

    def _json_value(self) -> Steps[End]:
        cursor = self._cursor
        lexer = yield from cursor.lex(lambda tokens: self._out.extend(token[1] for token in tokens))
        if not lexer.done:
            return End.BROKEN if lexer.failed else End.TORN
        yield from cursor.skip()
        yield from cursor.take(self._syntax.value_close)
        return End.CLOSED

    def _nests(self, shape: Shape) -> Steps[bool]:
        if shape.types and shape.types.isdisjoint(("object", "array")):
            return False
        start = self._cursor.position
        if self._draft.skipping:  # Text that is passed on cannot be read twice.
            return bool((yield from self._cursor.peek(self._syntax.key)))
        yield from self._cursor.skip()
        hit = yield from self._cursor.peek(self._syntax.key)
        self._cursor.rewind(start)
        return bool(hit)

    def _value(self, key: str, types: frozenset[str], *, may_be_last: bool) -> Steps[End]:
        cursor, form = self._cursor, self._form
        yield from cursor.take(_literal(form.padding[0]))
        trim = form.padding[1]
        if form.verbatim and (yield from cursor.take(_literal(form.verbatim[0]))):
            trim = form.verbatim[1] + trim
            types = types & {"string"} or types
        value = RawValue(types, self._out, trim, nests=bool(form.item))
        # Where the call's closer came inside the value: it ends the call unless the value's own closer follows.
        doubt: int | None = None
        held: list[str] = []
        false_closer = False

        def passed(text: str) -> None:
            value.write(text) if doubt is None else held.append(text)

        while hit := (yield from cursor.seek(self._syntax.in_value, passed)):
            tag, start = hit.marker.tag, cursor.position
            if self._closes(hit, key):
                cursor.at += len(hit.text)
                verbatim_open = trim != form.padding[1] and not value.would_trim("".join(held))
                if not verbatim_open and (yield from self._closer_counts()):
                    value.write("".join(held))
                    return End.CLOSED if value.close() else End.BROKEN
                false_closer = false_closer or doubt is None
                passed(hit.text)
                continue
            if tag is CALL and doubt is not None and hit.holes["name"] in self._draft.tools:
                break
            if tag is KEY and doubt is None and hit.holes["key"] in self._unseen and trim == form.padding[1]:
                return End.BROKEN  # Either this value's closer is missing or it quotes a key. Both happen.
            if tag is CLOSER and may_be_last:
                if self._draft.skipping:
                    return End.CLOSED
                if doubt is None or not _only_closers(held, self._syntax):
                    value.write("".join(held))
                    doubt, held = start, []
            size = 1 if tag in (CALL, KEY) else len(hit.text)  # Another marker may start inside these.
            cursor.at += size
            passed(hit.text[:size])
        if doubt is None or (hit is None and cursor.cut):
            return End.TORN
        cursor.rewind(doubt)
        return End.CLOSED if not false_closer and trim == form.padding[1] and value.close() else End.BROKEN

    def _closes(self, hit: Hit, key: str) -> bool:
        if hit.marker.tag is not VALUE_END:
            # A key can have the name of the call's own tag, and then one text closes either.
            hit = self._syntax.value_close.match(hit.text, 0, final=True) or hit
            return hit.marker.tag is None and hit.holes.get("key") == key
        return hit.holes.get("key", key) == key

    def _closer_counts(self) -> Steps[bool]:
        cursor = self._cursor
        cursor.starved = False
        if (yield from cursor.peek(self._syntax.after_value)):
            return True
        return cursor.starved and (cursor.cut or not cursor.text[cursor.at :].strip())


def _only_closers(pieces: list[str], syntax: CallSyntax) -> bool:
    last = next((piece for piece in reversed(pieces) if piece.strip()), "")
    hit = syntax.close.match(last, 0, final=True)
    return hit is not None and hit.text == last
