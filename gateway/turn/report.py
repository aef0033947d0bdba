"""What there is to say about the turns of a request, beside their answers."""

from collections import Counter
from dataclasses import dataclass, field

from backends.events import Usage


@dataclass(slots=True)
class Report:
    dropped: set[str] = field(default_factory=set)  # Complete before the first batch. Only the client is told.
    backend: str | None = None
    first_output: float | None = None  # Of a stream, on the monotonic clock.
    calls: list[Counter[str]] = field(default_factory=list)
    repairs: list[list[str]] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    retries: list[str] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)  # A backend, and its error's code.
