"""POST /v1/chat/completions."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from gateway.apis.chat.reader import ChatRequest, read_request
from gateway.apis.chat.writer import BodyWriter, StreamWriter
from gateway.apis.exchange import Exchange
from gateway.turn.lineup import Lineup
from gateway.turn.run import run


async def chat_completions(exchange: Exchange) -> None:
    request = read_request(await exchange.read())
    exchange.claim(request.choices - 1)
    lineup = await exchange.find(request.model)
    writer = StreamWriter(request) if request.turn.stream else BodyWriter(request)
    exchange.watch(writer if isinstance(writer, StreamWriter) else None)
    if request.choices == 1:
        await _choice(exchange, request, lineup, writer, 0)
    else:
        try:
            async with asyncio.TaskGroup() as group:
                for index in range(request.choices):
                    group.create_task(_choice(exchange, request, lineup, writer, index))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
    if isinstance(writer, BodyWriter):
        await exchange.answer(writer.body())


async def _choice(
    exchange: Exchange, request: ChatRequest, lineup: Lineup, writer: StreamWriter | BodyWriter, index: int
) -> None:
    turn = request.turn
    if index and "seed" in turn.options:  # Or every choice would be the same.
        turn = replace(turn, options=turn.options | {"seed": turn.options["seed"] + index})
    work = partial(run, turn, report=exchange.report)
    async with aclosing(lineup.serve(work, exchange.report, streams=turn.stream)) as batches:
        async for events in batches:
            if isinstance(writer, BodyWriter):
                writer.add(index, events)
            elif data := writer.add(index, events):
                await exchange.stream(data, last=not writer.running)
