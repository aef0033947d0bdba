"""Sockets, processes and signals."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from prometheus_client.multiprocess import mark_process_dead
from uvicorn.supervisors import Multiprocess

from backends.errors import CallgateError
from gateway.app import App
from gateway.catalog import Catalog
from gateway.connection import Connection
from gateway.loading import Source
from gateway.metrics import SHARED_FOLDER_VARIABLE
from gateway.settings import ServerSettings, Settings, SettingsError

# Longer than clients and load balancers keep an idle connection, so that none is closed as they reuse it.
_KEEP_ALIVE = 75
_GREETING_WAIT = 2
_WORKER_PATIENCE = 30  # A worker that is busy with a large request is not dead.


class _Workers(Multiprocess):
    def handle_hup(self) -> None:
        """uvicorn would restart them, which ends streams that outlast the drain."""
        for process in self.processes:
            if process.pid and process.is_ready():
                os.kill(process.pid, signal.SIGHUP)

    def keep_subprocess_alive(self) -> None:
        before = {process.pid for process in self.processes}
        super().keep_subprocess_alive()
        for pid in before - {process.pid for process in self.processes}:
            mark_process_dead(pid)  # type: ignore[no-untyped-call]

    def join_all(self) -> None:
        for listener in self.sockets:  # Or connections would wait in its queue while the workers drain.
            listener.close()
        super().join_all()


def listen(host: str, port: int, patience: float) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=4096, dualstack_ipv6=host == "::")
    except OSError as error:
        raise SettingsError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # The kernel then drops a client that reads nothing for so long.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(patience * 1000))
    return listener


def listeners(settings: ServerSettings) -> list[socket.socket]:
    """That of the API, and perhaps one for the probes."""
    places = [(settings.host, settings.port)]
    places += [(settings.probe_host, settings.probe_port)] if settings.probe_port else []
    return [listen(*place, settings.client_timeout) for place in places]


def configure(app: Any, settings: ServerSettings, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=partial(Connection, settings.client_timeout),  # type: ignore[arg-type]
        interface="asgi3",
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=settings.drain_timeout,
        **options,
    )


def greeting(source: Source, settings: Settings, port: int) -> str:
    """An engine that is down does not stop the start, since it may be starting too."""

    async def listed() -> str:
        catalog = Catalog(settings, source.folder)
        try:
            return ", ".join(await asyncio.wait_for(catalog.owners(), _GREETING_WAIT)) or "none so far"
        except (CallgateError, TimeoutError) as error:
            return f"none so far. {getattr(error, 'message', 'An engine is slow to list them.')}"
        finally:
            await catalog.close()

    host = settings.server.host
    address = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    models = ", ".join(settings.models) or asyncio.run(listed())
    return f"Models: {models}\nexport OPENAI_BASE_URL=http://{address}:{port}/v1"


def start_app(source: Source, settings: Settings) -> App:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("callgate").setLevel(logging.INFO)
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # A stream takes two files, and the usual limit is 1,024.
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    app = App(source, settings)
    gc.freeze()  # What is loaded now stays, so collections need not walk through it.
    gc.set_threshold(5000)  # A request makes many objects and no cycles, so frequent collections find nothing.
    sys.setswitchinterval(0.0005)  # While a thread renders a large prompt, streams wait this long for each step.
    return app


def run(app: App, source: Source, settings: Settings, sockets: list[socket.socket]) -> None:
    """Until SIGTERM or SIGINT, and then until the open requests have ended."""
    server = settings.server
    if server.workers == 1:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again after the drain.
        with suppress(KeyboardInterrupt):
            uvicorn.Server(configure(app, server)).run(sockets)
        return
    with tempfile.TemporaryDirectory(prefix="callgate-metrics-") as folder:
        os.environ[SHARED_FOLDER_VARIABLE] = folder
        options = {"factory": True, "workers": server.workers, "timeout_worker_healthcheck": _WORKER_PATIENCE}
        _Workers(configure(partial(start_app, source, settings), server, **options), sockets).run()
