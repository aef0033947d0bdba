"""Chooses the route to the model, and what the engine is asked on it. It does no I/O."""

from dataclasses import dataclass, replace
from typing import Literal

from backends.backend import ModelInfo
from backends.errors import InvalidRequestError
from backends.generation import Generation, Message
from backends.grammar_schema import MAX_GRAMMAR_BYTES, arguments_schema, grammar_bytes, grammar_schema, harmless
from backends.jsontext import Json
from gateway.dialects.learning.probe import Finding
from gateway.dialects.spelling import MANAGED, envelope_schema
from gateway.dialects.table import TURN_MARKERS
from gateway.prompts import managed
from gateway.prompts.history import short_id, with_ids
from gateway.turn.conformity import Miss, format_schema
from gateway.turn.model import Model
from gateway.turn.request import Request

Route = Literal["raw", "chat", "native"]  # On "chat", the tools are written into the messages.


@dataclass(slots=True)
class Plan:
    route: Route
    generation: Generation  # On the raw route it still lacks the prompt.
    format_hold: int | None = None  # See `Guard.begin`.


def may_go_raw(request: Request, model: Model, info: ModelInfo) -> bool:
    return info.raw and not (info.chat and (model.tool_mode == "native" or request.image_urls))


def choose_route(request: Request, model: Model, info: ModelInfo, finding: Finding | None) -> Route:
    """Images aside, it depends on the model alone, since a changed prefix costs the engine its cache."""
    _check_images(request, model, info)
    is_native = model.tool_mode != "managed" and (
        info.tools == "full" or (info.tools, model.tool_mode) == ("lossy", "native")
    )
    if may_go_raw(request, model, info) and finding and finding.layout and not (finding.has_unread_calls and is_native):
        return "raw"
    if not info.chat:
        raise InvalidRequestError(
            f"The model '{model.name}' has no chat template that works. Set chat_template for it."
        )
    return "native" if is_native else "chat"


def turn_markers(info: ModelInfo, finding: Finding | None, model: Model) -> tuple[str, ...]:
    learned = finding.turn_markers if finding and finding.layout else TURN_MARKERS
    tags = (text for text in (*info.stops, *info.template_tokens.values()) if len(text) > 2 and text[0] in "<[")
    return (*learned, *tags, *(() if model.allows_image_urls else info.fetches))


def retried(request: Request, miss: Miss) -> Request:
    """The second try is told what was wrong, or a greedy model would only repeat itself."""
    messages = managed.with_note(request.messages, miss.advice)
    return replace(request, messages=messages, tool_choice="required" if miss.first_tool else request.tool_choice)


def make_plan(
    request: Request, model: Model, info: ModelInfo, route: Route, asked: Generation, miss: Miss | None
) -> Plan:
    """`asked` has the model and the options. `miss` is that of the first try, if this is the second."""
    hides_stops = bool(request.stop) and (request.names_stop or bool(request.callable_tools))
    generation = replace(
        asked,
        messages=request.messages,
        # The engine would also stop inside a call's arguments. The gate applies the stops to content alone.
        stop=(*request.stop, *info.stops) if request.stop and not hides_stops else (),
        logprobs=request.logprobs,
        # Only a stream shows which tokens belong to the content, and can be left at a stop string.
        stream=request.stream or request.logprobs is not None or (hides_stops and request.names_stop),
    )
    if route != "raw":
        return _chat_plan(request, model, info, Plan(route, generation), miss)
    is_exact = (
        request.response_format
        and grammar_schema(format_schema(request.response_format), for_llguidance=info.grammars).is_exact
    )
    return Plan(route, generation, 0 if is_exact and info.schemas == "enforced" else None)


def _chat_plan(request: Request, model: Model, info: ModelInfo, plan: Plan, miss: Miss | None) -> Plan:
    generation, is_forced = plan.generation, request.tool_choice == "required"
    if miss and not is_forced:  # The model meant to answer, and that can be constrained only where it cannot call.
        request = replace(request, tool_choice="none")
    may_call, sections = bool(request.callable_tools), []
    # No engine's chat route can be trusted to force a call, but most decode under a schema.
    if is_forced and (info.schemas != "none" if miss else info.schemas == "enforced" and model.tool_mode != "native"):
        tools = request.callable_tools
        schema = envelope_schema(MANAGED, {tool.name: arguments_schema(tool).schema for tool in tools})
        if grammar_bytes(schema) > MAX_GRAMMAR_BYTES:
            schema = envelope_schema(MANAGED, {tool.name: {"type": "object"} for tool in tools})
        plan.route, generation.response_format = "chat", _json_schema({"name": "call"}, schema)
    elif (given := request.response_format) and not is_forced:
        beside_calls = plan.route == "native" and info.formats_beside_tools
        if given["type"] in info.formats and (beside_calls or not may_call):  # Its grammar leaves no way to call.
            generation.response_format, plan.format_hold = _safe_format(given, info, model.hold)
        if generation.response_format != given or info.schemas != "claimed" or miss:
            sections.append(managed.format_section(given))
    if plan.route == "native":
        generation.tools, generation.parallel_calls = request.tools, request.parallel_calls
        generation.tool_choice, generation.named_tool = request.tool_choice, request.named_tool
    elif may_call:
        sections.insert(0, managed.tools_section(request.tools))
    generation.messages = _messages(request, info, plan.route, sections)
    return plan


def _json_schema(described: Json, schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": described | {"schema": schema}}


def _safe_format(given: Json, info: ModelInfo, hold: int) -> tuple[Json, int | None]:
    if "json_schema" not in given:
        return given, hold
    schema = given["json_schema"]["schema"]
    if info.schemas == "claimed":  # Its grammar is unknown, and may well enforce more than llama.cpp's.
        shown = harmless(schema)
        return _json_schema(given["json_schema"], shown), hold if shown == schema else None
    safe = grammar_schema(schema)
    return _json_schema(given["json_schema"], safe.schema), hold if safe.is_exact else None


def _messages(request: Request, info: ModelInfo, route: Route, sections: list[str]) -> list[Message]:
    messages = request.messages
    if route == "chat" and request.callable_tools and not request.response_format:
        messages = managed.with_cues_after_results(messages)
    if not (route == "native" and info.tool_history):
        messages = managed.flattened(messages)
    elif info.short_ids:
        messages = with_ids(messages, short_id)
    if request.tool_choice == "required" and route != "native":
        messages = managed.with_note(messages, managed.demand(request.named_tool))
    if sections:
        messages = managed.with_instructions(messages, "\n\n".join(sections))
    return messages if info.system_role else managed.without_system_role(messages)


def _check_images(request: Request, model: Model, info: ModelInfo) -> None:
    if request.image_urls and info.vision is False:
        raise InvalidRequestError(f"The model '{model.name}' takes no images.", param="messages")
    if not model.allows_image_urls and not all(url.startswith("data:") for url in request.image_urls):
        raise InvalidRequestError(
            "Send images as data: URLs. The engine would fetch any other address, which needs "
            f"`allow_image_urls: true` on the backend '{model.backend.name}'.",
            param="messages",
        )
