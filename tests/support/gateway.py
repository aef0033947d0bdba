"""A gateway on a real socket, and a client that holds it to the protocol."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from uuid import uuid4

import anthropic
import httpx
import openai
import uvicorn
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from gateway.app import App
from gateway.loading import Source
from gateway.server import configure, listen

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Weather in a city",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
            "required": ["city"],
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "get_time"}}


@dataclass
class Answer:
    content: str = ""
    reasoning: str = ""
    texts: list = field(default_factory=list)  # The name and the argument text of each call.
    finish: str | None = None
    usage: tuple | None = None
    error: dict | None = None
    status: int = field(default=200, compare=False)
    ids: list = field(default_factory=list, compare=False)
    tokens: list = field(default_factory=list, compare=False)
    headers: dict = field(default_factory=dict, compare=False)

    @property
    def calls(self):
        return [(name, json.loads(text)) for name, text in self.texts]

    def add(self, message, choice):
        self.content += message.get("content") or ""
        self.reasoning += message.get("reasoning_content") or ""
        self.tokens += (choice["logprobs"] or {}).get("content", [])
        assert self.finish is None
        self.finish = choice["finish_reason"]
        for call in message.get("tool_calls", ()):
            if call.get("index", len(self.texts)) == len(self.texts):
                assert call["type"] == "function"
                self.ids.append(call["id"])
                self.texts.append([call["function"]["name"], ""])
            else:
                assert (call["index"], call.keys()) == (len(self.texts) - 1, {"index", "function"})
                assert "name" not in call["function"]
            self.texts[-1][1] += call["function"]["arguments"]

    def count(self, usage):
        if usage:
            assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
            self.usage = usage["prompt_tokens"], usage["completion_tokens"]


def events_of(text):
    assert text.endswith("\n\n")
    return [event.removeprefix("data: ") for event in text[:-2].split("\n\n")]


def read_answer(response):
    answer = Answer(status=response.status_code, headers=response.headers)
    if response.status_code != 200:
        answer.error = response.json()["error"]
        assert answer.error.keys() == {"message", "type", "param", "code"}
    elif response.headers["content-type"] == "application/json":
        ChatCompletion.model_validate(body := response.json())
        answer.add(body["choices"][0]["message"], body["choices"][0])
        answer.count(body.get("usage"))
    else:
        *chunks, last = events_of(response.text)
        for number, chunk in enumerate(map(json.loads, chunks)):
            ChatCompletionChunk.model_validate(chunk)
            answer.count(chunk.get("usage"))
            for choice in chunk["choices"]:
                assert (choice["delta"].get("role") == "assistant") == (number == 0)
                answer.add(choice["delta"], choice)
        answer.error = None if last == "[DONE]" else json.loads(last)["error"]
        assert bool(answer.error) != bool(answer.finish)
    assert len(set(answer.ids)) == len(answer.ids)
    return answer


class Client:
    def __init__(self, url):
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=120, trust_env=False)
        self.sdk = openai.OpenAI(
            base_url=f"{url}/v1",
            api_key="client-key",
            max_retries=0,
            timeout=120,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    @cached_property
    def anthropic(self):
        http = anthropic.DefaultHttpxClient(trust_env=False)
        return anthropic.Anthropic(
            base_url=self.url, api_key="client-key", max_retries=0, timeout=120, http_client=http
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.sdk.close()
        if "anthropic" in vars(self):
            self.anthropic.close()

    def body(self, **fields):
        body = {"model": "m", "messages": [{"role": "user", "content": "Hello."}], "tools": [WEATHER, CLOCK]}
        return body | ({"stream_options": {"include_usage": True}} if fields.get("stream") else {}) | fields

    def post(self, **fields):
        return self.http.post("/v1/chat/completions", content=json.dumps(self.body(**fields)))

    def chat(self, **fields):
        return read_answer(self.post(**fields))

    def both(self, **fields):
        """The answer, after checking that it is the same whole and streamed."""
        whole, streamed = self.chat(**fields), self.chat(stream=True, **fields)
        assert whole == streamed
        return whole


@contextmanager
def running_gateway(config, folder):
    (file := folder / f"{uuid4()}.yaml").write_text(json.dumps(config, default=str, ensure_ascii=False))
    settings = (source := Source(file)).load()
    server = uvicorn.Server(configure(App(source, settings), settings.server))
    with listen("127.0.0.1", 0, settings.server.client_timeout) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        # The event loop closes the socket that it is given.
        thread = threading.Thread(target=server.run, args=([listener.dup()],))
        thread.start()
        try:
            with Client(url) as client:
                client.http.get("/healthz").raise_for_status()
                client.file = file
                yield client
        finally:
            server.should_exit = True
            thread.join()


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def strict(name, **properties):
    return {"type": "function", "function": {"name": name, "strict": True, "parameters": closed(**properties)}}


def named(tool):
    return {"type": "function", "function": {"name": tool["function"]["name"]}}
