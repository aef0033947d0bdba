"""Holds many streams on all three APIs while the engine is killed and stalled, clients leave and the config changes."""

import asyncio
import json
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

import aiohttp
import click
import psutil

from tests.soak.engine import answer_to
from tests.support.apis import anthropic_tool, flat
from tests.support.gateway import WEATHER
from tests.support.manual import ROOT
from tests.support.process import eventually, launched, metric
from tests.support.scripted import free_port

CYCLE_SECONDS = 30
_TIMEOUT = 3


def _request(api, word):
    history = [{"role": "user", "content": word}]
    return {"model": "m", "stream": True} | {
        "chat/completions": {"messages": history, "tools": [WEATHER]},
        "responses": {"input": history, "tools": [flat(WEATHER)]},
        "messages": {"messages": history, "tools": [anthropic_tool(WEATHER)], "max_tokens": 999},
    }[api]


def _outcome(word, body):
    """It raises unless the stream is this request's own whole answer, or ends in an error."""
    lines = [line[6:] for line in body.split("\n") if line.startswith("data: ")]
    events, text, arguments = [json.loads(line) for line in lines if line != "[DONE]"], "", ""
    for event in events:
        delta = event["choices"][0]["delta"] if event.get("choices") else event.get("delta", {})
        if isinstance(delta, str):
            delta = {"text" if "text" in event["type"] else "partial_json": delta}
        text += delta.get("content") or delta.get("text", "")
        arguments += delta.get("partial_json") or delta.get("tool_calls", [{}])[0].get("function", {}).get(
            "arguments", ""
        )
    prose, wanted = answer_to(word)
    if events[-1].get("response", events[-1]).get("error"):
        assert prose.startswith(text), body
        assert json.dumps(wanted, separators=(",", ":")).startswith(arguments), body
        return "error event"
    assert lines[-1] == "[DONE]" or events[-1]["type"] in ("response.completed", "message_stop"), body
    assert (text, json.loads(arguments)) == (prose, wanted), body
    return "right"


async def _client(session, rng, until, outcomes):
    await asyncio.sleep(rng.uniform(0, 3))
    while time.monotonic() < until:
        api, word = rng.choice(["chat/completions", "responses", "messages"]), uuid4().hex
        leaves = rng.random() < 0.1
        try:
            async with (
                asyncio.timeout(rng.uniform(0, 5) if leaves else 60),
                session.post(f"/v1/{api}", json=_request(api, word)) as response,
            ):
                body = await response.text()
        except TimeoutError:
            assert leaves, "A request got no end."
            outcomes["left"] += 1
            continue
        if response.status == 200:
            outcomes[_outcome(word, body)] += 1
        else:
            assert "Backend 'lab'" in json.loads(body)["error"]["message"], body
            outcomes[f"status {response.status}"] += 1
            await asyncio.sleep(rng.uniform(0.5, 1.5))


class Soak:
    def __init__(self, stack, folder):
        self._stack, self._port, self._hold = stack, free_port(), 100
        self._start_engine()
        self.gateway = stack.enter_context(launched(self._config(), folder))
        self.outcomes, self.most_streams = Counter(), 0

    def _config(self):
        self._hold += 1
        backend = {"type": "openai", "url": f"http://127.0.0.1:{self._port}/v1"}
        backend |= {"first_token_timeout": _TIMEOUT, "silence_timeout": _TIMEOUT}
        models, server = {"m": {"backend": "lab"}}, {"hold": self._hold, "heartbeat": 1}
        return {"backends": {"lab": backend}, "models": models, "server": server, "store": {"max_mb": 1}}

    def _start_engine(self):
        command = [sys.executable, "-m", "tests.soak.engine", str(self._port)]
        self._engine = self._stack.enter_context(subprocess.Popen(command, cwd=ROOT))
        self._stack.callback(self._engine.kill)

    async def _watch(self, seconds):
        """One reading can miss the peak: at any moment some clients are between two requests."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            await asyncio.sleep(0.25)
            streams = await asyncio.to_thread(metric, self.gateway, "callgate_open_streams")
            self.most_streams = max(self.most_streams, streams)

    async def _disturb(self, cycles):
        for _ in range(cycles):
            began = time.monotonic()
            await self._watch(5)
            self.gateway.file.write_text(json.dumps(self._config()))
            await self._watch(5)
            self._engine.kill()
            await asyncio.sleep(1)
            self._start_engine()
            await asyncio.sleep(7)
            self.gateway.process.send_signal(signal.SIGHUP)
            self._engine.send_signal(signal.SIGSTOP)
            await asyncio.sleep(_TIMEOUT + 1)
            self._engine.send_signal(signal.SIGCONT)
            await asyncio.sleep(began + CYCLE_SECONDS - time.monotonic())

    async def run(self, streams, cycles):
        until, connector = time.monotonic() + cycles * CYCLE_SECONDS, aiohttp.TCPConnector(limit=0)
        async with (
            aiohttp.ClientSession(self.gateway.url, connector=connector) as session,
            asyncio.TaskGroup() as group,
        ):
            group.create_task(self._disturb(cycles))
            for seed in range(streams):
                group.create_task(_client(session, random.Random(f"{seed}/{cycles}"), until, self.outcomes))

    def level(self):
        process = psutil.Process(self.gateway.process.pid)
        tasks = metric(self.gateway, "callgate_tasks")
        return {"sockets": len(process.net_connections()), "tasks": tasks, "MB": process.memory_info().rss >> 20}

    def settle(self, idle):
        """The level, once sockets and tasks are back at theirs. Our own question may be one of each."""
        eventually(lambda: all(self.level()[key] <= idle[key] + 1 for key in ("sockets", "tasks")))
        assert metric(self.gateway, "callgate_requests_in_flight") == metric(self.gateway, "callgate_open_streams") == 0
        return self.level()


def soak(streams, cycles, folder):
    """Python keeps the memory that it has freed, for reuse. So the first cycle sets the level for the others."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        trial = Soak(stack, folder)
        eventually(lambda: trial.gateway.http.get("/readyz").status_code == 200 and trial.level()["tasks"])
        levels = [trial.level()]
        for count in filter(None, (1, cycles - 1)):
            asyncio.run(trial.run(streams, count))
            levels.append(trial.settle(levels[0]))
        assert trial.gateway.log.read_text().count("reloaded") == 2 * cycles
    assert levels[-1]["MB"] <= levels[1]["MB"] * 1.15, levels
    assert trial.most_streams > 0.95 * streams, trial.most_streams
    assert min(trial.outcomes[kind] for kind in ("right", "error event", "left", "status 503")) > 0
    return {"outcomes": trial.outcomes, "most streams": trial.most_streams, "levels": levels}


@click.command(help=__doc__)
@click.option("--streams", default=1000, show_default=True)
@click.option("--minutes", default=10, show_default=True)
def main(streams, minutes):
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(soak(streams, minutes * 60 // CYCLE_SECONDS, Path(folder))))


if __name__ == "__main__":
    main()
