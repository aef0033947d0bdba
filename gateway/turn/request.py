"""A client's request, with the differences between APIs and clients taken out."""

from dataclasses import dataclass, field

from backends.generation import Message, Tool, ToolChoice
from backends.jsontext import Json


@dataclass(slots=True)
class Request:
    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)
    tool_choice: ToolChoice = "auto"
    named_tool: str | None = None  # Narrows "required" to one tool.
    parallel_calls: bool | None = None
    response_format: Json | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    logprobs: int | None = None  # How many alternatives to list; None for no logprobs.
    options: Json = field(default_factory=dict)  # Sampling fields, and any that the API does not define.
    image_urls: list[str] = field(default_factory=list)  # Of the images in `messages`.
    stream: bool = False

    @property
    def callable_tools(self) -> dict[str, Tool]:
        if self.tool_choice == "none":
            return {}
        return {tool.name: tool for tool in self.tools if self.named_tool in (None, tool.name)}
