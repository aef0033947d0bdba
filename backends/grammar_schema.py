"""Rebuilds a client's schema from the keywords that neither crash an engine's grammar nor switch it off."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Final

from backends.generation import Tool
from backends.grammar_pattern import MAX_REPEATS, regular_pattern, safe_pattern
from backends.jsontext import Json, dumps, loads
from backends.schemas import DEFINITIONS, inline, resolve, with_note

MAX_GRAMMAR_BYTES: Final = 500_000  # Ollama has room for twice that at most.

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_FORMATS = ("date", "time", "date-time", "uuid")
_NOTES = frozenset({"title", "description", "default", "examples", "deprecated", "$schema", "$id", "$comment"})
_AS_THEY_ARE = frozenset({"const", "format", "multipleOf", "uniqueItems", "minProperties", "maxProperties", "nullable"})
_BARE = frozenset({"type", "required", "properties"})
_TYPING = frozenset({"type", "enum", "const", "anyOf", "oneOf", "$ref", "properties", "items"})
_DEFINITION = re.compile(r"#/(?:\$defs|definitions)/[\w.-]+")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LARGEST_BOUND = 2**31 - 2
_MERGES = re.compile(rb'"allOf"|"\$ref"')
_PLAIN_PATTERN = re.compile(r"\^(?:\[[\w-]+\](?:[+*?]|\{[\d,]+\})?|[\w-])+\$", re.ASCII)
_PLAIN_KEY = re.compile(r"\w{1,64}", re.ASCII)


@dataclass(frozen=True)
class GrammarSchema:
    schema: Json  # It allows no less than the client's, but for key order and keys that are not listed.
    is_exact: bool  # Nor does it allow more.


def grammar_schema(root: Json, *, for_llguidance: bool = False) -> GrammarSchema:
    """By default for llama.cpp's grammar, which Ollama shares, and which is the most fragile."""
    return _rebuilt(dumps(root), for_llguidance)


def arguments_schema(tool: Tool, *, for_llguidance: bool = False) -> GrammarSchema:
    """Arguments are an object, whatever the tool says, and an empty one if it lists no properties."""
    if tool.parameters.get("properties") == {} and not tool.required and tool.parameters.keys() - _NOTES <= _BARE:
        return GrammarSchema({"const": {}}, is_exact=True)
    return grammar_schema(tool.parameters | {"type": "object"}, for_llguidance=for_llguidance)


def grammar_bytes(safe: Json, path: int = 0) -> int:
    """A generous estimate of the size of an engine's grammar. Its rules are named by their whole path."""
    children = [(len(key.encode()), member) for key, member in safe.get("properties", {}).items()]
    children += [(16, branch) for branch in safe.get("anyOf", ())]
    children += [(16, safe[key]) for key in ("items", "additionalProperties") if isinstance(safe.get(key), dict)]
    digits = sum(len(str(safe[key])) ** 2 for key in ("minimum", "maximum") if key in safe)
    literals = sum(len(dumps(safe[key])) for key in ("const", "enum", "pattern") if key in safe)
    own = 100 + 12 * path + 30 * digits + 6 * literals
    if safe.get("additionalProperties"):  # Every letter of a listed key is ruled out for the further ones.
        own += 60 * sum(size for size, _ in children)
    return own + sum(grammar_bytes(child, path + size + 1) for size, child in children)


def harmless(root: Json) -> Json:
    """For an engine that both shows a schema and builds a grammar from it: other keywords move to the descriptions."""

    def visit(schema: Any) -> Json:
        kept: Json = {}
        lost: Json = {}
        for key, value in schema.items() if isinstance(schema, dict) else ():
            if isinstance(value, dict) and (key == "properties" or (key in DEFINITIONS and schema is root)):
                kept[key] = {name: visit(member) for name, member in value.items()}
            elif isinstance(value, dict) and key in ("items", "additionalProperties"):
                kept[key] = visit(value)
            elif isinstance(value, list) and value and key in ("anyOf", "oneOf") and "properties" not in schema:
                kept[key] = [visit(branch) for branch in value]
            else:
                (kept if _is_harmless(key, schema, root) else lost)[key] = value
        if kept.keys().isdisjoint(_TYPING):  # It would force an object.
            kept["type"] = list(_TYPES)
        if "" in kept.get("properties", ()):
            lost["properties"] = kept.pop("properties")
        return with_note(kept, lost)

    return visit(root)


def _is_harmless(key: str, schema: Json, root: Json) -> bool:
    value = schema[key]
    match key:
        case "type":
            return bool(_types(value))
        case "enum" | "required":
            return isinstance(value, list) and (bool(value) or key == "required")
        case "additionalProperties":
            return isinstance(value, bool)
        case "pattern":
            return bool(_PLAIN_PATTERN.fullmatch(str(value)) and safe_pattern(value, 0, None))
        case "$ref":
            return bool(_DEFINITION.fullmatch(str(value))) and resolve(value, root) is not None
        case "minLength" | "maxLength" | "minItems" | "maxItems":
            return key in _lengths(schema, "min" + key[3:], "max" + key[3:])
        case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum":
            return schema.get("type") == "number" or key[-7:].lower() in _integer_bounds(schema)
    return key in _NOTES or key in _AS_THEY_ARE


def _types(declared: Any) -> list[str]:
    """Empty unless all of them are known."""
    names = declared if isinstance(declared, list) else [declared]
    return list(dict.fromkeys(names)) if all(name in _TYPES for name in names) else []


