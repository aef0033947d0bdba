"""One agent's request, in the form of each API."""

import json

from tests.support.apis import anthropic_tool, flat
from tests.support.gateway import closed

APIS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
_WORDS = ["the", "value", "is", "read", "from", "a[0]", "<b>", "café", "path/to.py", '"name"', "{x}", "and", "\n", "42"]


def prose(rng, size):
    return " ".join(rng.choices(_WORDS, k=size // 5))


def tools(rng, count, *, strict=False):
    def field(kind):
        return {"type": kind, "description": prose(rng, 60)}

    schemas = [closed(code=field("string"), retries=field("integer")) for _ in range(count)]
    names = ["python", *(f"tool_{number}" for number in range(1, count))]
    return [
        {"type": "function", "function": {"name": n, "description": prose(rng, 300), "parameters": s, "strict": strict}}
        for n, s in zip(names, schemas, strict=True)
    ]


def body(rng, api, declared, messages, **fields):
    history = [{"role": "user", "content": prose(rng, 200)}, {"role": "user", "content": "Go on."}]
    for number in range((messages - 2) // 2):
        said, result, call_id = prose(rng, 100), prose(rng, 1200), f"call_{number}"
        arguments = {"code": prose(rng, 200), "retries": number}
        function = {"name": "python", "arguments": json.dumps(arguments)}
        use = {"type": "tool_use", "id": call_id, "name": "python", "input": arguments}
        history += {
            "chat": [
                {"role": "assistant", "content": said, "tool_calls": [{"id": call_id, "function": function}]},
                {"role": "tool", "tool_call_id": call_id, "content": result},
            ],
            "responses": [
                {"role": "assistant", "content": [{"type": "output_text", "text": said}]},
                {"type": "function_call", "call_id": call_id, **function},
                {"type": "function_call_output", "call_id": call_id, "output": result},
            ],
            "messages": [
                {"role": "assistant", "content": [{"type": "text", "text": said}, use]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
            ],
        }[api]
    shaped = {
        "chat": {"messages": history, "tools": declared},
        "responses": {"input": history, "tools": list(map(flat, declared))},
        "messages": {"messages": history, "tools": list(map(anthropic_tool, declared))},
    }[api]
    return json.dumps({"model": "m", **shaped, **fields}, ensure_ascii=False).encode()
