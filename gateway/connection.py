"""A client's connection: uvicorn's HTTP protocol, with two of its gaps closed.

It would keep headers of any size, and wait for them for ever, before anyone has shown a key. And it would skip the body
of a request that offers another protocol, as every one from Java's client does.
"""

import asyncio
import sys
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD_BYTES = 64 << 10


class Connection(HttpToolsProtocol):
    def __init__(self, patience: float, **options: Any) -> None:
        super().__init__(**options)
        self._patience, self._room = patience, _MAX_HEAD_BYTES
        self._timer: asyncio.TimerHandle | None = None
        self._offer_ends_at: int | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self.cycle and self.cycle.response_complete:
            self._expect_head()
        while data and not self.transport.is_closing():
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            super().data_received(piece)
            if self._offer_ends_at is not None:
                data = b"".join((self._head_without_offer(), piece[self._offer_ends_at :], data))
                self.parser, self._offer_ends_at = httptools.HttpRequestParser(self), None
            elif not self._room:
                self.send_400_response(f"The headers are larger than {_MAX_HEAD_BYTES >> 10} KB.")

    def on_headers_complete(self) -> None:
        self._stop_timer()
        self._room = _MAX_HEAD_BYTES
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._room = _MAX_HEAD_BYTES
        super().on_body(body)

    def _should_upgrade(self) -> bool:
        """So that uvicorn does not start the request, but hands it over."""
        return self.parser.get_method() != b"CONNECT"

    def handle_websocket_upgrade(self) -> None:
        """The offer is declined, by reading the request again without it."""
        offer = sys.exception()
        assert isinstance(offer, httptools.HttpParserUpgrade)
        self._offer_ends_at = offer.args[0]

    def _head_without_offer(self) -> bytes:
        line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join((line, *(b":".join(header) for header in self.headers if header[0] != b"upgrade"), b"\r\n"))

    def _expect_head(self) -> None:
        self._timer = self._timer or self.loop.call_later(self._patience, self.transport.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
