"""The fields of a chat request that the gateway reads. It takes what clients really send, so most may be null."""

from typing import Annotated, Any, Final, Literal, Required

from pydantic import Field
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12.

MAX_CHOICES: Final = 128
MAX_STOPS: Final = 64

Name = Annotated[str, Field(pattern=r"^[\w.:/-]{1,128}$")]
Limit = Annotated[int, Field(ge=1)]
Stop = Annotated[str, Field(max_length=1000)]
Penalty = Annotated[float, Field(ge=-2, le=2)]


class ImageUrl(TypedDict, total=False):
    url: Required[str]
    detail: str | None


class Part(TypedDict, total=False):
    type: Required[str]
    text: str | None
    refusal: str | None
    image_url: ImageUrl | str | None


class CalledFunction(TypedDict, total=False):
    name: str | None
    arguments: Any


class PastCall(TypedDict, total=False):
    id: str | int | None
    function: Required[CalledFunction]


class ChatMessage(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool", "function"]]
    content: str | list[Part] | None
    name: str | None
    refusal: str | None
    reasoning_content: str | None
    reasoning: Any
    tool_calls: list[PastCall] | None
    tool_call_id: str | int | None
    function_call: CalledFunction | None


class DeclaredFunction(TypedDict, total=False):
    name: Required[Name]
    description: str | None
    parameters: dict[str, Any] | None
    arguments: dict[str, Any] | None  # TGI's name for it.
    strict: bool | None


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
    stop: Stop | Annotated[list[Stop], Field(max_length=MAX_STOPS)] | None
    logprobs: bool | None
    top_logprobs: Annotated[int, Field(ge=0, le=20)] | None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] | None
    stream: bool | None
    stream_options: StreamOptions | None
