"""llama.cpp's llama-server."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from urllib.parse import quote

from backends.backend import ModelInfo
from backends.chat_reader import ChatReader
from backends.events import Event
from backends.generation import REASONING_OPTIONS, Generation, template_variables
from backends.remote import RemoteBackend, chat_body
from backends.schemas import grammar_schema

_OPTIONS = REASONING_OPTIONS | {
    *("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty", "logit_bias", "logprobs"),
    *("top_k", "min_p", "typical_p", "repeat_penalty", "repetition_penalty", "repeat_last_n", "cache_prompt"),
}


class LlamaCppBackend(RemoteBackend):
    reuses_streams = False  # It drops a quarter of the requests that follow a stream on the same connection.

    async def _discover(self, model: str) -> ModelInfo:
        props = await self._wire.fetch(f"/props?model={quote(model, safe='')}", patient=True)  # A router loads it now.
        if not props:
            raise self._not_that_engine("llama-server", "/props")
        template = props.get("chat_template_tool_use") or props.get("chat_template") or ""
        abilities = props.get("chat_template_caps") or {}
        # With a template that has no place for them, it drops tools and past calls without a word.
        has_tools = abilities.get("supports_tools", "tools" in template)
        return ModelInfo(
            tools="full" if has_tools else "none",
            tool_history=abilities.get("supports_tool_calls", has_tools),
            vision=(props.get("modalities") or {}).get("vision"),
            context=(props.get("default_generation_settings") or {}).get("n_ctx") or None,
            options=_OPTIONS,
            template=template or None,
            template_tokens={key: props.get(key) or "" for key in ("bos_token", "eos_token")},
        )

    def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        tools = generation.tools
        if generation.named_tool:  # It ignores a named choice.
            generation = replace(generation, tools=generation.callable_tools, named_tool=None)
        body = {key: value for key, value in chat_body(generation).items() if key not in REASONING_OPTIONS}
        if variables := template_variables(generation.options):
            body["chat_template_kwargs"] = variables
        if "repetition_penalty" in body:
            body["repeat_penalty"] = body.pop("repetition_penalty")
        if "seed" in body:
            body["seed"] %= 2**32 - 1  # The one value above means "random".
        if generation.logprobs == 0:
            body["top_logprobs"] = 1  # With none it gives no logprobs at all.
        if generation.response_format and "json_schema" in generation.response_format:
            schema = grammar_schema(generation.response_format["json_schema"]["schema"])
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
        return self._wire.exchange("/v1/chat/completions", body, ChatReader(tools), reuse=self._reuses(body))
