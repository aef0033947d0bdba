"""Reads the configuration from its file, the environment and the command line, and says where it is wrong."""

import os
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from backends.jsontext import Json
from gateway.settings import Settings, SettingsError

KEYS_VARIABLE = "CALLGATE_API_KEYS"

_REFERENCE = re.compile(r"\$\{(?:file:(?!-)([^}]+)|([A-Za-z_]\w*)(?::-([^}]*))?)\}")


@dataclass(frozen=True)
class Source:
    """Where the configuration comes from."""

    file: Path | None = None
    upstream: str | None = None  # In place of a file.
    flags: Json = field(default_factory=dict)  # They override the section `server`.

    @property
    def folder(self) -> Path:
        return self.file.parent if self.file else Path()

    def load(self, read: set[Path] | None = None) -> Settings:
        """Adds to `read` each file that the settings depend on, also if they turn out to be wrong."""
        read = set() if read is None else read
        document: Json = {"backends": {"upstream": {"url": self.upstream}}}
        document = _document(self.file, read) if self.file else document
        if isinstance(server := document.get("server") or {}, dict):
            keys = {"api_keys": os.environ[KEYS_VARIABLE]} if os.environ.get(KEYS_VARIABLE) else {}
            document["server"] = keys | {key: value for key, value in server.items() if value is not None} | self.flags
        settings = _validated(document, str(self.file or "The command"))
        read.update(self.folder / path.expanduser() for path in settings.files)
        return settings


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


def _document(file: Path, read: set[Path]) -> Json:
    read.add(file)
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

    def referred(reference: re.Match[str]) -> str:
        path, name, default = reference.groups()
        if not path:
            return _variable(name, default)
        read.add(secret := file.parent / Path(path).expanduser())
        return _secret(secret)

    def expanded(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: expanded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [expanded(item) for item in value]
        return _REFERENCE.sub(referred, value) if isinstance(value, str) else value

    # In a dialect's marker, `${name}` is a dollar sign before a hole.
    return {key: value if key == "dialects" else expanded(value) for key, value in document.items()}


def _variable(name: str, default: str | None) -> str:
    if default is None and name not in os.environ:
        raise SettingsError(f"The configuration uses the environment variable {name}, which is not set.")
    return os.environ.get(name) or default or ""


def _secret(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise SettingsError(f"The configuration uses the file {file}, which cannot be read: {cause}.") from None


def _validated(document: Json, origin: str) -> Settings:
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        lines = []
        for fault in error.errors(include_url=False):
            place, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            message = "there is no such key" if fault["type"] == "extra_forbidden" else message
            lines.append(f"  {place}: {message}" if place else f"  {message}")
        raise SettingsError("\n".join([f"{origin} has a mistake:", *lines])) from None
