"""Scripted engines for the benchmarks: each wire's way to send a text or a call, in pieces of a given size."""

import json

from tests.support.raw import HERMES, RawRoute
from tests.support.scripted import Reply, chunk, completion, ending

# For each: the type of its backend, and the model's settings.
WIRES = {
    "openai, calls": ("openai", {}),
    "openai, text": ("openai", {}),
    "openai, managed": ("openai", {"tool_mode": "managed"}),
    "llamacpp, native": ("llamacpp", {"tool_mode": "native"}),
    "ollama, native": ("ollama", {"tool_mode": "native"}),
    "llamacpp, raw": ("llamacpp", {}),
    "ollama, raw": ("ollama", {"chat_template": "template.jinja"}),
    "tgi, raw": ("tgi", {"chat_template": "template.jinja"}),
}


def pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def hermes(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def _chat(deltas, message, finish):
    streamed, whole = Reply([b"".join([*map(chunk, deltas), *ending(finish)])]), completion(message, finish)
    return lambda body: streamed if body["stream"] else whole


def prepare(engine, wire, text, name, arguments, size):
    """`text`: the call as the model writes it. Each answer is one write, so that no wire gains from its pacing."""
    kind, given = WIRES[wire][0], json.dumps(arguments)
    if wire.endswith("raw"):
        route = RawRoute(engine, kind, HERMES)
        route.split, route.is_bursty = lambda written: pieces(written, size), True
        route.model = lambda asked: route.asked.clear() or text.removeprefix(asked.prompt.rpartition("assistant\n")[2])
    elif kind == "ollama":
        message = {"content": "", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}
        engine.script = Reply([json.dumps({"message": message, "done": True, "done_reason": "stop"}).encode() + b"\n"])
    elif wire.endswith(("calls", "native")):
        functions = [{"name": name}, *({"arguments": piece} for piece in pieces(given, size))]
        deltas = [{"tool_calls": [{"index": 0, "function": function}]} for function in functions]
        engine.script = _chat(deltas, {"tool_calls": [{"function": {"name": name, "arguments": given}}]}, "tool_calls")
    else:
        engine.script = _chat([{"content": piece} for piece in pieces(text, size)], {"content": text}, "stop")
    for described in engine.routes.values():  # No prompt is too long for it.
        if isinstance(described, dict):
            described.pop("max_total_tokens", None)
            described.pop("default_generation_settings", None)
