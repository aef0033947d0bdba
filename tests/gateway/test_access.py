"""Safe by default: keys, web pages, and what never leaves or is never written down."""

import json
import ssl

import httpx
import pytest
import trustme
from click.testing import CliRunner

from gateway.cli import main
from tests.support.apis import post_message, post_response
from tests.support.gateway import strict
from tests.support.process import config_for
from tests.support.raw import writes
from tests.support.scripted import ScriptedEngine, free_port, says, whole

PROBES = ("/healthz", "/readyz", "/metrics")
TRACE = f"00-{'a' * 32}-{'b' * 16}-01"


def ask(client, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return client.http.post("/v1/chat/completions", json=client.body(), headers=headers)


def test_another_address_needs_keys_or_has_to_be_called_open(monkeypatch):
    monkeypatch.delenv("CALLGATE_API_KEYS", raising=False)
    result = CliRunner().invoke(main, ["serve", "--upstream", "127.0.0.1:1", "--host", "0.0.0.0"])
    assert (result.exit_code, "CALLGATE_API_KEYS" in result.output, "--open" in result.output) == (1, True, True)


def test_every_route_but_the_probes_needs_a_key(pair, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text("\ufeffone\r\ntwo\r\n")
    monkeypatch.setenv("THIRD", "three")
    engine, client = pair(server={"api_keys": ["${file:keys}", "${THIRD}"]})
    for headers in ({}, {"authorization": "Bearer"}, {"authorization": "Bearer on"}, {"authorization": "Basic one"}):
        refused = [
            ask(client, **headers),
            post_response(client, headers),
            client.http.get("/v1/models", headers=headers),
        ]
        assert {(r.status_code, r.json()["error"]["code"]) for r in refused} == {(401, "invalid_api_key")}
    assert post_message(client, {"x-api-key": "onee"}).json()["error"]["type"] == "authentication_error"
    assert (engine.requests, client.http.get("/anything").status_code) == ([], 401)
    both = {"x_api_key": "for another", "authorization": "Bearer three", "host": "gateway.example", "origin": "null"}
    for headers in ({"authorization": "bearer one"}, {"x_api_key": "two"}, both):
        assert ask(client, **headers).status_code == 200
    assert [client.http.get(path).status_code for path in PROBES] == [200] * 3


@pytest.mark.parametrize(
    ("server", "headers", "status"),
    [
        ({}, {"origin": "https://evil.example"}, 403),
        ({}, {"origin": "null"}, 403),
        ({}, {"origin": "http://localhost:3000"}, 403),
        ({}, {"host": "evil.example:8400"}, 403),
        ({}, {"host": "127.0.0.1.evil.example"}, 403),
        ({}, {"host": "[::1]:8400", "origin": "http://[::1]:8400"}, 200),
        ({}, {"host": "LocalHost:8400"}, 200),
        ({"allowed_hosts": ["Host.Docker.Internal:8400"]}, {"host": "host.docker.internal:8400"}, 200),
        ({"host": "0.0.0.0", "open": True}, {"host": "gateway.example"}, 200),
        ({"host": "0.0.0.0", "open": True}, {"host": "evil.example", "origin": "http://evil.example"}, 403),
    ],
)
def test_a_web_page_cannot_drive_a_keyless_gateway(pair, server, headers, status):
    engine, client = pair(server=server)
    assert (ask(client, **headers).status_code, len(engine.requests)) == (status, status == 200)
    preflight = client.http.options("/v1/chat/completions", headers=headers | {"access-control-request-method": "POST"})
    assert not any(name.startswith("access-control") for name in preflight.headers)
    assert server or client.http.get("/metrics", headers=headers).status_code == status


def test_the_probe_port_has_no_api_and_tells_no_address(launch):
    port, backends = free_port(), {"lab": {"type": "openai", "url": f"http://127.0.0.1:{free_port()}"}}
    client = launch({"backends": backends, "server": {"probe_host": "127.0.0.1"}}, "--probe-port", str(port))
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"host": "10.1.2.3"}, trust_env=False) as probes:
        assert [probes.get(path).status_code for path in (*PROBES, "/v1/models")] == [200, 503, 200, 404]
        assert probes.get("/readyz").json()["backends"] == {"lab": "not ready"}
    assert "cannot be reached" in client.http.get("/readyz").text


