"""One call to an engine."""

from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

from backends.jsontext import Json

ToolChoice = Literal["auto", "none", "required"]


class Function(TypedDict):
    name: str
    arguments: str  # Always the JSON text of an object.


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: Function


class Message(TypedDict):
    """A message in OpenAI's form, with the variety taken out."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[Json]  # Parts only where there is an image.
    name: NotRequired[str]
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]


@dataclass(slots=True)
class Tool:
    name: str
    description: str
    parameters: Json
    strict: bool = False

    @property
    def required(self) -> set[str]:
        names = self.parameters.get("required")
        return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()

    @property
    def properties(self) -> Json:
        properties = self.parameters.get("properties")
        return properties if isinstance(properties, dict) else {}

    def as_function(self) -> Json:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    def as_openai(self) -> Json:
        function = self.as_function()
        if self.strict:
            function["strict"] = True
        return {"type": "function", "function": function}


@dataclass(slots=True)
class Inquiry:
    """What is asked of a model: by a client of the gateway, and in its turn by the gateway of an engine."""

    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)
    tool_choice: ToolChoice = "auto"
    named_tool: str | None = None  # Narrows "required" to one tool.
    parallel_calls: bool | None = None
    response_format: Json | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    logprobs: int | None = None  # How many alternatives to list; None for no logprobs.
    options: Json = field(default_factory=dict)  # Sampling and other fields, under the names that clients use.
    stream: bool = False

    @property
    def callable_tools(self) -> list[Tool]:
        if self.tool_choice == "none":
            return []
        return [tool for tool in self.tools if self.named_tool in (None, tool.name)]


@dataclass(slots=True, kw_only=True)
class Generation(Inquiry):
    model: str
    template: str | None = None  # Replaces the model's chat template, on an engine that lets it be replaced.


REASONING_OPTIONS = frozenset({"reasoning_effort", "thinking", "chat_template_kwargs"})


def template_variables(options: Json) -> Json:
    """Gathers the ways in which clients ask for reasoning, under the names that chat templates read."""
    variables: Json = {}
    if effort := options.get("reasoning_effort"):
        variables = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
    if isinstance(thinking := options.get("thinking"), dict):
        variables["enable_thinking"] = thinking.get("type") != "disabled"
    if "enable_thinking" in variables:
        variables["thinking"] = variables["enable_thinking"]
    return variables | dict(options.get("chat_template_kwargs") or {})
