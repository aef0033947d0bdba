"""What can render a conversation as a model would see it: a Jinja template, or an engine that keeps its own."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from backends.generation import Message, Tool
from backends.jsontext import Json, dumps, loads
from gateway.prompts.history import STYLES, HistoryStyle
from gateway.prompts.template import ChatTemplate, TemplateError

_LITERAL = re.compile(r"""["'](<[^<>\s"']+>|\[[^\[\]\s"']+\])["']""")
_SOME_TOOL = Tool("some_tool", "A tool.", {"type": "object", "properties": {}})
_SOME_CALL: list[Message] = [
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "somecall1", "type": "function", "function": {"name": "some_tool", "arguments": "{}"}}],
    },
    {"role": "tool", "content": "Done.", "tool_call_id": "somecall1", "name": "some_tool"},
]


class Source(ABC):
    style = STYLES[0]

    @abstractmethod
    def render(self, messages: list[Message], tools: list[Tool]) -> str:
        """Empty if it cannot. Unless the last message is the model's, the text ends where the model is to write."""

    def styles(self) -> Iterator["Source"]:
        yield self

    def with_reasoning(self, wanted: bool) -> "Source":
        return self

    def quoted_markers(self) -> list[str]:
        """The markers that the template's own code looks for or writes."""
        return []

    def may_write(self, text: str) -> bool:
        return True


class EngineSource(Source):
    def __init__(self, render: Callable[[list[Message], list[Tool]], str | None]) -> None:
        self._render = render
        self._rendered: dict[bytes, str] = {}  # Each costs a request, and the probe asks for some several times.

    def render(self, messages: list[Message], tools: list[Tool]) -> str:
        key = dumps([messages, tools])
        if key not in self._rendered:
            self._rendered[key] = self._render(messages, tools) or ""
        return self._rendered[key]


class TemplateSource(Source):
    def __init__(self, template: ChatTemplate, variables: Json, style: HistoryStyle = STYLES[0]) -> None:
        self._template, self._variables, self.style = template, variables, style

    def render(self, messages: list[Message], tools: list[Tool]) -> str:
        try:
            return self._render(messages, tools, open_turn=messages[-1]["role"] != "assistant")
        except TemplateError:
            return ""

    def styles(self) -> Iterator[Source]:
        return (TemplateSource(self._template, self._variables, style) for style in STYLES)

    def with_reasoning(self, wanted: bool) -> Source:
        switches = {"enable_thinking": wanted, "thinking": wanted}
        return TemplateSource(self._template, self._variables | switches, self.style)

    def quoted_markers(self) -> list[str]:
        return list(dict.fromkeys(_LITERAL.findall(self._template.source)))

    def may_write(self, text: str) -> bool:
        return text in self._template.source

    def prompt(self, messages: list[Message], tools: list[Tool]) -> str:
        return self._render(messages, tools, open_turn=True)

    def prompt_ending(self, messages: list[Message], *, has_tools: bool) -> str:
        """A prompt that ends as the conversation's would, at a cost that does not grow with the history."""
        user = next((message for message in reversed(messages) if message["role"] == "user"), None)
        short: list[Message] = [{"role": "user", "content": _text(user) if user else "Hello."}]
        tools = [_SOME_TOOL] if has_tools else []
        system: list[Message] = [{"role": "system", "content": _text(m)} for m in messages[:1] if m["role"] == "system"]
        full = [*system, *short, *(_SOME_CALL if messages[-1]["role"] == "tool" else ())]
        return self.render(full, tools) or self._render(short, tools, open_turn=True)

    def _render(self, messages: list[Message], tools: list[Tool], *, open_turn: bool) -> str:
        # Copies, since a template may change what it is given.
        listed = loads(dumps([{"type": "function", "function": tool.as_function()} for tool in tools]))
        return self._template.render(self.style.shape(messages), listed, self._variables, open_turn=open_turn)


def _text(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
