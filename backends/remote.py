"""What the engines that are reached over HTTP have in common."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator
from typing import ClassVar

import httpx

from backends.backend import Backend, Info, RelayRoute
from backends.chat_reader import finish_reason
from backends.errors import BackendUnavailableError, CallgateError
from backends.generation import Generation
from backends.jsontext import Json
from backends.wire import Address, Reader, Wire

_RECHECK_WAIT = 1.0  # Some servers answer nothing else while they generate.


class RemoteBackend(Backend[Info]):
    api_root: ClassVar[str] = "/v1"  # Where its OpenAI-shaped routes lie below its url.
    health_route: ClassVar[str] = "/health"
    reuses_streams: ClassVar[bool] = True
    recheck_seconds: ClassVar[float] = 0.1  # No engine restarts that fast.

    def __init__(self, name: str, address: Address, transport: httpx.AsyncBaseTransport) -> None:
        super().__init__(name)
        self._wire = Wire(name, address, transport)
        self._wire.on_unreachable = self._described.clear  # It may come back with another model.
        self._identities: dict[str, object] = {}
        self._checks: dict[str, asyncio.Task[bool]] = {}
        self._checked: dict[str, float] = {}

    async def has_changed(self, model: str) -> bool:
        check = self._checks.get(model)
        if check is None or check.done():
            if check and time.monotonic() < self._checked[model] + self.recheck_seconds:
                return False
            self._checks[model] = check = asyncio.create_task(self._recheck(model))
        return await asyncio.shield(check)  # Other requests wait for it too.

    async def _recheck(self, model: str) -> bool:
        try:
            identity = await asyncio.wait_for(self._identity(model), _RECHECK_WAIT)
        except (CallgateError, TimeoutError):  # If it is down, the request itself finds that out.
            return False
        finally:
            self._checked[model] = time.monotonic()
        known, self._identities[model] = self._identities.get(model), identity
        if identity != known:
            self._described.pop(model, None)
        return known not in (None, identity)

    @abstractmethod
    async def _identity(self, model: str) -> object:
        """Something that is cheap to ask for, and that changes with the model."""

    async def models(self) -> list[str]:
        return [entry["id"] for entry in await self._model_entries()]

    async def check(self) -> None:
        await self._wire.fetch(self.health_route)

    def relay(self, route: RelayRoute, body: Json) -> AsyncGenerator[list[Json]]:
        reader = RelayReader(streamed=bool(body.get("stream")))
        return self._wire.exchange(f"{self.api_root}/{route}", body, reader, reuse=self._reuses(body))

    def ask_directly(self, body: Json) -> AsyncGenerator[list[Json]]:
        """Yields the answer of its own Chat Completions, as a client would get it without the gateway."""
        return self._wire.exchange(f"{self.api_root}/chat/completions", body, _UntouchedReader(), reuse=False)

    async def close(self) -> None:
        """The connection pool is shared, and closed by its owner."""

    def _reuses(self, body: Json) -> bool:
        return self.reuses_streams or not body.get("stream")

    async def _model_entries(self) -> list[Json]:
        entries = (await self._wire.fetch(f"{self.api_root}/models")).get("data")
        return [entry for entry in entries or () if isinstance(entry, dict) and isinstance(entry.get("id"), str)]

    def _not_that_engine(self, engine: str, route: str) -> BackendUnavailableError:
        return BackendUnavailableError(f"Backend '{self.name}' has no {route}, so check that it is {engine}.")


class RelayReader(Reader[Json]):
    max_unread_mb = 256  # A batch of embeddings is large.

    def __init__(self, *, streamed: bool) -> None:
        super().__init__()
        self._streamed = streamed
        self._running: set[int] = set()
        self._ended = False

    def read(self, record: Json) -> None:
        for choice in record.get("choices") or ():
            if choice.get("finish_reason"):
                choice["finish_reason"] = finish_reason(choice["finish_reason"])
                self._running.discard(choice.get("index"))
                self._ended = not self._running
            else:
                choice["finish_reason"] = None
                self._running.add(choice.get("index"))
                self._ended = False
        self.batch.append(record)
        self.done = not self._streamed

    def close(self) -> None:
        # Not while reading: with several prompts, the next choice may begin long after this one has finished.
        self.finished = self._ended
        super().close()


class _UntouchedReader(Reader[Json]):
    def read(self, record: Json) -> None:
        self.batch.append(record)

    def close(self) -> None:
        """How it ends is for the caller to judge."""


def chat_body(generation: Generation) -> Json:
    """A Chat Completions request as OpenAI defines it."""
    body: Json = {**generation.options, "model": generation.model, "messages": generation.messages}
    body["stream"] = generation.stream
    if generation.stream:
        body["stream_options"] = {"include_usage": True}
    if generation.tools:
        body["tools"] = [tool.as_openai() for tool in generation.tools]
        named = {"type": "function", "function": {"name": generation.named_tool}}
        body["tool_choice"] = named if generation.named_tool else generation.tool_choice
        if generation.parallel_calls is not None:
            body["parallel_tool_calls"] = generation.parallel_calls
    if generation.response_format:
        body["response_format"] = generation.response_format
    if generation.max_tokens is not None:
        body["max_tokens"] = generation.max_tokens  # Every engine reads this name; few read its successor.
    if generation.stop:
        body["stop"] = list(generation.stop)
    if generation.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": generation.logprobs}
    return body
