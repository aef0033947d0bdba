"""A timeout for a wait that repeats on every token."""

import asyncio
from types import TracebackType


class Deadline:
    """Like `asyncio.timeout`, but entered many times and moved without a new timer, which costs a tenth of a chunk.

    It expires only inside a `with` block, so time spent waiting for a slow client never counts against the engine.
    """

    def __init__(self, seconds: float) -> None:
        task = asyncio.current_task()
        assert task
        self._task, self._loop = task, task.get_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._armed_for = 0.0
        self._waiting = self._expired = False
        self.reset(seconds)

    def reset(self, seconds: float) -> None:
        self.seconds, self._moment = seconds, self._loop.time() + seconds

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def __enter__(self) -> None:
        self._waiting = True
        if self._timer is None or self._moment < self._armed_for:
            self._arm()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._waiting = False
        if self._expired and self._task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise TimeoutError from None

    def _arm(self) -> None:
        self.close()
        self._armed_for, self._timer = self._moment, self._loop.call_at(self._moment, self._check)

    def _check(self) -> None:
        self._timer = None
        if self._waiting and self._armed_for < self._moment:
            self._arm()
        elif self._waiting:
            self._expired = True
            self._task.cancel()
