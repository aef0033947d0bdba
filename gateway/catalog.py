"""The backends and models of a configuration. Nothing is asked of an engine until a request needs it."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx

from backends.backend import Backend
from backends.errors import BackendUnavailableError, CallgateError, UnknownModelError
from backends.kinds import open_remote, recognise
from backends.pool import Pool
from backends.transformers.backend import TransformersBackend
from gateway.prompts.template import ChatTemplate, TemplateError
from gateway.settings import Placement, Settings, SettingsError
from gateway.turn.detection import Detector
from gateway.turn.lineup import Lineup, Member
from gateway.turn.model import Model

logger = logging.getLogger("callgate")

_READY_WAIT = 2.0
_NAMES_SHOWN = 20


class Catalog:
    def __init__(self, settings: Settings, folder: Path) -> None:
        """`folder`: where the paths in the settings start."""
        self._settings, self._rows = settings, settings.rows
        self._lineups: dict[str, Lineup] = {}
        self._models: dict[tuple[str, int], Model] = {}
        self._members = {name: model.lineup() for name, model in settings.models.items()}
        self._templates = {
            member.chat_template: _read_template(name, folder / member.chat_template.expanduser())
            for name, members in self._members.items()
            for member in members
            if member.chat_template
        }
        self._transports: dict[Path | None, httpx.AsyncBaseTransport] = {}
        self._backends: dict[str, Backend] = {}
        self._recognised: dict[str, str] = {}
        for name, backend in settings.backends.items():
            if backend.ca_file not in self._transports:
                self._transports[backend.ca_file] = _transport(
                    name, backend.ca_file and folder / backend.ca_file.expanduser()
                )
            if backend.type == "transformers":
                self._backends[name] = TransformersBackend(name, folder, backend.engine_options)
            elif backend.type:
                self._backends[name] = open_remote(
                    backend.type, name, backend.address, self._transports[backend.ca_file]
                )
        self._handed_over: set[str] = set()

    def take_over(self, previous: "Catalog") -> None:
        """Keeps the bundled engine's models loaded through a reload."""
        for name, backend in self._settings.backends.items():
            is_same = backend.type == "transformers" and previous._settings.backends.get(name) == backend
            if is_same and previous._engine_names(name) <= self._engine_names(name):
                self._backends[name] = previous._backends[name]
                previous._handed_over.add(name)

    def _engine_names(self, backend: str) -> set[str]:
        return {m.model or name for name, members in self._members.items() for m in members if m.backend == backend}

    def start(self) -> None:
        for name, backend in self._backends.items():
            backend.start(self._engine_names(name))

    async def close(self) -> None:
        for name in self._backends.keys() - self._handed_over:
            await self._backends[name].close()
        for transport in self._transports.values():
            await transport.aclose()

    async def find(self, name: str) -> Lineup:
        if lineup := self._lineups.get(name):
            return lineup
        entries = enumerate(self._members.get(name) or [await self._discover(name)])
        members = [Member(entry.backend, partial(self._open, name, number, entry)) for number, entry in entries]
        return self._lineups.setdefault(name, Lineup(name, members, self._settings.server.cooldown))

    async def _open(self, name: str, number: int, settings: Placement) -> Model:
        backend, engine_name = await self._backend(settings.backend), settings.model or name
        if await backend.has_changed(engine_name):
            logger.info("Backend %r has changed, and is asked again about its model.", backend.name)
            backend = await self._fresh_backend(backend.name)
            if not self._members and not await backend.serves(name):
                self._lineups.pop(name, None)
                raise await self._unknown(name)
        model = self._models.get((name, number))
        if model is None or model.backend is not backend:
            template = self._templates[settings.chat_template] if settings.chat_template else None
            of_backend = self._settings.backends[settings.backend]
            self._models[name, number] = model = Model(
                name=name,
                backend=backend,
                engine_name=engine_name,
                detector=Detector(name, self._rows, settings.dialect, template),
                tool_mode=settings.tool_mode,
                hold=self._settings.server.hold,
                call_temperature=settings.call_temperature,
                max_context=settings.max_context,
                defaults=settings.defaults,
                extra_fields=of_backend.extra_fields,
                allows_image_urls=of_backend.allow_image_urls,
            )
        return model

    async def owners(self) -> dict[str, str]:
        """The name of each model, with that of its backend."""
        if self._settings.models:
            return {name: model.backend for name, model in self._settings.models.items()}
        owners: dict[str, str] = {}
        failures = []
        for name in self._settings.backends:
            try:
                for model in await (await self._fresh_backend(name)).models():
                    owners.setdefault(model, name)
            except CallgateError as error:
                failures.append(error)
        if failures and not owners:
            raise failures[0]
        return owners

    async def readiness(self) -> dict[str, str]:
        """For each backend, "ready" or why it is not."""

        async def check(name: str) -> str:
            try:
                async with asyncio.timeout(_READY_WAIT):
                    await (await self._backend(name)).check()
            except CallgateError as error:
                return error.message
            except TimeoutError:
                return f"Backend '{name}' gave no answer in {_READY_WAIT:g} s."
            return "ready"

        used = (member.backend for members in self._members.values() for member in members)
        names = list(dict.fromkeys(used) or self._settings.backends)
        return dict(zip(names, await asyncio.gather(*map(check, names)), strict=True))

    async def _backend(self, name: str) -> Backend:
        return self._backends.get(name) or await self._recognise(name)

    async def _fresh_backend(self, name: str) -> Backend:
        """An engine that was recognised may have been replaced by one of another type."""
        return self._backends[name] if self._settings.backends[name].type else await self._recognise(name)

    async def _recognise(self, name: str) -> Backend:
        settings = self._settings.backends[name]
        kind, address = await recognise(name, settings.address, transport := self._transports[settings.ca_file])
        if self._recognised.get(name) != kind:
            logger.info("Backend %r at %s is of the type %s.", name, address.url, kind)
            self._backends[name], self._recognised[name] = open_remote(kind, name, address, transport), kind
        return self._backends[name]

    async def _discover(self, model: str) -> Placement:
        outage = None
        for name in () if self._settings.models else self._settings.backends:
            try:
                if await (await self._fresh_backend(name)).serves(model):
                    return Placement(backend=name)
            except BackendUnavailableError as error:
                outage = outage or error
        raise outage or await self._unknown(model)  # In an outage, the model may well be there.

    async def _unknown(self, model: str) -> UnknownModelError:
        names: list[str] = []
        with suppress(CallgateError):
            names = list(await self.owners())
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        return UnknownModelError(
            f"There is no model {model[:200]!r}. The models are: {shown or 'none'}.", param="model"
        )


def _transport(backend: str, ca_file: Path | None) -> httpx.AsyncBaseTransport:
    try:
        return Pool(ca_file)
    except OSError as error:
        raise SettingsError(f"backends.{backend}.ca_file: cannot read certificates from {ca_file} ({error})") from None


def _read_template(model: str, file: Path) -> ChatTemplate:
    try:
        return ChatTemplate(file.read_text(encoding="utf-8-sig"), file.name)
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"models.{model}.chat_template: cannot read {file} ({error})") from None
    except TemplateError as error:
        raise SettingsError(f"models.{model}.chat_template: {error.message}") from None
