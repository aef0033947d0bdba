"""POST /v1/messages and /v1/messages/count_tokens."""

from gateway.apis.blocks import answer_count, end_turn, write_turn
from gateway.apis.exchange import Exchange
from gateway.apis.messages.reader import read_request
from gateway.apis.messages.writer import MessageWriter


async def create_message(exchange: Exchange) -> None:
    request = read_request(await exchange.read(), exchange.report.dropped)
    writer = MessageWriter(request)
    await write_turn(exchange, await exchange.find(request.model), writer)
    await end_turn(exchange, writer)


async def count_message(exchange: Exchange) -> None:
    request = read_request(await exchange.read(), exchange.report.dropped)
    await answer_count(exchange, await exchange.find(request.model), request.turn, {})
