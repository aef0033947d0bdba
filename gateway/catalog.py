"""The backends and models of a configuration. Nothing is asked of an engine until a request needs it."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from backends.backend import Backend
from backends.errors import BackendUnavailableError, CallgateError, UnknownModelError
from backends.kinds import open_remote, recognise
from backends.transformers.backend import TransformersBackend
from backends.wire import open_transport
from gateway.prompts.template import ChatTemplate, TemplateError
from gateway.settings import ModelSettings, Settings, SettingsError
from gateway.turn.detection import Detector
from gateway.turn.model import Model

logger = logging.getLogger("callgate")

_READY_WAIT = 2.0
_NAMES_SHOWN = 20


class Catalog:
    def __init__(self, settings: Settings, folder: Path) -> None:
        """`folder`: where the paths in the settings start."""
        self._settings, self._rows = settings, settings.rows
        self._transport = open_transport()
        self._models: dict[str, Model] = {}
        self._templates = {
            name: _read_template(name, folder / model.chat_template.expanduser())
            for name, model in settings.models.items()
            if model.chat_template
        }
        self._backends: dict[str, Backend] = {}
        for name, backend in settings.backends.items():
            if backend.type == "transformers":
                self._backends[name] = TransformersBackend(name, folder, backend.engine_options)
            elif backend.type:
                self._backends[name] = open_remote(backend.type, name, backend.address, self._transport)

    def start(self) -> None:
        models = self._settings.models
        for name, backend in self._backends.items():
            backend.start(model.model or alias for alias, model in models.items() if model.backend == name)

    async def close(self) -> None:
        for backend in self._backends.values():
            await backend.close()
        await self._transport.aclose()

    async def find(self, name: str) -> Model:
        if model := self._models.get(name):
            return model
        settings = self._settings.models.get(name) or await self._discover(name)
        backend = await self._backend(settings.backend)
        of_backend = self._settings.backends[settings.backend]
        model = Model(
            name=name,
            backend=backend,
            engine_name=settings.model or name,
            detector=Detector(name, self._rows, settings.dialect, self._templates.get(name)),
            tool_mode=settings.tool_mode,
            hold=self._settings.server.hold,
            call_temperature=settings.call_temperature,
            max_context=settings.max_context,
            defaults=settings.defaults,
            extra_fields=of_backend.extra_fields,
            allows_image_urls=of_backend.allow_image_urls,
        )
        return self._models.setdefault(name, model)

    async def owners(self) -> dict[str, str]:
        """The name of each model, with that of its backend."""
        if self._settings.models:
            return {name: model.backend for name, model in self._settings.models.items()}
        owners: dict[str, str] = {}
        failures = []
        for name in self._settings.backends:
            try:
                for model in await (await self._backend(name)).models():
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

        names = list(dict.fromkeys(m.backend for m in self._settings.models.values()) or self._settings.backends)
        return dict(zip(names, await asyncio.gather(*map(check, names)), strict=True))

    async def _backend(self, name: str) -> Backend:
        if name not in self._backends:
            kind, address = await recognise(name, self._settings.backends[name].address, self._transport)
            if name not in self._backends:
                logger.info("Backend %r at %s is of the type %s.", name, address.url, kind)
                self._backends[name] = open_remote(kind, name, address, self._transport)
        return self._backends[name]

    async def _discover(self, model: str) -> ModelSettings:
        outage = None
        for name in () if self._settings.models else self._settings.backends:
            try:
                if await (await self._backend(name)).serves(model):
                    return ModelSettings(backend=name)
            except BackendUnavailableError as error:
                outage = outage or error
        if outage:  # The model may well be there.
            raise outage
        names: list[str] = []
        with suppress(CallgateError):
            names = list(await self.owners())
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        raise UnknownModelError(f"There is no model {model[:200]!r}. The models are: {shown or 'none'}.", param="model")


def _read_template(model: str, file: Path) -> ChatTemplate:
    try:
        return ChatTemplate(file.read_text(encoding="utf-8-sig"), file.name)
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"models.{model}.chat_template: cannot read {file} ({error})") from None
    except TemplateError as error:
        raise SettingsError(f"models.{model}.chat_template: {error.message}") from None