def test_an_engine_gets_its_own_headers_and_the_trace_and_nothing_else(pair):
    engine, client = pair(backend={"api_key": "engine-key", "headers": {"X-Team": "blue"}})
    engine.script = whole({"error": "Wrong key: engine-key"}, 401, set_cookie="a=b")
    private = {"authorization": "Bearer mine", "x_api_key": "mine", "cookie": "mine=1", "x_other": "mine"}
    for _ in range(2):
        response = ask(client, traceparent=TRACE, tracestate="a=b", x_request_id="job-7", **private)
    assert ("engine-key" in response.text, "set-cookie" in response.headers) == (False, False)
    sent = {name.lower(): value for name, value in engine.last_headers.items()}
    wanted = {"authorization": "Bearer engine-key", "x-team": "blue", "traceparent": TRACE, "tracestate": "a=b"}
    assert sent.items() >= (wanted | {"x-request-id": response.headers["x-request-id"]}).items()
    assert ("mine" in str(sent), "cookie" in sent, sent["x-request-id"]) == (False, False, "job-7")
    response = ask(client, traceparent="junk", x_request_id='a"b')
    assert (response.headers["x-request-id"][:4], engine.last_headers["traceparent"]) == ("req_", None)


def test_a_private_ca_is_trusted_only_for_its_backend(serve, stack, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    backend = {"type": "openai", "url": stack.enter_context(ScriptedEngine(tls=context)).url}
    backends = {"trusting": backend | {"ca_file": "ca.pem"}, "plain": backend}
    client = serve({"backends": backends, "models": {name: {"backend": name} for name in backends}})
    assert client.chat(model="trusting").content == "Hi."
    assert "certificate verify failed" in client.chat(model="plain").error["message"]


def test_the_log_has_a_line_for_each_request_and_no_text_or_secret(scripted, launch):
    engine = scripted()
    config = config_for(engine, server={"api_keys": "PRIVATE-key"})
    config["backends"]["lab"]["api_key"] = "PRIVATE-engine"
    client, messages = launch(config), [{"role": "user", "content": "PRIVATE prompt"}]
    client.http.headers.update({"authorization": "Bearer PRIVATE-key", "traceparent": TRACE})
    engine.script = says(
        "<tool_call>{'name': 'get_weather', 'arguments': {'city': 'PRIVATE', 'days': '3'}}</tool_call>"
    )
    answer = client.chat(messages=messages, stream=True, PRIVATE=1)
    engine.script = whole({"error": "PRIVATE prompt is bad"}, 500)
    client.chat(messages=messages)
    client.chat(model="PRIVATE\n")
    client.http.get("/v1/PRIVATE?PRIVATE", headers={"authorization": "Bearer PRIVATE-wrong"})
    assert "PRIVATE" not in client.http.get("/metrics").text + client.log.read_text()
    first, *rest = (json.loads(line) for line in client.log.read_text().splitlines() if line.startswith("{"))
    wanted = {"id": answer.headers["x-request-id"], "model": "m", "backend": "lab", "trace_id": "a" * 32}
    assert first.items() >= (wanted | {"calls": {"delivered": 1}, "repairs": ["syntax", "type"]}).items()
    assert [(line["status"], line["error"]) for line in rest] == [
        (502, "backend_error"),
        (404, "model_not_found"),
        (401, "invalid_api_key"),
    ]


def test_nothing_that_a_client_names_is_fetched(pair, scripted):
    (engine, client), bait, fetched = pair(), scripted(), []
    bait.routes["/v1/x"] = lambda _: fetched.append(1) or whole({})
    url = f"{bait.url}/x"
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    assert client.chat(messages=image).status == client.chat(tools=[strict("t", a={"$ref": url})]).status == 400
    for fields in ({"messages": image}, {"input": [{"image": url}]}):
        assert client.http.post("/v1/embeddings", json={"model": "m", **fields}).status_code == 400
    assert (fetched, engine.requests) == ([], [])


def test_tgi_is_not_shown_an_address_that_it_would_fetch(raw):
    (route, client), text = raw("tgi"), "See ![](http://127.0.0.1:1/a.png)"
    route.model = writes(text.replace("![", "!~["))
    assert client.chat(messages=[{"role": "user", "content": text}]).content == text
    assert "![](" not in route.prompt
    assert client.http.post("/v1/completions", json={"model": "m", "prompt": text}).status_code == 400
