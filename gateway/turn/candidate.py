"""What may become a call, while the gate reads it."""

from backends.events import CallEnd, Repair
from backends.generation import Tool
from backends.jsontext import dumps_text, loads_exact
from gateway.dialects.arguments import ArgumentsText, TypedWriter
from gateway.dialects.shapes import Shape


class Candidate:
    def __init__(self, name: str, tool: Tool | None, *, from_text: bool) -> None:
        self.name, self.tool, self.from_text = name, tool, from_text
        self.released = False
        self.end: CallEnd | None = None
        self.size = 0  # Of the repaired arguments so far.
        self._written: list[str] = []
        self._repaired: list[str] = []
        self._taken, self._withheld = 0, ""
        self._lacked_closer = False
        self._text = ArgumentsText()
        self._writer = TypedWriter(Shape(tool.parameters if tool else {}))

    def add(self, text: str) -> None:
        self._written.append(text)
        if self.tool and not self._text.failed:
            self._repair(text)

    def _repair(self, text: str) -> None:
        pieces: list[str] = []
        self._writer.write(self._text.feed(text), pieces)
        self._repaired.append(piece := "".join(pieces))
        self.size += len(piece)

    def take(self, *, final: bool = False) -> str:
        """The arguments not taken before. The last brace is the sign that a call is whole, so it waits for `final`."""
        text = self._withheld + "".join(self._repaired[self._taken :])
        self._taken = len(self._repaired)
        if self.size and not (self._writer.depth or final):
            text, self._withheld = text[:-1], "}"
        return text

    def complete(self) -> bool:
        """Adds what a call may lack without changing its meaning. False if it is no call."""
        assert self.end
        text, tool = self._text, self.tool
        if tool is None or text.failed or not self.end.readable:
            return False
        if text.done:
            return True
        # Without its closer, only the schema can show that no argument is missing.
        if not self.end.closed and not tool.required <= set(self._writer.keys):
            return False
        if text.is_blank:
            self._repair("{}")
        elif text.lexer.after_value and text.lexer.depth == 1:
            self._lacked_closer = True
            self._repair("}")
        elif "".join(self._written).strip() in ("null", "None"):
            self._repair(" ")
        return text.done

    def has_arguments_of(self, other: "Candidate") -> bool:
        return bool(loads_exact(self.arguments) == loads_exact(other.arguments))

    @property
    def arguments(self) -> str:
        return "".join(self._repaired)

    @property
    def repairs(self) -> set[Repair]:
        assert self.end
        kinds = self._text.repairs | self.end.repairs
        if self._lacked_closer or not self.end.closed:
            kinds.add("closer")
        if self._writer.has_converted:
            kinds.add("type")
        return kinds

    def as_text(self) -> str:
        """What the model wrote, or the nearest thing to it if the engine has parsed that away."""
        if self.end and self.end.source is not None:
            return self.end.source
        return f'{{"name": {dumps_text(self.name)}, "arguments": {"".join(self._written) or "{}"}}}'
