"""Writes tools, calls and results into plain messages, for a model or an engine that has no place for them.

The calls are in the `hermes` dialect, which more models have seen than any other.
"""

from typing import Final

from backends.generation import Message, Tool
from backends.jsontext import Json, dumps_text

DIALECT: Final = "hermes"

# It does not name the tag around results: a small model that reads of it writes its calls in that tag.
_TOOLS = """\
You can call these functions:
<tools>
{tools}
</tools>
When a function helps, call it like this, once for each call, and wait for the result:
<tool_call>
{{"name": "function_name", "arguments": {{"key": "value"}}}}
</tool_call>
Once you have the results, or when no function fits, answer in plain text."""

Content = str | list[Json]


def tools_section(tools: list[Tool]) -> str:
    return _TOOLS.format(tools="\n".join(dumps_text(tool.as_function()) for tool in tools))


def format_section(response_format: Json) -> str:
    if described := response_format.get("json_schema"):
        return f"Give your final answer as nothing but JSON that fits this schema: {dumps_text(described['schema'])}"
    return "Give your final answer as nothing but a JSON object."


def with_instructions(messages: list[Message], text: str) -> list[Message]:
    if messages[0]["role"] == "system":
        return [{"role": "system", "content": _joined(messages[0]["content"], text)}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]


def with_demand(messages: list[Message], named_tool: str | None) -> list[Message]:
    """Asks for a call at the end of the conversation, which leaves the engine its cache of the start."""
    demand = f"Now call the function {named_tool}." if named_tool else "Now call one of the functions."
    return _merged([*messages, {"role": "user", "content": demand}])


def flattened(messages: list[Message]) -> list[Message]:
    """The conversation with only the roles system, user and assistant, and with no two neighbours alike."""
    return _merged([_plain(message) for message in messages])


def without_system_role(messages: list[Message]) -> list[Message]:
    return _merged([{"role": "user", "content": m["content"]} if m["role"] == "system" else m for m in messages])


def _plain(message: Message) -> Message:
    content = message["content"]
    if message["role"] == "tool":
        return {"role": "user", "content": _joined(_joined("<tool_response>", content, "\n"), "</tool_response>", "\n")}
    if not message.get("tool_calls"):
        return message
    calls = (
        f'<tool_call>\n{{"name": {dumps_text(f["name"])}, "arguments": {f["arguments"]}}}\n</tool_call>'
        for f in (call["function"] for call in message["tool_calls"])
    )
    return {"role": "assistant", "content": _joined(content, "\n".join(calls), "\n")}


def _merged(messages: list[Message]) -> list[Message]:
    """Many templates refuse two turns of one role in a row."""
    runs: list[list[Message]] = []
    for message in messages:
        last = runs[-1][-1] if runs else None
        plain = message["role"] != "tool" and "tool_calls" not in message
        if last and plain and last["role"] == message["role"] and "tool_calls" not in last:
            runs[-1].append(message)
        else:
            runs.append([message])
    return [run[0] if len(run) == 1 else {"role": run[0]["role"], "content": _all(run)} for run in runs]


def _all(run: list[Message]) -> Content:
    contents = [message["content"] for message in run if message["content"]]
    texts = [content for content in contents if isinstance(content, str)]
    return "\n\n".join(texts) if len(texts) == len(contents) else [part for c in contents for part in _parts(c)]


def _joined(first: Content, second: Content, separator: str = "\n\n") -> Content:
    if isinstance(first, str) and isinstance(second, str):
        return first + separator + second if first and second else first or second
    return _parts(first) + _parts(second)


def _parts(content: Content) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
