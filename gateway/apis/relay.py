"""POST /v1/embeddings and /v1/completions, which go to the engine with only the model's name changed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from backends.backend import RelayRoute
from backends.jsontext import Json, dumps, dumps_text
from gateway.apis.exchange import Exchange
from gateway.apis.limits import refuse_addresses
from gateway.apis.validation import invalid, parse_object
from gateway.turn.model import Model
from gateway.turn.report import Report

_DEFINED = {
    "embeddings": frozenset({"input", "encoding_format", "dimensions", "user"}),
    "completions": frozenset(
        {
            *("prompt", "suffix", "max_tokens", "temperature", "top_p", "n", "best_of", "echo", "stop", "seed", "user"),
            *("stream", "stream_options", "logprobs", "logit_bias", "presence_penalty", "frequency_penalty"),
        }
    ),
}


async def relay(route: RelayRoute, exchange: Exchange) -> None:
    given = {key: value for key, value in parse_object(await exchange.read()).items() if value is not None}
    name = given.pop("model", None)
    if not isinstance(name, str):
        raise invalid("model", "field required")
    if route == "embeddings":
        given.pop("stream", None)
    lineup, streams = await exchange.find(name), bool(given.get("stream"))
    exchange.watch(None)
    work = partial(_relayed, route, given, report=exchange.report)
    async with aclosing(lineup.serve(work, exchange.report, streams=streams)) as batches:
        async for batch in batches:
            answers = [dumps(answer | {"model": lineup.name}) for answer in batch]
            if answers and streams:
                await exchange.stream(b"".join(b"data: %b\n\n" % answer for answer in answers))
            elif answers:
                await exchange.answer(answers[0])
    if streams:
        await exchange.stream(b"data: [DONE]\n\n", last=True)


async def _relayed(route: RelayRoute, given: Json, model: Model, report: Report) -> AsyncGenerator[list[Json]]:
    info = await model.backend.describe(model.engine_name)
    body = {key: value for key, value in given.items() if key in _DEFINED[route]} | model.passed_on(given, info)
    report.dropped = given.keys() - body.keys()
    if not model.allows_image_urls:
        refuse_addresses(body, model.backend.name)
        if sign := next((sign for sign in info.fetches if sign in dumps_text(body)), None):
            raise invalid("prompt", f"the engine would fetch the address after {sign!r}, which needs allow_image_urls")
    async with aclosing(model.backend.relay(route, body | {"model": model.engine_name})) as batches:
        async for batch in batches:
            yield batch
