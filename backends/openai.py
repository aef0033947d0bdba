"""Any server with OpenAI's Chat Completions: vLLM, SGLang, LM Studio and the like."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from backends.backend import ModelInfo
from backends.chat_reader import ChatReader
from backends.errors import BackendUnavailableError, CallgateError, InvalidRequestError
from backends.events import Event
from backends.generation import Generation
from backends.remote import RemoteBackend, chat_body

# As vLLM, SGLang and OpenAI itself word it.
_LIMIT_TOO_LARGE = re.compile(r"tokens'? is too large|(?:in|for) the completion|requested [1-9]\d* output tokens")


class OpenAIBackend(RemoteBackend):
    api_root = ""  # Its url ends in /v1 already.
    health_route = "/models"
    recheck_seconds = 10  # It renders its own prompts, so little depends on what we know of it.

    async def _discover(self, model: str) -> ModelInfo:
        try:
            entries = await self._model_entries()
        except BackendUnavailableError:
            raise
        except CallgateError:  # Some servers allow a key nothing but chat.
            entries = []
        context = next((entry.get("max_model_len") for entry in entries if entry["id"] == model), None)
        context = context if isinstance(context, int) else None
        return ModelInfo(
            engine="an OpenAI-shaped server", schemas="claimed", context=context, formats_beside_tools=True
        )

    async def _identity(self, model: str) -> object:
        entries = await self._model_entries()
        return [(entry.get("root"), entry.get("max_model_len")) for entry in entries if entry["id"] == model]

    def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        return self._fitted(generation) if generation.max_tokens else self._chat(generation)

    async def _fitted(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        """These servers refuse a limit that does not fit beside the prompt. With none, they use what room there is."""
        if generation.max_tokens != (await self.describe(generation.model)).context:
            has_begun = False
            try:
                async with aclosing(self._chat(generation)) as batches:
                    async for batch in batches:
                        has_begun = True
                        yield batch
                return
            except InvalidRequestError as refusal:
                if has_begun or not _LIMIT_TOO_LARGE.search(refusal.message):
                    raise
        async with aclosing(self._chat(replace(generation, max_tokens=None))) as batches:
            async for batch in batches:
                yield batch

    def _chat(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        return self._wire.exchange("/chat/completions", chat_body(generation), ChatReader(generation.tools))
