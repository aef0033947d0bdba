"""The bodies of Ollama's two routes."""

import orjson

from backends.errors import InvalidRequestError
from backends.generation import REASONING_OPTIONS, Generation, Message, Tool, template_variables
from backends.grammar_schema import grammar_bytes
from backends.jsontext import Json, mend_surrogates
from backends.schemas import restated_tool

# Clients' names for what goes under `options`. Anything else there can reload the model.
SAMPLING = {
    **{name: name for name in ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")},
    **{name: name for name in ("top_k", "min_p", "typical_p", "repeat_penalty", "repeat_last_n")},
    "repetition_penalty": "repeat_penalty",
}
_FITS_UNPADDED = 16_000
# All that its renderer keeps of a property.
_RENDERED_KEYWORDS = frozenset({"type", "description", "enum", "anyOf", "properties", "required", "items"})


def generate_body(generation: Generation, prompt: str) -> Json:
    # With `think` on, it would take the reasoning off the text.
    body = _common(generation) | {"prompt": prompt, "raw": True, "think": False}
    return body if generation.schema is None else body | {"format": _padded(generation.schema)}


def chat_body(generation: Generation, *, thinks: bool) -> Json:
    body = _common(generation) | {"messages": [_message(message) for message in generation.messages]}
    if tools := generation.callable_tools:  # It ignores tool_choice, so it is shown only what it may call.
        body["tools"] = [_tool(tool) for tool in tools]
    variables = template_variables(generation.options)
    think = variables.get("enable_thinking", variables.get("thinking"))
    if generation.response_format:
        described = generation.response_format.get("json_schema")
        body["format"] = _padded(described["schema"]) if described else "json"
        think = think or False  # The format waits for the end of thinking, which may never begin.
    if thinks and think is not None:
        effort = variables.get("reasoning_effort")
        body["think"] = effort if think and effort in ("low", "medium", "high") else bool(think)
    return body


def _common(generation: Generation) -> Json:
    given = generation.options
    body = {key: value for key, value in given.items() if key not in SAMPLING and key not in REASONING_OPTIONS}
    options = {SAMPLING[key]: value for key, value in given.items() if key in SAMPLING} | body.get("options", {})
    if generation.max_tokens is not None:
        options["num_predict"] = generation.max_tokens
    if generation.stop:
        options["stop"] = list(generation.stop)
    if generation.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": generation.logprobs}
    return body | {
        "model": generation.model,
        "options": options,
        "stream": generation.stream,
        "truncate": False,  # Or it drops the start of a long prompt,
        "shift": False,  # and goes on dropping it while it writes.
    }


def _padded(schema: Json) -> Json:
    """It gives a grammar 32 KB or four times the size of the schema, cuts off the rest, and then crashes."""
    size = grammar_bytes(schema)
    return schema | {"$comment": " " * (size // 2)} if size > _FITS_UNPADDED else schema


def _tool(tool: Tool) -> Json:
    return {"type": "function", "function": restated_tool(tool, _RENDERED_KEYWORDS).as_function()}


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
