"""The routes, and the server that runs them."""

import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from backends.errors import CallgateError
from backends.jsontext import Json
from gateway.apis.chat.endpoint import chat_completions
from gateway.apis.errors import error_body
from gateway.apis.exchange import Endpoint
from gateway.apis.relay import relay
from gateway.catalog import Catalog
from gateway.metrics import Metrics
from gateway.settings import ServerSettings

# Longer than clients and load balancers keep an idle connection, so that none is closed as they reuse it.
_KEEP_ALIVE = 75


def create_app(catalog: Catalog, settings: ServerSettings) -> ASGIApp:
    metrics, started = Metrics(), int(time.time())

    def entry(name: str, owner: str) -> Json:
        return {"id": name, "object": "model", "created": started, "owned_by": owner}

    async def models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [entry(*pair) for pair in (await catalog.owners()).items()]})

    async def model(request: Request) -> Response:
        found = await catalog.find(request.path_params["name"])
        return JSONResponse(entry(found.name, found.backend.name))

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
        await catalog.close()

    handlers = {
        "/v1/chat/completions": partial(chat_completions, catalog=catalog),
        "/v1/completions": partial(relay, "completions", catalog=catalog),
        "/v1/embeddings": partial(relay, "embeddings", catalog=catalog),
    }
    endpoints = {path: Endpoint(path, handler, settings, metrics) for path, handler in handlers.items()}
    routes = [
        *(Route(path, endpoint, methods=["POST"]) for path, endpoint in endpoints.items()),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/healthz", health),
        Route("/readyz", readiness),
        Route("/metrics", page),
    ]
    router = Starlette(
        routes=routes, lifespan=lifespan, exception_handlers={HTTPException: _error, CallgateError: _error}
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # An endpoint handles its own errors, and starlette's layers would be resumed and wrapped around every chunk.
        endpoint = endpoints.get(scope["path"]) if scope.get("method") == "POST" else None
        await (endpoint or router)(scope, receive, send)

    return app


async def _error(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        hint = "" if request.url.path.startswith("/v1/") else " The base URL ends in /v1."
        message = f"There is no route {request.method} {request.url.path}.{hint}"
        headers, error = error.headers, CallgateError(message, status=error.status_code)
    assert isinstance(error, CallgateError)
    return Response(error_body(error), error.status, headers, media_type="application/json")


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
