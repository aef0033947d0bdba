"""The configuration file: its fields, and errors that say where it is wrong."""

import dataclasses
import os
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from backends.transformers.options import EngineOptions
from backends.wire import Address
from gateway.dialects.dialect import Dialect
from gateway.dialects.table import DIALECTS
from gateway.turn.model import DEFAULT_HOLD, ToolMode

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_ENGINE_KEYS = {field.name for field in dataclasses.fields(EngineOptions)}
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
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


class ServerSettings(_Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8400
    hold: Annotated[int, Field(ge=0)] = DEFAULT_HOLD
    heartbeat: Seconds = 15
    max_body_mb: Annotated[float, Field(gt=0)] = 64


class StoreSettings(_Section):
    url: Annotated[str, Field(pattern=r"^(redis|rediss|valkey|valkeys|unix)://")] | None = None
    max_mb: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 128
    max_hours: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 24


class BackendSettings(_Section):
    type: Literal["tgi", "ollama", "llamacpp", "openai", "transformers"] | None = None  # None: recognise it.
    url: str | None = None
    api_key: Annotated[str, Field(pattern=r"^[ -~]*$")] | None = None
    connect_timeout: Seconds = Address.connect_timeout
    first_token_timeout: Seconds = Address.first_token_timeout
    silence_timeout: Seconds = Address.silence_timeout
    extra_fields: frozenset[str] = frozenset()
    allow_image_urls: bool = False
    # Only for the bundled engine.
    device: Annotated[str, Field(pattern=r"^[a-z]+(:\d+)?$")] = EngineOptions.device
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    threads: Annotated[int, Field(ge=1)] | None = None
    cache_mb: Annotated[float, Field(ge=0, allow_inf_nan=False)] = EngineOptions.cache_mb
    max_queue: Annotated[int, Field(ge=0)] = EngineOptions.max_queue
    trust_remote_code: bool = False

    @field_validator("api_key", mode="before")
    @classmethod
    def _without_line_break(cls, key: Any) -> Any:
        return key.strip() if isinstance(key, str) else key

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
        return Address(self.url or "", self.api_key, *timeouts)


class ModelSettings(_Section):
    backend: str
    model: str | None = None  # None: the name that clients send.
    tool_mode: ToolMode = "auto"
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

    @model_validator(mode="after")
    def _refers_to_what_exists(self) -> Self:
        for name, model in self.models.items():
            for field, value, known in (
                ("backend", model.backend, self.backends),
                ("dialect", model.dialect, self.rows),
            ):
                if value is not None and value not in known:
                    raise ValueError(f"models.{name}.{field}: there is no {value!r}; choose from {', '.join(known)}")
        for name, backend in self.backends.items():
            if backend.type == "transformers" and not self.models:
                raise ValueError(f"backends.{name}: the bundled engine needs a model under `models`")
        for name, row in self.dialects.items():
            if not row.forms:
                raise ValueError(f"dialects.{name}.forms: a dialect needs at least one")
        return self


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """YAML lets a repeated key replace the first in silence, and with it a whole model."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"  # A model may be named `3.10` or `on`.
        return super().construct_mapping(node, deep)


def load_settings(file: Path) -> Settings:
    try:
        with file.open("rb") as stream:
            document = yaml.load(stream, _Loader)
    except OSError as error:
        raise SettingsError(f"Cannot read {file}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SettingsError(f"{file} is not valid YAML in line {line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise SettingsError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(document, dict):
        raise SettingsError(f"{file} must be a mapping with the key `backends`.")
    # In a dialect's marker, `${name}` is a dollar sign before a hole.
    sections = {key: value if key == "dialects" else _expanded(value) for key, value in document.items()}
    return _validated({key: value for key, value in sections.items() if value is not None}, str(file))


def upstream_settings(url: str) -> Settings:
    return _validated({"backends": {"upstream": {"url": url}}}, "--upstream")


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return _VARIABLE.sub(_from_environment, value) if isinstance(value, str) else value


def _from_environment(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    if default is None and name not in os.environ:
        raise SettingsError(f"The configuration uses the environment variable {name}, which is not set.")
    return os.environ.get(name) or default or ""


def _validated(document: dict[str, Any], origin: str) -> Settings:
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        lines = []
        for fault in error.errors(include_url=False):
            place, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            message = "there is no such key" if fault["type"] == "extra_forbidden" else message
            lines.append(f"  {place}: {message}" if place else f"  {message}")
        raise SettingsError("\n".join([f"{origin} has a mistake:", *lines])) from None
