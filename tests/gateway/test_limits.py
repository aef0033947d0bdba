"""Input past each limit gets a quick, clear refusal from a process whose memory and CPU time are capped."""

import json
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import psutil
import pytest

from tests.support.apis import flat, post_response
from tests.support.gateway import read_answer, strict
from tests.support.process import config_for, eventually, metric
from tests.support.scripted import STALL, Reply, chunk, ending, says

CHAT = "/v1/chat/completions"


@pytest.fixture
def capped(scripted, launch):
    def start(**server):
        client = launch(config_for(engine := scripted(), server=server))
        if hasattr(resource, "prlimit"):
            resource.prlimit(client.process.pid, resource.RLIMIT_DATA, (400 << 20,) * 2)
            resource.prlimit(client.process.pid, resource.RLIMIT_CPU, (20, 20))
        return engine, client

    return start


def tool(name="t", **schema):
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def doubling(levels, leaf):
    definitions = {f"d{n}": {"properties": dict.fromkeys("ab", {"$ref": f"#/$defs/d{n + 1}"})} for n in range(levels)}  # noqa: RUF024
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{levels}": leaf}}


def connect(client):
    return socket.create_connection(("127.0.0.1", int(client.url.rpartition(":")[2])), timeout=20)


def head(size):
    return f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {size}\r\n\r\n".encode()


