"""The fields of the configuration."""

import dataclasses
import re
from difflib import get_close_matches
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from backends.transformers.options import EngineOptions
from backends.wire import Address
from gateway.dialects.dialect import Dialect
from gateway.dialects.table import DIALECTS
from gateway.turn.model import DEFAULT_HOLD, ToolMode

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]
Count = Annotated[int, Field(ge=1)]


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def _keyword(given: Any) -> Any:
    """So that `Ollama` and `llama.cpp` are understood."""
    return re.sub(r"[\s._-]", "", given).lower() if isinstance(given, str) else given


def _words(given: Any) -> Any:
    """A list, or a text such as a variable's or a file's, which has commas or spaces between its words."""
    texts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):  # YAML would have changed a number's digits.
        raise ValueError("it must be text, so put it in quotes")
    if not (words := " ".join(texts).replace(",", " ").split()) and texts:
        raise ValueError("it is empty")
    return words


Keyword = BeforeValidator(_keyword)
Words = Annotated[tuple[str, ...], BeforeValidator(_words, json_schema_input_type=str | list[str])]

FIXED_AT_START: Final = {"host", "port", "probe_host", "probe_port", "workers", "client_timeout", "drain_timeout"}
_FRAMING_HEADERS = {"content-length", "content-type", "transfer-encoding", "accept-encoding", "connection"}
_ENGINE_KEYS = {field.name for field in dataclasses.fields(EngineOptions)}
# The gateway acts on these itself, so a value that went past it to the engine would only confuse the two.
_OWN_FIELDS = frozenset(
    {
        *(
            "model",
            "messages",
            "tools",
            "tool_choice",
            "parallel_tool_calls",
            "functions",
            "function_call",
            "n",
            "stop",
        ),
        *("stream", "stream_options", "response_format", "logprobs", "top_logprobs", "max_completion_tokens"),
    }
)


class SettingsError(Exception):
    pass


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_and_given(cls, section: Any) -> Any:
        """A key with nothing after it is as good as none."""
        if not isinstance(section, dict):
            return section
        if unknown := next((str(key) for key in section if key not in cls.model_fields), None):
            close = get_close_matches(unknown.lower(), cls.model_fields, 1)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(cls.model_fields)}"
            raise ValueError(f"there is no key {unknown!r}; {hint}")
        return {key: value for key, value in section.items() if value is not None}


