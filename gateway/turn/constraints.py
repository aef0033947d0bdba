"""What an engine can be held to on the raw route: nothing, a JSON schema, or a grammar."""

from dataclasses import dataclass, field, replace

from backends.backend import ModelInfo
from backends.generation import Tool
from backends.grammar_schema import MAX_GRAMMAR_BYTES, arguments_schema, grammar_bytes, grammar_schema
from backends.jsontext import Json
from backends.lexer import Lexer, Token
from gateway.dialects.dialect import JSON_CODECS, Form
from gateway.dialects.grammar import answer_grammar, call_grammar
from gateway.dialects.spelling import NAME, Spelling, envelope_schema


@dataclass
class Value:
    """What a segment is to hold: a call's arguments, a whole call, or the answer that `response_format` asks for."""

    schema: Json | None = None
    grammar: str | None = None
    lexer: Lexer | None = None  # Finds its end, unless a grammar does.
    tokens: list[Token] = field(default_factory=list)  # The lexer's so far.
    form: Form | None = None  # Of a call.
    start: str = ""  # What the gateway writes first.
    closing: str = ""  # What the call still lacks after it.
    holds_name: bool = False  # It is all of a JSON body, and not only the arguments in it.
    is_answer: bool = False
    exact_for: set[str] = field(default_factory=set)  # The tools all of whose schema is enforced.


class Constraints:
    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling

    def arguments(self, tool: Tool, form: Form) -> Value | None:
        return None

    def choice(self, tools: list[Tool], opening: str) -> Value | None:
        """A call of any of the tools, from its opener on."""
        return None

    def answer(self, schema: Json) -> Value:
        is_object = grammar_schema(schema).schema.get("type") == "object"
        return Value(lexer=Lexer(), start="{" * is_object, is_answer=True)


class _Schemas(Constraints):
    def arguments(self, tool: Tool, form: Form) -> Value | None:
        if form.codec not in JSON_CODECS:
            return None
        schema, exact_for = arguments_schema(tool).schema, _exact([tool], for_llguidance=False)
        if form.codec == "json" and _may_go_on(schema):
            whole = envelope_schema(replace(self._spelling, form=form), {tool.name: schema})
            return Value(whole, lexer=Lexer(), form=form, holds_name=True, exact_for=exact_for)
        return Value(schema, lexer=Lexer(), form=form, closing="}" * (form.codec == "json"), exact_for=exact_for)

    def choice(self, tools: list[Tool], opening: str) -> Value | None:
        if len(tools) == 1 or not self._spelling.members:  # Only a name inside the JSON is within a schema's reach.
            return None
        schema = envelope_schema(self._spelling, {tool.name: arguments_schema(tool).schema for tool in tools})
        if grammar_bytes(schema) > MAX_GRAMMAR_BYTES:
            return None
        form, exact_for = self._spelling.form, _exact(tools, for_llguidance=False)
        return Value(schema, lexer=Lexer(), form=form, start=opening, holds_name=True, exact_for=exact_for)

    def answer(self, schema: Json) -> Value:
        return Value(grammar_schema(schema).schema, lexer=Lexer(), is_answer=True)


class _Grammars(Constraints):
    def arguments(self, tool: Tool, form: Form) -> Value | None:
        return self._call(form, [("", tool)])

    def choice(self, tools: list[Tool], opening: str) -> Value | None:
        head = opening + self._spelling.members
        return self._call(self._spelling.form, [(head.replace(NAME, tool.name), tool) for tool in tools])

    def answer(self, schema: Json) -> Value:
        return Value(grammar=answer_grammar(schema), is_answer=True)

    def _call(self, form: Form, heads: list[tuple[str, Tool]]) -> Value | None:
        grammar = call_grammar(form, self._spelling.example, heads)
        tools = [tool for _, tool in heads if form.codec in JSON_CODECS]
        return Value(grammar=grammar, form=form, exact_for=_exact(tools, for_llguidance=True)) if grammar else None


def _may_go_on(arguments: Json) -> bool:
    """Whether the model decides where the arguments end.

    It would end them and the body with one token, `}}`. A grammar for the arguments alone forbids that token, and the
    next best is often a comma, followed by a key or an item that the model did not mean.
    """
    members = list(arguments.get("properties", {}).values())
    if not members or arguments.get("additionalProperties") or len(arguments["required"]) < len(members):
        return "const" not in arguments
    return any(branch.get("type") in ("object", "array") for branch in members[-1].get("anyOf", members[-1:]))


def _exact(tools: list[Tool], *, for_llguidance: bool) -> set[str]:
    return {tool.name for tool in tools if arguments_schema(tool, for_llguidance=for_llguidance).is_exact}


def constraints_for(info: ModelInfo, spelling: Spelling) -> Constraints:
    return (Constraints if info.schemas != "enforced" else _Grammars if info.grammars else _Schemas)(spelling)
