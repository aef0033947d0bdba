"""The engines that are reached over HTTP, and how to tell which one listens at an address."""

from dataclasses import replace
from urllib.parse import urlsplit

import httpx

from backends.errors import BackendUnavailableError, CallgateError
from backends.llamacpp import LlamaCppBackend
from backends.ollama.backend import OllamaBackend
from backends.openai import OpenAIBackend
from backends.remote import RemoteBackend
from backends.tgi.backend import TgiBackend
from backends.wire import Address, Wire

_KINDS: dict[str, type[RemoteBackend]] = {
    "tgi": TgiBackend,
    "ollama": OllamaBackend,
    "llamacpp": LlamaCppBackend,
    "openai": OpenAIBackend,
}
# A route that only this engine has, and a key of its answer. llama-server imitates some of Ollama's, so it goes first.
_SIGNS = (
    ("llamacpp", "/props", "default_generation_settings"),
    ("ollama", "/api/version", "version"),
    ("tgi", "/info", "max_total_tokens"),
)


def open_remote(kind: str, name: str, address: Address, transport: httpx.AsyncBaseTransport) -> RemoteBackend:
    url = address.url.rstrip("/")
    if kind != "openai":
        url = url.removesuffix("/v1")
    elif not urlsplit(url).path:
        url += "/v1"
    return _KINDS[kind](name, replace(address, url=url), transport)


async def recognise(name: str, address: Address, transport: httpx.AsyncBaseTransport) -> tuple[str, Address]:
    """The kind of the engine at an address, and the address as that kind needs it."""
    url = address.url.rstrip("/")
    root = url.removesuffix("/v1")
    wire = Wire(name, replace(address, url=root), transport)
    for kind, route, key in _SIGNS:
        try:
            if key in await wire.fetch(route):
                return kind, address
        except BackendUnavailableError:
            raise
        except CallgateError:  # Servers answer a route that they lack with all sorts of statuses.
            continue
    if "data" in await wire.fetch("/v1/models"):
        return "openai", replace(address, url=root + "/v1")
    if url == root and "data" in await wire.fetch("/models"):
        return "openai", address
    raise BackendUnavailableError(
        f"Backend '{name}': {url} is not TGI, Ollama or llama-server, and has no /v1/models. Check the address."
    )
