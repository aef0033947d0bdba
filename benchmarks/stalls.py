"""How late the chunks of small streams come, alone and while large requests are rendered and validated."""

import asyncio
import multiprocessing
import random
import re
import tempfile
import time
from pathlib import Path
from statistics import quantiles

import aiohttp
import click
import httpx
from aiohttp import web

from benchmarks import bodies, scripts
from tests.support.process import launched
from tests.support.scripted import ScriptedEngine, chunk, ending, free_port

STREAMS, GAP, LARGE_PER_SECOND = 16, 0.02, 5
LOADS = {"nothing": None, "40 tools, 60 messages": (40, 60), "200 strict tools, 500 messages": (200, 500)}


def send_large(port, url, tools, messages, ready):
    """In a process of its own, with its engine, so that it delays the measuring only through the gateway."""
    rng, arguments = random.Random(1), {"code": "pass", "retries": 1}
    with ScriptedEngine("llamacpp", port=port) as engine, httpx.Client(trust_env=False, timeout=60) as client:
        scripts.prepare(engine, "llamacpp, raw", scripts.hermes("python", arguments), "python", arguments, 4)
        body = bodies.body(rng, "chat", bodies.tools(rng, tools, strict=tools > 100), messages, model="large")
        while True:
            began = time.monotonic()
            client.post(f"{url}/v1/chat/completions", content=body).raise_for_status()
            ready.set()
            time.sleep(max(began + 1 / LARGE_PER_SECOND - time.monotonic(), 0))


async def delays(port, url, seconds):
    """In milliseconds, from the engine's write to the client's read."""

    async def complete(request):
        await (response := web.StreamResponse()).prepare(request)
        await asyncio.sleep(random.uniform(0, GAP))
        for _ in range(int(seconds / GAP)):
            await response.write(chunk({"content": f"at {time.monotonic()} "}))
            await asyncio.sleep(GAP)
        await response.write(b"".join(ending()))
        return response

    async def listen(session):
        body = {"model": "small", "stream": True, "messages": [{"role": "user", "content": "Go."}]}
        async with session.post(f"{url}/v1/chat/completions", json=body) as response:
            sent = (float(at) async for line in response.content for at in re.findall(rb"at ([\d.]+)", line))
            return [(time.monotonic() - at) * 1e3 async for at in sent]

    (app := web.Application()).add_routes([web.post("/v1/chat/completions", complete)])
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    async with aiohttp.ClientSession() as session:
        streams = await asyncio.gather(*(listen(session) for _ in range(STREAMS)))
    await runner.cleanup()
    return [delay for stream in streams for delay in stream[5:]]


@click.command(help=__doc__)
@click.option("--seconds", default=10, show_default=True)
def main(seconds):
    ports, spawning = {"small": free_port(), "large": free_port()}, multiprocessing.get_context("spawn")
    kinds = {"small": "openai", "large": "llamacpp"}
    backends = {name: {"type": kinds[name], "url": f"127.0.0.1:{port}"} for name, port in ports.items()}
    config = {"backends": backends, "models": {name: {"backend": name} for name in ports}}
    print("| Beside | Median | 99th percentile |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, launched(config, Path(folder)) as gateway:
        for name, size in LOADS.items():
            ready = spawning.Event()
            sender = spawning.Process(
                target=send_large, args=(ports["large"], gateway.url, *(size or ()), ready), daemon=True
            )
            if size:
                sender.start()
                assert ready.wait(60)
            points = quantiles(asyncio.run(delays(ports["small"], gateway.url, seconds)), n=100)
            if size:
                assert sender.is_alive()
                sender.kill()
                sender.join()
            print(f"| {name} | {points[49]:.1f} | {points[98]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
