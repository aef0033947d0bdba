"""Raw code to the end of the output, for a declared interpreter."""

from backends.jsontext import dumps_text
from backends.lexer import escape
from gateway.dialects.codecs.draft import Draft, End
from gateway.dialects.cursor import Cursor, Steps
from gateway.dialects.markers import Markers
from gateway.dialects.syntax import CallSyntax

_INTERPRETERS = ("ipython", "python", "code_interpreter")
_JSON_CALL = Markers(['{ "name" :', '{ "type" :'])  # One that the JSON codec has refused is not code either.


def read_code(cursor: Cursor, syntax: CallSyntax, draft: Draft) -> Steps[End]:
    draft.name = draft.name or next((name for name in _INTERPRETERS if name in draft.tools), None)
    if draft.skipping or draft.name not in _INTERPRETERS:
        return End.BROKEN
    if not (yield from cursor.next_character()) or (yield from cursor.peek(_JSON_CALL)):
        return End.BROKEN
    properties = draft.claim().properties
    key = next(iter(properties)) if len(properties) == 1 else "code"
    draft.arguments.append(f'{{{dumps_text(key)}:"')
    closer = yield from cursor.seek(syntax.close, lambda text: draft.arguments.append(escape(text)))
    draft.arguments.append('"}')
    return End.CLOSED if closer else End.OPEN