@lru_cache(maxsize=256)
def _rebuilt(text: bytes, for_llguidance: bool) -> GrammarSchema:
    rebuilder = _LlguidanceRebuilder() if for_llguidance else _Rebuilder()
    found = GrammarSchema(rebuilder.visit(inline(root := loads(text))), rebuilder.is_exact)
    if grammar_bytes(found.schema) > MAX_GRAMMAR_BYTES:
        return GrammarSchema(_Rebuilder().visit({"type": root.get("type")}), is_exact=False)
    return replace(found, is_exact=False) if _MERGES.search(text) else found  # `inline` may have dropped keywords.


class _Rebuilder:
    def __init__(self) -> None:
        self.is_exact = True

    def visit(self, schema: Json) -> Json:
        safe = self._allowed(schema)
        parts = safe["anyOf"] if "anyOf" in safe and "anyOf" not in schema else [safe]
        kept = {key for part in parts for key in part}
        self.is_exact &= schema.keys() - _NOTES - _BARE <= kept
        return safe

    def _allowed(self, schema: Json) -> Json:
        if "const" in schema:
            return {"const": schema["const"]}
        if isinstance(schema.get("enum"), list) and schema["enum"]:
            return {"enum": schema["enum"]}
        branches = schema.get("anyOf") or schema.get("oneOf")
        if isinstance(branches, list) and "properties" not in schema:
            inherited = {"type": schema["type"]} if "type" in schema else {}
            return {"anyOf": [self.visit(inherited | branch) for branch in branches]}
        implied = "object" if "properties" in schema else "array" if "items" in schema else None
        types = _types(schema.get("type") or implied) or list(_TYPES)
        types += ["null"] if schema.get("nullable") is True and "null" not in types else []
        typed = [{"type": name} | self._keywords(schema, name) for name in types]
        return typed[0] if len(typed) == 1 else {"anyOf": typed}

    def _keywords(self, schema: Json, name: str) -> Json:
        if name == "object":
            return self._object(schema)
        if name == "array" and "prefixItems" in schema:
            return {}
        if name == "array":
            lengths, items = _lengths(schema, "minItems", "maxItems"), schema.get("items")
            return {"items": self.visit(items if isinstance(items, dict) else {})} | lengths if items or lengths else {}
        if name == "string":
            return self._string(schema)
        return _integer_bounds(schema) if name == "integer" else {}

    def _object(self, schema: Json) -> Json:
        tool = Tool("", "", schema)
        properties: Json = tool.properties | {name: {} for name in sorted(tool.required - tool.properties.keys())}
        extra = schema.get("additionalProperties", True if "patternProperties" in schema else None)
        safe: Json = {}
        if "" in properties:  # Its rule would replace that of the object.
            self.is_exact = False
            return safe
        if properties or extra is False:
            safe["properties"] = {key: self.visit(value) for key, value in properties.items()}
            safe["required"] = [key for key in properties if key in tool.required]
        # Beside further keys, the listed ones go into the grammar letter by letter, with no escaping.
        if extra is not None and (extra is False or all(map(_PLAIN_KEY.fullmatch, properties))):
            safe["additionalProperties"] = self.visit(extra) if isinstance(extra, dict) else bool(extra)
        return safe

    def _string(self, schema: Json) -> Json:
        lengths, pattern = _lengths(schema, "minLength", "maxLength"), schema.get("pattern")
        if isinstance(pattern, str) and (
            safe := safe_pattern(pattern, lengths.get("minLength", 0), lengths.get("maxLength"))
        ):
            return {"pattern": safe}
        if schema.get("format") in _FORMATS:
            self.is_exact = False  # It allows the 31st of February.
            return {"format": schema["format"]}
        return lengths


class _LlguidanceRebuilder(_Rebuilder):
    """It enforces more, and where it cannot it only fails to compile."""

    def _keywords(self, schema: Json, name: str) -> Json:
        if name not in ("integer", "number"):
            return super()._keywords(schema, name)
        given = {key: schema[key] for key in (*_BOUNDS, "multipleOf") if type(schema.get(key)) in (int, float)}
        return {key: number for key, number in given.items() if abs(number) < 2**53}

    def _object(self, schema: Json) -> Json:
        safe = super()._object(schema)
        return {"additionalProperties": False} | safe if safe.get("properties") else safe

    def _string(self, schema: Json) -> Json:
        safe, pattern = _lengths(schema, "minLength", "maxLength", limit=2**20), schema.get("pattern")
        if isinstance(pattern, str) and (rebuilt := regular_pattern(pattern)):
            safe["pattern"] = rebuilt
        if schema.get("format") in (*_FORMATS, "duration", "email", "hostname", "ipv4", "ipv6"):
            safe["format"], self.is_exact = schema["format"], False
        return safe


def _lengths(schema: Json, least: str, most: str, limit: int = MAX_REPEATS) -> Json:
    safe = {key: size for key in (least, most) if type(size := schema.get(key)) is int and 0 <= size <= limit}
    return safe if safe.get(least, 0) <= safe.get(most, limit) else {}


def _integer_bounds(schema: Json) -> Json:
    def whole(key: str) -> int | None:
        bound: Any = schema.get(key)
        return int(bound) if type(bound) in (int, float) and abs(bound) < _LARGEST_BOUND and bound % 1 == 0 else None

    safe = {}
    for key, exclusive, step in (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1)):
        if (bound := whole(exclusive)) is not None:
            safe[key] = bound + step
        elif (bound := whole(key)) is not None:
            safe[key] = bound
    return safe if safe.get("minimum", -_LARGEST_BOUND) <= safe.get("maximum", _LARGEST_BOUND) else {}
