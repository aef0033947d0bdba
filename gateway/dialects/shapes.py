"""Typing by schema: which types a schema declares at each place, and what a text is when read as one of them."""

import re
from functools import cached_property
from typing import Any

from backends.jsontext import Json
from backends.lexer import OPEN, SCALAR, Token, lex_whole
from backends.schemas import resolve

_INTEGER = re.compile(r"(-?\d+)(?:\.0+)?")
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_ALIASES = {"int": "integer", "float": "number", "bool": "boolean", "str": "string", "list": "array", "dict": "object"}


def type_named(name: str) -> str:
    name = name.strip().lower()
    return _ALIASES.get(name, name)


def type_of(token: Token) -> str:
    """The type of the value that starts with a token."""
    kind, text, _ = token
    if kind is OPEN:
        return "object" if text == "{" else "array"
    if kind is SCALAR:
        return "null" if text == "null" else "boolean" if text in ("true", "false") else "number"
    return "string"


def read_as(text: str, types: frozenset[str]) -> list[Token] | None:
    """The tokens of a text as a value of one of the types other than string, if it is one."""
    tokens = lex_whole(text.lower() if len(text) < 8 and text.strip().lower() in ("true", "false") else text)
    if not tokens or (found := type_of(tokens[0])) == "string":
        return None
    if found in types:
        return tokens
    if found == "number" and "integer" in types and (whole := _INTEGER.fullmatch(tokens[0][1])):
        return [(SCALAR, whole[1], 0)]
    return None


class Shape:
    """The schemas that may apply to one value, looked through `$ref`, `anyOf`, `oneOf` and `allOf`."""

    def __init__(self, root: Json, schemas: list[Any] | None = None) -> None:
        self._root, self._schemas = root, [root] if schemas is None else schemas
        self._children: dict[str | int, Shape] = {}

    @cached_property
    def _flat(self) -> tuple[list[Json], frozenset[str]]:
        found: list[Json] = []
        seen: set[int] = set()
        types: set[str] = set()
        # With each schema: whether it is an alternative, and whether one above it has settled the types.
        pending = [(schema, True, False) for schema in self._schemas]
        while pending:
            schema, alternative, settled = pending.pop()
            if not isinstance(schema, dict):
                types |= {"any"} if schema is True and alternative and not settled else set()
                continue
            if id(schema) in seen:
                continue
            seen.add(id(schema))
            found.append(schema)
            own = _declared_types(schema)
            below = [(resolve(schema["$ref"], self._root), alternative)] if "$ref" in schema else []
            for keyword in ("anyOf", "oneOf", "allOf"):
                if isinstance(schema.get(keyword), list):
                    below += [(branch, keyword != "allOf") for branch in schema[keyword]]
            if not settled:
                types |= own or ({"any"} if alternative and not below else set())
            pending += [(branch, is_alternative, settled or bool(own)) for branch, is_alternative in below]
        return found, frozenset(() if "any" in types else types)

    @property
    def types(self) -> frozenset[str]:
        """Empty if the value may be anything."""
        return self._flat[1]

    def member(self, key: str) -> "Shape":
        if key not in self._children:
            schemas = self._flat[0]
            named = [p[key] for schema in schemas if isinstance(p := schema.get("properties"), dict) and key in p]
            rest = [schema.get("additionalProperties") for schema in schemas if "patternProperties" not in schema]
            self._children[key] = Shape(self._root, named or rest)
        return self._children[key]

    def item(self, index: int) -> "Shape":
        lists = [schema.get("prefixItems", schema.get("items")) for schema in self._flat[0]]
        index = min(index, max((len(items) for items in lists if isinstance(items, list)), default=0))
        if index not in self._children:
            schemas = [
                items[index] if isinstance(items, list) and index < len(items) else schema.get("items")
                for schema, items in zip(self._flat[0], lists, strict=True)
            ]
            self._children[index] = Shape(self._root, schemas)
        return self._children[index]


def _declared_types(schema: Json) -> set[str]:
    declared = schema.get("type")
    names = [declared] if isinstance(declared, str) else declared if isinstance(declared, list) else []
    types = {type_named(name) for name in names if isinstance(name, str)}
    if not types:
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(values, list):
            types = {_TYPE_NAMES.get(type(value), "null" if value is None else "number") for value in values}
        elif "properties" in schema or "items" in schema:
            types = {"object" if "properties" in schema else "array"}
    return types | {"null"} if types and schema.get("nullable") is True else types
