"""Rewrites clients' JSON schemas for engines that read only part of the language."""

from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from backends.errors import InvalidRequestError
from backends.generation import Tool
from backends.jsontext import Json, dumps_text

MAX_INLINED_NODES = 20_000
MAX_INLINED_DEPTH = 64

DEFINITIONS = ("$defs", "definitions")
_SCHEMA_LISTS = ("anyOf", "oneOf", "prefixItems")
_SCHEMAS = ("items", "additionalProperties")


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
        own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf", *DEFINITIONS)}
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


def restated(schema: Json, kept: frozenset[str]) -> Json:
    """An inlined schema of only the `kept` keywords, with the others spelled out in its descriptions."""
    schema = dict(schema)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "properties" in kept and isinstance(schema.get("properties"), dict):
        schema["properties"] = {key: restated(value, kept) for key, value in schema["properties"].items()}
    if "anyOf" in kept and isinstance(schema.get("anyOf"), list):
        schema["anyOf"] = [restated(branch, kept) for branch in schema["anyOf"]]
    lost = {key: value for key, value in schema.items() if key not in kept and key not in ("title", "$schema", "$id")}
    return with_note({key: value for key, value in schema.items() if key in kept}, lost)


def with_note(schema: Json, lost: Json) -> Json:
    return (
        schema | {"description": f"{schema.get('description') or ''} {dumps_text(lost)}".lstrip()} if lost else schema
    )


def restated_tool(tool: Tool, kept: frozenset[str]) -> Tool:
    """For a renderer that shows only the `kept` keywords of a property, and of the root only its properties."""
    root = inline(tool.parameters)
    properties, required = root.pop("properties", None), root.pop("required", None)
    members = properties.items() if isinstance(properties, dict) else ()
    schema: Json = {"type": "object", "properties": {key: restated(value, kept) for key, value in members}}
    schema |= {"required": required} if isinstance(required, list) else {}
    notes = restated(root, frozenset({"type", "description"})).get("description", "")
    return replace(tool, description=f"{tool.description} {notes}".strip(), parameters=schema)
