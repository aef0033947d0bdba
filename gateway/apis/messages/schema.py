"""The fields of a Messages request that the gateway reads. A block is checked once its type is known."""

from typing import Annotated, Any, Literal, Required

from pydantic import Field
from typing_extensions import TypedDict

from gateway.apis.fields import Limit, Name, Sampling, Stops

Content = str | list[dict[str, Any]]


class TextBlock(TypedDict):
    text: str


class ThinkingBlock(TypedDict):
    thinking: str


class Source(TypedDict, total=False):
    type: Required[str]
    media_type: str
    data: str
    url: str
    content: Content


class SourcedBlock(TypedDict, total=False):
    source: Required[Source]
    title: str | None
    context: str | None


class SearchResult(TypedDict):
    title: str
    source: str
    content: Content


class ToolUse(TypedDict, total=False):
    id: str | None
    name: str | None
    input: Any


class ToolResult(TypedDict, total=False):
    tool_use_id: str | None
    content: Content | None
    is_error: bool | None


class Entry(TypedDict):
    role: Literal["user", "assistant", "system"]
    content: Content


class DeclaredTool(TypedDict, total=False):
    name: Required[Name]
    description: str | None
    input_schema: dict[str, Any] | None
    input_examples: list[Any] | None
    strict: bool | None


class Choice(TypedDict, total=False):
    type: Required[Literal["auto", "any", "tool", "none"]]
    name: str | None
    disable_parallel_tool_use: bool | None


class OutputFormat(TypedDict):
    type: Literal["json_schema"]
    schema: dict[str, Any]


class OutputConfig(TypedDict, total=False):
    format: OutputFormat | None
    effort: str | None


class Thinking(TypedDict):
    type: str


class MessagesBody(Sampling, total=False):
    model: Required[str]
    messages: Required[Annotated[list[Entry], Field(min_length=1)]]
    system: Content | None
    tools: list[dict[str, Any]] | None
    tool_choice: Choice | None
    max_tokens: Limit | None
    stop_sequences: Stops | None
    thinking: Thinking | None
    output_config: OutputConfig | None
    output_format: OutputFormat | None  # Its name in the beta.
    stream: bool | None
