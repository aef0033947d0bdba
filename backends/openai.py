"""Any server with OpenAI's Chat Completions: vLLM, SGLang, LM Studio and the like."""

from collections.abc import AsyncGenerator

from backends.backend import ModelInfo
from backends.chat_reader import ChatReader
from backends.errors import BackendUnavailableError, CallgateError
from backends.events import Event
from backends.generation import Generation
from backends.remote import RemoteBackend, chat_body


class OpenAIBackend(RemoteBackend):
    api_root = ""  # Its url ends in /v1 already.
    health_route = "/models"

    async def _discover(self, model: str) -> ModelInfo:
        try:
            entries = await self._model_entries()
        except BackendUnavailableError:
            raise
        except CallgateError:  # Some servers allow a key nothing but chat.
            entries = []
        context = next((entry.get("max_model_len") for entry in entries if entry["id"] == model), None)
        context = context if isinstance(context, int) else None
        return ModelInfo(schemas="claimed", context=context, formats_beside_tools=True)

    def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        return self._wire.exchange("/chat/completions", chat_body(generation), ChatReader(generation.tools))
