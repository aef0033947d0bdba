"""The ASGI application: the probes, and the way of every other request."""

import asyncio
import signal
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from backends.errors import CallgateError
from backends.wire import TRACING
from gateway.apis.access import key_of, refuse_web_pages
from gateway.apis.exchange import Exchange, Load
from gateway.apis.journal import log_request
from gateway.apis.routes import dispatch
from gateway.loading import Source
from gateway.metrics import Metrics
from gateway.reloading import Reloader
from gateway.settings import Settings, is_loopback
from gateway.site import Site


class App:
    def __init__(self, source: Source, settings: Settings) -> None:
        self._metrics, self._load = Metrics(is_worker=settings.server.workers > 1), Load()
        self._reloader = Reloader(source, Site(settings, source.folder), self._metrics)
        self._probe_port = settings.server.probe_port
        self._probes = {"/healthz": self._health, "/readyz": self._readiness, "/metrics": self._page}
        self._router = Starlette(routes=[Route(*pair) for pair in self._probes.items()], lifespan=self._lifespan)

    @property
    def site(self) -> Site:
        return self._reloader.site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # An exchange handles its own errors, and starlette's layers would be resumed and wrapped around every chunk.
        if scope["type"] != "http" or self._is_probe_port(scope) or self._is_probe(scope):
            await self._router(scope, receive, send)
            return
        site, metrics = self.site, self._metrics
        exchange = Exchange(scope, receive, send, site, self._load, metrics)
        TRACING.set(exchange.tracing)
        site.open_requests += 1
        metrics.in_flight.inc()
        try:
            await exchange.serve(dispatch(exchange))
        finally:
            site.open_requests -= 1
            metrics.in_flight.dec()
            ended = time.monotonic()
            metrics.record(exchange.route, exchange.model, exchange.status, exchange.began, ended, exchange.report)
            if site.settings.server.log_requests:
                log_request(exchange, ended)

    def _is_probe_port(self, scope: Scope) -> bool:
        return self._probe_port is not None and scope["server"][1] == self._probe_port

    def _is_probe(self, scope: Scope) -> bool:
        if scope["path"] not in self._probes:
            return False
        site = self.site
        try:
            if is_loopback(site.settings.server.host):  # Elsewhere, a kubelet or Prometheus asks by any address.
                refuse_web_pages(dict(scope["headers"]), site)
        except CallgateError:  # It is then refused as any other request is.
            return False
        return True

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _readiness(self, request: Request) -> Response:
        site = self.site
        backends = await site.catalog.readiness()
        ready = "ready" in backends.values()  # One engine that is down must not take the others out of service.
        if self._is_probe_port(request.scope) or key_of(dict(request.scope["headers"]), site) is None:
            # The causes have the engines' addresses and words, which are for those who may use the API.
            backends = {name: state if state == "ready" else "not ready" for name, state in backends.items()}
        return JSONResponse({"status": "ready" if ready else "not ready", "backends": backends}, 200 if ready else 503)

    async def _page(self, _: Request) -> Response:
        return Response(self._metrics.page(), headers={"content-type": CONTENT_TYPE_LATEST})

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        self.site.catalog.start()
        if hasattr(signal, "SIGHUP") and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGHUP, lambda *_: self._reloader.ask())
        watching = asyncio.create_task(self._reloader.run())
        yield
        watching.cancel()
        await self._reloader.close()
