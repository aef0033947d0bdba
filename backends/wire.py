"""HTTP to one engine: requests, timeouts, and what a broken exchange means."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, Generic, TypeVar, cast

import aiohttp
import httpx

from backends.deadline import Deadline
from backends.errors import BackendError, BackendTimeoutError, BackendUnavailableError, CallgateError, engine_error
from backends.framing import DONE, EventFramer, Framer
from backends.jsontext import Json, dumps, loads

Item = TypeVar("Item")

NO_SUCH_ROUTE: Final = (404, 405, 501)
TRACING: Final = ContextVar[dict[str, str]]("tracing")  # Headers of the request that is being served.
REHEARSING: Final = ContextVar("rehearsing", default=False)  # No generation is sent, but raised.
_USAGE_WAIT = 2.0  # Usage follows the finish reason at once or not at all.
_CLOSE_WAIT = 0.05  # Reading on to the end of the body keeps the connection reusable.
_DISCOVERY_WAIT = 30.0
_MAX_ERROR_BYTES = 1 << 20
_MAX_DESCRIPTION_BYTES = 128 << 20  # Ollama sends its whole vocabulary.
_SHORTEST_SECRET = 8  # Shorter keys are words such as `ollama`, which errors need.
_BROKEN = (httpx.TransportError, aiohttp.ClientError, aiohttp.http.HttpProcessingError)


@dataclass(frozen=True)
class Address:
    url: str
    api_key: str | None = None
    connect_timeout: float = 10
    first_token_timeout: float = 600
    silence_timeout: float = 300
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Rehearsal(Exception):  # noqa: N818
    url: str
    body: Json


class Reader(ABC, Generic[Item]):
    """Turns the records of one answer into items. It does no I/O."""

    framer: type[Framer] = EventFramer
    max_unread_mb = 32  # A whole answer is one record.

    def __init__(self) -> None:
        self.batch: list[Item] = []
        self.finished = False  # The engine has said why it stopped.
        self.done = False  # The engine has said that nothing follows.

    @abstractmethod
    def read(self, record: Json) -> None: ...

    def refuse(self, payload: Any, status: int | None = None) -> None:
        """Handles an error, whether a status or a record."""
        raise engine_error(payload, status)

    def close(self) -> None:
        if not (self.finished or self.done):
            raise BackendError("its answer ended without a finish reason")

    def take(self) -> list[Item]:
        batch, self.batch = self.batch, []
        return batch


class Wire:
    def __init__(self, name: str, address: Address, transport: httpx.AsyncBaseTransport) -> None:
        self._name, self._address, self._transport = name, address, transport
        self._urls: dict[str, httpx.URL] = {}
        self.on_unreachable: Callable[[], None] = lambda: None

    @cached_property
    def _headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "callgate"}
        return (
            headers
            | ({"authorization": f"Bearer {self._address.api_key}"} if self._address.api_key else {})
            | self._address.headers
        )

    async def fetch(self, path: str, body: Json | None = None, *, patient: bool = False) -> Json:
        """One small object. It is empty if the engine has no such route."""
        payload = await self._fetch(path, body, patient=patient)
        return payload if isinstance(payload, dict) else {}

    async def fetch_list(self, path: str, body: Json | None = None) -> list[Json]:
        payload = await self._fetch(path, body, patient=True)
        return [item for item in payload if isinstance(item, dict)] if isinstance(payload, list) else []

    async def _fetch(self, path: str, body: Json | None, *, patient: bool) -> Any:
        seconds = self._address.first_token_timeout if patient else _DISCOVERY_WAIT
        try:
            async with asyncio.timeout(min(seconds, self._address.first_token_timeout)):
                response = await self._send(path, body)
                payload = await _payload(response, _MAX_DESCRIPTION_BYTES)
        except (*_BROKEN, TimeoutError) as error:
            raise self._named(self._unreachable(error)) from None
        if response.status_code not in (200, *NO_SUCH_ROUTE):
            raise self._named(engine_error(payload, response.status_code))
        return payload if response.status_code == 200 else None

    async def exchange(
        self, path: str, body: Json, reader: Reader[Item], *, reuse: bool = True
    ) -> AsyncGenerator[list[Item]]:
        """Yields what the reader makes of each read. Closing the generator hangs up."""
        if REHEARSING.get():
            raise Rehearsal(self._address.url + path, body)
        deadline = Deadline(self._address.first_token_timeout)
        response = chunks = None
        failure: CallgateError | None = None
        try:
            with deadline:
                response = await self._send(path, body, reuse=reuse)
                if response.status_code != 200:
                    reader.refuse(await _payload(response, _MAX_ERROR_BYTES), response.status_code)
            framer, patience = reader.framer(), self._address.first_token_timeout
            if not response.is_closed:
                chunks = cast(AsyncGenerator[bytes], aiter(cast(httpx.AsyncByteStream, response.stream)))
            unread = 0  # Bytes that have given no item yet: a line without an end, or a call without a name.
            while chunks:
                with deadline:
                    chunk = await anext(chunks, None)
                progressed = _advance(framer, chunk, reader)
                if chunk is None:
                    break
                if reader.batch and not reader.done:
                    patience, unread = self._address.silence_timeout, 0
                    yield reader.take()
                elif (unread := unread + len(chunk)) > reader.max_unread_mb << 20:
                    raise BackendError(f"it sent a line or a record of more than {reader.max_unread_mb} MB")
                if progressed:  # Comments do not count: a stalled engine may well go on sending them.
                    deadline.reset(_CLOSE_WAIT if reader.done else _USAGE_WAIT if reader.finished else patience)
        except TimeoutError:
            failure = BackendTimeoutError(f"it sent nothing for {deadline.seconds:g} s")
        except _BROKEN as error:
            self.on_unreachable()
            failure = BackendError("its connection broke mid-answer") if response else self._unreachable(error)
        except CallgateError as error:
            reader.finished = reader.done = False
            error.retry_after = response.headers.get("retry-after") if response else None
            failure = error
        finally:
            deadline.close()
            if chunks:
                await chunks.aclose()
            if response:
                await response.aclose()
        try:
            if failure and not (reader.finished or reader.done):
                raise failure
            reader.close()
        except CallgateError as error:
            if reader.batch:
                yield reader.take()
            raise self._named(error) from None
        yield reader.take()

    async def _send(self, path: str, body: Json | None, *, reuse: bool = True) -> httpx.Response:
        if path not in self._urls:
            self._urls[path] = httpx.URL(self._address.url + path)
        # Given as a stream, so that httpx does not work out the headers that aiohttp sets anyway.
        request = httpx.Request(
            "GET" if body is None else "POST",
            self._urls[path],
            headers=TRACING.get({}) | self._headers | ({} if reuse else {"connection": "close"}),
            stream=httpx.ByteStream(b"" if body is None else dumps(body)),
            extensions={"timeout": {"connect": self._address.connect_timeout}},
        )
        request.read()
        return await self._transport.handle_async_request(request)

    def _unreachable(self, error: Exception) -> BackendUnavailableError:
        self.on_unreachable()
        cause = re.sub(r"Cannot connect to host .*? \[(.*)\]", r"\1", str(error))  # Without aiohttp's objects.
        return BackendUnavailableError(f"it cannot be reached at {self._address.url} ({cause or 'no answer'})")

    def _named(self, error: CallgateError) -> CallgateError:
        for secret in (self._address.api_key or "", *(v.rpartition(" ")[2] for v in self._address.headers.values())):
            if len(secret) >= _SHORTEST_SECRET:  # Some engines quote the key that they refuse.
                error.message = error.message.replace(secret, "[secret]")
        error.message = f"Backend '{self._name}': {error.message}"
        return error


def _advance(framer: Framer, chunk: bytes | None, reader: Reader[Item]) -> bool:
    """Gives the reader the records that a chunk, or the end of the body, completes."""
    records: list[Any] = []
    try:
        framer.close(records) if chunk is None else framer.feed(chunk, records)
    finally:  # What came before a broken record counts, however the bytes were split.
        for record in records:
            if reader.done:
                break
            if record is DONE:
                reader.done = True
                continue
            try:
                if record.get("error") or record.get("object") == "error":
                    reader.refuse(record)
                else:
                    reader.read(record)
            except (AttributeError, KeyError, TypeError, ValueError):
                raise BackendError(f"its answer has an unknown shape: {dumps(record)[:200]!r}") from None
    return bool(records)


async def _payload(response: httpx.Response, limit: int) -> Any:
    body = bytearray()
    try:
        async for chunk in cast(httpx.AsyncByteStream, response.stream):
            body += chunk
            if len(body) > limit:
                break
    finally:
        await response.aclose()
    try:
        return loads(bytes(body))
    except ValueError:
        return body.decode(errors="replace")
