"""Reloading, draining and workers, on the real command."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support.apis import post_response, read_response
from tests.support.process import config_for, eventually, metric
from tests.support.scripted import STALL, Reply, chunk, ending, says
from tests.support.tiny import save_tiny_model


def pausing(release):
    return Reply([chunk({"content": "Old "}), lambda: release.wait(30), chunk({"content": "answer."}), *ending()])


def publish(folder, version, **files):
    """As the kubelet updates a mounted ConfigMap."""
    (folder / f"..{version}").mkdir(parents=True)
    for name, text in files.items():
        (folder / f"..{version}" / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(f"..{version}")
    (folder / "..next").rename(folder / "..data")


def apart(client, method="POST", path="/v1/chat/completions", **fields):
    """On a connection of its own, so that any worker may get it."""
    return client.http.request(method, path, json=client.body(**fields), headers={"connection": "close"})


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_swapped_config_map_is_loaded_and_an_open_stream_ends_on_the_old_one(scripted, launch, tmp_path, workers):
    old, new, release = scripted(), scripted(), threading.Event()
    old.script, new.script = pausing(release), says("New.")
    publish(tmp_path / "map", 1, config=json.dumps(config_for(old)))
    client = launch(tmp_path / "map/config", "--workers", workers)
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(client.chat, stream=True)
        eventually(lambda: old.requests)
        publish(tmp_path / "map", 2, config=json.dumps(config_for(new)))
        eventually(lambda: client.log.read_text().count("reloaded") == int(workers))
        assert all("New." in apart(client).text for _ in range(10))
        release.set()
        assert (stream.result().content, stream.result().finish) == ("Old answer.", "stop")


def test_a_bad_file_keeps_the_old_one_and_says_why(scripted, launch):
    client = launch(config := config_for(scripted(), server={"api_keys": "key"}))
    client.http.headers["x-api-key"] = "key"
    stored = read_response(post_response(client))["id"]
    for text, cause in (
        ("backends: [", "not valid YAML"),
        (json.dumps(config | {"modles": {}}), "did you mean models"),
    ):
        client.file.write_text(text)
        eventually(lambda cause=cause: cause in client.log.read_text())
        assert (client.chat().content, metric(client, "callgate_stale_config")) == ("Hi.", 1)
    client.file.write_text(json.dumps(config | {"server": {"api_keys": "key", "drain_timeout": 1}}))
    eventually(lambda: metric(client, "callgate_stale_config") == 0)
    assert "only with a restart: drain_timeout" in client.log.read_text()
    assert client.http.get(f"/v1/responses/{stored}").status_code == 200


def test_a_reload_cannot_take_the_keys_from_an_address_that_needs_them(pair, caplog):
    engine, client = pair(server={"host": "0.0.0.0", "api_keys": "key"})
    client.file.write_text(json.dumps(config_for(engine)))
    eventually(lambda: "could use the models" in caplog.text)
    assert client.chat().status == 401


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sighup_reloads_and_a_rotated_key_file_is_noticed(scripted, launch, tmp_path, workers):
    (keys := tmp_path / "keys").write_text("old")
    client = launch(config_for(scripted(), server={"api_keys": "${file:keys}"}), "--workers", workers)
    eventually(lambda: metric(client, "callgate_tasks") >= 3 * int(workers))
    client.process.send_signal(signal.SIGHUP)
    eventually(lambda: client.log.read_text().count("reloaded") == int(workers))
    keys.write_text("new")
    eventually(lambda: client.log.read_text().count("reloaded") == 2 * int(workers))
    assert [client.http.get("/v1/models", headers={"x-api-key": key}).status_code for key in ("old", "new")] == [
        401,
        200,
    ]


def test_a_reload_keeps_the_bundled_engines_model(serve, tmp_path, caplog):
    caplog.set_level("INFO", "callgate")
    model = {"backend": "b", "model": str(save_tiny_model(tmp_path / "tiny"))}
    client = serve(config := {"backends": {"b": {"type": "transformers", "threads": 1}}, "models": {"m": model}})
    fields = {"tools": None, "max_tokens": 3, "temperature": 0}
    expected = client.chat(**fields).content
    client.file.write_text(json.dumps(config | {"models": {"renamed": model}}))
    eventually(lambda: client.chat(**fields).status == 404)
    assert (client.chat(model="renamed", **fields).content, caplog.text.count("Loading")) == (expected, 1)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_drains_and_a_stream_that_outlasts_the_drain_gets_an_error(scripted, launch, workers):
    engine, release = scripted(), threading.Event()
    engine.script = lambda body: Reply([chunk({"content": "Never"}), STALL]) if "seed" in body else pausing(release)
    client = launch(config_for(engine, server={"drain_timeout": 2}), "--workers", workers)

    def is_closed():
        try:
            return not apart(client, "GET", "/healthz")
        except httpx.TransportError:
            return True

    with ThreadPoolExecutor(2) as pool:
        short, endless = pool.submit(client.chat, stream=True), pool.submit(client.chat, stream=True, seed=1)
        eventually(lambda: len(engine.requests) == 2)
        client.process.terminate()
        eventually(is_closed)
        release.set()
        assert (short.result().content, endless.result().error["code"]) == ("Old answer.", "shutting_down")
    assert client.process.wait(20) == 0


def test_workers_share_their_metrics_and_one_that_dies_is_replaced(scripted, launch):
    client = launch(config_for(scripted()), "--workers", "2")

    def workers():
        return [
            child for child in psutil.Process(client.process.pid).children() if "spawn_main" in str(child.cmdline())
        ]

    eventually(lambda: metric(client, "callgate_tasks") >= 6)
    for paused in workers():  # So that each surely serves some.
        paused.suspend()
        assert {apart(client).status_code for _ in range(5)} == {200}
        paused.resume()
    assert metric(client, "callgate_requests_total", status="200") == 10
    (killed := workers()[0]).kill()
    eventually(lambda: not killed.is_running() and len(workers()) == 2)
    assert metric(client, "callgate_tokens_total", kind="completion") == 70


@pytest.mark.parametrize("key", ["workers", "replicas"])
def test_without_a_shared_store_several_processes_never_find_a_response_by_chance(scripted, launch, key):
    client = launch(config_for(scripted(), server={key: 2}))
    first = read_response(post_response(client))
    refusals = [
        post_response(client, previous_response_id=first["id"]),
        post_response(client, input=[{"type": "item_reference", "id": first["output"][0]["id"]}]),
        post_response(client, store=True),
        *(client.http.request(method, f"/v1/responses/{first['id']}") for method in ("GET", "DELETE")),
    ]
    assert {(response.status_code, "store.url" in response.text) for response in refusals} == {(400, True)}
    assert first["store"] is False
