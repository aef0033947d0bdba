"""Reads a request body, and says where it is wrong."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from backends.errors import InvalidRequestError
from backends.jsontext import Json, NestingError, dumps, loads

Valid = TypeVar("Valid")

MAX_VALUES = 1_000_000


def parse_object(body: bytes) -> Json:
    # Parsed, a body of tiny values takes thirty times its size.
    if len(body) > MAX_VALUES and sum(map(body.count, b",[{")) > MAX_VALUES:
        raise InvalidRequestError(f"The body has more than {MAX_VALUES:,} commas and brackets.", status=413)
    try:
        parsed = loads(body)
        if isinstance(parsed, dict):  # Writing is the quickest test of depth. The large fields are written anyway.
            dumps({key: value for key, value in parsed.items() if key not in ("messages", "input", "tools")})
    except NestingError as error:
        raise InvalidRequestError(f"The body is refused: {error}.") from None
    except ValueError as error:
        raise InvalidRequestError(f"The body is not JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise InvalidRequestError("The body must be a JSON object.")
    return parsed


@cache
def _adapter(shape: type) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def validated(shape: type[Valid], body: Json, place: str = "") -> Valid:
    """`place`: where the object lies, if it is only a part of the request."""
    try:
        valid: Valid = _adapter(shape).validate_python(body)  # type: ignore[arg-type]
    except ValidationError as error:
        # Each branch of a union reports a fault. The deepest is that of the branch which the client meant.
        fault = max(error.errors(include_url=False), key=lambda f: (len(f["loc"]), not f["type"].endswith("_type")))
        param = _path(body, fault["loc"], missing=fault["type"] == "missing")
        raise invalid(f"{place}.{param}".strip("."), fault["msg"]) from None
    return valid


def invalid(param: str, why: str) -> InvalidRequestError:
    return InvalidRequestError(f"Invalid '{param}': {why[0].lower()}{why[1:]}.", param=param)


def _path(value: Any, steps: tuple[int | str, ...], *, missing: bool) -> str:
    """Leaves out the steps that only name a union's branch."""
    path = ""
    for step in steps:
        if isinstance(value, list) and isinstance(step, int):
            path, value = f"{path}[{step}]", value[step]
        elif isinstance(value, dict) and (step in value or (missing and step is steps[-1])):
            path, value = f"{path}.{step}", value.get(step)
    return path.removeprefix(".")
