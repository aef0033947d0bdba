"""How a model starts, spaces and ends a call, so that the gateway can write those parts for it."""

import re
from dataclasses import dataclass
from typing import Final

from backends.jsontext import Json
from backends.lexer import COMMA, KEY, Token
from gateway.dialects.dialect import Form
from gateway.dialects.table import DIALECTS
from gateway.prompts import managed

NAME: Final = "\0"  # Stands for the tool's name.


@dataclass(frozen=True)
class Spelling:
    form: Form
    opening: str  # From the end of the prompt to the body of the call.
    after_reasoning: str  # The same from the last word of reasoning, and so with its closer.
    members: str  # Where the name is inside the JSON: from its first brace to the arguments. Otherwise empty.
    example: str  # A whole call, for a prompt.
    line_end: str = ""  # The line breaks after a JSON body, if they come whether or not another call follows.

    @property
    def reasoning_end(self) -> str:
        return self.after_reasoning.removesuffix(self.opening.lstrip())

    @property
    def arguments_key(self) -> str:
        return re.findall(r"\w+|\0", self.members)[-1] if self.members else ""


MANAGED: Final = Spelling(
    DIALECTS[managed.DIALECT].forms[0],
    managed.OPENING,
    f"\n</think>\n\n{managed.OPENING}",
    f'{{"name": "{NAME}", "arguments":',
    managed.EXAMPLE,
)


def up_to_arguments(form: Form, written: str, name: str, spelling: Spelling) -> str:
    """The start of a JSON body that holds the name, as the model has `written` it, and on to its arguments."""
    key = _arguments_key(form, spelling)
    if own := re.match(rf"""\{{[^{{]*?{":" if key else ""}\s*(["']){re.escape(name)}\1""", written):
        return own[0] + (f', "{key}":' if key else ":")
    return f'{{"{form.name_keys[0]}": "{name}", "{key}":' if key else f'{{"{name}":'


def spaces_of(example: str) -> tuple[str, str]:
    """What follows a colon or a comma of JSON: around the arguments, and inside them. Go's templates differ in that."""
    return " " * (':{"key1"' not in example), " " * ('"key1":"' not in example)


def respaced(tokens: list[Token], form: Form, example: str, *, holds_name: bool) -> str:
    """A JSON body, or only the arguments in it, spaced as in the example."""
    around, inside = spaces_of(example)
    return around * (form.codec == "json" and not holds_name) + "".join(
        text + (around if holds_name and depth == 1 else inside) * (kind in (KEY, COMMA))
        for kind, text, depth in tokens
    )


def envelope_schema(spelling: Spelling, arguments: dict[str, Json]) -> Json:
    """The schema of a JSON body that calls one of the tools, from the schemas of their arguments by name."""
    form, key = spelling.form, _arguments_key(spelling.form, spelling)
    members = [
        {form.name_keys[0]: {"const": name}, key: schema} if key else {name: schema}
        for name, schema in arguments.items()
    ]
    bodies = [{"type": "object", "properties": m, "required": list(m), "additionalProperties": False} for m in members]
    return {"anyOf": bodies} if len(bodies) > 1 else bodies[0]


def _arguments_key(form: Form, spelling: Spelling) -> str:
    if not form.name_keys:
        return ""
    return spelling.arguments_key if spelling.arguments_key in form.argument_keys else form.argument_keys[0]
