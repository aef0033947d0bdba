import json

from tests.support.gateway import events_of
from tests.support.scripted import DIE, Reply, event, whole

PIECE = event({"model": "real", "choices": [{"index": 0, "text": "a", "finish_reason": None}]})


def test_embeddings_go_to_the_engine_under_its_name_for_the_model(pair):
    engine, client = pair("ollama")
    engine.script = whole({"model": "real", "data": [{"embedding": [0.25]}]})
    response = client.http.post("/v1/embeddings", json={"model": "m", "input": "a", "options": {"num_ctx": 1}})
    assert (engine.last_path, engine.sent) == ("/v1/embeddings", {"model": "real", "input": "a"})
    assert response.json() == {"model": "m", "data": [{"embedding": [0.25]}]}
    assert response.headers["x-callgate-dropped"] == "options"


def test_a_relayed_stream_ends_with_done_or_with_an_error(pair):
    engine, client = pair()
    request = {"model": "m", "prompt": "a", "stream": True}
    engine.script = Reply([PIECE, event({"choices": [{"index": 0, "text": "", "finish_reason": "eos_token"}]})])
    first, last, done = events_of(client.http.post("/v1/completions", json=request).text)
    assert (json.loads(first)["model"], json.loads(last)["choices"][0]["finish_reason"], done) == (
        "m",
        "stop",
        "[DONE]",
    )
    for pieces in ([PIECE, DIE], [PIECE]):
        engine.script = Reply(pieces)
        assert "error" in json.loads(events_of(client.http.post("/v1/completions", json=request).text)[-1])


def test_an_engine_without_the_route_says_so(pair):
    _, client = pair("tgi")
    response = client.http.post("/v1/embeddings", json={"model": "m", "input": "a"})
    assert (response.status_code, response.json()["error"]["message"]) == (400, "Backend 'lab' has no /v1/embeddings.")
