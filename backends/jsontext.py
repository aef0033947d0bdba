"""Whole JSON documents, to and from bytes. orjson does the work; this covers the inputs that it changes or refuses."""

import json
import re
from typing import Any

import orjson

Json = dict[str, Any]

_SURROGATE = re.compile("[\ud800-\udfff]")


class NestingError(ValueError):
    def __init__(self) -> None:
        super().__init__("it is nested more than 250 levels deep")


class _Digits(float):
    """A number that is written back as it was read."""

    def __init__(self, text: str) -> None:
        self.text = text


def loads(data: bytes | str) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        # Engines and JavaScript clients cut strings between the halves of a surrogate pair, which orjson refuses.
        return loads_exact(data)


def loads_exact(data: bytes | str) -> Any:
    """Keeps every number digit for digit: orjson rounds long integers and rewrites fractions."""
    try:
        return json.loads(data, parse_float=_Digits, parse_int=lambda text: (int if len(text) < 19 else _Digits)(text))
    except RecursionError:
        raise NestingError from None


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value, default=_as_written)
    except orjson.JSONEncodeError as error:
        if "Recursion" in str(error):
            raise NestingError from None
        return dumps(mend_surrogates(value)) if "surrogates" in str(error) else json.dumps(value).encode()


def dumps_text(value: Any) -> str:
    return dumps(value).decode()


def mend_surrogates(value: Any) -> Any:
    """Joins surrogate pairs and replaces lone halves, which UTF-8 cannot carry, throughout a value."""
    if isinstance(value, str) and _SURROGATE.search(value):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {mend_surrogates(key): mend_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [mend_surrogates(item) for item in value]
    return value


def _as_written(value: Any) -> orjson.Fragment:
    if not isinstance(value, _Digits):
        raise TypeError(f"{type(value).__name__} is not JSON")
    return orjson.Fragment(value.text)
