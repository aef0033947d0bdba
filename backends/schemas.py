"""Rewrites clients' JSON schemas for engines that read only part of the language."""

from typing import Any
from urllib.parse import unquote

from backends.errors import InvalidRequestError
from backends.jsontext import Json, dumps_text

MAX_INLINED_NODES = 20_000
MAX_INLINED_DEPTH = 64

_DEFINITIONS = ("$defs", "definitions")
_SCHEMA_LISTS = ("anyOf", "oneOf", "prefixItems")
_SCHEMAS = ("items", "additionalProperties")
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_LENGTHS = ("minLength", "maxLength", "minItems", "maxItems")
_MAX_REPEATS = 1000  # llama.cpp's grammar switches itself off near 2,000, and Ollama's runner crashes.


def resolve(reference: Any, root: Json) -> Any:
    """The target of a local `$ref`, or None. Nothing is ever fetched."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list) and key.isdecimal() and int(key) < len(target):
            target = target[int(key)]
        elif isinstance(target, dict) and key in target:
            target = target[key]
        else:
            return None
    return target


def inline(root: Json) -> Json:
    """The schema with each `$ref` and `allOf` merged into its place. A recursive `$ref` is cut to its type."""
    budget = MAX_INLINED_NODES

    def visit(schema: Any, path: tuple[int, ...]) -> Json:
        nonlocal budget
        budget -= 1
        if budget < 0 or len(path) > MAX_INLINED_DEPTH:
            raise InvalidRequestError(
                f"A schema expands to more than {MAX_INLINED_NODES} subschemas or {MAX_INLINED_DEPTH} levels."
            )
        if not isinstance(schema, dict):
            return {}
        if id(schema) in path:
            summary = {"description": f"Same structure as the enclosing {schema.get('title') or 'value of this kind'}."}
            return ({"type": schema["type"]} if "type" in schema else {}) | summary
        path = (*path, id(schema))
        own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf", *_DEFINITIONS)}
        if isinstance(own.get("properties"), dict):
            own["properties"] = {key: visit(value, path) for key, value in own["properties"].items()}
        for key in (*_SCHEMA_LISTS, *_SCHEMAS):
            if isinstance(own.get(key), list):
                own[key] = [visit(item, path) for item in own[key]]
            elif isinstance(own.get(key), dict):
                own[key] = visit(own[key], path)
        bases = [resolve(schema["$ref"], root)] if "$ref" in schema else []
        merged: Json = {}
        for base in bases + (schema["allOf"] if isinstance(schema.get("allOf"), list) else []):
            merged = _merge(merged, visit(base, path))
        return _merge(merged, own) if merged else own

    return visit(root, ())


def _merge(base: Json, more: Json) -> Json:
    merged = base | more
    if isinstance(base.get("properties"), dict) and isinstance(more.get("properties"), dict):
        merged["properties"] = base["properties"] | more["properties"]
    if isinstance(base.get("required"), list) and isinstance(more.get("required"), list):
        merged["required"] = base["required"] + [name for name in more["required"] if name not in base["required"]]
    return merged


def grammar_schema(root: Json) -> Json:
    """A looser schema, rebuilt from the keywords that neither crash an engine's grammar nor switch it off."""
    return _allowed(inline(root))


def _allowed(schema: Json) -> Json:
    if "const" in schema:
        return {"const": schema["const"]}
    if isinstance(schema.get("enum"), list) and schema["enum"]:
        return {"enum": schema["enum"]}
    branches = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(branches, list) and "properties" not in schema:
        return {"anyOf": [_allowed(branch) for branch in branches]}
    declared = schema.get("type") or ("object" if "properties" in schema else "array" if "items" in schema else None)
    types = [name for name in _TYPES if name == declared or (isinstance(declared, list) and name in declared)]
    typed = [_allowed_of_type(schema, name) for name in types or _TYPES]
    return typed[0] if len(typed) == 1 else {"anyOf": typed}


def _allowed_of_type(schema: Json, name: str) -> Json:
    safe: Json = {"type": name}
    if name == "object" and isinstance(properties := schema.get("properties"), dict) and properties:
        required = schema.get("required")
        safe["properties"] = {key: _allowed(value) for key, value in properties.items()}
        safe["required"] = [key for key in properties if isinstance(required, list) and key in required]
    if name == "object" and isinstance(extra := schema.get("additionalProperties"), dict | bool):
        safe["additionalProperties"] = _allowed(extra) if isinstance(extra, dict) else extra
    if name == "array" and isinstance(schema.get("items"), dict) and "prefixItems" not in schema:
        safe["items"] = _allowed(schema["items"])
    if name == "string" or "items" in safe:
        bounds = _LENGTHS[:2] if name == "string" else _LENGTHS[2:]
        safe |= {
            key: schema[key] for key in bounds if type(schema.get(key)) is int and 0 <= schema[key] <= _MAX_REPEATS
        }
    if name == "integer":
        safe |= {
            key: schema[key] for key in ("minimum", "maximum") if type(n := schema.get(key)) is int and abs(n) < 2**31
        }
    return safe


def restated(schema: Json, kept: frozenset[str]) -> Json:
    """An inlined schema of only the `kept` keywords, with the others spelled out in its descriptions."""
    schema = dict(schema)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {key: restated(value, kept) for key, value in schema["properties"].items()}
    if isinstance(schema.get("anyOf"), list):
        schema["anyOf"] = [restated(branch, kept) for branch in schema["anyOf"]]
    lost = {key: value for key, value in schema.items() if key not in kept and key not in ("title", "$schema", "$id")}
    result = {key: value for key, value in schema.items() if key in kept}
    if lost:
        result["description"] = f"{schema.get('description') or ''} {dumps_text(lost)}".lstrip()
    return result
