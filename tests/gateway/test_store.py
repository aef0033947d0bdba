"""Stored responses, in memory and on a real Valkey."""

import signal
import time

import openai
import pytest
import redis

from tests.support.apis import post_response, read_response
from tests.support.process import config_for
from tests.support.real import valkey
from tests.support.scripted import free_port, says

OTHER_KEY = {"authorization": "Bearer other"}
# As format 1 writes it for a caller without a key. Every later version has to read it.
KEY_1, RECORD_1 = (
    "callgate:134a4961f7f877e72f0891969679c551:resp_" + "a" * 32,
    '{"format":1,"input":[{"role":"user","content":"Old question."}],"response":{"id":"resp_' + "a" * 32 + '","output":'
    '[{"id":"msg_' + "a" * 32 + '0000","type":"message","role":"assistant","status":"completed","content":'
    '[{"type":"output_text","text":"Old answer.","annotations":[],"logprobs":[]}]}]}}',
)


@pytest.fixture(params=["memory", "valkey"])
def store(request, stack):
    if request.param == "memory":
        return {}
    stack.enter_context(valkey(port := free_port()))
    return {"url": f"valkey://127.0.0.1:{port}"}


def said(engine):
    return [message["content"] for message in engine.sent["messages"]]


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def test_a_conversation_is_continued_retrieved_and_deleted(pair, store):
    engine, client = pair(store=store)
    responses = client.sdk.responses
    first = responses.create(model="m", input="One.", instructions="Only for the first.")
    with responses.stream(model="m", input="Two.", previous_response_id=first.id) as events:
        second = events.get_final_response()
    assert responses.retrieve(first.id) == first
    responses.delete(first.id)
    responses.create(model="m", input=[{"id": second.output[0].id}], previous_response_id=second.id)
    assert said(engine) == ["One.", "Hi.", "Two.", "Hi.Hi."]
    for act in (responses.retrieve, responses.delete):
        with pytest.raises(openai.NotFoundError, match=first.id):
            act(first.id)


def test_an_id_that_is_unknown_unstored_or_another_keys_is_an_error(pair, store):
    engine, client = pair(store=store)
    others, unstored = (
        read_response(post_response(client, OTHER_KEY)),
        read_response(post_response(client, store=False)),
    )
    for response in (others, unstored, {"id": "resp_*", "output": [{"id": "msg_1"}]}):
        assert refusal(post_response(client, previous_response_id=response["id"])) == (
            400,
            "previous_response_not_found",
        )
        reference = {"type": "item_reference", "id": response["output"][0]["id"]}
        assert refusal(post_response(client, input=[reference])) == (400, "item_not_found")
        for method in ("GET", "DELETE"):
            assert refusal(client.http.request(method, f"/v1/responses/{response['id']}")) == (
                404,
                "response_not_found",
            )
    assert (len(engine.requests), others["store"], unstored["store"]) == (2, True, False)
    assert client.http.get(f"/v1/responses/{others['id']}", headers=OTHER_KEY).json() == others


def test_a_response_expires(pair, store):
    _, client = pair(store=store | {"max_hours": 0.5 / 3600})
    path = f"/v1/responses/{read_response(post_response(client))['id']}"
    assert client.http.get(path).status_code == 200
    time.sleep(0.6)
    assert client.http.get(path).status_code == 404


def test_the_oldest_responses_leave_a_full_memory(pair):
    _, client = pair(store={"max_mb": 0.1})
    ids = [read_response(post_response(client, input="a" * 30_000))["id"] for _ in range(5)]
    assert read_response(post_response(client, input="a" * 200_000))["store"] is False
    assert [client.http.get(f"/v1/responses/{one}").status_code for one in ids] == [404, 404, 200, 200, 200]
    assert "store.max_mb" in post_response(client, input="a" * 200_000, store=True).json()["error"]["message"]


def test_two_processes_share_a_conversation_and_outlive_the_store(scripted, launch):
    engine, port = scripted(), free_port()
    config = config_for(engine, store={"url": f"redis://:secret@127.0.0.1:{port}/0"})
    gateways, last = [launch(config), launch(config)], None
    with valkey(port, "--requirepass", "secret") as server:
        for turn in range(4):
            engine.script = says(f"A{turn}")
            last = read_response(
                post_response(gateways[turn % 2], input=f"Q{turn}", previous_response_id=last, stream=True)
            )["id"]
        assert said(engine) == ["Q0", "A0", "Q1", "A1", "Q2", "A2", "Q3"]
        server.send_signal(signal.SIGSTOP)
        assert refusal(gateways[1].http.get(f"/v1/responses/{last}")) == (503, "store_unavailable")
    client = gateways[0]
    for response in (post_response(client, previous_response_id=last), post_response(client, store=True)):
        assert refusal(response) == (503, "store_unavailable")
        assert ("store.url" in response.text, "secret" in response.text) == (True, False)
    assert [read_response(post_response(client, **fields))["store"] for fields in ({}, {"store": False})] == [False] * 2
    assert (client.chat().content, "secret" in client.log.read_text()) == ("A3", False)
    for _ in range(2):  # The second time, its pooled connection is to a server that has gone.
        with valkey(port, "--requirepass", "secret"):
            assert read_response(post_response(client))["store"] is True


def test_a_record_of_the_first_format_is_read_and_one_of_a_later_is_named(pair, stack):
    stack.enter_context(valkey(port := free_port()))
    engine, client = pair(store={"url": f"redis://127.0.0.1:{port}"})
    server, stored = stack.enter_context(redis.Redis("127.0.0.1", port)), KEY_1.rpartition(":")[2]
    server.set(KEY_1, RECORD_1)
    read_response(post_response(client, previous_response_id=stored, store=False))
    assert (said(engine), server.keys()) == (["Old question.", "Old answer.", "Hello."], [KEY_1.encode()])
    server.set(KEY_1, '{"format":2}')
    assert "later version" in post_response(client, previous_response_id=stored).text
