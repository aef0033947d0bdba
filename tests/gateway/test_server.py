import json
import re
import socket
import time

import pytest

from tests.support.process import metric
from tests.support.scripted import completion, free_port, says


def test_the_model_switches_the_backend_and_one_that_is_down_stops_no_other(serve, scripted):
    first, second = scripted("openai"), scripted("llamacpp")
    second.script = says("Second.")
    urls = {"a": first.url, "b": second.url, "c": f"127.0.0.1:{free_port()}"}
    models = {f"team/{name}": {"backend": name, "model": "real"} for name in urls}
    client = serve({"backends": {name: {"url": url} for name, url in urls.items()}, "models": models})
    assert [client.chat(model=name).content for name in models] == ["Hi.", "Second.", ""]
    assert [(model.id, model.owned_by) for model in client.sdk.models.list()] == [(f"team/{n}", n) for n in urls]
    assert client.sdk.models.retrieve("team/b").id == "team/b"
    ready = client.http.get("/readyz")
    assert (ready.status_code, [state == "ready" for state in ready.json()["backends"].values()]) == (
        200,
        [True, True, False],
    )


@pytest.mark.parametrize("kind", ["openai", "tgi", "llamacpp", "ollama"])
def test_without_models_an_engine_is_recognised_and_its_own_are_served(serve, scripted, caplog, kind):
    caplog.set_level("INFO", "callgate")
    client = serve({"backends": {"upstream": {"url": scripted(kind).url}}})
    assert [model.id.partition(":")[0] for model in client.sdk.models.list()] == ["real"]
    assert f"of the type {kind}." in caplog.text
    assert (client.sdk.models.retrieve("real").id, client.chat(model="other").status) == ("real", 404)


def test_metrics_count_requests_calls_and_tokens_under_our_own_labels(pair):
    engine, client = pair()
    engine.script = says('<tool_call>{"name": "get_time"}</tool_call><tool_call>{"name": "get_time", "arguments": 1}')
    client.both()
    client.chat(model="chosen by the client")
    lines = client.http.get("/metrics").text.splitlines()
    for line in (
        'callgate_requests_total{model="m",route="/v1/chat/completions",status="200"} 2.0',
        'callgate_requests_total{model="",route="/v1/chat/completions",status="404"} 1.0',
        'callgate_tool_calls_total{model="m",outcome="delivered"} 2.0',
        'callgate_tool_calls_total{model="m",outcome="text"} 2.0',
        'callgate_tokens_total{kind="completion",model="m"} 14.0',
        "callgate_requests_in_flight 0.0",
    ):
        assert line in lines


def test_a_wrong_route_gets_an_error_in_openais_shape(pair):
    _, client = pair()
    response = client.http.post("/chat/completions", json={})
    assert (response.status_code, "ends in /v1" in response.json()["error"]["message"]) == (404, True)
    assert client.http.get("/v1/chat/completions").status_code == 405


@pytest.mark.parametrize(
    ("arguments", "closer", "kinds"),
    [
        ('{"city": "a\\nb", "days": 3}', "}", []),
        ("{'city': 'a'}", "}", ["syntax"]),
        ('{"city": "a",}', "}", ["syntax"]),
        ('{"city": "a\nb"}', "}", ["syntax"]),
        (json.dumps('{"city": 7}'), "}", ["encoding", "type"]),
        ('{"city": "a"', "", ["closer"]),
    ],
)
def test_repairs_are_counted_by_kind_in_text_and_in_an_engines_own_calls(pair, arguments, closer, kinds):
    engine, client = pair()
    own = completion({"tool_calls": [{"function": {"name": "get_weather", "arguments": arguments}}]})
    for engine.script in (
        says(f'<tool_call>{{"name": "get_weather", "arguments": {arguments}{closer}</tool_call>'),
        own,
    ):
        assert client.chat(stream=True).finish == "tool_calls"
    counted = [metric(client, "callgate_repairs_total", kind=kind) for kind in kinds]
    assert (counted, metric(client, "callgate_repairs_total")) == ([2] * len(kinds), 2 * len(kinds))
    assert metric(client, "callgate_first_token_seconds_count", model="m") == 2


def test_a_second_try_is_counted(pair):
    _, client = pair()
    assert client.chat(tool_choice="required").status == 422
    assert metric(client, "callgate_retries_total", kind="second_try") == 1


@pytest.mark.parametrize("connection", ["Upgrade, HTTP2-Settings", "close, upgrade"])
@pytest.mark.parametrize("size", [10, 200_000])
def test_an_offer_of_http_2_is_declined_and_the_request_served(pair, connection, size):
    engine, client = pair()
    body = json.dumps(client.body(messages=[{"role": "user", "content": "x" * size}])).encode()
    for content in (body, iter([body[:7], body[7:]]), body):  # On one connection, unless it is closed.
        headers = {"connection": connection, "upgrade": "h2c"}
        response = client.http.post("/v1/chat/completions", content=content, headers=headers)
        assert (response.status_code, len(engine.sent["messages"][0]["content"])) == (200, size)


def test_an_offer_is_declined_wherever_the_request_is_split(pair, seeds):
    _, client = pair()
    body, url = json.dumps(client.body()), client.http.base_url
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    both = f"{head}Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n{body}{head}Connection: close\r\n\r\n{body}".encode()
    for cut in (0, both.index(b"{"), both.index(b"{") - 1, *(rng.randrange(len(both)) for rng in seeds(10))):
        with socket.create_connection((url.host, url.port), timeout=30) as peer, peer.makefile("rb") as answers:
            peer.sendall(both[:cut])
            time.sleep(0.02)
            peer.sendall(both[cut:])
            assert re.findall(rb"HTTP/1.1 (\d+)", answers.read()) == [b"200", b"200"]
