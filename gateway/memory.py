"""Gives memory back to the system after a burst of requests."""

import asyncio
import ctypes
import gc
import platform
from collections.abc import Callable

_BURST = 100
_LOOK_SECONDS = 1


async def release_after_bursts(open_turns: Callable[[], int]) -> None:
    most = 0
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        most = max(most, turns := open_turns())
        if most >= _BURST and turns <= most // 10:
            most = 0
            gc.collect()
            if platform.libc_ver()[0] == "glibc":  # It keeps freed memory that lies between blocks still in use.
                ctypes.CDLL(None).malloc_trim(0)
