"""Responses and Messages both give an answer as a list of blocks, each of reasoning, of text or of one call."""

from abc import ABC, abstractmethod
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

from backends.errors import CallgateError
from backends.events import Arguments, CallEnd, CallStart, Event, Finish, Logprobs, Reasoning, Text, Usage
from backends.jsontext import Json, dumps
from gateway.apis.exchange import Exchange
from gateway.turn.counting import count_tokens, estimate_prompt, estimate_text
from gateway.turn.lineup import Lineup
from gateway.turn.request import Request
from gateway.turn.run import run


@dataclass(slots=True)
class Block:
    index: int
    kind: type[Text | Reasoning | Arguments]
    call: CallStart | None = None
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class BlockWriter(ABC):
    """Gathers the blocks, and for a stream also writes their events. It does no I/O."""

    def __init__(self, turn: Request) -> None:
        self.turn = turn
        self._blocks: list[Block] = []
        self._open: Block | None = None
        self._logprobs: list[Json] = []
        self._reported: Usage | None = None
        self._finish: Finish | None = None
        self._out: list[bytes] = []
        self._has_begun = False

    def add(self, events: list[Event]) -> bytes:
        """The stream so far, without its last events, which `ending` gives."""
        if self.turn.stream and not self._has_begun:
            self._has_begun = True
            self._write_opening()
        for event in events:
            if type(event) is Text or type(event) is Arguments or type(event) is Reasoning:
                self._extend(event)
            elif type(event) is CallStart:
                self._start(Arguments, event)
            elif type(event) is CallEnd:
                self._close()
            elif type(event) is Logprobs:
                self._logprobs += event.tokens
            elif type(event) is Usage:
                self._reported = event
            elif type(event) is Finish:
                self._finish = event
                if not self._blocks:  # Clients read the first block without looking whether there is one.
                    self._start(Text)
                self._close()
        return self._take()

    def _extend(self, event: Text | Reasoning | Arguments) -> None:
        block = self._open if self._open and self._open.kind is type(event) else self._start(type(event))
        block.pieces.append(event.text)
        block.logprobs += self._logprobs
        if self.turn.stream:
            self._write_delta(block, event.text, self._logprobs)
        self._logprobs.clear()

    def _start(self, kind: type[Text | Reasoning | Arguments], call: CallStart | None = None) -> Block:
        self._close()
        self._blocks.append(block := Block(len(self._blocks), kind, call))
        self._open = block
        if self.turn.stream:
            self._write_start(block)
        return block

    def _close(self) -> None:
        block, self._open = self._open, None
        if block and self.turn.stream:
            self._write_end(block)

    def _write_event(self, kind: str, fields: Json) -> None:
        self._out.append(b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps({"type": kind, **fields})))

    def _take(self) -> bytes:
        data = b"".join(self._out)
        self._out.clear()
        return data

    def _usage(self) -> Usage:
        """Agents compact their history by it, so an estimate serves them better than nothing."""
        usage = self._reported or Usage(0, estimate_text(sum(len(block.text) for block in self._blocks)))
        usage.prompt = usage.prompt or estimate_prompt(self.turn)
        return usage

    @abstractmethod
    def _write_opening(self) -> None: ...

    @abstractmethod
    def _write_start(self, block: Block) -> None: ...

    @abstractmethod
    def _write_delta(self, block: Block, text: str, logprobs: list[Json]) -> None: ...

    @abstractmethod
    def _write_end(self, block: Block) -> None: ...

    @abstractmethod
    def heartbeat(self) -> bytes: ...

    @abstractmethod
    def failure(self, error: CallgateError) -> bytes: ...

    @abstractmethod
    def ending(self) -> bytes: ...

    @abstractmethod
    def body(self) -> Json: ...


async def write_turn(exchange: Exchange, lineup: Lineup, writer: BlockWriter) -> None:
    exchange.watch(writer if writer.turn.stream else None)
    work = partial(run, writer.turn, report=exchange.report)
    async with aclosing(lineup.serve(work, exchange.report, streams=writer.turn.stream)) as batches:
        async for events in batches:
            if data := writer.add(events):
                await exchange.stream(data)


async def end_turn(exchange: Exchange, writer: BlockWriter) -> None:
    if writer.turn.stream:
        await exchange.stream(writer.ending(), last=True)
    else:
        await exchange.answer(dumps(writer.body()))


async def answer_count(exchange: Exchange, lineup: Lineup, turn: Request, fields: Json) -> None:
    exchange.watch(None)
    work = partial(count_tokens, turn, report=exchange.report)
    exact = sum([batch[0] async for batch in lineup.serve(work, exchange.report, streams=False)])
    exchange.add_header(b"x-callgate-count", b"exact" if exact else b"estimate")
    await exchange.answer(dumps(fields | {"input_tokens": exact or estimate_prompt(turn)}))
