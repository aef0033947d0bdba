"""The routes under /v1/responses."""

import logging

from backends.jsontext import dumps
from gateway.apis.blocks import answer_count, end_turn, write_turn
from gateway.apis.exchange import Exchange
from gateway.apis.responses.archive import Archive
from gateway.apis.responses.reader import ResponsesRequest, input_items, read_body, read_request
from gateway.apis.responses.writer import ResponseWriter
from gateway.apis.validation import invalid
from gateway.store import StoreError

logger = logging.getLogger("callgate")


async def create_response(exchange: Exchange) -> None:
    request, store = await _read(exchange), exchange.site.store
    lineup, asked = await exchange.find(request.body["model"]), request.body.get("store")
    if asked:  # Before the model has spent any time.
        await store.check()
    writer = ResponseWriter(request, is_stored=store.keeps and asked is not False)
    await write_turn(exchange, lineup, writer)
    if writer.is_stored:  # Before the end, since the next request may follow it at once.
        try:
            await _archive(exchange).save(request.items, writer.body())
        except StoreError as error:
            if asked:
                raise
            # Most clients leave `store` unset, and never come back for a response.
            logger.warning("A response was not stored. %s", error.message)
            writer.is_stored = False
    await end_turn(exchange, writer)


async def count_response(exchange: Exchange) -> None:
    request = await _read(exchange)
    lineup = await exchange.find(request.body["model"])
    await answer_count(exchange, lineup, request.turn, {"object": "response.input_tokens"})


async def retrieve_response(exchange: Exchange) -> None:
    if b"stream=true" in exchange.query:
        raise invalid("stream", "a stored response is given only whole")
    await exchange.answer(dumps(await _archive(exchange).response(exchange.subject)))


async def delete_response(exchange: Exchange) -> None:
    await _archive(exchange).delete(exchange.subject)
    await exchange.answer(dumps({"id": exchange.subject, "object": "response", "deleted": True}))


async def _read(exchange: Exchange) -> ResponsesRequest:
    archive, skipped = _archive(exchange), exchange.report.dropped
    body, options = read_body(await exchange.read(), skipped)
    earlier = await archive.conversation(body.get("previous_response_id") or None)
    return read_request(body, options, earlier, await archive.resolved(input_items(body)), skipped)


def _archive(exchange: Exchange) -> Archive:
    return Archive(exchange.site.store, exchange.key)