def test_a_request_past_a_limit_is_refused(capped):
    engine, client = capped()
    clique = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{m}"} for m in range(14)]} for n in range(14)}
    cases = [
        ({"extra": [[]] * 3_000_000}, 413, "commas and brackets"),
        ({"tools": [tool(f"t{number}") for number in range(1025)]}, 400, "1024 tools"),
        ({"tools": [tool(description="a" * 300_000)]}, 400, "256 KB"),
        ({"tools": [tool(**doubling(60, {"type": "string"}))]}, 400, "expand"),
        ({"tools": [tool(**doubling(6, {"description": "a" * 200_000}))]}, 400, "expand"),
        ({"tools": [tool(**{"$ref": "#/$defs/d0", "$defs": clique})]}, 400, "expand"),
        ({"tools": [tool(f"t{number}", **doubling(9, {})) for number in range(1000)]}, 400, "expand"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": doubling(60, {})}}}, 400, "expand"),
        ({"tools": [tool(pattern="a" * 40_000)]}, 400, "32 KB"),
        ({"tools": [tool(pattern="".join(map(chr, range(0x4E00, 0x5E00))))]}, 400, "different characters"),
        ({"n": 129}, 400, "128"),
        ({"stop": ["a"] * 65}, 400, "64"),
    ]
    for fields, status, cause in cases:
        answer = client.chat(**fields)
        assert (answer.status, cause in answer.error["message"]) == (status, True), answer.error
    for depth in (300, 5000, 400_000):
        body = json.dumps(client.body(metadata=None)).replace("null", "[" * depth + "]" * depth)
        assert "nested more than" in read_answer(client.http.post(CHAT, content=body)).error["message"]
    assert "1024 tools" in post_response(client, tools=[flat(tool(f"t{number}")) for number in range(1025)]).text
    assert (len(engine.requests), client.chat().content) == (0, "Hi.")


def test_a_large_body_is_refused_also_when_chunked_and_before_it_is_read(capped):
    _, client = capped()
    assert "max_body_mb" in read_answer(client.http.post(CHAT, content=repeat(b" " * 2**20, 500))).error["message"]
    with connect(client) as connection:
        connection.sendall(head(10**12))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    with connect(client) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nx: ".ljust(64 << 10, b"a"))
        assert b"larger than 64 KB" in connection.recv(1000)


def test_a_client_that_goes_silent_is_dropped(capped):
    _, client = capped(client_timeout=0.3)
    with connect(client) as idle, connect(client) as in_head, connect(client) as in_body:
        in_head.sendall(b"POST /v1/chat")
        in_body.sendall(head(100) + b"{")
        assert (idle.recv(1), in_head.recv(1), in_body.recv(12)) == (b"", b"", b"HTTP/1.1 408")


def test_requests_and_bodies_beyond_the_limits_are_told_to_come_back(capped):
    engine, client = capped(max_requests=12, max_body_mb=1)
    release = threading.Event()
    engine.script = Reply([lambda: release.wait(20), chunk({"content": "Hi."}), *ending()])
    with ThreadPoolExecutor(12) as pool:
        large = [pool.submit(client.chat, padding=" " * 1_000_000) for _ in range(8)]
        eventually(lambda: len(engine.requests) == 8)
        assert "MB of bodies" in client.chat(padding=" " * 1_000_000).error["message"]
        several = pool.submit(client.chat, n=4)
        eventually(lambda: len(engine.requests) == 12)
        refused = client.chat()
        assert (refused.status, refused.headers["retry-after"], "max_requests" in str(refused.error)) == (
            429,
            "1",
            True,
        )
        assert client.http.get("/healthz").status_code == 200
        release.set()
        assert {answer.result().status for answer in (*large, several)} == {200}
    assert client.chat(n=12).status == 200


@pytest.mark.parametrize(
    ("start", "piece", "cause"),
    [
        (b"data: ", b"a" * 2**16, "more than 32 MB"),
        (b"", b"data: [\n" * 2**13, "more than 32 MB"),
        (b"", chunk({"tool_calls": [{"index": 0, "function": {"arguments": "a" * 2**16}}]}), "more than 32 MB"),
        (
            chunk({"content": '<tool_call>{"name": "t", "arguments": {"a": "'}),
            chunk({"content": "a" * 2**16}),
            "longer than",
        ),
        (b"", chunk({"content": " " * 2**16}), "longer than"),
    ],
    ids=["line", "event", "call without a name", "held call", "whitespace"],
)
def test_an_engine_that_never_ends_fills_no_memory(capped, start, piece, cause):
    engine, client = capped()
    engine.script = Reply([b": hello\n\n" + start, *[piece] * 20_000])
    assert cause in client.chat(stream=True, tools=[strict("t", a={"type": "string"})]).error["message"]


def test_a_pattern_cannot_stall_the_process(capped):
    engine, client = capped()
    engine.script = lambda body: (
        says("Hi.")(body) if "tools" not in body else Reply([chunk({"content": call}), *ending()])
    )
    call = json.dumps({"name": "t", "arguments": {"a": "a" * 300_000}})
    slow_to_compile = {f"k{number}": {"pattern": rf"\p{{L}}{{200}}{number}"} for number in range(1000)}
    for properties, status in ((slow_to_compile, 400), ({"a": {"pattern": "(?<!x)a*b"}}, 422)):
        with ThreadPoolExecutor(1) as pool:
            hostile, served = pool.submit(client.chat, tools=[strict("t", **properties)]), 0
            while not hostile.done():
                served += client.chat(tools=None).content == "Hi."
        assert (hostile.result().status, "takes more than 1 s" in hostile.result().error["message"]) == (status, True)
        assert served > 5
    assert client.chat(tools=[strict("t", a={"pattern": "^(?!b)a+$"})]).finish == "tool_calls"


def test_a_slow_reader_slows_its_engine_and_one_that_stops_is_dropped(capped):
    engine, client = capped(client_timeout=2)
    written, piece = [], chunk({"content": "word " * 20}, padding="x" * 400)
    engine.script = Reply([*[piece * 50, lambda: written.append(1)] * 1600, STALL])
    with connect(client) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        body = json.dumps(client.body(stream=True, model="m")).encode()
        connection.sendall(head(len(body)) + body)
        eventually(lambda: metric(client, "callgate_open_streams") == 1)
        eventually(lambda: (len(written), time.sleep(0.3))[0] == len(written))
        assert len(written) < 1400
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            eventually(lambda: metric(client, "callgate_requests_total", status="499") == 1)


@pytest.mark.parametrize("shape", ["tools", "messages", "results", "arguments"])
def test_ten_times_the_input_costs_about_ten_times_as_much(capped, shape):
    """In CPU time and memory of the gateway's process, with room for noise that a quadratic cost would far exceed."""
    engine, client = capped()
    process = psutil.Process(client.process.pid)

    def cost(scale):
        calls = [{"function": {"name": "t", "arguments": "{}"}}] * (400 * scale)
        fields = {
            "tools": {"tools": [tool(f"t{n}", **doubling(3, {"description": "a" * 99})) for n in range(100 * scale)]},
            "messages": {"messages": [{"role": "user", "content": "word " * 200}] * (500 * scale)},
            "results": {"messages": [{"role": "assistant", "tool_calls": calls}, *[{"role": "tool"}] * len(calls)]},
        }.get(shape, {})
        arguments = {"city": "a\n" * 20_000 * scale * (shape == "arguments")}
        text = json.dumps({"name": "get_weather", "arguments": arguments})
        engine.script = Reply(
            [*(chunk({"content": text[at : at + 500]}) for at in range(0, len(text), 500)), *ending()]
        )
        before = sum(process.cpu_times()[:2])
        assert {client.chat(stream=True, **fields).status for _ in range(3)} == {200}
        return sum(process.cpu_times()[:2]) - before, process.memory_info().rss

    (_, idle), (usual, _), (tenfold, memory) = cost(1), cost(1), cost(10)
    assert tenfold < 25 * (usual + 0.01)
    assert memory - idle < 100 << 20
