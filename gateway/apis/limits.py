"""Limits on what a request may hold, so that a small one cannot cost much. Each is far above what agents send."""

import re
from typing import Any, Final

from backends.errors import InvalidRequestError
from backends.grammar_pattern import classes_in
from backends.jsontext import Json, dumps, loads
from backends.schemas import DEFINITIONS, resolve
from gateway.apis.validation import invalid

MAX_TOOLS: Final = 1024
MAX_SCHEMA_BYTES: Final = 256 << 10
MAX_EXPANDED_BYTES: Final = 4 << 20
MAX_PATTERN_BYTES: Final = 32 << 10
MAX_PATTERN_CLASSES: Final = 1000

_PATTERN = re.compile(rb'"pattern":("(?:[^"\\]|\\.)*+")')
_REFERENCE = re.compile(rb'"\$ref":("(?:[^"\\]|\\.)*+")')
_STEP_BYTES = 64  # So that the work of following references is bounded too.


def check_sizes(schemas: list[Json], param: str) -> None:
    if len(schemas) > MAX_TOOLS:
        raise invalid(param, f"there are more than {MAX_TOOLS} tools")
    room, patterns = MAX_EXPANDED_BYTES, set[bytes]()
    for schema in schemas:
        if len(text := dumps(schema)) > MAX_SCHEMA_BYTES:
            raise invalid(param, f"a schema is larger than {MAX_SCHEMA_BYTES >> 10} KB")
        room -= _expanded_size(schema, room) if b'"$ref"' in text else len(text)
        if room < 0:
            raise invalid(
                param, f"with each $ref in its place, the schemas expand to over {MAX_EXPANDED_BYTES >> 20} MB"
            )
        patterns.update(_PATTERN.findall(text))
    if sum(map(len, patterns)) > MAX_PATTERN_BYTES:
        raise invalid(param, f"the patterns have more than {MAX_PATTERN_BYTES >> 10} KB")
    if len({part for pattern in patterns for part in classes_in(loads(pattern))}) > MAX_PATTERN_CLASSES:
        raise invalid(param, f"the patterns have more than {MAX_PATTERN_CLASSES} different characters and classes")


def _expanded_size(root: Json, enough: int) -> int:
    """A recursive reference counts once."""
    parts: dict[int, tuple[int, list[Any]]] = {}
    size, pending = 0, [(root, frozenset[int]())]
    while pending and size <= enough:
        schema, path = pending.pop()
        if id(schema) not in parts:
            text = dumps({key: value for key, value in schema.items() if key not in DEFINITIONS})
            targets = (resolve(loads(reference), root) for reference in _REFERENCE.findall(text))
            parts[id(schema)] = len(text), [target for target in targets if isinstance(target, dict)]
        own, targets_of = parts[id(schema)]
        path |= {id(schema)}
        size += own + _STEP_BYTES * len(targets_of) + len(path)
        pending += [(target, path) for target in targets_of if id(target) not in path]
    return size


def refuse_addresses(value: Any, backend: str) -> None:
    """In a body that is only relayed. Engines fetch what stands under keys such as `image_url`."""
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict | list):
                refuse_addresses(item, backend)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key.endswith(("url", "image", "image_data")) and not isinstance(item, dict):
                if not all(str(url).startswith("data:") for url in (item if isinstance(item, list) else [item])):
                    raise InvalidRequestError(
                        f"'{key[:50]}' must be a data: URL. The engine would fetch any other address, which needs "
                        f"`allow_image_urls: true` on the backend '{backend}'."
                    )
            else:
                refuse_addresses(item, backend)
