"""The backends that can serve a model: the first, and its fallbacks."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeVar

from backends.errors import BackendError, UnknownModelError
from gateway.turn.model import Model
from gateway.turn.report import Report

Item = TypeVar("Item")


@dataclass(slots=True)
class Member:
    backend: str
    open: Callable[[], Awaitable[Model]]
    cools_until: float = 0


@dataclass(frozen=True, slots=True)
class Lineup:
    name: str
    members: list[Member]
    cooldown: float

    async def serve(
        self, work: Callable[[Model], AsyncGenerator[list[Item]]], report: Report, *, streams: bool
    ) -> AsyncGenerator[list[Item]]:
        """The batches of the first member that does not fail before any has been passed on."""
        now = time.monotonic()
        order = sorted(self.members, key=lambda member: member.cools_until > now)
        for member in order:
            report.backend, is_final = member.backend, member is order[-1]
            held: list[Item] = []
            try:
                async with aclosing(work(await member.open())) as batches:
                    async for batch in batches:
                        if batch and streams:
                            report.first_output, is_final = report.first_output or time.monotonic(), True
                        if is_final:
                            yield batch
                        else:
                            held += batch
            except (BackendError, UnknownModelError) as failure:
                if failure.code != "incomplete_tool_call":  # That is the model's doing.
                    member.cools_until = time.monotonic() + self.cooldown
                    report.failures.append((member.backend, failure.code or ""))
                if is_final:
                    raise
                report.retries.append("fallback")
                continue
            member.cools_until = 0
            if held:
                yield held
            return
