"""llama.cpp's llama-server."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from urllib.parse import quote

from backends.backend import ModelInfo
from backends.chat_reader import ChatReader
from backends.errors import BackendError, CallgateError
from backends.events import Event, Usage
from backends.generation import AS_TEXT, REASONING_OPTIONS, Generation, template_variables, with_control_ids
from backends.grammar_schema import harmless
from backends.jsontext import Json
from backends.raw_reader import RawReader
from backends.remote import RemoteBackend, chat_body

_OPTIONS = REASONING_OPTIONS | {
    *("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty", "logit_bias", "logprobs"),
    *("top_k", "min_p", "typical_p", "repeat_penalty", "repetition_penalty", "repeat_last_n", "cache_prompt"),
}
# Without a list, the last event repeats the prompt and every setting.
_ANSWER_FIELDS = (
    *("content", "completion_probabilities", "stop", "stop_type", "stopped_limit"),
    *("tokens_evaluated", "tokens_predicted", "timings"),
)
_STEPS_TO_RELEASE = 4
_TURN_ON_THE_CPU = 0.05  # Seconds.


@dataclass(frozen=True)
class _LlamaInfo(ModelInfo):
    slots: int = 1
    # These are filled when the raw route first needs them.
    added: dict[str, list[int]] = field(default_factory=dict)  # What its tokenizer puts before a text.
    control_ids: dict[str, int | None] = field(default_factory=dict)


class LlamaCppBackend(RemoteBackend[_LlamaInfo]):
    reuses_streams = False  # It drops a quarter of the requests that follow a stream on the same connection.

    async def _discover(self, model: str) -> _LlamaInfo:
        props = await self._wire.fetch(f"/props?model={quote(model, safe='')}", patient=True)  # A router loads it now.
        if not props:
            raise self._not_that_engine("llama-server", "/props")
        template = props.get("chat_template_tool_use") or props.get("chat_template") or ""
        abilities = props.get("chat_template_caps") or {}
        # With a template that has no place for them, it drops tools and past calls without a word.
        has_tools = abilities.get("supports_tools", "tools" in template)
        return _LlamaInfo(
            engine=f"llama-server {props.get('build_info', '')}".strip(),
            tools="full" if has_tools else "none",
            tool_history=abilities.get("supports_tool_calls", has_tools),
            raw=True,
            schemas="enforced",
            vision=(props.get("modalities") or {}).get("vision"),
            context=(props.get("default_generation_settings") or {}).get("n_ctx") or None,
            options=_OPTIONS,
            template=template or None,
            renders=True,
            template_tokens={key: props[key] for key in ("bos_token", "eos_token") if props.get(key)},
            slots=props.get("total_slots") or 1,
        )

    async def _identity(self, model: str) -> object:
        props = await self._wire.fetch(f"/props?model={quote(model, safe='')}")
        return {key: value for key, value in props.items() if key != "is_sleeping"}

    def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        if generation.prompt is not None:
            return self._complete(generation, generation.prompt)
        body = _chat_body(generation)
        return self._wire.exchange("/v1/chat/completions", body, ChatReader(generation.tools), reuse=self._reuses(body))

    async def render(self, generation: Generation) -> str | None:
        prompt = (await self._wire.fetch("/apply-template", _chat_body(generation))).get("prompt")
        return prompt if isinstance(prompt, str) else None

    async def count(self, generation: Generation) -> int | None:
        if not (text := generation.prompt or await self.render(generation)):
            return None
        prompt = await self._prompt(generation, text, await self.describe(generation.model))
        tokens = (
            prompt if isinstance(prompt, list) else await self._tokenize(generation.model, prompt, add_special=True)
        )
        return len(tokens) or None

    async def control_tokens(self, model: str, texts: tuple[str, ...]) -> frozenset[str]:
        with suppress(CallgateError):  # Escapes work without its tokenizer.
            return frozenset(await self._control_ids(model, texts))
        return frozenset()

    async def _complete(self, generation: Generation, prompt: str) -> AsyncGenerator[list[Event]]:
        info = await self.describe(generation.model)
        body = _sampling(generation.options) | {
            "model": generation.model,
            "prompt": await self._prompt(generation, prompt, info),
            "n_predict": generation.max_tokens or -1,
            "stream": generation.stream,
            "preserved_tokens": [text for text in generation.markers if text != info.template_tokens.get("eos_token")],
            "response_fields": _ANSWER_FIELDS,
        }
        if generation.stop:
            body["stop"] = generation.stop
        if generation.schema is not None:
            body["json_schema"] = generation.schema
        if generation.logprobs is not None:
            body["n_probs"] = generation.logprobs or 1
        if generation.continues and info.slots > 1:
            await self._wait_for_release(generation.model)
        answer = self._wire.exchange("/completion", body, _CompletionReader(), reuse=self._reuses(body))
        async with aclosing(answer) as batches:
            async for batch in batches:
                yield batch

    async def _wait_for_release(self, model: str) -> None:
        """It notices a hang-up only with its next token. A request that comes sooner gets another slot, with no cache.

        It answers /slots between two steps of the model, so a few answers outlast that token at any speed.
        """
        earlier = None
        with suppress(CallgateError):
            for _ in range(_STEPS_TO_RELEASE):
                slots = await self._wire.fetch_list(f"/slots?model={quote(model, safe='')}")
                if not any(slot.get("is_processing") for slot in slots):
                    return
                if slots == earlier:  # On a busy machine, our questions have kept it from its next step.
                    await asyncio.sleep(_TURN_ON_THE_CPU)
                earlier = slots

    async def _prompt(self, generation: Generation, prompt: str, info: _LlamaInfo) -> str | list[int]:
        bos = info.template_tokens.get("bos_token", "")
        if bos not in info.added and (AS_TEXT in prompt or (bos and prompt.startswith(bos))):
            info.added[bos] = await self._tokenize(generation.model, "", add_special=True)
        if added := info.added.get(bos, []):  # It adds the BOS even to a text that has one.
            prompt = prompt.removeprefix(bos)
        if AS_TEXT not in prompt:
            return prompt
        pieces = with_control_ids(prompt, await self._control_ids(generation.model, generation.markers))
        if not (tokens := await self._tokenize(generation.model, pieces, parse_special=False)):
            raise BackendError(f"Backend '{self.name}': it did not tokenize the prompt.")
        return [*added, *tokens]

    async def _control_ids(self, model: str, texts: tuple[str, ...]) -> dict[str, int]:
        known = (await self.describe(model)).control_ids
        if asked := [text for text in texts if text not in known]:
            parsed, spelled = [await self._tokenize_each(model, asked, parse_special=parse) for parse in (True, False)]
            if len(parsed) == len(spelled) == len(asked):
                for text, token, letters in zip(asked, parsed, spelled, strict=True):
                    known[text] = token[0] if len(token) == 1 and token[0] not in letters else None
        return {text: number for text in texts if (number := known.get(text)) is not None}

    async def _tokenize_each(self, model: str, texts: list[str], *, parse_special: bool) -> list[list[int]]:
        # It copies numbers into its answer, so one that is no token's can part the texts.
        content = [item for text in texts for item in (text, -1)]
        tokens = await self._tokenize(model, content, parse_special=parse_special)
        return [list(run) for parts, run in groupby(tokens, lambda token: token == -1) if not parts]

    async def _tokenize(self, model: str, content: object, **switches: bool) -> list[int]:
        answer = await self._wire.fetch("/tokenize", {"model": model, "content": content, **switches})
        return list(answer.get("tokens") or ())


def _sampling(options: Json) -> Json:
    body = {key: value for key, value in options.items() if key not in REASONING_OPTIONS}
    if "repetition_penalty" in body:
        body["repeat_penalty"] = body.pop("repetition_penalty")
    if "seed" in body:
        body["seed"] %= 2**32 - 1  # The one value above means "random".
    return body


def _chat_body(generation: Generation) -> Json:
    # It ignores a named choice, and builds a grammar from every tool's schema.
    tools = generation.callable_tools if generation.named_tool else generation.tools
    tools = [replace(tool, parameters=harmless(tool.parameters)) for tool in tools]
    body = chat_body(replace(generation, tools=tools, named_tool=None, options=_sampling(generation.options)))
    if variables := template_variables(generation.options):
        body["chat_template_kwargs"] = variables
    if generation.logprobs == 0:
        body["top_logprobs"] = 1  # With none it gives no logprobs at all.
    return body


class _CompletionReader(RawReader):
    def read(self, record: Json) -> None:
        self.add(record["content"], record.get("completion_probabilities"))
        spent = record.get("tokens_predicted", self.usage.completion + 1)
        self.usage = Usage(record.get("tokens_evaluated", 0), spent, (record.get("timings") or {}).get("cache_n"))
        if record.get("stop"):
            self.end("length" if record.get("stop_type") == "limit" or record.get("stopped_limit") else "stop")
