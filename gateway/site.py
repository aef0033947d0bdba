"""All that one version of the configuration serves with."""

from hashlib import sha256
from pathlib import Path

from gateway.catalog import Catalog
from gateway.settings import Settings
from gateway.store import Store, open_store


class Site:
    def __init__(self, settings: Settings, folder: Path, previous: "Site | None" = None) -> None:
        """`folder`: where the paths in the settings start. Sites must be closed in the order of their making."""
        self.settings = settings
        self.key_digests = [sha256(key.encode()).digest() for key in settings.server.api_keys]
        self.open_requests = 0
        self.catalog: Catalog = Catalog(settings, folder)
        self.store: Store = open_store(settings, previous.store if previous else None)
        if previous:  # Last, when nothing can fail any more.
            self.catalog.take_over(previous.catalog)

    async def close(self) -> None:
        await self.catalog.close()
        await self.store.close()
