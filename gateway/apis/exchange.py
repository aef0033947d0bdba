"""One HTTP request and its answer, on plain ASGI: a framework's response would commit its status too early, and would
not notice a client that leaves before the first byte."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Final, Protocol
from urllib.parse import quote

from starlette.types import Receive, Scope, Send

from backends.errors import CallgateError, InvalidRequestError
from backends.jsontext import NestingError
from gateway.apis.errors import anthropic_error, error_event, openai_error
from gateway.site import Site
from gateway.turn.model import Model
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


class Stream(Protocol):
    """What an API sends on a stream, apart from the answer."""

    def heartbeat(self) -> bytes: ...

    def failure(self, error: CallgateError) -> bytes: ...


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, site: Site) -> None:
        self.site = site
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query: bytes = scope["query_string"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.route = ""  # One of ours, with a star for the subject.
        self.subject = ""
        self.model = ""  # Set once it is known to be one of ours, since it becomes a label.
        self.report = Report()
        self.status = 200  # As it turned out, which for a stream may differ from the one that was sent.
        self._receive, self._send, self._settings = receive, send, site.settings.server
        self._extra_headers: list[tuple[bytes, bytes]] = []
        self._stream: Stream | None = None
        self._loop = asyncio.get_running_loop()
        self.began = self._last_sent = self._loop.time()
        self._watcher: asyncio.Task[None] | None = None
        self._streaming = self._ended = self._left = False

    @property
    def key(self) -> bytes:
        scheme, _, token = self.headers.get(b"authorization", b"").partition(b" ")
        return self.headers.get(b"x-api-key") or (token.strip() if scheme.lower() == b"bearer" else b"")

    @property
    def speaks_anthropic(self) -> bool:
        return self.path.startswith("/v1/messages") or (self.method == "GET" and b"anthropic-version" in self.headers)

    async def find(self, name: str) -> Model:
        model = await self.site.catalog.find(name)
        self.model = model.name
        return model

    def add_header(self, name: bytes, value: bytes) -> None:
        self._extra_headers.append((name, value))

    async def read(self) -> bytes:
        pieces, size, limit = [], 0, self._settings.max_body_mb
        while (message := await self._receive())["type"] == "http.request":
            pieces.append(message.get("body", b""))
            if (size := size + len(pieces[-1])) > limit * 2**20:
                raise InvalidRequestError(f"The body is larger than {limit:g} MB (server.max_body_mb).", status=413)
            if not message.get("more_body"):
                return b"".join(pieces)
        raise _ClientLeftError

    def watch(self, stream: Stream | None) -> None:
        """From now on, a client that leaves cancels the work, and silence is filled with heartbeats."""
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
                if self._loop.time() >= self._last_sent + interval - 0.001:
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
        if self._ended:
            return
        self._last_sent, self._ended = self._loop.time(), last
        if not self._streaming:
            self._streaming = True
            await self._start(list(_STREAM_HEADERS))
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def _start(self, headers: list[tuple[bytes, bytes]]) -> None:
        headers += self._extra_headers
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
            last = self._stream.failure(error) if self._stream else error_event(error)
            await self.stream(last, last=True)
            return
        if error.retry_after:
            self.add_header(b"retry-after", quote(error.retry_after, safe=" ,:").encode())
        await self.answer(anthropic_error(error) if self.speaks_anthropic else openai_error(error))
