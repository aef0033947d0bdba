"""One call to an engine."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, Literal, NotRequired, TypedDict

from backends.jsontext import Json

ToolChoice = Literal["auto", "none", "required"]

# Inside a control token in a raw prompt, it has the token spelled out as plain text. No client can know it.
AS_TEXT: Final = secrets.token_hex(8)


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
    max_context: int | None = None  # How far an engine may grow its context.
    # The rest is for the raw route.
    prompt: str | None = None  # In place of the messages.
    continues: bool = False  # The prompt extends one on which the gateway has just hung up.
    schema: Json | None = None  # The output is one JSON value of this schema, which is from `grammar_schema`.
    grammar: str | None = None  # In llguidance's Lark. The output ends as soon as it matches.
    markers: tuple[str, ...] = ()  # What may be special tokens, in the prompt or in the output.


def with_control_ids(prompt: str, ids: Mapping[str, int]) -> list[str | int]:
    """A raw prompt as the ids of its control tokens, and between them texts in which none is to be looked for."""
    controls = "|".join(map(re.escape, sorted(ids, key=len, reverse=True))) or "(?!)"
    pieces = enumerate(re.split(f"({controls})", prompt))
    return [ids[piece] if number % 2 else piece.replace(AS_TEXT, "") for number, piece in pieces if piece]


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
