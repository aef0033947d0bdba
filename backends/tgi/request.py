"""Requests that each version of TGI accepts."""

import re
from dataclasses import dataclass

from backends.generation import REASONING_OPTIONS, Generation, Message
from backends.jsontext import Json, dumps
from backends.remote import chat_body
from backends.schemas import inline


@dataclass(frozen=True)
class Server:
    """What /info says. The version can be a release off, so it shapes requests but never decides how to read."""

    version: tuple[int, ...]
    max_stops: int
    max_total_tokens: int | None

    @classmethod
    def from_info(cls, info: Json) -> "Server":
        numbers = tuple(int(number) for number in re.findall(r"\d+", str(info.get("version")))[:3])
        return cls(numbers or (3, 3, 7), info.get("max_stop_sequences", 4), info.get("max_total_tokens"))


def tgi_body(generation: Generation, server: Server) -> Json:
    body = sampling(chat_body(generation), server)
    body.pop("parallel_tool_calls", None)
    body["messages"] = [_message(message) for message in generation.messages]
    if generation.callable_tools:
        body |= _tools(generation, server)
        last = body["messages"][-1]
        if (2, 1, 1) <= server.version < (2, 3) and isinstance(last["content"], str):
            last["content"] = [{"type": "text", "text": last["content"]}]  # The tools are appended only to parts.
    elif generation.tools:  # Some versions put the tools in the prompt even under "none".
        del body["tools"], body["tool_choice"]
    if generation.response_format:
        schema = generation.response_format["json_schema"]["schema"]
        body["response_format"] = {"type": "json", "value": {"properties": {}} | schema}
    if not generation.logprobs:
        body.pop("top_logprobs", None)
    if limit := generation.max_tokens or _default_limit(body, server):
        body["max_tokens"] = limit
    return body


def generate_body(generation: Generation, prompt: str, server: Server) -> Json:
    parameters = sampling({**generation.options, "stop": generation.stop}, server)
    is_greedy = generation.options.get("temperature") == 0 or generation.options.get("top_p") == 0
    if is_greedy:  # This route refuses a temperature of 0.
        del parameters["temperature"]
    parameters |= {"do_sample": not is_greedy, "details": True}
    if generation.logprobs:
        parameters["top_n_tokens"] = generation.logprobs
    body = {"inputs": prompt, "parameters": parameters}
    if limit := generation.max_tokens or _default_limit(body, server):
        parameters["max_new_tokens"] = limit
    return body


def _default_limit(body: Json, server: Server) -> int | None:
    """Its default was once 100 tokens, and it refuses more than fit. That refusal then has the exact room."""
    if server.version >= (3,) or not server.max_total_tokens:
        return None
    room = server.max_total_tokens - len(dumps(body)) // 2 - 64
    return room if room > server.max_total_tokens // 2 else server.max_total_tokens


def sampling(body: Json, server: Server) -> Json:
    """Rewrites the values that TGI refuses or misreads."""
    body = {key: value for key, value in body.items() if key not in REASONING_OPTIONS}
    top_p = body.pop("top_p", 1)
    if top_p == 0:
        body["temperature"] = 0
    if body.get("temperature") == 0:  # Any top_p would turn sampling back on.
        body["temperature"] = 0 if server.version >= (2, 0, 2) else 0.01
    elif top_p < 1:
        body["top_p"] = top_p
    if "seed" in body:
        body["seed"] %= 2**64
    if stop := body.get("stop"):
        body["stop"] = [stop] if isinstance(stop, str) else stop[: server.max_stops]  # The gate applies the rest.
    return body


def _message(message: Message) -> Json:
    return {"role": message["role"], "content": message["content"]}


def _tools(generation: Generation, server: Server) -> Json:
    tools = generation.callable_tools
    name = generation.named_tool
    choice: Json | str = generation.tool_choice
    if choice == "required" and server.version < (2, 4, 1):  # It would be read as a tool's name.
        name, choice = tools[0].name if len(tools) == 1 else None, "auto"
    if name:
        choice = name if server.version == (2, 4, 0) else {"type": "function", "function": {"name": name}}
    # A `$ref` would resolve against TGI's wrapper.
    functions = [tool.as_function() | {"parameters": {"properties": {}, **inline(tool.parameters)}} for tool in tools]
    return {"tools": [{"type": "function", "function": function} for function in functions], "tool_choice": choice}
