"""A failure looks like a failure, and a client that leaves stops the engine."""

import json
import socket
import threading
import time

import openai
import pytest

from tests.support.gateway import events_of
from tests.support.scripted import DIE, STALL, Reply, ScriptedEngine, chunk, ending, event, free_port, says, whole

HELLO = chunk({"content": "Hello"})
QUICK = {"first_token_timeout": 0.5, "silence_timeout": 0.3}

FAULTS = {
    "dies": ([HELLO, DIE], 502, "broke"),
    "ends with no finish": ([HELLO], 502, "without a finish reason"),
    "ends inside a record": ([HELLO, b'data: {"choi'], 502, "cut off"),
    "stalls": ([HELLO, STALL], 504, "sent nothing"),
    "sends only comments": ([HELLO, *[lambda: time.sleep(0.1), b": ping\n\n"] * 30], 504, "sent nothing"),
    "reports an error": ([HELLO, event({"error": {"message": "out of memory"}})], 502, "out of memory"),
    "gives up": ([HELLO, chunk({}, "abort"), event("[DONE]")], 502, "abort"),
    "sends another shape": ([HELLO, event({"choices": [7]})], 502, "unknown shape"),
}


@pytest.mark.parametrize(("pieces", "status", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_fault_mid_answer_is_an_error_that_names_the_backend(pair, pieces, status, cause):
    engine, client = pair(backend=QUICK)
    engine.script = Reply(pieces)
    streamed, held = client.chat(stream=True), client.chat()
    assert (streamed.content, streamed.finish, held.status) == ("Hello", None, status)
    for answer in (streamed, held):
        assert cause in answer.error["message"]
        assert "'lab'" in answer.error["message"]


def test_the_sdk_raises_on_a_stream_that_dies(pair):
    engine, client = pair()
    engine.script = Reply([HELLO, DIE])
    with pytest.raises(openai.APIError, match="broke"):
        list(client.sdk.chat.completions.create(**client.body(stream=True)))


@pytest.mark.parametrize(
    "pieces", [[HELLO, event("[DONE]")], [HELLO, chunk({}, "stop")], [HELLO, chunk({}, "stop"), DIE]]
)
def test_either_a_finish_or_done_is_a_proper_end(pair, pieces):
    engine, client = pair()
    engine.script = Reply(pieces)
    assert client.chat(stream=True).finish == "stop"


@pytest.mark.parametrize(
    ("reply", "status", "code"),
    [
        (whole({"error": {"message": "bad"}}, 400), 400, None),
        (whole({"error": "no such model"}, 404), 404, "model_not_found"),
        (whole({"detail": "busy"}, 429, retry_after="7"), 429, "rate_limit_exceeded"),
        (whole({"message": "This model's maximum context length is 9 tokens"}, 400), 400, "context_length_exceeded"),
        (whole({"error": "bad key"}, 401), 502, "backend_error"),
        (Reply([b"<html>Bad gateway</html>"], 500), 502, "backend_error"),
        (Reply([STALL]), 504, "backend_timeout"),
    ],
)
def test_an_early_failure_keeps_a_status_even_for_a_stream(pair, reply, status, code):
    engine, client = pair(backend=QUICK)
    engine.script = reply
    answer = client.both()
    assert (answer.status, answer.error["code"]) == (status, code)
    assert answer.headers.get("retry-after") == reply.headers.get("retry_after")


def test_a_backend_that_is_down_is_named_and_is_used_once_it_is_up(serve):
    port = free_port()
    backends = {"shed": {"type": "openai", "url": f"http://127.0.0.1:{port}/v1"}}
    client = serve({"backends": backends, "models": {"m": {"backend": "shed"}}})
    answer = client.both()
    assert (answer.status, client.http.get("/readyz").status_code) == (503, 503)
    assert "'shed'" in answer.error["message"]
    with ScriptedEngine(port=port):
        assert (client.chat().content, client.http.get("/readyz").status_code) == ("Hi.", 200)


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_on_a_connection_that_the_engine_closes_is_sent_on_a_new_one(pair, stream):
    engine, client = pair()
    together, served = threading.Barrier(3, timeout=10), set()

    def serves_a_connection_once(body):
        if (handler := threading.current_thread()) in served:
            return Reply([DIE])
        served.add(handler)
        return says("Hi.")(body)

    assert client.chat().content == "Hi."
    engine.script = lambda body: Reply([together.wait, *serves_a_connection_once(body).pieces])
    assert client.http.post("/v1/chat/completions", json=client.body(n=3)).status_code == 200  # Three are now kept.
    engine.script = serves_a_connection_once
    for _ in range(3):
        engine.requests.clear()
        assert (client.chat(stream=stream).content, len(engine.requests)) == ("Hi.", 2)


@pytest.mark.parametrize(("pieces", "tries"), [([DIE], 2), ([lambda: time.sleep(1.1), DIE], 1), ([HELLO, DIE], 1)])
def test_a_request_is_sent_again_only_once_and_only_if_it_is_dropped_at_once(pair, pieces, tries):
    engine, client = pair()
    engine.script = Reply(pieces)
    assert (client.chat().status in (502, 503), len(engine.requests)) == (True, tries)


@pytest.mark.parametrize("pieces", [[STALL], [HELLO, STALL]], ids=["before the first byte", "mid-answer"])
@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"stream": True, "n": 2}], ids=str)
def test_a_client_that_leaves_stops_the_engine(pair, pieces, fields):
    engine, client = pair()
    reached = threading.Event()
    engine.script = Reply([*pieces[:-1], reached.set, STALL])
    body = json.dumps(client.body(**fields)).encode()
    with socket.create_connection(("127.0.0.1", int(client.url.rpartition(":")[2]))) as connection:
        connection.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        assert reached.wait(10)
    assert engine.hung_up.wait(10)
    assert any('status="499"' in client.http.get("/metrics").text for _ in range(100))


def test_silence_is_filled_with_real_chunks(pair):
    engine, client = pair(server={"heartbeat": 0.02})
    beaten = threading.Event()
    engine.script = Reply([lambda: beaten.wait(10), HELLO, *ending()])
    lines = []
    with client.http.stream("POST", "/v1/chat/completions", json=client.body(stream=True)) as response:
        for line in response.iter_lines():
            lines.append(line)
            if len(lines) == 6:
                beaten.set()
    deltas = [json.loads(text)["choices"][0]["delta"] for text in events_of("\n".join(lines) + "\n")[:-2]]
    assert deltas[:3] == [{"role": "assistant", "content": ""}, {}, {}]
    assert {"content": "Hello"} in deltas
