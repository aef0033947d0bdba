"""Writes grammars, in llguidance's Lark, for the body of a call in any codec.

A row says which markers there are, and the template's own example how they are spaced. Nothing is left open that the
schema does not leave open, because every token that the grammar dictates saves a pass through the model.
"""

import json
import re
from typing import Any

from backends.generation import Tool
from backends.grammar_schema import arguments_schema, grammar_schema
from backends.jsontext import Json, dumps_text
from gateway.dialects.dialect import JSON_CODECS, Form
from gateway.dialects.markers import Marker
from gateway.dialects.spelling import spaces_of

_ANY_TEXT = "/(?s:.*)/"
# The model's own last token may reach past the call. Forbidding it would push the model to a longer value.
_OVERHANG = r"/[\]\n,]{1,3}|\]?<\/?/"
_FEW_VALUES: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}
_BARE_KEY = re.compile(r"[\w.$@-]+(?: [\w.$@-]+)*")


class _OutOfReachError(Exception):
    """The codec has no way to write what the schema allows."""


def call_grammar(form: Form, example: str, heads: list[tuple[str, Tool]]) -> str | None:
    """One of the heads, then the arguments of its tool. None if they cannot be constrained."""
    writer = _Writer(form, example)
    try:
        bodies = [writer.body(arguments_schema(tool, for_llguidance=True).schema) for _, tool in heads]
    except _OutOfReachError:
        return None
    calls = " | ".join(f"{_literal(head)} {body}" for (head, _), body in zip(heads, bodies, strict=True))
    return "\n".join([f"start: ({calls}) {_OVERHANG}?", *writer.rules])


def answer_grammar(schema: Json) -> str:
    safe = grammar_schema(schema, for_llguidance=True).schema
    ending = "" if safe.get("type") in ("object", "array") else _literal("\n")  # A number has no end of its own.
    return f"start: answer {ending}\nanswer: {_json(safe)}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""


def _json(schema: Json, space: str = " ") -> str:
    layout = {"whitespace_flexible": False, "item_separator": f",{space}", "key_separator": f":{space}"}
    return f"%json {dumps_text(schema | {'x-guidance': layout})}"


def _branches(schema: Json) -> list[Json]:
    return [leaf for branch in schema["anyOf"] for leaf in _branches(branch)] if "anyOf" in schema else [schema]


def _listed(schema: Json) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _is_text(schema: Json) -> bool:
    return schema.get("type") == "string" or any(isinstance(value, str) for value in _listed(schema) or ())


