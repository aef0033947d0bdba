"""Takes TGI's wrapper, `{"function": {"_name": NAME, ...arguments}}`, off a call while it streams."""

from collections.abc import Collection, Sequence

from backends.errors import BackendError
from backends.events import Arguments, CallEnd, CallStart, Event, Text, append_text
from backends.generation import Tool
from backends.lexer import CLOSE, COMMA, KEY, STRING_END, STRING_PART, Lexer, StringDecoder, key_of

# TGI's own tools, by which a model declines to call any, and the argument that holds its answer.
PROSE_TOOLS = {"no_tool": "content", "notify_error": "error"}
_MEMBER_DEPTH = 2


def tool_for_keys(keys: Collection[str], tools: Sequence[Tool]) -> str:
    """Names a call for the versions up to 2.0.0, which lose the name."""
    fitting = [tool for tool in tools if len(tools) == 1 or tool.required <= set(keys) <= tool.properties.keys()]
    if len(fitting) != 1:
        raise BackendError(
            "this version does not say which tool was called, and the arguments do not tell. Use tool_mode: auto"
        )
    return fitting[0].name


class Unwrapper:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._lexer, self._strings = Lexer(), StringDecoder()
        self._name: str | None = None
        self._name_parts: list[str] = []
        self._keys: list[str] = []
        self._key = ""
        self._arguments = ["{"]  # Held while the name is unknown: sorted keys can put it last.
        self._is_prose = self._closed = False

    def feed(self, fragment: str, out: list[Event]) -> None:
        if self._closed:  # The wrapper's own brace and the end-of-turn token remain.
            return
        for kind, text, depth in self._lexer.feed(fragment):
            if depth < _MEMBER_DEPTH:
                if kind is CLOSE:
                    self._close(out)
                    return
            elif kind is KEY and depth == _MEMBER_DEPTH:
                self._key = key_of(text)
                if self._key != "_name":
                    self._arguments.append("," + text if self._keys else text)
                    self._keys.append(self._key)
            elif kind is COMMA and depth == _MEMBER_DEPTH:
                continue
            elif self._key == "_name":
                self._name_parts.append(self._strings.decode(kind, text))
                if kind is STRING_END:
                    self._start("".join(self._name_parts), out)
            elif not self._is_prose:
                self._arguments.append(text)
            elif kind in (STRING_PART, STRING_END):
                append_text(out, Text, self._strings.decode(kind, text))
        self._pass_arguments(out)
        if self._lexer.failed:
            raise BackendError("it wrote a call that is not JSON")

    def close(self, cut_off: bool, out: list[Event]) -> None:
        if self._closed:
            return
        if not cut_off:
            raise BackendError("its answer ended inside a call")
        if self._name and not self._is_prose:
            out.append(CallEnd(closed=False))

    def _start(self, name: str, out: list[Event]) -> None:
        self._name = name
        self._is_prose = name in PROSE_TOOLS and all(tool.name != name for tool in self._tools)
        if not self._is_prose:
            out.append(CallStart(name))

    def _pass_arguments(self, out: list[Event]) -> None:
        if self._name is not None and not self._is_prose:
            append_text(out, Arguments, "".join(self._arguments))
            self._arguments.clear()

    def _close(self, out: list[Event]) -> None:
        self._closed = True
        if self._name is None:
            self._start(tool_for_keys(self._keys, self._tools), out)
        self._arguments.append("}")
        self._pass_arguments(out)
        if not self._is_prose:
            out.append(CallEnd())
