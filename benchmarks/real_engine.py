"""What the gateway adds on a real llama-server: to the first token, and to a whole turn that ends in a call."""

import json
import random
import tempfile
import time
from pathlib import Path
from statistics import median

import click
import httpx

from tests.support.lab import TOOL, conversation
from tests.support.process import launched
from tests.support.real import TEMPLATES, llama_server_process

CITIES = ["Paris", "Rome", "Quito", "Accra", "Hanoi", "Sofia", "Tunis", "Dakar"]


def timed(client, url, body):
    """Milliseconds to the first output and to the end, and the tokens that were written."""
    began, first, tokens = time.perf_counter(), None, None
    with client.stream("POST", f"{url}/v1/chat/completions", json=body) as response:
        for line in response.raise_for_status().iter_lines():
            event = json.loads(line[6:]) if line.startswith("data: {") else {}
            if any(c["delta"].get("content") or c["delta"].get("tool_calls") for c in event.get("choices", ())):
                first = first or time.perf_counter()
            tokens = (event.get("usage") or {}).get("completion_tokens", tokens)
    return (first - began) * 1e3, (time.perf_counter() - began) * 1e3, tokens


def requests(rng):
    """Each shares its start with the last, as an agent's do."""
    history = conversation()[:-1]
    fields = {
        "model": "small",
        "tools": [TOOL],
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    question = {"role": "user", "content": f"Weather in {rng.choice(CITIES)}?"}
    prose = {"role": "user", "content": f"Tell me a story about {rng.randrange(1000)} boats."}
    return {
        "prose": fields | {"messages": [prose], "tools": None, "max_tokens": 16},
        "call": fields | {"messages": [*history, question], "max_tokens": 80},
    }


@click.command(help=__doc__)
@click.option("--rounds", default=25, show_default=True)
def main(rounds):
    with tempfile.TemporaryDirectory() as temporary, httpx.Client(trust_env=False, timeout=120) as client:
        folder, rng = Path(temporary), random.Random(0)
        with (
            llama_server_process(folder, "--chat-template-file", TEMPLATES / "tools.jinja") as (url, _),
            launched({"backends": {"b": {"url": url}}}, folder) as gateway,
        ):
            client.headers["connection"] = "close"  # It drops requests that follow a stream on one connection.
            print("| Work | Through | First output | End | Tokens |\n|---|---|--:|--:|--:|")
            for work in ("prose", "call"):
                runs = {"llama-server alone": (url, []), "callgate": (gateway.url, [])}
                for _ in range(rounds):
                    body = requests(rng)[work]
                    for address, results in runs.values():
                        timed(client, address, body | {"max_tokens": 2, "stream": True} if work == "prose" else body)
                        results.append(timed(client, address, body))  # On a warm cache, where our share is largest.
                for name, (_, results) in runs.items():
                    print(
                        f"| {work} | {name} | "
                        + " | ".join(f"{median(c):.0f}" for c in zip(*results, strict=True))
                        + " |"
                    )


if __name__ == "__main__":
    main()
