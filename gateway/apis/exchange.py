"""One HTTP request and its answer, on plain ASGI: a framework's response would commit its status too early, and would
not notice a client that leaves before the first byte."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Final
from urllib.parse import quote

from starlette.types import Receive, Scope, Send

from backends.errors import CallgateError, InvalidRequestError
from backends.jsontext import NestingError
from gateway.apis.errors import error_body
from gateway.metrics import Metrics
from gateway.settings import ServerSettings
from gateway.turn.run import Report

logger = logging.getLogger("callgate")

CLIENT_LEFT: Final = 499  # As nginx logs it.
_MAX_DROPPED_BYTES = 1000
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class _ClientLeftError(Exception):
    pass


class Exchange:
    def __init__(self, receive: Receive, send: Send, settings: ServerSettings) -> None:
        self.model = ""  # Set once it is known to be one of ours, since it becomes a label.
        self.report = Report()
        self.status = 200  # As it turned out, which for a stream may differ from the one that was sent.
        self._receive, self._send, self._settings = receive, send, settings
        self._loop = asyncio.get_running_loop()
        self.began = self._last_sent = self._loop.time()
        self._watcher: asyncio.Task[None] | None = None
        self._streaming = self._ended = self._left = False

    async def read(self) -> bytes:
        pieces, size, limit = [], 0, self._settings.max_body_mb
        while (message := await self._receive())["type"] == "http.request":
            pieces.append(message.get("body", b""))
            if (size := size + len(pieces[-1])) > limit * 2**20:
                raise InvalidRequestError(f"The body is larger than {limit:g} MB (server.max_body_mb).", status=413)
            if not message.get("more_body"):
                return b"".join(pieces)
        raise _ClientLeftError

    def watch(self, heartbeat: Callable[[], bytes] | None) -> None:
        """From now on, a client that leaves cancels the work, and silence is filled with heartbeats."""
        task = asyncio.current_task()
        assert task
        self._watcher = self._loop.create_task(self._watch(task, heartbeat))

    async def _watch(self, task: asyncio.Task[None], heartbeat: Callable[[], bytes] | None) -> None:
        interval = self._settings.heartbeat
        while heartbeat and not self._ended:
            try:
                async with asyncio.timeout_at(self._last_sent + interval):
                    await self._receive()
                    break
            except TimeoutError:
                if self._loop.time() >= self._last_sent + interval - 0.001:
                    await self.stream(heartbeat())
        else:
            await self._receive()
        if not self._ended:
            self._left = True
            task.cancel()

    async def answer(self, body: bytes, *extra: tuple[bytes, bytes]) -> None:
        self._ended = True
        await self._start([(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *extra])
        await self._send({"type": "http.response.body", "body": body})

    async def stream(self, data: bytes, *, last: bool = False) -> None:
        if self._ended:
            return
        self._last_sent, self._ended = self._loop.time(), last
        if not self._streaming:
            self._streaming = True
            await self._start(list(_STREAM_HEADERS))
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def _start(self, headers: list[tuple[bytes, bytes]]) -> None:
        if dropped := self.report.dropped:
            names = ", ".join(quote(name, safe="", errors="replace") for name in sorted(dropped))
            headers.append((b"x-callgate-dropped", names[:_MAX_DROPPED_BYTES].rstrip().encode()))
        await self._send({"type": "http.response.start", "status": self.status, "headers": headers})

    async def serve(self, work: Awaitable[None]) -> None:
        try:
            await work
        except CallgateError as error:
            await self._fail(error)
        except (NestingError, RecursionError):
            await self._fail(InvalidRequestError(f"The request cannot be passed on: {NestingError()}."))
        except _ClientLeftError:
            self.status = CLIENT_LEFT
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if not (self._left and task and task.uncancel() == 0):
                raise
            self.status = CLIENT_LEFT
        except Exception:
            logger.exception("A request for %r failed inside the gateway.", self.model)
            await self._fail(CallgateError("The gateway failed. Its log has the cause."))
        finally:
            if self._watcher:
                self._watcher.cancel()

    async def _fail(self, error: CallgateError) -> None:
        if self._ended:
            return
        self.status = error.status
        if error.status >= 500:  # Without the message, which can quote a prompt or an answer.
            logger.warning("A request for %r failed with %d (%s).", self.model, error.status, error.code)
        if self._streaming:  # No [DONE] follows, so that even a client that ignores the event sees no clean end.
            await self.stream(b"data: %b\n\n" % error_body(error), last=True)
        else:
            retry = [(b"retry-after", quote(error.retry_after, safe=" ,:").encode())] if error.retry_after else []
            await self.answer(error_body(error), *retry)


class Endpoint:
    """The ASGI application of one route."""

    def __init__(
        self, route: str, handler: Callable[[Exchange], Awaitable[None]], settings: ServerSettings, metrics: Metrics
    ) -> None:
        self._route, self._handler, self._settings, self._metrics = route, handler, settings, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(receive, send, self._settings)
        self._metrics.in_flight += 1
        try:
            await exchange.serve(self._handler(exchange))
        finally:
            self._metrics.in_flight -= 1
            seconds = asyncio.get_running_loop().time() - exchange.began
            self._metrics.record(self._route, exchange.model, exchange.status, seconds, exchange.report)
