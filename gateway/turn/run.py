"""The I/O of one turn."""

from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from backends.backend import ModelInfo
from backends.errors import UnsupportedError
from backends.events import Event, Finish, Usage
from backends.generation import template_variables
from gateway.dialects.engine_reasoning import AnswerScanner
from gateway.dialects.learning.probe import Finding
from gateway.turn.gate import Gate
from gateway.turn.model import Model
from gateway.turn.plan import Plan, make_plan, with_defaults
from gateway.turn.request import Request


@dataclass(slots=True)
class Report:
    """What there is to say about the turns of a request, beside their answers."""

    dropped: set[str] = field(default_factory=set)  # Complete before the first batch.
    calls: list[Counter[str]] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)


async def run(request: Request, model: Model, report: Report) -> AsyncGenerator[list[Event]]:
    """Yields a batch, perhaps an empty one, for each batch from the engine. Closing the generator stops the engine."""
    backend = model.backend
    while True:
        info = await backend.describe(model.engine_name)
        variables = template_variables(with_defaults(request.options, model))
        finding = await model.detector.from_template(info, variables)
        plan = make_plan(request, model, info, finding)
        report.dropped |= plan.dropped
        in_reasoning = model.detector.starts_in_reasoning(info, variables, finding, plan.generation)
        gate = Gate(request, hold=model.hold, max_tokens=plan.generation.max_tokens, context=info.context)
        report.calls.append(gate.outcomes)
        scanner = None
        try:
            async with aclosing(backend.generate(plan.generation)) as batches:
                async for batch in batches:
                    scanner = scanner or await _scanner(request, model, info, plan, finding, in_reasoning)
                    ended = bool(batch) and type(batch[-1]) is Finish
                    events = gate.feed(scanner.feed(batch), saw_text=scanner.saw_text)
                    # An engine that knows the stop strings ends by itself, and then reports its usage.
                    hang_up = gate.stopped and not (ended or plan.generation.stop)
                    if hang_up:
                        events += gate.feed([Finish("stop")])
                    if ended and gate.usage:
                        report.usage.append(gate.usage)
                    if events or not gate.failure:
                        yield events
                    if gate.failure:
                        raise gate.failure
                    if hang_up:
                        break
            return
        except UnsupportedError as refusal:
            # Each correction takes an ability away, so the retries end.
            if scanner or all(getattr(info, key) == value for key, value in refusal.correction.items()):
                raise
            backend.correct(model.engine_name, refusal.correction)


async def _scanner(
    request: Request, model: Model, info: ModelInfo, plan: Plan, finding: Finding | None, in_reasoning: bool
) -> AnswerScanner:
    # Only now, so that an engine which has to load the model to render a probe does that for the real request.
    finding = finding or await model.detector.from_engine(model.backend, info, plan.generation)
    syntax = finding.syntax if plan.native else finding.managed_syntax
    return AnswerScanner(syntax, request.callable_by_name, in_reasoning=in_reasoning)
