"""What a codec fills in, and how a body can end."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from backends.events import Repair
from backends.generation import Tool
from gateway.dialects.dialect import Form

_UNDECLARED = Tool("", "", {})


class End(Enum):
    CLOSED = auto()
    OPEN = auto()  # Only closers are missing.
    TORN = auto()  # The output ended inside a value or a key.
    BROKEN = auto()


@dataclass(frozen=True, slots=True)
class Body:
    """Where in the output a call's body starts: after its openers and its head."""

    form: Form
    at: int


class Draft:
    """Text that may be a call. Until it is claimed, the scanner can still try another reading."""

    def __init__(self, tools: Mapping[str, Tool], *, marked: bool = False, skipping: bool = False) -> None:
        self.tools = tools
        self.marked = marked  # A marker has shown that a call is meant.
        self.skipping = skipping  # It is no call, and is read only so that nothing in its values is taken for one.
        self.name: str | None = None
        self.tool: Tool | None = None
        self.arguments: list[str] = []
        self.repairs: set[Repair] = set()
        self.body: Body | None = None

    @property
    def is_possible(self) -> bool:
        return self.skipping or self.name in self.tools

    def claim(self) -> Tool:
        self.tool = self.tools.get(self.name or "", _UNDECLARED)
        return self.tool
