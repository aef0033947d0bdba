"""Puts the checks to each model: on its engine alone, and through a gateway in this process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import httpx

from backends.errors import BackendError, CallgateError, UnmetError, engine_error
from backends.framing import DONE, EventFramer
from backends.jsontext import Json
from backends.remote import RemoteBackend
from gateway.app import App
from gateway.diagnosis.checks import CHECKS, Verdict, advice, run_check
from gateway.diagnosis.facts import Fact, facts_of
from gateway.diagnosis.replies import Reply, read_reply
from gateway.loading import Source
from gateway.settings import ModelSettings, ServerSettings, Settings, StoreSettings
from gateway.site import Site
from gateway.turn.model import Model
from gateway.turn.request import Request

_MAX_TOKENS = 1024  # Room for some reasoning, and an end to a model that rambles.

Progress = Callable[[str], None]


@dataclass
class Row:
    check: str
    alone: Verdict
    through: Verdict
    advice: str | None


@dataclass
class Examination:
    model: str
    backend: str | None = None
    error: str | None = None  # Why it could not be examined.
    facts: dict[str, Fact] = field(default_factory=dict)
    checks: list[Row] = field(default_factory=list)


async def model_names(source: Source, settings: Settings) -> list[str]:
    if settings.models:
        return list(settings.models)
    site = Site(settings, source.folder)
    try:
        return list(await site.catalog.owners())
    finally:
        await site.close()


def cases(settings: Settings, name: str) -> list[Settings]:
    """One for each backend of the model, so that no fallback can hide a fault."""
    server = ServerSettings(hold=settings.server.hold, log_requests=False)
    quiet = settings.model_copy(update={"server": server, "store": StoreSettings()})
    if name not in settings.models:
        return [quiet]
    placements = (placement.model_dump(exclude={"fallbacks"}) for placement in settings.models[name].lineup())
    return [quiet.model_copy(update={"models": {name: ModelSettings(**placement)}}) for placement in placements]


async def examine(source: Source, settings: Settings, name: str, progress: Progress) -> Examination:
    examination, app = Examination(name), App(source, settings)
    try:
        progress("finding out about it")
        [member] = (await app.site.catalog.find(name)).members
        examination.backend, model = member.backend, await member.open()
        examination.facts = await facts_of(model, Request([]))
        alone = dict.fromkeys(CHECKS, Verdict("untested", "it has no API of its own"))
        # All on one side first, since Ollama loads the model anew when the size of its context changes.
        if isinstance(model.backend, RemoteBackend):
            for check in CHECKS:
                progress(f"engine alone: {check}")
                alone[check] = await run_check(check, partial(_ask_engine, model.backend, model))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            for check in CHECKS:
                progress(f"through callgate: {check}")
                through = await run_check(check, partial(_ask_gateway, client, name))
                examination.checks.append(Row(check, alone[check], through, advice(alone[check], through)))
    except CallgateError as error:
        examination.error = error.message
    finally:
        await app.site.close()
    return examination


def _body(model: str, request: Json) -> Json:
    return {"model": model, "temperature": 0, "max_tokens": _MAX_TOKENS} | request


async def _ask_engine(backend: RemoteBackend, model: Model, request: Json) -> Reply:
    batches = backend.ask_directly(model.defaults | _body(model.engine_name, request))
    return read_reply([record async for batch in batches for record in batch])


async def _ask_gateway(client: httpx.AsyncClient, model: str, request: Json) -> Reply:
    response, framer, records = (
        await client.post("/v1/chat/completions", json=_body(model, request)),
        EventFramer(),
        list[Json](),
    )
    framer.feed(response.content, records)
    framer.close(records)
    records = [record for record in records if record is not DONE]
    if error := records[-1].get("error"):
        if error["code"] == "context_length_exceeded":
            raise engine_error(error)
        kind = UnmetError if error["code"] in UnmetError.CODES else BackendError
        raise kind(error["message"], status=response.status_code if response.is_error else None)
    return read_reply(records)
