"""The live checks. Each asks only what OpenAI's API promises, so it suits an engine and the gateway alike."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from backends.errors import CallgateError, ContextLengthError, UnmetError
from backends.events import Finish, Text
from backends.generation import Tool
from backends.jsontext import Json
from gateway.diagnosis.replies import Reply
from gateway.dialects.scanner import Scanner
from gateway.dialects.syntax import built_in
from gateway.dialects.table import DIALECTS
from gateway.turn.gate import Gate
from gateway.turn.request import Request

Ask = Callable[[Json], Awaitable[Reply]]
# "fault": the server has broken the protocol. "model": it has kept to it, and the model chose badly.
Outcome = Literal["ok", "fault", "model", "untested"]

_LONG_WORDS = 5000  # More than the context to which Ollama cuts a prompt by default.
_CODE = "7319"
_LEFT_IN_TEXT = "a call is left in the text, in the dialect"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str = ""


class _FailureError(Exception):
    def __init__(self, outcome: Outcome, detail: str) -> None:
        self.verdict = Verdict(outcome, detail)


def _tool(name: str, description: str, *, strict: bool = False, **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return Tool(name, description, schema, strict).as_openai()


_WEATHER = _tool("get_weather", "Get the current weather in a city", city={"type": "string"})
_TIME = _tool("get_time", "Get the current time in a city", city={"type": "string"})
_LAMP = _tool("set_lamp", "Set the lamp's colour", strict=True, colour={"type": "string", "enum": ["red", "green"]})


def _request(question: str, **fields: Any) -> Json:
    return {"messages": [{"role": "user", "content": question}], "tools": [_WEATHER, _TIME], **fields}


def _named(tool: Json) -> Json:
    return {"type": "function", "function": {"name": tool["function"]["name"]}}


async def _reply(ask: Ask, request: Json) -> Reply:
    reply = await ask(request)
    if reply.breaches:
        raise _FailureError("fault", reply.breaches[0])
    return reply


async def _with_calls(ask: Ask, request: Json) -> Reply:
    """If there are none, it finds out whose doing that is."""
    reply = await _reply(ask, request)
    if reply.calls:
        return reply
    names = [tool["function"]["name"] for tool in request["tools"]]
    if reply.finish == "length" and not reply.content.strip():
        raise _FailureError("model", "it spent all its tokens before a call")
    bare = await ask({"messages": request["messages"], "max_tokens": 1})
    if reply.prompt_tokens and reply.prompt_tokens == bare.prompt_tokens:
        raise _FailureError("fault", "the tools never reach the model")
    if dialect := _dialect_of(reply.content, names):
        raise _FailureError("fault", f"{_LEFT_IN_TEXT} {dialect}")
    if "tool_choice" in request:
        raise _FailureError("fault", "it ignores tool_choice")
    if any(name in reply.content for name in names):
        raise _FailureError("model", "it named a tool, but wrote no call that any dialect reads")
    raise _FailureError("model", "it saw the tools, and answered in prose")


def _dialect_of(text: str, names: list[str]) -> str | None:
    """The first that reads a whole call in the text."""
    request = Request([], [Tool(name, "", {}) for name in names])
    for name in DIALECTS:
        gate = Gate(request, hold=0, max_tokens=None, context=None)
        gate.feed(Scanner(built_in(name), request.callable_by_name).feed([Text(text), Finish("stop")]), saw_text=True)
        if gate.outcomes["delivered"]:
            return name
    return None


def _cities(reply: Reply) -> list[str]:
    return [str((call.arguments or {}).get("city")).lower() for call in reply.calls if call.name == "get_weather"]


async def a_call(ask: Ask) -> Verdict:
    cities = _cities(await _with_calls(ask, _request("What is the weather in Paris?")))
    return Verdict("ok") if "paris" in str(cities) else Verdict("model", "it chose another tool or city")


async def streamed_arguments(ask: Ask) -> Verdict:
    fields = {"stream": True, "stream_options": {"include_usage": True}, "tool_choice": "required"}
    await _with_calls(ask, _request("What is the weather in Paris?", **fields))
    return Verdict("ok")


async def parallel_calls(ask: Ask) -> Verdict:
    request = _request("What is the weather in Paris and in Tokyo?", parallel_tool_calls=True)
    cities = _cities(await _with_calls(ask, request))
    return Verdict("ok") if len(set(cities)) > 1 else Verdict("model", "it did not make a call for each city")


async def a_tool_result(ask: Ask) -> Verdict:
    def after(result: str) -> Json:
        call = {
            "id": "a1b2c3d4e",
            "type": "function",
            "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'},
        }
        request = _request("Get the weather in Oslo, and tell me the number of the station.")
        request["messages"].append({"role": "assistant", "content": "", "tool_calls": [call]})
        request["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return request

    reply = await _reply(ask, after(f"Rain, at station number {_CODE}."))
    if _CODE in reply.content:
        return Verdict("ok")
    longer = await ask(after("Rain. " * 50) | {"max_tokens": 1})
    if reply.prompt_tokens and reply.prompt_tokens == longer.prompt_tokens:
        return Verdict("fault", "the result never reaches the model")
    return Verdict("model", "it saw the result, and " + ("called again" if reply.calls else "did not use it"))


async def choice_none(ask: Ask) -> Verdict:
    reply = await _reply(ask, _request("What is the weather in Paris?", tool_choice="none", max_tokens=200))
    return Verdict("fault", "it makes a call anyway") if reply.calls else Verdict("ok")


async def choice_required(ask: Ask) -> Verdict:
    await _with_calls(ask, _request("Hello from Paris!", tool_choice="required"))
    return Verdict("ok")


async def choice_named(ask: Ask) -> Verdict:
    reply = await _with_calls(ask, _request("What is the weather in Paris?", tool_choice=_named(_TIME)))
    return (
        Verdict("ok")
        if {call.name for call in reply.calls} == {"get_time"}
        else Verdict("fault", "it ignores tool_choice")
    )


async def strict_schema(ask: Ask) -> Verdict:
    reply = await _with_calls(ask, _request("Set the lamp to purple.", tools=[_LAMP], tool_choice="required"))
    fits = all(call.arguments in ({"colour": "red"}, {"colour": "green"}) for call in reply.calls)
    return Verdict("ok") if fits else Verdict("fault", "a call breaks its strict schema")


async def a_long_prompt(ask: Ask) -> Verdict:
    words = ["one", "day", "the", "old", "man", "went", "to", "sea", "and", "back"] * (_LONG_WORDS // 10)
    try:
        reply = await _reply(ask, {"messages": [{"role": "user", "content": " ".join(words)}], "max_tokens": 1})
    except ContextLengthError:
        return Verdict("ok", "refused as too long")
    if not reply.prompt_tokens:
        return Verdict("untested", "no usage is reported")
    if reply.prompt_tokens < _LONG_WORDS:
        return Verdict("fault", f"{_LONG_WORDS:,} words are cut to {reply.prompt_tokens:,} tokens in silence")
    return Verdict("ok")


CHECKS: dict[str, Callable[[Ask], Awaitable[Verdict]]] = {
    "a call": a_call,
    "streamed arguments": streamed_arguments,
    "parallel calls": parallel_calls,
    "a tool result": a_tool_result,
    "tool_choice: none": choice_none,
    "tool_choice: required": choice_required,
    "tool_choice: named": choice_named,
    "strict": strict_schema,
    "a long prompt": a_long_prompt,
}


async def run_check(name: str, ask: Ask) -> Verdict:
    try:
        return await CHECKS[name](ask)
    except _FailureError as failure:
        return failure.verdict
    except UnmetError:
        return Verdict("model", "it would not comply, so the answer is a 422")
    except CallgateError as error:
        return Verdict("fault", f"error {error.status}: {error.message}")


def advice(alone: Verdict, through: Verdict) -> str | None:
    if through.detail.startswith(_LEFT_IN_TEXT):
        return f"Set `dialect: {through.detail.split()[-1]}` for this model in config.yaml."
    if through.outcome == "fault":
        return "Read the error, and the engine's log. If the engine is well, report this with `callgate doctor --json`."
    if through.outcome == "model":
        return "No gateway can choose for the model. Take a larger one, or one that is trained to call tools."
    if alone.outcome == "fault":
        return "To mend what is ok through callgate, run `callgate serve` and point OPENAI_BASE_URL at it."
    return None
