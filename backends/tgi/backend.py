"""TGI's routes, and the two refusals that are worth a second request."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace

from backends.backend import ModelInfo, RelayRoute
from backends.errors import ContextLengthError
from backends.events import Event
from backends.generation import Generation
from backends.jsontext import Json
from backends.remote import RemoteBackend
from backends.tgi.reader import LossyStreamError, TgiReader
from backends.tgi.request import Server, sampling, tgi_body

# presence_penalty is left out: TGI turns p into a repetition penalty of p + 2, which ruins the text.
_OPTIONS = frozenset({"temperature", "top_p", "seed", "frequency_penalty", "logprobs"})
_ROOM = re.compile(r"must be <= (\d+)\. Given: (\d+) `inputs` tokens")


@dataclass(frozen=True)
class _TgiInfo(ModelInfo):
    server: Server = Server.from_info({})  # noqa: RUF009 (frozen)


class TgiBackend(RemoteBackend):
    async def models(self) -> list[str]:
        return [(await self._info())["model_id"]]  # /v1/models came only with 2.3.0.

    async def serves(self, model: str) -> bool:
        return model == "tgi" or await super().serves(model)

    async def _discover(self, model: str) -> ModelInfo:
        info = await self._info()
        server = Server.from_info(info)
        return _TgiInfo(
            tools="lossy",  # One call at most, no text beside it, and no newline in an argument.
            tool_history=False,
            vision=False if info.get("model_pipeline_tag") == "text-generation" else None,
            context=server.max_total_tokens,
            formats=frozenset({"json_schema"} if server.version >= (2, 1) else ()),
            options=_OPTIONS,
            server=server,
        )

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        server = await self._server(generation.model)
        resized = False
        while True:
            suspect = generation.stream and bool(generation.callable_tools)
            # In these versions a streamed `no_tool` answer stops at its first quote and keeps its JSON escapes.
            cuts_text = (2, 4) <= server.version < (3, 1, 2)
            reader = TgiReader(generation, distrust_calls=suspect, distrust_text=suspect and cuts_text)
            try:
                exchange = self._wire.exchange("/v1/chat/completions", tgi_body(generation, server), reader)
                async with aclosing(exchange) as batches:
                    async for batch in batches:
                        yield batch
                return
            except LossyStreamError:
                generation = replace(generation, stream=False)
            except ContextLengthError as error:  # It refuses a limit that does not fit, where others clamp it.
                counts = _ROOM.search(error.message)
                room = int(counts[1]) - int(counts[2]) if counts else 0
                if resized or room < 1:
                    raise
                generation, resized = replace(generation, max_tokens=room), True

    async def relay(self, route: RelayRoute, body: Json) -> AsyncGenerator[list[Json]]:
        if route == "embeddings":
            raise self._no_route(route)
        async with aclosing(super().relay(route, sampling(body, await self._server(body["model"])))) as batches:
            async for batch in batches:
                yield batch

    async def _server(self, model: str) -> Server:
        info = await self.describe(model)
        assert isinstance(info, _TgiInfo)
        return info.server

    async def _info(self) -> Json:
        info = await self._wire.fetch("/info")
        if "model_id" not in info:
            raise self._not_that_engine("TGI", "/info")
        return info
