"""Writes tools, calls and results into plain messages, for a model or an engine that has no place for them.

The calls are in the `hermes` dialect, which more models have seen than any other.
"""

from typing import Final

from backends.generation import Message, Tool
from backends.jsontext import Json, dumps_text

DIALECT: Final = "hermes"

# Small models turn on single words here, so measure a change. It does not name the tag around results, because a model
# that reads of that tag writes its calls in it.
_TOOLS = """\
You are given a request and a set of functions. Call one or more of them if they do what is asked. If none of the \
functions can be used for the request, say so and do not call any. If the request lacks a required parameter, point \
that out.

You have access to these tools:
<tools>{tools}</tools>

Write calls in this format, with the right type for each parameter. If no function call is needed, {otherwise}.
{example}"""
OPENING: Final = "<tool_call>["
EXAMPLE: Final = '<tool_call>[{"name": "function_name", "arguments": {"key": "value"}}, ...]</tool_call>'

Content = str | list[Json]


def tools_section(tools: list[Tool], example: str = EXAMPLE) -> str:
    otherwise = "leave the list out" if example == EXAMPLE else "answer in plain text"
    return _TOOLS.format(tools=dumps_text([tool.as_function() for tool in tools]), otherwise=otherwise, example=example)


def format_section(response_format: Json) -> str:
    if described := response_format.get("json_schema"):
        return f"Give your final answer as nothing but JSON that fits this schema: {dumps_text(described['schema'])}"
    return "Give your final answer as nothing but a JSON object."


def with_instructions(messages: list[Message], text: str) -> list[Message]:
    if messages[0]["role"] == "system":
        return [{"role": "system", "content": _joined(messages[0]["content"], text)}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]


def with_note(messages: list[Message], text: str) -> list[Message]:
    """At the end of the conversation, which leaves the engine its cache of the start."""
    return [*messages[:-1], *merged([messages[-1], {"role": "user", "content": text}])]


def with_cues_after_results(messages: list[Message]) -> list[Message]:
    """A model that was not trained on results repeats its call, whatever the system message has told it."""
    cued: list[Message] = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        cued.append(message)
        if message["role"] == "tool" and (following is None or following["role"] == "assistant"):
            cued.append(
                {"role": "user", "content": "If that is enough, tell me the answer in plain words. If not, go on."}
            )
    return cued


def demand(named_tool: str | None) -> str:
    return f"Now call the function {named_tool}." if named_tool else "Now call one of the functions."


def flattened(messages: list[Message]) -> list[Message]:
    """The conversation with only the roles system, user and assistant, and with no two neighbours alike."""
    return merged([_plain(message) for message in messages])


def with_plain_results(messages: list[Message]) -> list[Message]:
    return merged([_plain(message) if message["role"] == "tool" else message for message in messages])


def without_system_role(messages: list[Message]) -> list[Message]:
    return merged([{"role": "user", "content": m["content"]} if m["role"] == "system" else m for m in messages])


def _plain(message: Message) -> Message:
    content = message["content"]
    if message["role"] == "tool":
        return {"role": "user", "content": _joined(_joined("<tool_response>", content, "\n"), "</tool_response>", "\n")}
    if not message.get("tool_calls"):
        return message
    functions = (call["function"] for call in message["tool_calls"])
    calls = ", ".join(f'{{"name": {dumps_text(f["name"])}, "arguments": {f["arguments"]}}}' for f in functions)
    return {"role": "assistant", "content": _joined(content, f"{OPENING}{calls}]</tool_call>", "\n")}


def merged(messages: list[Message]) -> list[Message]:
    """Many templates refuse two turns of one role in a row, and Ollama drops the calls of the second."""
    runs: list[list[Message]] = []
    for message in messages:
        last = runs[-1][-1] if runs else None
        if last and last["role"] == message["role"] != "tool" and "tool_calls" not in last:
            runs[-1].append(message)
        else:
            runs.append([message])
    return [run[0] if len(run) == 1 else run[0] | run[-1] | {"content": _all(run)} for run in runs]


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