class ServerSettings(_Section):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8400
    probe_host: Annotated[str, Field(min_length=1)] = "0.0.0.0"
    probe_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    api_keys: Words = ()
    open: bool = False
    allowed_hosts: Words = ()
    workers: Count = 1
    replicas: Count = 1
    hold: Annotated[int, Field(ge=0)] = DEFAULT_HOLD
    heartbeat: Seconds = 15
    max_body_mb: Annotated[float, Field(gt=0)] = 32
    max_requests: Count = 4096
    client_timeout: Annotated[float, Field(gt=0, le=86400)] = 120
    drain_timeout: Annotated[int, Field(ge=0)] = 300
    cooldown: Annotated[float, Field(ge=0)] = 30
    log_requests: bool = True

    @field_validator("allowed_hosts")
    @classmethod
    def _as_bare_names(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(re.sub(r"^([^:]*):\d+$", r"\1", host.lower()) for host in hosts)

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if not (self.api_keys or self.open or is_loopback(self.host)):
            raise ValueError(
                f"whoever can reach {self.host} could use the models. Set api_keys or CALLGATE_API_KEYS, "
                "or allow that with `open: true` or --open"
            )
        if self.probe_port == self.port:
            raise ValueError("probe_port must differ from port")
        return self


class StoreSettings(_Section):
    url: Annotated[str, Field(pattern=r"^(redis|rediss|valkey|valkeys|unix)://")] | None = None
    max_mb: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 128
    max_hours: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 24

    @field_validator("url", mode="before")
    @classmethod
    def _is_given(cls, url: Any) -> Any:
        """It may come from a variable that is empty."""
        return url.strip() or None if isinstance(url, str) else url


class BackendSettings(_Section):
    type: Annotated[Literal["tgi", "ollama", "llamacpp", "openai", "transformers"], Keyword] | None = None
    url: str | None = None
    api_key: HeaderValue | None = None
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], HeaderValue] = {}
    ca_file: Path | None = None
    connect_timeout: Seconds = Address.connect_timeout
    first_token_timeout: Seconds = Address.first_token_timeout
    silence_timeout: Seconds = Address.silence_timeout
    extra_fields: frozenset[str] = frozenset()
    allow_image_urls: bool = False
    # Only for the bundled engine.
    device: Annotated[str, Field(pattern=r"^[a-z]+(:\d+)?$")] = EngineOptions.device
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], Keyword] = "auto"
    threads: Annotated[int, Field(ge=1)] | None = None
    cache_mb: Annotated[float, Field(ge=0, allow_inf_nan=False)] = EngineOptions.cache_mb
    max_queue: Annotated[int, Field(ge=0)] = EngineOptions.max_queue
    trust_remote_code: bool = False

    @field_validator("api_key", mode="before")
    @classmethod
    def _without_line_break(cls, key: Any) -> Any:
        return key.strip() if isinstance(key, str) else key

    @field_validator("headers")
    @classmethod
    def _are_free(cls, headers: dict[str, str]) -> dict[str, str]:
        headers = {name.lower(): value for name, value in headers.items()}
        if own := sorted(_FRAMING_HEADERS & headers.keys()):
            raise ValueError(f"the gateway sets {own[0]} itself")
        return headers

    @field_validator("url")
    @classmethod
    def _is_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        url = url.strip() if "://" in url else f"http://{url.strip()}"
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[\s?#]", url):
            raise ValueError("it must be an address such as http://127.0.0.1:11434")
        if parts.username or parts.password:  # Errors show the address to clients.
            raise ValueError("it must not hold credentials; use api_key")
        return url

    @model_validator(mode="after")
    def _has_url_if_remote(self) -> Self:
        if (self.type == "transformers") != (self.url is None):
            raise ValueError("the bundled engine takes no url" if self.url else "it needs a url")
        if self.url and (foreign := sorted(self.model_fields_set & _ENGINE_KEYS)):
            raise ValueError(f"only the bundled engine takes {foreign[0]}")
        return self

    @property
    def engine_options(self) -> EngineOptions:
        return EngineOptions(**self.model_dump(include=_ENGINE_KEYS))

    @property
    def address(self) -> Address:
        timeouts = self.connect_timeout, self.first_token_timeout, self.silence_timeout
        return Address(self.url or "", self.api_key, *timeouts, self.headers)


class Placement(_Section):
    """A model on one backend."""

    backend: str
    model: str | None = None  # None: the name that clients send.
    tool_mode: Annotated[ToolMode, Keyword] = "auto"
    dialect: str | None = None
    chat_template: Path | None = None
    call_temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    max_context: Annotated[int, Field(ge=1)] | None = None
    defaults: dict[str, Any] = {}

    @field_validator("defaults")
    @classmethod
    def _are_options(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        if own := sorted(_OWN_FIELDS & defaults.keys()):
            raise ValueError(f"{own[0]} cannot have a default")
        if not isinstance(defaults.get("chat_template_kwargs", {}), dict):
            raise ValueError("chat_template_kwargs must be a mapping")
        if type(limit := defaults.get("max_tokens", 1)) is not int or limit < 1:
            raise ValueError("max_tokens must be a positive integer")
        return defaults


def _placement(given: Any) -> Any:
    return {"backend": given} if isinstance(given, str) else given


class ModelSettings(Placement):
    fallbacks: list[Annotated[Placement, BeforeValidator(_placement, json_schema_input_type=str | Placement)]] = []

    def lineup(self) -> list[Placement]:
        """A fallback has every key that it does not set, except that another model has a syntax of its own."""
        placements: list[Placement] = [self]
        for fallback in self.fallbacks:
            own = fallback.model_dump(include=fallback.model_fields_set)
            is_same = fallback.model in (None, self.model)
            placements.append(
                self.model_copy(update=own if is_same else {"dialect": None, "chat_template": None} | own)
            )
        return placements


class Settings(_Section):
    server: ServerSettings = ServerSettings()
    store: StoreSettings = StoreSettings()
    backends: Annotated[dict[str, BackendSettings], Field(min_length=1)]
    models: dict[str, ModelSettings] = {}  # Empty: whatever the engines serve, under their own names.
    dialects: dict[str, Dialect] = {}

    @property
    def rows(self) -> dict[str, Dialect]:
        """The user's own come first, and replace built-in ones of the same name."""
        return self.dialects | {name: row for name, row in DIALECTS.items() if name not in self.dialects}

    @property
    def files(self) -> list[Path]:
        templates = [placement.chat_template for model in self.models.values() for placement in model.lineup()]
        return [file for file in (*templates, *(backend.ca_file for backend in self.backends.values())) if file]

    @model_validator(mode="after")
    def _refers_to_what_exists(self) -> Self:
        placements = {f"{name}.fallbacks.{n}": f for name, m in self.models.items() for n, f in enumerate(m.fallbacks)}
        for name, model in (*self.models.items(), *placements.items()):
            for field, value, known in (
                ("backend", model.backend, self.backends),
                ("dialect", model.dialect, self.rows),
            ):
                if value is not None and value not in known:
                    raise ValueError(f"models.{name}.{field}: there is no {value!r}; choose from {', '.join(known)}")
        for name, backend in self.backends.items():
            if backend.type == "transformers" and not self.models:
                raise ValueError(f"backends.{name}: the bundled engine needs a model under `models`")
            if backend.type == "transformers" and self.server.workers > 1:
                raise ValueError(f"backends.{name}: each worker would load the models, so server.workers must be 1")
        for name, row in self.dialects.items():
            if not row.forms:
                raise ValueError(f"dialects.{name}.forms: a dialect needs at least one")
        return self
