"""Prepares a try on the raw route: the prompt in the model's own template, and the reader of what follows it."""

import asyncio
from dataclasses import replace

from backends.backend import ModelInfo
from backends.errors import BackendError, CallgateError, ContextLengthError, InvalidRequestError
from backends.generation import Generation, template_variables
from gateway.dialects.dialect import JSON_CODECS
from gateway.dialects.learning.probe import Finding
from gateway.dialects.scanner import Scanner
from gateway.dialects.spelling import MANAGED
from gateway.prompts import managed
from gateway.prompts.escapes import as_text
from gateway.turn.conformity import Miss
from gateway.turn.constraints import constraints_for
from gateway.turn.model import Model
from gateway.turn.request import Request
from gateway.turn.steering import Course, Steering, needs_steering

_RENDERED_AT_ONCE = 100  # Messages and tools. More take milliseconds, for which no other stream should wait.


async def prepare_raw(
    request: Request,
    model: Model,
    info: ModelInfo,
    finding: Finding,
    generation: Generation,
    spelled: tuple[str, ...],
    miss: Miss | None,
) -> Scanner | Steering:
    """Completes the generation. `spelled`: the control tokens that the request holds as text."""
    prompt = await _render(as_text(request, spelled), model, finding, generation)
    generation.prompt, generation.markers = prompt, (*finding.tags, *spelled)
    spelling, has_grammar = finding.spelling or MANAGED, info.schemas == "enforced"
    if miss and has_grammar and spelling.form.codec not in JSON_CODECS:  # Only JSON can be constrained.
        spelling = replace(MANAGED, after_reasoning=spelling.reasoning_end + MANAGED.opening)
    syntax = finding.syntax if spelling is finding.spelling else finding.managed_syntax
    own_markers = syntax.dialect.model_dump_json() if spelled else ""
    course = Course(
        syntax,
        spelling,
        constraints_for(info, spelling),
        in_reasoning=syntax.opens_reasoning(prompt),
        may_reason=_may_reason(finding, info, generation) and not syntax.closes_reasoning(prompt),
        first_tool=miss.first_tool if miss else None,
        call_temperature=model.call_temperature,
        spelled=tuple(marker for marker in spelled if marker not in own_markers),
    )
    if needs_steering(request, course):
        return Steering(request, course, generation)
    if course.in_reasoning or course.may_reason:  # The client's stop strings would also end the reasoning.
        generation.stop = ()
    generation.stream |= bool(request.stop) and not generation.stop  # To hang up at one.
    return Scanner(syntax, request.callable_by_name, in_reasoning=course.in_reasoning)


def _may_reason(finding: Finding, info: ModelInfo, generation: Generation) -> bool:
    if finding.may_reason:
        return True
    is_wanted = template_variables(generation.options).get("enable_thinking", True)
    return info.thinks and bool(is_wanted)


async def _render(request: Request, model: Model, finding: Finding, generation: Generation) -> str:
    layout, messages, sections = finding.layout, request.messages, []
    assert layout
    tools = request.tools if request.callable_tools else []
    if tools and not layout.tools:
        sections.append(managed.tools_section(tools, (finding.spelling or MANAGED).example))
        tools = []
        if not (layout.calls or request.response_format):
            messages = managed.with_cues_after_results(messages)
    if request.response_format:  # A grammar shows the model nothing.
        sections.append(managed.format_section(request.response_format))
    if sections:
        messages = managed.with_instructions(messages, "\n\n".join(sections))
    source = model.detector.source(generation.options, finding)
    refusals: list[CallgateError] = []
    is_large = len(messages) + len(tools) > _RENDERED_AT_ONCE
    prompt: str | None
    for arranged, listed in layout.arrangements(messages, tools):
        try:
            if source:
                prompt = (
                    await asyncio.to_thread(source.prompt, arranged, listed)
                    if is_large
                    else source.prompt(arranged, listed)
                )
            else:
                prompt = await model.backend.render(replace(generation, messages=arranged, tools=listed))
        except (InvalidRequestError, BackendError) as refusal:
            if isinstance(refusal, ContextLengthError) or refusal.status not in (400, 502):
                raise
            refusals.append(refusal)
        else:
            if prompt:
                return prompt
    raise refusals[0] if refusals else BackendError(f"The chat template of '{model.name}' gave an empty prompt.")
