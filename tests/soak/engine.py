"""An OpenAI-shaped engine for a thousand streams. Its model slowly repeats the last message, and then calls a tool."""

import asyncio
import json
import sys
from contextlib import suppress

from aiohttp import web

from tests.support.scripted import chunk, ending

PAUSE = 0.25


def answer_to(word):
    """The text, and the arguments of the call."""
    return f"You said {word}. ", {"city": word * 8}


async def complete(request):
    prose, arguments = answer_to((await request.json())["messages"][-1]["content"])
    text = f"{prose}<tool_call>{json.dumps({'name': 'get_weather', 'arguments': arguments})}</tool_call>"
    response = web.StreamResponse()
    with suppress(ConnectionError):
        await response.prepare(request)
        for at in range(0, len(text), 20):
            await response.write(chunk({"content": text[at : at + 20]}))
            await asyncio.sleep(PAUSE)
        await response.write(b"".join(ending()))
    return response


async def models(_):
    return web.json_response({"data": [{"id": "m"}]})


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/models", models)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, handler_cancellation=True, print=None)
