"""What a generation produces, free of any wire format.

Events travel in batches, one for each read from the engine. Calls never overlap: each is a `CallStart`, any number
of `Arguments` and a `CallEnd`. A generation that does not fail ends with `Finish`, after its `Usage`. On the raw route,
where the gateway often hangs up, every batch starts with the `Usage` so far.
"""

from dataclasses import dataclass
from typing import Literal

from backends.jsontext import Json

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]
Repair = Literal["syntax", "encoding", "closer", "type"]
NATURAL_ENDS: frozenset[FinishReason] = frozenset({"stop", "tool_calls"})  # The model stopped, and was not cut off.


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Reasoning:
    text: str


@dataclass(slots=True)
class Logprobs:
    """The tokens behind the events that follow, in OpenAI's form."""

    tokens: list[Json]


@dataclass(slots=True)
class CallStart:
    name: str
    id: str = ""  # Given by the gate; engines' ids are not unique.
    from_text: bool = False  # Read from the model's text, not sent as a call by the engine.
    enforced: bool = False  # A grammar holds its arguments to all of their schema.


@dataclass(slots=True)
class Arguments:
    text: str


@dataclass(slots=True)
class CallEnd:
    closed: bool = True  # False: the output ended before the call did.
    readable: bool = True
    source: str | None = None  # What the model wrote, if the call was read from its text.
    repairs: frozenset[Repair] = frozenset()  # What reading it from there has taken.


@dataclass(slots=True)
class Usage:
    prompt: int  # 0 while it is unknown.
    completion: int
    cached: int | None = None
    reasoning: int | None = None


@dataclass(slots=True)
class Finish:
    reason: FinishReason
    by_grammar: bool = False  # Not the model has ended, but what `Generation.grammar` describes.
    stop: str | None = None  # The client's stop string that the gate has found.


Event = Text | Reasoning | Logprobs | CallStart | Arguments | CallEnd | Usage | Finish


def append_text(batch: list[Event], kind: type[Text | Reasoning | Arguments], text: str) -> None:
    """Adds text to a batch, joining neighbours so that later stages work per read and not per token."""
    if not text:
        return
    if batch and type(last := batch[-1]) is kind:
        last.text += text
    else:
        batch.append(kind(text))


def logprob_entry(token: Json) -> Json:
    """Completes an engine's entry to OpenAI's form."""

    def bare(entry: Json) -> Json:
        text, logprob = entry.get("token") or "", entry.get("logprob")
        return {
            "token": text,
            "logprob": -9999.0 if logprob is None else max(logprob, -9999.0),  # OpenAI's floor; JSON has no -inf.
            "bytes": entry.get("bytes") or list(text.encode(errors="replace")),
        }

    return bare(token) | {"top_logprobs": [bare(entry) for entry in token.get("top_logprobs") or ()]}
