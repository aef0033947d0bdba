"""Takes the requests of one model through the worker thread together, a pass each."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from backends.events import Event
from backends.generation import Generation

if TYPE_CHECKING:
    from backends.transformers.decoding import Steps
    from backends.transformers.engine import Engine

_ALWAYS_RUNNING, _MAX_RUNNING = 4, 32
_USUAL_ANSWER = 2048  # Tokens.
_CHARACTERS_IN_TOKEN = 3
_REGROUP_SECONDS = 0.001


class _Places:
    """First come, first served. Each request holds a cache, so more than a few run only while theirs are small."""

    def __init__(self, tokens: int) -> None:
        self._tokens, self._held = tokens, list[int]()
        self.waiting = 0
        self._line, self._freed = asyncio.Lock(), asyncio.Event()

    def fits(self, tokens: int) -> bool:
        return len(self._held) < (_MAX_RUNNING if sum(self._held) + tokens <= self._tokens else _ALWAYS_RUNNING)

    @asynccontextmanager
    async def take(self, tokens: int) -> AsyncIterator[None]:
        self.waiting += 1
        try:
            async with self._line:
                while not self.fits(tokens):
                    self._freed.clear()
                    await self._freed.wait()
        finally:
            self.waiting -= 1
        self._held.append(tokens)
        try:
            yield
        finally:
            self._held.remove(tokens)
            self._freed.set()


class Rounds:
    def __init__(self, engine: "Engine", worker: Executor) -> None:
        self._engine, self._worker = engine, worker
        # A continuation has places of its own: behind the queue, its cache would be evicted.
        self._places = {continues: _Places(engine.packed_tokens) for continues in (False, True)}
        self._asked: dict[Steps, asyncio.Future[list[Event] | None]] = {}
        self._running: asyncio.Task[None] | None = None

    def would_wait_behind(self, generation: Generation, others: int) -> bool:
        places = self._places[generation.continues]
        return places.waiting >= others and (places.waiting > 0 or not places.fits(_expected_tokens(generation)))

    @asynccontextmanager
    async def admit(self, generation: Generation) -> AsyncIterator["Steps"]:
        async with self._places[generation.continues].take(_expected_tokens(generation)):
            steps = self._engine.generate(generation)
            try:
                yield steps
            finally:
                self._asked.pop(steps, None)
                self._worker.submit(steps.close)  # After the round that may still be running.

    async def step(self, steps: "Steps") -> list[Event] | None:
        """The events of its next pass, or None after its last."""
        self._asked[steps] = asyncio.get_running_loop().create_future()
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())
        return await self._asked[steps]

    async def _run(self) -> None:
        while self._asked:
            asked, self._asked = self._asked, {}
            outcomes = await asyncio.wrap_future(self._worker.submit(self._engine.advance, list(asked)))
            for future, outcome in zip(asked.values(), outcomes, strict=True):
                if future.done():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
            if len(asked) + len(self._asked) > 1:  # Or those just served would miss the next round.
                await asyncio.sleep(_REGROUP_SECONDS)


def _expected_tokens(generation: Generation) -> int:
    answer = min(generation.max_tokens or _USUAL_ANSWER, _USUAL_ANSWER)
    return len(generation.prompt or "") // _CHARACTERS_IN_TOKEN + answer
