"""How many tokens a prompt has: by the engine's own count where it has one, and otherwise by its size."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from backends.errors import ContextLengthError
from backends.jsontext import dumps
from gateway.turn.model import Model
from gateway.turn.report import Report
from gateway.turn.request import Request
from gateway.turn.run import prepare

_BYTES_IN_TOKEN = 3.5  # Between prose and code. An agent that is told too much only compacts a little early.
_IMAGE_TOKENS = 1000


async def count_tokens(request: Request, model: Model, report: Report) -> AsyncGenerator[list[int]]:
    """In the shape that a lineup serves. It yields nothing if the engine cannot count them."""
    info = await model.backend.describe(model.engine_name)
    with suppress(ContextLengthError):  # That is just when a client wants a number.
        attempt = await prepare(request, model, info, report, None, None)
        if not request.image_urls and (count := await model.backend.count(attempt.plan.generation)):
            yield [count]


def estimate_prompt(request: Request) -> int:
    tools = [tool.as_function() for tool in request.callable_tools]
    size = len(dumps([request.messages, tools, request.response_format])) - sum(map(len, request.image_urls))
    return estimate_text(size) + _IMAGE_TOKENS * len(request.image_urls)


def estimate_text(size: int) -> int:
    return -int(-size // _BYTES_IN_TOKEN)
