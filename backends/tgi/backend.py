"""TGI's routes, and the two refusals that are worth a second request."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace

from backends.backend import ModelInfo, RelayRoute
from backends.errors import CallgateError, ContextLengthError
from backends.events import Event
from backends.generation import REASONING_OPTIONS, Generation
from backends.jsontext import Json
from backends.remote import RemoteBackend
from backends.tgi.hub import chat_template
from backends.tgi.reader import LossyStreamError, TgiReader, TokenReader
from backends.tgi.request import Server, generate_body, sampling, tgi_body

# presence_penalty is left out: TGI turns p into a repetition penalty of p + 2, which ruins the text.
_OPTIONS = REASONING_OPTIONS | frozenset({"temperature", "top_p", "seed", "frequency_penalty", "logprobs"})
_ROOM = re.compile(r"must be <= (\d+)\. Given: (\d+) `inputs` tokens")
_TAG = r"<[^<>\s]{1,40}>"
_TURNS = [{"role": role, "content": text} for role, text in (("user", "One"), ("assistant", "Two"), ("user", "Three"))]


@dataclass(frozen=True)
class _TgiInfo(ModelInfo):
    server: Server = Server.from_info({})  # noqa: RUF009 (frozen)
    doubled: dict[str, bool] = field(default_factory=dict)  # For what prompts start with: whether TGI adds it too.


class TgiBackend(RemoteBackend[_TgiInfo]):
    async def models(self) -> list[str]:
        return [(await self._info())["model_id"]]  # /v1/models came only with 2.3.0.

    async def serves(self, model: str) -> bool:
        return model == "tgi" or await super().serves(model)

    async def _discover(self, model: str) -> _TgiInfo:
        info = await self._info()
        server = Server.from_info(info)
        template, tokens = await chat_template(info["model_id"], info.get("model_sha"))
        is_text_only = info.get("model_pipeline_tag") == "text-generation"
        return _TgiInfo(
            engine=f"TGI {info.get('version', '')}".strip(),
            tools="lossy",  # One call at most, no text beside it, and no newline in an argument.
            tool_history=False,
            raw=True,  # Without `schemas`: its grammar would change every argument that needs a line break.
            vision=False if is_text_only else None,
            fetches=() if is_text_only else ("![](",),
            context=server.max_total_tokens,
            formats=frozenset({"json_schema"} if server.version >= (2, 1) else ()),
            options=_OPTIONS,
            template=template,
            template_tokens=tokens,
            server=server,
        )

    async def _identity(self, model: str) -> object:
        return await self._wire.fetch("/info")

    async def guess_template_tokens(self, model: str) -> dict[str, str]:
        """Without the Hub, its own rendering shows what starts a prompt and what ends an answer."""
        with suppress(CallgateError):
            shown = await self._wire.fetch("/chat_tokenize", {"model": "tgi", "messages": _TURNS})
            text = str(shown.get("templated_text"))
            found = {"bos_token": re.match(f"({_TAG})", text), "eos_token": re.search(rf"Two\s*({_TAG})", text)}
            return {name: match[1] for name, match in found.items() if match}
        return {}

    async def _without_bos(self, prompt: str, info: _TgiInfo) -> str:
        """If its tokenizer adds a BOS, it does so even to a prompt that has one."""
        known = info.template_tokens.get("bos_token")
        bos = known or (tag[0] if (tag := re.match(_TAG, prompt)) else None)
        if not (bos and prompt.startswith(bos)):
            return prompt
        if bos not in info.doubled:
            first, *rest = await self._wire.fetch_list("/tokenize", {"inputs": bos}) or [{}]
            is_added = bool(rest) and not first.get("stop")  # It spells none of the input.
            info.doubled[bos] = is_added and bool(known or [token.get("id") for token in rest] == [first.get("id")])
        return prompt.removeprefix(bos) if info.doubled[bos] else prompt

    async def count(self, generation: Generation) -> int | None:
        info = await self.describe(generation.model)
        if generation.prompt is None:
            shown = await self._wire.fetch("/chat_tokenize", tgi_body(generation, info.server))
            return len(shown.get("tokenize_response") or ()) or None
        prompt = await self._without_bos(generation.prompt, info)
        return len(await self._wire.fetch_list("/tokenize", {"inputs": prompt})) or None

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        info = await self.describe(generation.model)
        if generation.prompt:
            generation = replace(generation, prompt=await self._without_bos(generation.prompt, info))
        resized = False
        while True:
            try:
                async with aclosing(self._exchange(generation, info)) as batches:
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

    def _exchange(self, generation: Generation, info: _TgiInfo) -> AsyncGenerator[list[Event]]:
        if generation.prompt is not None:
            body = generate_body(generation, generation.prompt, info.server)
            return self._wire.exchange("/generate_stream", body, TokenReader(logprobs=generation.logprobs is not None))
        suspect = generation.stream and bool(generation.callable_tools)
        # In these versions a streamed `no_tool` answer stops at its first quote and keeps its JSON escapes.
        cuts_text = (2, 4) <= info.server.version < (3, 1, 2)
        reader = TgiReader(generation, distrust_calls=suspect, distrust_text=suspect and cuts_text)
        return self._wire.exchange("/v1/chat/completions", tgi_body(generation, info.server), reader)

    async def relay(self, route: RelayRoute, body: Json) -> AsyncGenerator[list[Json]]:
        if route == "embeddings":
            raise self._no_route(route)
        body = sampling(body, (await self.describe(body["model"])).server)
        async with aclosing(super().relay(route, body)) as batches:
            async for batch in batches:
                yield batch

    async def _info(self) -> Json:
        info = await self._wire.fetch("/info")
        if "model_id" not in info:
            raise self._not_that_engine("TGI", "/info")
        return info