class _Writer:
    def __init__(self, form: Form, example: str) -> None:
        self.rules: list[str] = []
        self._form, self._example = form, example
        self._around, self._inside = spaces_of(example)
        between = example.partition("value1")[2].partition("key2")[0]
        own = form.padding[1] + "".join((*form.value_close[:1], *(key.partition("{key}")[0] for key in form.key[:1])))
        self._gap = "\n" if between.count("\n") > own.count("\n") else ""
        self._suffix = found[1] if (found := re.search(r"<\w+(:\w+)>", example)) else ""

    def body(self, schema: Json) -> str:
        form = self._form
        if form.codec in JSON_CODECS:
            value = self._rule(_json(schema, self._inside))
            return f'{_literal(self._around)} {value} "}}"' if form.codec == "json" else value
        if form.codec == "tagged":
            return f"{self._members(schema, '')} {_literal(self._gap + self._spelled(next(iter(form.close), '')))}"
        if form.codec == "python":
            return f'"(" {self._members(schema, ", ")} ")"'
        if form.codec == "braces":
            return f'"{{" {self._members(schema, ",")} "}}"'
        raise _OutOfReachError

    def _rule(self, expansion: str, options: str = "") -> str:
        self.rules.append(f"rule{len(self.rules)}{options}: {expansion or chr(34) * 2}")
        return f"rule{len(self.rules) - 1}"

    def _members(self, schema: Json, separator: str) -> str:
        """In their declared order. `first` is for when none has been written yet, and `rest` for after one."""
        if schema.get("const") == {}:
            return ""
        if "properties" not in schema or schema.get("additionalProperties"):
            raise _OutOfReachError
        first = rest = self._rule("")
        for key, member in reversed(schema["properties"].items()):
            pair, is_optional = f"{self._pair(key, member)} {rest}", key not in schema["required"]
            first = self._rule(pair + f" | {first}" * is_optional)
            rest = self._rule(f"{_literal(separator)} {pair}" + f" | {rest}" * is_optional)
        return first

    def _pair(self, key: str, schema: Json) -> str:
        form = self._form
        if not _BARE_KEY.fullmatch(key):
            raise _OutOfReachError
        if form.codec == "python":
            return f"{_literal(key + '=')} {self._rule(_json(schema))}"
        if form.codec == "braces":
            return f"{_literal(key + ':')} {self._braced(schema)}"
        marker = next((m for m in form.key if Marker(m).whole.search(self._example)), form.key[0])
        closer, branches = self._spelled(form.value_close[0], key), _branches(schema)
        # Without a type tag, only one lexeme can tell a string from the other things that it might be.
        is_typed = "{type}" in marker or form.encoded
        groups = [[branch] for branch in branches] if is_typed or not any(map(_is_text, branches)) else [branches]
        choices = []
        for group in groups:
            opener = self._gap + self._spelled(marker, key, group[0]) + form.padding[0]
            choices.append(f"{_literal(opener)} {self._tagged(group, form.padding[1], closer)}")
        return self._rule(" | ".join(choices))

    def _spelled(self, marker: str, key: str = "", schema: Json | None = None) -> str:
        kind = "string" if _is_text(schema or {}) else str((schema or {}).get("type", "number"))
        tag = str(kind == "string").lower() if 'string="{type}"' in marker else kind
        spaced = re.sub(r"(?<=>) +(?=<)", self._gap, marker)
        return (
            spaced.replace("{suffix}", self._suffix).replace("{type}", tag).replace("{id}", "0").replace("{key}", key)
        )

    def _tagged(self, branches: list[Json], padding: str, closer: str) -> str:
        form, schema = self._form, branches[0]
        if any(map(_is_text, branches)) and not form.encoded:
            return self._text(branches, padding, closer)
        if form.item and "properties" in schema:
            value = self._members(schema, "")
        elif form.item and "items" in schema:
            value = self._pair(form.item, schema["items"]) + _repeats(schema, 0)
        else:
            value = self._rule(_json(schema))
        return f"{value} {_literal(padding + closer)}"

    def _braced(self, schema: Json) -> str:
        quote, choices = self._form.quote, []
        for branch in _branches(schema):
            if quote and all(isinstance(value, str) for value in _listed(branch) or ()) and _is_text(branch):
                choices.append(f"{_literal(quote)} {self._text([branch], '', quote)}")
            elif "properties" in branch and not branch.get("additionalProperties"):
                choices.append(f'"{{" {self._members(branch, ",")} "}}"')
            elif "items" in branch and branch.get("maxItems") != 0:
                item = self._braced(branch["items"])
                more = f'("," {item}){_repeats(branch, 1)}' if branch.get("maxItems") != 1 else ""
                choices.append(f'"[" ({item} {more}){"" if branch.get("minItems") else "?"} "]"')
            else:
                choices.append(self._rule(_json(branch, "")))
        return self._rule(" | ".join(choices))

    def _text(self, branches: list[Json], padding: str, closer: str) -> str:
        """A value without quotes. It ends at the first closer, so the two are one lazy lexeme."""
        choices = [choice for branch in branches for choice in _texts(branch)]
        if _ANY_TEXT in choices:  # A model that leaves out the padding must still be able to end it.
            return self._rule(f"{_ANY_TEXT} {_literal(closer)}", "[lazy]")
        return self._rule(f"({' | '.join(choices)}) {_literal(padding + closer)}", "[lazy]")


def _texts(schema: Json) -> list[str]:
    """Expressions for the ways to write a value without quotes."""
    if values := _listed(schema) or _FEW_VALUES.get(schema.get("type", "")):
        return [_literal(value if isinstance(value, str) else dumps_text(value)) or '""' for value in values]
    parts = []
    if "pattern" in schema:
        parts.append(f"/{schema['pattern'][1:-1]}/")
    if "minLength" in schema or "maxLength" in schema:
        parts.append(f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/")
    return [f"({' & '.join(parts)})" if parts else _ANY_TEXT]


def _repeats(schema: Json, written: int) -> str:
    most = schema["maxItems"] - written if "maxItems" in schema else ""
    return f"{{{max(schema.get('minItems', 0) - written, 0)},{most}}}"
