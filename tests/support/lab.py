"""Gateways in front of real engines, and a conversation in which their small model calls a tool."""

import json
from importlib.util import find_spec

import pytest

from tests.support.gateway import running_gateway
from tests.support.real import HUB_MODEL, TEMPLATES, llama_server_process, ollama

# conda-forge's llama-server writes three times as fast with this cache as with its default of 16-bit floats.
_QUICK_CACHE = ("--flash-attn", "on", "--cache-type-k", "q8_0", "--cache-type-v", "q8_0")
TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Weather in a city",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def conversation():
    """A model this small calls nothing by itself, but it follows a pattern."""
    messages = []
    for number, city in enumerate(["Oslo", "Lima", "Cairo", "Bern"]):
        function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
        call = {"id": f"past{number}", "type": "function", "function": function}
        messages += [
            {"role": "user", "content": f"Weather in {city}?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "17 C"},
            {"role": "assistant", "content": f"{city} 17 C."},
        ]
    return [*messages, {"role": "user", "content": "Weather in Paris?"}]


class Lab:
    """Starts each engine when a test first needs it. Every gateway serves its model as "m"."""

    def __init__(self, stack, folder):
        self._stack, self.folder, self._started = stack, folder, {}

    def _once(self, key, start):
        if key not in self._started:
            self._started[key] = self._stack.enter_context(start())
        return self._started[key]

    def url(self, name):
        if name.startswith("ollama"):
            models = {"ollama": "tools.gotmpl", "ollama-plain": None, "ollama-invented": "invented.gotmpl"}
            return self._once("ollama server", lambda: ollama(self.folder, models))
        flags = {
            "llamacpp-plain": (),
            "llamacpp-embeddings": ("--embeddings", "--pooling", "mean"),
        }.get(name, ("--chat-template-file", TEMPLATES / "tools.jinja"))
        return self._once(flags, lambda: llama_server_process(self.folder, *flags, *_QUICK_CACHE))[0]

    def __getitem__(self, name):
        kind = name.partition("-")[0]
        if kind != "bundled":
            backend, model = {"type": kind, "url": self.url(name)}, {"model": "small"}
            model |= {"model": name.removesuffix("-native")} if kind == "ollama" else {}
        elif find_spec("torch") and find_spec("transformers"):
            backend, model = {"type": "transformers"}, {"model": HUB_MODEL}
            model |= {"chat_template": TEMPLATES / "tools.jinja"} if name == "bundled" else {}
        else:
            pytest.skip("The bundled engine is not installed. Run: .venv/bin/pip install -e '.[transformers]'")
        model |= {"tool_mode": "native"} if name.endswith("-native") else {}
        config = {"backends": {"lab": backend}, "models": {"m": {"backend": "lab", **model}}}
        return self._once(name, lambda: running_gateway(config, self.folder))
