"""The fields that mean the same in every API."""

from collections.abc import Container, Mapping
from typing import Annotated, Any, Final

from pydantic import Field
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12.

from backends.jsontext import Json
from gateway.apis.limits import check_sizes
from gateway.apis.validation import invalid

MAX_STOPS: Final = 64

Name = Annotated[str, Field(pattern=r"^[\w.:/-]{1,128}$")]
Limit = Annotated[int, Field(ge=1)]
Stop = Annotated[str, Field(max_length=1000)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Stops = Annotated[list[Stop], Field(max_length=MAX_STOPS)]
Alternatives = Annotated[int, Field(ge=0, le=20)]


class Sampling(TypedDict, total=False):
    """Checked here, and passed on under these names."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None
    top_p: Annotated[float, Field(ge=0, le=1)] | None
    top_k: int | None
    min_p: Annotated[float, Field(ge=0, le=1)] | None
    repetition_penalty: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None
    presence_penalty: Penalty | None
    frequency_penalty: Penalty | None
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] | None
    seed: int | None
    reasoning_effort: str | None
    chat_template_kwargs: dict[str, Any] | None


def own_fields(body: type) -> set[str]:
    """Those that the gateway acts on itself."""
    return body.__annotations__.keys() - Sampling.__annotations__.keys()


def options_of(given: Json, checked: Mapping[str, Any], own: Container[str]) -> Json:
    return {key: checked.get(key, value) for key, value in given.items() if key not in own and value is not None}


def json_format(described: Json, param: str) -> Json:
    """`described` has the schema, and perhaps a name."""
    if described.get("schema") is None:
        return {"type": "json_object"}
    if not isinstance(described["schema"], dict):
        raise invalid(f"{param}.schema", "it must be an object")
    check_sizes([described["schema"]], f"{param}.schema")
    return {"type": "json_schema", "json_schema": described}
