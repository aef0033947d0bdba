"""Checks a model's JSON against a client's schema, and words what is wrong for the model and for the client."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn, Self

import jsonschema_rs

from backends.errors import InvalidRequestError, UnmetError
from backends.jsontext import Json, dumps
from gateway.turn.request import Request

_MAX_FAULT = 400
_MAX_BACKTRACKING = 100_000  # Only patterns with look-around or back-references backtrack at all.


@dataclass(frozen=True)
class Miss:
    """A guarantee that an answer has broken."""

    code: str
    param: str
    complaint: str
    advice: str
    first_tool: str | None = None  # That of the answer's first call, which the model did mean.

    @classmethod
    def of_call(cls, name: str, fault: str, *, first_tool: str) -> Self:
        advice = f"A call to {name} was rejected: {fault}. Make your calls again, and follow the schema exactly."
        return cls(
            "invalid_tool_call", "tools", f"call to '{name}' breaks its strict schema ({fault})", advice, first_tool
        )

    @classmethod
    def of_choice(cls, named_tool: str | None) -> Self:
        wanted = f"'{named_tool}'" if named_tool else "a tool"
        complaint = f"answer does not call {wanted}, as tool_choice demands"
        return cls("tool_choice_unmet", "tool_choice", complaint, "Your answer has to be a function call.")

    @classmethod
    def of_format(cls, fault: str) -> Self:
        advice = f"An answer was rejected: {fault}. Answer again, with nothing but the JSON that is asked for."
        return cls("invalid_response_format", "response_format", f"answer breaks response_format ({fault})", advice)

    def error(self, circumstance: str) -> UnmetError:
        return UnmetError(f"The model's {self.complaint}, {circumstance}.", param=self.param, code=self.code)


def format_schema(response_format: Json) -> Json:
    return dict(response_format["json_schema"]["schema"]) if "json_schema" in response_format else {"type": "object"}


def check_schemas(request: Request) -> None:
    """Refuses a schema that nothing could be checked against, before the model has spent any time."""
    schemas = [(f"The strict tool '{t.name}'", "tools", t.parameters) for t in request.callable_tools if t.strict]
    if request.response_format:
        schemas.append(("response_format", "response_format", format_schema(request.response_format)))
    for owner, param, schema in schemas:
        try:
            _validator(dumps(schema))
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError, ValueError) as error:
            cause = str(error).partition("\n")[0][:_MAX_FAULT]
            raise InvalidRequestError(f"{owner} has an invalid schema: {cause}", param=param) from None


def fault_of(text: str, schema: Json) -> str | None:
    try:
        value = json.loads(text, parse_constant=_refuse)  # Not orjson, which rounds long integers.
        error = next(iter(_validator(dumps(schema)).iter_errors(value)), None)
    except (ValueError, RecursionError):
        return "it is not JSON"
    if error is None:
        return None
    message = error.message
    if len(message) > _MAX_FAULT:  # It quotes the value first, and names the rule last.
        message = f"{message[: _MAX_FAULT // 2]} ... {message[-_MAX_FAULT // 2 :]}"
    return f"at /{'/'.join(map(str, error.instance_path))}, {message}" if error.instance_path else message


def _refuse(what: str) -> NoReturn:
    raise ValueError(f"{what} is not allowed here")


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> Any:
    return jsonschema_rs.validator_for(
        json.loads(schema),
        validate_formats=True,
        retriever=_refuse,  # Nothing that a client names is fetched.
        pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=_MAX_BACKTRACKING),
    )
