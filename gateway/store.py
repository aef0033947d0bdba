"""Where stored responses are kept: in this process, or in a Redis or Valkey server that several share."""

import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Awaitable
from typing import Any
from urllib.parse import urlsplit

from backends.errors import CallgateError
from gateway.settings import Settings, SettingsError, StoreSettings

_WAIT = 3.0
_ENTRY_BYTES = 300  # What Python spends on an entry beside its value.


class StoreError(CallgateError):
    status, code = 503, "store_unavailable"


class Store(ABC):
    keeps = True

    def require(self) -> None:  # noqa: B027
        """Raises if nothing is ever kept."""

    async def check(self) -> None:
        """Raises unless a value can be put now."""
        self.require()

    @abstractmethod
    async def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    async def put(self, key: str, value: bytes) -> None: ...

    @abstractmethod
    async def delete(self, key: str) -> bool: ...

    def trim(self) -> None:  # noqa: B027
        """Lets go of what has expired."""

    async def close(self) -> None:  # noqa: B027
        pass


class MemoryStore(Store):
    def __init__(self, settings: StoreSettings) -> None:
        self.settings, self._size = settings, 0
        self._entries: OrderedDict[str, tuple[float, bytes]] = OrderedDict()  # The oldest first.

    async def get(self, key: str) -> bytes | None:
        self.trim()
        return self._entries[key][1] if key in self._entries else None

    async def put(self, key: str, value: bytes) -> None:
        if len(value) + _ENTRY_BYTES > self.settings.max_mb * 2**20:
            raise StoreError(
                f"It is larger than the whole store ({self.settings.max_mb:g} MB, store.max_mb).", status=413
            )
        self._entries[key] = time.monotonic(), value
        self._size += len(value) + _ENTRY_BYTES
        self.trim()

    async def delete(self, key: str) -> bool:
        self.trim()
        return self._drop(key)

    def trim(self) -> None:
        oldest = time.monotonic() - self.settings.max_hours * 3600
        while self._entries:
            key, (stored, _) = next(iter(self._entries.items()))
            if stored > oldest and self._size <= self.settings.max_mb * 2**20:
                return
            self._drop(key)

    def _drop(self, key: str) -> bool:
        entry = self._entries.pop(key, None)
        self._size -= len(entry[1]) + _ENTRY_BYTES if entry else 0
        return entry is not None


class NoStore(MemoryStore):
    """For one of several processes: a response in its own memory would be found again only by chance."""

    keeps = False

    def require(self) -> None:
        raise StoreError(
            "The gateway runs as several workers or replicas, which can keep responses only in a shared store. "
            "Set store.url, or send `store: false` and the whole conversation.",
            status=400,
            code="store_not_shared",
        )


class RedisStore(Store):
    def __init__(self, url: str, settings: StoreSettings) -> None:
        from redis.asyncio import BlockingConnectionPool, Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        pool = BlockingConnectionPool.from_url(
            url.replace("valkey", "redis", 1) if url.startswith("valkey") else url,
            timeout=_WAIT,
            socket_timeout=_WAIT,
            socket_connect_timeout=_WAIT,
            retry=Retry(NoBackoff(), 1),  # A pooled connection may be to a server that has restarted.
        )
        self._client, self._milliseconds = Redis.from_pool(pool), max(int(settings.max_hours * 3_600_000), 1)
        parts = urlsplit(url)
        self._address = parts.netloc.rpartition("@")[2] or parts.path

    async def check(self) -> None:
        await self._ask(self._client.ping())

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self._ask(self._client.get(key))
        return value

    async def put(self, key: str, value: bytes) -> None:
        await self._ask(self._client.set(key, value, px=self._milliseconds))

    async def delete(self, key: str) -> bool:
        return bool(await self._ask(self._client.delete(key)))

    async def close(self) -> None:
        await self._client.aclose()

    async def _ask(self, command: Awaitable[Any]) -> Any:
        from redis import RedisError

        try:
            return await command
        except (RedisError, OSError) as error:  # Not its text, which can quote the command.
            raise StoreError(
                f"The store of responses at {self._address} (store.url) has failed ({type(error).__name__})."
            ) from None


def open_store(settings: Settings, previous: Store | None) -> Store:
    """`previous`: that of the configuration before a reload."""
    own = settings.store
    if own.url:
        try:
            return RedisStore(own.url, own)
        except ValueError:  # Its text can quote the password.
            raise SettingsError("store.url: it must be an address such as redis://:PASSWORD@host:6379/0") from None
    if max(settings.server.workers, settings.server.replicas) > 1:
        return NoStore(own)
    if type(previous) is not MemoryStore:
        return MemoryStore(own)
    previous.settings = own
    return previous
