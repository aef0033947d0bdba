"""Reads a request body, and says where it is wrong."""

from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from backends.errors import InvalidRequestError
from backends.jsontext import Json, loads

Valid = TypeVar("Valid")


def parse_object(body: bytes) -> Json:
    try:
        parsed = loads(body)
    except ValueError as error:
        raise InvalidRequestError(f"The body is not JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise InvalidRequestError("The body must be a JSON object.")
    return parsed


def validated(adapter: TypeAdapter[Valid], body: Json) -> Valid:
    try:
        return adapter.validate_python(body)
    except ValidationError as error:
        # Each branch of a union reports a fault. The deepest is that of the branch which the client meant.
        fault = max(error.errors(include_url=False), key=lambda fault: len(fault["loc"]))
        param = _path(body, fault["loc"], missing=fault["type"] == "missing")
        raise invalid(param, fault["msg"]) from None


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
