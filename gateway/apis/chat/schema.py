"""The fields of a chat request that the gateway reads. It takes what clients really send, so most may be null."""

from typing import Annotated, Any, Final, Literal, Required

from pydantic import Field
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12.

from gateway.apis.fields import Alternatives, Limit, Sampling, Stop, Stops
from gateway.apis.history import ChatMessage
from gateway.apis.tools import DeclaredFunction

MAX_CHOICES: Final = 128


class DeclaredTool(TypedDict, total=False):
    type: Literal["function"]
    function: Required[DeclaredFunction]


class Named(TypedDict):
    name: str


class NamedTool(TypedDict):
    function: Named


class Allowed(TypedDict):
    mode: Literal["auto", "required"]
    tools: list[NamedTool]


class AllowedTools(TypedDict):
    allowed_tools: Allowed


class ResponseFormat(TypedDict, total=False):
    type: Required[Literal["text", "json_object", "json_schema"]]
    json_schema: dict[str, Any] | None


class StreamOptions(TypedDict, total=False):
    include_usage: bool | None


class ChatBody(Sampling, total=False):
    model: Required[str]
    messages: Required[Annotated[list[ChatMessage], Field(min_length=1)]]
    tools: list[DeclaredTool] | None
    tool_choice: Literal["auto", "none", "required", "any"] | NamedTool | AllowedTools | None
    functions: list[DeclaredFunction] | None
    function_call: Literal["auto", "none"] | Named | None
    parallel_tool_calls: bool | None
    response_format: ResponseFormat | None
    max_tokens: Limit | None
    max_completion_tokens: Limit | None
    stop: Stop | Stops | None
    logprobs: bool | None
    top_logprobs: Alternatives | None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] | None
    stream: bool | None
    stream_options: StreamOptions | None
