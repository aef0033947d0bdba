"""Runs the validation of a risky schema in a process of its own.

A short pattern can take minutes to compile or to match, and alternatives that refer to each other take exponential
time. The validator holds the GIL and cannot be interrupted, so only another process can be given up on.
"""

import asyncio
import atexit
import json
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, Final, TypeVar

from gateway.turn import validator

Result = TypeVar("Result")

TOO_COSTLY: Final = f"checking it takes more than {validator.MAX_SECONDS} s or {validator.MAX_MB} MB"

_PATTERN = re.compile(r'"pattern":"|"patternProperties":')
_REFERENCE_ALTERNATIVES = re.compile(r'"(?:anyOf|oneOf|allOf|not|if|dependentSchemas|contains)":')


def is_risky(schema: str) -> bool:
    has_references = '"$ref":' in schema or 'Ref":' in schema
    return bool(_PATTERN.search(schema) or (has_references and _REFERENCE_ALTERNATIVES.search(schema)))


class _Confined:
    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="validation")
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._end)

    def faults(self, schemas: list[str], text: str | None) -> list[str | None] | None:
        with self._lock:
            if self._process and self._process.poll() is not None:
                self._end()
            self._process = process = self._process or subprocess.Popen(
                [sys.executable, "-P", validator.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                start_new_session=True,  # It ends with its input, not with a signal that starts our drain.
            )
            assert process.stdin
            assert process.stdout
            try:
                print(json.dumps([schemas, text]), file=process.stdin, flush=True)
                return list(json.loads(process.stdout.readline()))
            except (OSError, ValueError):
                self._end()
                return None

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


_confined = cache(_Confined)


def confined_faults(schemas: list[str], text: str | None) -> list[str | None] | None:
    """None if they cost too much. It blocks, so whatever may call it is to be run through `aside`."""
    return _confined().faults(schemas, text)


async def aside(work: Callable[..., Result], *arguments: Any) -> Result:
    return await asyncio.wrap_future(_confined().thread.submit(work, *arguments))
