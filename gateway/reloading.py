"""Keeps the site up to date with its files. A request stays on the site on which it began."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from backends.errors import CallgateError
from gateway.loading import Source
from gateway.metrics import Metrics
from gateway.settings import FIXED_AT_START, Settings, SettingsError
from gateway.site import Site

logger = logging.getLogger("callgate")

_POLL_SECONDS = 0.5


class Reloader:
    def __init__(self, source: Source, site: Site, metrics: Metrics) -> None:
        self.site = site
        self._source, self._metrics = source, metrics
        self._retired: list[Site] = []
        self._loaded: dict[Path, object] = {}  # The state of each file when it was last read.
        self._is_asked = False

    def ask(self) -> None:
        self._is_asked = True

    async def run(self) -> None:
        """It polls, since a ConfigMap changes by swapping a link, and mounted folders often send no notice."""
        if self._source.file:  # It may have changed since the first reading, if this worker replaces one that died.
            self._reload(even_if_same=False)
        last = self._loaded
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            states = {file: _state(file) for file in self._loaded}
            if self._is_asked or states == last != self._loaded:  # Twice alike, so it is not half written.
                self._is_asked = False
                self._reload(even_if_same=True)
            last = states
            while self._retired and not self._retired[0].open_requests:
                await self._retired.pop(0).close()
            self.site.store.trim()
            self._metrics.tasks.set(len(asyncio.all_tasks()))

    async def close(self) -> None:
        for site in (*self._retired, self.site):
            await site.close()

    def _reload(self, *, even_if_same: bool) -> None:
        before, read = {file: _state(file) for file in self._loaded}, set[Path]()
        try:
            settings = self._load(read)
            if even_if_same or settings != self.site.settings:
                site = Site(settings, self._source.folder, self.site)
                site.catalog.start()
                self._retired.append(self.site)
                self.site = site
                logger.info("The configuration has been reloaded.")
        except Exception as error:  # Whatever a file does, the next one must still be noticed.
            is_worded = isinstance(error, SettingsError | CallgateError)
            logger.error("The old configuration stays. %s", error if is_worded else type(error).__name__)
            self._metrics.stale_config.set(1)
        else:
            self._metrics.stale_config.set(0)
        self._loaded = {file: before[file] if file in before else _state(file) for file in read}

    def _load(self, read: set[Path]) -> Settings:
        settings, fixed = self._source.load(read), self.site.settings.server.model_dump(include=FIXED_AT_START)
        if not (changed := sorted(key for key, value in fixed.items() if getattr(settings.server, key) != value)):
            return settings
        logger.warning("These keys of `server` change only with a restart: %s.", ", ".join(changed))
        # Checked anew, since the address that stays may need keys which the new one would not.
        return replace(self._source, flags=self._source.flags | fixed).load(read)


def _state(file: Path) -> object:
    with suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
