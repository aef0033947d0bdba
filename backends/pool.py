"""The connections to engines."""

import ssl
import time
from pathlib import Path

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

# Not their subclasses, which are failures to connect.
_DROPS = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
_AT_ONCE = 1.0  # Seconds. After that the engine has been at work on the request, and would only fail as slowly again.


class Pool(httpx.AsyncBaseTransport):
    """It is used without httpx's client, so no cookie or redirect is followed.

    A server may close a kept connection just as a request is sent on it. llama-server does so after any stream. Such a
    request is sent once more, on a new connection.
    """

    def __init__(self, ca_file: Path | None) -> None:
        # httpcore's own pool is quadratic in its connections. Idle ones go before the 5 s that most engines allow.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=3)
        verify = ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
        self._kept = AiohttpTransport(verify=verify, limits=limits)
        self._new = AiohttpTransport(verify=verify, limits=httpx.Limits(max_connections=None, keepalive_expiry=0))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        sent = time.monotonic()
        try:
            return await self._kept.handle_async_request(request)
        except httpx.TransportError as error:
            if type(error.__cause__) not in _DROPS or time.monotonic() > sent + _AT_ONCE:
                raise
        request.headers["connection"] = "close"
        return await self._new.handle_async_request(request)

    async def aclose(self) -> None:
        await self._kept.aclose()
        await self._new.aclose()
