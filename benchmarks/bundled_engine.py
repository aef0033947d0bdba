"""Times the bundled engine and `transformers serve` over HTTP, one after the other, on the same work."""

import json
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click
import httpx
from huggingface_hub import snapshot_download

from benchmarks import agent_work
from tests.support.real import HUB_MODEL, TEMPLATES, running
from tests.support.scripted import free_port

PROGRAMS = Path(sys.executable).parent
OURS = "callgate"


def prepare_model(source, folder, template, random_weights):
    """A folder that both servers load, with a template that has a place for tools."""
    wanted = ["*.json", "*.txt", "*.model", *([] if random_weights else ["*.safetensors"])]
    files = Path(source if Path(source).is_dir() else snapshot_download(source, allow_patterns=wanted))
    for file in (file for pattern in wanted for file in files.glob(pattern)):
        (folder / file.name).symlink_to(file.resolve())
    (folder / "chat_template.jinja").write_text(template.read_text())
    if random_weights:
        from transformers import AutoConfig, AutoModelForCausalLM

        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
        for written in ("config.json", "generation_config.json", "model.safetensors.index.json"):
            (folder / written).unlink(missing_ok=True)  # Or the link would be written through.
        model.save_pretrained(folder)


def commands(folder, device, dtype):
    """For each server: its command without the port, and the route that says it is ready."""
    backend = {"type": "transformers", "device": device, "dtype": dtype}
    config = folder / "callgate.yaml"
    config.write_text(json.dumps({"backends": {"b": backend}, "models": {str(folder): {"backend": "b"}}}))
    peer = [PROGRAMS / "transformers", "serve", folder, "--host", "127.0.0.1", "--device", device, "--dtype", dtype]
    # On a CPU it would take 60% of the memory, and with its default pages of 256 tokens it shares less of a prompt.
    pages = ["--cb-num-blocks", "1024", "--cb-block-size", "32"] if device == "cpu" else []
    return {
        OURS: ([PROGRAMS / "callgate", "serve", "--config", config], "/readyz"),
        "serve": (peer, "/health"),
        "serve, batching": ([*peer, "--continuous-batching", *pages], "/health"),
    }


@contextmanager
def server(command, ready, folder, threads):
    port = free_port()
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    url = f"http://127.0.0.1:{port}"
    with (
        running([*command, "--port", str(port)], url + ready, folder / "server.log", env=environment),
        httpx.Client(base_url=url, timeout=1800, trust_env=False) as client,
    ):

        def ask(request):
            """The tokens of the answer."""
            answer = client.post("/v1/chat/completions", json={"model": str(folder), "temperature": 0, **request})
            return answer.raise_for_status().json()["usage"]["completion_tokens"]

        yield ask


def workloads(seed, clients):
    """Each has requests to warm up with, requests to time, and how many are sent at once."""
    rng = random.Random(seed)

    def calls(tool):
        return [agent_work.forced_call(rng, tool)], [agent_work.forced_call(rng, tool) for _ in range(6)], 1

    return {
        "prose": ([agent_work.prose(rng)], [agent_work.prose(rng) for _ in range(4)], 1),
        "conversation": ([], [request for _ in range(2) for request in agent_work.conversation(rng)], 1),
        "closed-call": calls(agent_work.CLOSED_TOOL),
        "open-call": calls(agent_work.OPEN_TOOL),
        "throughput": ([], [agent_work.prose(rng) for _ in range(clients)], clients),
    }


def measure(ask, warm_up, requests, at_once):
    for request in warm_up:
        ask(request)
    with ThreadPoolExecutor(at_once) as pool:
        start = time.perf_counter()
        tokens = list(pool.map(ask, requests))
        return time.perf_counter() - start, tokens


@click.command(help=__doc__)
@click.argument("only", nargs=-1)
@click.option("--model", default=HUB_MODEL, show_default=True, help="A repository on the Hub, or a folder.")
@click.option("--template", type=Path, default=TEMPLATES / "tools.jinja", help="The chat template for both.")
@click.option("--random-weights", is_flag=True, help="Load only the model's shape and tokenizer.")
@click.option("--device", default="cpu", show_default=True)
@click.option("--dtype", default="float32", show_default=True)
@click.option("--threads", default=os.cpu_count(), show_default=True)
@click.option("--clients", default=32, show_default=True, help="For the throughput.")
@click.option("--seed", default=0, show_default=True)
def main(only, model, template, random_weights, device, dtype, threads, clients, seed):
    work = {name: load for name, load in workloads(seed, clients).items() if name in only or not only}
    weights = "RANDOM WEIGHTS in the shape of " * random_weights
    print(f"{weights}{model}, {dtype} on {device}, {threads} threads, seed {seed}", flush=True)
    results = {name: {} for name in work}
    with tempfile.TemporaryDirectory() as temporary:
        prepare_model(model, folder := Path(temporary), template, random_weights)
        for program, (command, ready) in commands(folder, device, dtype).items():
            with server(command, ready, folder, threads) as ask:
                ask(agent_work.prose(random.Random("start")) | {"max_tokens": 4})
                for name, (warm_up, requests, at_once) in work.items():
                    if program != OURS and "tool_choice" in requests[0]:  # It forces nothing, so it writes as much.
                        lengths = results[name][OURS][1]
                        requests = [request | {"max_tokens": n} for request, n in zip(requests, lengths, strict=True)]
                    seconds, tokens = results[name][program] = measure(ask, warm_up, requests, at_once)
                    print(f"{program:16} {name:13} {seconds:7.2f} s {sum(tokens):5} tokens", flush=True)
    print("\nThe better peer's time over ours, in all and for each output token:")
    for name, times in results.items():
        seconds, tokens = times.pop(OURS)
        whole = min(other for other, _ in times.values()) / seconds
        each = min(other / sum(spent) for other, spent in times.values()) / (seconds / sum(tokens))
        print(f"{name:13} {whole:5.2f} {each:5.2f}")


if __name__ == "__main__":
    main()
