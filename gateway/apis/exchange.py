"""One HTTP request and its answer, on plain ASGI: a framework's response would commit its status too early, and would
not notice a client that leaves before the first byte."""

import asyncio
import logging
import re
import secrets
import time
import traceback
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Final, Protocol
from urllib.parse import quote

from starlette.types import Receive, Scope, Send

from backends.errors import CallgateError, InvalidRequestError
from backends.jsontext import NestingError
from gateway.apis.errors import anthropic_error, error_event, openai_error
from gateway.metrics import Metrics
from gateway.site import Site
from gateway.turn.lineup import Lineup
from gateway.turn.report import Report

logger = logging.getLogger("callgate")

CLIENT_LEFT: Final = 499  # As nginx logs it.
_MAX_DROPPED_BYTES = 1000
_BODIES_AT_ONCE = 8  # Of the largest size.
_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(rb"[ -~]{1,512}")
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class _ClientLeftError(Exception):
    pass


class Stream(Protocol):
    """What an API sends on a stream, apart from the answer."""

    def heartbeat(self) -> bytes: ...

    def failure(self, error: CallgateError) -> bytes: ...


@dataclass(slots=True)
class Load:
    """What the requests of one process hold together."""

    turns: int = 0
    body_bytes: int = 0


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, site: Site, load: Load, metrics: Metrics) -> None:
        self.site = site
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query: bytes = scope["query_string"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.tracing = _tracing(self.headers)
        self.route = ""  # One of ours, with a star for the subject.
        self.subject = ""
        self.key = b""
        self.model = ""  # Set once it is known to be one of ours, since it becomes a label.
        self.report = Report()
        self.status = 200  # As it turned out, which for a stream may differ from the one that was sent.
        self.error_code: str | None = None
        self.began = time.monotonic()
        self._receive, self._send, self._settings = receive, send, site.settings.server
        self._load, self._own_load, self._metrics = load, Load(), metrics
        self._extra_headers = [(b"x-request-id", self.tracing["x-request-id"].encode())]
        self._stream: Stream | None = None
        self._loop = asyncio.get_running_loop()
        self._last_sent = self._loop.time()
        self._watcher: asyncio.Task[None] | None = None
        self._streaming = self._ended = self._left = False

    @property
    def speaks_anthropic(self) -> bool:
        return self.path.startswith("/v1/messages") or (self.method == "GET" and b"anthropic-version" in self.headers)

    async def find(self, name: str) -> Lineup:
        lineup = await self.site.catalog.find(name)
        self.model = lineup.name
        return lineup

    def add_header(self, name: bytes, value: bytes) -> None:
        self._extra_headers.append((name, value))

    def claim(self, turns: int) -> None:
        if self._load.turns + turns > self._settings.max_requests:
            raise _busy(f"{self._settings.max_requests} requests at once (server.max_requests)")
        self._load.turns += turns
        self._own_load.turns += turns

    async def read(self) -> bytes:
        self._check_size(int(self.headers.get(b"content-length", 0)))  # Before any of it is read.
        pieces, has_more, together = [], True, _BODIES_AT_ONCE * self._settings.max_body_mb
        while has_more:
            piece, has_more = await self._next_piece()
            pieces.append(piece)
            self._load.body_bytes += len(piece)
            self._own_load.body_bytes += len(piece)
            self._check_size(self._own_load.body_bytes)
            if self._load.body_bytes > together * 2**20:
                raise _busy(f"{together:g} MB of bodies at once ({_BODIES_AT_ONCE} x server.max_body_mb)")
        return b"".join(pieces)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._settings.max_body_mb) * 2**20:
            raise InvalidRequestError(f"The body is larger than {limit:g} MB (server.max_body_mb).", status=413)

    async def _next_piece(self) -> tuple[bytes, bool]:
        """With whether another follows."""
        patience = self._settings.client_timeout
        try:
            async with asyncio.timeout(patience):
                message = await self._receive()
        except TimeoutError:
            self.add_header(b"connection", b"close")
            cause = f"No more of the body came for {patience:g} s (server.client_timeout)."
            raise InvalidRequestError(cause, status=408) from None
        if message["type"] != "http.request":
            raise _ClientLeftError
        return message.get("body", b""), message.get("more_body", False)

    def watch(self, stream: Stream | None) -> None:
        """From now on, a client that leaves cancels the work, and a stream's silence is filled with heartbeats."""
        task = asyncio.current_task()
        assert task
        self._stream, self._watcher = stream, self._loop.create_task(self._watch(task))

    async def _watch(self, task: asyncio.Task[None]) -> None:
        interval = self._settings.heartbeat
        while self._stream and not self._ended:
            try:
                async with asyncio.timeout_at(self._last_sent + interval):
                    await self._receive()
                    break
            except TimeoutError:
                if self._loop.time() >= self._last_sent + interval - 0.001 and not self._ended:
                    await self.stream(self._stream.heartbeat())
        else:
            await self._receive()
        if not self._ended:
            self._left = True
            task.cancel()

    async def answer(self, body: bytes) -> None:
        self._ended = True
        await self._start([(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))])
        await self._send({"type": "http.response.body", "body": body})

    async def stream(self, data: bytes, *, last: bool = False) -> None:
        """It waits while the client is behind, and so holds the engine back too."""
        if self._ended:
            return
        self._last_sent, self._ended = self._loop.time(), last
        if not self._streaming:
            self._streaming = True
            self._metrics.open_streams.inc()
            await self._start(list(_STREAM_HEADERS))
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def _start(self, headers: list[tuple[bytes, bytes]]) -> None:
        headers += self._extra_headers
        if self.speaks_anthropic:
            headers.append((b"request-id", self.tracing["x-request-id"].encode()))
        if dropped := self.report.dropped:
            names = ", ".join(quote(name[:100], safe="", errors="replace") for name in sorted(dropped)[:100])
            headers.append((b"x-callgate-dropped", names[:_MAX_DROPPED_BYTES].rstrip().encode()))
        await self._send({"type": "http.response.start", "status": self.status, "headers": headers})

    async def serve(self, work: Awaitable[None]) -> None:
        try:
            await work
        except CallgateError as error:
            await self._fail(error)
            traceback.clear_frames(error.__traceback__)  # Or an outage's requests would wait for a full collection.
        except (NestingError, RecursionError):
            await self._fail(InvalidRequestError(f"The request cannot be passed on: {NestingError()}."))
        except _ClientLeftError:
            self.status = CLIENT_LEFT
        except asyncio.CancelledError:  # Either by the watcher, or by a server that will wait no longer.
            if task := asyncio.current_task():
                task.uncancel()
            if self._left:
                self.status = CLIENT_LEFT
            else:
                await self._fail(CallgateError("The gateway is shutting down.", status=503, code="shutting_down"))
        except Exception as error:  # Without its message, which can quote a prompt.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("Request %s failed.\nTraceback:\n%s%s", self.tracing["x-request-id"], frames, type(error))
            await self._fail(CallgateError("The gateway failed. Its log has the cause."))
        finally:
            self._load.turns -= self._own_load.turns
            self._load.body_bytes -= self._own_load.body_bytes
            if self._streaming:
                self._metrics.open_streams.dec()
            if self._watcher and not self._ended:  # After the answer it ends by itself, which costs less.
                self._watcher.cancel()
            self._watcher = None

    async def _fail(self, error: CallgateError) -> None:
        if self._ended:
            return
        self.status, self.error_code = error.status, error.code
        if self._streaming:  # No [DONE] follows, so that even a client that ignores the event sees no clean end.
            await self.stream(self._stream.failure(error) if self._stream else error_event(error), last=True)
            return
        if error.retry_after:
            self.add_header(b"retry-after", quote(error.retry_after, safe=" ,:").encode())
        if error.status == 401:
            self.add_header(b"www-authenticate", b"Bearer")
        await self.answer(anthropic_error(error) if self.speaks_anthropic else openai_error(error))


def _tracing(headers: dict[bytes, bytes]) -> dict[str, str]:
    """The only headers of a client that reach an engine, and only if they are well formed."""
    given = headers.get(b"x-request-id", b"")
    tracing = {"x-request-id": given.decode() if _REQUEST_ID.fullmatch(given) else f"req_{secrets.token_hex(12)}"}
    if _TRACEPARENT.fullmatch(parent := headers.get(b"traceparent", b"")):
        tracing["traceparent"] = parent.decode()
        if _TRACESTATE.fullmatch(state := headers.get(b"tracestate", b"")):
            tracing["tracestate"] = state.decode()
    return tracing


def _busy(limit: str) -> CallgateError:
    error = CallgateError(
        f"The gateway serves at most {limit}. Try again later.", status=429, code="rate_limit_exceeded"
    )
    error.retry_after = "1"
    return error
