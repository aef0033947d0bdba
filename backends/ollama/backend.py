"""Ollama's routes, each under a context that holds the whole prompt."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace

import orjson

from backends.backend import ModelInfo, RelayRoute
from backends.errors import BackendError, ContextLengthError, UnknownModelError
from backends.events import Event, Finish, Text, Usage
from backends.generation import REASONING_OPTIONS, Generation
from backends.jsontext import Json, dumps
from backends.ollama.context import SMALLEST_DEFAULT, ContextSize
from backends.ollama.reader import GenerateReader, OllamaChatReader
from backends.ollama.request import SAMPLING, chat_body, generate_body
from backends.remote import RemoteBackend
from backends.wire import Reader

_STOP = re.compile(r'^stop\s+(".*")$', re.MULTILINE)
_NUM_CTX = re.compile(r"^num_ctx\s+(\d+)$", re.MULTILINE)
_REPEAT_PENALTY = re.compile(r"^repeat_penalty\s", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class _OllamaInfo(ModelInfo):
    window: ContextSize
    num_ctx: int | None  # The Modelfile's.
    added_bos: str
    defaults: Json  # Options for a request that does not have them.


class OllamaBackend(RemoteBackend[_OllamaInfo]):
    health_route = "/api/version"

    async def models(self) -> list[str]:
        return [entry["name"] for entry in (await self._wire.fetch("/api/tags")).get("models") or ()]

    async def serves(self, model: str) -> bool:
        return not {model, f"{model}:latest"}.isdisjoint(await self.models())

    async def _discover(self, model: str) -> _OllamaInfo:
        shown = await self._wire.fetch("/api/show", {"model": model, "verbose": True})  # With the vocabulary.
        if not shown:
            if not await self._wire.fetch(self.health_route):
                raise self._not_that_engine("Ollama", self.health_route)
            raise UnknownModelError(f"Backend '{self.name}' has no model '{model}'. Run: ollama pull {model}")
        template, parameters = shown.get("template") or "", shown.get("parameters") or ""
        abilities = shown.get("capabilities") or (["tools"] if ".Tools" in template else [])
        built_in = bool(re.search(r"^RENDERER ", shown.get("modelfile") or "", re.MULTILINE))
        facts = shown.get("model_info") or {}
        tokens = {f"{name}_token": text for name in ("bos", "eos") if (text := _token(facts, name))}
        is_local = not shown.get("remote_host")  # A cloud model is only relayed.
        trained = next((size for key, size in facts.items() if key.endswith(".context_length")), None)
        return _OllamaInfo(
            engine=f"Ollama {(await self._wire.fetch(self.health_route)).get('version', '')}".strip(),
            context_grows_to=trained,
            tools="full" if "tools" in abilities else "none",
            tool_history="tools" in abilities,
            raw=is_local,
            schemas="enforced" if is_local else "claimed",
            system_role=built_in or ".System" in template or ".Messages" in template,
            thinks="thinking" in abilities,
            vision="vision" in abilities if "capabilities" in shown else None,
            options=frozenset({"logprobs", *SAMPLING, *(REASONING_OPTIONS if "thinking" in abilities else ())}),
            renders=is_local,
            stops=tuple(_go_string(quoted) for quoted in _STOP.findall(parameters)),
            template_tokens=tokens,
            window=ContextSize(trained),
            num_ctx=int(found[1]) if (found := _NUM_CTX.search(parameters)) else None,
            added_bos=tokens.get("bos_token", "") if _adds_bos(facts) else "",
            # Older versions default to 1.1, which punishes the punctuation of a second call, and copied text.
            defaults={"repeat_penalty": 1} if is_local and not _REPEAT_PENALTY.search(parameters) else {},
        )

    async def _identity(self, model: str) -> object:
        listed = (await self._wire.fetch("/api/tags")).get("models") or ()
        return [entry.get("digest") for entry in listed if entry.get("name") in (model, f"{model}:latest")]

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        info = await self.describe(generation.model)
        if generation.prompt is None:
            body = chat_body(generation, thinks=info.thinks)
            answer = self._fitted("/api/chat", body, OllamaChatReader, generation.max_context)
        else:
            answer = self._complete(generation, generation.prompt.removeprefix(info.added_bos))
        async with aclosing(answer) as batches:
            async for batch in batches:
                yield batch

    async def render(self, generation: Generation) -> str | None:
        info = await self.describe(generation.model)
        body = chat_body(generation, thinks=info.thinks)
        body |= {"stream": False, "_debug_render_only": True}
        body["options"]["num_predict"] = 1  # A version that does not know the flag generates instead.
        window = await self._window(body, generation.max_context)
        window.grow(0, generation.max_context)
        answer = await self._wire.fetch("/api/chat", _sized(body, window.size), patient=True)  # This loads the model.
        prompt = (answer.get("_debug_info") or {}).get("rendered_template")
        return prompt if isinstance(prompt, str) else None

    async def count(self, generation: Generation) -> int | None:
        """It has no tokenizer route, so it reads the prompt. A request with the same prompt then finds it cached."""
        asked = replace(generation, max_tokens=1, stream=False, schema=None, logprobs=None)
        counts = [event.prompt async for batch in self.generate(asked) for event in batch if type(event) is Usage]
        return max(counts, default=None)

    async def relay(self, route: RelayRoute, body: Json) -> AsyncGenerator[list[Json]]:
        # These routes cut a long input in silence, and take no `truncate`. Their native twins refuse it.
        path, field = ("/api/embed", "input") if route == "embeddings" else ("/api/generate", "prompt")
        info, given = await self.describe(body["model"]), body.get(field)
        surely_fits = info.window.limit(info.num_ctx or SMALLEST_DEFAULT)  # No token is shorter than a byte.
        texts = given if isinstance(given, list) else [given]
        if long := [text for text in texts if isinstance(text, str) and len(dumps(text)) > surely_fits]:
            trial: Json = {"model": body["model"], "truncate": False, "stream": False, "options": {"num_predict": 1}}
            await self._wire.fetch(path, trial | {field: long if route == "embeddings" else long[0]}, patient=True)
        async with aclosing(super().relay(route, body)) as batches:
            async for batch in batches:
                yield batch

    async def _complete(self, generation: Generation, prompt: str) -> AsyncGenerator[list[Event]]:
        """An answer that fills the context goes on in a larger one, unless a grammar is in the middle of a value."""
        window, cap = (await self.describe(generation.model)).window, generation.max_context
        written, total, goes_on = [prompt], Usage(0, 0), True
        while goes_on:
            earlier, left = total, generation.max_tokens and generation.max_tokens - total.completion
            body = generate_body(replace(generation, max_tokens=left), "".join(written))
            async with aclosing(self._fitted("/api/generate", body, GenerateReader, cap)) as batches:
                async for batch in batches:
                    usage = batch[0]
                    assert isinstance(usage, Usage)
                    written += [event.text for event in batch if type(event) is Text]
                    batch[0] = total = Usage(earlier.prompt or usage.prompt, earlier.completion + usage.completion)
                    filled = _filled_size(batch, body)
                    goes_on = generation.schema is None and 0 < filled < (window.size or 0)
                    yield batch[:-1] if goes_on else batch

    async def _fitted(
        self, path: str, body: Json, reader: Callable[[], Reader[Event]], cap: int | None
    ) -> AsyncGenerator[list[Event]]:
        window = await self._window(body, cap)
        body["options"] = (await self.describe(body["model"])).defaults | body["options"]
        needed, answered = window.estimate(body), False
        while True:
            window.grow(needed, cap)
            used = window.size
            try:
                async with aclosing(self._wire.exchange(path, _sized(body, used), reader())) as batches:
                    async for batch in batches:
                        answered, window.proven = True, used
                        if filled := _filled_size(batch, body):
                            window.grow(filled + 1, cap)
                        yield batch
                return
            except ContextLengthError as refusal:
                refused = used or (await self._window(body, cap)).size or window.limit(SMALLEST_DEFAULT)
                if answered or refused >= window.limit(cap):
                    refusal.message += f" ({refused} tokens)"
                    raise
                needed = refused + 1
            except BackendError:
                if not answered and window.size == used:  # Perhaps for lack of memory. Short prompts must still work.
                    window.size = window.proven
                raise

    async def _window(self, body: Json, cap: int | None) -> ContextSize:
        """It starts from the size that the model is loaded with, or is configured for."""
        info = await self.describe(body["model"])
        if not info.window.size:
            configured = body["options"].get("num_ctx") or info.num_ctx or 0
            if known := max(configured, await self._loaded_size(body["model"]) or 0):
                info.window.adopt(known, cap)
        return info.window

    async def _loaded_size(self, model: str) -> int | None:
        running = (await self._wire.fetch("/api/ps")).get("models") or ()
        return next((e.get("context_length") for e in running if e.get("name") in (model, f"{model}:latest")), None)


def _sized(body: Json, size: int | None) -> Json:
    if size:  # Leaving it out would also reload the model.
        body["options"]["num_ctx"] = size
    return body


def _filled_size(batch: list[Event], body: Json) -> int:
    """The size of the context, if the answer has ended for having filled it. Otherwise 0."""
    usage = next((event for event in batch if type(event) is Usage), None) if batch[-1:] == [Finish("length")] else None
    if not usage or usage.completion == body["options"].get("num_predict"):
        return 0
    size: int = body["options"].get("num_ctx", SMALLEST_DEFAULT)
    return max(size, usage.prompt + usage.completion - 1) if usage.prompt + usage.completion >= size - 1 else 0


def _go_string(quoted: str) -> str:
    try:
        return str(orjson.loads(quoted))
    except ValueError:
        return quoted[1:-1]


def _token(facts: Json, name: str) -> str | None:
    tokens, index = facts.get("tokenizer.ggml.tokens") or (), facts.get(f"tokenizer.ggml.{name}_token_id")
    return tokens[index] if isinstance(index, int) and index < len(tokens) else None


def _adds_bos(facts: Json) -> bool:
    by_default = facts.get("tokenizer.ggml.model") == "llama" or facts.get("tokenizer.ggml.pre") == "llama-bpe"
    return bool(facts.get("tokenizer.ggml.add_bos_token", by_default))
