"""An engine on a real socket. It describes itself as the real one does, and answers from a script."""

import json
import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from weakref import WeakSet

DIE = object()  # In a script: close the connection with the body unfinished.
STALL = object()  # In a script: send nothing more, until the gateway hangs up.


@dataclass
class Reply:
    """Each piece is one write. A function among them is called, so that a test can hold the engine back."""

    pieces: list
    status: int = 200
    headers: dict = field(default_factory=dict)


def whole(body, status=200, **headers):
    return Reply([json.dumps(body).encode()], status, headers)


def event(record):
    return b"data: %b\n\n" % (record if isinstance(record, str) else json.dumps(record, ensure_ascii=False)).encode()


def chunk(delta, finish=None, **choice):
    return event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish, **choice}]})


def usage(prompt=11, completion=7):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def ending(finish="stop", spent=7):
    return [chunk({}, finish), event({"choices": [], "usage": usage(completion=spent)}), event("[DONE]")]


def completion(message, finish="stop", spent=7):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return whole({"choices": [choice], "usage": usage(completion=spent)})


def says(text, finish="stop", spent=7):
    """A script for an OpenAI-shaped engine whose model writes this text."""

    def script(body):
        if not body.get("stream"):
            return completion({"content": text}, finish, spent)
        return Reply(
            [*(chunk({"content": text[at : at + 5]}) for at in range(0, len(text), 5)), *ending(finish, spent)]
        )

    return script


def _descriptions(kind, version):
    listed = {"/v1/models": {"object": "list", "data": [{"id": "real"}]}}
    return {
        "openai": listed,
        "tgi": {
            "/health": {},
            "/info": {"model_id": "real", "version": version or "3.3.6", "max_total_tokens": 4096},
        },
        "llamacpp": listed
        | {
            "/health": {"status": "ok"},
            "/props": {
                "default_generation_settings": {"n_ctx": 4096},
                "chat_template_caps": {"supports_tools": True, "supports_tool_calls": True},
                "modalities": {"vision": False},
            },
        },
        "ollama": {
            "/api/version": {"version": "0.24.0"},
            "/api/tags": {"models": [{"name": "real:latest"}]},
            "/api/show": {
                "template": "{{ .Tools }}{{ .Messages }}",
                "capabilities": ["completion", "tools"],
                "parameters": 'stop   "<|im_end|>"',
            },
        },
    }[kind]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        engine, path = self.server, self.path.partition("?")[0]
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(raw) if raw else None
        path += "#render" * bool(body and body.get("_debug_render_only"))
        if callable(route := engine.routes.get(path)):
            reply = route(body)
        elif route is not None:
            reply = whole(route)
        elif body is None or not path.endswith(("/completions", "/embeddings", "/api/chat")):
            reply = whole({"error": "not found"}, 404)
        else:
            engine.requests.append(body)
            engine.last_raw, engine.last_path, engine.last_headers = raw, path, self.headers
            reply = engine.script(body) if callable(engine.script) else engine.script
        with suppress(ConnectionError):
            self._play(reply)

    do_POST = do_GET  # noqa: N815

    def _play(self, reply):
        started = False
        for piece in [*reply.pieces, b""]:
            if piece is STALL:
                select.select([self.connection], [], [], 30)
                self.server.hung_up.set()
            if piece is DIE or piece is STALL:
                self.close_connection = True
                return
            if callable(piece):
                piece()
                continue
            if not started:
                started = True
                self.send_response(reply.status)
                for name, value in {"transfer-encoding": "chunked", **reply.headers}.items():
                    self.send_header(name.replace("_", "-"), value)
                if self.close_connection:
                    self.send_header("connection", "close")
                self.end_headers()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def log_message(self, *_):
        pass


class ScriptedEngine(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, kind="openai", version=None, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.connections = WeakSet()
        self.routes = _descriptions(kind, version)
        self.script = says("Hi.")  # A reply, or a function from the request's body to one.
        self.requests = []
        self.hung_up = threading.Event()
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}" + "/v1" * (kind == "openai")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        for connection in list(self.connections):  # As when its process ends.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def process_request(self, request, address):
        self.connections.add(request)
        super().process_request(request, address)

    def handle_error(self, request, address):
        pass  # The gateway hangs up whenever it has what it needs.

    @property
    def sent(self):
        return self.requests[-1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
