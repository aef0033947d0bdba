"""Has a template write turns with known values, and cuts out the part that the model itself would write."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final

from backends.generation import Message, Tool
from backends.jsontext import Json, dumps_text
from gateway.dialects.learning.cuts import TAG, shared_end, shared_start
from gateway.dialects.learning.sources import Source

QUESTION, THOUGHT, ANSWER = "Probequestion", "Probethought", "Probeanswer"
KEYS: Final = ("alphakey", "betakey")  # In order, since some templates sort them.
VALUES: Final = ("alphavalue", "betavalue")
NUMBERS: Final = (7319, 4582)
AWKWARD: Final = 'one "two" <three> & {four}\nfive\\six'
IDS: Final = ("probeidaa", "probeidbb", "probeidcc")  # Mistral's templates demand nine characters.


def _tool(name: str, *schemas: Json) -> Tool:
    properties = {key: schema | {"description": "A value."} for key, schema in zip(KEYS, schemas, strict=False)}
    return Tool(name, "A probe.", {"type": "object", "properties": properties, "required": list(properties)})


_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_FLAG = {
    "type": "object",
    "properties": {"gammakey": {"type": "boolean", "description": "A value."}},
    "additionalProperties": {"type": "boolean"},  # Command R's template fails on an object without it.
}
WORDS: Final = _tool("probe_words", _STRING, _STRING)
COUNTS: Final = _tool("probe_counts", _INTEGER, _INTEGER)
MIXES: Final = _tool("probe_mixes", _STRING, _INTEGER)
NESTS: Final = _tool("probe_nests", {"type": "array", "items": _STRING}, _FLAG)
NOTHING: Final = _tool("probe_nothing")
TOOLS: Final = [WORDS, COUNTS, MIXES, NESTS, NOTHING]

Call = tuple[str, Json]


def _call(tool: Tool, *values: object) -> Call:
    return tool.name, dict(zip(KEYS, values, strict=False))


ASKED: Message = {"role": "user", "content": QUESTION}
_CALLS: dict[str, list[Call]] = {
    "plain": [_call(WORDS, *VALUES)],
    "typed": [_call(COUNTS, *NUMBERS)],
    "mixed": [_call(MIXES, VALUES[0], NUMBERS[1])],
    "empty": [_call(NOTHING)],
    "awkward": [_call(WORDS, AWKWARD, VALUES[1])],
    "padded": [_call(WORDS, f"\n {VALUES[0]} \n", VALUES[1])],
    "nested": [_call(NESTS, list(VALUES), {"gammakey": True})],
    "several": [_call(WORDS, *VALUES), _call(WORDS, *VALUES), _call(NOTHING)],
}


@dataclass(frozen=True)
class Specimen:
    """A text, and what a reader has to make of it."""

    text: str
    calls: tuple[Call, ...] = ()
    content: str = ""
    reasoning: str = ""
    opened_by: str = ""  # The end of the prompt, if the text continues it.


class Specimens:
    def __init__(self, source: Source) -> None:
        self.source = next((styled for styled in source.styles() if _shows_calls(styled)), source)

    @cached_property
    def instructions(self) -> str:
        """A whole prompt that lists the tools. Empty if the template has no place for them."""
        conversations: list[list[Message]] = [[ASKED], [{"role": "system", "content": "Help."}, ASKED]]
        prompts = (self.source.render(messages, TOOLS) for messages in conversations)
        return next((prompt for prompt in prompts if NESTS.name in prompt), "")

    @cached_property
    def prompt(self) -> str:
        """From the user's last word to where the model starts."""
        return self.prompt_of(self.source)

    def prompt_of(self, source: Source) -> str:
        return _after_question(source, [])

    def turn(self, *messages: Message) -> str:
        return _after_question(self.source, list(messages))

    @cached_property
    def around_answer(self) -> tuple[str, str]:
        head, found, ending = self.turn({"role": "assistant", "content": ANSWER}).partition(ANSWER)
        return (head, ending) if found else ("", "")

    @cached_property
    def calls(self) -> dict[str, Specimen]:
        """Only those that the template writes whole: many refuse a second call, or leave it out."""
        found: dict[str, Specimen] = {}
        for kind, calls in _CALLS.items():
            text, opened_by = self.written(self.turn(calling(calls)))
            if calls[-1][0] in text and calls[0][0] in text:
                found[kind] = Specimen(text, tuple(calls), opened_by=opened_by)
            elif kind == "plain":
                break
        return found

    def written(self, turn: str) -> tuple[str, str]:
        """The model's own part of a turn, and the prompt if that part directly continues it."""
        head, ending = self.around_answer
        prompt = self.prompt.rstrip()
        continues = turn.startswith(prompt)
        text = turn[len(prompt) if continues else max(shared_start(turn, prompt), shared_start(turn, head)) :]
        end = shared_end(text, ending)
        end = next((tag.end() for tag in TAG.finditer(text) if tag.start() < end < tag.end()), end)
        return text[:end], prompt if continues else ""


def calling(calls: list[Call]) -> Message:
    return {
        "role": "assistant",
        "content": "",
        "tool_calls": [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": dumps_text(arguments)}}
            for call_id, (name, arguments) in zip(IDS, calls, strict=False)
        ],
    }


def _after_question(source: Source, messages: list[Message]) -> str:
    return source.render([ASKED, *messages], TOOLS).partition(QUESTION)[2]


def _shows_calls(source: Source) -> bool:
    prompt, turn = _after_question(source, []), _after_question(source, [calling(_CALLS["plain"])])
    return VALUES[1] in turn and WORDS.name in turn[shared_start(turn, prompt) :]
