"""The fields of a Responses request that the gateway reads. An item or a tool is checked once its type is known."""

from typing import Any, Literal, Required

from typing_extensions import TypedDict

from gateway.apis.fields import Alternatives, Limit, Name, Sampling

Objects = list[dict[str, Any]]


class InputPart(TypedDict, total=False):
    type: Required[str]
    text: str | None
    refusal: str | None
    image_url: str | None
    detail: str | None


class MessageItem(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant"]]
    content: str | list[InputPart] | None


class ReasoningItem(TypedDict, total=False):
    content: list[InputPart] | None
    summary: list[InputPart] | None
    encrypted_content: str | None


class CallItem(TypedDict, total=False):
    call_id: str | None
    name: str | None
    namespace: str | None
    arguments: Any
    input: str | None


class OutputItem(TypedDict, total=False):
    call_id: str | None
    output: str | list[InputPart] | None


class ToolsItem(TypedDict):
    tools: Objects


class Reference(TypedDict):
    id: str


class InputFormat(TypedDict, total=False):
    syntax: Literal["lark", "regex"]
    definition: str


class DeclaredTool(TypedDict, total=False):
    name: Required[Name]
    description: str | None
    parameters: dict[str, Any] | None
    strict: bool | None
    format: InputFormat | None  # Of a custom tool.
    tools: Objects  # Of a namespace.


class Choice(TypedDict, total=False):
    type: Required[str]
    name: str | None
    namespace: str | None
    mode: Literal["auto", "required"]
    tools: list["Choice"]


class TextFormat(TypedDict, total=False):
    type: Required[Literal["text", "json_object", "json_schema"]]
    name: str | None
    description: str | None
    schema: dict[str, Any] | None
    strict: bool | None


class TextOptions(TypedDict, total=False):
    format: TextFormat | None
    verbosity: str | None


class ReasoningOptions(TypedDict, total=False):
    effort: str | None


class ResponsesBody(Sampling, total=False):
    model: Required[str]
    input: str | Objects | None
    instructions: str | None
    previous_response_id: str | None
    tools: Objects | None
    tool_choice: Literal["auto", "none", "required"] | Choice | None
    parallel_tool_calls: bool | None
    text: TextOptions | None
    reasoning: ReasoningOptions | None
    max_output_tokens: Limit | None
    top_logprobs: Alternatives | None
    include: list[str] | None
    metadata: dict[str, str] | None
    truncation: Literal["auto", "disabled"] | None
    store: bool | None
    stream: bool | None
