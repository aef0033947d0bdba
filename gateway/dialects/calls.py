"""Reads one call in one form: its openers, its head, its body and what trails it."""

import re
from collections.abc import Callable

from gateway.dialects.codecs.code import read_code
from gateway.dialects.codecs.draft import Body, Draft, End
from gateway.dialects.codecs.json_bodies import read_arguments, read_object
from gateway.dialects.codecs.notations import read_braces, read_python
from gateway.dialects.codecs.tagged import read_pairs
from gateway.dialects.cursor import Cursor, Steps
from gateway.dialects.dialect import Codec
from gateway.dialects.syntax import CALL, CLOSER, CallSyntax

SEPARATORS = re.compile(r"[\s,;]*")

_CODECS: dict[Codec, Callable[[Cursor, CallSyntax, Draft], Steps[End]]] = {
    "json": read_object,
    "json_arguments": read_arguments,
    "tagged": read_pairs,
    "python": read_python,
    "braces": read_braces,
    "code": read_code,
}
MAX_OPENERS = 4  # Without a limit, a long run of them would be read again from each one.


def read_call(cursor: Cursor, syntax: CallSyntax, draft: Draft, *, opened: bool = False) -> Steps[End]:
    """`opened`: an earlier call of the same block has had the openers."""
    form = syntax.form
    for _ in range(MAX_OPENERS):
        if not (opener := (yield from cursor.take(syntax.open))):
            break
        opened, draft.marked = True, draft.marked or len(opener.text) > 1
        following = yield from cursor.skip()
        if following == "[" and syntax.takes_lists and not (yield from cursor.peek(syntax.open)):
            cursor.at += 1
            yield from cursor.skip()
    if form.head:
        head = yield from cursor.take(syntax.head)
        if not head or not (opened or head.marker.lead or (form.anchored and not form.open)):
            return End.BROKEN
        draft.name, draft.marked = head.holes["name"], draft.marked or bool(head.marker.lead)
        if not draft.is_possible:
            return End.BROKEN
    elif form.open and not opened:
        return End.BROKEN
    draft.body = Body(form, cursor.position)
    return (yield from _CODECS[form.codec](cursor, syntax, draft))


def read_trail(cursor: Cursor, syntax: CallSyntax) -> Steps[bool]:
    """Consumes the closers and stray brackets after a body. True if a closer was among them."""
    closed = False
    while True:
        start = cursor.position
        yield from cursor.skip(SEPARATORS)
        hit = yield from cursor.peek(syntax.trail)
        # Past the first closer, a bracket or a fence belongs to the text that follows.
        if not hit or hit.marker.tag is CALL or (closed and (hit.marker.tag is not CLOSER or hit.text[0] == "`")):
            cursor.rewind(start)
            return closed
        cursor.at += len(hit.text)
        closed |= hit.marker.tag is CLOSER
