"""The gateway's CPU for a request on each API, wire, route and codec, over that of the chat path. Linux only."""

import random
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import click

from benchmarks import bodies, scripts
from benchmarks.per_byte import CODECS
from gateway.dialects.table import DIALECTS
from tests.support.process import launched
from tests.support.raw import HERMES
from tests.support.scripted import ScriptedEngine
from tests.support.writing import write_call


@dataclass(frozen=True)
class Work:
    tools: int
    messages: int
    arguments: int
    piece: int
    requests: int


@dataclass(frozen=True)
class Way:
    api: str = "chat"
    wire: str = "openai, calls"
    codec: str | None = None
    strict: bool = False


WORKS = {"small": Work(1, 2, 100, 4, 30), "large": Work(200, 500, 100, 4, 4), "1 MB call": Work(1, 2, 10**6, 64, 1)}
WAYS = {
    "chat": Way(),
    **{api: Way(api) for api in ("responses", "messages")},
    **{wire: Way(wire=wire) for wire in list(scripts.WIRES)[1:]},
    **{f"codec {codec}": Way(wire="openai, text", codec=codec) for codec in list(CODECS)[1:]},
    "strict": Way(strict=True),
    "strict, llamacpp, raw": Way(wire="llamacpp, raw", strict=True),
}


def cpu_seconds(pid):
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


class Rig:
    """A gateway and its engine, set up for one way."""

    def __init__(self, stack, folder, way):
        self._way, (kind, settings) = way, scripts.WIRES[way.wire]
        dialect, form = CODECS[way.codec or "json"]
        self._form, self._engine = DIALECTS[dialect].forms[form], stack.enter_context(ScriptedEngine(kind))
        (folder / "template.jinja").write_text(HERMES)
        model = {"backend": "b", "model": "real", **settings} | ({"dialect": dialect} if way.codec else {})
        config = {"backends": {"b": {"type": kind, "url": self._engine.url}}, "models": {"m": model}}
        self.client = stack.enter_context(launched(config, folder))

    def load(self, work, seed, *, stream):
        rng, way = random.Random(seed), self._way
        arguments = {"code": bodies.prose(rng, work.arguments).strip()} | (
            {} if way.codec == "code" else {"retries": 3}
        )
        text = write_call(self._form, "python", arguments)
        if not way.codec:  # As the template writes it, so that a continuation finds its place.
            text = scripts.hermes("python", arguments)
        scripts.prepare(self._engine, way.wire, text, "python", arguments, work.piece)
        self._work, declared = work, bodies.tools(rng, work.tools, strict=way.strict)
        self._body = bodies.body(rng, way.api, declared, work.messages, stream=stream)
        self.ask()

    def ask(self):
        answer = self.client.http.post(bodies.APIS[self._way.api], content=self._body)
        assert '"call_' in answer.text, answer.text[:500]
        assert "server_error" not in answer.text[-2000:], answer.text[-500:]
        self._engine.requests.clear()

    def cost(self):
        before = cpu_seconds(self.client.process.pid)
        for _ in range(self._work.requests):
            self.ask()
        return (cpu_seconds(self.client.process.pid) - before) / self._work.requests


@click.command(help=__doc__)
@click.argument("only", nargs=-1)
@click.option("--seed", default=0, show_default=True)
@click.option("--rounds", default=5, show_default=True)
def main(only, seed, rounds):
    columns = [(name, stream) for name in WORKS for stream in (False, True)]
    print(f"| Path | {' | '.join(name + ', streamed' * stream for name, stream in columns)} |\n|---{'|--:' * 6}|")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as outer:
        plain = Rig(outer, Path(folder), Way())
        for name in only or WAYS:
            with ExitStack() as stack:
                rig, cells = Rig(stack, Path(folder), WAYS[name]), []
                for work, stream in columns:
                    for each in (plain, rig):
                        each.load(WORKS[work], seed, stream=stream)
                    pairs = [(rig.cost(), plain.cost()) for _ in range(rounds)]  # In turn, since machines drift.
                    ratio, own = median(own / base for own, base in pairs), median(own for own, _ in pairs)
                    cells.append(f"{own * 1e3:.3g} ms" if name == "chat" else f"{ratio:.1f}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
