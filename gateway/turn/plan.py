"""Chooses the route to the model and writes the engine's request. It does no I/O."""

from dataclasses import dataclass
from typing import cast

from backends.backend import ModelInfo
from backends.errors import InvalidRequestError
from backends.generation import Generation, Message, template_variables
from backends.jsontext import Json
from gateway.dialects.learning.probe import Finding
from gateway.prompts import managed
from gateway.prompts.history import short_id, with_ids
from gateway.turn.model import Model
from gateway.turn.request import Request


@dataclass(slots=True)
class Plan:
    generation: Generation
    native: bool  # The engine gets `tools`. Otherwise they are written into the messages.
    dropped: set[str]  # The client's fields that the engine does not get.


def make_plan(request: Request, model: Model, info: ModelInfo, finding: Finding | None) -> Plan:
    _check_images(request, model, info)
    native = _is_native(model, info, finding)
    may_call = bool(request.callable_tools)
    response_format = request.response_format
    if response_format and (
        response_format["type"] not in info.formats or (may_call and not (native and info.formats_beside_tools))
    ):
        response_format = None  # Its grammar would leave the model no way to write a call.
    passed = model.passed_on(request.options, info)
    options = with_defaults(passed, model)
    default_limit = options.pop("max_tokens", None)
    generation = Generation(
        model=model.engine_name,
        messages=_messages(request, info, native=native, may_call=may_call, describe_format=not response_format),
        response_format=response_format,
        max_tokens=request.max_tokens or default_limit,
        # The engine would also stop inside a call's arguments. The gate applies the stops to content alone.
        stop=(*request.stop, *info.stops) if request.stop and not may_call else (),
        logprobs=request.logprobs,
        options=options,
        # Only a stream shows which tokens belong to the content.
        stream=request.stream or request.logprobs is not None,
        template=model.detector.template.source if model.detector.template else None,
    )
    if info.bare and finding:
        generation.messages = cast(list[Message], finding.style.shape(generation.messages))
    if native:
        generation.tools, generation.parallel_calls = request.tools, request.parallel_calls
        generation.tool_choice, generation.named_tool = request.tool_choice, request.named_tool
    return Plan(generation, native, request.options.keys() - passed.keys())


def with_defaults(options: Json, model: Model) -> Json:
    merged = model.defaults | options
    if variables := model.defaults.get("chat_template_kwargs"):
        # The client wins, also where it asks for reasoning by another field.
        asked = template_variables(options)
        kept = {name: asked.get(name, value) for name, value in variables.items()}
        merged["chat_template_kwargs"] = kept | options.get("chat_template_kwargs", {})
    return merged


def _is_native(model: Model, info: ModelInfo, finding: Finding | None) -> bool:
    if model.tool_mode == "managed" or info.tools == "none":
        return False
    if info.bare:  # Then everything rests on the template, and on our reading of what it teaches.
        return bool(finding and finding.shows_tools and (finding.name or model.tool_mode == "native"))
    return info.tools == "full" or model.tool_mode == "native"


def _messages(
    request: Request, info: ModelInfo, *, native: bool, may_call: bool, describe_format: bool
) -> list[Message]:
    messages, sections = request.messages, []
    if not (native and info.tool_history):
        messages = managed.flattened(messages)
    elif info.short_ids:
        messages = with_ids(messages, short_id)
    if may_call and not native:
        sections.append(managed.tools_section(request.tools))
        if request.tool_choice == "required":
            messages = managed.with_demand(messages, request.named_tool)
    if request.response_format and describe_format:
        sections.append(managed.format_section(request.response_format))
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
