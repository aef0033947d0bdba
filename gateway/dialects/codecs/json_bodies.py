"""Calls in JSON: an object that holds the name and the arguments, or the arguments alone after a header."""

from collections.abc import Callable

from backends.lexer import CLOSE, COMMA, KEY, STRING_END, STRING_PART, StringDecoder, Token, key_of
from gateway.dialects.arguments import ObjectLexer
from gateway.dialects.codecs.draft import Draft, End
from gateway.dialects.cursor import Cursor, Steps
from gateway.dialects.dialect import Form
from gateway.dialects.markers import Markers
from gateway.dialects.syntax import CALL, CallSyntax

# After a brace too many, the object seems whole while more of its members follow.
_MORE_MEMBERS = Markers([' , "', " , '"])


def read_object(cursor: Cursor, syntax: CallSyntax, draft: Draft) -> Steps[End]:
    if (yield from cursor.next_character()) != "{":
        return End.BROKEN
    if draft.skipping:
        draft.claim()
    envelope = _Envelope(syntax.form, draft)
    end = yield from _read_value(cursor, syntax, draft, envelope.push, envelope.arguments, arguments_depth=2)
    if end is End.OPEN and not draft.tool and draft.is_possible and envelope.has_arguments:
        draft.claim()
    return end


def read_arguments(cursor: Cursor, syntax: CallSyntax, draft: Draft) -> Steps[End]:
    first = yield from cursor.skip()
    if first != "{" and not (draft.marked and first == '"'):
        if draft.marked and (not first or (yield from cursor.peek(syntax.close))):
            draft.claim()
            return End.CLOSED if first else End.OPEN
        return End.BROKEN
    draft.claim()
    arguments = ObjectLexer()

    def push(tokens: list[Token]) -> bool:
        draft.arguments += [text for _, text, _ in arguments.push(tokens)]
        return not arguments.failed

    return (yield from _read_value(cursor, syntax, draft, push, arguments, arguments_depth=1))


def _read_value(
    cursor: Cursor,
    syntax: CallSyntax,
    draft: Draft,
    push: Callable[[list[Token]], bool],
    arguments: ObjectLexer,
    arguments_depth: int,
) -> Steps[End]:
    readable = True

    def passed(tokens: list[Token]) -> bool:
        nonlocal readable
        readable = readable and not draft.skipping and push(tokens)
        # What is claimed is read to its end, so that nothing in it is taken for another call.
        return readable or draft.tool is not None

    lexer = yield from cursor.lex(passed)
    draft.repairs = arguments.repairs(lexer)
    if not readable:
        return End.CLOSED if draft.skipping and lexer.done else End.BROKEN
    if lexer.done:
        return End.BROKEN if (yield from cursor.peek(_MORE_MEMBERS)) else End.CLOSED
    if lexer.after_value and lexer.depth <= arguments_depth:
        closer = yield from cursor.peek(syntax.trail)
        if not lexer.failed or (closer and closer.marker.tag is not CALL):
            draft.arguments.append(" ")  # Shows that a last number is whole.
            return End.OPEN
    return End.BROKEN if lexer.failed else End.TORN


class _Envelope:
    """Sorts the members of `{"name": ..., "arguments": ...}`. Any other would be lost, so it makes this no call."""

    def __init__(self, form: Form, draft: Draft) -> None:
        self._form, self._draft = form, draft
        self._member = ""
        self._name: list[str] = []
        self._strings, self.arguments = StringDecoder(), ObjectLexer()
        self._has_others = self.has_arguments = False

    def push(self, tokens: list[Token]) -> bool:
        draft = self._draft
        for token in tokens:
            kind, text, depth = token
            if depth == 1 and kind is KEY:
                if not self._begin_member(key_of(text)):
                    return False
            elif depth == 0 or (depth == 1 and kind is COMMA):
                if kind is CLOSE:
                    return self._close()
            elif self._member == "arguments":
                draft.arguments += [text for _, text, _ in self.arguments.push([token])]
                if self.arguments.failed:
                    return False
            elif kind not in (STRING_PART, STRING_END):
                if self._member == "name" or depth > 1:
                    return False
            elif self._member == "name":
                self._name.append(self._strings.decode(kind, text))
                if kind is STRING_END and not self._named("".join(self._name)):
                    return False
        return True

    def _begin_member(self, key: str) -> bool:
        form, draft = self._form, self._draft
        if key in form.name_keys and draft.name is None:
            self._member = "name"
        elif not self.has_arguments and (key in form.argument_keys or not form.name_keys):
            self._member, self.has_arguments = "arguments", True
            if not form.name_keys or draft.name is not None:
                return self._named(draft.name if form.name_keys else key)
        elif key in form.other_keys:
            # Without arguments beside it, `"id": 7` may well be an argument.
            self._member, self._has_others = "other", self._has_others or key != "type"
        else:
            return False
        return True

    def _named(self, name: str | None) -> bool:
        draft = self._draft
        draft.name = name
        if draft.is_possible and (draft.marked or self.has_arguments):
            draft.claim()
        return draft.is_possible

    def _close(self) -> bool:
        draft = self._draft
        if not draft.is_possible:
            return False
        if not self.has_arguments:
            tool = draft.tools[draft.name or ""]
            # Unmarked, `{"name": "search"}` is an answer in JSON unless the tool needs nothing more.
            if (tool.required and not draft.marked) or (self._has_others and "id" in tool.properties):
                return False
        draft.claim()
        return True
