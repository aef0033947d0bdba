"""All that one configuration serves with."""

from pathlib import Path

from gateway.catalog import Catalog
from gateway.settings import Settings
from gateway.store import MemoryStore, RedisStore, Store


class Site:
    def __init__(self, settings: Settings, folder: Path) -> None:
        """`folder`: where the paths in the settings start."""
        self.settings, self.catalog = settings, Catalog(settings, folder)
        url = settings.store.url
        self.store: Store = RedisStore(url, settings.store) if url else MemoryStore(settings.store)

    async def close(self) -> None:
        await self.catalog.close()
        await self.store.close()
