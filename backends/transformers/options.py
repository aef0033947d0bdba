"""What the configuration can set for the bundled engine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineOptions:
    device: str = "auto"
    dtype: str = "auto"
    threads: int | None = None  # None: torch's choice.
    cache_mb: float = 4096
    max_queue: int = 64
    trust_remote_code: bool = False
