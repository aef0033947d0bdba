"""Cuts an engine's bytes into JSON records."""

import re
from typing import Any, Final

from backends.errors import BackendError
from backends.jsontext import loads, loads_exact

DONE: Final = object()

_OBJECT_ARGUMENTS = re.compile(rb'"(?:arguments|parameters)":\s*\{')


def _parse(data: bytes) -> Any:
    # Arguments sent as an object are written out again, and their numbers must survive that.
    return loads_exact(data) if _OBJECT_ARGUMENTS.search(data) else loads(data)


def _record(data: bytes) -> Any:
    try:
        return _parse(data)
    except ValueError:
        raise BackendError(f"its answer is cut off or is not JSON: {data[:120].decode(errors='replace')!r}") from None


class Framer:
    """Splits on line feeds alone: other line breaks, such as U+2028, are legal inside JSON strings."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes, records: list[Any]) -> None:
        if b"\n" not in data:
            self._pending += data
            return
        lines = data.split(b"\n")
        if self._pending:
            lines[0] = bytes(self._pending) + lines[0]
            self._pending.clear()
        self._pending += lines.pop()
        self._read(lines, records)

    def close(self, records: list[Any]) -> None:
        self._read([bytes(self._pending), b""], records)

    def _read(self, lines: list[bytes], records: list[Any]) -> None:
        records.extend(_record(line) for line in lines if line.strip())


class EventFramer(Framer):
    """Reads server-sent events, or one JSON body: engines do not always send the form or content type asked for."""

    def __init__(self) -> None:
        super().__init__()
        self._is_body: bool | None = None
        self._data: list[bytes] = []  # An event whose JSON runs over several lines.

    def feed(self, data: bytes, records: list[Any]) -> None:
        if self._is_body is None:
            data = data.lstrip()
            if not data:
                return
            self._is_body = data.startswith(b"{")
        if self._is_body:
            self._pending += data
        else:
            super().feed(data, records)

    def close(self, records: list[Any]) -> None:
        if self._is_body:
            records.append(_record(bytes(self._pending)))
        else:
            super().close(records)

    def _read(self, lines: list[bytes], records: list[Any]) -> None:
        for line in lines:
            if line.startswith(b"data:"):
                data = line[5:].strip()
                if data == b"[DONE]":
                    self._read([b""], records)
                    records.append(DONE)
                elif self._data:
                    self._data.append(data)
                elif data:
                    try:
                        records.append(_parse(data))
                    except ValueError:
                        self._data.append(data)
            elif self._data and not line.strip():
                records.append(_record(b"\n".join(self._data)))
                self._data.clear()
            elif line.startswith(b"error:"):  # llama-server before it moved its errors into `data:`.
                records.append({"error": _record(line[6:])})
