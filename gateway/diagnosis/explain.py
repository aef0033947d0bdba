"""Shows what the gateway makes of a saved request, and of a model's saved text. No model is run."""

import json
import re
from contextlib import aclosing
from dataclasses import asdict

from backends.events import Arguments, CallStart, Finish, Reasoning, Text
from backends.generation import AS_TEXT, Tool
from backends.jsontext import Json, dumps, loads
from backends.remote import RemoteBackend
from backends.wire import REHEARSING, Rehearsal
from gateway.apis.chat import reader as chat
from gateway.apis.messages import reader as messages
from gateway.apis.responses import reader as responses
from gateway.apis.validation import invalid
from gateway.diagnosis.display import fact_lines, hanging, printable
from gateway.diagnosis.facts import facts_of
from gateway.dialects.engine_reasoning import AnswerScanner
from gateway.dialects.syntax import Syntax
from gateway.turn.conformity import check_schemas
from gateway.turn.gate import Gate
from gateway.turn.model import Model
from gateway.turn.report import Report
from gateway.turn.request import Request
from gateway.turn.run import prepare

_REPAIRS = {
    "syntax": "its JSON was not strict, as with single quotes, a trailing comma or a raw line break",
    "encoding": "its arguments were encoded twice",
    "closer": "a closing bracket or marker was missing",
    "type": "a value was converted to the type that the schema declares",
}
_FATES = {
    "text": "cannot be read, so it stays text",
    "invalid": "breaks its strict schema, so the model would be asked again",
    "surplus": "is left out, since parallel calls are off",
}
_ANTHROPIC_SIGNS = re.compile(rb'"(?:input_schema|stop_sequences|output_config)":|"type":"tool_(?:use|result)"')


def as_request(text: str) -> Json | None:
    try:
        parsed = loads(text)
    except ValueError:
        return None
    return (
        parsed if isinstance(parsed, dict) and {"messages", "input"} & parsed.keys() and "name" not in parsed else None
    )


def read_request(body: Json, api: str | None, report: Report) -> tuple[str, Request]:
    raw = dumps(body)
    api = api or (
        "responses" if "input" in body else "messages" if "system" in body or _ANTHROPIC_SIGNS.search(raw) else "chat"
    )
    if api != "responses":
        return api, (chat.read_request(raw) if api == "chat" else messages.read_request(raw, report.dropped)).turn
    checked, options = responses.read_body(raw, report.dropped)
    if checked.get("previous_response_id"):
        raise invalid(
            "previous_response_id", "only a running gateway has stored responses, so put their items in input"
        )
    return api, responses.read_request(checked, options, [], responses.input_items(checked), report.dropped).turn


async def explain_request(request: Request, api: str, model: Model, report: Report) -> list[str]:
    lines = [f"The plan for this {api} request", *fact_lines(await facts_of(model, request))]
    await check_schemas(request)
    attempt = await prepare(request, model, await model.backend.describe(model.engine_name), report, None, None)
    generation = attempt.next_generation()
    held = [f"tool_choice {request.named_tool or 'required'}"] if request.tool_choice == "required" else []
    held += [f"the schema of {tool.name}" for tool in request.callable_tools if tool.strict]
    held += ["response_format"] if request.response_format else []
    if held:
        has_grammar = generation.grammar or generation.schema is not None or generation.response_format
        how = "under a grammar from the first token" if has_grammar else "the model starts freely"
        lines.append(hanging("enforced", f"{', '.join(held)}: {how}, and the answer is validated", 13))
    if report.dropped:
        lines.append(hanging("dropped", ", ".join(sorted(report.dropped)), 13))
    title, body = "The engine would get", {key: value for key, value in asdict(generation).items() if value}
    body.pop("messages", None)
    if isinstance(model.backend, RemoteBackend):
        rehearsing = REHEARSING.set(True)
        try:
            async with aclosing(model.backend.generate(generation)) as batches:
                await anext(batches)
        except Rehearsal as rehearsal:
            title, body = f"{title} POST {rehearsal.url}", rehearsal.body
        finally:
            REHEARSING.reset(rehearsing)
    lines += ["", title, json.dumps(loads(dumps(body)), indent=2, ensure_ascii=False)]
    lines += ["", "Its prompt, as text", generation.prompt] if generation.prompt else []
    return [printable(line.replace(AS_TEXT, "")) for line in lines]


def explain_output(text: str, request: Request | None, syntax: Syntax, dialect: str) -> list[str]:
    lines = ["The model's text", hanging("dialect", dialect, 13)]
    if request is None:
        names = dict.fromkeys(re.findall(r"[\w.-]{1,128}", text))
        request = Request([], [Tool(name, "", {}) for name in names])
        lines.append(hanging("tools", "any name counts. Give the request too, to have names and types checked", 13))
    scanner, gate = (
        AnswerScanner(syntax, request.callable_by_name),
        Gate(request, hold=0, max_tokens=None, context=None),
    )
    request.stream, events = False, []
    for event in scanner.feed([Text(text), Finish("stop")]):  # One at a time, to tell whose each repair is.
        known = len(gate.repairs)
        events += [*gate.feed([event], saw_text=True), *gate.repairs[known:]]
    for shown in events:
        match shown:
            case Text(said) | Reasoning(said):
                lines.append(hanging("text" if type(shown) is Text else "reasoning", repr(said), 13))
            case CallStart(name):
                lines.append(hanging("call", name, 13))
            case Arguments(arguments):
                lines.append(" " * 13 + printable(arguments))
            case str(kind):
                lines.append(hanging("repaired", _REPAIRS[kind], 13))
    for fate, count in gate.outcomes.items():
        lines += (
            [hanging("not a call", f"{count} x what looks like a call {_FATES[fate]}", 13)] if fate in _FATES else []
        )
    if gate.miss:
        lines.append(hanging("because", f"the {gate.miss.complaint}", 13))
    if not gate.outcomes:
        lines.append(hanging("no call", "nothing is in this dialect's syntax and names a tool that may be called", 13))
    return lines
