"""Checks a model's JSON against a client's schema, and words what is wrong for the model and for the client."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from backends.errors import InvalidRequestError, UnmetError
from backends.jsontext import Json, dumps_text
from gateway.turn.confinement import TOO_COSTLY, aside, confined_faults, is_risky
from gateway.turn.request import Request
from gateway.turn.validator import compiled, fault

_compiled = lru_cache(maxsize=256)(compiled)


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


async def check_schemas(request: Request) -> bool:
    """Refuses a schema that nothing could be checked against, before the model has spent any time.

    True if one is risky. `fault_of` may then block, and is to be run through `aside`.
    """
    owners = {
        dumps_text(t.parameters): (f"The strict tool '{t.name}'", "tools") for t in request.callable_tools if t.strict
    }
    if request.response_format:
        owners[dumps_text(format_schema(request.response_format))] = "response_format", "response_format"
    risky = [schema for schema in owners if is_risky(schema)]
    causes = {schema: fault(_compiled(schema), None) for schema in owners.keys() - risky}
    if risky:
        if (found := await aside(confined_faults, risky, None)) is None:
            message = f"A strict schema or response_format has patterns that are too large: {TOO_COSTLY}."
            raise InvalidRequestError(message, param=owners[risky[0]][1])
        causes |= zip(risky, found, strict=True)
    for schema, (owner, param) in owners.items():
        if causes[schema]:
            raise InvalidRequestError(f"{owner} has an invalid schema: {causes[schema]}", param=param)
    return bool(risky)


def fault_of(text: str, schema: Json) -> str | None:
    if is_risky(written := dumps_text(schema)):
        return (confined_faults([written], text) or [TOO_COSTLY])[0]
    return fault(_compiled(written), text)
