"""Ollama, on its native API: its OpenAI-shaped one cuts long prompts in silence and hides a cut-off call."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

import orjson

from backends.backend import ModelInfo
from backends.chat_reader import arguments_text, finish_reason
from backends.errors import BackendError, InvalidRequestError, UnknownModelError
from backends.events import (
    Arguments,
    CallEnd,
    CallStart,
    Event,
    Finish,
    Logprobs,
    Reasoning,
    Text,
    Usage,
    append_text,
    logprob_entry,
)
from backends.framing import Framer
from backends.generation import REASONING_OPTIONS, Generation, Message, Tool, template_variables
from backends.jsontext import Json, mend_surrogates
from backends.remote import RemoteBackend
from backends.schemas import grammar_schema, inline, restated
from backends.wire import Reader

# Clients' names for what goes under `options`. Anything else there can reload the model.
_SAMPLING = {
    **{name: name for name in ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")},
    **{name: name for name in ("top_k", "min_p", "typical_p", "repeat_penalty", "repeat_last_n")},
    "repetition_penalty": "repeat_penalty",
}
# All that its renderer keeps of a property.
_RENDERED_KEYWORDS = frozenset({"type", "description", "enum", "anyOf", "properties", "required", "items"})
_STOP = re.compile(r'^stop\s+(".*")$', re.MULTILINE)


class OllamaBackend(RemoteBackend):
    health_route = "/api/version"

    async def models(self) -> list[str]:
        return [entry["name"] for entry in (await self._wire.fetch("/api/tags")).get("models") or ()]

    async def serves(self, model: str) -> bool:
        return not {model, f"{model}:latest"}.isdisjoint(await self.models())

    async def _discover(self, model: str) -> ModelInfo:
        shown = await self._wire.fetch("/api/show", {"model": model})
        if not shown:
            if not await self._wire.fetch(self.health_route):
                raise self._not_that_engine("Ollama", self.health_route)
            raise UnknownModelError(f"Backend '{self.name}' has no model '{model}'. Run: ollama pull {model}")
        template = shown.get("template") or ""
        abilities = shown.get("capabilities") or (["tools"] if ".Tools" in template else [])
        built_in = bool(re.search(r"^RENDERER ", shown.get("modelfile") or "", re.MULTILINE))
        return ModelInfo(
            tools="full" if "tools" in abilities else "none",
            tool_history="tools" in abilities,
            system_role=built_in or ".System" in template or ".Messages" in template,
            vision="vision" in abilities if "capabilities" in shown else None,
            options=frozenset({"logprobs", *_SAMPLING, *(REASONING_OPTIONS if "thinking" in abilities else ())}),
            renders=True,
            stops=tuple(_go_string(quoted) for quoted in _STOP.findall(shown.get("parameters") or "")),
        )

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        info = await self.describe(generation.model)
        body = _chat_body(generation, thinks="thinking" in (info.options or ()))
        async with aclosing(self._wire.exchange("/api/chat", body, _OllamaReader())) as batches:
            async for batch in batches:
                yield batch

    async def render(self, generation: Generation) -> str | None:
        body: Json = _chat_body(generation, thinks=True) | {"stream": False, "_debug_render_only": True}
        body["options"]["num_predict"] = 1  # A version that does not know the flag generates instead.
        answer = await self._wire.fetch("/api/chat", body, patient=True)  # This loads the model.
        prompt = (answer.get("_debug_info") or {}).get("rendered_template")
        return prompt if isinstance(prompt, str) else None


def _go_string(quoted: str) -> str:
    try:
        return str(orjson.loads(quoted))
    except ValueError:
        return quoted[1:-1]


def _chat_body(generation: Generation, *, thinks: bool) -> Json:
    given = generation.options
    body = {key: value for key, value in given.items() if key not in _SAMPLING and key not in REASONING_OPTIONS}
    options = {_SAMPLING[key]: value for key, value in given.items() if key in _SAMPLING} | body.get("options", {})
    if generation.max_tokens is not None:
        options["num_predict"] = generation.max_tokens
    if generation.stop:
        options["stop"] = list(generation.stop)
    body |= {
        "model": generation.model,
        "messages": [_message(message) for message in generation.messages],
        "options": options,
        "stream": generation.stream,
        "truncate": False,  # Or it drops the start of a long prompt,
        "shift": False,  # and goes on dropping it while it writes.
    }
    if tools := generation.callable_tools:  # It ignores tool_choice, so it is shown only what it may call.
        body["tools"] = [_tool(tool) for tool in tools]
    if generation.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": generation.logprobs}
    variables = template_variables(given)
    think = variables.get("enable_thinking", variables.get("thinking"))
    if generation.response_format:
        described = generation.response_format.get("json_schema")
        body["format"] = grammar_schema(described["schema"]) if described else "json"
        think = think or False  # The format waits for the end of thinking, which may never begin.
    if thinks and think is not None:
        effort = variables.get("reasoning_effort")
        body["think"] = effort if think and effort in ("low", "medium", "high") else bool(think)
    return body


def _tool(tool: Tool) -> Json:
    parameters = restated(inline(tool.parameters), _RENDERED_KEYWORDS)
    # At the root it keeps neither a description nor alternatives.
    notes = restated(parameters, frozenset({"type", "properties", "required", "description"})).pop("description", "")
    schema = {"type": "object", "properties": parameters.get("properties") or {}}
    schema |= {"required": parameters["required"]} if "required" in parameters else {}
    description = f"{tool.description} {notes}".strip() if notes else tool.description
    return {"type": "function", "function": {"name": tool.name, "description": description, "parameters": schema}}


def _message(message: Message) -> Json:
    content = message["content"]
    result: Json = {"role": message["role"], "content": content}
    if isinstance(content, list):
        result["content"] = "\n".join(part["text"] for part in content if part["type"] == "text")
        result["images"] = [_base64(part["image_url"]["url"]) for part in content if part["type"] == "image_url"]
    if reasoning := message.get("reasoning_content"):
        result["thinking"] = reasoning
    if calls := message.get("tool_calls"):
        result["tool_calls"] = [
            {
                "id": call["id"],
                "function": call["function"]
                | {"arguments": orjson.Fragment(mend_surrogates(call["function"]["arguments"]))},
            }
            for call in calls
        ]
    if message["role"] == "tool":
        result |= {"tool_name": message.get("name", ""), "tool_call_id": message["tool_call_id"]}
    return result


def _base64(url: str) -> str:
    head, _, data = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise InvalidRequestError("Ollama takes images only as base64 data: URLs.", param="messages")
    return data


class _OllamaReader(Reader[Event]):
    framer = Framer

    def __init__(self) -> None:
        super().__init__()
        self._ending: list[Event] = []

    def read(self, record: Json) -> None:
        message = record.get("message") or {}
        if tokens := record.get("logprobs"):
            self.batch.append(Logprobs([logprob_entry(token) for token in tokens]))
        append_text(self.batch, Reasoning, message.get("thinking") or "")
        append_text(self.batch, Text, message.get("content") or "")
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self.batch += (CallStart(function.get("name") or ""), Arguments(arguments_text(function)), CallEnd())
        if record.get("done"):
            self.done = True
            if "eval_count" in record:
                self._ending.append(Usage(record.get("prompt_eval_count") or 0, record["eval_count"]))
            self._ending.append(Finish(finish_reason(record.get("done_reason") or "stop")))

    def close(self) -> None:
        if not self.done:
            raise BackendError("its answer ended without `done`, as it does when a model repeats one token")
        self.batch += self._ending
