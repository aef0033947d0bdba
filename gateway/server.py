"""The routes, and the server that runs them."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.apis.exchange import Exchange
from gateway.apis.routes import dispatch
from gateway.metrics import Metrics
from gateway.site import Site

# Longer than clients and load balancers keep an idle connection, so that none is closed as they reuse it.
_KEEP_ALIVE = 75


def create_app(site: Site) -> ASGIApp:
    metrics, catalog = Metrics(), site.catalog

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readiness(_: Request) -> Response:
        backends = await catalog.readiness()
        ready = "ready" in backends.values()  # One engine that is down must not take the others out of service.
        return JSONResponse({"status": "ready" if ready else "not ready", "backends": backends}, 200 if ready else 503)

    async def page(_: Request) -> Response:
        return Response(metrics.page(), headers={"content-type": CONTENT_TYPE_LATEST})

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        catalog.start()
        yield
        await site.close()

    probes = {"/healthz": health, "/readyz": readiness, "/metrics": page}
    router = Starlette(routes=[Route(*pair) for pair in probes.items()], lifespan=lifespan)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # An exchange handles its own errors, and starlette's layers would be resumed and wrapped around every chunk.
        if scope["type"] != "http" or scope["path"] in probes:
            await router(scope, receive, send)
            return
        exchange = Exchange(scope, receive, send, site)
        metrics.in_flight += 1
        try:
            await exchange.serve(dispatch(exchange))
        finally:
            metrics.in_flight -= 1
            seconds = asyncio.get_running_loop().time() - exchange.began
            metrics.record(exchange.route, exchange.model, exchange.status, seconds, exchange.report)

    return app


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=2048)


def create_server(app: ASGIApp) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
        )
    )
