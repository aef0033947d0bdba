"""Puts a model's text through the scanner and the gate, with no server."""

import json
from dataclasses import dataclass, field

from backends.events import Arguments, CallEnd, CallStart, Finish, Reasoning, Text
from backends.generation import Tool
from gateway.dialects.engine_reasoning import AnswerScanner
from gateway.dialects.syntax import built_in, unknown
from gateway.turn.gate import Gate
from gateway.turn.request import Request


@dataclass
class Read:
    content: str = ""
    reasoning: str = ""
    texts: list = field(default_factory=list)  # The name and the argument text of each finished call.
    finish: str | None = None  # None: the turn failed.
    unfinished: str | None = field(default=None, compare=False)  # The arguments of a call that never ended.

    @property
    def calls(self):
        return [(name, json.loads(text)) for name, text in self.texts]


def tool(name, required=(), **properties):
    schemas = {key: {"type": value} if isinstance(value, str) else value for key, value in properties.items()}
    return Tool(name, "", {"type": "object", "properties": schemas, "required": list(required)})


def fold(events):
    result, name = Read(), None
    for event in events:
        match event:
            case Text(text):
                result.content += text
            case Reasoning(text):
                result.reasoning += text
            case CallStart():
                assert result.unfinished is None
                name, result.unfinished = event.name, ""
            case Arguments(text):
                result.unfinished += text
            case CallEnd():
                result.texts.append((name, result.unfinished))
                result.unfinished = None
            case Finish(reason):
                result.finish = reason
    return result


def batches(pieces, tools, dialect="hermes", *, finish="stop", hold=256, in_reasoning=False, **fields):
    """`pieces`: a text, or a list of texts and events. `dialect`: a name, a syntax, or None for an unknown one."""
    syntax = built_in(dialect) if isinstance(dialect, str) else dialect or unknown()
    request = Request([], list(tools), **fields)
    scanner = AnswerScanner(syntax, request.callable_by_name, in_reasoning=in_reasoning)
    gate = Gate(request, hold=hold, max_tokens=request.max_tokens, context=None)
    for piece in [*([pieces] if isinstance(pieces, str) else pieces), Finish(finish)]:
        yield gate.feed(scanner.feed([Text(piece) if isinstance(piece, str) else piece]), saw_text=scanner.saw_text)


def read(pieces, tools, dialect="hermes", **options):
    return fold(event for batch in batches(pieces, tools, dialect, **options) for event in batch)


def split(rng, data):
    """Cuts a text or bytes at random, into pieces that are sometimes tiny and sometimes long."""
    longest, pieces, at = rng.choice((1, 3, 9, 60)), [], 0
    while at < len(data):
        pieces.append(data[at : (at := at + rng.randint(1, longest))])
    return pieces
