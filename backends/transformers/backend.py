"""Runs the bundled engine off the event loop, one step at a time, so that a request can be cancelled between steps."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import AsyncGenerator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from backends.backend import Backend, ModelInfo
from backends.errors import BackendError, BackendUnavailableError, CallgateError
from backends.events import Event
from backends.generation import Generation
from backends.transformers.options import EngineOptions
from backends.transformers.rounds import Rounds

if TYPE_CHECKING:
    from backends.transformers.engine import Engine

logger = logging.getLogger("callgate")

_RETRY_AFTER = "5"


class TransformersBackend(Backend):
    def __init__(self, name: str, folder: Path, options: EngineOptions) -> None:
        """`folder`: where a model's relative path starts."""
        if not all(map(find_spec, ("torch", "transformers", "llguidance"))):
            raise BackendUnavailableError(
                f"Backend '{name}' needs torch, transformers and llguidance. "
                "In callgate's folder, run: pip install '.[transformers]'"
            )
        super().__init__(name)
        self._folder, self._options = folder, options
        self._engines: dict[str, Future[Engine]] = {}
        self._loading = threading.Lock()  # Loading changes global state of torch.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="engine")
        self._rounds: dict[Engine, Rounds] = {}

    def start(self, models: Iterable[str]) -> None:
        for model in models:
            self._loaded(model)

    async def models(self) -> list[str]:
        return list(self._engines)

    async def check(self) -> None:
        for model, loaded in self._engines.items():
            if not loaded.done():
                raise BackendUnavailableError(f"Backend '{self.name}' is loading {model}.")
            loaded.result()

    async def _discover(self, model: str) -> ModelInfo:
        return (await asyncio.wrap_future(self._loaded(model))).info

    async def control_tokens(self, model: str, texts: tuple[str, ...]) -> frozenset[str]:
        return frozenset((await asyncio.wrap_future(self._loaded(model))).control_ids.keys() & set(texts))

    async def count(self, generation: Generation) -> int | None:
        engine = await asyncio.wrap_future(self._loaded(generation.model))
        return len(await asyncio.wrap_future(self._worker.submit(engine.encode, generation.prompt or "")))

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        engine = await asyncio.wrap_future(self._loaded(generation.model))
        rounds = self._rounds.get(engine) or self._rounds.setdefault(engine, Rounds(engine, self._worker))
        if not generation.continues and rounds.would_wait_behind(generation, self._options.max_queue):
            refusal = BackendError(
                f"Backend '{self.name}' has {self._options.max_queue} requests waiting (max_queue). Try again later.",
                status=429,
                code="rate_limit_exceeded",
            )
            refusal.retry_after = _RETRY_AFTER
            raise refusal
        async with rounds.admit(generation) as steps:
            try:
                while (batch := await rounds.step(steps)) is not None:
                    if batch:
                        yield batch
            except CallgateError as error:
                error.message = f"Backend '{self.name}': {error.message}"
                raise

    async def close(self) -> None:
        await asyncio.to_thread(self._worker.shutdown)

    def _loaded(self, model: str) -> "Future[Engine]":
        """Starts the load, or starts it again if it has failed."""
        loaded = self._engines.get(model)
        if loaded is None or (loaded.done() and loaded.exception()):
            self._engines[model] = loaded = Future()
            loaded.set_running_or_notify_cancel()  # A client that leaves must not cancel it for the others.
            # A daemon, so that a download does not hold up the exit.
            threading.Thread(target=self._load, args=(model, loaded), daemon=True).start()
        return loaded

    def _load(self, model: str, loaded: "Future[Engine]") -> None:
        local = self._folder / Path(model).expanduser()
        if not sys.stderr.isatty():  # Or the Hub's client shows no progress, and a log looks stuck for minutes.
            os.environ.setdefault("TQDM_POSITION", "-1")
            os.environ.setdefault("TQDM_MININTERVAL", "5")
        try:
            with self._loading:
                logger.info("Loading %s. The first start downloads it.", model)
                from backends.transformers.engine import Engine

                engine = Engine(str(local) if local.is_dir() else model, self._options)
        except Exception as error:  # The Hub, the files and torch each have errors of their own.
            failure: CallgateError = BackendUnavailableError(f"Backend '{self.name}' cannot load {model}: {error}")
            logger.error("%s", failure.message)
            loaded.set_exception(failure)
        else:
            logger.info("%s is ready on %s.", model, engine.device)
            loaded.set_result(engine)
