"""POST /v1/embeddings and /v1/completions, which go to the engine with only the model's name changed."""

from contextlib import aclosing

from backends.backend import RelayRoute
from backends.jsontext import dumps
from gateway.apis.exchange import Exchange
from gateway.apis.validation import invalid, parse_object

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
    model = await exchange.find(name)
    exchange.watch(None)
    body = {key: value for key, value in given.items() if key in _DEFINED[route]}
    body |= model.passed_on(given, await model.backend.describe(model.engine_name))
    exchange.report.dropped = given.keys() - body.keys()
    async with aclosing(model.backend.relay(route, body | {"model": model.engine_name})) as batches:
        async for batch in batches:
            answers = [dumps(answer | {"model": model.name}) for answer in batch]
            if answers and body.get("stream"):
                await exchange.stream(b"".join(b"data: %b\n\n" % answer for answer in answers))
            elif answers:
                await exchange.answer(answers[0])
    if body.get("stream"):
        await exchange.stream(b"data: [DONE]\n\n", last=True)
