"""Fallbacks, and engines that come back as something else."""

import time

import pytest

from tests.support.apis import post_message, post_response
from tests.support.process import metric
from tests.support.raw import HERMES, RawRoute
from tests.support.real import llama_server_process
from tests.support.scripted import DIE, STALL, Reply, ScriptedEngine, chunk, free_port, says, whole

HALF_A_CALL = chunk({"content": '<tool_call>{"name": "get_weather", "arguments": {"ci'})


@pytest.fixture
def lineup(serve, scripted):
    def start(**server):
        first, second = scripted(), scripted()
        first.script, second.script = says("First."), says("Second.")
        backends = {"a": {"url": first.url, "first_token_timeout": 0.4}, "b": {"url": second.url}}
        model = {"backend": "a", "model": "real", "defaults": {"top_k": 3}, "fallbacks": ["b"]}
        return first, second, serve({"backends": backends, "models": {"m": model}, "server": server})

    return start


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fault",
    [*(whole({"error": "No."}, status) for status in (404, 429, 500)), Reply([STALL]), Reply([HALF_A_CALL, DIE])],
)
def test_a_failure_before_the_first_byte_goes_to_the_fallback(lineup, fault, stream):
    first, second, client = lineup()
    first.script = fault
    assert client.chat(stream=stream).content == "Second."
    assert (second.sent["model"], second.sent["top_k"]) == ("real", 3)
    assert (
        metric(client, "callgate_retries_total", kind="fallback")
        == metric(client, "callgate_upstream_errors_total")
        == 1
    )


def test_after_the_first_byte_and_for_a_bad_request_there_is_no_fallback(lineup):
    first, second, client = lineup(cooldown=0)
    first.script = whole({"error": "Bad."}, 400)
    assert client.chat().status == 400
    first.script = Reply([chunk({"content": "Fir"}), DIE])
    answer = client.chat(stream=True)
    assert (answer.content, answer.error["code"], second.requests) == ("Fir", "backend_error", [])
    assert client.chat().content == "Second."  # Nothing of a whole answer had been sent.


def test_a_cool_down_only_reorders(lineup):
    first, second, client = lineup(cooldown=0.6)
    first.script = failure = whole({"error": "No."}, 500)
    assert [post(client).status_code for post in (post_response, post_message)] == [200, 200]
    assert len(first.requests) == 1
    first.script, second.script = says("First."), failure
    assert client.chat().content == "First."
    first.script = failure
    assert (client.chat().status, client.chat().status, len(first.requests), len(second.requests)) == (502, 502, 4, 5)
    second.script = says("Second.")
    assert client.chat().content == "Second."
    first.script = says("First.")
    assert client.chat().content == "Second."
    time.sleep(0.6)
    assert client.chat().content == "First."


def test_a_first_backend_that_was_never_up_is_passed_over_on_every_route(serve, scripted):
    engine = scripted()
    backends = {"a": {"url": f"127.0.0.1:{free_port()}"}, "b": {"url": engine.url}}
    model = {"backend": "a", "dialect": "glm", "fallbacks": [{"backend": "b", "model": "other"}]}
    client = serve({"backends": backends, "models": {"m": model}, "server": {"cooldown": 0}})
    assert (client.chat().content, engine.sent["model"], client.http.get("/readyz").status_code) == (
        "Hi.",
        "other",
        200,
    )
    assert post_message(client, route="/count_tokens").status_code == 200
    engine.script = whole({"data": [{"embedding": [1]}]})
    assert client.http.post("/v1/embeddings", json={"model": "m", "input": "a"}).json()["model"] == "m"


def test_an_engine_that_restarts_unnoticed_is_discovered_again(serve):
    port = free_port()
    client = serve({"backends": {"b": {"url": f"127.0.0.1:{port}"}}, "models": {"m": {"backend": "b"}}})
    for word in ("these", "those"):
        with ScriptedEngine("llamacpp", port=port) as engine:
            route = RawRoute(engine, "llamacpp", HERMES.replace("these", word))
            assert (client.chat().content, f"You have {word} tools" in route.prompt) == ("Hi.", True)
        time.sleep(0.15)
    with ScriptedEngine("openai", port=port) as engine:
        assert (client.chat().content, engine.last_path) == ("Hi.", "/v1/chat/completions")


def test_a_model_that_an_engine_no_longer_has_is_not_answered_by_another(serve, scripted):
    engine = scripted("tgi")
    client = serve({"backends": {"b": {"url": engine.url}}})
    assert client.chat(model="real", tools=None).content == "Hi."
    engine.routes["/info"]["model_id"] = "new"
    time.sleep(0.15)
    assert [client.chat(model=name, tools=None).status for name in ("real", "new")] == [404, 200]


def test_a_real_llama_server_is_killed_mid_stream_and_ollama_serves_the_next_request(serve, lab, tmp_path):
    with llama_server_process(tmp_path) as (url, process):
        backends = {"llama": {"url": url}, "ollama": {"url": lab.url("ollama")}}
        model = {"backend": "llama", "fallbacks": [{"backend": "ollama", "model": "ollama"}]}
        client = serve({"backends": backends, "models": {"m": model}})
        body = client.body(stream=True, tools=None, max_tokens=1500, logit_bias={"2": -100})
        with client.http.stream("POST", "/v1/chat/completions", json=body) as response:
            lines = response.iter_lines()
            assert len([next(lines) for _ in range(8)]) == 8
            process.kill()
            last = [line for line in lines if line][-1]
    assert ('"backend_error"' in last, "'llama'" in last) == (True, True)
    answer = client.chat(tools=None, max_tokens=5, temperature=0)
    assert (answer.status, bool(answer.content)) == (200, True)
